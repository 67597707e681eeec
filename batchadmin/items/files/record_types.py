"""Picks a reader's rows out of a feed by their record type, and cuts them into the columns of one table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from batchadmin.items.files.records import Records
from batchadmin.text import counted

ANY_TYPE = ""  # the type of every row in a feed that declares none

Span = Sequence[int]  # the first and last cell or character of a column, counted from 1

_NUMBERED = re.compile(r"#([1-9][0-9]{0,5})(?:-([1-9][0-9]{0,5}))?")


def span_of(column: str) -> list[int] | None:
    """Reads `#4` and `#20-31`."""
    found = _NUMBERED.fullmatch(column.strip())
    if not found:
        return None
    return [int(found[1]), int(found[2] or found[1])]


@dataclass(frozen=True, kw_only=True)
class RecordTypes:
    """A part of a layout. In a fixed-width file, a row comes here as one cell that holds its whole line."""

    read: list[str]  # the record's own type, and then that of its children
    known: list[str]
    type_position: int = 0
    is_fixed_width: bool = False
    pads_short_lines: bool = False
    # Only for a file without a header. For each column of the table: its record type, its span, and whether it is
    # text. A column that comes from a control record has no span, and its text is in `constants`.
    columns: list[list] = field(default_factory=list)
    constants: dict[str, str] = field(default_factory=dict)  # by position
    widths: dict[str, int] = field(default_factory=dict)  # by record type

    def type_of(self, row: Sequence[str]) -> str:
        """ANY_TYPE if the row has none of the known ones."""
        if self.is_fixed_width:
            begun = (each for each in self.known if row[0].startswith(each, self.type_position))
            return max(begun, key=len, default=ANY_TYPE)
        given = row[self.type_position].strip() if self.type_position < len(row) else ""
        return given if given in self.known else ANY_TYPE

    def width_of(self, row: Sequence[str]) -> int:
        return len(row[0]) if self.is_fixed_width else len(row)

    def cell(self, row: Sequence[str], span: Span) -> str:
        first, last = span
        if self.is_fixed_width:
            return row[0][first - 1 : last]
        return row[first - 1] if first <= len(row) else ""

    def needed_width(self, record_type: str) -> int:
        return max((span[1] for of_type, span, _ in self.columns if span and of_type == record_type), default=0)

    def select(self, records: Records) -> Records:
        """In a table that it cuts, each row ends with one more cell, which has its record type."""
        types = list(map(self.type_of, records.rows))
        wanted = [index for index, record_type in enumerate(types) if record_type in self.read]
        selected = records.only(wanted)
        if not self.columns:
            return selected
        rows = []
        faults = {}
        for index, row in enumerate(selected.rows):
            record_type = types[wanted[index]]
            rows.append([*self._cut(row, record_type), record_type])
            if self.width_of(row) != self.widths[record_type] and (fault := self._wrong_width(row, record_type)):
                faults[index] = fault
        return selected.with_rows(rows, faults)

    def _cut(self, row: Sequence[str], record_type: str) -> list[str]:
        cells = []
        for position, (of_type, span, _) in enumerate(self.columns):
            if of_type != record_type:
                cells.append("")
            elif span:
                cells.append(self.cell(row, span))
            else:
                cells.append(self.constants[str(position)])
        return cells

    def _wrong_width(self, row: Sequence[str], record_type: str) -> str | None:
        """In a row of another width, the values may have slipped into the wrong columns."""
        width = self.width_of(row)
        usual = self.widths[record_type]
        if not self.is_fixed_width:
            return f"it has {counted(width, 'field')}, and records of its type have {usual}"
        fault = f"it has {counted(width, 'character')}, and records of its type have {usual}"
        if width > usual:
            return fault
        if not self.pads_short_lines:
            return f"{fault}; if the sender trims lines, give the reader pad_short_lines=True"
        for of_type, span, is_text in self.columns:
            if of_type == record_type and span and not is_text and span[0] <= width < span[1]:
                return f"{fault}, so characters {span[0]} to {span[1]} are cut off"
        return None
