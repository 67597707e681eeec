"""Finds a file's header among its first rows, and the column of each field."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.records import is_empty
from batchadmin.items.values.dates import date_readings
from batchadmin.items.values.rules import DateRule, NumberRule, ValueRule
from batchadmin.text import quoted

MAX_HEADER_LINE = 100

_NUMBER_WITH_A_UNIT = re.compile(r"[A-Z]{0,3}\W*\d[\d\W]*[A-Z]{0,3}")


@dataclass(frozen=True)
class ExpectedColumn:
    """A field to find in the file."""

    rule: ValueRule
    required: bool
    names: Sequence[Sequence[str]]  # groups of header names, the best group first


@dataclass(frozen=True)
class Row:
    cells: list[str]
    last_line: int
    separator: str = ""


@dataclass(frozen=True, kw_only=True)
class Header(Row):
    matches: Mapping[str, list[int]]  # for each field that was found, the columns that could be it

    @property
    def names(self) -> list[str]:
        return [cell.strip() for cell in self.cells]

    @property
    def positions(self) -> dict[str, int]:
        return {name: columns[0] for name, columns in self.matches.items()}


def _words(header: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", header))
    return re.findall(r"[^\W_]+|[%#]", spaced.casefold())


def plain_header(header: str) -> str:
    """A header without case, spacing or punctuation."""
    return "".join(_words(header))


def named_width(header: list[str]) -> int:
    return max(position for position, cell in enumerate(header) if cell.strip()) + 1


def find_header(rows: Iterable[Row], expected: Mapping[str, ExpectedColumn]) -> Header:
    def missing(header: Header) -> list[str]:
        return [name for name, field in expected.items() if field.required and name not in header.matches]

    candidates = list(_candidates(rows, expected))
    if not candidates:
        raise UnreadableInput("The file is empty; it needs at least a header.")
    complete = [
        each for each in candidates if not missing(each) and any(expected[name].required for name in each.matches)
    ]
    contenders = candidates
    if complete:
        # The first line that will do wins, however good a later one is, because all above the header is left unread.
        first_line = min(each.last_line for each in complete)
        contenders = [each for each in complete if each.last_line == first_line]
    header = max(contenders, key=lambda each: (len(each.matches), _width(each)))
    absent = missing(header)
    if not absent and not header.matches:
        absent = list(expected)
    if absent:
        found = ", ".join(quoted(cell.strip(), 30) for cell in header.cells[:20])
        raise UnreadableInput(
            f"The file has no column for {', '.join(absent)} (line {header.last_line} has {found}); "
            f"if it goes by another name, add columns='{absent[0]}=HEADER'."
        )
    _refuse_doubt(header, expected)
    for row in candidates:
        if row.last_line < header.last_line and _looks_like_a_record(row.cells, header, expected):
            raise UnreadableInput(
                f"Line {row.last_line} looks like a record, but is above the header at line {header.last_line}; "
                "move the header to the top, or remove that line."
            )
    return header


def columns_in(header: Sequence[str], expected: Mapping[str, ExpectedColumn]) -> dict[str, int]:
    """Where each field would be read from, in a header that has been found already."""
    matched = next(_candidates([Row(list(header), 1)], expected), None)
    return matched.positions if matched else {}


def _width(header: Header) -> int:
    """Of rows that match nothing, the widest makes the most helpful message."""
    return 0 if header.matches else sum(1 for cell in header.cells if cell.strip())


def _candidates(rows: Iterable[Row], expected: Mapping[str, ExpectedColumn]) -> Iterator[Header]:
    groups = {name: [set(map(plain_header, group)) for group in field.names] for name, field in expected.items()}
    for row in rows:
        if is_empty(row.cells):
            continue
        cells = [plain_header(cell) for cell in row.cells]
        matches = {}
        for name in expected:
            for group in groups[name]:
                columns = [position for position, cell in enumerate(cells) if cell in group]
                if columns:
                    matches[name] = columns
                    break
        yield Header(row.cells, row.last_line, row.separator, matches=matches)


def _refuse_doubt(header: Header, expected: Mapping[str, ExpectedColumn]) -> None:
    for name, columns in header.matches.items():
        if len(columns) > 1:
            rivals = " and ".join(f"{quoted(header.cells[i])} (column {i + 1})" for i in columns)
            raise UnreadableInput(f"{rivals} could each be {name}; rename one, or choose with columns='{name}=HEADER'.")
    for (one, here), (other, there) in combinations(header.positions.items(), 2):
        if here == there:
            raise UnreadableInput(
                f"{quoted(header.cells[here])} cannot be both {one} and {other}; "
                f"give each its own with columns='{one}=HEADER;{other}=HEADER'."
            )
    unused = [cell for i, cell in enumerate(header.cells) if i not in header.positions.values()]
    for name in expected.keys() - header.matches.keys():
        known = {plain_header(alias) for group in expected[name].names for alias in group}
        for cell in unused:
            if known & _similar_names(cell):
                raise UnreadableInput(
                    f"The file has no column for {name}, but {quoted(cell)} could be it; add "
                    f"columns='{name}=HEADER' to read it, or columns='{name}=' to load without it."
                )


def _similar_names(header: str) -> set[str]:
    """The header and each of its words, also without their last letter, which may be a plural's."""
    words = {*_words(header), plain_header(header)}
    return words | {word[:-1] for word in words}


def _looks_like_a_record(row: list[str], header: Header, expected: Mapping[str, ExpectedColumn]) -> bool:
    cells = {name: row[i].strip() if i < len(row) else "" for name, i in header.positions.items()}
    if not all(cell for name, cell in cells.items() if expected[name].required):
        return False
    numbers = [cell for name, cell in cells.items() if isinstance(expected[name].rule, NumberRule)]
    dates = [cell for name, cell in cells.items() if isinstance(expected[name].rule, DateRule)]
    if not numbers and not dates:
        return len(row) == len(header.cells) and all(cells.values())
    has_number = any(_NUMBER_WITH_A_UNIT.fullmatch(cell) and not date_readings(cell) for cell in numbers)
    return has_number or any(map(date_readings, dates))
