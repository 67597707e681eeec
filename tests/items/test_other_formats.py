"""JSON Lines, which follows the rules of CSV."""

import json
from decimal import Decimal

import pytest

from batchadmin import ChunkStep, JsonLinesReader, ModelWriter, UnreadableInput, launch
from batchadmin.models import JobInstance, Reject
from jobs.models import Receipt
from tests.items.test_csv_files import ROWS, load
from tests.sandbox.models import Specimen
from tests.support import HEADER, file_job

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.sqlite_only]

NAMES = HEADER.split(",")
FIRST = '{"receipt_id":"R1","store":"Zürich","issued_on":"2026-02-01","amount":1234.50,"currency":"CHF"}'
SECOND = json.dumps(dict(zip(NAMES, ["R2", "York", "2026-02-13", "-7.00", "GBP", 'a, "b"'], strict=True)))
LINES = f"{FIRST}\n{SECOND}\n"


def stored():
    return list(Receipt.objects.order_by("pk").values_list())


def rejects():
    return list(Reject.objects.order_by("record").values_list("line", "reason"))


@pytest.mark.parametrize(
    "content",
    [
        LINES,
        "\ufeff" + LINES.replace("\n", "\r\n\r\n").rstrip(),
        LINES.replace("receipt_id", "Receipt ID").replace('"CHF"', '"CHF","till":{"a":[1]},"note":null'),
        LINES.replace("1234.50", "1.2345e3").replace("-7.00", "-7,00 £").replace("2026-02-13", "13/02/2026"),
    ],
)
def test_json_lines_load_as_the_clean_csv_does(tmp_path, content):
    assert (load(tmp_path, content, chunk_size=1).error, stored()) == (None, ROWS)


def test_json_numbers_are_exact_and_a_restart_resumes_by_line(tmp_path):
    bad = [FIRST.replace("1234.50", value) for value in ("1.234", "NaN", "1e999999", "[1]", "true")]
    exact = FIRST.replace("R1", "R3").replace("1234.50", "9007199254740.99")
    assert load(tmp_path, "\n".join([FIRST, "", *bad, exact]), chunk_size=1).status == "FAILED"
    assert launch("import_receipts", manifest_id="M", max_rejects=5).steps[1].read == 6
    assert [line for line, _ in rejects()] == [3, 4, 5, 6, 7]
    assert [row[3] for row in stored()] == [Decimal("1234.50"), Decimal("9007199254740.99")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (LINES[:-9], "Line 2 is not one JSON object"),
        (f"[{FIRST},\n{SECOND}]", "Line 1 is not one JSON object"),
        (LINES + "[1]", "Line 3 .*another kind of value"),
        (LINES.replace('"store"', '"amount":1,"store"'), "has a key twice"),
        (LINES.replace("amount", "Amount", 1), "could each be amount"),
        (LINES.replace("amount", "value"), "no column for amount"),
        (LINES + '{"a":' + "[" * 200 + "]" * 200 + "}", "more than 100 deep"),
        (LINES + '{"a":' + "[" * 100_000, "Line 3 is not one JSON object"),
        (LINES + json.dumps({"note": "x" * 140_000}), "Line 3 has a field of more than 131,072"),
        (LINES + json.dumps(dict.fromkeys(range(1001))), "more than 1,000 keys"),
    ],
    ids=range(10),
)
def test_broken_json_lines_are_refused_before_anything_is_recorded(tmp_path, content, cause):
    with pytest.raises(UnreadableInput, match=cause):
        load(tmp_path, content)
    assert not JobInstance.objects.exists()


def test_a_json_field_keeps_its_structure_and_an_empty_file_has_no_records(tmp_path):
    values = [{"a": [1, 0.1, "é", None]}, "text", 5, False]
    (source := tmp_path / "in").write_text(
        "".join(json.dumps({"key": n, "data": v}) + "\n" for n, v in enumerate(values))
    )
    job = file_job(ChunkStep("load", reader=JsonLinesReader(Specimen), writer=ModelWriter(Specimen)))
    launch(job, source=source)
    assert list(Specimen.objects.order_by("key").values_list("data", flat=True)) == values
    source.write_text("")
    assert launch(job, manifest_id="N", source=source).manifest.count == 0


def test_a_decimal_comma_leaves_text_alone_and_half_a_character_is_one_reject(tmp_path):
    line = FIRST.replace('"R1"', "1001.1").replace("1234.50", '"10,50"')
    load(tmp_path, "\n".join([line, FIRST.replace("Zürich", "a\\ud83d")]), max_rejects=1)
    assert ([row[0] for row in stored()], [line for line, _ in rejects()]) == (["1001.1"], [2])
