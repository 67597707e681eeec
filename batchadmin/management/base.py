"""What the commands share: arguments, exit codes, and refusals as one sentence."""

import gc
import json
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from django.core.management.base import BaseCommand
from django.core.serializers.json import DjangoJSONEncoder
from django.db import Error

from batchadmin.engine.corrections.before_launch import Planning
from batchadmin.engine.delivery import senders
from batchadmin.engine.dispatch import queue
from batchadmin.engine.launch.validation import validate_launch
from batchadmin.engine.leases.stop_signals import until_a_signal
from batchadmin.engine.request import KEEP, REMOVE, LaunchRequest
from batchadmin.engine.stored_rows.effect import OnDifference
from batchadmin.errors import BrokerUnavailable, DatabaseUnavailable, InvalidJobParameters, Refusal
from batchadmin.management.foreground import run_in_foreground
from batchadmin.management.output import reports
from batchadmin.operations import admit_here, hand_over
from batchadmin.operations.differences import differences_file
from batchadmin.operations.planning import plan_launch
from batchadmin.repository import instances
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import Status
from batchadmin.repository.results import ErrorResult, Result, manifest_result, result_of
from batchadmin.storages import local_copies
from batchadmin.storages.addresses import without_secrets
from batchadmin.text import printable, quoted

EXIT_FAILED = 1
EXIT_STOPPED = 5
_EXIT_CODES: dict[str, int] = {Status.COMPLETED: 0, Status.STOPPED: EXIT_STOPPED}


@dataclass(frozen=True)
class RefusalResult(ErrorResult):
    """The `error` in the JSON of a refusal."""

    ways_forward: list[dict[str, Any]]

    @classmethod
    def of(cls, refusal: Refusal) -> "RefusalResult":
        return cls(type(refusal).__name__, str(refusal), [way.as_data() for way in refusal.ways_forward])


def exit_code_of(result: Result) -> int:
    return _EXIT_CODES.get(result.status, EXIT_FAILED)


