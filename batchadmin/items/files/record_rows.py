"""The rows of a file that are records, with their cells rewritten as its layout says."""

import io
from bisect import bisect_left
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, BinaryIO

from batchadmin.items.files import mended_rows
from batchadmin.items.files.cells import CellRewriter
from batchadmin.items.files.compression import compression_of, unpacked_size, unpacking
from batchadmin.items.files.formats.base import Format
from batchadmin.items.files.formats.choice import choose_format
from batchadmin.items.files.layout import Layout, OpenFile
from batchadmin.items.files.record_types import RecordTypes
from batchadmin.items.files.records import Records, RecordStream

BATCH_SIZE = 1000  # few enough to stay in the processor's cache


class RecordRows(RecordStream):
    def __init__(self, file_format: Format, file: BinaryIO, layout: Layout, place: Mapping[str, Any]) -> None:
        self._layout = layout
        self._stream = file_format.stream(file, layout, place)
        self._left_out = sorted(chain.from_iterable(layout.left_out.values()))
        self._types = RecordTypes.of(layout.record_types) if layout.record_types else None
        self._rewriter = CellRewriter(layout)

    @property
    def place(self) -> dict[str, Any]:
        return self._stream.place

    def take(self, count: int) -> Records:
        while records := self._stream.take(count):
            if self._left_out and (left_out := self._left_out_among(records.lines)):
                records = records.only([index for index, line in enumerate(records.lines) if line not in left_out])
            if self._layout.number_heading:
                records = mended_rows.tidied(records, self._layout)
            if self._types:
                records = self._types.select(records)
            if records:
                return self._rewriter.rewritten(records)
        return records

    def check_end(self, file_size: int) -> None:
        self._stream.check_end(file_size)

    def _left_out_among(self, lines: list[int]) -> set[int]:
        first = bisect_left(self._left_out, lines[0])
        end = bisect_left(self._left_out, lines[-1] + 1)
        return set(self._left_out[first:end])


@dataclass(frozen=True)
class Source:
    """A file whose format is known. The survey reads it from the start as often as it needs to."""

    format: Format
    open: OpenFile  # gives the unpacked bytes
    compression: str = ""
    unpacked_size: int | None = None  # None for a file that is not compressed

    @classmethod
    def of(
        cls, open_file: OpenFile, encoding: str, formats: Sequence[Format], surveyed: Layout | None = None
    ) -> "Source":
        """Refuses a compressed file that is damaged or too large. That takes a pass, unless it has been `surveyed`."""
        if surveyed:
            compression = surveyed.compression
            size = surveyed.unpacked_size
        else:
            compression = compression_of(open_file)
            size = unpacked_size(open_file, compression) if compression else None
        open_unpacked = unpacking(open_file, compression)
        return cls(choose_format(open_unpacked, encoding, formats), open_unpacked, compression, size)

    def batches(self, layout: Layout) -> Iterator[tuple[Records, dict[str, Any]]]:
        """Each batch of record rows, with the place that follows it."""
        with self.open() as binary:
            size = layout.unpacked_size
            if size is None:
                size = binary.seek(0, io.SEEK_END)
                binary.seek(0)
            stream = RecordRows(self.format, binary, layout, layout.start)
            while records := stream.take(BATCH_SIZE):
                yield records, stream.place
        stream.check_end(size)

    def rows_as_written(self, layout: Layout) -> Generator[Records, None, None]:
        """Rows of every record type, and with no cell rewritten."""
        as_written = replace(
            layout.with_values_as_written(), record_types={}, unwraps_text=False, unescapes_formulas=False
        )
        return (records for records, _ in self.batches(as_written))
