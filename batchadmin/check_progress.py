"""Reports the progress of the checks before a launch to a page that waits for them. Otherwise it does nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class CheckProgress:
    on_change: Callable[[], None] = lambda: None  # it is called often, and may raise to end the checks
    activity: str = "Starting"
    fraction: float | None = None  # of that activity, if it is known


_current: ContextVar[CheckProgress | None] = ContextVar("batchadmin_check_progress", default=None)


@contextmanager
def following(progress: CheckProgress) -> Iterator[None]:
    token = _current.set(progress)
    try:
        yield
    finally:
        _current.reset(token)


def begin(activity: str) -> None:
    if progress := _current.get():
        progress.activity = activity
    advance()


def advance(done: int = 0, total: int | None = None) -> None:
    if progress := _current.get():
        progress.fraction = min(done / total, 1) if total else None
        progress.on_change()


def go_on() -> None:
    """Gives the listener a chance to end the checks. Call it during long work that has no progress to report."""
    if progress := _current.get():
        progress.on_change()


def never_cut_short() -> None:
    """From here on, the listener can no longer end the work."""
    if progress := _current.get():
        progress.on_change = lambda: None


def end() -> None:
    """Call it when the checks have passed. The work after them writes, so it must not be cut short."""
    never_cut_short()
    begin("Launching")
