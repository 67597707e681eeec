import hashlib
import signal
import subprocess
import sys
import tracemalloc
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
from django.db import models
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import load_workbook

from batchadmin import ChunkStep, InvalidJobDefinition, JobNotRestartable, TargetField, XlsxReader, XlsxWriter, launch
from batchadmin.items.files.formats import xlsx_limits
from batchadmin.items.files.formats.xlsx_text import escaped, unescaped
from batchadmin.items.files.xlsx_writing.cells import cell_for
from batchadmin.items.files.xlsx_writing.package import write_workbook
from batchadmin.repository import exports
from jobs.models import Payment
from tests.conftest import ROOT
from tests.docs.test_examples import run_examples
from tests.items.killed_export import ITEMS, export_job
from tests.items.test_exports import export, files
from tests.sandbox.models import Sale
from tests.support import deployed, file_job, make_job, reader_of

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def target(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out" / "export.xlsx"


def read_back(source, fields):
    items = []
    step = ChunkStep("load", reader=XlsxReader(fields=fields), writer=lambda chunk, run: items.extend(chunk))
    assert launch(file_job(step), source=source).error is None
    return items


def cells_of(target):
    return list(load_workbook(target).active.iter_rows(min_row=2))


def test_the_example_in_the_docs(target):
    Payment.objects.create(record=1, supplier="Acme", amount="1234.50", paid_on="2026-02-01")
    launch(run_examples("docs/writing-files.md")["payments_for_finance"], target=target)
    sheet = load_workbook(target).active
    assert list(sheet.values) == [("supplier", "amount", "Payment date"), ("Acme", 1234.5, datetime(2026, 2, 1))]
    assert (sheet["A1"].font.b, sheet.freeze_panes, sheet.column_dimensions["B"].width) == (True, "A2", 10)


class Size(models.IntegerChoices):
    LARGE = 3


TYPED = [  # a value, and the value, type and format that openpyxl finds
    (Decimal("-1234.50"), -1234.5, "n", "#,##0.00"),
    (Decimal("0.000"), 0, "n", "#,##0.000"),
    (Decimal("1.5" + "0" * 40), 1.5, "n", "#,##0." + "0" * 30),
    (Decimal("1E+2"), 100, "n", "0"),
    (999_999_999_999_999, 999_999_999_999_999, "n", "0"),
    (1e-7, 1e-7, "n", "General"),
    (Size.LARGE, 3, "n", "0"),
    (False, False, "b", "General"),
    (date(1900, 3, 1), datetime(1900, 3, 1), "d", "yyyy-mm-dd"),
    (datetime(2026, 7, 1, 23, 30, tzinfo=UTC), datetime(2026, 7, 2, 1, 30), "d", "yyyy-mm-dd hh:mm:ss"),
    (time(1, 2, 3, 4000), time(1, 2, 3, 4000), "d", "hh:mm:ss.000"),
    (timedelta(hours=30), timedelta(hours=30), "d", "[h]:mm:ss"),
    *((text, text, "s", "@") for text in ["=1+1", "#N/A", "0012", "'a", " <a> &\r\n\tb ", "x" * 32_767]),
    (UUID(int=1), str(UUID(int=1)), "s", "@"),
    ({"a": [1]}, '{"a":[1]}', "s", "@"),
    (None, None, "n", "General"),
]


def test_cells_are_typed(target, settings):
    settings.TIME_ZONE = "Europe/Berlin"
    export([{"key": 1, "value": each[0]} for each in TYPED], XlsxWriter(["key", "value"]), target)
    found = [(cell.value, cell.data_type, cell.number_format) for _, cell in cells_of(target)]
    assert found == [each[1:] for each in TYPED]


def test_columns_go_on_past_z_and_no_items_give_only_the_headings(target):
    names = [f"field{number}" for number in range(800)]
    export([], XlsxWriter(names), target)
    assert list(load_workbook(target).active.values) == [tuple(names)]


def in_milliseconds(value):
    return value.replace(microsecond=value.microsecond // 1000 * 1000)


def decimals(most_places):
    digits = st.integers(-(10**15) + 1, 10**15 - 1)
    return st.builds(lambda whole, places: Decimal(whole).scaleb(-places), digits, st.integers(0, most_places))


AWKWARD_TEXT = st.lists(st.sampled_from(["_x", "_", "000D", "005F", "x", "\r", "\x01", "\uffff", "😀", "=", "'", "<"]))
COLUMNS = {
    "amount": (models.DecimalField(max_digits=45, decimal_places=30, null=True), decimals(30)),
    "count": (models.BigIntegerField(null=True), st.integers(-(10**15) + 1, 10**15 - 1)),
    "ratio": (models.FloatField(null=True), decimals(25).map(float)),
    "flag": (models.BooleanField(null=True), st.booleans()),
    "day": (models.DateField(null=True), st.dates(date(1900, 3, 1))),
    "moment": (
        models.DateTimeField(null=True),
        st.datetimes(datetime(1900, 3, 1), timezones=st.just(UTC)).map(in_milliseconds),
    ),
    "clock": (models.TimeField(null=True), st.times().map(in_milliseconds)),
    "span": (models.DurationField(null=True), st.integers(0, 10**14).map(lambda ms: timedelta(milliseconds=ms))),
    "text": (models.TextField(null=True), AWKWARD_TEXT.map("".join).map(str.strip).filter(bool)),
    "uid": (models.UUIDField(null=True), st.uuids()),
    "data": (models.JSONField(null=True), st.lists(st.integers(), min_size=1)),
    "blob": (models.BinaryField(null=True), st.binary(min_size=1)),
}
RECORDS = st.fixed_dictionaries(
    {"key": st.integers(0, 99), **{name: st.one_of(values, st.none()) for name, (_, values) in COLUMNS.items()}}
)


@pytest.mark.sqlite_only
@settings(max_examples=40)
@given(items=st.lists(RECORDS, min_size=8, max_size=20))
def test_what_is_written_reads_back_to_the_same_values(tmp_path_factory, items):
    target = tmp_path_factory.mktemp("out") / "export.xlsx"
    assert export(items, XlsxWriter(["key", *COLUMNS]), target).error is None
    fields = {"key": models.IntegerField(), **{name: field.clone() for name, (field, _) in COLUMNS.items()}}
    assert read_back(target, fields) == items


def test_text_that_an_escape_would_complete_is_escaped_too():
    for text in ["_x0041\x01", "_x0041_x0042_", "_x005F_", "\0"]:
        assert unescaped(escaped(text)) == text


REFUSED = [
    (Decimal("1234567890123.456"), "more than 15 digits"),
    (Decimal("1.000000000000000000000000000000001"), "more than 15 digits"),
    (10**15, "more than 15 digits"),
    (0.1 + 0.2, "more than 15 digits"),
    (Decimal("1E-31"), "more than 30 decimal places"),
    (Decimal("sNaN"), "cannot hold sNaN"),
    (float("-inf"), "cannot hold -Infinity"),
    ("x" * 32_768, "32,768 characters"),
    ("😀" * 16_384, "32,768 characters"),
    ("a\ud83d", "half of a character"),
    (date(1900, 2, 28), "before 1 March 1900"),
    (datetime(1899, 1, 1, tzinfo=UTC), "before 1 March 1900"),
    (datetime.max.replace(tzinfo=UTC), "outside the years"),
    (datetime(2026, 1, 1, 0, 0, 0, 1, UTC), "microseconds"),
    (datetime(2026, 10, 25, 0, 30, tzinfo=UTC), "clock change"),
    (time(1, tzinfo=UTC), "has a time zone"),
    (timedelta(seconds=-1), "durations from 0"),
]


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("value", "cause"), REFUSED, ids=range(len(REFUSED)))
def test_what_a_cell_cannot_hold_fails_the_step(target, settings, value, cause):
    settings.TIME_ZONE = "Europe/Berlin"
    message = export([{"key": "K", "value": value}], XlsxWriter(["key", "value"]), target).error.message
    assert "the value of the record whose key is 'K'" in message and cause in message and not files(target)


def test_a_record_that_would_not_be_read_back_fails_the_step(target):
    assert "empty row" in export([{"a": None, "b": " "}], XlsxWriter(["a", "b"]), target).error.message
    long = {f"field{number}": "x" * 32_000 for number in range(32)}
    assert "more than 1,000,000 characters" in export([long], XlsxWriter(list(long)), target).error.message


def test_headings_that_a_sheet_cannot_hold_are_refused():
    with pytest.raises(InvalidJobDefinition, match="16,384 columns"):
        XlsxWriter([str(number) for number in range(16_385)])
    with pytest.raises(InvalidJobDefinition, match="a cell holds 32,767"):
        XlsxWriter(["a"], headings={"a": "x" * 40_000})


def test_a_processor_is_the_way_out_but_the_time_zone_must_stay(target, settings):
    def step(processor=None):
        items = [{"id": 1}, {"id": 10**17 + 1}]
        return ChunkStep("write", reader=reader_of(items), processor=processor, writer=XlsxWriter(["id"]), chunk_size=1)

    job = make_job(step(), options={"target": TargetField()})
    assert "turn it into text, and restart" in launch(job, target=target).error.message
    job = deployed(job, steps=[step(lambda item, run: {"id": str(item["id"])})])
    zone = settings.TIME_ZONE
    settings.TIME_ZONE = "Asia/Tokyo"
    with pytest.raises(JobNotRestartable, match="time_zone has changed"):
        launch(job)
    settings.TIME_ZONE = zone
    launch(job)
    assert [cell.value for (cell,) in cells_of(target)] == [1, "100000000000000001"]


def test_rows_are_counted_across_restarts_and_the_sheets_size_is_limited(target, monkeypatch):
    job = export_job()
    for most_rows in (5, len(ITEMS)):
        monkeypatch.setattr(xlsx_limits, "MAX_ROWS", most_rows)
        assert f"holds {most_rows - 1} records" in launch(job, target=target).error.message
    monkeypatch.setattr(xlsx_limits, "MAX_ROWS", len(ITEMS) + 1)
    with monkeypatch.context() as patch:
        patch.setattr(xlsx_limits, "MAX_SHEET_SIZE", 1500)
        assert "too large to be read back" in launch(job).error.message and files(target) == []
    assert (launch(job).status, len(cells_of(target)), files(target)) == ("COMPLETED", len(ITEMS), [target])


@pytest.mark.sqlite_only
def test_a_chunk_whose_commit_is_refused_is_written_and_counted_once(target, monkeypatch):
    def book(item, run):
        Sale.objects.create(reference=item["n"], amount=1, shop_id="none" if item["n"] == 2 else None)
        return item

    monkeypatch.setattr(xlsx_limits, "MAX_ROWS", 4)
    step = ChunkStep("write", reader=reader_of([{"n": n} for n in (1, 2, 3)]), processor=book, writer=XlsxWriter(["n"]))
    assert launch(make_job(step, options={"target": TargetField()}), target=target, max_rejects=1).error is None
    assert [cell.value for (cell,) in cells_of(target)] == [1, 3]


def test_another_file_is_never_replaced(target, tmp_path):
    job = export_job()
    target.write_text("someone else's")
    assert "holds something else" in launch(job, target=target).error.message
    assert launch(job, target=tmp_path / "other.xlsx").steps[0].read == 0
    assert (target.read_text(), files(target)) == ("someone else's", [target])
    assert len(cells_of(tmp_path / "other.xlsx")) == len(ITEMS)


FILES = "batchadmin.items.files"
DEATHS = {
    "before-a-chunk-commits": ["after", "batchadmin.repository.drafts.add", "2"],
    "before-packing": ["before", f"{FILES}.xlsx_writing.writer.write_workbook", "1"],
    "while-packing": ["after", f"{FILES}.xlsx_writing.package._cell_xml", "9"],
    "before-the-workbook-commits": ["after", "batchadmin.repository.exports.record", "1"],
    "before-publishing": ["before", "os.link", "1"],
    "just-after-publishing": ["after", "os.link", "1"],
    "before-the-step-ends": ["before", "batchadmin.engine.steps.runner.StepRunner.complete", "1"],
}


@pytest.mark.slow
@pytest.mark.parametrize("deaths", [*([name] for name in DEATHS), list(DEATHS)], ids=[*DEATHS, "all-in-turn"])
def test_after_kill_9_the_workbook_is_that_of_a_clean_run(child_environment, target, tmp_path, deaths):
    export(ITEMS, XlsxWriter(list(ITEMS[0])), tmp_path / "clean.xlsx")
    clean = (tmp_path / "clean.xlsx").read_bytes()
    for name in deaths:
        command = [sys.executable, "-m", "tests.items.killed_export", target, *DEATHS[name]]
        assert subprocess.run(command, cwd=ROOT, timeout=120).returncode == -signal.SIGKILL, name
        assert not target.exists() or target.read_bytes() == clean
    result = launch(export_job(), target=target)
    assert (result.status, target.read_bytes(), files(target)) == ("COMPLETED", clean, [target])
    assert exports.find(hashlib.sha256(clean).hexdigest()).instance_id == result.instance


def test_packing_does_not_hold_the_rows():
    def rows():
        return ([cell_for(f"{number:01000}")] for number in range(5000))

    tracemalloc.start()
    try:
        write_workbook(rows, lambda data: None)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1_000_000  # the rows have five million characters
