"""Rewrites cells from the notation that a layout declares into the one that the value rules read."""

import re
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from functools import cache, lru_cache, partial

from batchadmin.items.files.layout import Layout
from batchadmin.items.files.records import Records
from batchadmin.items.files.signs import Markers, combined
from batchadmin.text import from_spreadsheet_text, printable, quoted

WRAPPER_START = '="'

_WRAPPED = re.compile(r'="((?:[^"]|"")*)"')
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_DIGITS = re.compile(r"(?P<before>[-+]?) *(?P<digits>[0-9]+)(?P<after>[-+]?)")


class CellRewriter:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._markers = Markers(layout.signs)
        self._rewrites_columns = bool(
            layout.date_format or layout.signed_fields or layout.implied_decimals or layout.second_columns
        )

    def rewritten(self, records: Records) -> Records:
        layout = self._layout
        rows = records.rows
        if layout.unwraps_text and WRAPPER_START in records.source:
            rows = [list(map(_unwrapped, row)) for row in rows]
        if layout.unescapes_formulas:
            rows = [list(map(from_spreadsheet_text, row)) for row in rows]
        if layout.null_marker:
            rows = list(map(self._without_nulls, rows))
        faults: dict[int, str] = {}
        if self._rewrites_columns:
            rows = list(map(list.copy, rows))
            needed = max(layout.used_positions) + 1
            whole = [index for index, row in enumerate(rows) if len(row) >= needed]  # any other is rejected
            for at, fault in self._rewrite_columns([rows[index] for index in whole]).items():
                faults[whole[at]] = fault
        return records if rows is records.rows else records.with_rows(rows, faults)

    def _without_nulls(self, row: list[str]) -> list[str]:
        """Empties the cells that hold the null marker.

        Two columns are exempt: a null marker "-" can also be a sign, and 9999 can also be the number of a reject.
        """
        layout = self._layout
        number_column = 0 if layout.number_heading else None
        exempt = (layout.sign_column, number_column)
        return [
            "" if cell.strip() == layout.null_marker and position not in exempt else cell
            for position, cell in enumerate(row)
        ]

    def _rewrite_columns(self, rows: list[list[str]]) -> dict[int, str]:
        """Returns each row's first fault. A faulty row is still rewritten, since its amounts count in control sums."""
        layout = self._layout
        faults: dict[int, str] = {}

        def rewrite(position: int, new_text: Callable[..., str], other: int | None = None) -> None:
            """`new_text` gets a row's cells in those columns, and may raise ValueError with what is wrong."""
            for index, row in enumerate(rows):
                try:
                    if other is not None:
                        row[position] = new_text(row[position], row[other])
                    else:
                        row[position] = new_text(row[position])
                except ValueError as error:
                    value = "the value" if position in layout.hidden else quoted(row[position].strip())
                    faults.setdefault(index, f"column {printable(layout.header[position])}: {value} {error}")

        for position in layout.date_columns:
            rewrite(position, _date_reader(layout.date_format, takes_iso=layout.has_dates_of_a_workbook))
        for name, position in layout.positions.items():
            operator, second = layout.second_columns.get(name, (None, None))
            if name in layout.signed_fields:
                if layout.sign_column is None:
                    rewrite(position, self._markers.signed_by_its_own)
                else:
                    rewrite(position, self._markers.signed, layout.sign_column)
            if name in layout.implied_decimals:
                add_decimals = _decimals_adder(layout.implied_decimals[name], layout.decimal_mark)
                rewrite(position, add_decimals)
                if second is not None:
                    rewrite(second, add_decimals)
            if operator:
                rewrite(position, partial(combined, layout, operator, position), second)
        return faults


def _decimals_adder(places: int, mark: str | None) -> Callable[[str], str]:
    """A function that turns 001250 into 12.50.

    Until the survey has found the decimal mark, it gives only the whole part. Otherwise the survey would take our own
    mark for the file's.
    """

    def add_decimals(cell: str) -> str:
        if places and len(cell) > places and cell.isdigit() and cell.isascii():  # the usual case
            whole = cell[:-places].lstrip("0") or "0"
            return whole + mark + cell[-places:] if mark else whole
        if not cell.strip():
            return ""
        whole, _, fraction = format(with_implied_decimals(cell.strip(), places), "f").partition(".")
        return whole + mark + fraction if mark and fraction else whole

    return add_decimals


def with_implied_decimals(text: str, places: int) -> Decimal:
    found = _DIGITS.fullmatch(text)
    if not found or (found["before"] and found["after"]):
        raise ValueError(f"is not a run of digits, as a number with {places} implied decimals must be")
    return Decimal(f"{found['before'] or found['after']}{found['digits']}E-{places}")


def _unwrapped(cell: str) -> str:
    """Exports write ="0012", so that a spreadsheet keeps the zeros."""
    found = _WRAPPED.fullmatch(cell.strip())
    return found[1].replace('""', '"') if found else cell


@cache
def _date_reader(date_format: str, *, takes_iso: bool) -> Callable[[str], str]:
    """`takes_iso` is for a workbook, whose date cells come in that form however they are shown."""
    problem = f"is not a date in the format {date_format}"

    @lru_cache(maxsize=4096)
    def iso_date(cell: str) -> str:
        text = cell.strip()
        if not text or (takes_iso and _ISO_DATE.match(text)):
            return text
        try:
            moment = datetime.strptime(text, date_format)
        except ValueError:
            raise ValueError(problem) from None
        # Python lets a number leave out its leading zero, so 1112026 could be either of two days.
        if text.isdigit() and moment.strftime(date_format) != text:
            raise ValueError(problem)
        return moment.isoformat().removesuffix("T00:00:00")

    return iso_date
