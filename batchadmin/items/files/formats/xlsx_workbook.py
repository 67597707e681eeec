"""The sheets, rows and cells of a workbook. Only this module needs openpyxl.

It uses the parts of `load_workbook` one by one, because that function gives either a cell's formula or its result but
never both, damages escapes in shared text, and holds every style in memory.
"""

import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any, BinaryIO

from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.worksheet._reader import WorkSheetParser
from openpyxl.xml.constants import ARC_STYLE, SHARED_STRINGS
from openpyxl.xml.functions import fromstring, iterparse

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.formats import xlsx_limits as limits
from batchadmin.items.files.formats.xlsx_cells import Cell, Cells
from batchadmin.items.files.formats.xlsx_number_formats import GENERAL
from batchadmin.items.files.formats.xlsx_text import unescaped
from batchadmin.items.files.records import checked_length

_MAIN = f"{{{limits.NAMESPACE}}}"


@dataclass(frozen=True)
class Sheet:
    title: str
    is_visible: bool
    part: str


class _Archive(zipfile.ZipFile):
    """openpyxl finds the parts that list a workbook's contents by itself, so they are checked as it reads them."""

    checks_limits = False

    def check(self, name: Any, part_limits: limits.PartLimits) -> None:
        if self.checks_limits:
            with self.open(name) as source:
                limits.check_part(source, part_limits)

    def read(self, name: Any, pwd: bytes | None = None) -> bytes:
        self.check(name, limits.CONTENTS)
        with self.open(name) as source:
            return source.read(self.getinfo(name).file_size)  # without a size, zipfile would unpack past it


