"""A doubtful file is asked about before anything is written, and the answer that it names then loads it."""

import io
from datetime import date
from decimal import Decimal

import pytest
from django.db import models

from batchadmin import ChunkStep, CsvReader, FileReader, InvalidJobParameters, UnreadableInput
from jobs.models import Payment
from tests.files.support import paid, payments, receipts, rejects, workbook_of
from tests.support import HEADER, file_job, receipt

TABS = HEADER.replace(",", "\t")


def dated(*dates):
    return "Supplier,Amount,Date\n" + "".join(f"S{number},1.0{number % 10},{day}\n" for number, day in enumerate(dates))


def collecting(fields, **arguments):
    items = []
    reader = CsvReader(fields=fields, **arguments)
    return file_job(ChunkStep("load", reader=reader, writer=lambda chunk, run: items.extend(chunk))), items


@pytest.mark.parametrize(
    "dates",
    [
        ["01/02/2026", "02/02/2026", "03/02/2026", "03/20/2026"],
        ["01/02/2026"] * 100 + ["01/20/2026"],
        ["01/02/2026", "02/02/2026"] * 500 + ["12/25/2026"] * 25,
        [f"{day:02}/02/2026" for day in range(1, 13)] * 4 + ["02/13/2026", "02/14/2026", "02/15/2026"],
    ],
)
def test_a_stray_date_does_not_decide_the_order_of_the_others(files, dates):
    day_first, _ = files.asks(dated(*dates), "has its month first, but may be mistyped")
    files.loads(dated(*dates), **day_first, max_rejects=25)
    assert {day.month for day in payments("paid_on")} == {2}


@pytest.mark.parametrize(
    "dates",
    [
        ["05/01/2026", "06/01/2026", "13/01/2026"],
        ["03/04/2026", "13/02/2026"],
        ["01/02/1970", "03/04/1985", "05/06/2001", "13/01/1990"],
        ["01/01/2026", "01/02/2026", "01/03/2026", "13/03/2026", "14/03/2026", "15/03/2026"],
    ],
)
def test_thin_evidence_decides_if_the_other_order_fits_no_better(files, dates):
    files.loads(dated(*dates))
    assert [f"{day:%d/%m/%Y}" for day in payments("paid_on")] == dates


@pytest.mark.parametrize(
    "row", ["R9,York,02/13/2026,€1.00,GBP,", "Total,,02/13/2026,3.00,,", "R9,York,02/13/2026,1,GBP,,x"]
)
def test_a_row_that_will_not_be_loaded_is_no_evidence(files, row):
    content = f"{HEADER}\nR1,York,01/02/2026,1.00,GBP,\nR2,York,01/02/2026,2.00,GBP,\n{row}"
    files.asks(content, "nothing in the file settles", "import_receipts", max_rejects=1)


def test_one_fraction_does_not_decide_how_another_column_is_read(files):
    job, items = collecting({"units": models.FloatField(), "rate": models.FloatField()})
    content = "units;rate\n" + "1,200;1\n" * 50 + "7;0,5"
    point, _ = files.asks(content, "'1,200' at line 2 looks like thousands, but '0,5' at line 52 does not", job)
    files.loads(content, job, **point, max_rejects=1)
    assert {item["units"] for item in items} == {1200}
    files.loads("units;rate\n" + "1,200;1\n" * 50 + "0,500;1", job)
    assert items[-2]["units"] == 1.2


def test_an_unused_column_that_fits_an_absent_field_is_asked_about(files, manage):
    content = "Supplier,Amount,When,Ref\nAsh,1.00,2026-03-01,A1\nBeech,2.00,,A2"
    read, without = files.asks(content, "no column for paid_on, but 'When' could be it, since it has values such as")
    assert files.loads(content, **read).manifest.unused_columns == ["Ref"]
    assert payments("paid_on") == [date(2026, 3, 1), None]
    _, text, *_ = manage(
        "runjob", "import_payments", "manifest_id=B", f"source={files.save(content + ' ')}", "columns=paid_on="
    )
    assert (without, "Unused columns: 'When', 'Ref'" in text) == ({"columns": "paid_on="}, True)
    files.asks(content.replace("When", "Paid"), "'Paid' could be it")


