"""The sheets of a workbook, and their rows. Import it only once a file is known to be one: it needs openpyxl.

It uses the parts of `load_workbook` one by one, because that function gives either a cell's formula or its result but
never both, damages escapes in shared text, holds every style in memory, and is slow.
"""

import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from typing import IO, Any, BinaryIO

from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils import column_index_from_string
from openpyxl.xml.constants import ARC_STYLE, SHARED_STRINGS
from openpyxl.xml.functions import fromstring

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.formats import xlsx_limits as limits
from batchadmin.items.files.formats.xlsx_cells import Cells
from batchadmin.items.files.formats.xlsx_number_formats import GENERAL
from batchadmin.items.files.formats.xlsx_sheet_xml import stored_rows
from batchadmin.items.files.formats.xlsx_text import unescaped
from batchadmin.items.files.formats.xlsx_usual_rows import StoredCell
from batchadmin.items.files.formats.xlsx_values import CellValues
from batchadmin.items.files.formats.xlsx_xml import MAIN, elements, items_of_list, text_of
from batchadmin.items.files.records import MAX_COLUMNS

_LETTERS = itemgetter(0)  # of a stored cell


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
        self._contents_part = reader.parser.workbook_part_name
        self._positions_of = lru_cache(maxsize=32)(_positions_of)  # most rows fill the same columns as some other
        self._parts = set(self._archive.namelist())
        self.sheets = [
            Sheet(sheet.name, sheet.state == "visible", link.target)
            for sheet, link in reader.parser.find_sheets()
            if link.target in self._parts and "chartsheet" not in link.Type
        ]
        limits.check_size_of_sheets([self._archive.getinfo(sheet.part) for sheet in self.sheets])
        shared = reader.package.find(SHARED_STRINGS)
        self.values = CellValues(
            self._read_shared_text(shared.PartName[1:]) if shared else [],
            self._read_number_formats(),
            reader.wb.epoch,
            undoes_escapes=not self._has_first_rules,
        )

    def sheet(self, title: str) -> Sheet:
        return next(sheet for sheet in self.sheets if sheet.title == title)

    def check(self, sheet: Sheet) -> None:
        self._archive.check(sheet.part, limits.SHEET)

    def xml_of(self, sheet: Sheet) -> IO[bytes]:
        return self._archive.open(sheet.part)

    def asks_to_be_calculated(self) -> bool:
        """openpyxl's own answer is yes for a workbook that does not say."""
        settings = fromstring(self._archive.read(self._contents_part)).find(f"{MAIN}calcPr")
        return settings is not None and settings.get("fullCalcOnLoad") in ("1", "true")

    def rows(self, sheet: Sheet, first_line: int = 1) -> Iterator[tuple[int, Cells]]:
        """Each row that the sheet stores, with its number."""
        for line, row in self.stored_rows(sheet, first_line):
            yield line, self.values.cells(row, line)

    def stored_rows(self, sheet: Sheet, first_line: int) -> Iterator[tuple[int, dict[int, StoredCell]]]:
        """The same rows, with their cells as they are stored."""
        last_line = first_line - 1  # the highest so far, since the first rules pass over rows that are out of order
        previous = 0
        with self.xml_of(sheet) as source:
            for number, cells in stored_rows(source):
                line = previous + 1 if number is None else _row_number(number)
                if line > limits.MAX_ROWS:
                    raise UnreadableInput(
                        f"The sheet has more than {limits.MAX_ROWS:,} rows, which is more than a spreadsheet holds; "
                        "check that this is the right file."
                    )
                if line <= previous:
                    self._refuse_disorder(f"Row {line:,} is")
                previous = line
                if line > last_line:
                    last_line = line
                    yield line, self._by_position(cells, line)

    def _by_position(self, cells: list[StoredCell], line: int) -> dict[int, StoredCell]:
        positions, are_in_order = self._positions_of(tuple(map(_LETTERS, cells)))
        row = dict(zip(positions, cells, strict=True))
        if not are_in_order:
            self._refuse_disorder(f"The cells of row {line:,} are")
            return {position: row[position] for position in sorted(row) if position <= positions[-1]}
        if positions and positions[-1] >= MAX_COLUMNS and not self._has_first_rules:
            raise limits.over_the_limit(f"Row {line:,} has more than {MAX_COLUMNS:,} columns")
        return row

    def _refuse_disorder(self, what: str) -> None:
        """Under the first rules, what is out of order is passed over."""
        if not self._has_first_rules:
            raise UnreadableInput(f"{what} stored twice or out of order; open the workbook and save it again.")

    def _read_shared_text(self, part: str) -> list[str]:
        if self._archive.getinfo(part).file_size > limits.MAX_REST_SIZE:  # it may be stored among the sheets
            raise ValueError("its shared text is not where it belongs")
        with self._open_checked(part, limits.SHARED_TEXT) as source:
            texts = map(text_of, items_of_list(source, f"{MAIN}sst", f"{MAIN}si"))
            if self._has_first_rules:
                return [text.replace("x005F_", "") for text in texts]
            return list(map(unescaped, texts))

    def _read_number_formats(self) -> list[str]:
        """The number format of each style."""
        if ARC_STYLE not in self._parts:
            return []
        codes = dict(BUILTIN_FORMATS)
        format_ids = []
        with self._open_checked(ARC_STYLE, limits.STYLES) as source:
            for element in elements(source):
                if element.tag == f"{MAIN}numFmts":
                    codes |= {int(each.get("numFmtId")): each.get("formatCode") for each in element}
                elif element.tag == f"{MAIN}cellXfs":
                    format_ids = [int(each.get("numFmtId", 0)) for each in element.iterfind(f"{MAIN}xf")]
                if element.tag not in (f"{MAIN}numFmt", f"{MAIN}xf"):  # those are read with their parents
                    element.clear()
        return [codes.get(format_id, GENERAL) for format_id in format_ids]

    def _open_checked(self, part: str, part_limits: limits.PartLimits) -> IO[bytes]:
        self._archive.check(part, part_limits)
        return self._archive.open(part)


def _row_number(text: str) -> int:
    number = float(text)  # some programs write 2.0
    if not number.is_integer():
        raise ValueError(f"{text} is not a valid row number")
    return int(number)


def _positions_of(columns: tuple[str, ...]) -> tuple[list[int], bool]:
    """The positions for the column letters of a row's cells, and whether they are in order.

    A cell without letters follows the one before it.
    """
    positions = []
    position = -1
    for letters in columns:
        position = column_index_from_string(letters) - 1 if letters else position + 1
        positions.append(position)
    return positions, positions == sorted(set(positions))
