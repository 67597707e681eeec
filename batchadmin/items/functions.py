"""Makes a reader of a generator function, and a writer of a plain one."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from django.db import models

from batchadmin.items.protocols import Outcomes, Reader, Writer, WriterStart, WriteSession


class FunctionReader(Reader):
    def __init__(self, function: Callable[[Any, Any], Iterable[tuple[Any, Any]]]) -> None:
        self._function = function

    def read(self, run: Any, cursor: Any) -> Iterable[tuple[Any, Any]]:
        return self._function(run, cursor)


class FunctionWriter(Writer):
    takes_querysets = True
    writes_only_to_database = True  # since any of its calls may be undone

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self._function = function

    def open(self, run: Any, start: WriterStart) -> WriteSession:
        return _FunctionSession(self._function, run)

    def models_written(self) -> list[type[models.Model]]:
        """The models of the writers that the function refers to.

        They are found from its code, because a chunk may have rejects before any of those writers has been called.
        """
        if not inspect.isfunction(self._function):
            return []
        names = inspect.getclosurevars(self._function)
        used = [*names.nonlocals.values(), *names.globals.values()]
        return [model for each in used if isinstance(each, Writer) for model in each.models_written()]


class _FunctionSession(WriteSession):
    def __init__(self, function: Callable[[Any, Any], Any], run: Any) -> None:
        self._function = function
        self._run = run

    def write(self, items: Sequence[Any], outcomes: Outcomes) -> None:
        # The function gets a list of its own, which it may sort, empty or change.
        self._function(items if isinstance(items, models.QuerySet) else list(items), self._run)