FLAGGED = "Date;Payee;{};Amount\n2026-03-02;Grocer;{};40,00\n2026-03-03;Employer;{};1250,00\n2026-03-04;Books;{};310,00"
BESIDE = 'Date,Supplier,Amount\n2026-03-02,Grocer,{}\n2026-03-03,Employer,"{}"\n2026-03-04,Books,{}'
SIGNED = {
    "flag": FLAGGED.format("Debit/Credit", "Debit", "Credit", "Debit"),
    "flag under any header": FLAGGED.format("Kind", "D", "C", "d"),
    "flag in Dutch": FLAGGED.format("Af Bij", "Af", "Bij", "Af"),
    "flag with stops": FLAGGED.format("Kind", "Dr.", "Cr.", "Dr."),
    "flag known only by its header": FLAGGED.format("Debit/Credit", "1", "0", "1"),
    "flag in words": FLAGGED.format("Type", "Money out", "Money in", "Money out"),
    "suffix": BESIDE.format("40.00 Dr", "1,250.00 Cr", "310.00DR"),
    "prefix": BESIDE.format("DR 40.00", "CR £1,250.00", "DR 310.00"),
    "one marker": BESIDE.format("40.00 Dr", "1,250.00", "310.00 Dr"),
    "two columns": "Date,Supplier,Debit,Credit\n2026-03-02,A,40.00,\n2026-03-03,B,,1250.00\n2026-03-04,C,310.00,0.00",
    "two columns in words": "Supplier,Paid out,Paid in\nA,£40.00,\nB,10.00,1260.00\nC,310.00,\nTotal,360.00,1260.00",
}


@pytest.mark.parametrize("content", SIGNED.values(), ids=SIGNED)
def test_a_sign_that_is_not_a_minus_is_asked_about(files, content):
    debits_are_negative, credits_are_negative, *_ = files.asks(content, "is negative")
    files.loads(content, **debits_are_negative)
    files.loads(content + "\n", **credits_are_negative)
    assert payments("amount") == [-40, 1250, -310, 40, -1250, 310]


@pytest.mark.parametrize(
    "content",
    [
        FLAGGED.format("Debit/Credit", "Debit", "Credit", "Debit").replace(";40", ";-40").replace(";310", ";-310"),
        FLAGGED.format("Card", "Debit", "Debit", "Debit"),
        FLAGGED.format("Size", "S", "M", "L"),
        FLAGGED.format("Card type", "Debit", "Credit", "Debit"),
        FLAGGED.format("S&H", "4,95", "0,00", "4,95"),
        FLAGGED.format("Grade", "C", "D", "A"),
        FLAGGED.format("Debit/Credit card", "Visa", "Amex", "Visa"),
    ],
)
def test_a_column_that_adds_no_sign_is_not_asked_about(files, content):
    assert files.loads(content).manifest.count == 3


def test_an_unknown_marker_or_a_second_sign_rejects_its_record(files):
    content = (
        FLAGGED.format("Kind", "D", "C", "X") + "\n2026-03-05;Fee;D;-1,00\n2026-03-06;Nil;;0,00\n2026-03-07;Tip;;5,00"
    )
    files.loads(content, signs="D=-;C=+", max_rejects=3)
    assert payments("amount") == [-40, 1250, 0]
    assert rejects("reason") == [
        "column Amount: '310,00' has the marker 'X', and the option signs has no sign for 'X'",
        "column Amount: '-1,00' has a sign of its own, as well as the marker 'D'",
        "column Amount: '5,00' has no marker, and the option signs has no sign for 'blank'",
    ]


