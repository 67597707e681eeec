import re
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError
from datetime import timedelta
from typing import Any

from batchadmin.definition.registry import all_jobs
from batchadmin.engine import operations, overview
from batchadmin.engine.requests import Request
from batchadmin.engine.retention import purge
from batchadmin.errors import InvalidJobParameters
from batchadmin.management import celery_worker, record_reports, reports
from batchadmin.management.base import (
    EXIT_FAILED,
    BatchCommand,
    add_json_argument,
    add_launch_arguments,
    parse_assignments,
)
from batchadmin.management.layout import Report
from batchadmin.management.unattended import run_all
from batchadmin.manifests import fates
from batchadmin.manifests.balance import balance_of
from batchadmin.repository import instances
from batchadmin.repository.models import Status
from batchadmin.repository.purging import INPUTS, KINDS, LOGS, REJECTS
from batchadmin.spring import indexes
from batchadmin.spring.repositories import get_repository
from batchadmin.text import printable, storable


def _count(text: str) -> int:
    if not 0 < int(text) < 2**63:
        raise ArgumentTypeError("give a number from 1")
    return int(text)


def _age(text: str) -> timedelta:
    if not (given := re.fullmatch(r"([1-9][0-9]{0,3})([hdw])", text)):
        raise ArgumentTypeError("give hours, days or weeks from 1 to 9999, as 36h, 90d or 12w")
    return timedelta(hours=int(given[1]) * {"h": 1, "d": 24, "w": 168}[given[2]])


class Command(BatchCommand):
    help = "Inspects and operates job instances."

    def add_arguments(self, parser: ArgumentParser) -> None:
        subcommands = parser.add_subparsers(dest="subcommand", required=True)

        def add(name: str, summary: str, takes_id: bool = False) -> ArgumentParser:
            subcommand = subcommands.add_parser(name, help=summary, description=summary)
            if takes_id:
                subcommand.add_argument("id", type=int, help="An instance's id.")
            add_json_argument(subcommand)
            subcommand.add_argument("-v", "--verbosity", type=int, default=SUPPRESS, help="0 silences the log.")
            return subcommand

        add("jobs", "List the jobs and their parameters.")
        listing = add("list", "List instances, newest first.")
        listing.add_argument("--job", type=storable)
        listing.add_argument("--status", type=str.upper, choices=Status.values, action="append")
        listing.add_argument("--limit", type=_count, default=25)
        add("show", "Show an instance and its last attempt.", takes_id=True)
        add_launch_arguments(add("restart", "Restart an instance in this process.", takes_id=True))
        add("stop", "Ask a running instance to stop after its current chunk.", takes_id=True)
        add("abandon", "Give up an instance for good.", takes_id=True).add_argument("--reason", required=True)
        add("recover", "Close every execution whose worker is lost.")
        resuming = add("resume", "Restart, in this process, what SIGTERM or a lost worker interrupted.")
        resuming.add_argument("--job", type=storable)
        resuming.add_argument("--limit", type=_count, default=instances.RESUME_LIMIT, help="Restarts of one instance.")
        settling = add("settle", "Say what became of a call whose outcome is unknown.", takes_id=True)
        settling.add_argument("key", help="The record's key, or the idempotency key.")
        settling.add_argument("outcome", choices=["happened", "not-happened"])
        settling.add_argument(
            "--result", default="", help="Text for the step's record function, such as a charge's id."
        )
        settling.add_argument("--reason", required=True)
        add("report", "Account for every record of an instance.", takes_id=True).add_argument(
            "--csv", choices=fates.LISTS, help="Print these records instead."
        )
        add("worker", "Run queued executions and partitions, as a Celery worker.").add_argument(
            "--concurrency", type=_count, help="How many at once; by default one for each core."
        )
        add("indexes", "Print the indexes that an attached Spring Batch repository should have.").add_argument(
            "repository"
        )
        add("monitor", "Recover lost workers, notice overdue jobs, and send the alerts that are due.")
        purging = add("purge", "Remove the detail of old, finished instances. Without --delete, only count it.")
        purging.add_argument("--older-than", type=_age, required=True, metavar="AGE", help="As 90d, 12w or 36h.")
        for kind in (LOGS, REJECTS, INPUTS):
            purging.add_argument(f"--{kind}-older-than", type=_age, metavar="AGE", help=f"Another age for {kind}.")
        purging.add_argument("--delete", action="store_true")
        finding = add("find", "Say what became of the records with a key.")
        finding.add_argument("key", help="Commas join the parts of a composite key.")
        finding.add_argument("--job", type=storable)

    def act(self, options: dict[str, Any]) -> int:
        match options["subcommand"]:
            case "restart":
                request = Request.to_restart(
                    options["id"], parse_assignments(options["parameters"]), amend=options["amend"]
                )
                return self.launch(request, options, "restart")
            case "worker":
                celery_worker.serve(options["concurrency"])
            case "indexes":
                statements = indexes.recommended(get_repository(options["repository"]))
                self.emit({"statements": statements}, "\n".join(statements))
            case "monitor":
                unsent = [str(each) for each in operations.monitor(self.actor)]
                self.emit(
                    {"unsent": unsent}, "\n".join(f"Not yet mailed: {each}" for each in unsent) or "No alert waits."
                )
                return EXIT_FAILED if unsent else 0
            case "purge":
                ages = {kind: options.get(f"{kind}_older_than") or options["older_than"] for kind in KINDS}
                self.emit(*reports.purge_report(purge(ages, options["delete"], self.actor), options["delete"]))
            case "jobs":
                self.emit(*reports.jobs_report(all_jobs()))
            case "list":
                rows = overview.list_instances(
                    options["status"] or (), overview.Search(options["job"] or ""), limit=options["limit"]
                )
                self.emit(*reports.list_report(rows))
            case "show":
                self.emit(*self._report(options["id"]))
            case "resume":
                return run_all(
                    self, operations.to_resume(self.actor, options["job"], options["limit"]), False, "instances"
                )
            case "settle":
                happened, result = options["outcome"] == "happened", options["result"]
                outcome = operations.settle(
                    options["id"], options["key"], happened, result, options["reason"], self.actor
                )
                self.emit(self._report(options["id"])[0], outcome)
            case "report":
                return self._reconcile(options["id"], options["csv"])
            case "find":
                self.emit(*record_reports.fates_report(fates.find(options["key"], options["job"])))
            case "stop":
                outcome = operations.stop(options["id"], self.actor)
                self.emit(self._report(options["id"])[0], outcome)
            case "abandon":
                outcome = operations.abandon(options["id"], options["reason"], self.actor)
                self.emit(self._report(options["id"])[0], outcome)
            case "recover":
                recovered = operations.recover(self.actor)
                lines = [f"Instance {each} lost its worker, and can now be restarted." for each in recovered]
                self.emit({"recovered": recovered}, "\n".join(lines) or "No worker is lost.")
        return 0

    def _reconcile(self, instance_id: int, listing: str | None) -> int:
        if listing and self.as_json:
            raise InvalidJobParameters("Give --csv or --json, not both.")
        balance = balance_of(instance_id)
        if not listing:
            self.emit(*record_reports.balance_report(balance))
            return 0 if balance.balanced else EXIT_FAILED
        for piece in fates.download(instance_id, listing):
            self.stdout.write(printable(piece.replace("\r\n", "\n")) if self.stdout.isatty() else piece, ending="")
        return 0

    def _report(self, instance_id: int) -> Report:
        return reports.instance_report(overview.instance_detail(instance_id))
