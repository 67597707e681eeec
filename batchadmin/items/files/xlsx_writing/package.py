"""Packs rows of cells into an xlsx file, one row at a time. The same rows give the same bytes.

openpyxl's writer would stamp the file with the time, leave temporary files behind a killed worker, and refuse or
misread some text.
"""

import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any
from xml.sax.saxutils import escape

from batchadmin.errors import BatchError
from batchadmin.items.files.formats import xlsx_limits as limits
from batchadmin.items.files.formats.xlsx_number_formats import GENERAL
from batchadmin.items.files.formats.xlsx_text import escaped
from batchadmin.items.files.xlsx_writing.cells import TEXT, WrittenCell

Row = Sequence[WrittenCell | None]

_PROLOGUE = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
_PACKAGE = "http://schemas.openxmlformats.org/package/2006"
_LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"
_FIXED_PARTS = {
    "[Content_Types].xml": (
        f'<Types xmlns="{_PACKAGE}/content-types">'
        '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        '<Default Extension="xml" ContentType="application/xml"/>'
        f'<Override PartName="/xl/workbook.xml" ContentType="{_TYPE}.sheet.main+xml"/>'
        f'<Override PartName="/xl/worksheets/sheet1.xml" ContentType="{_TYPE}.worksheet+xml"/>'
        f'<Override PartName="/xl/styles.xml" ContentType="{_TYPE}.styles+xml"/>'
        "</Types>"
    ),
    "_rels/.rels": (
        f'<Relationships xmlns="{_PACKAGE}/relationships">'
        f'<Relationship Id="rId1" Type="{_LINKS}/officeDocument" Target="xl/workbook.xml"/>'
        "</Relationships>"
    ),
    "xl/workbook.xml": (
        f'<workbook xmlns="{limits.NAMESPACE}" xmlns:r="{_LINKS}">'
        "<workbookPr/><bookViews><workbookView/></bookViews>"
        '<sheets><sheet name="Sheet1" sheetId="1" r:id="rId1"/></sheets>'
        "</workbook>"
    ),
    "xl/_rels/workbook.xml.rels": (
        f'<Relationships xmlns="{_PACKAGE}/relationships">'
        f'<Relationship Id="rId1" Type="{_LINKS}/worksheet" Target="worksheets/sheet1.xml"/>'
        f'<Relationship Id="rId2" Type="{_LINKS}/styles" Target="styles.xml"/>'
        "</Relationships>"
    ),
}
_BUILT_IN_FORMATS = {GENERAL: 0, "@": 49}
_FIRST_OWN_FORMAT = 164
_HEADING_STYLE = 1  # style 0 is the default, and those of the number formats follow
_WIDEST_COLUMN = 60
_MARGIN = 2


class _Output:
    """zipfile only ever appends to a file that cannot seek."""

    def __init__(self, append: Callable[[bytes], object]) -> None:
        self._append = append

    def write(self, data: bytes) -> int:
        self._append(data)
        return len(data)

    def flush(self) -> None:
        pass


def write_workbook(read_rows: Callable[[], Iterable[Row]], append: Callable[[bytes], object]) -> None:
    """The first row has the headings. The rows are read twice, since what describes them comes before them."""
    widths: dict[int, int] = {}
    styles: dict[str, int] = {}  # by number format
    count = 0
    for row in read_rows():
        count += 1
        for position, cell in enumerate(row):
            if cell:
                widths[position] = max(widths.get(position, 0), cell.width)
                styles.setdefault(cell.number_format, _HEADING_STYLE + 1 + len(styles))

    output: Any = _Output(append)
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, xml in _FIXED_PARTS.items():
            _add_part(archive, name, [xml])
        _add_part(archive, "xl/styles.xml", [_styles_xml(list(styles))])
        _add_part(archive, "xl/worksheets/sheet1.xml", _sheet_xml(read_rows(), count, widths, styles))


