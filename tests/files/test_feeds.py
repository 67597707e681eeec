"""Feeds whose reader declares how they are written."""

import gzip
from datetime import date
from decimal import Decimal

import pytest
from django.db import models

from batchadmin import (
    ChunkStep,
    ControlRecord,
    CsvReader,
    FileReader,
    FixedWidthReader,
    InvalidJobDefinition,
    InvalidJobParameters,
    JobChanged,
    ManifestMismatch,
    ModelWriter,
    UnreadableInput,
    launch,
)
from batchadmin.models import JobInstance
from jobs.models import Payment
from tests.files.support import left_out, paid, payments, rejects, workbook_of
from tests.how_to import how_to, kill_9_until_done
from tests.shop.models import Settlement
from tests.support import deployed, file_job
from tests.tables import ScrambledField

SETTLEMENT = "H31122026\nDPAY0000001000000125000C\nDPAY0000002000000004000D\nT000002+00000121000\n"


def payment_step(reader_class=CsvReader, name="load", **arguments):
    reader = reader_class(Payment, record_number="record", **arguments)
    return ChunkStep(name, reader=reader, writer=ModelWriter(Payment, provenance="manifest_id"))


def payment_job(reader_class=CsvReader, **arguments):
    return file_job(payment_step(reader_class, **arguments))


@pytest.fixture
def settle(files):
    job = how_to("settlement").import_settlements
    return lambda text, **options: launch(
        job, batch="B", source=files.save(gzip.compress(text.encode(), mtime=0)), **options
    )


def test_the_settlement_how_to(settle, console):
    assert kill_9_until_done(lambda: settle(SETTLEMENT, chunk_size=1)) > 0
    assert list(Settlement.objects.order_by("pk").values_list("reference", "amount", "settled_on")) == [
        ("PAY0000001", 1250, date(2026, 12, 31)),
        ("PAY0000002", -40, date(2026, 12, 31)),
    ]
    page = console.get(f"/instances/{JobInstance.objects.get().pk}/").content.decode()
    assert "The sum of amount is <strong>1,210.00</strong>, as the trailer record at line 4 says." in page
    assert "The number of records is <strong>2</strong>" in page


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("T000002", "T000003", "trailer record at line 4, the number of records is 3, but the file has 2"),
        ("121000", "129000", "the sum of amount is 1,290.00, but the file's rows add up to 1,210.00"),
        ("0004000D", "00040O0D", "without line 3, whose value cannot be read"),
        ("121000", "12100x", "in the trailer record at line 4 is not a number"),
        ("T000002+00000121000\n", "", "has no trailer record"),
        ("H31122026\n", "", "Line 1, .* is not the header record"),
        ("DPAY0000002", "XPAY0000002", "Line 3, .* is of none of the record types 'D', 'H', 'T'"),
        ("121000\n", "121000\n" + SETTLEMENT, "Line 5, .* comes after the trailer record at line 4"),
        ("H31122026", "H3112026", "'3112026' is not a date in the format %d%m%Y"),
    ],
)
def test_a_settlement_file_that_does_not_hold_together_is_refused(settle, old, new, cause):
    with pytest.raises(UnreadableInput, match=cause):
        settle(SETTLEMENT.replace(old, new), max_rejects=9)
    assert not JobInstance.objects.exists()


FIXED = {"columns": {"amount": (1, 6), "supplier": (7, 12)}, "implied_decimals": 2}


def test_a_fixed_width_line_of_another_length_is_rejected(files):
    content = "\ufeff001250Zürich\r\n-00100Ash   \r\n\r\n00300-Elm   \r\n0012.5Oak   \r\n001250Beeches\r\n001250Fir"
    files.loads(content, payment_job(FixedWidthReader, **FIXED), max_rejects=3, chunk_size=2)
    assert payments("supplier", "amount") == [("Zürich", Decimal("12.50")), ("Ash", -1), ("Elm", -3)]
    assert rejects("line", "text") == [(5, "0012.5Oak   "), (6, "001250Beeches"), (7, "001250Fir")]
    assert "pad_short_lines=True" in rejects("reason")[2]


