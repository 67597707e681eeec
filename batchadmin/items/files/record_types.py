"""Picks a reader's rows out of a feed by their record type, and cuts them into the columns of one table."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from operator import itemgetter, ne
from typing import Any, NamedTuple

from batchadmin.items.files.records import Records, RowsByColumn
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


class CutColumn(NamedTuple):
    """One column of the table that is cut from a file without a header."""

    record_type: str
    span: Span | None  # None if it comes from a control record
    is_text: bool


@dataclass(frozen=True, kw_only=True)
class RecordTypes:
    """A part of a layout. In a fixed-width file, a row comes here as one cell that holds its whole line."""

    read: list[str]  # the record's own type, and then that of its children
    known: list[str]
    type_position: int = 0
    is_fixed_width: bool = False
    pads_short_lines: bool = False
    columns: list[CutColumn] = field(default_factory=list)  # only for a file without a header
    constants: dict[str, str] = field(default_factory=dict)  # by position, the text of the columns without a span
    widths: dict[str, int] = field(default_factory=dict)  # by record type

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "RecordTypes":
        return cls(**{**stored, "columns": [CutColumn(*column) for column in stored["columns"]]})

    def types_of(self, records: Records) -> list[str]:
        """The record type of each row."""
        if not self.known:
            return [ANY_TYPE] * len(records)
        if not self.is_fixed_width:
            return list(map(self.type_of, records.rows))
        end = self.type_position + max(map(len, self.known))
        # Lines have few different beginnings, so each is looked at only once.
        beginnings = [line[:end] for line in records.column(0)]
        types = {beginning: self.type_of([beginning]) for beginning in set(beginnings)}
        return list(map(types.__getitem__, beginnings))

    def widths_of(self, records: Records) -> list[int]:
        return list(map(len, records.column(0) if self.is_fixed_width else records.rows))

    def type_of(self, row: Sequence[str]) -> str:
        """ANY_TYPE if the row has none of the known ones."""
        if self.is_fixed_width:
            begun = (each for each in self.known if row[0].startswith(each, self.type_position))
            return max(begun, key=len, default=ANY_TYPE)
        given = row[self.type_position].strip() if self.type_position < len(row) else ""
        return given if given in self.known else ANY_TYPE

    def cell(self, row: Sequence[str], span: Span) -> str:
        first, last = span
        if self.is_fixed_width:
            return row[0][first - 1 : last]
        return row[first - 1] if first <= len(row) else ""

    def needed_width(self, record_type: str) -> int:
        return max((span[1] for of_type, span, _ in self.columns if span and of_type == record_type), default=0)

    def select(self, records: Records) -> Records:
        """Keeps the rows of the types that are read.

        In a file without a header, it also cuts them into the declared columns, and adds a last cell with the record
        type.
        """
        types = self.types_of(records)
        if not set(types) <= set(self.read):
            records = records.only([index for index, record_type in enumerate(types) if record_type in self.read])
            types = [record_type for record_type in types if record_type in self.read]
        if not self.columns:
            return records
        columns = [self._cut(records, types, position) for position in range(len(self.columns))]
        widths = self.widths_of(records)
        faults = {}
        for index in compress(range(len(types)), map(ne, widths, map(self.widths.get, types))):
            if fault := self._wrong_width(widths[index], types[index]):
                faults[index] = fault
        return records.with_rows(RowsByColumn([*columns, types]), faults)

    def _cut(self, records: Records, types: Sequence[str], position: int) -> list[str]:
        own_type, span, _ = self.columns[position]
        if span is None:
            cells = [self.constants[str(position)]] * len(records)
        elif self.is_fixed_width:
            cells = list(map(itemgetter(slice(span[0] - 1, span[1])), records.column(0)))
        else:
            cells = [self.cell(row, span) for row in records.rows]
        if len(self.read) == 1:
            return cells
        return [cell if record_type == own_type else "" for cell, record_type in zip(cells, types, strict=True)]

    def _wrong_width(self, width: int, record_type: str) -> str | None:
        """In a row of another width, the values may have slipped into the wrong columns."""
        usual = self.widths[record_type]
        if not self.is_fixed_width:
            return f"it has {counted(width, 'field')}, and records of its type have {usual}"
        fault = f"it has {counted(width, 'character')}, and records of its type have {usual}"
        if width > usual == self.needed_width(record_type):
            return f"{fault}; if text follows the last column that is read, give the reader record_length"
        if width > usual:
            return fault
        if not self.pads_short_lines:
            return f"{fault}; if the sender trims lines, give the reader pad_short_lines=True"
        for of_type, span, is_text in self.columns:
            if of_type == record_type and span and not is_text and span[0] <= width < span[1]:
                return f"{fault}, so characters {span[0]} to {span[1]} are cut off"
        return None
