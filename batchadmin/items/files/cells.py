"""Rewrites cells from the notation that a layout declares into the one that the value rules read."""

import re
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from functools import lru_cache, partial

from batchadmin.items.files.layout import Layout
from batchadmin.items.files.records import Records
from batchadmin.items.files.signs import Markers, combined
from batchadmin.text import from_spreadsheet_text, printable, quoted

WRAPPER_START = '="'

_WRAPPED = re.compile(r'="((?:[^"]|"")*)"')
_DIGITS = re.compile(r"(?P<before>[-+]?) *(?P<digits>[0-9]+)(?P<after>[-+]?)")

# Gives the new text of one cell of a row, or raises ValueError with what is wrong with the old one.
_Rewrite = Callable[[list[str], int], str]


class CellRewriter:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._rewrites: list[tuple[int, _Rewrite]] = []  # each with its column, in the order in which they apply
        if layout.date_format:
            self._rewrites += [(position, self._formatted_date) for position in layout.date_columns]
        markers = Markers(layout.signs, layout.sign_column)
        for name, position in layout.positions.items():
            if name in layout.signed_fields:
                self._rewrites.append((position, markers.signed))
            operator, second = layout.second_columns.get(name, (None, None))
            if name in layout.implied_decimals:
                add_decimals = partial(self._with_decimals, layout.implied_decimals[name], position)
                self._rewrites += [(each, add_decimals) for each in (position, second) if each is not None]
            if operator and second is not None:
                self._rewrites.append((position, partial(combined, layout, operator, second)))

    @property
    def may_change_cells(self) -> bool:
        layout = self._layout
        return bool(self._rewrites or layout.unwraps_text or layout.unescapes_formulas or layout.null_marker)

    def rewritten(self, records: Records) -> Records:
        layout = self._layout
        rows = records.rows
        if layout.unwraps_text and WRAPPER_START in records.source:
            rows = [list(map(_unwrapped, row)) for row in rows]
        if layout.unescapes_formulas:
            rows = [list(map(from_spreadsheet_text, row)) for row in rows]
        if layout.null_marker:
            rows = [["" if cell.strip() == layout.null_marker else cell for cell in row] for row in rows]
        faults: dict[int, str] = {}
        if self._rewrites:
            rows = [row.copy() for row in rows]
            needed = max(layout.used_positions) + 1
            for index, row in enumerate(rows):
                # A shorter row is rejected for its width.
                if len(row) >= needed and (fault := self._rewrite_row(row)):
                    faults[index] = fault
        return records if rows is records.rows else records.with_rows(rows, faults)

    def _rewrite_row(self, row: list[str]) -> str | None:
        """Returns the first fault. It goes on after one, so that the row's amounts still count in a control sum."""
        fault = None
        for position, rewrite in self._rewrites:
            try:
                row[position] = rewrite(row, position)
            except ValueError as error:
                value = "the value" if position in self._layout.hidden else quoted(row[position].strip())
                fault = fault or f"column {printable(self._layout.header[position])}: {value} {error}"
        return fault

    def _formatted_date(self, row: list[str], position: int) -> str:
        text = row[position].strip()
        return text and _iso_date(text, self._layout.date_format)

    def _with_decimals(self, places: int, own_position: int, row: list[str], position: int) -> str:
        text = row[position].strip()
        return text and self._layout.number_text(with_implied_decimals(text, places), own_position)


def with_implied_decimals(text: str, places: int) -> Decimal:
    found = _DIGITS.fullmatch(text)
    if not found or (found["before"] and found["after"]):
        raise ValueError(f"is not a run of digits, as a number with {places} implied decimals must be")
    return Decimal(f"{found['before'] or found['after']}{found['digits']}E-{places}")


def _unwrapped(cell: str) -> str:
    """Exports write ="0012", so that a spreadsheet keeps the zeros."""
    found = _WRAPPED.fullmatch(cell.strip())
    return found[1].replace('""', '"') if found else cell


@lru_cache(maxsize=4096)
def _iso_date(text: str, date_format: str) -> str:
    problem = f"is not a date in the format {date_format}"
    try:
        moment = datetime.strptime(text, date_format)
    except ValueError:
        raise ValueError(problem) from None
    # Python lets a number leave out its leading zero, so 1112026 could be either of two days.
    if text.isdigit() and moment.strftime(date_format) != text:
        raise ValueError(problem)
    return moment.isoformat()
