"""Lets a page ask several rules about the same instances, without each rule reading them again.

The rules are those that a launch or an undo applies under its locks. There every read must be fresh, and it is,
because only code that changes no instance is run inside `reading_once`.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)

# By the function that read them, and then by what it was asked for.
_answers: ContextVar[dict[Callable, dict[Any, Any]] | None] = ContextVar("answers", default=None)


@contextmanager
def reading_once() -> Iterator[None]:
    """Inside it, callers share what has been read, so they must not change it. An inner block joins the outer one."""
    answers = _answers.get()
    token = _answers.set({} if answers is None else answers)
    try:
        yield
    finally:
        _answers.reset(token)


def is_active() -> bool:
    return _answers.get() is not None


def remembered(read: Callable[[Key], T]) -> Callable[[Key], T]:
    @wraps(read)
    def read_if_new(key: Key) -> T:
        known: dict[Key, T] = _known_to(read)
        if key not in known:
            known[key] = read(key)
        return known[key]

    return read_if_new


def remembered_by_id(read: Callable[[Collection[int]], Mapping[int, T]]) -> Callable[[Collection[int]], dict[int, T]]:
    """For a function that reads many at once. It is given only the new ids, and may leave out those it cannot find."""

    @wraps(read)
    def read_new(ids: Collection[int]) -> dict[int, T]:
        known: dict[int, T] = _known_to(read)
        new = [each for each in ids if each not in known]
        if new:
            known.update(read(new))
        return {each: known[each] for each in ids if each in known}

    return read_new


def _known_to(read: Callable) -> dict[Any, Any]:
    answers = _answers.get()
    if answers is None:
        return {}
    return answers.setdefault(read, {})
