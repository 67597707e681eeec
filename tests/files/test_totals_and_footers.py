"""Rows that are not records are left out, and no record is taken for one of them."""

import pytest

from batchadmin import ChunkStep, CsvReader, ModelWriter
from jobs.models import Payment
from tests.files.support import left_out, paid, payments, receipts, rejects
from tests.support import HEADER, file_job, receipt

TWO = "Supplier,Amount\nAsh,100.00\nBeech,75.00\n"
THREE = "Supplier,Amount,Date\nAsh,100.00,2026-03-01\nBeech,75.00,2026-03-02\n"
DATE_FIRST = "Date;Supplier;Amount\n02.03.2026;Erle;100,00\n13.03.2026;Birke;75,00\n"

LEFT_OUT = {
    "total": (THREE + "Total,175.00,", {"total": [4]}),
    "total like a record": (THREE + "TOTAL:,175.00,2026-03-31", {"total": [4]}),
    "total of two columns": (TWO + "Grand total,175.00", {"total": [4]}),
    "total in other words": (THREE + "Total spend in March,175.00,", {"total": [4]}),
    "total in its own cell": (THREE + "Total: 175.00", {"total": [4]}),
    "total in a short row": (DATE_FIRST + "Total;175,00", {"total": [4]}),
    "total without a label": (THREE + ",175.00,", {"total": [4]}),
    "total at the top": (THREE.replace("\n", "\nTotal,175.00,\n", 1), {"total": [2]}),
    **{label: (DATE_FIRST + f";{label};175,00", {"total": [4]}) for label in ["Summe", "Totaal", "Итого", "合計"]},
    "trailer": (THREE.replace(",", "|") + "TRAILER|175.00|20260331", {"total": [4]}),
    "count": (TWO + "Record count,2", {"total": [4]}),
    "count in words": (THREE + "(2 rows)", {"total": [4]}),
    "total and count": (THREE + "Total,175.00,\nRecords: 2\n*** END ***", {"total": [4, 5], "footer": [6]}),
    "subtotals after names": (
        "Supplier,Amount,Date\nAsh,100.00,2026-03-01\nAsh,50.00,2026-03-02\nAsh Total,150.00,\n"
        "Beech,25.00,2026-03-03\nBeech Total,25.00,\nGrand Total,175.00,",
        {"total": [4, 6, 7]},
    ),
    "subtotals before names": (
        "Supplier,Amount\nAsh,100.00\nAsh,50.00\nTotal Ash,150.00\nBeech,25.00\nTotal for Beech,25.00\nTotal,175.00",
        {"total": [4, 6, 7]},
    ),
    "subtotals only": (
        "Supplier,Amount\nA,100.00\nB,50.00\nSubtotal,150.00\nC,20.00\nD,5.00\nSub-total,25.00",
        {"total": [4, 7]},
    ),
    "end of report": (DATE_FIRST + "*** END OF REPORT ***", {"footer": [4]}),
    "end of report under names": (THREE + "End of report,,", {"footer": [4]}),
    "words under dates": (DATE_FIRST + "Mit freundlichen Grüßen", {"footer": [4]}),
    "a sentence": (THREE + "Figures are unaudited,,", {"footer": [4]}),
    "after an empty row": (THREE + "\nFinance Department Leeds\nSecond floor", {"footer": [5, 6]}),
    "stamp": (THREE + "Generated on 03/20/2026 by Finance", {"footer": [4]}),
    "after the total": (THREE + "Total,175.00,\nSigned", {"total": [4], "footer": [5]}),
    "a subtotal of nothing": (
        "Supplier,Amount\nA,175.00\nSubtotal,175.00\nB,50.00\nB,-50.00\nSubtotal,0.00\nC,0.00",
        {"total": [3, 6]},
    ),
    "a database's count": (THREE + "(2 rows affected)", {"total": [4]}),
    "total to pay": (THREE + "Total to pay,175.00,", {"total": [4]}),
    "thanks": (THREE + "Thank you for your business", {"footer": [4]}),
    "pages": ("Supplier,Amount\nAsh,100.00\nPage 1 of 2\nSupplier,Amount\nBeech,75.00", {"repeated header": [3, 4]}),
    "title": ("Payments in March\n\n" + THREE, {"title": [1]}),
    "joined files": (
        "March\nSupplier,Amount\nAsh,100.00\nMarch\n\ufeffSUPPLIER,AMOUNT\nBeech,75.00",
        {"title": [1], "repeated header": [4, 5]},
    ),
}


@pytest.mark.parametrize(("content", "lines"), LEFT_OUT.values(), ids=LEFT_OUT)
@pytest.mark.parametrize("chunk_size", [1, 100])
def test_it_is_left_out_and_listed_with_no_option(files, content, lines, chunk_size):
    result = files.loads(content, chunk_size=chunk_size)
    count, total = paid()
    assert (total, result.manifest.count, left_out(result)) == ("175.00", count, lines)
    assert payments("record") == list(range(1, count + 1))