def test_trimmed_lines_are_padded_on_request_but_a_number_is_never_cut(files):
    columns = {"supplier": (1, 4), "amount": (5, 10), "paid_on": (11, 18)}
    job = payment_job(FixedWidthReader, columns=columns, implied_decimals=2, pad_short_lines=True)
    files.loads("Ash 00125020260301\nElm 000100\nOak 0001", job, max_rejects=1)
    assert payments("amount", "paid_on") == [(Decimal("12.50"), date(2026, 3, 1)), (1, None)]
    assert "characters 5 to 10 are cut off" in rejects("reason")[0]


@pytest.mark.parametrize("as_workbook", [False, True])
def test_a_file_without_a_header(files, as_workbook):
    content = workbook_of([["x", 1.5, "Ash"], ["y", 2, "Elm"]]) if as_workbook else '\ufeff"x";1,50;Ash\ny;2;Elm'
    job = payment_job(FileReader, header_line=0, columns={"supplier": 3, "amount": 2})
    assert files.loads(content, job, chunk_size=1).manifest.unused_columns == ["#1"]
    assert payments("supplier", "amount") == [("Ash", Decimal("1.50")), ("Elm", 2)]


def test_without_a_header_the_fields_are_read_in_their_order(files):
    files.loads("Ash,1.50,2026-03-01\nElm,2.00,\nTotal,3.50,", header_line=0)
    assert paid() == (2, "3.50")


def test_columns_by_number_ask_whether_there_is_a_header_and_which_separator(files):
    options = {"columns": "supplier=#1;amount=#2"}
    no_header, header = files.asks("Who,What\nAsh,1.50", "nothing shows whether the file has a header", **options)
    files.loads("Who,What\nAsh,1.50", **options, **header)
    _, semicolon = files.asks("Elm;2,50", "more than one separator", **options, **no_header)
    files.loads("Elm;2,50", **options, **no_header, **semicolon)
    assert paid() == (2, "4.00")


def test_a_launch_overrides_what_the_reader_declares(files):
    declared = {"encoding": "cp1252", "separator": "^", "quote_char": "'", "date_order": "mdy", "null_marker": "-"}
    job = payment_job(columns={"supplier": "Who"}, **declared)
    files.loads("Who^Amount^Paid on\n'Zü^rich'^1^01/02/2026\nAsh^2^-".encode("cp1252"), job)
    files.loads("Who^Sum^Paid on\nZürich^3^01/02/2026", job, encoding="utf-8", date_order="dmy", columns="amount=Sum")
    assert payments("supplier", "paid_on") == [
        ("Zü^rich", date(2026, 1, 2)),
        ("Ash", None),
        ("Zürich", date(2026, 2, 1)),
    ]


def test_each_step_reads_its_own_record_type(files, manage):
    fees = []
    trailer = ControlRecord("9", count=2, counts="all rows")
    shared = {"header_record": ControlRecord("0"), "trailer_record": trailer}
    job = file_job(
        payment_step(record_type="P", other_types=["F", "X"], columns={"supplier": 2, "amount": 3}, **shared),
        ChunkStep(
            "fees",
            reader=CsvReader(
                fields={"fee": models.IntegerField()},
                record_type="F",
                other_types=["P", "X"],
                columns={"fee": 2},
                **shared,
            ),
            writer=lambda items, run: fees.extend(item["fee"] for item in items),
        ),
    )
    result = files.loads(
        "0|x\nP|Ash|1.00\nF|7\nX|a|b|c\nP|Total|1.00\nP|Elm|1|5\n9|7", job, max_rejects=1, chunk_size=1
    )
    assert (paid(), fees, rejects("reason")) == ((2, "2.00"), [7], ["it has 4 fields, and records of its type have 3"])
    assert (result.manifest.count, [step.total for step in result.steps]) == (4, [3, 1])
    assert "Balanced" in manage("batch", "report", result.instance)[1]


