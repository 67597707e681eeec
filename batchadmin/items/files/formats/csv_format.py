"""Streams a CSV file's records while keeping exact byte offsets and line numbers."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, compress, pairwise, repeat
from operator import add, attrgetter, itemgetter
from typing import Any, BinaryIO

from django import forms

from batchadmin.items.files.detect.header import MAX_HEADER_LINE, ExpectedColumn, Row, find_header
from batchadmin.items.files.formats.base import TextFormat
from batchadmin.items.files.formats.csv_dialect import Dialect, dialects_allowed_by
from batchadmin.items.files.formats.lines import TextStream, byte_length, first_lines
from batchadmin.items.files.layout import Layout, OpenFile
from batchadmin.items.files.option_fields import NONE, CharacterField
from batchadmin.items.files.records import (
    MAX_BATCH_LENGTH,
    MAX_COLUMNS,
    MAX_RECORD_LENGTH,
    Records,
    RecordStream,
    by_column_if_even,
    is_empty,
    too_long,
)

_ROWS_IN_A_PART = 250  # so few are still in the processor's cache when they are turned into columns
_SIZE_OF_A_CELL = 8  # what a cell counts for in a batch's length, apart from its text
_SIZE_OF_A_LINE = 64
_SHORT_BATCH = 1_000_000  # characters. So few cannot hold too many cells, and counting those takes time.


class CsvFormat(TextFormat):
    name = "CSV"
    reads_any_text = True
    extra_file_options = {
        "separator": CharacterField(("tab",), "Separator", "Give the character between values, or the word tab."),
        "quote_char": CharacterField(
            (NONE,), "Quote character", "It stands around values. Give the word none if quotes are ordinary text."
        ),
        "escape_char": CharacterField(
            (NONE,), "Escape character", "Some files write one, such as \\, before a quote that is inside a value."
        ),
        "multiline_fields": forms.BooleanField(
            required=False,
            label="Values of several lines",
            help_text="Quoted text is then one value, even if its lines look like records.",
        ),
        "field_count": forms.IntegerField(
            required=False,
            min_value=1,
            max_value=MAX_COLUMNS,
            label="Values in each record",
            help_text="It is needed only if the records are wider than the headings.",
        ),
    }

    def recognises(self, head: bytes, encoding: str) -> bool:
        """Nothing marks a file as CSV. It gets the text that no other format recognises."""
        return False

    def locate(self, open_file: OpenFile, options: Mapping[str, Any], expected: Mapping[str, ExpectedColumn]) -> Layout:
        encoding = options["encoding"]
        head = first_lines(open_file, encoding, MAX_HEADER_LINE)
        dialects = dialects_allowed_by(options)
        lines = [line.removeprefix("\ufeff") for line in head]
        header = find_header(_read_every_way(lines, dialects), expected, options.get("header_line"))
        above = "".join(head[: header.last_line])
        if not above and head and head[0].startswith("\ufeff"):
            above = "\ufeff"
        return header.layout(
            format=self.name,
            start={"offset": byte_length(above, encoding, 1), "line": header.last_line + 1},
            encoding=encoding,
            quote_char=dialects[0].quote_char,
            escape_char=dialects[0].escape_char,
            unwraps_text=not options.get("exact_text"),
        )

    def stream(self, file: BinaryIO, layout: Layout, place: Mapping[str, Any]) -> RecordStream:
        return CsvStream(file, layout, place)


CSV = CsvFormat()


def _read_every_way(lines: list[str], dialects: Sequence[Dialect]) -> Iterator[Row]:
    for dialect in dialects:
        reader = dialect.reader(lines, strict=False)
        with suppress(csv.Error):  # the wrong separator can make a field too long
            for cells in reader:
                yield Row(cells, reader.line_num, dialect.separator)


class CsvStream(TextStream):
    """Nothing here runs Python code for each row of a usual file."""

    def __init__(self, binary: BinaryIO, layout: Layout, place: Mapping[str, int]) -> None:
        super().__init__(binary, layout.encoding, place)
        self._dialect = Dialect.of(layout)

    def _length_of(self, block: str, line_count: int) -> int:
        length = len(block) + _SIZE_OF_A_LINE * line_count
        if self._length + length > _SHORT_BATCH:
            length += _SIZE_OF_A_CELL * block.count(self._dialect.separator)
        return length

    def _next_part(self, count: int) -> Records | None:
        if not self._ahead and not self._read_block():
            return None
        count = min(count, _ROWS_IN_A_PART)
        parsed: list[Any] = []  # each row, and then the number of lines up to its end
        tickets: list[None] = []  # one for each row that is still wanted
        rows: list[list[str]] = []
        starts: list[int] = []  # for each row, how many lines of this part come before it
        reader = self._dialect.reader(chain.from_iterable(self._runs_of_lines(parsed, tickets)))
        line_numbers = map(attrgetter("line_num"), repeat(reader))
        while len(rows) < count and (self._length <= MAX_BATCH_LENGTH or not parsed):
            known = len(parsed)
            tickets[:] = [None] * (count - len(rows))
            try:
                # This is a loop that runs in C, for speed. `zip` stops when the tickets run out, which lets
                # `_runs_of_lines` end a batch early, and `parsed` grows as it goes, so an error knows its line.
                parsed += chain.from_iterable(map(itemgetter(1, 2), zip(tickets, reader, line_numbers, strict=False)))
            except csv.Error as error:
                line = self._next_line(parsed)
                raise self._dialect.invalid_record(line, self._ahead[line - self._line], error) from None
            found = parsed[known::2]
            if not found:
                break
            lines_before = parsed[known - 1] if known else 0
            begins = [lines_before, *parsed[known + 1 : -1 : 2]]
            # A row with text in its first cell is not empty, and that can be tested without a Python loop.
            first_cells_are_filled = all(found) and all(map(str.strip, map(itemgetter(0), found)))
            if not first_cells_are_filled:
                are_filled = [not is_empty(row) for row in found]
                found = list(compress(found, are_filled))
                begins = list(compress(begins, are_filled))
            rows += found
            starts += begins
        return self._take_lines(ends=parsed[1::2], rows=rows, starts=starts)

    def _runs_of_lines(self, parsed: list[Any], tickets: list[None]) -> Iterator[list[str]]:
        """The csv module limits a field, but would gather a record, or a batch, of any length."""
        yield self._ahead.copy()
        unfinished = 0
        while lines := self._read_block():
            if self._length > MAX_BATCH_LENGTH:
                tickets.clear()
            known = len(parsed)
            yield lines
            if len(parsed) == known:  # no row has ended in this block
                unfinished += sum(map(len, lines))
            else:
                unfinished = 0
            if unfinished > MAX_RECORD_LENGTH:
                raise too_long(f"The record at line {self._next_line(parsed):,}")

    def _next_line(self, parsed: list[Any]) -> int:
        return self._line + int(parsed[-1] if parsed else 0)

    def _take_lines(self, *, ends: list[int], rows: list[list[str]], starts: list[int]) -> Records:
        """`ends` has the number of lines up to the end of each row, and covers the empty rows too."""
        lines = self._ahead[: ends[-1]]
        source = "".join(lines)
        if len(source) > MAX_RECORD_LENGTH:
            for start, end in pairwise([0, *ends]):
                if sum(map(len, lines[start:end])) > MAX_RECORD_LENGTH:
                    raise too_long(f"The record at line {self._line + start:,}")
        first_line = self._line
        self._advance(len(lines), source)
        return Records(
            lambda index: self._text_at(lines, starts[index]),
            by_column_if_even(rows),
            lambda: list(map(add, starts, repeat(first_line))),
            source,
        )

    def _text_at(self, lines: list[str], start: int) -> str:
        reader = self._dialect.reader(map(lines.__getitem__, range(start, len(lines))))
        next(reader)
        return "".join(lines[start : start + reader.line_num]).rstrip("\r\n")