RECORDS = {
    "a name that begins with Total": THREE + "Total Gas Ltd,5.00,2026-03-03",
    "the same as the row above": "Supplier,Amount\nAsh,100.00\nTotal Gas Ltd,100.00\nBeech,1.00",
    "a small last amount": TWO + "Total Gas Ltd,5.00",
    "a supplier called Total": TWO + "Total,7.00\nCedar,1.00",
    "a sum by chance": "Supplier,Amount\nAsh,10.00\nBeech,20.00\nCedar,30.00",
    "a refund and a repeat": "Supplier,Amount\nAsh,100.00\nAsh,-100.00\nBeech,50.00\nBeech,50.00",
    "a name like a footer": THREE + "End of Lease Cleaning,5.00,",
    "a word for a count": TWO + "Records,12.50",
    "a dated name after its brand": THREE + "Gas,5.00,2026-03-07\nTotal Gas,7.00,2026-03-08",
    "a filling station": THREE + "TOTAL 4021,61.20,2026-03-08",
    "a bank that balances the books": THREE + "HSBC,-175.00,2026-03-08",
    "a minimum payment": THREE + "MINIMUM PAYMENT,-25.00,2026-03-08",
    "a lump sum": THREE + "Pension lump sum,500.00,",
    "a shoe shop": TWO + "New Balance,5.00\nCedar,1.00",
    "books that balance": TWO + "Cedar,-175.00",
    "like a count, but all amounts are whole": "Supplier,Amount\nAsh,7\nBeech,9\nBP,3",
    "a product after its brand": "Supplier,Amount\nDent,3.00\nDent Total,4.00\nFloss,1.00",
}


@pytest.mark.parametrize("content", RECORDS.values(), ids=RECORDS)
def test_a_record_is_not_taken_for_a_total(files, content):
    result = files.loads(content)
    assert (paid()[0], left_out(result)) == (content.count("\n"), {})


def test_a_grand_total_that_counts_a_supplier_called_total_proves_it_a_record(files):
    files.loads(TWO + "Total,7.00\nCedar,1.00\nGrand total,183.00")
    assert payments("supplier") == ["Ash", "Beech", "Total", "Cedar"]


DOUBTFUL = {  # each at line 4
    "a name and the sum": TWO + "Total Gas and Power Ltd,175.00\nCedar,5.00",
    "a label and the sum, among records": THREE + "Total,175.00,2026-03-03\nCedar,5.00,2026-03-04",
    "the sum without a date": THREE + "Everything,175.00,",
    "the sum under a code": THREE + "ZZZ,175.00,2026-03-31",
    "the count under a code": TWO + "T,2",
    "a large last amount": TWO + "Total outlay,900.00",
    "a closing balance": THREE + "Closing balance,649.50,2026-03-31",
    "a name and the sum, undated": THREE + "Total Gas Ltd,175.00,",
    "a word for a count, and the count": TWO + "Records,2",
    **{
        label: THREE + f"{label},1175.00,2026-03-31"
        for label in ["Balance as at 31 Jan", "Balance c/f", "Schlusssaldo"]
    },
    "a balance among records": THREE + "Balance brought forward,9.00,2026-03-03\nCedar,1.00,2026-03-03",
    **{label: THREE + f"{label},1175.00," for label in ["Carried forward", "Closing Bal", "Outstanding balance"]},
    "a filling station and the sum": THREE + "TOTAL 4021,175.00,2026-03-08",
    "a trailer for a van": TWO + "Trailer,175.00",
    "a name, the sum and a bad date": THREE + "Total Gas Ltd,175.00,2026-02-31\nCedar,1.00,2026-03-03",
    "an amount due": TWO + "Amount due,175.00",
    "the total of one side": TWO + "Total credits,20.00\nCedar,1.00",
    "a total above its rows": TWO + "Cedar Total,3.00\nCedar,1.00\nCedar,2.00",
    "an average": TWO + "Average,87.50",
    "a count that includes the trailer": THREE + "END,3,",
    "the same, after amounts of zero": "Supplier,Amount\nAsh,0.00\nBeech,0.00\nEND,3",
    "the same, where only some amounts have places": "Supplier,Amount\nAsh,100\nBeech,75.50\nEND,3",
    "a sum without its sign": THREE.replace(",1", ",-1").replace(",7", ",-7") + "T,175.00,",
    "a footer with a bad amount": THREE + "*** REDACTED ***,#N/A,",
    "an unlikely sum": "Supplier,Amount\nAsh,10.37\nBeech,15.21\nEverything,25.58",
}


