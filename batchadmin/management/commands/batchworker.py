import os
import signal
from argparse import ArgumentParser
from contextlib import suppress
from typing import Any

from batchadmin.console.views import waiting
from batchadmin.engine.execution.worker import take_execution
from batchadmin.engine.leases.stop_signals import Interruption, ctrl_c_as_sigterm, stop_signals
from batchadmin.engine.partitions.worker import PartitionWorker
from batchadmin.errors import NoSuchJob
from batchadmin.management.base import BatchCommand
from batchadmin.management.foreground import log_to_stderr
from batchadmin.processes import refuse_unless_unix
from batchadmin.storages import local_copies


class Command(BatchCommand):
    help = "Internal: batchadmin starts this command itself, to run work in a separate process."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("id", type=int, help="The id of the execution to run.")
        parser.add_argument(
            "--partitions-of", action="store_true", help="Run the partitions of the step execution with that id."
        )
        parser.add_argument(
            "--launch-check", action="store_true", help="Run the console's background check with that id."
        )
        parser.add_argument(
            "--end-pipe", type=int, help="A file descriptor, which gets a byte when the work has ended."
        )

    @ctrl_c_as_sigterm()
    def act(self, options: dict[str, Any]) -> int:
        code = self._work(options)
        if options["end_pipe"] is not None:
            with suppress(OSError):  # the Celery worker may have been killed
                os.write(options["end_pipe"], b".")
        return code

    @local_copies.reusing()
    def _work(self, options: dict[str, Any]) -> int:
        refuse_unless_unix()
        # A web server's threads often block every signal. This process inherits that, and would never see SIGTERM.
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        if options["launch_check"]:
            waiting.carry_out(options["id"])
            return 0
        if not options["partitions_of"]:
            take_execution(options["id"])
            return self.run_execution(options["id"])
        # A job that no batch.py registers is known only to the process that launched it.
        with stop_signals(Interruption()) as interrupted, log_to_stderr(), suppress(NoSuchJob):
            worker = PartitionWorker(options["id"], interrupted)
            while not interrupted.is_set() and worker.run_one():
                pass
        return 0
