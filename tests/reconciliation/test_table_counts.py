"""A report holds its counts against the user's table."""

import pytest
from django.db import models

from batchadmin import ChunkStep, CsvReader, ModelWriter, launch
from batchadmin.console.views import instances as instance_views
from batchadmin.models import Amendment, InstanceSummary
from batchadmin.reconciliation.balance import balance_of
from batchadmin.testing import fail_at
from jobs.models import Payment, Receipt
from tests.support import deployed, file_job, receipt
from tests.tables import as_plain_role, sql

pytestmark = pytest.mark.django_db(transaction=True)


def load(name="load", **arguments):
    writer = ModelWriter(Receipt, provenance="manifest_id", **arguments)
    return ChunkStep(name, reader=CsvReader(Receipt), writer=writer, chunk_size=2)


@pytest.fixture
def run(csv_file):
    def launch_with(job, manifest_id, *lines, **parameters):
        source = csv_file(*lines or map(receipt, (1, 2, 3)), name=f"{job}-{manifest_id}.csv")
        return launch(job, manifest_id=manifest_id, source=source, **parameters).instance

    return launch_with


def table_of(instance):
    (step,) = balance_of(instance).steps
    return (step.table.expected, step.table.found, step.table.is_gap) if step.table else step.table_not_counted


def test_deleted_rows_are_a_gap_in_the_report_and_on_the_page(run, manage, console):
    instance = run("import_receipts", "A")
    code, text = manage("batch", "report", instance)
    assert (code, "jobs_receipt held 3 rows of this manifest at" in text) == (0, True)
    assert "Balances" in console.get(f"/instances/{instance}/").text

    Receipt.objects.filter(pk="R2").delete()
    gap = "jobs_receipt should hold 3 rows of this manifest, but holds 2."
    code, text = manage("batch", "report", instance)
    assert (code, gap in text) == (1, True)
    page = console.get(f"/instances/{instance}/").text
    assert (gap in page, "Balances" in page, "when it was last counted" in page) == (True, False, True)


def test_so_are_doubled_rows(run):
    instance = run("import_receipts", "A")
    copy = Receipt.objects.get(pk="R2")
    copy.pk = "R2 again"
    copy.save()
    assert table_of(instance) == (3, 4, True)


def test_a_childs_gap_is_its_parents(run, tmp_path):
    instance = run("close_day", "A", target=tmp_path / "out.csv")
    assert (balance_of(instance).balanced, balance_of(instance).has_uncounted_table) == (True, False)
    Receipt.objects.all().delete()
    assert not balance_of(instance).balanced


def test_an_unfinished_import_is_held_to_what_it_committed(run):
    with fail_at("load", chunk=2):
        instance = run(file_job(load()), "A")
    assert table_of(instance) == (2, 2, False)


def test_a_correction_is_no_gap_and_hides_none(run):
    first = run("import_receipts", "A")
    answers = {"amend": True, "missing": "keep"}
    second = run("import_receipts", "a", receipt(1), receipt(2, "9.00"), receipt(4), corrects="A", **answers)
    third = run("import_receipts", "C", receipt(1), receipt(2, "8.00"), receipt(4), corrects="a", **answers)
    assert [table_of(each) for each in (first, second, third)] == [(2, 2, False), (1, 1, False), (1, 1, False)]
    Receipt.objects.filter(pk="R1").delete()
    assert table_of(first) == (2, 1, True)


@pytest.mark.parametrize(("resent", "unchanged"), [((5, 3, 4), 0), ((1, 3, 4), 1)])
def test_keyless_rows_that_a_correction_replaced_are_no_gap(csv_file, resent, unchanged):
    def pay(manifest_id, *amounts, **parameters):
        source = csv_file(*(f"Acme,{each}" for each in amounts), header="supplier,amount", name=manifest_id)
        return launch("import_payments", manifest_id=manifest_id, source=source, **parameters).instance

    first, second = pay("A", 1, 2), pay("B", *resent, corrects="A", amend=True)
    added = 3 - unchanged
    assert (table_of(first), table_of(second)) == ((unchanged, unchanged, False), (added, added, False))
    assert Payment.objects.count() == 3


def test_rows_that_another_job_updated_are_no_gap_until_that_history_is_purged(run):
    first = run("import_receipts", "A")
    later = run(file_job(load(update=["amount"])), "B", receipt(1, "7.00"))
    assert table_of(first) == (2, 2, False)
    Amendment.objects.all().delete()
    InstanceSummary.objects.filter(pk=later).update(purged=["history"])
    assert "history has been purged" in table_of(first)


