"""The preview of a correction or a sync, at a launch and at a restart."""

import csv
from dataclasses import replace

import pytest
from django import forms

from batchadmin import (
    ChunkStep,
    FileReader,
    JobStep,
    ModelWriter,
    SourceField,
    Sync,
    TaskStep,
    forward,
    launch,
    register,
)
from batchadmin.models import InstanceSummary
from jobs.batch import import_receipts
from jobs.models import Receipt
from tests.console.support import amounts
from tests.support import file_job, make_job, receipt, status

pytestmark = pytest.mark.django_db(transaction=True)

LOADED = {"R1": "1.50", "R2": "2.50", "R3": "3.50"}


def receipts_step(**arguments):
    writer = ModelWriter(Receipt, key="receipt_id", provenance="manifest_id", **arguments)
    return ChunkStep("load", reader=FileReader(Receipt), writer=writer)


@pytest.fixture
def whole(csv_file):
    return csv_file(receipt(1), receipt(2), receipt(3), name="whole.csv")


@pytest.fixture
def mended(csv_file):
    return csv_file(receipt(1), receipt(2, "9.99"), receipt(4), name="mended.csv")


@pytest.fixture
def preview(open_page, whole, mended):
    first = launch("import_receipts", manifest_id="M", source=whole).instance
    return open_page(f"/instances/{first}/").press("Correct…").press("Preview", source=mended)


def test_missing_rows_are_asked_about_with_no_default(preview):
    assert "rows 3 +1 4 1 amount 7.50 +11.99 19.49 3.50" in preview.text
    assert "The correction lacks 1 stored row" in preview.text and "'R2' (amount '2.50' to '9.99'" in preview.text
    assert preview.confirm_label is None and 'aria-pressed="true"' not in preview.response.text


@pytest.mark.parametrize(
    ("answer", "total", "label", "third", "balance"),
    [
        ("Remove them", "+8.49 15.99", "remove 1 row", {}, "Rows archived and removed: 1"),
        ("Keep them", "+11.99 19.49 3.50", "keep 1 missing row", {"R3": "3.50"}, "lacks, and that stay: 1"),
    ],
)
def test_the_answer_is_previewed_and_then_carried_out(preview, answer, total, label, third, balance):
    answered = preview.press("Keep them").press(answer)
    assert f"amount 7.50 {total}" in answered.text and amounts() == LOADED
    assert answered.confirm_label == f"Add 1 row, amend 1 row, {label} and launch the correction"
    assert balance in answered.confirm().text
    assert amounts() == {"R1": "1.50", "R2": "9.99", "R4": "4.50", **third}
    assert "already complete" in answered.confirm().text and InstanceSummary.objects.count() == 2


def test_another_file_is_asked_about_afresh(preview, csv_file):
    other = preview.press("Remove them").press("Preview again", source=csv_file(receipt(1)))
    assert "lacks 2 stored rows" in other.text and other.confirm_label is None


def test_all_differences_are_downloaded_with_the_answer(preview):
    rows = csv.DictReader(preview.press("Remove them").download("Download all differences").splitlines())
    assert {row["key"]: row["difference"] for row in rows} == {"R2": "changed", "R3": "removed", "R4": "added"}
    assert InstanceSummary.objects.count() == 1


def test_a_file_that_changed_after_the_preview_is_not_launched(preview, mended):
    answered = preview.press("Remove them")
    mended.write_text(mended.read_text().replace("Leeds", "Luton"))
    assert "was expected" in answered.confirm().text and amounts() == LOADED


def test_rows_that_changed_after_the_preview_are_previewed_again(preview):
    answered = preview.press("Remove them")
    Receipt.objects.filter(pk="R3").update(amount=700)
    again = answered.confirm()
    assert "Nothing was done" in again.text and "amount 704.00 -688.01 15.99" in again.text
    assert InstanceSummary.objects.count() == 1
    again.confirm()
    assert "R3" not in amounts()


def test_a_suggestion_that_was_cleared_stays_cleared(open_page, whole, mended):
    first = launch("import_receipts", manifest_id="M", source=whole, chunk_size=2).instance
    preview = open_page(f"/instances/{first}/correct/").press("Preview", source=mended, chunk_size="")
    assert "chunk_size=2" not in preview.press("Keep them").confirm().text


def test_max_rejects_is_inherited_and_an_obstacle_stands_until_it_is_raised(open_page, csv_file):
    source = csv_file(receipt(1), receipt(2, "bad"))
    first = launch("import_receipts", manifest_id="M", source=source, max_rejects=1).instance
    csv_file(receipt(1), receipt(2, "bad"), receipt(3, "bad"))
    preview = open_page(f"/instances/{first}/correct/").press("Preview")
    assert "it may set aside 1 bad record" in preview.text and "Fix the input." in preview.text
    assert preview.confirm_label is None
    raised = preview.press("Set them aside")
    assert (
        raised.confirm_label == "Reject 2 records and launch the correction" and "it may set aside" not in raised.text
    )
    assert "Attempt 1 completed" in raised.confirm().text


