"""Which teams' jobs a user may see, operate and approve.

The console, the admin and the API each set the acting user once, and the queries and the operations ask here.
Commands and workers have no user, and may do everything, since whoever has a shell on the server has the database too.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import StrEnum
from functools import wraps
from typing import Any, TypeVar

T = TypeVar("T")

NO_TEAM = ""
MAX_TEAM_LENGTH = 50

TEAM_NAME_RULE = f"up to {MAX_TEAM_LENGTH} lower-case letters, digits, '_' and '-'"


class Right(StrEnum):
    VIEW = "view"
    OPERATE = "operate"
    APPROVE = "approve"


_user: ContextVar[Any] = ContextVar("batchadmin_user", default=None)
_answers: ContextVar[dict[Callable, Any] | None] = ContextVar("batchadmin_answers_for_user", default=None)


def is_team_name(name: object) -> bool:
    return isinstance(name, str) and bool(re.fullmatch(f"[a-z0-9_-]{{0,{MAX_TEAM_LENGTH}}}", name))


def codename(right: Right, team: str) -> str:
    return f"{right}_team_{team}" if team else f"{right}_jobinstance"


@contextmanager
def acting_for(user: Any) -> Iterator[None]:
    """`user` is a Django user, or None for nobody."""
    is_nested = user is not None and user is _user.get()
    user_token = _user.set(user)
    answers_token = _answers.set(_answers.get() if is_nested else {})
    try:
        yield
    finally:
        _answers.reset(answers_token)
        _user.reset(user_token)


def acts_for_nobody() -> bool:
    return _user.get() is None


def once_for_each_user(read: Callable[[], T]) -> Callable[[], T]:
    """Caches the function's result until the `acting_for` block ends, which is usually at the end of the request."""

    @wraps(read)
    def read_if_new() -> T:
        answers: dict[Callable, T] | None = _answers.get()
        if answers is None:
            return read()
        if read not in answers:
            answers[read] = read()
        return answers[read]

    return read_if_new


def permissions_for(right: Right, team: str) -> list[str]:
    """Nobody operates or approves what they cannot see."""
    return [f"batchadmin.{codename(each, team)}" for each in dict.fromkeys([Right.VIEW, right])]


def may(right: Right, team: str) -> bool:
    user = _user.get()
    return user is None or bool(user.has_perms(permissions_for(right, team)))
