"""Runs an execution in a command's own process, with its signals and its progress display."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from batchadmin.engine.execution.worker import Worker
from batchadmin.engine.leases.stop_signals import Interruption, stop_signals
from batchadmin.errors import OwnershipLost
from batchadmin.management.output.progress import progress_bar, progress_lines
from batchadmin.repository.results import Result, result_of


def run_in_foreground(execution_id: int, verbosity: int) -> Result:
    try:
        with ExitStack() as stack:
            interrupted = stack.enter_context(stop_signals(Interruption()))
            if verbosity:
                stack.enter_context(progress_bar() if sys.stderr.isatty() else progress_lines())
                stack.enter_context(log_to_stderr())
            return Worker(execution_id, interrupted).run()
    except (KeyboardInterrupt, SystemExit, OwnershipLost):  # the execution has its outcome already
        return result_of(execution_id)


@contextmanager
def log_to_stderr() -> Iterator[None]:
    logger = logging.getLogger("batchadmin")
    if logger.hasHandlers():  # the project has configured logging itself
        yield
        return
    level = logger.level
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(level or logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
