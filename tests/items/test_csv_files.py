"""Whole files, as people save them."""

import csv
import io
import json
import random
from datetime import date
from decimal import Decimal
from itertools import accumulate

import pytest
from django.db.models import Max, Min
from hypothesis import given, settings
from hypothesis import strategies as st

from batchadmin import UnreadableInput, launch
from batchadmin.items.files.formats.csv_format import CsvStream
from batchadmin.items.files.layout import Layout
from batchadmin.models import JobInstance, Reject
from jobs.models import Payment, Receipt
from tests.support import HEADER, receipt

database = pytest.mark.django_db(transaction=True)

CLEAN = f'{HEADER}\nR1,Zürich,2026-02-01,1234.50,CHF,\nR2,York,2026-02-13,-7.00,GBP,"a, ""b"""\n'
ROWS = [
    ("R1", "Zürich", date(2026, 2, 1), Decimal("1234.50"), "CHF", "", "M"),
    ("R2", "York", date(2026, 2, 13), Decimal("-7.00"), "GBP", 'a, "b"', "M"),
]


def load(tmp_path, content, job="import_receipts", **options):
    source = tmp_path / "input.csv"
    source.write_bytes(content if isinstance(content, bytes) else content.encode())
    return launch(job, manifest_id="M", source=source, **options)


def stream_of(data, encoding="utf-8", offset=0, line=1, width=2):
    layout = Layout(format="CSV", header=["x"] * width, positions={}, start={}, encoding=encoding, separator=",")
    return CsvStream(io.BytesIO(data), layout, {"offset": offset, "line": line})


def as_csv(rows):
    text = io.StringIO(newline="")
    csv.writer(text).writerows(rows)
    return text.getvalue()


def dates(first, second):
    return CLEAN.replace("2026-02-01", first).replace("2026-02-13", second)


def amounts(*texts):
    return "\n".join([HEADER, *(receipt(number, f'"{text}"') for number, text in enumerate(texts))])


def separated(separator):
    return CLEAN.replace(",", separator).replace(f"a{separator}", "a,")


@database
def test_a_published_spending_file(outside_data):
    result = launch("import_payments", manifest_id="BBSRC-2010-11", source=outside_data / "bbsrc-2010-11.csv")
    assert (result.status, result.manifest.count) == ("COMPLETED", 67)
    assert list(Payment.objects.order_by("record").values_list("record", flat=True)) == list(range(1, 68))
    assert sum(Payment.objects.values_list("amount", flat=True)) == Decimal("13471165.43")
    span = Payment.objects.aggregate(first=Min("paid_on"), last=Max("paid_on"))
    assert (span["first"], span["last"]) == (date(2010, 11, 1), date(2010, 11, 30))


def test_the_csv_spectrum_samples(outside_data):
    samples = sorted((outside_data / "csv-spectrum" / "csvs").iterdir())
    assert len(samples) == 11
    for sample in samples:
        header, *rows = stream_of(sample.read_bytes()).take(100).rows
        expected = json.loads((sample.parent.parent / "json" / f"{sample.stem}.json").read_bytes())
        assert [dict(zip(header, row, strict=True)) for row in rows] == expected


