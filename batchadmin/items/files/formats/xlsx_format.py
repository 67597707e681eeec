"""Reads one sheet of a workbook as a table. A row's number is its line."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from typing import IO, TYPE_CHECKING, Any, BinaryIO

from django import forms

from batchadmin.errors import BatchError, UnreadableInput
from batchadmin.items.files.compression import ZIP_SIGNATURE
from batchadmin.items.files.detect.header import MAX_HEADER_LINE, ExpectedColumn, Row, find_header
from batchadmin.items.files.formats.base import Format
from batchadmin.items.files.formats.xlsx_cells import CellRules, Cells, FirstCellRules
from batchadmin.items.files.headings import named_width
from batchadmin.items.files.layout import LAYOUT_VERSION, Layout, OpenFile
from batchadmin.items.files.questions import answer
from batchadmin.items.files.records import (
    MAX_BATCH_LENGTH,
    Records,
    RecordStream,
    checked_length,
    is_empty,
    tab_separated,
)
from batchadmin.text import quoted, storable
from batchadmin.ways_forward import WayForward

if TYPE_CHECKING:
    from batchadmin.items.files.formats.xlsx_workbook import Sheet, Workbook

_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")
_MOST_SHEETS_OFFERED = 20
_BLOCK_SIZE = 2**20
_LONGEST_TAG = 200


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


def _open(binary: BinaryIO, version: int, *, checks_limits: bool = False) -> "Workbook":
    try:
        from batchadmin.items.files.formats.xlsx_workbook import Workbook
    except ImportError:
        raise UnreadableInput("The file is a workbook; save it as CSV, or install batchadmin[xlsx].") from None
    return Workbook(binary, version, checks_limits=checks_limits)


class XlsxFormat(Format):
    name = "xlsx"
    default_decimal_mark = "."
    has_typed_cells = True
    extra_file_options = {
        "sheet": forms.CharField(
            required=False, label="Sheet", help_text="Name the sheet to read, if the workbook has several."
        )
    }

    def recognises(self, head: bytes, encoding: str) -> bool:
        return head.startswith(ZIP_SIGNATURE)  # a workbook is a zip archive

    def locate(self, open_file: OpenFile, options: Mapping[str, Any], expected: Mapping[str, ExpectedColumn]) -> Layout:
        with open_file() as binary:
            with _refusing_damage():
                book = _open(binary, LAYOUT_VERSION, checks_limits=True)
                sheet = _sheet_of_records(book, options.get("sheet"), expected)
                head = _head(book, sheet)
            header = find_header(head, expected, options.get("header_line"))
            columns = {position + 1: expected[name].required for name, position in header.positions.items()}
            if not all(columns.values()):
                with _refusing_damage(), book.xml_of(sheet) as xml:
                    _refuse_merged_cells(xml, columns, header.last_line)
        names = header.names
        if any(names):  # a sheet without headings has no names until one of its columns is chosen
            names = names[: named_width(names)]
        return header.layout(
            format=self.name,
            header=names,
            separator="",
            start={"line": header.last_line + 1},
            sheet=sheet.title,
        )

    def stream(self, file: BinaryIO, layout: Layout, place: Mapping[str, Any]) -> RecordStream:
        return XlsxStream(file, layout, place)


XLSX = XlsxFormat()


def _sheet_of_records(book: "Workbook", name: str | None, expected: Mapping[str, ExpectedColumn]) -> "Sheet":
    if name:
        chosen = [sheet for sheet in book.sheets if sheet.title.strip().casefold() == name.casefold()]
    else:
        chosen = [sheet for sheet in book.sheets if sheet.is_visible]
    if not chosen:
        titles = ", ".join(quoted(sheet.title) for sheet in book.sheets)
        raise UnreadableInput(f"No sheet is named {quoted(name)} among the sheets {titles}.", _answers(book.sheets))
    for sheet in chosen:
        book.check(sheet)
    # A sheet that is wide enough may hold records, whatever its header says.
    needed = max(sum(field.required for field in expected.values()), 1)
    tables = [sheet for sheet in chosen if any(_count_filled(cells) >= needed for _, cells in _first_rows(book, sheet))]
    if len(tables) > 1:
        titles = ", ".join(quoted(sheet.title) for sheet in tables)
        raise UnreadableInput(f"The records could be in any of the sheets {titles}.", _answers(tables))
    return tables[0] if tables else chosen[0]


def _answers(sheets: Sequence["Sheet"]) -> list[WayForward]:
    return [answer("sheet", sheet.title, f"to read {quoted(sheet.title)}") for sheet in sheets[:_MOST_SHEETS_OFFERED]]


def _first_rows(book: "Workbook", sheet: "Sheet") -> Iterator[tuple[int, Cells]]:
    return takewhile(lambda row: row[0] <= MAX_HEADER_LINE, book.rows(sheet))


def _count_filled(cells: Cells) -> int:
    return sum(cell.value not in (None, "") for cell in cells.values())


def _head(book: "Workbook", sheet: "Sheet") -> list[Row]:
    rows = []
    for line, cells in _first_rows(book, sheet):
        texts = {position: storable(str(cell.value)) for position, cell in cells.items() if cell.value is not None}
        rows.append(Row([texts.get(position, "") for position in range(max(texts, default=-1) + 1)], line))
    return rows


def _refuse_merged_cells(xml: IO[bytes], is_required: Mapping[int, bool], header_line: int) -> None:
    """Refuses cells that are merged across records, since only the first row has the value.

    We cannot fill the others in: a date may be meant for each row, but an amount for all of them together.
    """
    from openpyxl.utils import range_boundaries

    carried = b""
    while block := xml.read(_BLOCK_SIZE):  # they are listed after the rows, which a search passes faster than a parser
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


class XlsxStream(RecordStream):
    def __init__(self, binary: BinaryIO, layout: Layout, place: Mapping[str, int]) -> None:
        self._line = place["line"]
        with _refusing_damage():
            book = _open(binary, layout.version)
            sheet = book.sheet(layout.sheet)
        from batchadmin.items.files.formats.xlsx_row_texts import RowTexts  # it needs openpyxl, which _open has found

        self._rows = book.stored_rows(sheet, self._line)
        if layout.version == 1:
            rules = FirstCellRules(layout)
        else:
            rules = CellRules(layout, partial(_uncalculated_rows, book, sheet, layout.start["line"]))
        self._texts = RowTexts(layout, book.values, rules)

    @property
    def place(self) -> dict[str, Any]:
        return {"line": self._line}

    def take(self, count: int) -> Records:
        rows: list[list[str]] = []
        records = Records(lambda index: tab_separated(rows[index]), rows=rows)
        length = 0
        with _refusing_damage():
            for line, cells in self._rows:
                self._line = line + 1
                row, fault = self._texts.read(cells, line)
                row_length = checked_length(row, line)  # before anything copies a long text that its cells share
                if fault:
                    records.faults[len(rows)] = fault
                elif is_empty(row):
                    continue
                rows.append(row)
                records.lines.append(line)
                length += row_length
                if len(rows) == count or length > MAX_BATCH_LENGTH:
                    break
        return records


def _uncalculated_rows(book: "Workbook", sheet: "Sheet", first_line: int) -> Iterator[Cells]:
    if book.asks_to_be_calculated():
        for _, cells in book.rows(sheet, first_line):
            yield cells