def test_control_records_around_a_file_with_a_header(files):
    trailer = ControlRecord(
        "END", positive_sums={"amount": 2}, negative_sums={"amount": 3}, unsigned_sums={"amount": 4}
    )
    job = payment_job(header_record=ControlRecord("HDR", count=2), trailer_record=trailer)
    content = "HDR,2\nSupplier,Amount\nAsh,10.00\nElm,-4.00\nEND,10.00,4.00,14.00"
    files.asks(content.replace("4.00,14", "5.00,14"), "the negative sum of amount is 5.00, but", job)
    files.asks(content.replace("HDR,2", "HDR,3"), "the header record at line 1, the number of records is 3", job)
    result = files.loads(content, job)
    assert (paid(), left_out(result)) == ((2, "6.00"), {"title": [1], "trailer record": [5]})


def test_a_sum_from_the_launch(files):
    content = "Supplier,Amount\nAsh,10.00\nElm,-4.00"
    with pytest.raises(ManifestMismatch, match=r"the sum of amount is 7, but the file's rows add up to 6\.00"):
        files.load(content, expected_sum="7")
    with pytest.raises(InvalidJobParameters, match="'supplier', which is not a number"):
        files.load(content, expected_sum="supplier=6")
    controls = files.loads(content, expected_sum="amount=6.00").manifest.controls
    assert controls == [{"what": "sum of amount", "value": "6.00", "source": "the launch"}]


def test_a_restart_notices_another_declaration_or_option(files):
    job = payment_job(signs={"D": "-"})
    source = files.save("Supplier,Amount,Side\nAsh,1.00,D\nElm,x,D\nOak,3.00,D")
    assert launch(job, source=source, chunk_size=1).status == "FAILED"
    with pytest.raises(ManifestMismatch, match="was not pinned with skip_lines='3'"):
        launch(job, source=source, skip_lines="3")
    job = deployed(job, steps=[payment_step(signs={"D": "+"}, encoding="utf-8")])
    with pytest.raises(JobChanged, match="has changed signs since manifest M was pinned"):
        launch(job, source=source, max_rejects=1)
    launch(job, source=source, max_rejects=1, accept_changes=True)
    assert payments("amount") == [-1, -3]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"seperator": ";"}, "no argument 'seperator'; its file options are encoding,"),
        ({"sheet": "A"}, "no argument 'sheet'"),
        ({"expected_sum": "1"}, "no argument 'expected_sum'"),
        ({"separator": ";;"}, "separator is not valid"),
        ({"signs": {"D": "minus"}}, "signs is not valid"),
        ({"date_format": "%d"}, "date_format is not valid"),
        ({"date_format": "%a %d %b"}, "date_format is not valid"),
        ({"columns": {"amount": 0}}, "Numbers begin at 1"),
        ({"columns": [2, 3]}, "columns by field"),
        ({"record_type": "D", "other_types": None}, "each record type as text"),
        ({"trailer_record": ControlRecord("T")}, "could be taken for the trailer"),
        ({"other_types": ["A"]}, "its own record_type"),
        ({"record_type": "T", "trailer_record": ControlRecord("T")}, "only once"),
    ],
)
@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_a_mistake_in_a_declaration_is_named_at_once(arguments, problem):
    with pytest.raises(InvalidJobDefinition, match=problem):
        CsvReader(Payment, **arguments)


def test_so_is_one_in_a_control_record_or_a_length():
    with pytest.raises(InvalidJobDefinition, match="sums and columns by field"):
        ControlRecord("T", sums=(8, 19))
    with pytest.raises(InvalidJobDefinition, match="record_length as a number"):
        FixedWidthReader(Payment, record_length="24", **FIXED)


def test_a_column_cannot_be_declared_for_a_field_that_is_not_read(files):
    job = payment_job(fields=["supplier", "amount"], columns={"paid_on": 3})
    with pytest.raises(InvalidJobDefinition, match="names paid_on, which is not read"):
        files.load("Supplier,Amount,Date\nAsh,1.00,2026-03-01", job)