def test_debits_that_are_negative_already_are_not_subtracted_unasked(files):
    content = "Supplier,Debit,Credit\nA,-40.00,\nB,,1250.00\nC,-310.00,"
    add, _ = files.asks(content, "negative already", columns="amount=Credit-Debit")
    files.loads(content, **add)
    assert paid() == (3, "900.00")


@pytest.mark.parametrize("no_debit", ["$0.00", "-0.00", "(0.00)", "-", "n/a"])
def test_a_cell_without_an_amount_does_not_hide_that_debits_are_negative_already(files, no_debit):
    content = f"Supplier,Debit,Credit\nA,-40.00,\nB,{no_debit},1250.00\nC,-310.00,"
    files.asks(content, "negative already", columns="amount=Credit-Debit")


@pytest.mark.parametrize("no_amount", ["$0.00", "n/a"])
def test_a_cell_without_an_amount_does_not_show_that_amounts_have_their_signs_already(files, no_amount):
    content = f"Supplier,Amount,Dr/Cr\nA,-5.00,Dr\nB,-7.00,Cr\nC,{no_amount},Dr\nD,-3.00,Cr"
    files.asks(content, "which amounts are negative")


@pytest.mark.parametrize("options", [{}, {"decimal_mark": "."}])
@pytest.mark.parametrize(
    "rows",
    [
        "A,$0.00,$5.00\nB,€3.00,€0.00",
        "A,$1.00,5.00\nB,€3.00,4.00",
        "A,$5,\nB,(€3),0.00",
        "A,USD 1.00,$5.00\nB,CAD 1.00,$5.00",
    ],
)
def test_two_currencies_are_noticed_in_amounts_that_are_made_of_two_columns(files, rows, options):
    files.asks(f"Supplier,Debit,Credit\n{rows}", "in different currencies", columns="amount=Credit-Debit", **options)


def test_an_amount_that_is_made_of_two_columns_must_be_in_its_records_currency(files):
    money = models.DecimalField(max_digits=9, decimal_places=2)
    fields = {"amount": money, "currency": models.CharField()}
    job, items = collecting(fields, columns={"amount": "Credit - Debit"})
    rows = ["$1.00,USD 5.00,USD", "€1.00,€5.00,USD", "€1.00,$5.00,USD", "CAD 1.00,$5.00,USD"]
    files.loads("\n".join(["Debit,Credit,Currency", *rows]), job, max_rejects=3)
    assert items == [{"amount": 4, "currency": "USD"}]
    assert rejects("reason") == [
        "column Credit: '4.00 €' is not in the record's currency, 'USD'",
        "column Credit: '$5.00' and '€1.00' are in different currencies",
        "column Credit: '4.00 CAD' is not in the record's currency, 'USD'",
    ]


def test_an_amount_that_is_made_of_two_columns_keeps_all_its_digits(files):
    tokens = models.DecimalField(max_digits=38, decimal_places=18)
    job, items = collecting({"amount": tokens}, columns={"amount": "Credit - Debit"})
    files.loads("Debit,Credit\n0.000000000000000001,123456789012345.000000000000000003", job)
    assert items == [{"amount": Decimal("123456789012345.000000000000000002")}]


def test_each_of_an_amounts_two_columns_must_be_an_exact_number(files):
    content = "Supplier,Debit,Credit\nA,1.00,5.00\nB,5.00,1.23E+11\nC,soon,5.00"
    files.loads(content, columns="amount=Credit-Debit", max_rejects=2)
    assert payments("amount") == [4]
    assert [reason.partition("because ")[2] for reason in rejects("reason")] == [
        "one of them has lost its last digits to exponent notation",
        "one of them is not a number",
    ]


def test_a_reason_shows_neither_column_of_an_encrypted_amount(files):
    class ScrambledAmount(models.DecimalField):
        def get_prep_value(self, value):
            return f"scrambled {str(value).encode().hex()}"

    job, _ = collecting({"amount": ScrambledAmount(max_digits=9, decimal_places=2)}, columns={"amount": "In - Out"})
    files.loads("In,Out\n5.00,1.00\nsoon,777.00\n$5.00,€888.00\n6.00,2.00", job, max_rejects=2)
    assert rejects("reason") == [
        "column In: the value - the other value cannot be worked out, because one of them is not a number",
        "column In: the value and the other value are in different currencies",
    ]


