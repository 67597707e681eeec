from argparse import ArgumentParser
from typing import Any

from batchadmin.definition.registry import get_job
from batchadmin.engine.requests import Request
from batchadmin.management.base import BatchCommand, add_json_argument, add_launch_arguments, parse_assignments


class Command(BatchCommand):
    help = "Runs a job. An unfinished instance with the same identifying parameters is restarted."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("job", help="A name from `manage.py batch jobs`.")
        add_launch_arguments(parser)
        parser.add_argument("--next", action="store_true", help="Start a new instance, with the next run_id.")
        parser.add_argument("--corrects", metavar="MANIFEST_ID", help="Launch as a correction of that manifest.")
        add_json_argument(parser)

    def act(self, options: dict[str, Any]) -> int:
        job = get_job(options["job"])
        given = parse_assignments(options["parameters"])
        request = Request.to_launch(job, given, options["next"], options["corrects"], options["amend"])
        return self.launch(request, options["plan"], "launch")
