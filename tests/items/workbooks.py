"""Workbooks made from XML, for what openpyxl will not write."""

import zipfile
from xml.sax.saxutils import escape, quoteattr

MAIN = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
PACKAGE = "http://schemas.openxmlformats.org/package/2006"
LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"


def text(value, style=0):
    return f'<c t="inlineStr" s="{style}"><is><t>{escape(value)}</t></is></c>'


def shared(index):
    return f'<c t="s"><v>{index}</v></c>'


def number(value, style=0):
    return f'<c s="{style}"><v>{value}</v></c>'


def formula(result, style=0):
    return f'<c s="{style}"><f>A1*B1</f><v>{result}</v></c>'


def row(*cells):
    return f"<row>{''.join(cells)}</row>"


def write_workbook(path, rows, *, strings=(), formats=(), settings="", more_styles=(), prologue=""):
    """`rows`, `strings` and `more_styles` are pieces of XML. Style 1 has the first of `formats`."""
    codes = [f'<numFmt numFmtId="{at}" formatCode={quoteattr(code)}/>' for at, code in enumerate(formats, 164)]
    styles = [f'<xf numFmtId="{at}"/>' for at, _ in enumerate(formats, 164)]
    parts = {
        "[Content_Types].xml": [
            f'<Types xmlns="{PACKAGE}/content-types">',
            f'<Override PartName="/xl/workbook.xml" ContentType="{TYPE}.sheet.main+xml"/>',
            f'<Override PartName="/xl/sharedStrings.xml" ContentType="{TYPE}.sharedStrings+xml"/></Types>',
        ],
        "xl/workbook.xml": [
            f'<workbook {MAIN} xmlns:r="{LINKS}"><workbookPr/>',
            f'<sheets><sheet name="Data" sheetId="1" r:id="a"/></sheets>{settings}</workbook>',
        ],
        "xl/_rels/workbook.xml.rels": [
            f'<Relationships xmlns="{PACKAGE}/relationships">',
            f'<Relationship Id="a" Type="{LINKS}/worksheet" Target="worksheets/sheet1.xml"/></Relationships>',
        ],
        "xl/styles.xml": [
            f"<styleSheet {MAIN}><numFmts>{''.join(codes)}</numFmts><cellXfs><xf/>",
            *styles,
            *more_styles,
            "</cellXfs></styleSheet>",
        ],
        "xl/sharedStrings.xml": [f"<sst {MAIN}>", *strings, "</sst>"],
        "xl/worksheets/sheet1.xml": [f"{prologue}<worksheet {MAIN}><sheetData>", *rows, "</sheetData></worksheet>"],
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, pieces in parts.items():
            with archive.open(name, "w") as part:
                for piece in pieces:
                    part.write(piece.encode())
    return path
