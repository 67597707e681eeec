"""Our reading of a sheet's XML is held to openpyxl's, and the shortcuts for usual cells are held to the rules."""

import random
import re
import tracemalloc
import zipfile
from io import BytesIO

import pytest
from openpyxl import load_workbook

from batchadmin import UnreadableInput
from batchadmin.items.files.formats import xlsx_limits, xlsx_sheet_xml
from batchadmin.items.files.formats.xlsx_cells import CellRules
from batchadmin.items.files.formats.xlsx_format import XLSX
from batchadmin.items.files.formats.xlsx_workbook import Workbook
from batchadmin.items.files.layout import Layout
from tests.items.workbooks import MAIN, number, row, text, write_workbook

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:openpyxl")

SHEET = "xl/worksheets/sheet1.xml"
COLUMNS = "ABCDEF"
FORMATS = ["0.00", "dd/mm/yyyy", "[h]:mm:ss", "hh:mm", "@", "000", '"USD "@', '0.00 "USD"']
NUMBERS = [
    *["0", "-0.0", "1", "59", "61", "-3", "0.5", "45000", "45000.75", "8.1099999999999994", "1E3", "2.5e-7", "7.0"],
    *["0.09999999999999432", "123456789012", "1234567890123.456", "99999999", "1000000000000000"],
]
USUAL_TEXTS = [
    "<t>plain</t>",
    "<t></t>",
    '<t xml:space="preserve"> é\n😀 > </t>',
    "<t>&lt;c r=&quot;A1&quot;/&gt; &amp;lt; &apos;</t>",
]
OTHER_TEXTS = [
    "<t/>",
    "<t>a\r\nb&#13;&#x41;</t>",
    "<t><![CDATA[</row><row>]]></t>",
    '<r><t>ri</t></r><r><rPr><b/><sz val="9"/></rPr><t>ch</t></r>',
    '<t>東京</t><rPh sb="0" eb="2"><t>トウキョウ</t></rPh><phoneticPr fontId="1"/>',
]
SHARED_TEXTS = USUAL_TEXTS + OTHER_TEXTS
FORMULAS = ["<f>A1&amp;B1&lt;2</f>", '<f t="shared" si="0"/>', '<f t="array" ref="A1:A9">A1>2</f>', "<f />"]


def random_cell(rng, reference, *, is_usual):
    texts = USUAL_TEXTS if is_usual else SHARED_TEXTS
    data_type, content = rng.choice(
        [
            *[(data_type, f"<v>{rng.choice(NUMBERS)}</v>") for data_type in ("", "", "", "n")],
            ("s", f"<v>{rng.randrange(len(SHARED_TEXTS))}</v>"),
            ("inlineStr", f"<is>{rng.choice(texts)}</is>"),
            ("str", rng.choice(["<v>a &amp; b</v>", "<v>0</v>", "<v></v>"])),
            ("b", f"<v>{rng.randrange(2)}</v>"),
            ("e", "<v>#N/A</v>"),
            ("d", f"<v>{rng.choice(['2026-02-01', '2026-02-01T10:30:00Z', '10:30:00'])}</v>"),
            (rng.choice(["", "s", "str", "inlineStr"]), rng.choice(["", "<v/>", "<v />"])),
        ]
    )
    if data_type != "inlineStr" and rng.random() < 0.2:
        content = rng.choice(FORMULAS) + content
    attributes = []
    if rng.random() < 0.6:
        attributes.append(f' s="{rng.randint(0, len(FORMATS))}"')
    if data_type:
        attributes.append(f' t="{data_type}"')
    rng.shuffle(attributes)
    if reference:
        attributes.insert(0 if is_usual else rng.randrange(3), f' r="{reference}"')
    return f"<c{''.join(attributes)}>{content}</c>" if content else f"<c{''.join(attributes)}/>"


def random_rows(rng, count, usual_count):
    line = 0
    for index in range(count):
        is_usual = index < usual_count
        has_references = rng.random() < 0.8
        line += rng.choice([1, 1, 3]) if has_references else 1
        references = [f"{column}{line}" if has_references else "" for column in COLUMNS if rng.random() < 0.9]
        cells = "".join(random_cell(rng, reference, is_usual=is_usual) for reference in references)
        attributes = (f' r="{line}"' if has_references else "") + rng.choice(["", ' spans="1:6" hidden="1"'])
        if not is_usual:
            yield rng.choice(["", "\n\t", f"<!-- {row(number(1))} -->"])
        yield f"<row{attributes}>{cells}</row>"


def random_workbook(path, seed, count, usual_count):
    rows = random_rows(random.Random(seed), count, usual_count)
    strings = [f"<si>{each}</si>" for each in SHARED_TEXTS]
    return write_workbook(path, rows, strings=strings, formats=FORMATS)


def rewritten(path, part, change):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    parts[part] = change(parts[part].decode())
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def with_prefixes(xml):
    xml = re.sub(r"<(/?)(?=[a-z])", r"<\1x:", xml)
    return xml.replace("xmlns=", "xmlns:x=")


