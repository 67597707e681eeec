"""How one file is read: its format, its header, and what the survey found out about it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, BinaryIO

OpenFile = Callable[[], BinaryIO]

LAYOUT_VERSION = 2


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Stored with the manifest, so that every attempt reads the file the same way."""

    format: str
    header: list[str]
    positions: dict[str, int]
    start: dict[str, Any]  # the place of the first record
    version: int = 1  # of the rules by which cells are read. A manifest keeps those that it was pinned with.
    encoding: str = ""
    separator: str = ""
    sheet: str = ""
    kinds: list[str] = field(default_factory=list)  # of each column: "amount", "number", "text", "json" or ""
    optional: list[str] = field(default_factory=list)  # the fields that a single record may leave out
    # The rest is decided by the survey.
    date_order: str | None = None
    decimal_mark: str | None = None
    latest_year: int | None = None
    count: int = 0
    width: int = 0  # of a record, in fields
    totals: list[int] = field(default_factory=list)  # the records that only add up others
    marks: list[dict[str, Any]] = field(default_factory=list)  # cursors spread over the file, to split it by

    def number_text(self, number: Decimal, position: int) -> str:
        """The text for a cell that the file holds as a number.

        Until the survey has found the decimal mark, only the whole part is given. That way these cells do not count
        as evidence of how the file's text cells are written.
        """
        whole, _, fraction = format(number, "f").partition(".")
        mark = self.decimal_mark if self.kinds[position] in ("amount", "number") else "."
        if fraction and mark:
            return whole + mark + fraction
        return whole
