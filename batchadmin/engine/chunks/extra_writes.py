"""Notices whether a job's code writes more than the records, which a correction or an undo could not take back."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import Model

from batchadmin.engine.steps.other_databases import may_write, text_of_sql

_WRITTEN_TABLE = re.compile(
    r'\s*(?:INSERT(?: OR \w+)? INTO|UPDATE|DELETE FROM|COPY) ((?:"[^"]+"|[\w.])+)', re.IGNORECASE
)


def written_table(sql: str) -> str | None:
    """The table that a statement writes, if the statement begins by naming it, as Django's do."""
    match = _WRITTEN_TABLE.match(sql)
    return match[1].strip('"') if match else None


class ExtraWrites:
    """It keeps only the first write to each database: a rollback that undoes that one undoes all the later ones."""

    def __init__(self, *, counts_undone_writes: bool) -> None:
        self._counts_undone_writes = counts_undone_writes
        self._undone_by: dict[str, set[str]] = {}  # by alias, the statements that would roll its first write back
        self.count = 0  # of all the writes, if undone ones count
        self._own_tables: Collection[str] | None = None  # None unless the code that is running is watched

    @property
    def exist(self) -> bool:
        return bool(self._undone_by)

    @contextmanager
    def following_statements(self) -> Iterator[None]:
        """Around all the work on a chunk, so that it sees the rollbacks too."""
        with ExitStack() as stack:
            for connection in connections.all():
                stack.enter_context(connection.execute_wrapper(self._note_and_execute))
            yield

    @contextmanager
    def watching_processor(self) -> Iterator[None]:
        connection: Any = connections[DEFAULT_DB_ALIAS]
        callbacks = len(connection.run_on_commit)
        with self.watching_writer_of([]):
            yield
        if len(connection.run_on_commit) > callbacks:
            self._note_write(connection)

    @contextmanager
    def watching_writer_of(self, models: Collection[type[Model]]) -> Iterator[None]:
        self._own_tables = [model._meta.db_table.strip('"') for model in models]
        try:
            yield
        finally:
            self._own_tables = None

    def _note_and_execute(self, execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any) -> Any:
        self.note_statement(sql, context["connection"])
        return execute(sql, params, many, context)

    def note_statement(self, sql: Any, connection: Any) -> None:
        text = text_of_sql(sql, connection)
        if connection.alias in self._undone_by and not self._counts_undone_writes:
            if text in self._undone_by[connection.alias]:
                del self._undone_by[connection.alias]
        elif self._own_tables is not None and written_table(text) not in self._own_tables and may_write(text):
            self._note_write(connection)

    def _note_write(self, connection: Any) -> None:
        self.count += 1
        rollbacks = {connection.ops.savepoint_rollback_sql(name) for name in connection.savepoint_ids if name}
        self._undone_by.setdefault(connection.alias, rollbacks)