def test_a_column_beyond_the_keys_of_json_lines_is_refused(files):
    files.asks('{"supplier": "A", "amount": 1.5}', "objects use only 2 keys", columns="amount=#9")


@pytest.mark.parametrize("content", [b"Ash,1.5", workbook_of([["Ash", 1.5]])], ids=["CSV", "xlsx"])
def test_columns_without_headings_are_listed_although_none_has_been_chosen_by_its_number(content):
    reader = FileReader(Payment, fields=["supplier", "amount"])
    options = {"header_line": 0, "columns": "amount=Value"}
    found = reader.columns_of(lambda: io.BytesIO(content), options, None, shows_samples=True)
    assert [(column.choice, column.samples) for column in found.columns] == [("#1", ["Ash"]), ("#2", ["1.5"])]


def test_with_several_amounts_it_asks_which_gets_the_sign(files):
    money = models.DecimalField(max_digits=9, decimal_places=2)
    job, items = collecting({"amount": money, "fee": money}, signs={"D": "-", "C": "+"})
    only_amount, *_ = files.asks("amount,fee,side\n5.00,1.00,D", "which of them gets the sign", job)
    files.loads("amount,fee,side\n5.00,1.00,D", job, **only_amount)
    assert items == [{"amount": -5, "fee": 1}]


@pytest.mark.parametrize("separator", ["\t", ","])
def test_stray_quotes_that_would_swallow_records_are_asked_about(files, separator):
    notes = ['"rush order', "plain", 'monitor 27"', "plain"]
    content = "\n".join([HEADER, *(receipt(number) + note for number, note in enumerate(notes))]).replace(
        ",", separator
    )
    are_text, is_one_value = files.asks(
        content, "one record of lines 2 to 4, but 3 of them look like", "import_receipts"
    )
    files.loads(content, "import_receipts", **are_text)
    assert receipts("note") == notes
    assert (
        files.loads(content + "\n", "import_payments", columns="supplier=note;paid_on=", **is_one_value).manifest.count
        == 2
    )


def test_a_real_note_of_several_lines_loads(files):
    note = "Deliver to:\n1, High St, Leeds, West Yorkshire, LS1, UK\nThanks"
    files.loads(f'{HEADER}\n{receipt(1)}"{note}"\nR2,"Unit 1\nLeeds, UK",2026-01-01,1.00,GBP,', "import_receipts")
    assert receipts("store", "note") == [("Leeds", note), ("Unit 1\nLeeds, UK", "")]


@pytest.mark.parametrize(
    ("written", "meant"),
    [('"Blue" notebook', '"Blue" notebook'), (r'"the \"blue\" C:\temp \\"', 'the "blue" C:\\temp \\')],
)
def test_other_quoting_is_refused_with_the_option_that_reads_it(files, written, meant):
    content = f"{HEADER}\n{receipt(1)}{written}\n{receipt(2)}plain"
    (answer,) = files.asks(content, "line 2 is not valid CSV", "import_receipts")
    files.loads(content, "import_receipts", **answer)
    assert receipts("note") == [meant, "plain"]


def test_a_null_marker(files):
    content = "supplier\tamount\tpaid_on\nTea\t40.00\t\\N\nBooks\t310.00\t2026-03-04"
    is_null, _ = files.asks(content, r"Line 2 has \\N")
    files.loads(content, **is_null, escape_char="\\")
    assert payments("paid_on") == [None, date(2026, 3, 4)]
    assert "null_marker='NULL'" in files.load(content.replace("\\N", "NULL")).error.message


