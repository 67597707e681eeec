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

from batchadmin.errors import BatchError, UnreadableInput
from batchadmin.items.files.detect.header import MAX_HEADER_LINE, ExpectedColumn, Row, find_header, named_width
from batchadmin.items.files.layout import MAX_BATCH_LENGTH, Layout, OpenFile, Records, checked_length, is_empty
from batchadmin.items.values.numbers import currencies_of
from batchadmin.text import quoted

NAME = "xlsx"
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


def _open(binary: BinaryIO, formulas: bool = False) -> Any:
    try:
        import openpyxl
    except ImportError:
        raise UnreadableInput("The file is a workbook; save it as CSV, or install batchadmin[xlsx].") from None
    parts = [(each.filename.startswith("xl/worksheets/"), each.file_size) for each in zipfile.ZipFile(binary).filelist]
    for of_sheets, limit in ((True, MAX_SHEET_SIZE), (False, MAX_REST_SIZE)):
        if sum(size for is_sheet, size in parts if is_sheet == of_sheets) > limit:
            what = "sheets" if of_sheets else "text and styles"
            raise UnreadableInput(f"The workbook's {what} unpack to more than {limit >> 20:,} MiB; save it as CSV.")
    return openpyxl.load_workbook(binary, read_only=True, data_only=not formulas, keep_links=False)


def _rows(sheet: Any, first: int = 1) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # some programs understate them, which would cut the sheet short
    for line, cells in enumerate(sheet.iter_rows(min_row=first), first):
        if line > MAX_ROWS:
            raise UnreadableInput(f"The sheet has more than {MAX_ROWS:,} rows, which no spreadsheet can.")
        yield line, cells


def locate(open_file: OpenFile, options: Mapping[str, Any], wanted: Mapping[str, ExpectedColumn]) -> Layout:
    with open_file() as binary, _refusing_damage():
        sheets = _open(binary).worksheets
        if name := options.get("sheet"):
            chosen = [sheet for sheet in sheets if sheet.title.strip().casefold() == name.casefold()]
        else:
            chosen = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        heads = {sheet.title: _head(sheet) for sheet in chosen}
    # A sheet that is wide enough may hold records, whatever its header says.
    needed = max(sum(field.required for field in wanted.values()), 1)
    tables = [title for title, rows in heads.items() if any(sum(map(bool, row.cells)) >= needed for row in rows)]
    if len(tables) > 1 or not heads:
        titles = ", ".join(map(quoted, tables or [sheet.title for sheet in sheets]))
        problem = "The records could be in any of" if heads else f"No sheet is named {quoted(name)} among"
        raise UnreadableInput(f"{problem} the sheets {titles}; choose one with sheet=NAME.")
    title = (tables or list(heads))[0]
    header = find_header(heads[title], wanted)
    columns = {position + 1: wanted[name].required for name, position in header.positions.items()}
    if not all(columns.values()):
        with open_file() as binary, _refusing_damage():
            _refuse_merged_cells(_open(binary)[title], columns, header.last_line)
    return Layout(
        format=NAME,
        header=header.names[: named_width(header.names)],
        positions=header.positions,
        start={"line": header.last_line + 1},
        sheet=title,
    )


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


class Stream:
    def __init__(self, binary: BinaryIO, layout: Layout, place: Mapping[str, int]) -> None:
        self._binary, self._layout, self._line = binary, layout, place["line"]
        self._formulas: Iterator[tuple[int, Any]] | None = None
        with _refusing_damage():
            self._rows = _rows(_open(binary)[layout.sheet], self._line)

    @property
    def place(self) -> dict[str, Any]:
        return {"line": self._line}

    def take(self, count: int) -> Records:
        rows: list[list[str]] = []
        records, length, width = Records(lambda index: "\t".join(rows[index]), rows=rows), 0, len(self._layout.header)
        with _refusing_damage():
            for line, cells in self._rows:
                self._line = line + 1
                row = [self._text(cell, at) for at, cell in enumerate(cells[:width])] + [""] * (width - len(cells))
                row += [text for cell in cells[width:] if cell.value is not None and (text := str(cell.value).strip())]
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
        if value is None or isinstance(value, bool) or not isinstance(value, int | float):
            return "" if value is None else _ESCAPE.sub(lambda found: chr(int(found[1], 16)), str(value))
        text = self._layout.spell(Decimal(f"{value:.{_DIGITS}g}"), position)
        if self._layout.kinds[position] == "amount" and (sign := _CURRENCY.search(cell.number_format)):
            priced = f"{text} {sign[1] or sign[2]}"
            return priced if currencies_of(priced) else text
        return text.zfill(len(cell.number_format)) if _PADDED.fullmatch(cell.number_format) else text

    def _fault(self, line: int, cells: Any) -> str | None:
        for position in self._layout.positions.values():
            if position >= len(cells):
                continue
            cell, column = cells[position], f"column {self._layout.header[position]}"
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
