from argparse import ArgumentParser
from typing import Any

from batchadmin.definition.job import Job
from batchadmin.definition.registry import get_job
from batchadmin.definition.schedule import MOST_SETTLE_SECONDS, SETTLE_SECONDS
from batchadmin.engine.launch.arrivals import Readiness
from batchadmin.engine.launch.drop_folder import DropFolder
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import InvalidJobParameters
from batchadmin.management.base import BatchCommand, add_json_argument, add_launch_arguments, parse_assignments
from batchadmin.management.run_many import run_all


class Command(BatchCommand):
    help = "Runs a job. An unfinished instance with the same identifying parameters is restarted."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("job", help="A name from `manage.py batch jobs`.")
        add_launch_arguments(parser)
        parser.add_argument("--next", action="store_true", help="Start a new instance, with the next run_id.")
        parser.add_argument("--corrects", metavar="MANIFEST_ID", help="Launch as a correction of that manifest.")
        parser.add_argument("--mends", metavar="MANIFEST_ID", help="Load the file as mended rejects of that manifest.")
        parser.add_argument("--each", metavar="PATTERN", help="Run for each matching file, with its name as the id.")
        readiness = parser.add_mutually_exclusive_group()
        readiness.add_argument(
            "--settle",
            type=float,
            metavar="SECONDS",
            help=f"With --each, take a file only once it has not changed for this long. By default, {SETTLE_SECONDS}.",
        )
        readiness.add_argument(
            "--marker", metavar="SUFFIX", help="With --each, take a file only once its name plus this suffix exists."
        )
        add_json_argument(parser)

    def act(self, options: dict[str, Any]) -> int:
        job = get_job(options["job"])
        given = parse_assignments(options["parameters"])
        if options["each"] is not None:
            return self._run_each(job, given, options)
        if options["settle"] is not None or options["marker"]:
            raise InvalidJobParameters("--settle and --marker can be used only with --each.")
        request = LaunchRequest.to_launch(
            job,
            given,
            next_run=options["next"],
            corrects=options["corrects"],
            mends=options["mends"],
            amend=options["amend"],
            missing=options["missing"],
        )
        return self.launch(request, options, "launch")

    def _run_each(self, job: Job, given: dict[str, str], options: dict[str, Any]) -> int:
        for flag in ("plan", "csv", "next", "corrects", "mends", "amend", "missing", "accept_changes", "queue"):
            if options[flag]:
                raise InvalidJobParameters(f"--each cannot be combined with --{flag.replace('_', '-')}.")
        settle = SETTLE_SECONDS if options["settle"] is None else options["settle"]
        if not 0 <= settle <= MOST_SETTLE_SECONDS:
            raise InvalidJobParameters(f"Give --settle from 0 to {MOST_SETTLE_SECONDS} seconds.")
        folder = DropFolder(job, options["each"], given, Readiness(settle, options["marker"]), self.actor)
        return run_all(self, folder.candidates(), json_key="files", in_order=folder.is_serial)