def test_a_comma_after_each_row_needs_no_option_unless_it_may_be_a_slip(files):
    files.loads("Date,Supplier,Amount\n2026-03-02,Tea,40.00,\n2026-03-04,Books,310.00,\n")
    files.loads("Supplier,Amount,Ref\nTea,40.00,12,\n")
    assert paid() == (3, "390.00")
    (answer,) = files.asks("Supplier,Amount,Ref\nTea,1,234.50,\n", "a comma may have split one of its values")
    assert files.loads("Supplier,Amount,Ref\nTea,1,234,\n", **answer).manifest.count == 1


def test_text_wrapped_for_a_spreadsheet_is_unwrapped(files):
    content = f'{HEADER}\n="0012",York,2026-03-04,5.00,EUR,=""\n"=""0013""",York,2026-03-05,6.00,EUR,"=""00731"""\n'
    files.loads(content, "import_receipts", chunk_size=1)
    assert receipts("receipt_id", "note") == [("0012", ""), ("0013", "00731")]
    files.loads(content + "\n", "import_receipts", exact_text=True)
    assert receipts("receipt_id")[2:] == ['="0012"', '="0013"']


def test_a_column_without_a_name_is_chosen_by_its_number(files):
    content = (
        'Date,Supplier,Change,,Balance,\n2026-03-02,Fee,EUR,"-0,40",EUR,"9,60"\n2026-03-14,Gain,EUR,"2,10",EUR,"11,70"'
    )
    files.asks(content, "columns='amount=#2'")
    files.loads(content, columns="amount=#4")
    assert paid() == (2, "1.70")


def test_two_columns_of_one_name_are_told_apart_by_number(files):
    _, second = files.asks("Supplier,Amount,Amount\nA,1.00,2.00", "could each be amount")
    files.loads("Supplier,Amount,Amount\nA,1.00,2.00", **second)
    assert paid() == (1, "2.00")


def test_a_choice_is_read_by_its_label(files):
    state = models.CharField(max_length=1, choices={"P": "Paid", "O": "Open", "A": "Same", "B": "Same", "X": "O"})
    job, items = collecting({"state": state, "level": models.IntegerField(choices={1: "Low", 2: "1"})})
    files.loads("state,level\nPaid,low\nOPEN,1\nO,2\nSame,1", job, max_rejects=1)
    assert [tuple(item.values()) for item in items] == [("P", 1), ("O", 1), ("O", 2)]


def test_a_file_whose_every_record_would_be_rejected_is_refused_with_the_common_cause(files):
    content = "Supplier,Amount\n,1.00\n" + "".join(f"S,about {number}\n" for number in range(250))
    cause = "All 251 records would be rejected, 250 of them for the same cause as line 3: column Amount: 'about 0' is"
    files.asks(content, cause, max_rejects=999)
    assert files.loads(content + "S,7.00", max_rejects=999).steps[0].written == 1


@pytest.mark.parametrize("encoding", ["idna", "punycode", "hex", "undefined", "a\0b"])
def test_a_codec_that_cannot_read_a_file_is_refused(files, encoding):
    with pytest.raises((InvalidJobParameters, UnreadableInput), match=r"encoding|text"):
        files.load("Supplier,Amount\nA,1.00", encoding=encoding)


def test_amounts_keep_every_digit_in_a_sum(files):
    job, items = collecting(
        {"name": models.CharField(), "amount": models.DecimalField(max_digits=40, decimal_places=2)}
    )
    large = "1" + "0" * 35
    files.loads(f"name,amount\nA,{large}.01\nB,0.01\nTotal,{large}.02", job)
    assert [item["amount"] for item in items] == [Decimal(f"{large}.01"), Decimal("0.01")]


def test_one_date_does_not_decide_a_thousand_that_fit_either_order(files):
    dates = [f"{day:02}/{month:02}/2026" for day in (1, 5, 10) for month in range(1, 7)] * 60
    files.asks(dated(*dates, "03/25/2026"), "may be mistyped")