@pytest.mark.parametrize("content", DOUBTFUL.values(), ids=DOUBTFUL)
def test_a_doubtful_row_is_asked_about_and_either_answer_loads(files, content):
    keep, skip = files.asks(content, "Line 4, .* could also be a record")
    assert (keep, skip) == ({"keep_lines": "4"}, {"skip_lines": "4"})
    assert files.loads(content, **keep, max_rejects=1).manifest.count == content.count("\n")
    result = files.loads(content + "\n", **skip)
    assert (result.manifest.count, left_out(result)) == (content.count("\n") - 1, {"skipped": [4]})


def test_a_balance_in_other_columns_is_asked_about(files):
    content = "Date;Supplier;Amount;Currency\n2.3.2026;Erle;-40,00;EUR\n14.3.2026;Birke;-310,5;EUR\n"
    content += "Stand;15.3.2026;649,50;EUR"
    for label in ("Stand", "Kontostand"):
        _, skip = files.asks(content.replace("Stand", label), f"Line 4, '{label};")
    files.loads(content, **skip)
    assert paid() == (2, "-350.50")


def test_answers_add_up_over_several_questions(files):
    content = THREE + "Everything,175.00,\nCedar,1.00,2026-03-03\nElm,2.00,2026-03-03\nThe rest,3.00,"
    assert files.asks(content, "The same doubt holds for line 7")[1] == {"skip_lines": "4,7"}
    content = THREE + "Total,1.00,\nCedar,1.00,2026-03-03\nTotal,5.00,"
    _, skip = files.asks(content, "Line 4")
    assert files.asks(content, "Line 6", **skip)[1] == {"skip_lines": "4,6"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (THREE + "Total,200.00,", "Line 4, 'Total,200.00', says 200.00, but the file's rows add up to 175.00; check"),
        (TWO + "Total,200.00\n*** END ***", "says 200.00, but the file's rows add up to 175.00"),
        (THREE + "Subtotal,200.00,\nC,1.00,2026-03-03", "says 200.00, but its rows add up to 175.00"),
        (THREE + "Cedar,x,2026-03-03\nTotal,200.00,", "175.00, without line 4, whose amount cannot be read"),
        (TWO + "Total for January,90.00", "says 90.00, but the file's rows add up to 175.00"),
        (
            TWO + "Subtotal,175.00\nC,7.00\nD,8.50\nGrand total,15.50",
            "says 15.50, but the file's rows add up to 190.50",
        ),
        (TWO + "3 records", "says 3, but the file has 2 records"),
        ("Supplier,Amount\nTotal,5.00", "says 5.00, but the file's rows add up to 0"),
    ],
)
def test_a_total_that_disagrees_refuses_the_file(files, content, cause):
    files.asks(content, cause, max_rejects=9)


def test_a_grand_total_counts_rejected_records_and_is_shown_as_a_control(files, manage):
    result = files.loads(THREE + "Cedar,5.00,2026-02-30\nTotal,180.00,", max_rejects=1, expected_count=3)
    assert result.manifest.controls == [
        {"what": "sum of amount", "value": "180.00", "source": "line 5"},
        {"what": "number of records", "value": "3", "source": "the launch"},
    ]
    text = manage("batch", "report", result.instance)[1]
    assert "The sum of amount is 180.00, as line 5 says." in text
    assert "Left out as total: line 5, 'Total | 180.00'" in text


def test_a_quiet_day_has_only_a_total(files):
    assert files.loads("Supplier,Amount,Date\nTotal,0.00,").manifest.count == 0


@pytest.mark.parametrize(
    "last",
    [
        "Cedar",
        "Cedar and Sons Ltd,,",
        "Cedar,,2026-03-03",
        "Cedar,5.0",
        "Total",
        "Confidential Waste Ltd,12.5O,",
        "Source 1 Ltd,TBC,",
        "Toys Are Us,,",
        "Thank You Cards Ltd,,",
        "Run 4 Life,,",
    ],
)
def test_a_last_line_that_could_be_a_cut_off_record_is_a_reject(files, last):
    result = files.loads(THREE + last, max_rejects=1)
    assert (rejects("line"), left_out(result)) == ([4], {})


def test_a_record_that_lacks_its_amount_is_no_footer_whatever_its_note_says(files):
    files.loads(f"{HEADER}\n{receipt(1)}\nR2,York,,,,this is late", "import_receipts", max_rejects=1)
    assert rejects("key") == ["R2"]


def test_a_second_header_in_another_order_refuses_the_file(files):
    content = (
        f"{HEADER}\n{receipt(1)}\nreceipt_id,note,issued_on,amount,currency,store\nR2,ink,2026-03-02,2.00,EUR,York"
    )
    files.asks(content, "Line 3, 'receipt_id,note,.* is a second header", "import_receipts", max_rejects=1)
    files.asks("Supplier,Amount\nA,1.00\nSupplier,Amount,Date\nB,2.00,2026-01-31", "Line 3.* second header")


