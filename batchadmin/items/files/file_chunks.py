"""Cuts a pinned file into chunks, each with the cursor from which a restart goes on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, BinaryIO

from django.db import models

from batchadmin.errors import BatchError, RecordError
from batchadmin.items.chunk import Chunk
from batchadmin.items.files.conversion import Conversion
from batchadmin.items.files.fields import FieldsToRead
from batchadmin.items.files.formats.base import Format
from batchadmin.items.files.formats.choice import BUILT_IN_FORMATS
from batchadmin.items.files.formats.fixed_width_format import FIXED_WIDTH
from batchadmin.items.files.group_conversion import GroupConversion
from batchadmin.items.files.grouping import Grouping
from batchadmin.items.files.layout import Layout
from batchadmin.items.files.record_queue import RecordQueue
from batchadmin.items.files.record_rows import RecordRows

_SKIPPED_AT_ONCE = 5000
_FEWEST_TO_TRY = 8


def beginning(layout: Layout) -> dict[str, Any]:
    return {**layout.start, "records": 0}


@dataclass(frozen=True)
class FileChunks:
    format: Format
    layout: Layout
    fields: FieldsToRead
    child_fields: FieldsToRead | None
    models_stored: Sequence[type[models.Model]]  # by the step that reads
    is_only_checking: bool = False
    can_look_up: bool = True

    def for_checking(self, *, can_look_up: bool) -> "FileChunks":
        """A copy for use before the job starts. Its chunks leave out the errors that an earlier step could prevent."""
        return replace(self, is_only_checking=True, can_look_up=can_look_up, models_stored=())

    def read(
        self,
        binary: BinaryIO,
        cursor: Mapping[str, Any] | None,
        *,
        size: int,
        read_ahead: Callable[[Iterator[Any]], Iterator[Any]] = iter,
    ) -> Iterator[Chunk]:
        """Yields the chunks after `cursor`. Work that may need the database is never read ahead in another thread."""
        cursor = cursor or beginning(self.layout)
        taker = _Taker(self, binary, cursor)
        pending = self._pending_chunks(taker, cursor, size)
        if self.format not in (*BUILT_IN_FORMATS, FIXED_WIDTH):  # the project's own code may use the database
            read_ahead = iter
        if not any(fields.may_query for fields in (self.fields, self.child_fields) if fields):
            yield from read_ahead(finish() for finish in pending)
        else:
            if not taker.converts_to_find_the_end:  # otherwise even taking the records may need the database
                pending = read_ahead(pending)
            for finish in pending:
                yield finish()

    def _pending_chunks(self, taker: "_Taker", cursor: Mapping[str, Any], size: int) -> Iterator[Callable[[], Chunk]]:
        layout = self.layout
        done = cursor["records"]
        until = cursor.get("until", layout.count)
        end = {"until": until} if "until" in cursor else {}
        last = False
        while not last:
            # One record is asked for even when none is left, to find out whether the file agrees.
            count, finish = taker.take(min(size, until - done) or 1, done)
            done += count
            last = done >= until or not count
            has_too_few = last and done != until
            if has_too_few or (done == layout.count and taker.skip(1)):
                raise BatchError(
                    f"The file does not give the {layout.count:,} records that its manifest counts; "
                    "check whether the code of its reader or its format has changed since the first launch."
                )
            yield partial(_finished, finish, cursor={**taker.queue.place, "records": done, **end}, last=last)

    def cursor_after(self, binary: BinaryIO, earlier: Mapping[str, Any], records: int) -> dict[str, Any]:
        taker = _Taker(self, binary, earlier)
        left = records - earlier["records"]
        while left and (skipped := taker.skip(min(left, _SKIPPED_AT_ONCE))):
            left -= skipped
        return {**taker.queue.place, "records": records}


def _finished(finish: Callable[[], Chunk], *, cursor: Mapping[str, Any], last: bool) -> Chunk:
    return replace(finish(), cursor=cursor, last=last)


class _Taker:
    """Takes the next records from an open file."""

    def __init__(self, file: FileChunks, binary: BinaryIO, place: Mapping[str, Any]) -> None:
        def conversion_of(fields: FieldsToRead) -> Conversion:
            return Conversion(fields, file.layout, runs_own_code=not file.is_only_checking, looks_up=file.can_look_up)

        self.queue = RecordQueue(RecordRows(file.format, binary, file.layout, place), place)
        self._conversion = conversion_of(file.fields)
        lookups = list(self._conversion.lookups.values())
        self._grouping = None
        if file.child_fields:
            of_children = conversion_of(file.child_fields)
            lookups += of_children.lookups.values()
            self._grouping = Grouping(file.layout, self._conversion.rules)
            self._group_conversion = GroupConversion(file.layout, self._conversion, of_children)
        tables = {model._meta.db_table for model in file.models_stored}
        self._keys_that_the_step_stores = {
            str(lookup.natural_key) for lookup in lookups if lookup.model._meta.db_table in tables
        }
        self._worth_trying: int | None = None  # how many records to convert, once a chunk has had to end early

    def skip(self, count: int) -> int:
        if not self._grouping:
            return len(self.queue.take(count))
        groups = self._grouping.peek(self.queue, count)
        self.queue.advance(len(groups.rows))
        return len(groups)

    @property
    def converts_to_find_the_end(self) -> bool:
        """Whether a chunk may have to end early: after a whole record, or before one whose parent is in the chunk."""
        return bool(self._grouping or self._keys_that_the_step_stores)

    def take(self, count: int, done: int) -> tuple[int, Callable[[], Chunk]]:
        """Takes records after the first `done`. Returns how many, and a function that finishes their chunk."""
        if not self.converts_to_find_the_end:
            records = self.queue.take(count)
            return len(records), partial(self._conversion.chunk, self._conversion.begin(records, done))
        chunk, rows = self._peek(min(count, self._worth_trying or count), done)
        if too_early := self._first_that_awaits_its_parent(chunk):
            chunk, rows = self._peek(too_early, done)
        if too_early or self._worth_trying:
            # What lies past the end is converted in vain, so the next chunk is not much longer than this one.
            self._worth_trying = max(2 * chunk.size, _FEWEST_TO_TRY)
        self.queue.advance(rows)
        return chunk.size, lambda: chunk

    def _peek(self, count: int, done: int) -> tuple[Chunk, int]:
        """The next records as a chunk, without taking them, and the number of rows that they have."""
        if self._grouping:
            groups = self._grouping.peek(self.queue, count)
            return self._group_conversion.chunk(groups, done), len(groups.rows)
        records = self.queue.peek(count)
        return self._conversion.chunk(self._conversion.begin(records, done)), len(records)

    def _first_that_awaits_its_parent(self, chunk: Chunk) -> int | None:
        """The index of the first record whose missing parent may be an earlier record of the same chunk.

        That parent has no row until the chunk is written, so the chunk must end before this record.
        """
        for index, error in sorted(chunk.unreadable.items()):
            follows_an_item = bool(chunk.indexes) and index > chunk.indexes[0]
            sought = error.sought_parent if isinstance(error, RecordError) else None
            if follows_an_item and sought and sought[0] in self._keys_that_the_step_stores:
                return index
        return None