def in_encoding(name):
    return lambda xml: f'<?xml version="1.0" encoding="{name}"?>{xml}'.encode(name, "xmlcharrefreplace")


CHANGES = {
    "none": (SHEET, str),
    "prefixes": (SHEET, with_prefixes),
    "prefixes-in-shared-text": ("xl/sharedStrings.xml", with_prefixes),
    "1904": ("xl/workbook.xml", lambda xml: xml.replace("<workbookPr/>", '<workbookPr date1904="1"/>')),
    "byte-order-mark": (SHEET, lambda xml: xml.encode("utf-8-sig")),
    "byte-order-mark-in-shared-text": ("xl/sharedStrings.xml", lambda xml: xml.encode("utf-8-sig")),
    "utf-16": (SHEET, in_encoding("utf-16")),
    "latin-1": (SHEET, in_encoding("iso-8859-1")),
    "rows-in-a-comment": (SHEET, lambda xml: f"<!-- <sheetData>{row(number(1))} -->{xml}"),
}


def our_cells(path):
    with path.open("rb") as file:
        book = Workbook(file, 2, checks_limits=True)
        book.check(book.sheets[0])
        return {
            (line, position + 1): cell for line, cells in book.rows(book.sheets[0]) for position, cell in cells.items()
        }


def cells_of_openpyxl(path, *, data_only):
    sheet = load_workbook(BytesIO(path.read_bytes()), read_only=True, data_only=data_only).worksheets[0]
    return {(cell.row, cell.column): cell for cells in sheet.iter_rows() for cell in cells if hasattr(cell, "row")}


@pytest.mark.parametrize("usual_count", [0, 70, 100])
@pytest.mark.parametrize("change", CHANGES)
def test_cells_are_those_that_openpyxl_gives(tmp_path, monkeypatch, change, usual_count):
    monkeypatch.setattr(xlsx_sheet_xml, "_BLOCK_SIZE", 500)  # so that blocks end in every kind of place
    path = random_workbook(tmp_path / "book.xlsx", f"{change} {usual_count}", 100, usual_count)
    rewritten(path, *CHANGES[change])
    ours = our_cells(path)

    def described(cells):
        return {place: (repr(cell.value), cell.data_type, cell.number_format) for place, cell in cells.items()}

    assert described(ours) == described(cells_of_openpyxl(path, data_only=True))
    formulas = {place for place, cell in cells_of_openpyxl(path, data_only=False).items() if cell.data_type == "f"}
    assert {place for place, cell in ours.items() if cell.is_formula} == formulas


def test_usual_rows_need_no_xml_parser_and_give_what_it_gives():
    rows = "".join(random_rows(random.Random(1), 1000, 1000))
    parsed = list(xlsx_sheet_xml.parsed_rows(BytesIO(f"<sheetData {MAIN}>{rows}</sheetData>".encode())))
    assert xlsx_sheet_xml.take_usual_rows(rows) == (parsed, "")


def layout_of(kinds, decimal_mark="."):
    return Layout(
        format="xlsx",
        version=2,
        header=list(COLUMNS[: len(kinds)]),
        positions={name: position for position, name in enumerate(COLUMNS[: len(kinds)])},
        start={"line": 1},
        sheet="Data",
        kinds=kinds,
        decimal_mark=decimal_mark,
    )


@pytest.mark.parametrize("decimal_mark", [".", ",", None])
def test_shortcuts_give_what_the_rules_give(tmp_path, monkeypatch, decimal_mark):
    path = random_workbook(tmp_path / "book.xlsx", decimal_mark or "", 2000, 2000)
    layout = layout_of(["amount", "text", "number", ""], decimal_mark)

    def read():
        with path.open("rb") as file:
            records = XLSX.stream(file, layout, layout.start).take(2000)
        return records.rows, records.lines, records.faults

    with_shortcuts = read()
    monkeypatch.setattr(CellRules, "leaves_alone", lambda *arguments: False)
    assert with_shortcuts == read()


@pytest.mark.parametrize("between", ["", "<!-- -->"])
def test_memory_does_not_grow_with_the_rows(between):
    def peak(count):
        source = BytesIO(f"<sheet {MAIN}><sheetData>{(row(number(1)) + between) * count}</sheetData></sheet>".encode())
        tracemalloc.start()
        try:
            assert sum(1 for _ in xlsx_sheet_xml.stored_rows(source)) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(20_000) < peak(5000) + 300_000


def test_usual_rows_are_counted_exactly_and_must_be_well_formed():
    def check(rows):
        xlsx_limits.check_part(BytesIO(f"<sheetData {MAIN}>{rows}</sheetData>".encode()), xlsx_limits.SHEET)

    check(row() * xlsx_limits.MAX_ROWS)
    with pytest.raises(UnreadableInput, match="more than 1,048,576 rows"):
        check(row() * (xlsx_limits.MAX_ROWS + 1))
    with pytest.raises(Exception, match="not well-formed"):
        check(row(text("a")) + row(text("\0")) + row(text("b")))
