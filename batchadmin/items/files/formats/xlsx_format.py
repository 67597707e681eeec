"""Reads one sheet of a workbook as a table. A row's number is its line."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, time
from decimal import Decimal
from itertools import islice
from typing import Any, BinaryIO

from django import forms

from batchadmin.errors import BatchError, UnreadableInput
from batchadmin.items.files.detect.header import MAX_HEADER_LINE, ExpectedColumn, Row, find_header, named_width
from batchadmin.items.files.formats.base import Format
from batchadmin.items.files.layout import Layout, OpenFile
from batchadmin.items.files.records import MAX_BATCH_LENGTH, Records, RecordStream, checked_length, is_empty
from batchadmin.items.values.numbers import currencies_of
from batchadmin.text import quoted

MAX_SHEET_SIZE = 2**30  # unpacked; a sheet is streamed
MAX_REST_SIZE = 2**27  # the other parts, such as shared text, are held in memory
MAX_ROWS = 2**20

_DIGITS = 15  # all that a spreadsheet keeps of a number
_PADDED = re.compile("0+")
_ESCAPE = re.compile("_x(00[01][0-9A-F])_")  # how a control character is stored
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")
_BLOCK_SIZE = 2**20
_LONGEST_TAG = 200
_CURRENCY = re.compile(r"\[\$([^-\]]+)|(?<!\[)([$£€¥₹])")


@contextmanager
def _refusing_damage() -> Iterator[None]:
    """A damaged workbook can make openpyxl raise anything."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that we do not read
            yield
    except BatchError:
        raise
    except Exception as error:
        raise UnreadableInput(f"The file is not a readable xlsx workbook ({quoted(error)}); save it again.") from None


def _open(binary: BinaryIO, *, formulas: bool = False) -> Any:
    try:
        import openpyxl
    except ImportError:
        raise UnreadableInput("The file is a workbook; save it as CSV, or install batchadmin[xlsx].") from None
    parts = zipfile.ZipFile(binary).filelist
    sheets_size = sum(part.file_size for part in parts if part.filename.startswith("xl/worksheets/"))
    rest_size = sum(part.file_size for part in parts) - sheets_size
    if sheets_size > MAX_SHEET_SIZE:
        raise _too_large("sheets", MAX_SHEET_SIZE)
    if rest_size > MAX_REST_SIZE:
        raise _too_large("text and styles", MAX_REST_SIZE)
    return openpyxl.load_workbook(binary, read_only=True, data_only=not formulas, keep_links=False)


def _too_large(what: str, limit: int) -> UnreadableInput:
    return UnreadableInput(f"The workbook's {what} unpack to more than {limit // 2**20:,} MiB; save it as CSV.")


def _rows(sheet: Any, first: int = 1) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # some programs understate them, which would cut the sheet short
    for line, cells in enumerate(sheet.iter_rows(min_row=first), first):
        if line > MAX_ROWS:
            raise UnreadableInput(f"The sheet has more than {MAX_ROWS:,} rows, which no spreadsheet can.")
        yield line, cells


class XlsxFormat(Format):
    name = "xlsx"
    default_decimal_mark = "."
    extra_file_options = {
        "sheet": forms.CharField(required=False, help_text="The sheet to read, if the workbook has more than one.")
    }

    def recognises(self, head: bytes, encoding: str) -> bool:
        return head.startswith(b"PK\x03\x04")  # a workbook is a zip archive

    def locate(self, open_file: OpenFile, options: Mapping[str, Any], expected: Mapping[str, ExpectedColumn]) -> Layout:
        with open_file() as binary, _refusing_damage():
            sheets = _open(binary).worksheets
            if name := options.get("sheet"):
                chosen = [sheet for sheet in sheets if sheet.title.strip().casefold() == name.casefold()]
            else:
                chosen = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
            heads = {sheet.title: _head(sheet) for sheet in chosen}
        # A sheet that is wide enough may hold records, whatever its header says.
        needed = max(sum(field.required for field in expected.values()), 1)
        tables = [title for title, rows in heads.items() if _most_filled_cells(rows) >= needed]
        if not heads:
            titles = ", ".join(quoted(sheet.title) for sheet in sheets)
            raise UnreadableInput(
                f"No sheet is named {quoted(name)} among the sheets {titles}; choose one with sheet=NAME."
            )
        if len(tables) > 1:
            titles = ", ".join(map(quoted, tables))
            raise UnreadableInput(f"The records could be in any of the sheets {titles}; choose one with sheet=NAME.")
        title = tables[0] if tables else next(iter(heads))
        header = find_header(heads[title], expected)
        columns = {position + 1: expected[name].required for name, position in header.positions.items()}
        if not all(columns.values()):
            with open_file() as binary, _refusing_damage():
                _refuse_merged_cells(_open(binary)[title], columns, header.last_line)
        return Layout(
            format=self.name,
            header=header.names[: named_width(header.names)],
            positions=header.positions,
            start={"line": header.last_line + 1},
            sheet=title,
        )

    def stream(self, file: BinaryIO, layout: Layout, place: Mapping[str, Any]) -> RecordStream:
        return XlsxStream(file, layout, place)


