"""How far the checks before a launch have got, for a page that waits for them. Usually nobody listens."""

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
    """For work between two advances that may take long."""
    if progress := _current.get():
        progress.on_change()


def never_cut_short() -> None:
    if progress := _current.get():
        progress.on_change = lambda: None


def end() -> None:
    """The checks have passed. What follows writes."""
    never_cut_short()
    begin("Launching")
