"""Cuts a custom reader's (item, cursor) pairs into chunks."""

from collections.abc import Iterable, Iterator
from typing import Any

from batchadmin import typed_json
from batchadmin.errors import BatchError
from batchadmin.items.chunk import MAX_CHUNK_SIZE, Chunk, snapshot
from batchadmin.text import quoted

_FROM_THE_START = typed_json.dumps(None)


def generator_chunks(pairs: Iterable[tuple[Any, Any]], size: int, skip: tuple[type[Exception], ...]) -> Iterator[Chunk]:
    """A chunk ends only where the cursor changes, or with the input: so one pair is always read ahead."""
    items: list[Any] = []
    resume_at = _FROM_THE_START
    for pair in pairs:
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise BatchError(f"The reader gave {quoted(pair)}; write `yield item, cursor`.")
        if isinstance(pair[0], Exception) and not isinstance(pair[0], skip):
            raise pair[0]
        # Encoded at once, because a reader may go on to change the same dict or list.
        cursor = typed_json.dumps(pair[1])
        if len(items) >= size and resume_at not in (cursor, _FROM_THE_START):
            yield _chunk(items, resume_at, last=False)
            items = []
        elif len(items) >= MAX_CHUNK_SIZE:
            raise BatchError(
                f"The reader's cursor gave no place to commit within {MAX_CHUNK_SIZE:,} items; "
                "yield a cursor that advances."
            )
        items.append(snapshot(pair[0]))
        resume_at = cursor
    yield _chunk(items, resume_at, last=True)


def _chunk(records: list[Any], cursor: str, last: bool) -> Chunk:
    unreadable = {index: record for index, record in enumerate(records) if isinstance(record, Exception)}
    indexes = [index for index in range(len(records)) if index not in unreadable]
    items = [records[index] for index in indexes]
    return Chunk(items, indexes, typed_json.loads(cursor), last, lambda index: repr(records[index]), unreadable)