class Workbook:
    """`version` is that of the layout. A file that has been pinned is not held to the limits again."""

    def __init__(self, binary: BinaryIO, version: int, *, checks_limits: bool = False) -> None:
        self._has_first_rules = version == 1
        self._archive = _Archive(binary)
        self._archive.checks_limits = checks_limits
        limits.check_sizes(self._archive)
        reader: Any = ExcelReader(binary, read_only=True, keep_links=False)
        reader.archive = self._archive
        reader.read_manifest()
        reader.read_workbook()
        self._epoch = reader.wb.epoch
        self._contents_part = reader.parser.workbook_part_name
        self._parts = set(self._archive.namelist())
        self.sheets = [
            Sheet(sheet.name, sheet.state == "visible", link.target)
            for sheet, link in reader.parser.find_sheets()
            if link.target in self._parts and "chartsheet" not in link.Type
        ]
        limits.check_size_of_sheets([self._archive.getinfo(sheet.part) for sheet in self.sheets])
        shared = reader.package.find(SHARED_STRINGS)
        self._shared_text = list(self._read_shared_text(shared.PartName[1:])) if shared else []
        self._number_formats = dict(enumerate(self._read_number_formats()))
        self._date_styles = {style for style, code in self._number_formats.items() if is_date_format(code)}
        self._duration_styles = {style for style, code in self._number_formats.items() if is_timedelta_format(code)}

    def sheet(self, title: str) -> Sheet:
        return next(sheet for sheet in self.sheets if sheet.title == title)

    def check(self, sheet: Sheet) -> None:
        self._archive.check(sheet.part, limits.SHEET)

    def xml_of(self, sheet: Sheet) -> IO[bytes]:
        return self._archive.open(sheet.part)

    def asks_to_be_calculated(self) -> bool:
        """openpyxl's own answer is yes for a workbook that does not say."""
        settings = fromstring(self._archive.read(self._contents_part)).find(f"{_MAIN}calcPr")
        return settings is not None and settings.get("fullCalcOnLoad") in ("1", "true")

    def rows(self, sheet: Sheet, first_line: int = 1) -> Iterator[tuple[int, Cells]]:
        """Each row that the sheet stores, with its number."""
        last_line = first_line - 1
        previous = 0
        for line, cells in self._stored_rows(sheet):
            if line > limits.MAX_ROWS:
                raise UnreadableInput(f"The sheet has more than {limits.MAX_ROWS:,} rows, which no spreadsheet can.")
            if line <= previous:
                self._refuse_disorder(f"Row {line:,} is")
            previous = line
            if line > last_line:
                last_line = line
                yield line, cells

    def _stored_rows(self, sheet: Sheet) -> Iterator[tuple[int, Cells]]:
        with self.xml_of(sheet) as source:
            parser: Any = WorkSheetParser(
                source,
                self._shared_text,
                data_only=True,
                epoch=self._epoch,
                date_formats=self._date_styles,
                timedelta_formats=self._duration_styles,
            )
            for _, element in iterparse(source):
                if element.tag == f"{_MAIN}sheetData":
                    return
                if element.tag == f"{_MAIN}row":
                    line, parsed = parser.parse_row(element)
                    parser.row_dimensions.clear()  # or it would keep the height of every row
                    yield line, self._cells(line, element, parsed)
                    element.clear()

    def _cells(self, line: int, row: Any, parsed: list[dict[str, Any]]) -> Cells:
        # Cells can share one long text, so the row is measured before any text is copied.
        checked_length([each["value"] for each in parsed if isinstance(each["value"], str)], line)
        cells: Cells = {}
        previous = 0
        for element, each in zip(row, parsed, strict=True):
            column = each["column"]
            if column <= previous:
                self._refuse_disorder(f"The cells of row {line:,} are")
            previous = column
            if column > limits.MAX_COLUMNS and not self._has_first_rules:
                raise limits.over_the_limit(f"Row {line:,} has more than {limits.MAX_COLUMNS:,} columns")
            if column <= parsed[-1]["column"]:
                cells[column - 1] = self._cell(element, each)
        return cells

    def _cell(self, element: Any, parsed: dict[str, Any]) -> Cell:
        value = parsed["value"]
        if isinstance(value, str) and not self._has_first_rules:
            value = unescaped(value)
        is_formula = element.find(f"{_MAIN}f") is not None
        return Cell(
            value,
            parsed["data_type"],
            self._number_formats.get(parsed["style_id"], GENERAL),
            is_formula,
            element.findtext(f"{_MAIN}v") if is_formula else None,
        )

    def _refuse_disorder(self, what: str) -> None:
        """Under the first rules, what is out of order is passed over."""
        if not self._has_first_rules:
            raise UnreadableInput(f"{what} stored twice or out of order; open the workbook and save it again.")

    def _read_shared_text(self, part: str) -> Iterator[str]:
        if self._archive.getinfo(part).file_size > limits.MAX_REST_SIZE:  # it may be stored among the sheets
            raise ValueError("its shared text is not where it belongs")
        for element in self._elements(part, limits.SHARED_TEXT):
            if element.tag == f"{_MAIN}si":
                parsed: Any = Text.from_tree(element)
                element.clear()
                yield parsed.content.replace("x005F_", "") if self._has_first_rules else parsed.content

    def _read_number_formats(self) -> list[str]:
        """That of each style."""
        if ARC_STYLE not in self._parts:
            return []
        codes = dict(BUILTIN_FORMATS)
        format_ids = []
        for element in self._elements(ARC_STYLE, limits.STYLES):
            if element.tag == f"{_MAIN}numFmts":
                codes |= {int(each.get("numFmtId")): each.get("formatCode") for each in element}
            elif element.tag == f"{_MAIN}cellXfs":
                format_ids = [int(each.get("numFmtId", 0)) for each in element.iterfind(f"{_MAIN}xf")]
            if element.tag not in (f"{_MAIN}numFmt", f"{_MAIN}xf"):  # those are read with their parents
                element.clear()
        return [codes.get(format_id, GENERAL) for format_id in format_ids]

    def _elements(self, part: str, part_limits: limits.PartLimits) -> Iterator[Any]:
        self._archive.check(part, part_limits)
        with self._archive.open(part) as source:
            for _, element in iterparse(source):
                yield element
