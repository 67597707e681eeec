"""What every file format gives the reader: a table of text, and a way to resume in it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from operator import itemgetter
from typing import Any, BinaryIO, Protocol

from batchadmin.errors import UnreadableInput
from batchadmin.text import quoted

MAX_FIELD_LENGTH = 131_072  # the csv module's own
MAX_RECORD_LENGTH = 1_000_000
MAX_BATCH_LENGTH = 16_000_000  # characters: long records make short chunks, so that memory stays bounded

OpenFile = Callable[[], BinaryIO]


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Stored with the manifest, so that every attempt reads the file the same way."""

    format: str
    header: list[str]
    positions: dict[str, int]
    start: dict[str, int]  # the place of the first record
    encoding: str = ""
    separator: str = ""
    sheet: str = ""
    kinds: list[str] = field(default_factory=list)  # of each column: "amount", "number", "json" or ""
    optional: list[str] = field(default_factory=list)  # the fields that a single record may leave out
    # The rest is settled by the survey.
    date_order: str | None = None
    decimal_mark: str | None = None
    latest_year: int | None = None
    count: int = 0
    width: int = 0  # of a record, in fields
    totals: list[int] = field(default_factory=list)  # the records that only add up others
    marks: list[dict[str, int]] = field(default_factory=list)  # cursors spread over the file, to split it by

    def spell(self, number: Decimal, position: int) -> str:
        """A cell that is a number already. It must not sway the survey of those that are text."""
        whole, _, part = format(number, "f").partition(".")
        mark = self.decimal_mark if self.kinds[position] in ("amount", "number") else "."
        return whole + mark + part if part and mark else whole


class Records:
    """Rows that are not empty."""

    def __init__(
        self,
        text: Callable[[int], str],
        rows: list[list[str]],
        find_lines: Callable[[], list[int]] = list,
        source: str = "",
    ) -> None:
        self.text = text  # a row as the file has it
        self.source = source  # all their text, where the format has it at hand
        self.faults: dict[int, str] = {}  # by row, why its cells cannot be trusted
        self.absent: dict[int, list[str]] = {}  # by row, the optional fields that it leaves out
        self.rows, self._find_lines = rows, find_lines

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def lines(self) -> list[int]:
        """On which each begins."""
        return self._find_lines()

    @cached_property
    def widths(self) -> Counter[int]:
        found = set(map(len, self.rows))
        return Counter({found.pop(): len(self)} if len(found) == 1 else map(len, self.rows))

    def column(self, position: int) -> Sequence[str]:
        return list(map(itemgetter(position), self.rows))

    def example(self, index: int, position: int) -> str:
        return f"{quoted(self.rows[index][position].strip())} at line {self.lines[index]:,}"

    def only(self, indexes: Sequence[int]) -> "Records":
        return Records(
            lambda index: self.text(indexes[index]),
            rows=[self.rows[index] for index in indexes],
            find_lines=lambda: [self.lines[index] for index in indexes],
        )


class RecordStream(Protocol):
    @property
    def place(self) -> dict[str, Any]:
        """Of the first row not yet taken."""

    def take(self, count: int) -> Records:
        """Up to `count` records, and none only at the end of the file."""


def is_empty(row: list[str]) -> bool:
    return not "".join(row).strip()


def checked_length(row: list[str], line: int) -> int:
    if max(map(len, row), default=0) > MAX_FIELD_LENGTH:
        raise UnreadableInput(f"Line {line:,} has a field of more than {MAX_FIELD_LENGTH:,} characters, the limit.")
    if (length := sum(map(len, row)) + len(row)) > MAX_RECORD_LENGTH:
        raise too_long(f"The record at line {line:,}")
    return length


def too_long(what: str) -> UnreadableInput:
    return UnreadableInput(
        f"{what} has more than {MAX_RECORD_LENGTH:,} characters, the limit; check that this is the right file."
    )
