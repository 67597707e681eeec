"""Finds a CSV file's header, its separator, and the column of each field."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from batchadmin.errors import UnreadableInput
from batchadmin.items.csv_rows import parse_rows
from batchadmin.items.numbers import number_readings
from batchadmin.items.values import NumberRule, ValueRule
from batchadmin.text import quoted

SEPARATORS = (",", ";", "\t", "|")
MAX_HEADER_LINE = 100


@dataclass(frozen=True)
class Wanted:
    """A field to find in the file."""

    rule: ValueRule
    required: bool
    names: Sequence[Sequence[str]]  # groups of header names, the best group first


@dataclass(frozen=True)
class Header:
    separator: str
    cells: list[str]
    last_line: int
    matches: Mapping[str, list[int]]  # for each field that was found, the columns that could be it
    rows_above: list[list[str]]

    @property
    def positions(self) -> dict[str, int]:
        return {name: columns[0] for name, columns in self.matches.items()}


def _words(header: str) -> list[str]:
    return re.findall(r"[^\W_]+|[%#]", unicodedata.normalize("NFKC", header).casefold())


def plain_header(header: str) -> str:
    """A header without case, spacing or punctuation."""
    return "".join(_words(header))


def find_header(lines: list[str], wanted: Mapping[str, Wanted]) -> Header:
    def missing(header: Header) -> list[str]:
        return [name for name, field in wanted.items() if field.required and name not in header.matches]

    candidates = list(_candidates(lines, wanted))
    if not candidates:
        raise UnreadableInput("The file is empty; it needs at least a header.")
    header = max(candidates, key=lambda each: (not missing(each), len(each.matches), _width(each)))
    if absent := missing(header) or ([] if header.matches else list(wanted)):
        found = ", ".join(quoted(cell.strip(), 30) for cell in header.cells[:20])
        raise UnreadableInput(
            f"The file has no column for {', '.join(absent)} (line {header.last_line} has {found}); "
            f"if it goes by another name, add columns='{absent[0]}=HEADER'."
        )
    _refuse_doubt(header, wanted)
    return header


def _width(header: Header) -> int:
    """Of rows that match nothing, the widest makes the most helpful message."""
    return 0 if header.matches else sum(1 for cell in header.cells if cell.strip())


def _candidates(lines: list[str], wanted: Mapping[str, Wanted]) -> Iterator[Header]:
    groups = {name: [set(map(plain_header, group)) for group in field.names] for name, field in wanted.items()}
    for separator in SEPARATORS:
        reader = parse_rows(lines, separator, strict=False)
        above: list[list[str]] = []
        with suppress(csv.Error):  # the wrong separator can make a field too long
            for row in reader:
                if not "".join(row).strip():
                    continue
                cells = [plain_header(cell) for cell in row]
                matches = {}
                for name in wanted:
                    by_group = ([i for i, cell in enumerate(cells) if cell in group] for group in groups[name])
                    if columns := next(filter(None, by_group), None):
                        matches[name] = columns
                yield Header(separator, row, reader.line_num, matches, above[:])
                above.append(row)


def _refuse_doubt(header: Header, wanted: Mapping[str, Wanted]) -> None:
    for name, columns in header.matches.items():
        if len(columns) > 1:
            rivals = " and ".join(f"{quoted(header.cells[i])} (column {i + 1})" for i in columns)
            raise UnreadableInput(f"{rivals} could each be {name}; rename one, or choose with columns='{name}=HEADER'.")
    unused = [cell for i, cell in enumerate(header.cells) if i not in header.positions.values()]
    for name in wanted.keys() - header.matches.keys():
        known = {plain_header(alias) for group in wanted[name].names for alias in group}
        for cell in unused:
            if known & {form for word in (*_words(cell), plain_header(cell)) for form in (word, word[:-1])}:
                raise UnreadableInput(
                    f"The file has no column for {name}, but {quoted(cell)} could be it; add "
                    f"columns='{name}=HEADER' to read it, or columns='{name}=' to load without it."
                )
    if any(_looks_like_a_record(row, header, wanted) for row in header.rows_above):
        raise UnreadableInput(
            f"There seem to be records above the header at line {header.last_line}; move the header to the top."
        )


def _looks_like_a_record(row: list[str], header: Header, wanted: Mapping[str, Wanted]) -> bool:
    if len(row) != len(header.cells):
        return False
    cells = {name: row[i].strip() for name, i in header.positions.items() if wanted[name].required}
    numbers = [cell for name, cell in cells.items() if isinstance(wanted[name].rule, NumberRule)]
    return all(cells.values()) and bool(numbers) and all(map(number_readings, numbers))