def test_a_reader_can_declare_that_there_are_no_totals_and_how_many_footers(files):
    reader = CsvReader(Payment, record_number="record", totals_rows="none", footer_lines=1)
    job = file_job(ChunkStep("load", reader=reader, writer=ModelWriter(Payment, provenance="manifest_id")))
    result = files.loads(TWO + "Total,175.00\nChecked by,4", job)
    assert (paid(), left_out(result)) == ((3, "350.00"), {"footer": [5]})


@pytest.mark.parametrize("partitions", [None, 3])
@pytest.mark.parametrize("label", ["Total", "Everything"])
def test_a_long_file_with_subtotals(files, partitions, label):
    lines = [HEADER]
    for group in range(5):
        lines += [receipt(group * 700 + number, "1.25") for number in range(700)]
        if label == "Total":
            lines.append(",Subtotal,,875.00,GBP,")
    content = "\n".join([*lines, f"{label},{label},2026-01-31,4375.00,GBP,"])
    options = {"partitions": partitions, "chunk_size": 300}
    if label != "Total":
        options |= files.asks(content, "has the sum of 3,500 other rows", "import_receipts")[1]
    assert files.loads(content, "import_receipts", **options).manifest.count == 3500
    assert sum(receipts("amount")) == 4375


@pytest.mark.parametrize(
    ("content", "job", "lines"),
    [
        (
            f"{HEADER}\n1,A,2026-01-05,2.00,EUR,\n2,B,2026-01-05,3.00,EUR,\n3,Total,2026-01-06,5.00,EUR,",
            "receipts",
            "4",
        ),
        ("Supplier,Amount,Date\nAsh,5.00,2026-03-01\nTotal,5.00,\nElm,1.00,2026-03-01", "payments", "3"),
        ("Supplier,Amount\nOpening balance,9.00\nAsh,-1.00\nBalance carried forward,8.00", "payments", "2,4"),
        ("Type,Payee,Amount\nPOS,Ash,1.00\nBAL,Closing balance,9.00", "payments", "3"),
        (TWO + "North Total,175.00\nCedar,25.00\nSouth Total,25.00", "payments", "4,6"),
        ("Supplier,Amount\nA,1250.00\nB,-300.00\nC,-12.34\nWhat is left,937.66", "payments", "5"),
        ("Dept,Payee,Amount,Date\nA,Ash,1.00,2026-03-01\nAll departments,Total,9.00,", "payments", "3"),
        (TWO + "Total,160.00\nCedar,5.00\nElm,5.00\nTotal,10.00", "payments", "4"),
        ("Supplier,Amount\nA,1.00\nBalance,9.00\nB,2.00\nBalance,11.00", "payments", "3,5"),
        (
            "Supplier,Amount,Date,Note\nA,2.00,2026-01-05,x\nA,2.00,2026-02-05,y\nA,4.00,2026-03-05,Final sum",
            "payments",
            "4",
        ),
        ("Date,Type,Payee,Amount\n2026-01-05,DD,A,1.00\n2026-01-31,SUMMARY,Grand total,9.00", "payments", "3"),
        (THREE + "Total,175.00,\nPer head,87.50,", "payments", "5"),
        ("Supplier,Amount\n" + "A,2.50\nB,-1.25\n" * 1500 + "Left,1875.00", "payments", "3002"),
        ("Supplier,Amount\nA,1\n" + "A,2\n" * 2500 + "B,0.50\nLeft,5001.50", "payments", "2504"),
    ],
    ids=lambda value: value[-25:],
)
def test_every_row_in_doubt_is_named_in_the_one_question(files, content, job, lines):
    assert files.asks(content, "could also be a record", f"import_{job}")[1] == {"skip_lines": lines}


def test_a_line_that_is_cut_off_after_a_subtotal_is_a_reject(files):
    files.loads(THREE + "Subtotal,175.00,\nLate Lt", max_rejects=1)
    assert rejects("line") == [5]


def test_a_second_header_is_known_by_its_other_names_too(files):
    files.asks("Payee,Amount,Memo\nA,1.00,rent\nMemo,Amount,Supplier\nfuel,2.00,B", "second header", max_rejects=1)


def test_the_sums_begin_again_after_a_skipped_line(files):
    content = TWO + "North Total,175.00\nCedar,25.00\nElm,5.00\nSouth Total,30.00"
    assert files.asks(content, "Line 7", skip_lines="4")[1] == {"skip_lines": "4,7"}
    files.loads(content.replace("South Total", "Subtotal"), skip_lines="4")
    assert paid() == (4, "205.00")