def test_the_row_after_a_header_record_is_not_taken_for_column_names(files):
    job = payment_job(columns={"supplier": 1, "amount": 2}, header_record=ControlRecord("H"))
    no_names, _ = files.asks("H,20260101\nAsh,1.00\nElm,2.00", "whether column names follow", job)
    files.loads("H,20260101\nAsh,1.00\nElm,2.00", job, **no_names)
    assert paid() == (2, "3.00")


def test_the_length_of_a_fixed_width_line_is_never_inferred(files):
    files.asks("0012500Ash   ", "give the reader record_length", payment_job(FixedWidthReader, **FIXED))
    files.loads("001250Ash   filler", payment_job(FixedWidthReader, record_length=18, **FIXED))
    assert paid() == (1, "12.50")


def test_a_fixed_width_file_without_record_types_can_have_a_total(files):
    job = payment_job(FixedWidthReader, columns={"supplier": (1, 5), "amount": (6, 11)}, implied_decimals=2)
    result = files.loads("Ash  001250\nElm  001400\nTotal002650", job)
    assert (paid(), left_out(result)) == ((2, "26.50"), {"total": [3]})


TYPED = {"record_type": "D", "columns": {"supplier": 2, "amount": 3}}


def test_slipped_rows_do_not_set_the_width_of_their_type(files):
    content = "D,Ash,1,007.00\nD,Elm,2,500.00\nD,Oak,5.00"
    assert files.asks(content, "a comma may have split", payment_job(**TYPED)) == [{"field_count": "4"}]
    files.loads(content, payment_job(**TYPED, field_count=3), max_rejects=2)
    assert paid() == (1, "5.00")


def test_a_sign_for_blank_needs_the_place_of_the_markers_and_a_trailer_can_have_one(files):
    signs = {"signs": {"Dr": "-", "blank": "+"}, "trailer_record": ControlRecord("T", sums={"amount": 2})}
    content = "D,Ash,1.00\nD,Elm,3.00 Dr\nT,2.00 Dr"
    with pytest.raises(InvalidJobParameters, match="sign_column=none if they stand beside"):
        files.load(content, payment_job(**TYPED, **signs))
    job = payment_job(**TYPED, **signs, sign_column="none")
    files.asks(content.removesuffix(" Dr"), "the sum of amount is 2.00, but", job)
    files.loads(content, job)
    assert paid() == (2, "-2.00")


def test_a_launch_can_name_a_field_that_only_one_step_reads(files):
    fees = []
    reader = CsvReader(fields={"fee": models.IntegerField()}, record_type="F", other_types=["D"], columns={"fee": 2})
    job = file_job(
        payment_step(**TYPED, other_types=["F"]),
        ChunkStep("fees", reader=reader, writer=lambda items, run: fees.extend(item["fee"] for item in items)),
    )
    options = {"columns": "fee=#3", "implied_decimals": "amount=2", "signs": "Dr=-;Cr=+"}
    files.loads("D;Ash;150Dr\nF;7;8", job, **options)
    assert (paid(), fees) == ((1, "-1.50"), [8])


def test_a_line_that_holds_an_encrypted_value_is_neither_listed_nor_quoted(files):
    fields = {"secret": ScrambledField(), "amount": models.IntegerField()}
    reader = CsvReader(fields=fields, record_type="D", columns={"secret": 3, "amount": 4})
    job = file_job(ChunkStep("load", reader=reader, writer=lambda items, run: None))
    files.asks("D,a,SECRET,1\nX,b,SECRET,2", r"Line 2, '\(hidden\)', is of none", job)
    result = files.loads("D,a,SECRET,1\nD,b,SECRET,2", job, skip_lines="2")
    assert result.manifest.left_out[0]["rows"] == [{"line": 2, "text": "(hidden)"}]


def test_a_date_format_leaves_a_workbooks_own_dates_alone(files):
    content = workbook_of([["Supplier", "Amount", "Paid on"], ["A", 1, date(2026, 2, 1)], ["B", 2, "03022026"]])
    files.loads(content, date_format="%d%m%Y")
    assert payments("paid_on") == [date(2026, 2, 1), date(2026, 2, 3)]
