"""Counts the cursors that the job's code opens, to tell whether a record can have left a write behind.

Django's `execute_wrapper` would miss the driver's `copy()` and `callproc()`, and a missed write would stay. So for
the length of a chunk, this replaces `cursor` on this thread's connection. Any use counts as a write, since a SELECT
can call a function that writes.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections


class CursorUses:
    def __init__(self) -> None:
        self.count = 0


@contextmanager
def counting_cursors(note_statement: Callable[[Any, Any], None]) -> Iterator[CursorUses]:
    """`note_statement(sql, connection)` is told of the statements that `execute_wrapper` misses."""
    connection = connections[DEFAULT_DB_ALIAS]
    uses = CursorUses()
    open_cursor = connection.cursor

    def note_and_copy(copy: Callable[..., Any], statement: Any, *arguments: Any, **keywords: Any) -> Any:
        note_statement(statement, connection)
        return copy(statement, *arguments, **keywords)

    def note_and_call(callproc: Callable[..., Any], name: Any, *arguments: Any, **keywords: Any) -> Any:
        note_statement(f"CALL {name}", connection)
        return callproc(name, *arguments, **keywords)

    def count_and_open() -> Any:
        uses.count += 1
        cursor: Any = open_cursor()
        if hasattr(cursor.cursor, "copy"):  # SQLite has neither
            # Its own methods would make a cycle, which keeps each result in memory until a full collection.
            twin = object.__new__(type(cursor))  # a debugging tool's class may take other arguments
            vars(twin).update(vars(cursor))
            cursor.copy = partial(note_and_copy, twin.copy)
            cursor.callproc = partial(note_and_call, twin.callproc)
        return cursor

    attributes = vars(connection)
    replaced_before = attributes.get("cursor")  # as Django's test cases do
    attributes["cursor"] = count_and_open
    try:
        yield uses
    finally:
        del attributes["cursor"]
        if replaced_before:
            attributes["cursor"] = replaced_before
