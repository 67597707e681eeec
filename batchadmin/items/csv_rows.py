"""Streams a CSV file's records while keeping exact byte offsets and line numbers."""

import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice, tee
from typing import Any, BinaryIO

from batchadmin.errors import UnreadableInput

MAX_LINE_LENGTH = 1_000_000
_BLOCK = 65_536


def read_lines(binary: BinaryIO, encoding: str) -> Iterator[str]:
    """Lines with their endings. Undecodable bytes pass as surrogates, for `byte_length` to locate."""
    text = io.TextIOWrapper(binary, encoding, errors="surrogateescape", newline="")

    def blocks() -> Iterator[io.StringIO]:
        try:
            while block := text.read(_BLOCK):
                rest_of_line = text.readline(MAX_LINE_LENGTH)
                if len(rest_of_line) == MAX_LINE_LENGTH:
                    raise UnreadableInput(
                        f"A line has more than {MAX_LINE_LENGTH:,} characters; check that this is a CSV file."
                    )
                yield io.StringIO(block + rest_of_line, newline="")
        except UnicodeError:
            raise _wrong_encoding("The file", encoding) from None

    return chain.from_iterable(blocks())


def byte_length(lines: list[str], encoding: str, first_line: int) -> int:
    text = "".join(lines)
    try:
        return len(text.encode(encoding))
    except UnicodeEncodeError as error:
        line = first_line + len(io.StringIO(text[: error.start + 1], newline="").readlines()) - 1
        raise _wrong_encoding(f"Line {line:,}", encoding) from None


def _wrong_encoding(place: str, encoding: str) -> UnreadableInput:
    return UnreadableInput(
        f"{place} is not {encoding} text; save the file as UTF-8 CSV, "
        "or name its encoding, such as encoding=cp1252 or encoding=utf-16."
    )


def parse_rows(lines: Iterable[str], separator: str, strict: bool = True) -> Any:
    # Strict, because a stray quote would otherwise swallow the records after it.
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _without_empty(rows: list[list[str]]) -> list[list[str]]:
    return [row for row in rows if row and (row[0].strip() or "".join(row).strip())]


@dataclass
class Records:
    """Rows that are not empty. Where each came from is worked out only when someone asks."""

    separator: str
    rows: list[list[str]] = field(default_factory=list)
    passages: list[tuple[int, list[str]]] = field(default_factory=list)  # first line's number, lines

    def origin(self, index: int) -> tuple[int, str]:
        """A row's first line and its text."""
        return self._origins[index]

    @cached_property
    def _origins(self) -> list[tuple[int, str]]:
        origins = []
        for first_line, lines in self.passages:
            reader, start = parse_rows(lines, self.separator), 0
            for row in reader:
                if _without_empty([row]):
                    origins.append((first_line + start, "".join(lines[start : reader.line_num]).rstrip("\r\n")))
                start = reader.line_num
        return origins


class RecordStream:
    """`offset` and `line` are always those of the first row not yet taken."""

    def __init__(self, binary: BinaryIO, encoding: str, separator: str, offset: int, line: int) -> None:
        binary.seek(offset)
        self.offset, self.line = offset, line
        self._encoding, self._separator, self._first_line = encoding, separator, line
        lines, self._parsed_lines = tee(read_lines(binary, encoding))
        self._reader = parse_rows(lines, separator)

    def take(self, count: int) -> Records:
        """The next `count` records, or fewer at the end of the file."""
        records = Records(self._separator)
        while len(records.rows) < count:
            try:
                rows = list(islice(self._reader, count - len(records.rows)))
            except csv.Error as error:
                raise self._broken(error) from None
            if not rows:
                break
            lines = self._lines_just_parsed()
            if rows := _without_empty(rows):
                records.rows += rows
                records.passages.append((self.line, lines))
            self.offset += byte_length(lines, self._encoding, self.line)
            self.line += len(lines)
        return records

    def _lines_just_parsed(self) -> list[str]:
        return list(islice(self._parsed_lines, self._first_line + self._reader.line_num - self.line))

    def _broken(self, error: csv.Error) -> UnreadableInput:
        reader, line = parse_rows(self._lines_just_parsed(), self._separator), self.line
        try:
            for _ in reader:
                line = self.line + reader.line_num
        except csv.Error:
            pass
        return UnreadableInput(
            f"The record at line {line:,} is not valid CSV ({error}); "
            "look for a quote that is not closed or not doubled."
        )
