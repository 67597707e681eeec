"""Cuts a custom reader's (item, cursor) pairs into chunks."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from batchadmin import typed_json
from batchadmin.errors import BatchError
from batchadmin.items.chunk import MAX_CHUNK_SIZE, Chunk, snapshot
from batchadmin.text import quoted

_FROM_THE_START = typed_json.dumps(None)


def chunks_from_pairs(
    pairs: Iterable[tuple[Any, Any]],
    size: int,
    is_skipped: Callable[[Exception], bool],
    is_retried: Callable[[Exception], bool],
) -> Iterator[Chunk]:
    """A chunk ends only where the cursor changes, or with the input: so one pair is always read ahead."""
    items: list[Any] = []
    resume_at = _FROM_THE_START
    # The items before the cursor last changed could commit, with the cursor that they had.
    committable = 0
    committable_cursor = _FROM_THE_START
    records = _records(pairs, is_skipped)
    while True:
        try:
            item, cursor = next(records)
        except StopIteration:
            break
        except Exception as error:
            # Commit what there is. If a server allows fewer pages than fill a chunk, no try would get any further.
            if committable and is_retried(error):
                yield _chunk(items[:committable], committable_cursor, last=False)
            raise
        if resume_at not in (cursor, _FROM_THE_START):
            committable = len(items)
            committable_cursor = resume_at
        if committable >= size:
            yield _chunk(items, resume_at, last=False)
            items = []
            committable = 0
        elif len(items) >= MAX_CHUNK_SIZE:
            raise BatchError(
                f"The reader gave {MAX_CHUNK_SIZE:,} items without a new cursor, so there was no place to commit; "
                "yield a cursor that advances."
            )
        items.append(item)
        resume_at = cursor
    yield _chunk(items, resume_at, last=True)


def explaining_skips(pairs: Iterable[Any], skip: tuple[type[Exception], ...]) -> Iterator[Any]:
    try:
        yield from pairs
    except skip as error:
        error.add_note(
            "A generator that raises cannot go on to the next record, so this was not skipped. "
            "Catch it in the reader, and `yield error, cursor`."
        )
        raise


def _records(pairs: Iterable[tuple[Any, Any]], is_skipped: Callable[[Exception], bool]) -> Iterator[tuple[Any, str]]:
    for pair in pairs:
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise BatchError(f"The reader gave {quoted(pair)}; write `yield item, cursor`.")
        if isinstance(pair[0], Exception) and not is_skipped(pair[0]):
            raise pair[0]
        # Copied at once, because a reader may go on to change the same dict or list.
        yield snapshot(pair[0]), typed_json.dumps(pair[1])


def _chunk(records: list[Any], cursor: str, *, last: bool) -> Chunk:
    unreadable = {index: record for index, record in enumerate(records) if isinstance(record, Exception)}
    indexes = [index for index in range(len(records)) if index not in unreadable]
    items = [records[index] for index in indexes]
    return Chunk(
        items,
        indexes,
        cursor=typed_json.loads(cursor),
        last=last,
        text=lambda index: repr(records[index]),
        unreadable=unreadable,
    )
