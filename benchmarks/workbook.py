"""Writes the everyday file's columns as a spreadsheet saves them: shared strings, and typed dates and numbers.

openpyxl writes inline strings instead, which are read by other code and at another speed.
"""

from datetime import date
from io import BytesIO
from pathlib import Path
from xml.sax.saxutils import escape
from zipfile import ZIP_DEFLATED, ZipFile

from openpyxl import Workbook

from benchmarks.inputs import EVERYDAY_HEADER, unused_values
from benchmarks.records import Receipts

_DAY_ZERO = date(1899, 12, 30)
_DATE_STYLE = 1
_AMOUNT_STYLE = 2
_SHEET = "xl/worksheets/sheet1.xml"
_STRINGS = "xl/sharedStrings.xml"
_PROLOG = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
_NAMESPACE = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
_STRINGS_CONTENT_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
_STRINGS_RELATIONSHIP = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/sharedStrings"


class _SharedStrings:
    def __init__(self) -> None:
        self._indexes: dict[str, int] = {}

    def cell(self, reference: str, text: str) -> str:
        if not text:
            return ""
        index = self._indexes.setdefault(text, len(self._indexes))
        return f'<c r="{reference}" t="s"><v>{index}</v></c>'

    def xml(self) -> str:
        items = "".join(f"<si><t>{escape(text)}</t></si>" for text in self._indexes)
        return f'{_PROLOG}<sst {_NAMESPACE} uniqueCount="{len(self._indexes)}">{items}</sst>'


def write_workbook(path: Path, receipts: Receipts) -> None:
    strings = _SharedStrings()
    sheet = _sheet_xml(receipts, strings)
    with ZipFile(_styled_workbook()) as styled, ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for name in styled.namelist():
            if name not in (_SHEET, _STRINGS):
                archive.writestr(name, _with_strings_declared(name, styled.read(name).decode()))
        archive.writestr(_SHEET, sheet)
        archive.writestr(_STRINGS, strings.xml())


def _styled_workbook() -> BytesIO:
    """It supplies all the other parts. Styles are numbered in the order of their first use."""
    workbook = Workbook()
    sheet = workbook.worksheets[0]
    sheet.cell(1, _DATE_STYLE, 0).number_format = "dd/mm/yyyy"
    sheet.cell(1, _AMOUNT_STYLE, 0).number_format = "#,##0.00"
    saved = BytesIO()
    workbook.save(saved)
    return saved


def _with_strings_declared(name: str, xml: str) -> str:
    if "sharedStrings" in xml:  # it must not be declared twice
        return xml
    if name == "[Content_Types].xml":
        override = f'<Override PartName="/{_STRINGS}" ContentType="{_STRINGS_CONTENT_TYPE}"/>'
        return xml.replace("</Types>", f"{override}</Types>")
    if name == "xl/_rels/workbook.xml.rels":
        relationship = f'<Relationship Id="strings" Type="{_STRINGS_RELATIONSHIP}" Target="sharedStrings.xml"/>'
        return xml.replace("</Relationships>", f"{relationship}</Relationships>")
    return xml


def _sheet_xml(receipts: Receipts, strings: _SharedStrings) -> str:
    header = [strings.cell(f"{column}1", name) for column, name in zip("ABCDEFGH", EVERYDAY_HEADER, strict=True)]
    rows = [_row_xml(1, header)]
    for number, receipt in enumerate(receipts):
        line = number + 2
        till, cashier = unused_values(number)
        serial = (date.fromisoformat(receipt.issued_on) - _DAY_ZERO).days
        cells = [
            strings.cell(f"A{line}", receipt.receipt_id),
            strings.cell(f"B{line}", receipt.store),
            strings.cell(f"C{line}", till),
            f'<c r="D{line}" s="{_DATE_STYLE}"><v>{serial}</v></c>',
            # Excel writes 17 digits, so 8.11 is saved as 8.1099999999999994.
            f'<c r="E{line}" s="{_AMOUNT_STYLE}"><v>{float(receipt.amount):.17g}</v></c>',
            strings.cell(f"F{line}", receipt.currency),
            strings.cell(f"G{line}", cashier),
            strings.cell(f"H{line}", receipt.note),
        ]
        rows.append(_row_xml(line, cells))
    dimension = f'<dimension ref="A1:H{len(rows)}"/>'
    return f"{_PROLOG}<worksheet {_NAMESPACE}>{dimension}<sheetData>{''.join(rows)}</sheetData></worksheet>"


def _row_xml(line: int, cells: list[str]) -> str:
    return f'<row r="{line}" spans="1:8">{"".join(cells)}</row>'
