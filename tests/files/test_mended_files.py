"""A reject comes back from a spreadsheet with the values that it would have had in the supplier's file."""

import csv
import gzip
import io
import json
from datetime import date
from decimal import Decimal

import pytest
from django.db import models

from batchadmin import (
    Children,
    ChunkStep,
    ControlRecord,
    FileReader,
    FixedWidthReader,
    InvalidJobParameters,
    ModelWriter,
    UnreadableInput,
    launch,
    register,
)
from tests.files.support import workbook_of
from tests.mending import Spreadsheet
from tests.shop.models import Order, OrderLine
from tests.support import file_job

pytestmark = pytest.mark.django_db(transaction=True)


class RoundTrip:
    def __init__(self, make_model, folder):
        self.folder = folder
        self.model = make_model(
            code=models.CharField(max_length=30, unique=True),
            amount=models.DecimalField(max_digits=9, decimal_places=2),
            day=models.DateField(null=True, blank=True),
            note=models.TextField(blank=True, default="none given"),
        )

    def load(self, content, reader=FileReader, declared=None, **options):
        step = ChunkStep(
            "load", reader=reader(self.model, **declared or {}), writer=ModelWriter(self.model, key="code")
        )
        return self.load_with(step, content, **options)

    def load_with(self, step, content, **options):
        self.job = register(file_job(step))
        (source := self.folder / "source").write_bytes(content if isinstance(content, bytes) else content.encode())
        self.instance = launch(self.job, manifest_id="M", source=source, max_rejects=9, **options).instance
        return Spreadsheet.of(self.instance)

    def mend(self, content, **options):
        (source := self.folder / "mended").write_bytes(content if isinstance(content, bytes) else content.content)
        return launch(self.job, manifest_id="N", source=source, mends="M", **options).steps[0]

    def row(self, code):
        return self.model.objects.values_list("amount", "day", "note").get(code=code)


@pytest.fixture
def trip(make_model, tmp_path):
    return RoundTrip(make_model, tmp_path)


GERMAN = (
    "Zahlungen\nRef;Filiale;Betrag;Tag;note\n"
    "a;1;1.234,50;31/01/2026;gut\n"
    '="007";0012;x;01/02/2026;"=1+1\nMüller"\n'
    "c;1;5,00;02/02/2026;\n"
)


def load_german(trip):
    return trip.load(GERMAN.encode("cp1252"), declared={"encoding": "cp1252"}, columns="code=Ref;amount=#3;day=Tag")


def test_the_suppliers_columns_are_text_and_are_read_back_in_the_suppliers_way(trip):
    sheet = load_german(trip)
    assert sheet.headings[1:] == ["Why it was rejected", "Ref", "Filiale", "Betrag", "Tag", "note"]
    assert sheet.values(2) == [["007", "0012", "x", "01/02/2026", "=1+1\nMüller"]]
    assert {(cell.data_type, cell.number_format) for cell in sheet.sheet[2]} == {("s", "@")}
    sheet.sheet["G2"].data_type = "s"
    trip.mend(sheet.type(2, {"Betrag": "1.500"}))
    assert trip.row("007") == (1500, date(2026, 2, 1), "=1+1\nMüller")


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_it_may_be_saved_as_csv_with_a_title_and_other_letter_case(trip, separator):
    rows = load_german(trip).type(2, {"Betrag": "2,5"}).rows
    path = trip.folder / "saved.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(
            [["Mended"], [], [cell.upper() for cell in rows[0]], rows[1], []]
        )
    trip.mend(path.read_bytes())
    assert trip.row("007") == (Decimal("2.50"), date(2026, 2, 1), "=1+1\nMüller")


def test_moved_columns_and_other_reading_options_are_refused(trip):
    sheet = load_german(trip).type(2, {"Betrag": "1"})
    with pytest.raises(InvalidJobParameters, match="leave out 'Implied decimals'"):
        trip.mend(sheet, implied_decimals="2")
    with pytest.raises(InvalidJobParameters, match="date_order"):
        trip.mend(sheet, date_order="mdy")
    sheet.sheet.delete_cols(4)
    with pytest.raises(UnreadableInput, match="Column 4 has the heading 'Betrag', but had the heading 'Filiale'"):
        trip.mend(sheet)


def test_a_doubt_that_the_import_did_not_settle_is_asked_about(trip):
    sheet = trip.load("code,amount,day\na,1.00,2026-01-31\nb,2.00,soon\n").type(2, {"day": "01/02/2026"})
    with pytest.raises(UnreadableInput, match="date_order"):
        trip.mend(sheet)
    trip.mend(sheet, date_order="mdy")
    assert trip.row("b")[1] == date(2026, 1, 2)


