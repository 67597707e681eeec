"""The arguments of `manage.py batch`."""

import re
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

from django import forms

from batchadmin.management.base import (
    add_json_argument,
    add_launch_arguments,
    add_run_arguments,
)
from batchadmin.operations.forms import OperationForm
from batchadmin.operations.schedule_forms import RangeForm
from batchadmin.operations.schedules import SCHEDULE_OPERATIONS
from batchadmin.operations.table import OPERATIONS
from batchadmin.queries import UNDONE
from batchadmin.reconciliation import records
from batchadmin.repository import instances
from batchadmin.repository.models import Status
from batchadmin.repository.purging import INPUTS, LOGS, REJECTS
from batchadmin.scheduler.loop import SECONDS_BETWEEN_ROUNDS
from batchadmin.teams import Right
from batchadmin.text import MAX_ID, storable


def _count(text: str) -> int:
    with suppress(ValueError):
        if 0 < int(text) <= MAX_ID:
            return int(text)
    raise ArgumentTypeError("give a whole number of 1 or more")


def _age(text: str) -> timedelta:
    given = re.fullmatch(r"(?P<number>[1-9][0-9]{0,3})(?P<unit>[hdw])", text)
    if not given:
        raise ArgumentTypeError("give 1 to 9999 hours, days or weeks, such as 36h, 90d or 12w")
    units = {"h": timedelta(hours=1), "d": timedelta(days=1), "w": timedelta(weeks=1)}
    return int(given["number"]) * units[given["unit"]]


def _add_form_arguments(parser: ArgumentParser, form: OperationForm, *, requires_flags: bool = True) -> None:
    for name, field in form.fields.items():
        options: dict[str, Any] = {"help": str(field.help_text).replace("%", "%%")}
        if isinstance(field, forms.ChoiceField):
            choices: Any = field.choices
            options["choices"] = [str(value) for value, _ in choices]
        flag = form.flags.get(name, "--" + name.replace("_", "-"))
        if name in form.positional:
            parser.add_argument(name, **options)
        elif isinstance(field, forms.BooleanField):
            parser.add_argument(flag, action="store_true", **options)
        else:
            parser.add_argument(flag, dest=name, required=field.required and requires_flags, **options)


def _add_subcommand(subcommands: Any, name: str, summary: str, *, takes_id: bool = False) -> ArgumentParser:
    subcommand: ArgumentParser = subcommands.add_parser(name, help=summary, description=summary)
    if takes_id:
        subcommand.add_argument("id", type=int, help="An instance's id.")
    add_json_argument(subcommand)
    subcommand.add_argument("-v", "--verbosity", type=int, default=SUPPRESS, help="0 silences the log.")
    return subcommand


def _add_token_subcommands(parser: ArgumentParser) -> None:
    add = partial(_add_subcommand, parser.add_subparsers(dest="verb", required=True))
    creating = add("create", "Make a token that acts as this user, and print it once.")
    creating.add_argument("username")
    creating.add_argument("--name", default="", help="A label that says what the token is for.")
    creating.add_argument(
        "--expires-in", type=_age, metavar="AGE", help="Such as 90d, 12w or 36h. By default, it never expires."
    )
    add("list", "List the tokens.")
    add("revoke", "Revoke a token, so that the API refuses it.").add_argument("id", type=_count, help="The token's id.")


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) <= 60:
            return float(text)
    raise ArgumentTypeError("give a number of seconds above 0, and at most 60")


def _add_schedule_subcommands(subcommands: Any) -> None:
    add = partial(_add_subcommand, subcommands)
    scheduler = add("scheduler", "Launch what is due, and do the work of `batch monitor` and `batch resume`.")
    scheduler.add_argument(
        "--once", action="store_true", help="Exit when nothing more can be launched. Use it from cron."
    )
    scheduler.add_argument(
        "--concurrency",
        type=_count,
        help="The most runs at once when there is no broker. By default, one for each core.",
    )
    scheduler.add_argument(
        "--interval",
        type=_seconds,
        default=SECONDS_BETWEEN_ROUNDS,
        metavar="SECONDS",
        help="How often to look for work that is due.",
    )
    listing = add("schedules", "List the schedules, or show one with its latest slots.")
    listing.add_argument("job", nargs="?")
    _add_form_arguments(listing, RangeForm(), requires_flags=False)
    for operation in SCHEDULE_OPERATIONS.values():
        subcommand = add(operation.name, operation.help)
        subcommand.add_argument("job")
        _add_form_arguments(subcommand, operation.form())
        if operation.name == "backfill":
            subcommand.add_argument("--plan", action="store_true", help="Print what would run, and change nothing.")