def test_changes_to_another_table_do_not_explain_a_gap(run, make_model):
    fields = {name: models.CharField(max_length=20) for name in ("amount", "manifest_id")}
    model = make_model(receipt_id=models.CharField(max_length=9, primary_key=True), **fields)
    writer = ModelWriter(model, provenance="manifest_id", update=["amount"])
    other = file_job(ChunkStep("load", reader=CsvReader(model), writer=writer))
    first, elsewhere = run("import_receipts", "A"), run(other, "A")
    run(other, "B", receipt(1, "7.00"))
    Receipt.objects.filter(pk="R1").delete()
    assert (table_of(first), table_of(elsewhere)) == ((3, 2, True), (2, 2, False))


def test_jobs_that_share_a_table_and_a_manifest_id_are_counted_together(run):
    first, second = run("import_receipts", "A"), run(file_job(load()), "A", receipt(3), receipt(4))
    assert table_of(first) == table_of(second) == (4, 4, False)


def test_a_step_that_ran_twice_found_its_own_rows_present(run):
    step = ChunkStep(
        "load",
        reader=CsvReader(Receipt),
        writer=ModelWriter(Receipt, provenance="manifest_id"),
        allow_start_if_complete=True,
    )
    job = file_job(step, ChunkStep("later", reader=lambda run, cursor: [(1, 1)], writer=lambda items, run: None))
    with fail_at("later"):
        run(job, "A")
    instance = run(job, "A")
    assert (balance_of(instance).balanced, balance_of(instance).steps[0].table.expected) == (True, 3)


def test_the_page_does_not_say_balances_of_a_table_that_it_cannot_count(run, console):
    job = file_job(ChunkStep("load", reader=CsvReader(Receipt, fields=["receipt_id"]), writer=lambda items, run: None))
    page = console.get(f"/instances/{run(job, 'A')}/").text
    assert "No table was counted, because the step has no ModelWriter." in page
    assert ("Balances" in page, "Counts add up" in page) == (False, True)


def test_a_writer_that_has_moved_to_another_table_is_not_counted(run):
    job = file_job(load())
    instance = run(job, "A")
    writer = ModelWriter(Payment, provenance="manifest_id")
    deployed(job, steps=[ChunkStep("load", reader=CsvReader(Payment), writer=writer)])
    assert table_of(instance) == "the step's writer has changed since"


def test_a_page_with_no_time_to_count_shows_the_last_count_of_the_command(run, console, manage, monkeypatch):
    instance = run("import_receipts", "A")
    Receipt.objects.filter(pk="R2").delete()
    sql("ALTER TABLE jobs_receipt RENAME TO jobs_receipt_rows")
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
    monkeypatch.setattr(instance_views, "SECONDS_TO_COUNT", 0.05)

    def page_with_a_slow_table():
        sql(f"CREATE VIEW jobs_receipt AS SELECT * FROM jobs_receipt_rows WHERE ({endless}) > 0")
        try:
            return console.get(f"/instances/{instance}/").text
        finally:
            sql("DROP VIEW jobs_receipt")

    try:
        assert "that takes too long for a page" in page_with_a_slow_table()
        assert table_of(instance).startswith("that raised")  # there is no such table at all
    finally:
        sql("ALTER TABLE jobs_receipt_rows RENAME TO jobs_receipt")
    assert manage("batch", "report", instance)[0] == 1
    sql("ALTER TABLE jobs_receipt RENAME TO jobs_receipt_rows")
    try:
        assert "should hold 3 rows of this manifest, but holds 2" in page_with_a_slow_table()
    finally:
        sql("ALTER TABLE jobs_receipt_rows RENAME TO jobs_receipt")


@pytest.mark.postgres_only
def test_rows_that_a_policy_hides_are_no_gap(run):
    instance = run("import_receipts", "A")
    sql("ALTER TABLE jobs_receipt ENABLE ROW LEVEL SECURITY")
    try:
        with as_plain_role():
            assert "row-level security" in table_of(instance)
    finally:
        sql("ALTER TABLE jobs_receipt DISABLE ROW LEVEL SECURITY")


def test_a_step_that_has_been_renamed_since_still_counts(run):
    item = {"receipt_id": "X", "store": "L", "issued_on": "2026-01-01", "amount": "1.00", "currency": "GBP"}
    fees = {"reader": lambda run, cursor: [(item, 1)], "writer": ModelWriter(Receipt, provenance="manifest_id")}
    job = file_job(load(), ChunkStep("fees", **fees))
    instance = run(job, "A")
    deployed(job, steps=[load(), ChunkStep("load_fees", **fees)])
    assert (balance_of(instance).balanced, balance_of(instance).steps[0].table.expected) == (True, 4)
