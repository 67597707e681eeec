"""Streams a CSV file's records while keeping exact byte offsets and line numbers."""

import csv
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice, tee
from typing import Any, BinaryIO

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.header import MAX_HEADER_LINE, Row, Wanted, find_header
from batchadmin.items.files.layout import MAX_BATCH_LENGTH, MAX_RECORD_LENGTH, Layout, OpenFile, Records, too_long
from batchadmin.items.files.lines import byte_length, first_lines, read_blocks, split_lines

NAME = "CSV"
SEPARATORS = (",", ";", "\t", "|")


def _parse_rows(lines: Iterable[str], separator: str, strict: bool = True) -> Any:
    # Strict, because a stray quote would otherwise swallow the records after it.
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def locate(open_file: OpenFile, options: Mapping[str, Any], wanted: Mapping[str, Wanted]) -> Layout:
    encoding = options["encoding"]
    head = first_lines(open_file, encoding, MAX_HEADER_LINE)
    header = find_header(_read_every_way([line.removeprefix("\ufeff") for line in head]), wanted)
    return Layout(
        format=NAME,
        header=header.names,
        positions=header.positions,
        start={"offset": byte_length("".join(head[: header.last_line]), encoding, 1), "line": header.last_line + 1},
        encoding=encoding,
        separator=header.separator,
    )


def _read_every_way(lines: list[str]) -> Iterator[Row]:
    for separator in SEPARATORS:
        reader = _parse_rows(lines, separator, strict=False)
        with suppress(csv.Error):  # the wrong separator can make a field too long
            for cells in reader:
                yield Row(cells, reader.line_num, separator)


class Stream:
    def __init__(self, binary: BinaryIO, layout: Layout, place: Mapping[str, int]) -> None:
        binary.seek(place["offset"])
        self._layout, self._offset, self._first_line = layout, place["offset"], place["line"]
        self._line = self._row_line = place["line"]  # of the first row not yet taken, and of the one being parsed
        self._room = 0
        lines, self._parsed_lines = tee(split_lines(self._measured(read_blocks(binary, layout.encoding))))
        self._reader = _parse_rows(lines, layout.separator)

    @property
    def place(self) -> dict[str, Any]:
        return {"offset": self._offset, "line": self._line}

    def _measured(self, blocks: Iterator[str]) -> Iterator[str]:
        """The csv module limits a field, but would gather a record of any length."""
        row_line, length = 0, 0
        for block in blocks:
            self._room -= len(block)
            row_line = self._row_line
            yield block
            length = length + len(block) if row_line == self._row_line else 0
            if length > MAX_RECORD_LENGTH:
                raise too_long(f"The record at line {row_line:,}")

    def take(self, count: int) -> Records:
        while True:
            before = self._line
            records = self._take(count)
            if records.rows or self._line == before:
                return records

    def _take(self, count: int) -> Records:
        reader, first_line, began = self._reader, self._first_line, self._line
        rows: list[list[str]] = []
        starts: list[int] = []
        self._room = MAX_BATCH_LENGTH
        try:
            for row in reader:
                if row and (row[0].strip() or "".join(row).strip()):
                    rows.append(row)
                    starts.append(self._row_line)
                self._row_line = first_line + reader.line_num
                if len(rows) == count or self._room < 0:
                    break
        except csv.Error as error:
            raise UnreadableInput(
                f"The record at line {self._row_line:,} is not valid CSV ({error}); "
                "look for a quote that is not closed or not doubled."
            ) from None
        lines = list(islice(self._parsed_lines, self._row_line - began))
        source = "".join(lines)
        self._offset += byte_length(source, self._layout.encoding, began)
        self._line = self._row_line

        def text(index: int) -> str:
            start = starts[index] - began
            again = _parse_rows(map(lines.__getitem__, range(start, len(lines))), self._layout.separator)
            next(again)
            return "".join(lines[start : start + again.line_num]).rstrip("\r\n")

        return Records(rows, starts, text, source=source)
