from argparse import ArgumentParser
from typing import Any

from batchadmin.errors import JobExecutionAlreadyRunning
from batchadmin.management.base import BatchCommand
from batchadmin.processes import Process
from batchadmin.repository import leases


class Command(BatchCommand):
    help = "Runs an execution that the console or admin created. They call this themselves."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("execution", type=int)

    def act(self, options: dict[str, Any]) -> int:
        if not leases.claim(options["execution"], Process.current()):
            raise JobExecutionAlreadyRunning(f"Execution {options['execution']} is not waiting for a worker.")
        return self.run_execution(options["execution"])