XLSX = XlsxFormat()


def _refuse_merged_cells(sheet: Any, is_required: Mapping[int, bool], header_line: int) -> None:
    """Only the first row has the value. A date may be meant for each row, but an amount for all of them together."""
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as source:  # when openpyxl streams a sheet, it does not report merged cells
        carried = b""
        while block := source.read(_BLOCK_SIZE):
            for found in _MERGED.finditer(carried + block):
                cells = found[1].decode()
                left, top, right, bottom = range_boundaries(cells)
                covered = [required for at, required in is_required.items() if (left or 0) <= at <= (right or 0)]
                # A row that lacks a required value is rejected anyway.
                if covered and not any(covered) and top != bottom and (top or 0) > header_line:
                    raise UnreadableInput(
                        f"The cells {cells} are merged, so only one of their rows has the value; "
                        "unmerge them, and give each row its own."
                    )
            carried = block[-_LONGEST_TAG:]


def _head(sheet: Any) -> list[Row]:
    return [
        Row(["" if cell.value is None else str(cell.value) for cell in cells], line)
        for line, cells in islice(_rows(sheet), MAX_HEADER_LINE)
    ]


def _most_filled_cells(rows: list[Row]) -> int:
    return max((sum(map(bool, row.cells)) for row in rows), default=0)


def _unescape(found: re.Match[str]) -> str:
    return chr(int(found[1], 16))


class XlsxStream(RecordStream):
    def __init__(self, binary: BinaryIO, layout: Layout, place: Mapping[str, int]) -> None:
        self._binary = binary
        self._layout = layout
        self._line = place["line"]
        self._formulas: Iterator[tuple[int, Any]] | None = None
        with _refusing_damage():
            self._rows = _rows(_open(binary)[layout.sheet], self._line)

    @property
    def place(self) -> dict[str, Any]:
        return {"line": self._line}

    def take(self, count: int) -> Records:
        rows: list[list[str]] = []
        records = Records(lambda index: "\t".join(rows[index]), rows=rows)
        width = len(self._layout.header)
        length = 0
        with _refusing_damage():
            for line, cells in self._rows:
                self._line = line + 1
                row = [self._text(cell, at) for at, cell in enumerate(cells[:width])]
                row += [""] * (width - len(cells))
                for cell in cells[width:]:  # text beyond the header makes the row too wide, which rejects it
                    if cell.value is not None and str(cell.value).strip():
                        row.append(str(cell.value).strip())
                fault = self._fault(line, cells)
                if fault:
                    records.faults[len(rows)] = fault
                elif is_empty(row):
                    continue
                rows.append(row)
                records.lines.append(line)
                length += checked_length(row, line)
                if len(rows) == count or length > MAX_BATCH_LENGTH:
                    break
        return records

    def _text(self, cell: Any, position: int) -> str:
        value = cell.value
        if isinstance(value, datetime):
            return str(value.date() if value.time() == time() else value)
        if value is None:
            return ""
        if isinstance(value, bool) or not isinstance(value, int | float):
            return _ESCAPE.sub(_unescape, str(value))
        text = self._layout.number_text(Decimal(f"{value:.{_DIGITS}g}"), position)
        if self._layout.kinds[position] == "amount":
            sign = _CURRENCY.search(cell.number_format)
            if sign:
                priced = f"{text} {sign[1] or sign[2]}"
                return priced if currencies_of(priced) else text
        if _PADDED.fullmatch(cell.number_format):
            return text.zfill(len(cell.number_format))
        return text

    def _fault(self, line: int, cells: Any) -> str | None:
        for position in self._layout.positions.values():
            if position >= len(cells):
                continue
            cell = cells[position]
            column = f"column {self._layout.header[position]}"
            if cell.data_type == "e":
                return f"{column}: the cell holds the error {cell.value}"
            if cell.data_type != "n":
                continue
            if cell.value is None and hasattr(cell, "row") and self._is_formula(line, position):
                return f"{column}: its formula has no saved result; open the workbook and save it again"
            if cell.value is not None and abs(cell.value) >= 10**_DIGITS:
                return f"{column}: a spreadsheet keeps {_DIGITS} digits of a number; store it as text"
        return None

    def _is_formula(self, line: int, position: int) -> bool:
        """openpyxl gives results or formulas, so a second reading follows the first when a cell is in doubt."""
        if self._formulas is None:
            self._formulas = _rows(_open(self._binary, formulas=True)[self._layout.sheet], line)
            self._formula_row = next(self._formulas)
        while self._formula_row[0] < line:
            self._formula_row = next(self._formulas)
        return bool(self._formula_row[1][position].data_type == "f")
