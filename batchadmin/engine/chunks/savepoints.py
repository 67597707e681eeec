"""Savepoints that take back what a job's code did in memory as well as in the database."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import fields, is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from types import NoneType, SimpleNamespace
from typing import Any
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.models import Model, QuerySet
from django.db.models.base import ModelState

from batchadmin.engine.chunks.context_copies import Container, ContextCopies
from batchadmin.engine.chunks.cursor_uses import CursorUses
from batchadmin.engine.steps.run import Run

_ONLY_DATA = (Model, ModelState, QuerySet, SimpleNamespace)
_IMMUTABLE = frozenset({str, bytes, int, bool, float, NoneType, Decimal, date, datetime, time, timedelta, UUID})


class Savepoint:
    """Items are put back in place, not copied: records that share an object must go on sharing it."""

    def __init__(self, run: Run, cursor_uses: CursorUses, outer: "Savepoint | None" = None) -> None:
        self._run = run
        self._cursor_uses = cursor_uses
        self._outer = outer
        self._states: dict[int, tuple[Any, Any]] = {}  # by id, each container in an item, and what it held
        self._contexts = run.context, run.job_context
        self._exit_code = run.exit_code
        self._uses_before = self._database_uses()
        self._earlier_contents: dict[int, Container] = {}  # of the contexts' containers that have changed
        self._copies: ContextCopies = outer._copies if outer else ContextCopies(self._contexts)
        if outer:
            outer._note_context_changes()
            self._copies.add(self._contexts)  # the job's code may have put new ones in their place

    @contextmanager
    def inner(self, aliases: Sequence[str]) -> Iterator["Savepoint"]:
        """An exception undoes all that happened inside, in memory and in those databases."""
        uses = self._cursor_uses
        jobs_own_uses = uses.count  # the savepoint's own statements must not count
        try:
            with ExitStack() as stack:
                for alias in aliases:
                    stack.enter_context(transaction.atomic(alias))
                uses.count = jobs_own_uses
                savepoint = Savepoint(self._run, uses, self)
                try:
                    yield savepoint
                    # Or Django would roll back without a word.
                    connections[DEFAULT_DB_ALIAS].validate_no_broken_transaction()
                    jobs_own_uses = uses.count
                except Exception:
                    savepoint.restore()
                    raise
        finally:
            uses.count = jobs_own_uses

    def _note_context_changes(self) -> None:
        changed = self._copies.refresh()
        point: Savepoint | None = self
        while point:
            point._earlier_contents = changed | point._earlier_contents
            point = point._outer

    def remember_all(self, items: Sequence[Any]) -> None:
        """Most items are dicts of plain values, which need no walk."""
        are_dicts = set(map(type, items)) == {dict}
        if not are_dicts or not _IMMUTABLE.issuperset(map(type, chain.from_iterable(map(dict.values, items)))):
            for item in items:
                self.remember(item)
            return
        states = [(item, item.copy()) for item in items]
        point: Savepoint | None = self
        while point:
            for state in states:
                point._states.setdefault(id(state[0]), state)
            point = point._outer

    def remember(self, item: Any) -> None:
        """Notes an item's contents, before the job's code first sees it.

        For an object that is not plain data, it notes only the object's own attributes.
        """
        waiting = [item, getattr(item, "__dict__", None)]
        while waiting:
            each = waiting.pop()
            if isinstance(each, str | int | None) or id(each) in self._states:
                continue
            is_slotted = is_dataclass(each) and not isinstance(each, type) and hasattr(each, "__slots__")
            if is_slotted or isinstance(each, dict | list | set):
                contents = _slots(each) if is_slotted else each.copy()
                self._states[id(each)] = state = each, contents
                outer = self._outer
                while outer:
                    outer._states.setdefault(id(each), state)
                    outer = outer._outer
                values = contents.values() if isinstance(contents, dict) else contents
                if not _IMMUTABLE.issuperset(map(type, values)):
                    waiting += values
            elif isinstance(each, tuple):
                waiting += each
            elif isinstance(each, _ONLY_DATA) or (is_dataclass(each) and not isinstance(each, type)):
                waiting.append(getattr(each, "__dict__", None))

    @property
    def has_anything_to_undo(self) -> bool:
        """If there is nothing to undo, code that may have effects elsewhere need not be called a second time."""
        self._note_context_changes()
        is_replaced = (self._run.context, self._run.job_context) != self._contexts
        has_new_exit_code = self._run.exit_code != self._exit_code
        return is_replaced or bool(self._earlier_contents) or has_new_exit_code or self.has_used_database

    @property
    def has_used_database(self) -> bool:
        """Whether the job's code has opened a cursor or added an `on_commit` callback."""
        return self._database_uses() != self._uses_before

    def _database_uses(self) -> tuple[int, int]:
        connection: Any = connections[DEFAULT_DB_ALIAS]
        return self._cursor_uses.count, len(connection.run_on_commit)

    def restore(self) -> None:
        self._run.context, self._run.job_context = self._contexts
        self._run.exit_code = self._exit_code
        self._note_context_changes()
        self._copies.put_back(self._earlier_contents)
        for container, contents in self._states.values():
            if isinstance(container, list):
                container[:] = contents
            elif isinstance(container, dict | set):
                container.clear()
                container.update(contents)
            else:
                for name, value in contents.items():
                    object.__setattr__(container, name, value)


def _slots(item: Any) -> dict[str, Any]:
    return {field.name: getattr(item, field.name) for field in fields(item) if hasattr(item, field.name)}
