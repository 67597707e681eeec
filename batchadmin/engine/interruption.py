"""Stops a run from within its own process."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Interruption(threading.Event):
    """Set to stop a run at its next chunk boundary."""

    is_unattended = False  # as when a deploy sends SIGTERM: nobody meant the work to stay stopped


@contextmanager
def stop_signals(interrupted: Interruption) -> Iterator[Interruption]:
    """SIGTERM and Ctrl-C let the chunk commit. A second Ctrl-C rolls it back."""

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