def parse_assignments(assignments: Sequence[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals or name in values:
            shown = quoted(f"{name}={without_secrets(value)}" if equals else without_secrets(assignment))
            raise InvalidJobParameters(f"The argument {shown} is not valid. Write each parameter once, as name=value.")
        values[name] = value
    return values


def add_launch_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("parameters", nargs="*", metavar="name=value", help="The job's parameters.")
    add_run_arguments(parser)
    parser.add_argument("--amend", action="store_true", help="Let a correction change the rows that it corrects.")
    parser.add_argument(
        "--missing", choices=[REMOVE, KEEP], help="What to do with stored rows that the correction lacks."
    )
    parser.add_argument(
        "--accept-changes", action="store_true", help="Restart although the job has changed, as --plan describes."
    )


def add_run_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--plan", action="store_true", help="Print what would happen, and change nothing.")
    parser.add_argument("--csv", action="store_true", help="With --plan, print every row that would change, as CSV.")
    parser.add_argument("--queue", action="store_true", help="Leave the run to a Celery worker, and do not wait.")


def add_json_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="Print one JSON object on standard output.")


class BatchCommand(BaseCommand):
    # A launch checks its own job, so that a mistake in another one does not hold it up.
    requires_system_checks: list[str] = []

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> Any:
        parser: Any = super().create_parser(prog_name, subcommand, **kwargs)

        def parse_args(args: Sequence[str]) -> Any:
            """argparse alone refuses a name=value that comes after a flag."""
            options, rest = parser.parse_known_args(args)
            if rest and (not hasattr(options, "parameters") or any(arg.startswith("-") for arg in rest)):
                parser.error(f"unrecognized arguments: {' '.join(rest)}")
            if rest:
                options.parameters += rest
            return options

        parser.parse_args = parse_args
        return parser

    def run_from_argv(self, argv: list[str]) -> None:
        # This process runs only the command, so it may tune the garbage collector, which by default would scan
        # each chunk's rows many times.
        gc.freeze()
        gc.set_threshold(50_000)
        try:
            super().run_from_argv(argv)
        finally:
            # At exit, Python refuses the thread pools that a receiver may need, and a signal would spoil the exit code.
            senders.do_not_wait_at_exit()
            with until_a_signal():
                with suppress(OSError):
                    sys.stdout.flush()
                senders.wait_for_alerts()

    def act(self, options: dict[str, Any]) -> int:
        """Does the command's work, and returns its exit code."""
        raise NotImplementedError

    def handle(self, *args: Any, **options: Any) -> None:
        self.as_json = options.get("json", False)
        self.verbosity = options["verbosity"]
        self.actor = Actor.system_user("command line")
        try:
            code = self.act(options)
        except Refusal as refusal:
            code = self._refuse(refusal, options.get("job"))
        except Error as error:
            code = self._refuse(_unavailable(error), options.get("job"))
        except KeyboardInterrupt:
            self.stderr.write("Interrupted.")
            code = EXIT_STOPPED
        if code:
            sys.exit(code)

    def emit(self, data: Any, text: str) -> None:
        self.stdout.write(json.dumps(data, cls=DjangoJSONEncoder) if self.as_json else printable(text))

    @local_copies.reusing()
    def launch(self, request: LaunchRequest, options: dict[str, Any], action: str) -> int:
        request = replace(request, accept_changes=options["accept_changes"])
        if self.wants_differences(options):
            self.print_differences(lambda on_difference: validate_launch(request, Planning(on_difference)))
            return 0
        if options["plan"]:
            self.emit(*reports.plan_report(plan_launch(request)))
            return 0
        return self.start(request, options, action)

    def wants_differences(self, options: dict[str, Any]) -> bool:
        if options["csv"] and (self.as_json or not options["plan"]):
            raise InvalidJobParameters("Give --csv with --plan, and without --json.")
        return bool(options["csv"])

    def print_differences(self, preview: Callable[[OnDifference], object]) -> None:
        with differences_file(preview) as file:
            self.print_csv(line.decode() for line in file)

    def print_csv(self, pieces: Iterable[str]) -> None:
        if not self.stdout.isatty() and hasattr(self.stdout, "reconfigure"):  # a file, whatever the locale
            self.stdout.reconfigure(encoding="utf-8")
        for piece in pieces:
            if self.stdout.isatty():
                piece = printable(piece.replace("\r\n", "\n"))
            self.stdout.write(piece, ending="")

    @local_copies.reusing()
    def start(self, request: LaunchRequest, options: dict[str, Any], action: str) -> int:
        if options["queue"]:
            queue.celery_app()
            result = result_of(hand_over(request, self.actor, action, str(request)))
            self.emit(asdict(result), reports.result_text(result))
            return EXIT_FAILED if result.error and result.error.type == BrokerUnavailable.__name__ else 0
        return self.run_execution(admit_here(request, self.actor, action))

    def run_execution(self, execution_id: int) -> int:
        result = self.run_to_its_end(execution_id)
        self.emit(asdict(result), reports.finished_run_text(result))
        return exit_code_of(result)

    def run_to_its_end(self, execution_id: int) -> Result:
        try:
            # A job's own print() must not break the JSON.
            with redirect_stdout(sys.stderr if self.as_json else sys.stdout):
                return run_in_foreground(execution_id, self.verbosity)
        except Error as error:
            cause = ErrorResult(DatabaseUnavailable.__name__, f"{_first_line(error)}; launch again to resume.")
            return Result(None, None, execution_id, Status.FAILED, cause, None, [])

    def _refuse(self, refusal: Refusal, job: str | None) -> int:
        error = RefusalResult.of(refusal)
        self.stderr.write(printable(f"{error.type}: {error.message}"))
        if self.as_json:
            instance_id = refusal.instance_id
            if instance_id:
                job = instances.get(instance_id).job_name
            self.emit(asdict(Result(job, instance_id, None, "REFUSED", error, manifest_result(instance_id), [])), "")
        return refusal.exit_code


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _unavailable(error: Error) -> DatabaseUnavailable:
    return DatabaseUnavailable(
        f"The database answered: {_first_line(error)}; check that it is up and not busy, "
        "and that `manage.py migrate` has been run."
    )