def _add_part(archive: zipfile.ZipFile, name: str, pieces: Iterable[str]) -> None:
    with archive.open(name, "w") as part:  # which dates it 1980
        size = part.write(_PROLOGUE.encode())
        for piece in pieces:
            size += part.write(piece.encode())
            if size > limits.MAX_SHEET_SIZE:
                raise BatchError(
                    f"The sheet would unpack to more than {limits.MAX_SHEET_SIZE // 2**20:,} MiB, which is too large "
                    "to be read back; abandon this instance, and export fewer records at a time or use CsvWriter."
                )


def _styles_xml(number_formats: Sequence[str]) -> str:
    own = [code for code in number_formats if code not in _BUILT_IN_FORMATS]
    ids = _BUILT_IN_FORMATS | {code: _FIRST_OWN_FORMAT + index for index, code in enumerate(own)}
    declared = "".join(f'<numFmt numFmtId="{ids[code]}" formatCode="{code}"/>' for code in own)
    plain = 'fillId="0" borderId="0"'
    styles = [
        f'<xf numFmtId="0" fontId="0" {plain} xfId="0"/>',
        f'<xf numFmtId="{ids["@"]}" fontId="1" {plain} xfId="0" applyNumberFormat="1" applyFont="1"/>',
        *(f'<xf numFmtId="{ids[code]}" fontId="0" {plain} xfId="0" applyNumberFormat="1"/>' for code in number_formats),
    ]
    font = '<sz val="11"/><name val="Calibri"/>'
    return "".join(
        [
            f'<styleSheet xmlns="{limits.NAMESPACE}">',
            f'<numFmts count="{len(own)}">{declared}</numFmts>' if own else "",
            f'<fonts count="2"><font>{font}</font><font><b/>{font}</font></fonts>',
            '<fills count="2"><fill><patternFill patternType="none"/></fill>',
            '<fill><patternFill patternType="gray125"/></fill></fills>',
            '<borders count="1"><border><left/><right/><top/><bottom/><diagonal/></border></borders>',
            f'<cellStyleXfs count="1"><xf numFmtId="0" fontId="0" {plain}/></cellStyleXfs>',
            f'<cellXfs count="{len(styles)}">{"".join(styles)}</cellXfs>',
            '<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles>',
            "</styleSheet>",
        ]
    )


def _sheet_xml(rows: Iterable[Row], count: int, widths: Mapping[int, int], styles: Mapping[str, int]) -> Iterator[str]:
    letters = [_column_letters(position) for position in range(max(widths) + 1)]
    yield f'<worksheet xmlns="{limits.NAMESPACE}"><dimension ref="A1:{letters[-1]}{count}"/>'
    yield '<sheetViews><sheetView workbookViewId="0">'
    yield '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/></sheetView></sheetViews><cols>'
    for position, width in sorted(widths.items()):  # a number that does not fit its column is shown as ####
        shown = min(width, _WIDEST_COLUMN) + _MARGIN
        yield f'<col min="{position + 1}" max="{position + 1}" width="{shown}" customWidth="1"/>'
    yield "</cols><sheetData>"
    for line, row in enumerate(rows, 1):
        cells = [
            _cell_xml(cell, f"{letters[position]}{line}", _HEADING_STYLE if line == 1 else styles[cell.number_format])
            for position, cell in enumerate(row)
            if cell
        ]
        yield f'<row r="{line}">{"".join(cells)}</row>'
    yield "</sheetData></worksheet>"


def _cell_xml(cell: WrittenCell, reference: str, style: int) -> str:
    if cell.data_type == TEXT:
        text = escape(escaped(cell.content), {"\r": "&#13;"})  # XML would read a bare one as a line feed
        content = f'<is><t xml:space="preserve">{text}</t></is>'
    else:
        content = f"<v>{cell.content}</v>"
    return f'<c r="{reference}" s="{style}" t="{cell.data_type}">{content}</c>'


def _column_letters(position: int) -> str:
    """A for 0, Z for 25 and AA for 26."""
    before, last = divmod(position, 26)
    return (_column_letters(before - 1) if before else "") + chr(ord("A") + last)