SAME_AS_CLEAN = {
    "clean": (CLEAN, {}),
    "bom": ("\ufeff" + CLEAN.replace("receipt_id", '"receipt_id"'), {}),
    "crlf": (CLEAN.replace("\n", "\r\n"), {}),
    "cr": (CLEAN.replace("\n", "\r"), {}),
    "no final newline": (CLEAN.rstrip(), {}),
    "semicolons": (separated(";"), {}),
    "tabs": (separated("\t"), {}),
    "padding": (separated(" , ").replace("\n", " \n", 2), {}),
    "header words": (CLEAN.replace(HEADER, " Receipt ID ,STORE,Issued On, Amount ,Currency,Note"), {}),
    "export details": ("Exported,2026-02-14\nRows,2\nSale,,When,Money,,\n" + CLEAN, {}),
    "title": ("Receipts, February\n\n" + CLEAN, {}),
    "empty rows": (CLEAN.replace("\n", "\n\n,,,,,\n  \n"), {}),
    "trailing separators": (CLEAN.replace("\n", ",\n"), {}),
    "extra column": (CLEAN.replace("receipt_id", "till,receipt_id").replace("\nR", "\n9,R"), {}),
    "thousands commas": (CLEAN.replace("1234.50", '" 1,234.5 "').replace("-7.00", "(7)"), {}),
    "decimal commas": (separated(";").replace("1234.50", "1.234,50").replace("-7.00", "7,00-"), {}),
    "currency signs": (CLEAN.replace("1234.50", "CHF 1'234.50").replace("-7.00", "-£7.00"), {}),
    "currency signs after": (separated(";").replace("1234.50", "1.234,50\u00a0CHF").replace("-7.00", "(7,00 £)"), {}),
    "short years": (dates("01-Feb-26", "13 Feb 26"), {}),
    "short years in a given order": (dates("2/1/26", "2/13/26"), {"date_order": "mdy"}),
    "day first": (dates("01/02/2026", "13/02/2026"), {}),
    "month first": (dates("2/1/2026", "2/13/2026"), {}),
    "month names": (dates("01-FEB-2026", '"February 13th, 2026"'), {}),
    "midnight": (dates("2026/02/01 00:00", "20260213"), {}),
    "order given": (dates("01.02.2026", "2026-02-13"), {"date_order": "DMY"}),
    "columns given": (CLEAN.replace("amount", "Line Value"), {"columns": "amount=line value"}),
    "cp1252": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "utf-16": (separated("\t").encode("utf-16"), {"encoding": "utf-16"}),
}


@database
@pytest.mark.parametrize(("content", "options"), SAME_AS_CLEAN.values(), ids=SAME_AS_CLEAN)
def test_a_file_loads_as_the_clean_one_does(tmp_path, content, options):
    result = load(tmp_path, content, chunk_size=1, **options)
    assert (result.error, result.manifest.count) == (None, 2)
    assert list(Receipt.objects.order_by("pk").values_list()) == ROWS


@database
def test_a_replay_compares_values_whatever_their_spelling_and_order(tmp_path):
    load(tmp_path, amounts("7.50", "0.00", "1234.00", "5.00"))
    header, *lines = amounts("007.5", "-0.00", "1,234", "5.01").split("\n")
    (replay := tmp_path / "replay.csv").write_text("\n".join([header, *reversed(lines)]))
    step = launch("import_receipts", manifest_id="N", source=replay, max_rejects=1).steps[1]
    assert (step.written, step.present, step.rejected) == (0, 3, 1)
    assert "'5.00', not '5.01'" in Reject.objects.get().reason


