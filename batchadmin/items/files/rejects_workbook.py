"""Writes rejects with the supplier's own columns, for a person to mend.

It is a workbook of text cells, because a spreadsheet that opens a CSV file drops leading zeros and rewrites dates.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import IO, Protocol

from batchadmin.errors import UnreadableInput, UntrustedCell
from batchadmin.items.files.cells import CellRewriter
from batchadmin.items.files.conversion import faulty_rows
from batchadmin.items.files.formats.base import Format
from batchadmin.items.files.formats.choice import BUILT_IN_FORMATS
from batchadmin.items.files.formats.fixed_width_format import FIXED_WIDTH
from batchadmin.items.files.layout import OWN_COLUMNS, Layout
from batchadmin.items.files.mended_rows import LEFT_OUT, headings_for
from batchadmin.items.files.record_types import RecordTypes
from batchadmin.items.files.records import MAX_COLUMNS, Records
from batchadmin.items.files.xlsx_writing.cells import TEXT, WrittenCell, cell_for
from batchadmin.items.files.xlsx_writing.package import Row, write_workbook
from batchadmin.items.values.custom_fields import TEXT_IS_NOT_KEPT
from batchadmin.spill import PAGE_SIZE, DiskList

MOST_ROWS = 50_000  # the other rejects are offered once these have been mended
CONTENT_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"

# In the workbook, such a row could pass for a good one. The note keeps it from being loaded unseen.
_NOTE = "Check this row, then delete this note"
_SEE_THE_NOTE = "Put each value right and under its heading, then delete the note at the end of the row."
_EMPTY_CELL = WrittenCell(TEXT, "", "@", 0)  # so that what is typed there stays text too
_ESCAPE_FOR_STORING = re.compile(r"\\x00|\\ud[89a-f]")  # see `storable`
_FORMATS = {each.name: each for each in (*BUILT_IN_FORMATS, FIXED_WIDTH)}


class Rejected(Protocol):
    record: int
    error_type: str
    reason: str
    text: str


class RejectsWorkbook(ExitStack):
    def __init__(self, layout: Layout, number_heading: str) -> None:
        super().__init__()
        self._headings = headings_for(layout, number_heading)
        self._pages = self.enter_context(DiskList[Row]())
        self._rows: list[Row] = [[_cell(heading) or _EMPTY_CELL for heading in self._headings]]

    @property
    def is_full(self) -> bool:
        return len(self._pages) + len(self._rows) > MOST_ROWS

    def add(self, number: int, reject: Rejected, layout: Layout) -> None:
        """`number` is the record's in its import. `layout` is that of the file in which it was last rejected."""
        rows, needs_a_look = _rows_of(reject, layout)
        if layout.number_heading:
            rows = [row[OWN_COLUMNS:] for row in rows]
        width = len(self._headings) - OWN_COLUMNS
        values = [list(map(_cell, _fitted(row, width))) for row in rows]
        needs_a_look = needs_a_look or any(None in row for row in values)
        reason = f"{reject.reason.rstrip('.')}. {_SEE_THE_NOTE}" if needs_a_look else reject.reason
        for row in values:
            note = [_cell(_NOTE)] if needs_a_look and reason else []
            self._rows.append([_cell(str(number)), _cell(reason), *(cell or _EMPTY_CELL for cell in row), *note])
            reason = ""  # a record's later lines do not repeat it
        if len(self._rows) >= PAGE_SIZE:
            self._pages.extend(self._rows)
            self._rows = []

    def write(self, file: IO[bytes]) -> None:
        def all_rows() -> Iterator[Row]:
            yield from self._pages
            yield from self._rows

        write_workbook(all_rows, file.write)


def _rows_of(reject: Rejected, layout: Layout) -> tuple[list[list[str]], bool]:
    """A record's cells, and whether they alone might not show what is wrong with it."""
    if reject.text.startswith(TEXT_IS_NOT_KEPT):
        return [[]], True
    try:
        records = _records_in(reject.text, layout)
    except UnreadableInput:
        return [[reject.text]], True
    rows = [list(row) for row in records.rows] or [[reject.text]]
    for index, names in records.absent.items():
        for name in names:
            rows[index][layout.positions[name]] = LEFT_OUT
    # The first release counted totals as records, and did not say which rejects had an untrusted cell.
    may_be_untrusted = layout.version == 1 and (bool(layout.sheet) or reject.record in layout.totals)
    is_untrusted = reject.error_type == UntrustedCell.__name__ or may_be_untrusted
    has_escapes = _ESCAPE_FOR_STORING.search(reject.text) is not None
    return rows, is_untrusted or has_escapes or not records or bool(faulty_rows(records, layout))


def _records_in(text: str, layout: Layout) -> Records:
    records = _FORMATS.get(layout.format, Format()).records_in(text, layout)
    if layout.record_types and records:
        records = RecordTypes.of(layout.record_types).select(records)
    return CellRewriter(layout.with_values_as_written()).rewritten(records)


def _fitted(row: Sequence[str], width: int) -> list[str]:
    """A cell for each heading, and then any values that have slipped beyond them."""
    beyond = [cell for cell in row[width:] if cell.strip() not in ("", _NOTE)]
    cells = [*row[:width], *[""] * (width - len(row)), *beyond]
    return cells[: MAX_COLUMNS - OWN_COLUMNS - 1]


def _cell(text: str) -> WrittenCell | None:
    """A text cell, or None if no cell can hold that text."""
    try:
        return cell_for(text) or _EMPTY_CELL
    except ValueError:
        return None