def add_subcommands(parser: ArgumentParser) -> None:
    subcommands = parser.add_subparsers(dest="subcommand", required=True)
    add = partial(_add_subcommand, subcommands)
    add("jobs", "List the jobs and their parameters.")
    layouts = add("layouts", "List a job's saved layouts, which a launch can name with layout=NAME.")
    layouts.add_argument("job")
    layouts.add_argument("--delete", metavar="NAME", help="Delete that layout. No instance is affected.")
    listing = add("list", "List instances, newest first.")
    listing.add_argument("--job", type=storable, help="List only this job's instances.")
    listing.add_argument(
        "--status",
        type=str.upper,
        choices=[*Status.values, UNDONE],
        action="append",
        help="List only instances with this status. It can be repeated.",
    )
    listing.add_argument("--limit", type=_count, default=25, help="The most to list. By default, %(default)s.")
    add("show", "Show an instance and its last attempt.", takes_id=True)
    for operation in OPERATIONS.values():
        subcommand = add(operation.name, operation.help, takes_id=True)
        if operation.name == "restart":  # on the command line it runs in the foreground, as `runjob` does
            add_launch_arguments(subcommand)
        elif operation.name == "undo":  # so does this, and its plan needs no reason
            _add_form_arguments(subcommand, operation.form(), requires_flags=False)
            add_run_arguments(subcommand)
        else:
            _add_form_arguments(subcommand, operation.form())
        if operation.right is Right.APPROVE:
            subcommand.add_argument("--user", required=True, help="The Django user who answers.")
            subcommand.add_argument(
                "--attempt", type=_count, help="Refuse unless this is still the instance's latest attempt."
            )
            subcommand.add_argument("--queue", action="store_true", help="Leave the run that follows to a worker.")
    _add_schedule_subcommands(subcommands)
    add("recover", "Close every execution whose worker is lost.")
    resuming = add("resume", "Restart, in this process, what SIGTERM or a lost worker interrupted.")
    resuming.add_argument("--job", type=storable, help="Resume only this job's instances.")
    resuming.add_argument(
        "--limit",
        type=_count,
        default=instances.RESUME_LIMIT,
        help="The most times that one instance is resumed without a person.",
    )
    add("report", "Account for every record of an instance.", takes_id=True).add_argument(
        "--csv", choices=records.LISTS, help="Print this list of records as CSV, instead of the report."
    )
    rejects = add("rejects", "Write the rejects that are left to mend to a new workbook.", takes_id=True)
    rejects.add_argument("workbook", help="Where to write it, such as rejects.xlsx.")
    rejects.add_argument("--step", help="The step whose rejects to write, if several steps have some.")
    add("worker", "Run queued executions and partitions, as a Celery worker.").add_argument(
        "--concurrency", type=_count, help="How many to run at once. By default, one for each core."
    )
    add("indexes", "Print the indexes that an attached Spring Batch repository should have.").add_argument("repository")
    monitoring = add("monitor", "Recover lost workers, notice overdue jobs, and send the alerts that are due.")
    undelivered = monitoring.add_mutually_exclusive_group()
    undelivered.add_argument("--resend", action="store_true", help="Try all undelivered alerts for another day.")
    undelivered.add_argument("--dismiss", action="store_true", help="Give up on all undelivered alerts.")
    purging = add("purge", "Remove the detail of old, finished instances. Without --delete, only count it.")
    purging.add_argument(
        "--older-than", type=_age, required=True, metavar="AGE", help="The age to purge from, such as 90d, 12w or 36h."
    )
    for kind in (LOGS, REJECTS, INPUTS):
        purging.add_argument(f"--{kind}-older-than", type=_age, metavar="AGE", help=f"A different age for {kind}.")
    purging.add_argument("--delete", action="store_true", help="Remove the detail, instead of only counting it.")
    _add_token_subcommands(subcommands.add_parser("token", help="Create, list or revoke tokens for the HTTP API."))
    finding = add("find", "Say what became of the records with a key.")
    finding.add_argument("key", help="The record's key. Join the parts of a composite key with commas.")
    finding.add_argument("--job", type=storable, help="Look only among this job's records.")
