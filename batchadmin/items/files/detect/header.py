"""Finds a file's header among its first rows, and the column of each field."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from batchadmin.errors import InvalidJobParameters, UnreadableInput
from batchadmin.items.files.detect import sign_words
from batchadmin.items.files.headings import (
    column_named,
    header_words,
    plain_header,
    ways_to_split,
)
from batchadmin.items.files.layout import Layout, Line
from batchadmin.items.files.questions import answer
from batchadmin.items.files.record_types import span_of
from batchadmin.items.files.records import MAX_COLUMNS, is_empty, too_many_columns
from batchadmin.items.values.dates import date_readings
from batchadmin.items.values.rules import UNSTORABLE, DateRule, DecimalRule, NumberRule, ValueRule
from batchadmin.text import quoted
from batchadmin.ways_forward import ByHand, ChooseColumns, WayForward

MAX_HEADER_LINE = 100

_NUMBER_WITH_A_UNIT = re.compile(r"[A-Z]{0,3}\W*\d[\d\W]*[A-Z]{0,3}")


@dataclass(frozen=True)
class ExpectedColumn:
    """A field to find in the file."""

    rule: ValueRule
    required: bool
    names: Sequence[Sequence[str]]  # groups of header names, the best group first
    chosen: str = ""  # its column, if the reader or the launch says which: "Payee", "#4" or "Credit - Debit"
    is_optional_field: bool = False  # it is required only because a column was chosen
    is_key: bool = False
    is_tentative: bool = False  # a person will be asked, so it may be missing or in doubt


@dataclass(frozen=True)
class Row:
    cells: list[str]
    last_line: int
    separator: str = ""


@dataclass(frozen=True, kw_only=True)
class Header(Row):
    """In a file that has none, its line is 0 and its cells are empty."""

    matches: Mapping[str, list[int]]  # for each field that was found, the columns that could be it
    second_columns: Mapping[str, list[Any]]  # as in a layout
    by_number: frozenset[str]  # the fields whose columns would match in any row
    titles: Sequence[Row] = ()

    @property
    def names(self) -> list[str]:
        """The name of each column. If one without a name is used, all such columns are named by number, like "#4"."""
        names = [cell.strip() for cell in self.cells]
        used = self.used_positions
        names += [""] * (max(used, default=-1) + 1 - len(names))
        if all(names[position] for position in used):
            return names
        return [name or f"#{number}" for number, name in enumerate(names, 1)]

    @property
    def positions(self) -> dict[str, int]:
        return {name: columns[0] for name, columns in self.matches.items()}

    @property
    def used_positions(self) -> set[int]:
        return {*self.positions.values(), *(position for _, position in self.second_columns.values())}

    def layout(self, **facts: Any) -> Layout:
        """`facts` are those that only the format knows."""
        own = {
            "header": self.names,
            "positions": self.positions,
            "second_columns": dict(self.second_columns),
            "separator": self.separator,
            "has_header": self.last_line > 0,
        }
        layout = Layout(**{**own, **facts})
        unstorable = [heading for heading in layout.header if UNSTORABLE.search(heading)]
        if unstorable:  # the header is stored with the manifest
            raise UnreadableInput(
                f"The heading {quoted(unstorable[0])} has a NUL or another character that cannot be stored.",
                [ByHand("remove that character"), ByHand("name the file's encoding, if it is one such as utf-16")],
            )
        return layout.leaving_out("title", (Line(row.last_line, row.cells) for row in self.titles))


def _is_tentative(expected: Mapping[str, ExpectedColumn]) -> bool:
    return any(column.is_tentative for column in expected.values())


def find_header(rows: Iterable[Row], expected: Mapping[str, ExpectedColumn], header_line: int | None = None) -> Header:
    filled = [row for row in rows if not is_empty(row.cells)]
    # Under the wrong separator, ordinary text can seem to have very many columns.
    too_wide = [row for row in filled if len(row.cells) > MAX_COLUMNS]
    filled = [row for row in filled if len(row.cells) <= MAX_COLUMNS]
    try:
        if header_line == 0:
            return _without_a_header(filled, expected)
        header = _best_header([row for row in filled if header_line in (None, row.last_line)], expected, header_line)
    except UnreadableInput:
        if too_wide:
            raise too_many_columns(too_wide[0].last_line) from None
        raise
    above = [row for row in filled if row.last_line < header.last_line]
    for row in above:
        if header_line is None and not _is_tentative(expected) and _looks_like_a_record(row.cells, header, expected):
            raise UnreadableInput(
                f"Line {row.last_line} looks like a record, but is above the header at line {header.last_line}.",
                [
                    ByHand("move the header to the top"),
                    answer("header_line", str(header.last_line), "if no line above it is a record"),
                ],
            )
    return replace(header, titles=[row for row in above if row.separator == header.separator])


def _best_header(rows: list[Row], expected: Mapping[str, ExpectedColumn], header_line: int | None) -> Header:
    def missing(header: Header) -> list[str]:
        return [name for name, column in expected.items() if column.required and name not in header.matches]

    def is_named(header: Header) -> bool:
        return any(expected[name].required for name in header.matches.keys() - header.by_number)

    groups = _plain_names(expected)
    candidates = [_matched(row, expected, groups) for row in rows]
    if not candidates:
        what = f"Line {header_line}" if header_line else "The file"
        raise UnreadableInput(f"{what} is empty; it needs at least a header.")
    complete = [each for each in candidates if not missing(each) and is_named(each)]
    contenders = candidates
    if complete:
        # The first line that will do wins, however good a later one is, because all above the header is left unread.
        first_line = min(each.last_line for each in complete)
        contenders = [each for each in complete if each.last_line == first_line]
    header = max(contenders, key=lambda each: (len(each.matches), _width(each)))
    if _is_tentative(expected):
        return header
    absent = missing(header)
    if not absent and not header.matches:
        absent = list(expected)
    if absent:
        raise _no_column(absent, header, expected)
    if header.matches.keys() == header.by_number and header_line is None:
        raise UnreadableInput(
            "Every column is chosen by its number, so nothing shows whether the file has a header.",
            [
                answer("header_line", "0", "if it has no headings"),
                answer("header_line", "1", "if its first line has the headings"),
            ],
        )
    _refuse_doubt(header, expected)
    return header


def _no_column(absent: list[str], header: Header, expected: Mapping[str, ExpectedColumn]) -> UnreadableInput:
    found = ", ".join(quoted(cell.strip(), 30) for cell in header.cells[:20])
    problem = f"The file has no column for {', '.join(absent)} (line {header.last_line} has {found})"
    sides = sign_words.debit_and_credit_among(header.names)
    if sides and isinstance(expected[absent[0]].rule, DecimalRule):
        debit, credit = sides
        return UnreadableInput(
            f"{problem}.",
            [
                answer("columns", f"{absent[0]}={credit} - {debit}", f"if {quoted(debit)} is negative"),
                answer("columns", f"{absent[0]}={debit} - {credit}", f"if {quoted(credit)} is negative"),
                ChooseColumns(absent[0]),
            ],
        )
    by_name = "if it goes by another name, add {flag}, or give its number, as in columns='{field}=#2'"
    ways: list[WayForward] = [ChooseColumns(absent[0], wording=by_name)]
    if header.last_line == 1:
        ways.append(answer("header_line", "0", "if the file has no headings"))
    return UnreadableInput(f"{problem}.", ways)


def _without_a_header(rows: list[Row], expected: Mapping[str, ExpectedColumn]) -> Header:
    matched = _matched(Row([], 0), expected, _plain_names(expected))
    unplaced = [name for name in expected if name not in matched.matches]
    if unplaced and not _is_tentative(expected):
        raise InvalidJobParameters(
            "The file has no header, so each field needs the number of its column.",
            [ChooseColumns(unplaced[0], wording="give those as in columns='{field}=#2'")],
        )
    needed = len(matched.names)
    widths: dict[str, Counter[int]] = defaultdict(Counter)  # by separator, of the rows that are wide enough
    for row in rows:
        if len(row.cells) >= needed:
            widths[row.separator][len(row.cells)] += 1
    if not widths:
        if rows:
            raise UnreadableInput(
                f"No line at the top of the file has the {needed} columns that are read; check the separator."
            )
        return replace(matched, separator=",")
    most = max(found.total() for found in widths.values())
    best = [separator for separator, found in widths.items() if found.total() == most]
    rivals = [separator for separator in best if max(widths[separator]) > 1] or best[:1]
    if len(rivals) > 1:
        names = ["tab" if separator == "\t" else separator for separator in rivals]
        raise UnreadableInput(
            "The file has no header, and its lines could be split at more than one separator.",
            [answer("separator", name, f"if it is {quoted(name)}") for name in names],
        )
    ((width, _),) = widths[rivals[0]].most_common(1)
    return replace(matched, cells=[""] * width, separator=rivals[0])


def columns_in(header: Sequence[str], expected: Mapping[str, ExpectedColumn]) -> dict[str, int]:
    """Where each field would be read from, in a header that has been found already."""
    return _matched(Row(list(header), 1), expected, _plain_names(expected)).positions


def _width(header: Header) -> int:
    """Ranks the rows that match no field by name: the widest makes the most helpful message."""
    has_a_named_column = bool(header.matches.keys() - header.by_number)
    if has_a_named_column:
        return 0
    return sum(1 for cell in header.cells if cell.strip())


def _plain_names(expected: Mapping[str, ExpectedColumn]) -> dict[str, list[set[str]]]:
    return {name: [set(map(plain_header, group)) for group in column.names] for name, column in expected.items()}


def _matched(row: Row, expected: Mapping[str, ExpectedColumn], groups: Mapping[str, list[set[str]]]) -> Header:
    cells = [cell and plain_header(cell) for cell in row.cells]
    written = {cell.strip() for cell in row.cells}
    matches = {}
    second_columns = {}
    by_number = set()
    for name, column in expected.items():
        chosen = column.chosen
        if chosen and chosen not in written:
            for first, operator, second in ways_to_split(chosen):
                here, there = column_named(row.cells, first), column_named(row.cells, second)
                if here is not None and there is not None and here != there:
                    matches[name] = [here]
                    second_columns[name] = [operator, there]
            if span_of(chosen) and (position := column_named([], chosen)) is not None:
                matches[name] = [position]
            if name in matches:
                if chosen.startswith("#"):
                    by_number.add(name)
                continue
        for group in groups[name]:
            columns = [position for position, cell in enumerate(cells) if cell and cell in group]
            if columns:
                matches[name] = columns
                break
    return Header(
        row.cells,
        row.last_line,
        row.separator,
        matches=matches,
        second_columns=second_columns,
        by_number=frozenset(by_number),
    )


def _refuse_doubt(header: Header, expected: Mapping[str, ExpectedColumn]) -> None:
    names = header.names
    for name, columns in header.matches.items():
        if len(columns) > 1:
            rivals = " and ".join(f"{quoted(names[i])} (column {i + 1})" for i in columns[:5])
            raise UnreadableInput(
                f"{rivals} could each be {name}.",
                [answer("columns", f"{name}=#{i + 1}", f"if it is column {i + 1}") for i in columns[:5]],
            )
    for name in header.second_columns:
        if not isinstance(expected[name].rule, NumberRule):
            raise InvalidJobParameters(f"{name} is not a number, so it cannot be made from two columns.")
    for (one, here), (other, there) in combinations(header.positions.items(), 2):
        if here == there:
            raise UnreadableInput(
                f"{quoted(names[here])} cannot be both {one} and {other}.",
                [ChooseColumns(other, wording="give each its own, as with {flag}")],
            )
    used = header.used_positions
    unused = [cell for i, cell in enumerate(header.cells) if i not in used]
    for name in expected.keys() - header.matches.keys():
        known = {plain_header(alias) for group in expected[name].names for alias in group}
        for cell in unused:
            if known & _similar_names(cell):
                raise could_be_the_column(name, cell.strip(), "")


def could_be_the_column(name: str, column: str, because: str) -> UnreadableInput:
    return UnreadableInput(
        f"The file has no column for {name}, but {quoted(column)} could be it{because}.",
        [answer("columns", f"{name}={column}", "to read it"), answer("columns", f"{name}=", "to load without it")],
    )


def _similar_names(header: str) -> set[str]:
    """The header and each of its words, also without their last letter, which may be a plural's."""
    words = {*header_words(header), plain_header(header)}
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