@pytest.mark.parametrize(
    ("content", "options", "typed"),
    [
        ("code,amount,side\na,1,C\nb,x,D\n", {"signs": "D=-;C=+"}, {"amount": "2.50"}),
        ("code,amount\na,1 Cr\nb,x\n", {"signs": "Dr=-;Cr=+"}, {"amount": "2.50 Dr"}),
        ("code,In,Out\na,1.00,\nb,,x\n", {"columns": "amount=In - Out"}, {"Out": "2.50"}),
        (
            "code,amount,day\na,100,NULL\nb,x,NULL\n",
            {"implied_decimals": "2", "null_marker": "NULL"},
            {"amount": "-250"},
        ),
        ("a,1.00\nb,x\n", {"header_line": 0, "columns": "code=#1;amount=#2"}, {"Column 2": "-2.50"}),
        (gzip.compress(b"code,amount\na,1.00\nb,x\n", mtime=0), {}, {"amount": -2.5}),
    ],
)
def test_the_options_of_the_import_hold_for_its_mended_rejects(trip, content, options, typed):
    trip.mend(trip.load(content, **options).type(2, typed))
    assert trip.row("b")[:2] == (Decimal("-2.50"), None)


def test_a_row_whose_values_slipped_is_rejected_until_its_note_is_deleted(trip):
    good = "".join(f"g{number},1.00,,\n" for number in range(3))
    sheet = trip.load(f"code,amount,note,other\n{good}short,5\nwide,1,234.50,a,b\nplain,x,,\n")
    assert [row[6:] for row in sheet.rows[1:]] == [
        ["Check this row, then delete this note", ""],
        ["b", "Check this row, then delete this note"],
        ["", ""],
    ]
    step = trip.mend(sheet.type(6, {"amount": "1"}))
    assert (step.written, step.rejected) == (1, 2)

    again = Spreadsheet.of(trip.instance)
    assert again.rows[2][2:] == sheet.rows[2][2:]
    source = again.clear_the_margin().type(5, {"amount": "1234.50", "note": "a"}).save(trip.folder / "again.xlsx")
    assert launch(trip.job, manifest_id="O", source=source, mends="M").steps[0].written == 2
    assert trip.row("wide") == (Decimal("1234.50"), None, "a")


def test_a_workbooks_untrusted_cell_is_not_loaded_unseen(trip):
    rows = [["code", "amount", "note"], ["a", 1, ""], [12345678901234567, 2, ""], ["c", "x", 'a\tb\n"c"']]
    sheet = trip.load(workbook_of(rows))
    step = trip.mend(sheet.type(3, {"amount": 3}))
    assert (step.written, step.rejected, trip.row("c")[2]) == (1, 1, 'a\tb\n"c"')


def test_a_value_that_no_cell_can_hold_is_not_dropped_unseen(trip):
    sheet = trip.load(f"code,amount,note\na,1,\nb,x,{'n' * 40_000}\nc,y,\n")
    assert trip.mend(sheet.type(2, {"amount": "2"}).type(3, {"amount": "3"})).rejected == 1
    assert not trip.model.objects.filter(code="b").exists()


def test_a_field_that_json_left_out_is_still_left_out(trip):
    objects = [
        {"code": "a", "amount": 1, "note": "n"},
        {"code": "b", "amount": "x"},
        {"code": "c", "amount": "y", "note": ""},
        {"code": "d", "amount": 1.5, "note": ["nested"]},
    ]
    sheet = trip.load("\n".join(map(json.dumps, objects)))
    assert trip.mend(sheet.type(2, {"amount": "2.5"}).type(3, {"amount": "3"})).rejected == 1
    assert (trip.row("b"), trip.row("c")) == ((Decimal("2.50"), None, "none given"), (3, None, ""))


def test_a_fixed_width_record_comes_with_its_fields_and_those_of_the_header_record(trip):
    declared = {
        "record_type": "D",
        "columns": {"code": (2, 3), "amount": (4, 8)},
        "implied_decimals": 2,
        "date_format": "%d%m%Y",
        "sign_column": 9,
        "signs": {"D": "-", "C": "+"},
        "header_record": ControlRecord("H", columns={"day": (2, 9)}),
        "trailer_record": ControlRecord("T", count=(2, 3)),
    }
    sheet = trip.load("H31122026\nDaa00100C\nDbb0x250D\nDcc00300C\nDdd004\nT04\n", FixedWidthReader, declared)
    assert sheet.values(2) == [["bb", "0x250", "31122026", "D", "D"]]
    assert trip.mend(sheet.type(2, {"amount": "00250"})).rejected == 1
    assert trip.row("bb")[:2] == (Decimal("-2.50"), date(2026, 12, 31))