@pytest.mark.parametrize(
    "rows",
    [
        "A,1,250.00,\nB,2,300.00-,\nC,3,400.00,",
        "A,12,5000,\nB,7,2500,",
        "A,12,50 €,\nB,7,25 €,",
        "A,1,250.00,\nB,2,300.00,\nAcme, Inc,5.00,",
    ],
)
def test_rows_that_a_comma_has_made_wider_are_not_taken_for_trailing_commas(files, rows):
    files.asks(f"Supplier,Amount,Note\n{rows}", "a comma may have split", max_rejects=9)


def test_so_are_those_whose_text_it_has_split(files):
    files.asks("Amount,Supplier,Note\n1.00,Acme, Inc,\n2.00,Bolt, Ltd,", "a comma may have split")


def test_a_file_without_a_header_is_asked_about_split_numbers_too(files):
    options = {"header_line": 0, "columns": "supplier=#1;amount=#2"}
    (answer,) = files.asks("Ash,1,200.00\nElm,2,300.00", "a comma may have split", **options)
    files.loads("Ash,1,200.00\nElm,2,300.00\nOak,3,4,5", **options, **answer, max_rejects=1)
    assert paid() == (2, "3.00")


@pytest.mark.parametrize(
    "content",
    [
        'supplier,amount,note\nA,1.00,"big\nB,2.00,pipe, 12"\nC,3.00,x',
        'supplier\tamount\n"Acme\t1.00 Dr\nPipe 12"\t2.00 Cr\nC\t3.00 Cr',
    ],
)
def test_a_swallowed_record_is_noticed_whatever_else_it_holds(files, content):
    files.asks(content, "look like records of their own", signs="Cr=+;Dr=-;blank=+")


def test_both_columns_of_a_difference_show_the_decimal_mark(files):
    options = {"columns": "amount=Gross - Fee"}
    _, comma = files.asks("Supplier;Gross;Fee\nA;1.250;25\nB;2.400;50", "can be read in two ways", **options)
    files.loads("Supplier;Gross;Fee\nA;1.250;25", **options, **comma)
    files.loads("Supplier;Gross;Fee\nA;12;1,25", **options)
    assert payments("amount") == [1225, Decimal("10.75")]


def test_a_sign_for_amounts_without_a_marker_does_not_hide_the_markers(files):
    late = "Supplier,Amount,Side\n" + "A,1.00,\n" * 1001 + "B,3.00,D"
    files.loads(late, signs="D=-;blank=+")
    assert paid() == (1002, "998.00")
    files.asks("Supplier,Amount,Flag\nA,1.00,\nB,3.00,Debit", "has 'Debit' at line 3", signs="DR=-;blank=+")


def test_a_null_marker_does_not_blank_a_sign(files):
    files.loads("Supplier,Amount,Side,Date\nA,1.00,-,-\nB,3.00,,-", signs="-=-;blank=+", null_marker="-")
    assert payments("amount", "paid_on") == [(-1, None), (3, None)]


def test_a_correction_must_say_whether_an_option_that_changes_values_still_holds(files):
    files.loads("Supplier,Amount\nA,1250", implied_decimals="2")
    mended = {"corrects": "M1", "amend": True}
    same, without = files.asks("Supplier,Amount\nA,1350", "was read with implied_decimals", **mended)
    assert (same, without) == ({"implied_decimals": "2"}, {"implied_decimals": "none"})
    files.loads("Supplier,Amount\nA,13.50", **mended, **without)
    assert paid() == (1, "13.50")


def test_a_few_other_values_do_not_hide_a_column_of_signs(files):
    files.asks("Supplier,Amount,Type\nA,1250.00,C\nB,300.00,D\nC,1.00,D\nD,2.00,\nE,1.00,R", "is negative")


def test_one_amount_with_a_third_place_is_a_reject_unless_it_would_pass_for_another(files):
    files.asks("Supplier,Amount\nA,1.50\nB,1.200", "'1.200' at line 3 looks like thousands")
    files.loads("Supplier,Amount\nA,1.50\nB,1.005", max_rejects=1)
    assert rejects("line") == [3]
