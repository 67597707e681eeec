"""Streams a CSV file's records while keeping exact byte offsets and line numbers."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import accumulate, compress, repeat
from operator import contains
from typing import Any, BinaryIO

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.csv_columns import split_columns
from batchadmin.items.files.header import MAX_HEADER_LINE, Row, Wanted, find_header
from batchadmin.items.files.layout import MAX_BATCH_LENGTH, MAX_RECORD_LENGTH, Layout, OpenFile, Records, too_long
from batchadmin.items.files.lines import byte_length, first_lines, read_blocks

NAME = "CSV"
SEPARATORS = (",", ";", "\t", "|")

_LONGEST_RUN_ON = 50  # lines
_PATIENCE = 5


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
        self._layout, self._offset, self._line = layout, place["offset"], place["line"]
        self._blocks = read_blocks(binary, layout.encoding)
        self._ahead: list[str] = []  # lines that are read, and not yet taken
        self._irregular_batches = 0

    @property
    def place(self) -> dict[str, Any]:
        return {"offset": self._offset, "line": self._line}

    def take(self, count: int) -> Records:
        # A file that has been irregular again and again is not worth the attempt.
        if self._irregular_batches < _PATIENCE and (regular := self._take_columns(count)):
            self._irregular_batches = 0
            return regular
        self._irregular_batches += 1
        while not (records := self._take_rows(count)) and self._read_ahead(1):
            pass
        return records

    def _read_ahead(self, lines: int) -> bool:
        """False if there are not that many, within the length of one batch."""
        room = MAX_BATCH_LENGTH
        while len(self._ahead) < lines and room > 0 and (block := next(self._blocks, "")):
            self._ahead += io.StringIO(block, newline="").readlines()
            room -= len(block)
        return len(self._ahead) >= lines

    def _take_columns(self, count: int) -> Records | None:
        layout, taken, texts = self._layout, 0, list[str]()
        columns: list[list[str]] = [[] for _ in layout.header]
        while columns and (wanted := count - len(columns[0])):
            self._read_ahead(taken + wanted + _LONGEST_RUN_ON)
            if not (lines := self._ahead[taken : taken + wanted]):
                break
            text = "".join(lines)
            if text.count('"') % 2:  # the last record runs on
                for line in self._ahead[taken + wanted : taken + wanted + _LONGEST_RUN_ON]:
                    lines.append(line)
                    if line.count('"') % 2:
                        break
                text = "".join(lines)
            is_short = sum(map(len, texts)) + len(text) <= MAX_BATCH_LENGTH
            found = is_short and split_columns(text, layout.separator, len(columns), max(map(len, lines)))
            if not found:
                return None
            for column, cells in zip(columns, found, strict=True):
                column += cells
            taken += len(lines)
            texts.append(text)
        if not taken:
            return None
        first, source = self._line, "".join(texts)
        taken_lines, starts = self._advance(taken, source), cache(lambda: _first_lines(columns, first, taken))
        return Records(lambda index: self._text_at(taken_lines, starts()[index] - first), None, columns, starts, source)

    def _take_rows(self, count: int) -> Records:
        rows: list[list[str]] = []
        starts: list[int] = []
        first, start, length, row_began = self._line, 0, 0, 0

        def lines() -> Iterator[str]:
            """The csv module limits a field, but would gather a record of any length."""
            nonlocal length
            for index in itertools.count():
                if index == len(self._ahead) and not self._read_ahead(index + 1):
                    return
                length += len(line := self._ahead[index])
                if length - row_began > MAX_RECORD_LENGTH:
                    raise too_long(f"The record at line {first + start:,}")
                yield line

        reader = _parse_rows(lines(), self._layout.separator)
        try:
            for row in reader:
                if row and (row[0].strip() or "".join(row).strip()):
                    rows.append(row)
                    starts.append(first + start)
                start, row_began = reader.line_num, length
                if len(rows) == count or length > MAX_BATCH_LENGTH:
                    break
        except csv.Error as error:
            raise UnreadableInput(
                f"The record at line {first + start:,} is not valid CSV ({error}); "
                "look for a quote that is not closed or not doubled."
            ) from None
        source = "".join(self._ahead[:start])
        taken = self._advance(start, source)
        return Records(lambda index: self._text_at(taken, starts[index] - first), rows, None, lambda: starts, source)

    def _advance(self, lines: int, source: str) -> list[str]:
        self._offset += byte_length(source, self._layout.encoding, self._line)
        self._line += lines
        taken, self._ahead = self._ahead[:lines], self._ahead[lines:]
        return taken

    def _text_at(self, lines: list[str], start: int) -> str:
        reader = _parse_rows(map(lines.__getitem__, range(start, len(lines))), self._layout.separator)
        next(reader)
        return "".join(lines[start : start + reader.line_num]).rstrip("\r\n")


def _first_lines(columns: Sequence[Sequence[str]], first: int, lines: int) -> list[int]:
    heights = [1] * len(columns[0])
    unexplained = lines - len(heights)
    for column in reversed(columns):  # long text tends to come last
        for ending in "\n\r" if unexplained else "":
            for index in compress(range(len(column)), map(contains, column, repeat(ending)) if unexplained else ()):
                cell = column[index]
                breaks = cell.count(ending) - (cell.count("\r\n") if ending == "\r" else 0)
                heights[index] += breaks
                unexplained -= breaks
    return list(accumulate(heights[:-1], initial=first))
