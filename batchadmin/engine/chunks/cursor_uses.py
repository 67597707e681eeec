"""Counts the cursors that the job's code opens, to tell whether a rejected record can have left a write behind.

Django's `execute_wrapper` would miss the driver's `copy()` and `callproc()`, and a missed write would stay. So for
the length of a chunk, this replaces `cursor` on this thread's connection. Any use counts as a write, since a SELECT
can call a function that writes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections


class CursorUses:
    def __init__(self) -> None:
        self.count = 0


@contextmanager
def counting_cursors() -> Iterator[CursorUses]:
    connection = connections[DEFAULT_DB_ALIAS]
    uses = CursorUses()
    open_cursor = connection.cursor

    def count_and_open() -> Any:
        uses.count += 1
        return open_cursor()

    attributes = vars(connection)
    replaced_before = attributes.get("cursor")  # as Django's test cases do
    attributes["cursor"] = count_and_open
    try:
        yield uses
    finally:
        del attributes["cursor"]
        if replaced_before:
            attributes["cursor"] = replaced_before