REFUSED = {
    "date order": (dates("01/02/2026", "03/02/2026"), "'01/02/2026' at line 2.*date_order=dmy"),
    "both date orders": (dates("13/02/2026", "02/13/2026"), "line 2 and .* line 3.*date_order"),
    "decimal mark": (CLEAN.replace("1234.50", '"1,234"').replace("-7.00", "7"), "'1,234' at line 2.*decimal_mark"),
    "both decimal marks": (CLEAN.replace("-7.00", '"7,00"'), "opposite ways.*decimal_mark"),
    "short years": (dates("13/02/26", "14/02/26"), "'13/02/26' at line 2 has a two-digit year.*date_order=dmy"),
    "a PDF": ("%PDF-1.7", "is a PDF, and this job reads CSV or"),
    "long record": (CLEAN + '"a\nb",' * 300_000, "record at line 4 has more than 1,000,000 characters"),
    "encoding": (CLEAN.encode("cp1252"), "Line 2 is not utf-8.*encoding=cp1252"),
    "late encoding": ((CLEAN + "\n" * 500).encode() + b"\xe9", "Line 504 is not utf-8"),
    "empty": ("", "empty"),
    "missing column": (CLEAN.replace("amount", "value"), "no column for amount.*'value'.*columns='amount="),
    "doubled column": (CLEAN.replace("note", "Amount"), "could each be amount"),
    "near miss": (CLEAN.replace("note", "Till Notes"), "'Till Notes' could be it"),
    "near miss in one word": (CLEAN.replace("note", "TillNote"), "'TillNote' could be it"),
    "unlike records above": (f"R9;York;soon;£5.00;GBP\n{CLEAN}", "Line 1 looks like a record"),
    "a byte-order mark": (CLEAN.encode("utf-16"), "add encoding=utf-16"),
    "proof in a bad value": (amounts("1,200", "3,500", "1,2345"), "'1,200' at line 2 can be read in two ways"),
    "proof outnumbered": (amounts("1,200", "3,500", "12,00"), "'1,200' at line 2 looks like thousands"),
    "proof in a bad row": (dates("01/02/2026", "2026-02-13") + ",,02/13/2026,,,", "nothing in the file settles"),
    "records above": (f"{receipt(9)}\n{CLEAN}", "above the header"),
    "open quote": (CLEAN.replace("Zürich", '"Zürich'), "line 2 is not valid CSV"),
    "cut short": (CLEAN[:-4], "line 3 is not valid CSV"),
    "long field": (CLEAN + "x" * 200_000, "line 4.*field limit"),
    "long line": (CLEAN + "x," * 600_000, "more than 1,000,000 characters"),
}


