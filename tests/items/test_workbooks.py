"""Workbooks, which follow the rules of CSV."""

import zipfile
from contextlib import nullcontext
from datetime import date, datetime
from decimal import Decimal

import pytest
from openpyxl import Workbook

from batchadmin import UnreadableInput, launch
from batchadmin.items.files.formats import xlsx_limits
from jobs.models import Receipt
from tests.items.test_csv_files import ROWS, load
from tests.items.test_other_formats import NAMES, rejects, stored
from tests.support import file_job, load_step

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.sqlite_only]

CELLS = [
    ["R1", "Zürich", date(2026, 2, 1), 1234.5, "CHF", None],
    ["R2", "York", datetime(2026, 2, 13), -7, "GBP", 'a, "b"'],
]


def workbook(tmp_path, adjust=lambda book: None, **sheets):
    book = Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    adjust(book)
    book.save(tmp_path / "book.xlsx")
    return (tmp_path / "book.xlsx").read_bytes()


TEXT_CELLS = [CELLS[0], ["R2", " York ", "13/02/2026", "-7,00", "GBP", 'a, "b"', " "]]


@pytest.mark.parametrize(
    "sheets",
    [
        {"Data": [NAMES, *CELLS]},
        {"Cover": [["Receipts"]], "Data": [["February"], [], [name.upper() for name in NAMES], CELLS[0], [], CELLS[1]]},
        {"Data": [NAMES, *TEXT_CELLS]},
        {"Data": [[None, *row] for row in (NAMES, *CELLS)]},
    ],
)
def test_a_workbook_loads_as_the_clean_csv_does(tmp_path, sheets):
    result = load(tmp_path, workbook(tmp_path, **sheets), chunk_size=1)
    assert (result.error, result.manifest.count, stored()) == (None, 2, ROWS)


def test_cells_that_cannot_be_trusted_are_rejected_and_a_restart_resumes_by_row(tmp_path):
    def row(key, amount=1, note=None):
        return [key, "York", date(2026, 1, 1), amount, "GBP", note]

    def pad(book):
        book["Data"]["A2"].number_format = "00000"

    rows = [row(7, 0.1 + 0.2), row("a", 1.234), row("b", note="#N/A"), row("c", note="=1+1"), row(10**17), row("d")]
    assert load(tmp_path, workbook(tmp_path, pad, Data=[NAMES, *rows]), chunk_size=1).status == "FAILED"
    assert launch("import_receipts", manifest_id="M", max_rejects=4).steps[1].read == 5
    assert [(each[0], each[3]) for each in stored()] == [("00007", Decimal("0.30")), ("d", 1)]
    causes = ["more than 2 decimal places", "the error #N/A", "no saved result", "keeps 15 digits"]
    assert [(line, cause in reason) for (line, reason), cause in zip(rejects(), causes, strict=True)] == [
        (line, True) for line in (3, 4, 5, 6)
    ]


def test_a_row_that_spills_past_the_header_or_shows_another_currency_is_rejected(tmp_path):
    def price(book):
        book["Data"]["D2"].number_format = book["Data"]["D3"].number_format = "[$£-809]#,##0.00"

    rows = [CELLS[0], [*CELLS[1][:5], "a_x000D_b"], ["R3", *CELLS[0][1:], 5], [None] * 7 + ["x"]]
    load(tmp_path, workbook(tmp_path, price, Data=[NAMES, *rows]), max_rejects=9)
    assert [line for line, _ in rejects()] == [2, 4, 5] and "not in the record's currency" in rejects()[0][1]
    assert Receipt.objects.get().note == "a\rb"


def test_two_sheets_of_records_need_a_choice(tmp_path):
    content = workbook(tmp_path, January=[NAMES, CELLS[0]], February=[CELLS[1]])
    with pytest.raises(UnreadableInput, match="'January', 'February'; to read 'January', add sheet=January, or"):
        load(tmp_path, content)
    assert (load(tmp_path, content, sheet="january").error, stored()) == (None, ROWS[:1])


def test_a_sheet_that_understates_its_size_is_read_whole(tmp_path):
    workbook(tmp_path, Data=[NAMES, *CELLS])
    with zipfile.ZipFile(tmp_path / "book.xlsx") as old, zipfile.ZipFile(tmp_path / "new.xlsx", "w") as new:
        assert b'ref="A1:F3"' in old.read("xl/worksheets/sheet1.xml")
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'ref="A1:F3"', b'ref="A1:F2"'))
    assert (load(tmp_path, (tmp_path / "new.xlsx").read_bytes()).error, stored()) == (None, ROWS)


def test_a_damaged_oversized_or_unexpected_workbook_is_refused(tmp_path, monkeypatch):
    content = workbook(tmp_path, Data=[NAMES, *CELLS])
    for damaged in (content[:-40], content[:10]):
        with pytest.raises(UnreadableInput, match="not a readable xlsx workbook"):
            load(tmp_path, damaged)
    with pytest.raises(UnreadableInput, match="is xlsx, and this job reads CSV"):
        load(tmp_path, content, file_job(load_step(Receipt)))
    monkeypatch.setattr(xlsx_limits, "MAX_SHEET_SIZE", 100)
    with pytest.raises(UnreadableInput, match="sheets unpack to more than"):
        load(tmp_path, content)


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    ("merged", "is_refused"), [("C3:C4", True), ("C3:D4", True), ("D3:D4", False), ("A1:C1", False)]
)
def test_a_value_merged_over_several_records_is_not_read_as_empty(tmp_path, merged, is_refused):
    book = Workbook()
    for row in [["May"], ["supplier", "amount", "paid_on", "unused"], ["A", 1, "2026-01-31", "x"], ["B", 2]]:
        book.active.append(row)
    book.active.merge_cells(merged)
    book.save(source := tmp_path / "a.xlsx")
    with pytest.raises(UnreadableInput, match=f"{merged} are merged") if is_refused else nullcontext():
        assert launch("import_payments", manifest_id="M", source=source).steps[0].written == 2