ORDERS = "Number,Total,SKU,Quantity,Price\n1,5.00,MUG,1,5.00\n2,8.00,TEA,1,5.00\n,,BAG,x,1.00\n3,1.00,PEN,y,1.00\n"
TYPED_ORDERS = "O,1,5.00\nL,MUG,1,5.00\nO,2,8.00\nL,TEA,1,5.00\nL,BAG,x,1.00\nO,3,1.00\nL,PEN,y,1.00\n"


@pytest.mark.parametrize("has_types", [False, True])
def test_an_order_comes_with_all_its_lines(trip, has_types):
    reader = FileReader(Order, children=Children("lines"))
    if has_types:
        lines = Children("lines", record_type="L", columns={"sku": 2, "quantity": 3, "price": 4})
        reader = FileReader(Order, record_type="O", columns={"number": 2, "total": 3}, children=lines)
    step = ChunkStep("load", reader=reader, writer=ModelWriter(Order, key="number", children="lines"))
    sheet = trip.load_with(step, TYPED_ORDERS if has_types else ORDERS)
    heading = "lines.quantity" if has_types else "Quantity"
    result = trip.mend(sheet.type(2, {heading: "3"}, line=2 if has_types else 1))
    assert (result.written, result.rejected) == (1, 1)
    assert sorted(OrderLine.objects.filter(order__number="2").values_list("sku", "quantity")) == [
        ("BAG", 3),
        ("TEA", 1),
    ]


def as_csv(rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue().encode()


def test_an_unquoted_comma_in_a_mended_csv_file_rejects_its_row(trip):
    sheet = trip.load("code,amount,note,other\na,1.00,n,\nb,x,,\nc,y,n,\n")
    trip.mend(as_csv(sheet.rows).replace(b",x,", b",1,234.50,").replace(b",y,", b",3.00,"))
    assert sorted(trip.model.objects.values_list("code", flat=True)) == ["a", "c"]


def test_exact_text_stays_exact_in_a_mended_csv_file(trip):
    sheet = trip.load('code,amount,note\na,1,n\nb,x,"=""007"""\n', exact_text=True)
    trip.mend(as_csv(sheet.type(2, {"amount": "1"}).rows))
    assert trip.row("b")[2] == '="007"'


def test_a_date_format_holds_even_for_text_that_looks_like_iso(trip):
    sheet = trip.load("code,amount,day\na,1,2026-02-01\nb,x,2026-02-01\n", date_format="%Y-%d-%m")
    trip.mend(sheet.type(2, {"amount": "1"}))
    assert trip.row("a") == trip.row("b")


def test_a_null_marker_that_is_a_rejects_number_leaves_it_alone(trip):
    assert trip.mend(trip.load("code,amount\na,1\nb,x\n", null_marker="2").type(2, {"amount": "3"})).written == 1


def test_another_currency_than_the_imports_is_refused(trip):
    sheet = trip.load("code,amount\na,$1.00\nb,x\n")
    with pytest.raises(UnreadableInput, match="different currencies"):
        trip.mend(sheet.type(2, {"amount": "€2.00"}))


def test_a_character_that_could_not_be_stored_is_not_loaded_as_its_escape(trip):
    sheet = trip.load("code,amount,note\na,1,\nb,2,he\0llo\nc,x,\n")
    assert trip.mend(sheet.type(3, {"amount": "3"})).rejected == 1


def test_an_untrusted_cell_outweighs_the_other_faults_of_an_order(trip):
    reader = FileReader(Order, children=Children("lines"))
    step = ChunkStep("load", reader=reader, writer=ModelWriter(Order, key="number", children="lines"))
    headings = ["Number", "Total", "SKU", "Quantity", "Price"]
    rows = [headings, [1, 5, "MUG", 1, 5], [2, "x", "TEA", "x", 5], [None, None, 12345678901234567, 1, 3]]
    sheet = trip.load_with(step, workbook_of(rows))
    assert "keeps 15 digits" in sheet.rows[1][1] and sheet.rows[1][-1].startswith("Check this row")