@database
@pytest.mark.parametrize(("content", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_doubtful_file_is_refused_before_anything_is_recorded(tmp_path, content, cause):
    with pytest.raises(UnreadableInput, match=cause):
        load(tmp_path, content)
    assert not JobInstance.objects.exists()


@database
def test_a_bad_value_names_its_line_column_and_cause(tmp_path):
    bad = ["R3,York,2026-02-30,1.00,GBP,", "R4,York,2026-02-01,1,234.50,GBP,", "R5,York,2026-02-01", receipt(6, "NaN")]
    content = "Title\n" + CLEAN.replace("a, ", "a,\r\n") + "\n" + "\n".join(bad)
    assert load(tmp_path, content, max_rejects=4, chunk_size=3).status == "COMPLETED"
    assert list(Reject.objects.order_by("record").values_list("record", "line", "reason", "text")) == [
        (3, 7, "column issued_on: '2026-02-30' is not a date", bad[0]),
        (4, 8, "it has 7 fields, and the header names 6", bad[1]),
        (5, 9, "it has 3 fields, and the header names 6", bad[2]),
        (6, 10, "column amount: 'NaN' is not a number", bad[3]),
    ]


@database
def test_a_row_that_has_slipped_into_an_unnamed_column_is_rejected(tmp_path):
    load(tmp_path, "Supplier,Amount,Ref,\nA,1.00,x\nB,1,234.50,", "import_payments", max_rejects=9)
    assert list(Payment.objects.values_list("supplier", flat=True)) == ["A"]
    assert Reject.objects.get().record == 2


@database
def test_a_sign_or_a_century_that_could_mislead_rejects_its_record(tmp_path):
    load(
        tmp_path,
        "\n".join([HEADER, receipt(1, "€5.00"), "R2,York,01-Feb-68,1.00,GBP,", receipt(3, "£5")]),
        max_rejects=2,
    )
    assert list(Reject.objects.order_by("record").values_list("key", "reason")) == [
        ("R1", "column amount: '€5.00' is not in the record's currency, 'GBP'"),
        ("R2", "column issued_on: '01-Feb-68' has a two-digit year that could be in either century"),
    ]
    assert Receipt.objects.get().amount == 5


@database
def test_two_currencies_cannot_share_a_column_that_stores_neither(tmp_path):
    with pytest.raises(UnreadableInput, match=r"'£1' at line 2 and '\$3' at line 4 are in different currencies"):
        load(tmp_path, "Payee,Amount\nA,£1\nB,2 GBP\nC,$3", "import_payments")


def test_long_records_make_short_batches():
    stream = stream_of((b"x" * 100_000 + b"\n") * 400)
    sizes = list(iter(lambda: len(stream.take(5000).rows), 0))
    assert sum(sizes) == 400 and max(sizes) < 170


@database
def test_options_that_contradict_the_file_are_refused(tmp_path):
    with pytest.raises(UnreadableInput, match="is utf-8 text, not cp1252"):
        load(tmp_path, "\ufeff" + CLEAN, encoding="cp1252")
    with pytest.raises(UnreadableInput, match="cannot be both store and amount"):
        load(tmp_path, CLEAN, columns="store=amount")


@given(
    rows=st.lists(st.lists(st.text('aé漢😀,"\r\n\u2028', max_size=5), min_size=1, max_size=3), max_size=8),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-16-le"]),
    size=st.integers(1, 3),
)
def test_reading_resumes_exactly_at_any_offset(rows, ending, encoding, size):
    text = io.StringIO(newline="")
    csv.writer(text, lineterminator=ending, quoting=csv.QUOTE_ALL).writerows(rows)
    data, read, offset, line = text.getvalue().encode(encoding), [], 0, 1
    while offset < len(data):
        stream = stream_of(data, encoding, offset, line)
        read += stream.take(size).rows
        offset, line = stream.place.values()
    assert read == [row for row in rows if "".join(row).strip()]
    assert line - 1 == len(io.StringIO(text.getvalue(), newline="").readlines())


@settings(max_examples=1500)
@given(
    st.lists(
        st.sampled_from(["a", "é", ",", ",", '"', '""', ',"', '",', '"\n', "\n", "\r\n", "\r", " ", "\x1f"]),
        max_size=14,
    ).map("".join)
    | st.lists(st.lists(st.text('a,"\r\n ', max_size=3), min_size=2, max_size=2), max_size=5).map(as_csv),
    st.integers(1, 4),
)
def test_how_many_records_are_taken_at_once_changes_nothing(text, size):
    def read(size):
        stream, found = stream_of(text.encode()), []
        try:
            while records := stream.take(size):
                found += zip(records.rows, records.lines, map(records.text, range(len(records))), strict=True)
        except UnreadableInput as error:
            return str(error)
        return found, stream.place

    assert read(size) == read(100)


@pytest.mark.parametrize("size", [249, 250, 251, 1000, 5000])
@pytest.mark.parametrize("odd_share", [0, 0.001, 0.3])
def test_a_batch_of_many_parts_has_each_row_with_its_line_and_its_text(size, odd_share):
    chance = random.Random(size)
    rows = []
    for number in range(3000):
        usual = [f"R{number}", chance.choice(["é" * 40, "two\nlines", 'a, "b"'])]
        odd = chance.choice([[], ["", ""], [f"R{number}"], [*usual, "more"]])
        rows.append(odd if chance.random() < odd_share else usual)
    texts = [as_csv([row]) for row in rows]
    lines = accumulate((text.count("\n") for text in texts), initial=1)
    expected = [(row, line, text.rstrip()) for row, line, text in zip(rows, lines, texts, strict=False) if any(row)]

    stream = stream_of("".join(texts).encode())
    for start in range(0, len(expected), size):
        records = stream.take(size)
        wanted = expected[start : start + size]
        assert list(zip(records.rows, records.lines, map(records.text, range(len(records))), strict=True)) == wanted
        assert records.rows[1:3] == [row for row, _, _ in wanted[1:3]] and not records.only(range(0))
        assert list(records.column(1)) == ["".join(row[1:2]) for row, _, _ in wanted]
    assert not stream.take(size)
