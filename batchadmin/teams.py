"""Which teams' jobs a user may see, operate and approve.

Each way in says once whom it acts for, and the queries and the operations ask here. Commands and workers act for
nobody, and may do everything, since whoever has a shell on the server has the database too.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import StrEnum
from typing import Any

NO_TEAM = ""
MAX_TEAM_LENGTH = 50


class Right(StrEnum):
    VIEW = "view"
    OPERATE = "operate"
    APPROVE = "approve"


_user: ContextVar[Any] = ContextVar("batchadmin_user", default=None)


def codename(right: Right, team: str) -> str:
    return f"{right}_team_{team}" if team else f"{right}_jobinstance"


@contextmanager
def acting_for(user: Any) -> Iterator[None]:
    """`user` is a Django user, or None for nobody."""
    token = _user.set(user)
    try:
        yield
    finally:
        _user.reset(token)


def may(right: Right, team: str) -> bool:
    """Nobody operates or approves what they cannot see."""
    user = _user.get()
    if user is None:
        return True
    return bool(user.has_perms({f"batchadmin.{codename(each, team)}" for each in (Right.VIEW, right)}))