def test_an_obstacle_to_removing_offers_to_keep(preview, csv_file):
    launch("import_receipts", manifest_id="N", source=csv_file(receipt(3)))
    refused = preview.press("Remove them")
    assert "brought it too" in refused.text and refused.confirm_label is None
    assert "keep 1 missing row" in refused.press("Keep the missing rows…").confirm_label


def test_rows_without_a_key_are_replaced_without_a_question(open_page, csv_file):
    source = csv_file("Ann,1.00", "Bob,2.00", header="supplier,amount")
    first = launch("import_payments", manifest_id="M", source=source).instance
    csv_file("Ann,1.00", "Bob,3.00", header="supplier,amount")
    preview = open_page(f"/instances/{first}/correct/").press("Preview")
    assert preview.confirm_label == "Add 1 row, remove 1 row and launch the correction"
    assert "Keep them" not in preview.labels and "Attempt 1 completed" in preview.confirm().text


@pytest.mark.parametrize("button", ["Preview", "Launch without a preview"])
def test_a_short_input_of_a_sync_offers_to_raise_max_missing(open_page, whole, csv_file, button):
    job = register(
        replace(
            file_job(receipts_step(update=["note"], sync=Sync(Receipt.objects.all(), mark={"note": "gone"}))),
            name="sync",
        )
    )
    launch(job, source=whole)
    short = open_page("/jobs/sync/launch/").press(button, manifest_id="N", source=csv_file(receipt(1)))
    assert "lacks 2 of the 3 rows" in short.text and short.confirm_label is None
    raised = short.press("They really were withdrawn")
    assert raised.confirm_label == "Mark 2 rows and launch"
    done = raised.confirm()
    assert "Rows marked, because the input lacks them: 2" in done.text and "marked" in done.download("Changes")


def add_receipt_to_m(run):
    """So a correction finds a missing row that its launch could not foresee."""
    if run.is_correction:
        Receipt.objects.create(pk="R9", store="York", issued_on="2026-01-01", amount=9, currency="GBP", manifest_id="M")


def parent_of(job, *steps_before):
    step = JobStep("import", job, parameters=forward("manifest_id", "source"))
    return make_job(*steps_before, step, identity={"manifest_id": forms.CharField()}, options={"source": SourceField()})


@pytest.mark.parametrize("where", ["own step", "child's step", "child's launch"])
@pytest.mark.parametrize(("answer", "is_kept"), [("Remove them", False), ("Keep them", True)])
def test_a_question_at_the_start_of_a_step_is_answered_on_the_restart_plan(
    open_page, whole, csv_file, where, answer, is_kept
):
    early = TaskStep("early", add_receipt_to_m)
    alone = file_job(early, receipts_step())
    job = {"own step": alone, "child's step": parent_of(alone), "child's launch": parent_of(import_receipts, early)}[
        where
    ]
    launch(job, manifest_id="M", source=whole)
    longer = csv_file(*map(receipt, [1, 2, 3, 4]))
    failed = launch(job, manifest_id="N", source=longer, corrects="M").instance

    open_page("/audit/")  # like every page that is opened here, it must have no flag
    assert "lacks 1 row that it corrects: 'R9'." in open_page(f"/instances/{failed}/").text
    plan = open_page("/").press("Restart…")
    assert "lacks 1 stored row" in plan.text and plan.confirm_label is None
    answered = plan.press(answer)
    assert ("remove 1 row" in answered.confirm_label) != is_kept
    assert "R9" in answered.download("Download all differences")
    answered.confirm()
    assert (status(failed), "R9" in amounts(), "R4" in amounts()) == ("COMPLETED", is_kept, True)


def test_a_restart_can_be_allowed_to_amend_but_only_what_it_previewed(open_page, whole, csv_file):
    def edit(run):
        Receipt.objects.filter(pk="R1").update(amount=8)

    job = file_job(TaskStep("early", edit), receipts_step())
    launch(job, source=whole)
    failed = launch(job, manifest_id="N", source=csv_file(*map(receipt, [1, 2, 3, 4])), corrects="M").instance
    plan = open_page(f"/instances/{failed}/plan/")
    assert plan.confirm_label == "Add 1 row, amend 1 row and restart at load"
    Receipt.objects.filter(pk="R2").update(amount=8)
    again = plan.confirm()
    assert "Nothing was done" in again.text and "amend 2 rows" in again.confirm_label
    again.confirm()
    assert amounts() == {**LOADED, "R4": "4.50"}
