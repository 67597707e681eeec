"""Runs an execution in a command's own process, with its signals and its progress display."""

import logging
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from batchadmin.engine.outcomes import Interruption
from batchadmin.engine.worker import Worker
from batchadmin.errors import OwnershipLost
from batchadmin.management.progress import progress_bar, progress_lines
from batchadmin.repository.results import Result, result_of


def run_in_foreground(execution_id: int, verbosity: int) -> Result:
    try:
        with ExitStack() as stack:
            interrupted = stack.enter_context(_stop_signals())
            if verbosity:
                stack.enter_context(progress_bar() if sys.stderr.isatty() else progress_lines())
                stack.enter_context(_log_to_stderr())
            return Worker(execution_id, interrupted).run()
    except (KeyboardInterrupt, SystemExit, OwnershipLost):  # the execution has its outcome already
        return result_of(execution_id)


@contextmanager
def _stop_signals() -> Iterator[Interruption]:
    """SIGTERM and Ctrl-C let the chunk commit. A second Ctrl-C rolls it back."""
    interrupted = Interruption()

    def handle(number: int, frame: Any) -> None:
        if interrupted.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        interrupted.is_unattended = number == signal.SIGTERM and (interrupted.is_unattended or not interrupted.is_set())
        interrupted.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield interrupted
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    logger = logging.getLogger("batchadmin")
    if logger.hasHandlers():  # the site's LOGGING has the last word
        yield
        return
    handler, level = logging.StreamHandler(sys.stderr), logger.level
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(level or logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
