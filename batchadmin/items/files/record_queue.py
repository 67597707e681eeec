"""Lets a chunk end before the last row that has been read, as it must to keep a record's lines together."""

from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from batchadmin.items.files.records import MAX_BATCH_LENGTH, Records, RecordStream, joined

_SKIP = "skip"


class _Batch(NamedTuple):
    place: dict[str, Any]  # of its first row
    records: Records
    length: int  # in characters


class RecordQueue:
    """Rows that have been read, and not yet taken.

    A stream has a place only between two batches. So the queue's place is the start of a batch, and under "skip" the
    number of rows after it that have been taken.
    """

    def __init__(self, stream: RecordStream, place: Mapping[str, Any]) -> None:
        self._stream = stream
        self._batches: deque[_Batch] = deque()
        self._done = 0  # rows of the first batch
        self._has_ended = False
        to_skip = place.get(_SKIP, 0)
        while to_skip and (records := stream.take(to_skip)):
            to_skip -= len(records)

    @property
    def place(self) -> dict[str, Any]:
        if not self._batches:
            return self._stream.place
        return {**self._batches[0].place, _SKIP: self._done}

    def peek(self, count: int) -> Records:
        """The next rows: `count` of them, or fewer if they are long or the file ends."""
        while not self._has_ended and self._waiting < count and self._has_room:
            self._read(count - self._waiting)
        parts = []
        first = self._done
        for batch in self._batches:
            if not count:
                break
            end = min(first + count, len(batch.records))
            parts.append(batch.records.only(range(first, end)))
            count -= end - first
            first = 0
        return joined(parts)

    def ends_with(self, peeked: Records) -> bool:
        """Whether the file is known to have no row after the peeked ones."""
        return self._has_ended and len(peeked) == self._waiting

    def advance(self, count: int) -> None:
        self._done += count
        while self._batches and self._done >= len(self._batches[0].records):
            self._done -= len(self._batches.popleft().records)

    def take(self, count: int) -> Records:
        if not self._batches:
            return self._stream.take(count)
        records = self.peek(count)
        self.advance(len(records))
        return records

    @property
    def _waiting(self) -> int:
        return sum(len(batch.records) for batch in self._batches) - self._done

    @property
    def _has_room(self) -> bool:
        """Whether another batch may be read. The first does not count, since nearly all of it may have been taken."""
        return sum(batch.length for batch in list(self._batches)[1:]) < MAX_BATCH_LENGTH

    def _read(self, count: int) -> None:
        place = self._stream.place
        records = self._stream.take(count)
        if records:
            self._batches.append(_Batch(place, records, records.length))
        else:
            self._has_ended = True
