"""What every file format gives the reader: rows of text, and a way to resume among them."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, chain
from operator import itemgetter
from typing import Any

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.layout import Line
from batchadmin.items.values.columns import joined_columns, picked
from batchadmin.text import quoted

MAX_COLUMNS = 16_384  # as in a spreadsheet
MAX_FIELD_LENGTH = 131_072  # the csv module's own
MAX_RECORD_LENGTH = 1_000_000
MAX_BATCH_LENGTH = 16_000_000  # characters: long records make short chunks, so that memory stays bounded
_MOST_COLUMNS_TO_TURN = 200  # a wider file stays in rows, since few of its columns are read
_NOT_SEARCHED = b'0123456789-./"'  # they are most of a file, and bytes can drop them quickly
_NEEDS_QUOTES = re.compile(r'\A"|[\t\r\n]')


class RowsByColumn(Sequence[list[str]]):
    """Equally wide rows that are held as columns. Most batches are only ever read a column at a time."""

    def __init__(self, columns: Sequence[Sequence[str]]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(RowsByColumn([column[index] for column in self.columns]))
        return [column[index] for column in self.columns]

    def __iter__(self) -> Iterator[list[str]]:
        return map(list, zip(*self.columns, strict=True))


def by_column_if_even(rows: list[list[str]]) -> Sequence[list[str]]:
    """Holds the rows as columns if they are all equally wide. None of them may be empty."""
    if len(set(map(len, rows))) != 1 or len(rows[0]) > _MOST_COLUMNS_TO_TURN:
        return rows
    return RowsByColumn(list(zip(*rows, strict=True)))


class Records:
    """A batch of rows, none of them empty. Its methods use `map`, so that no Python code runs for each row."""

    def __init__(
        self,
        text: Callable[[int], str],
        rows: Sequence[list[str]],
        find_lines: Callable[[], list[int]] = list,
        source: str = "",
    ) -> None:
        self.text = text  # a row as the file has it
        self.source = source  # all their text and perhaps more, where the format has it at hand
        self.faults: dict[int, str] = {}  # by row, why its cells cannot be trusted
        self.absent: dict[int, list[str]] = {}  # by row, the optional fields that it leaves out
        self.rows = rows
        self._find_lines = find_lines
        self._columns: dict[int, Sequence[str]] = {}
        if isinstance(rows, RowsByColumn):
            self._columns.update(enumerate(rows.columns))

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def lines(self) -> list[int]:
        """The line on which each row begins."""
        return self._find_lines()

    @cached_property
    def widths(self) -> Counter[int]:
        """How many rows have each number of cells."""
        if isinstance(self.rows, RowsByColumn):
            return Counter({len(self.rows.columns): len(self)})
        found = set(map(len, self.rows))
        if len(found) == 1:  # the usual case, in which counting can be skipped
            return Counter({found.pop(): len(self)})
        return Counter(map(len, self.rows))

    def column(self, position: int) -> Sequence[str]:
        """The cell at that position of each row. A row that is too short gives an empty cell."""
        if position not in self._columns:
            try:
                self._columns[position] = list(map(itemgetter(position), self.rows))
            except IndexError:
                self._columns[position] = [row[position] if position < len(row) else "" for row in self.rows]
        return self._columns[position]

    def example(self, index: int, position: int) -> str:
        return f"{quoted(self.rows[index][position].strip())} at line {self.lines[index]:,}"

    def line(self, index: int) -> Line:
        return Line(self.lines[index], self.rows[index])

    @cached_property
    def letters(self) -> str:
        """The distinct lines of the batch, in lower case and without digits.

        One search of this short text shows whether any row needs a closer look.
        """
        text = (self.source or "\n".join(map(" ".join, self.rows))).lower()
        lines = text.encode(errors="replace").translate(None, _NOT_SEARCHED).split(b"\n")
        return b"\n".join(set(lines)).decode()

    @property
    def length(self) -> int:
        """Roughly how many characters the rows have."""
        return sum(map(len, map(" ".join, self.rows)))

    def only(self, indexes: Sequence[int]) -> "Records":
        rows: Sequence[list[str]]
        if indexes and isinstance(self.rows, RowsByColumn):
            rows = RowsByColumn([picked(column, indexes) for column in self.rows.columns])
        else:
            rows = picked(self.rows, indexes)
        records = Records(
            lambda index: self.text(indexes[index]),
            rows,
            find_lines=lambda: [self.lines[index] for index in indexes],
            source=self.source,
        )
        if self.faults or self.absent:
            records.faults = {new: self.faults[old] for new, old in enumerate(indexes) if old in self.faults}
            records.absent = {new: self.absent[old] for new, old in enumerate(indexes) if old in self.absent}
        return records

    def with_rows(self, rows: Sequence[list[str]], faults: Mapping[int, str]) -> "Records":
        """The same records with other cells, and any faults that were found in making those."""
        records = Records(self.text, rows, lambda: self.lines, self.source)
        records.faults = {**faults, **self.faults}
        records.absent = self.absent
        return records


def joined(parts: Sequence[Records]) -> Records:
    if len(parts) == 1:
        return parts[0]
    starts = list(accumulate(map(len, parts), initial=0))

    def text(index: int) -> str:
        number = bisect(starts, index) - 1
        return parts[number].text(index - starts[number])

    records = Records(
        text,
        rows=_joined_rows(parts),
        find_lines=lambda: list(chain.from_iterable(part.lines for part in parts)),
        source="".join(part.source for part in parts),
    )
    for part, before in zip(parts, starts, strict=False):
        records.faults |= {before + index: fault for index, fault in part.faults.items()}
        records.absent |= {before + index: names for index, names in part.absent.items()}
    return records


def _joined_rows(parts: Sequence[Records]) -> Sequence[list[str]]:
    widths = {width for part in parts for width in part.widths}
    if len(widths) != 1 or max(widths) > _MOST_COLUMNS_TO_TURN:
        return list(chain.from_iterable(part.rows for part in parts))
    columns = [joined_columns([part.column(position) for part in parts]) for position in range(widths.pop())]
    return RowsByColumn(columns)


class RecordStream:
    @property
    def place(self) -> dict[str, Any]:
        """The place of the first row that has not been taken."""
        raise NotImplementedError

    def take(self, count: int) -> Records:
        """Up to `count` records, and none only at the end of the file."""
        raise NotImplementedError

    def check_end(self, file_size: int) -> None:
        """Is called after the survey has taken every row, and may refuse the file."""


def tab_separated(row: Sequence[str]) -> str:
    """The text of a row that has none of its own. It has quotes where a spreadsheet would copy it with them."""
    return "\t".join('"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell for cell in row)


def is_empty(row: list[str]) -> bool:
    return not "".join(row).strip()


def checked_length(row: list[str], line: int) -> int:
    if max(map(len, row), default=0) > MAX_FIELD_LENGTH:
        raise UnreadableInput(
            f"Line {line:,} has a field of more than {MAX_FIELD_LENGTH:,} characters, the limit; "
            "check that this is the right file."
        )
    length = sum(map(len, row)) + len(row)
    if length > MAX_RECORD_LENGTH:
        raise too_long(f"The record at line {line:,}")
    return length


def too_long(what: str) -> UnreadableInput:
    return UnreadableInput(
        f"{what} has more than {MAX_RECORD_LENGTH:,} characters, the limit; check that this is the right file."
    )


def too_many_columns(line: int) -> UnreadableInput:
    return UnreadableInput(
        f"Line {line:,} has more than {MAX_COLUMNS:,} columns, the limit; check that this is the right file."
    )
