"""Stops a run from within its own process."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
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
        if number != signal.SIGTERM:
            interrupted.is_unattended = False
        elif not interrupted.is_set():  # a stop that a person has asked for stays theirs
            interrupted.is_unattended = True
        interrupted.set()

    numbers = [each for each in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(each) is not _raise_sigterm]
    with _handling(numbers, handle):
        yield interrupted


@contextmanager
def ctrl_c_as_sigterm() -> Iterator[None]:
    """For a process that a worker has started. Ctrl-C reaches it too, but is meant to end the worker, not the work."""
    with _handling([signal.SIGINT], _raise_sigterm):
        yield


@contextmanager
def until_a_signal() -> Iterator[None]:
    """SIGTERM or Ctrl-C ends the block, and nothing more."""
    with suppress(KeyboardInterrupt), _handling([signal.SIGINT, signal.SIGTERM], signal.default_int_handler):
        yield


def _raise_sigterm(number: int, frame: Any) -> None:
    signal.raise_signal(signal.SIGTERM)


@contextmanager
def _handling(numbers: Sequence[int], handle: Callable[[int, Any], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # only that one may set handlers
        yield
        return
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
