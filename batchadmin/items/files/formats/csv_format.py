"""Streams a CSV file's records while keeping exact byte offsets and line numbers."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, compress, pairwise, repeat
from operator import add, attrgetter, itemgetter
from typing import Any, BinaryIO

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.detect.header import MAX_HEADER_LINE, ExpectedColumn, Row, find_header
from batchadmin.items.files.formats.lines import byte_length, first_lines, read_blocks
from batchadmin.items.files.layout import (
    MAX_BATCH_LENGTH,
    MAX_RECORD_LENGTH,
    Layout,
    OpenFile,
    Records,
    is_empty,
    too_long,
)

NAME = "CSV"
SEPARATORS = (",", ";", "\t", "|")

_LONGEST_RUN_ON = 50  # lines


def _parse_rows(lines: Iterable[str], separator: str, strict: bool = True) -> Any:
    # Strict, because a stray quote would otherwise swallow the records after it.
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def locate(open_file: OpenFile, options: Mapping[str, Any], wanted: Mapping[str, ExpectedColumn]) -> Layout:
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
        self._length = 0  # of what has been read for this batch

    @property
    def place(self) -> dict[str, Any]:
        return {"offset": self._offset, "line": self._line}

    def take(self, count: int) -> Records:
        while (records := self._take(count)) is None:
            pass
        return records

    def look_ahead(self, count: int, match: Callable[[str], list[Any] | None]) -> tuple[list[Any], int] | None:
        """What `match` finds in the next `count` rows, and how many lines they have. Nothing is taken."""
        found: list[Any] = []
        lines = length = 0
        while wanted := count - len(found):
            while len(self._ahead) < lines + wanted + _LONGEST_RUN_ON and (block := next(self._blocks, "")):
                self._ahead += io.StringIO(block, newline="").readlines()
                if (length := length + len(block)) > MAX_BATCH_LENGTH // 2:
                    return None
            if not (run := self._ahead[lines : lines + wanted]):
                break
            text, end = "".join(run), lines + len(run)
            is_open = text.count('"') % 2
            for line in self._ahead[end : end + _LONGEST_RUN_ON] if is_open else ():  # the last row runs on
                text, end = text + line, end + 1
                if line.count('"') % 2:
                    break
            if (matches := match(text)) is None:
                return None
            found, lines = found + matches, end
        return found, lines

    def skip(self, lines: int) -> None:
        source = "".join(self._ahead[:lines])
        self._offset += byte_length(source, self._layout.encoding, self._line)
        self._line += lines
        del self._ahead[:lines]

    def records_of(self, texts: Sequence[str]) -> Records:
        return Records(texts.__getitem__, list(_parse_rows(texts, self._layout.separator)))

    def _take(self, count: int) -> Records | None:
        """None after a whole batch of empty rows. Nothing here runs Python code for each row of a usual file."""
        parsed: list[Any] = []  # each row, and then the number of lines up to its end
        tickets: list[None] = []  # one for each row that is still wanted
        first, rows, starts = self._line, list[list[str]](), list[int]()
        self._length = 0
        reader = _parse_rows(chain.from_iterable(self._runs_of_lines(parsed, tickets)), self._layout.separator)
        line_numbers = map(attrgetter("line_num"), repeat(reader))
        while len(rows) < count and self._length <= MAX_BATCH_LENGTH:
            known, tickets[:] = len(parsed), [None] * (count - len(rows))
            try:
                parsed += chain.from_iterable(map(itemgetter(1, 2), zip(tickets, reader, line_numbers, strict=False)))
            except csv.Error as error:
                raise UnreadableInput(
                    f"The record at line {self._next_line(parsed):,} is not valid CSV ({error}); "
                    "look for a quote that is not closed or not doubled."
                ) from None
            if not (found := parsed[known::2]):
                break
            begins = [parsed[known - 1] if known else 0, *parsed[known + 1 : -1 : 2]]
            if not (all(found) and all(map(str.strip, map(itemgetter(0), found)))):
                are_filled = [not is_empty(row) for row in found]
                found, begins = list(compress(found, are_filled)), list(compress(begins, are_filled))
            rows += found
            starts += begins
        taken, source = self._advance(parsed[1::2])
        if not rows and self._length > MAX_BATCH_LENGTH:
            return None
        return Records(
            lambda index: self._text_at(taken, starts[index]),
            rows,
            lambda: list(map(add, starts, repeat(first))),
            source,
        )

    def _runs_of_lines(self, parsed: list[Any], tickets: list[None]) -> Iterator[list[str]]:
        """The csv module limits a field, but would gather a record, or a batch, of any length."""
        yield self._ahead.copy()
        unfinished = 0
        for block in self._blocks:
            self._ahead += (lines := io.StringIO(block, newline="").readlines())
            self._length += len(block)
            if self._length > MAX_BATCH_LENGTH:
                tickets.clear()
            known = len(parsed)
            yield lines
            unfinished = unfinished + len(block) if len(parsed) == known else 0
            if unfinished > MAX_RECORD_LENGTH:
                raise too_long(f"The record at line {self._next_line(parsed):,}")

    def _next_line(self, parsed: list[Any]) -> int:
        return self._line + int(parsed[-1] if parsed else 0)

    def _advance(self, ends: list[int]) -> tuple[list[str], str]:
        taken = self._ahead[: ends[-1] if ends else 0]
        source = "".join(taken)
        for start, end in pairwise([0, *ends]) if len(source) > MAX_RECORD_LENGTH else ():
            if sum(map(len, taken[start:end])) > MAX_RECORD_LENGTH:
                raise too_long(f"The record at line {self._line + start:,}")
        self.skip(len(taken))
        return taken, source

    def _text_at(self, lines: list[str], start: int) -> str:
        reader = _parse_rows(map(lines.__getitem__, range(start, len(lines))), self._layout.separator)
        next(reader)
        return "".join(lines[start : start + reader.line_num]).rstrip("\r\n")
