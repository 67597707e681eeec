"""Mended rejects add to their import, each record once, and leave its good rows alone."""

from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from django import forms

from batchadmin import (
    ChunkStep,
    CorrectionRefused,
    CsvReader,
    GiveUp,
    InvalidJobParameters,
    ModelWriter,
    SourceField,
    Sync,
    SyncRefused,
    UndoRefused,
    UnreadableInput,
    launch,
    register,
    undo,
)
from batchadmin.errors import Purged
from batchadmin.items.files import rejects_workbook
from batchadmin.models import Action
from batchadmin.reconciliation import records
from batchadmin.reconciliation.balance import balance_of
from batchadmin.repository.purging import HISTORY, KINDS, REJECTS
from batchadmin.retention import purge
from jobs.models import Payment, Receipt
from tests.mending import Spreadsheet
from tests.support import TESTER, deployed, file_job, receipt, task
from tests.taking_back.test_random_histories import failing_at_commit

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def mend(tmp_path):
    def load(job, sheet, manifest_id="N", mends="M", **options):
        source = sheet.save(tmp_path / f"{manifest_id}.xlsx")
        return launch(job, manifest_id=manifest_id, source=source, mends=mends, **options)

    return load


@pytest.mark.parametrize("table", [{}, {"keyed": False}, {"keyed": False, "provenance": False}])
def test_rejects_are_mended_in_two_rounds_and_each_is_stored_once(books, mend, table):
    books = books(**table)
    first = books.load("M", "a,1", "b,x", "c,3", "d,y", "e,z", max_rejects=3)
    good = books.everything()
    sheet = Spreadsheet.of(first.instance)
    assert sheet.rows[1] == ["2", sheet.rows[1][1], "b", "x"] and "column amount" in sheet.rows[1][1]

    second = mend(books.job, sheet.type(2, {"amount": "2"}).type(4, {"amount": "four"}).delete(5))
    assert (second.manifest.mends, second.manifest.corrects, second.steps[0].rejected) == ("M", None, 1)
    with pytest.raises(CorrectionRefused, match="Record 2 has been mended already, by manifest N"):
        mend(books.job, sheet, "O")

    left = Spreadsheet.of(second.instance)
    assert (left.values(4), left.values(5), left.numbers) == ([["d", "four"]], [["e", "z"]], [4, 5])
    mend(books.job, left.type(4, {"amount": 4}).type(5, {"amount": "5.00"}), "O")
    assert books.rows() == list(zip("abcde", [1, 2, 3, 4, 5], strict=True))
    assert books.everything()[:2] == good
    (step,) = balance_of(first.instance).steps
    assert (step.rejected, step.mended, step.gaps) == (3, 3, [])
    with pytest.raises(InvalidJobParameters, match="no rejected records of a file left to mend"):
        Spreadsheet.of(first.instance)


def test_the_look_up_the_list_and_the_audit_say_who_mended_a_record(books, mend, manage):
    books = books()
    first = books.load("M", "a,x", "b,y", "c,1", max_rejects=2)
    second = mend(books.job, Spreadsheet.of(first.instance).type(1, {"code": "z", "amount": "1"}))
    third = mend(books.job, Spreadsheet.of(first.instance).type(2, {"amount": "1"}), "O")
    assert [(each.outcome, each.mended_by) for each in records.find("a")] == [("rejected", second.instance)]
    assert [each.mended_by for each in records.find("b")] == [third.instance, third.instance, None]
    assert f"rejected, then mended by {second.instance}" in manage("batch", "find", "a")[1]
    listed = manage("batch", "report", first.instance, "--csv", "rejected")[1].splitlines()
    assert [line.rpartition(",")[2] for line in listed] == ["mended_by", str(second.instance), str(third.instance)]
    assert "have since been mended: 2" in manage("batch", "report", first.instance)[1]
    assert "It loads mended rejects of M." in Action.objects.filter(name="launch").last().outcome


def test_a_record_keeps_its_number_in_a_table_that_is_keyed_by_it(csv_file, mend):
    source = csv_file("Ash,1.00", "Beech,x", "Cedar,y", header="Supplier,Amount")
    first = launch("import_payments", manifest_id="M", source=source, max_rejects=2)
    mend("import_payments", Spreadsheet.of(first.instance).delete(2).type(3, {"Amount": "3.00"}))
    assert sorted(Payment.objects.values_list("record", "manifest_id")) == [(1, "M"), (3, "N")]


def test_numbers_that_are_not_rejects_of_this_import_are_refused(books, mend):
    books = books(keyed=False)
    first = books.load("M", "a,1", "b,x", "c,y", max_rejects=2)
    other = books.load("OTHER", "d,1", "e,x", max_rejects=1)
    before = books.everything()
    for number, message in [
        ("1", "did not reject record 1"),
        ("3", "Lines 2 and 3 are both record 3"),
        ("", "Line 2 has nothing in place of a reject's number"),
        ("Total", "'Total' in place of a reject's number"),
    ]:
        sheet = Spreadsheet.of(first.instance).type(2, {"amount": "2"})
        sheet.sheet["A2"] = number
        with pytest.raises((CorrectionRefused, UnreadableInput), match=message):
            mend(books.job, sheet)
    with pytest.raises(UnreadableInput, match="does not hold the rejects of this import"):
        mend(books.job, Spreadsheet.of(other.instance).type(2, {"amount": "2"}))
    with pytest.raises(UnreadableInput, match="All 2 records would be rejected"):
        mend(books.job, Spreadsheet.of(first.instance))
    assert books.everything() == before


@pytest.mark.parametrize("launched", [{}, {"corrects": "M"}])
def test_the_workbook_is_not_taken_for_a_whole_input(csv_file, tmp_path, launched):
    first = launch("import_receipts", manifest_id="M", source=csv_file(receipt(1), receipt(2, "x")), max_rejects=1)
    source = Spreadsheet.of(first.instance).type(2, {"amount": "2"}).save(tmp_path / "mended.xlsx")
    with pytest.raises(UnreadableInput, match=f"--mends with the manifest of instance {first.instance}"):
        launch("import_receipts", manifest_id="N", source=source, **launched)


def test_a_good_row_is_never_changed_or_removed(books, mend):
    books = books()
    first = books.load("M", "a,1", "b,x", "c,y", max_rejects=2)
    sheet = Spreadsheet.of(first.instance).type(2, {"code": "a", "amount": "9"}).type(3, {"amount": "3"})
    with pytest.raises(InvalidJobParameters, match="leave out --amend"):
        mend(books.job, sheet, amend=True)
    with pytest.raises(InvalidJobParameters, match="give the mended rejects a new one"):
        mend(books.job, sheet, "M")
    assert mend(books.job, sheet).steps[0].rejected == 1
    assert books.rows() == [("a", 1), ("c", 3)]


def test_an_updating_writer_changes_only_rows_that_are_older_than_the_import(books, mend):
    books = books(writer=lambda model: {"update": ["amount"]})
    books.load("EARLIER", "b,1", "c,1")
    first = books.load("M", "a,1", "b,x", "c,y", max_rejects=2)
    books.load("LATER", "c,7")
    for record, values, holder in [(2, {"code": "a", "amount": "2"}, "M"), (3, {"amount": "2"}, "LATER")]:
        with pytest.raises(CorrectionRefused, match=f"has its values from .*{holder}"):
            mend(books.job, Spreadsheet.of(first.instance).type(record, values))
    mend(books.job, Spreadsheet.of(first.instance).type(2, {"amount": "2"}))
    assert books.rows() == [("a", 1), ("b", 2), ("c", 7)]


def test_they_sync_nothing_and_come_too_late_after_the_next_sync(books, mend):
    books = books(writer=lambda model: {"sync": Sync(model.objects.all(), delete=True, max_missing=1)})
    first = books.load("M", "a,1", "b,x", "c,y", max_rejects=2)
    mend(books.job, Spreadsheet.of(first.instance).type(2, {"amount": "2"}).delete(3))
    assert books.rows() == [("a", 1), ("b", 2)]
    books.load("LATER", "a,1")
    with pytest.raises(SyncRefused, match="since been synced"):
        mend(books.job, Spreadsheet.of(first.instance).type(3, {"amount": "3"}), "O")


def test_an_undo_makes_them_rejects_again_and_must_come_before_that_of_the_import(books, mend):
    books = books()
    first = books.load("M", "a,1", "b,x", max_rejects=1)
    sheet = Spreadsheet.of(first.instance).type(2, {"amount": "2"})
    second = mend(books.job, sheet)
    with pytest.raises(UndoRefused, match="The load of mended rejects"):
        undo(first.instance, reason="Wrong.")
    undo(second.instance, reason="Wrong amount.")
    assert books.rows() == [("a", 1)] and Spreadsheet.of(first.instance).numbers == [2]
    assert mend(books.job, sheet, "O").steps[0].written == 1


@pytest.mark.parametrize("keyed", [True, False])
def test_a_correction_takes_the_place_of_the_import_and_of_its_mended_rejects(books, mend, keyed):
    books = books(keyed=keyed)
    first = books.load("M", "a,1", "b,x", "c,y", max_rejects=2)
    sheet = Spreadsheet.of(first.instance)
    mend(books.job, sheet.type(2, {"amount": "2"}).type(3, {"amount": "3"}), max_rejects=0)
    with pytest.raises(CorrectionRefused, match="holds only the mended rejects of M"):
        books.load("C", "b,9", corrects="N", amend=True, missing="remove")
    correction = books.load("C", "a,1", "b,9", "d,z", corrects="M", amend=True, missing="remove")
    assert correction.manifest.corrects == "M" and books.rows() == [("a", 1), ("b", 9)]
    with pytest.raises(CorrectionRefused, match="has been corrected by C"):
        mend(books.job, sheet, "O")
    mend(books.job, Spreadsheet.of(correction.instance).type(3, {"amount": "4"}), "O", mends="C")
    assert books.rows() == [("a", 1), ("b", 9), ("d", 4)]


def test_one_that_failed_is_restarted_or_replaced_without_doubling(books, mend):
    books = books(keyed=False)
    first = books.load("M", "a,1", *(f"{code},x" for code in "bcdefg"), max_rejects=6)

    def all_mended():
        sheet = Spreadsheet.of(first.instance)
        for number in sheet.numbers:
            sheet.type(number, {"amount": str(number)})
        return sheet

    with failing_at_commit(4):
        assert mend(books.job, all_mended()).steps[0].written == 2
    assert all_mended().numbers == [4, 5, 6, 7]
    with failing_at_commit(4):
        assert mend(books.job, all_mended(), "O").status == "FAILED"
    assert launch(books.job, manifest_id="O").status == "COMPLETED"
    assert books.rows("amount") == [1, 2, 3, 4, 5, 6, 7]


def test_an_export_of_the_import_has_them_and_its_parent_is_not_out_of_date(csv_file, mend, tmp_path, manage):
    source = csv_file(receipt(1), receipt(2, "x"))
    parent = launch("close_day", manifest_id="M", source=source, target=tmp_path / "day.csv", max_rejects=1)
    sheet = Spreadsheet.of(parent.instance).type(2, {"amount": "2.25"})
    with pytest.raises(InvalidJobParameters, match="belongs to import_receipts"):
        mend("close_day", sheet, target=tmp_path / "again.csv")
    assert mend("import_receipts", sheet, partitions=1).status == "COMPLETED"
    assert manage("batch", "show", parent.instance, "--json")[1]["corrected_children"] == []
    launch("export_receipts", manifest_id="M-2", corrects="M", target=tmp_path / "again.csv")
    assert "2.25" in (tmp_path / "again.csv").read_text()

    whole = csv_file(receipt(1), receipt(2), name="whole.csv")
    launch("close_day", manifest_id="C", source=whole, target=tmp_path / "last.csv", corrects="M", amend=True)
    assert Receipt.objects.get(pk="R2").amount == Decimal("2.50")


def test_a_job_with_other_steps_takes_them_only_if_its_author_says_so(books, mend):
    books = books()
    job = deployed(books.job, steps=[task("empty_the_table"), *books.job.steps])
    first = launch(job, manifest_id="M", source=books.file("M", "a,1", "b,x"), max_rejects=1)
    sheet = Spreadsheet.of(first.instance).type(2, {"amount": "2"})
    with pytest.raises(CorrectionRefused, match=r"Step empty_the_table .* may count on a whole file"):
        mend(job, sheet)
    assert mend(deployed(job, takes_mended_rejects=True), sheet).status == "COMPLETED"


def test_each_step_that_reads_the_file_has_its_own_rejects(books, mend):
    model = books(keyed=False).model

    def positive(item, run):
        return item if item["amount"] > 0 else run.reject(item, "It is not positive.")

    steps = [
        ChunkStep("all", reader=CsvReader(model), writer=ModelWriter(model)),
        ChunkStep("positive", reader=CsvReader(model), processor=positive, writer=ModelWriter(model)),
    ]
    job = register(file_job(*steps))
    first = launch(job, manifest_id="M", source=books.__self__.file("M", "a,1", "b,-2", "c,x"), max_rejects=2)
    with pytest.raises(InvalidJobParameters, match=r"step all of instance .* and step positive"):
        Spreadsheet.of(first.instance)
    second = mend(job, Spreadsheet.of(first.instance, "positive").type(2, {"amount": "2"}))
    assert [step.written for step in second.steps] == [0, 1] and balance_of(second.instance).balanced
    assert Spreadsheet.of(first.instance, "all").numbers == [3]


def test_an_unfinished_or_purged_import_cannot_be_mended(books, mend):
    books = books()
    first = books.load("M", "a,1", "b,x", "c,y", max_rejects=1)
    sheet = Spreadsheet.of(first.instance).type(2, {"amount": "2"})
    with pytest.raises(CorrectionRefused, match="has not completed"):
        mend(books.job, sheet)
    launch(books.job, manifest_id="M", max_rejects=2)
    mend(books.job, sheet)
    purge(dict.fromkeys(KINDS, timedelta(0)) | {REJECTS: timedelta(days=1)}, TESTER, delete=True)
    with pytest.raises(CorrectionRefused, match="Record 2 has been mended already"):
        mend(books.job, sheet, "O")
    assert Spreadsheet.of(first.instance).numbers == [3]
    purge(dict.fromkeys(KINDS, timedelta(0)), TESTER, delete=True)
    with pytest.raises(Purged):
        mend(books.job, sheet, "O")


def test_a_step_that_was_given_up_has_mended_nothing_after_a_purge(books, mend):
    books = books(on={"FAILED": GiveUp()})
    first = books.load("M", "a,1", "b,x", max_rejects=1)
    with failing_at_commit(2):
        assert mend(books.job, Spreadsheet.of(first.instance).type(2, {"amount": "2"})).status == "COMPLETED"
    purge(dict.fromkeys(KINDS, timedelta(days=1)) | {HISTORY: timedelta(0)}, TESTER, delete=True)
    with pytest.raises(Purged):
        Spreadsheet.of(first.instance)


def test_they_have_the_options_and_the_identity_of_their_import(books, mend, tmp_path):
    def rate_of(run):
        return run.params["rate"] * (int(Path(run.params["factor"]).read_text()) if run.params["factor"] else 1)

    (factor := tmp_path / "factor.txt").write_text("10")
    books = books(processor=lambda item, run: {**item, "amount": item["amount"] * rate_of(run)})
    job = deployed(
        books.job,
        identity={**books.job.identity, "store": forms.CharField(initial="Leeds")},
        options={**books.job.options, "rate": forms.IntegerField(initial=1), "factor": SourceField(required=False)},
    )
    source = books.file("M", "a,1", "b,x")
    first = launch(job, manifest_id="M", store="M", source=source, rate=10, factor=factor, max_rejects=1)
    sheet = Spreadsheet.of(first.instance).type(2, {"amount": "2"})
    with pytest.raises(InvalidJobParameters, match="with 'M' as its store"):
        mend(job, sheet)
    mend(job, sheet, store="M")
    assert books.rows() == [("a", 100), ("b", 200)]


def test_a_restart_does_not_overwrite_a_row_that_came_in_between(books, mend):
    books = books(writer=lambda model: {"update": ["amount"]})
    first = books.load("M", "a,1", "b,x", "c,x", "d,x", max_rejects=3)
    sheet = Spreadsheet.of(first.instance)
    for number in sheet.numbers:
        sheet.type(number, {"amount": "2"})
    with failing_at_commit(4):
        mend(books.job, sheet)
    books.load("BETWEEN", "b,5")  # the mended record for that row has been committed
    later = books.load("LATER", "d,7")
    assert "has its values from" in launch(books.job, manifest_id="N").error.message
    undo(later.instance, reason="Too early.")
    assert launch(books.job, manifest_id="N").status == "COMPLETED"
    assert books.rows("amount") == [1, 5, 2, 2]


def test_a_serial_job_takes_none_after_its_next_instance(books, mend):
    books = books()
    books.job = deployed(books.job, serial=True)
    first = books.load("M", "a,1", "b,x", max_rejects=1)
    books.load("LATER", "c,1")
    with pytest.raises(CorrectionRefused, match="send the mended records with the next file"):
        mend(books.job, Spreadsheet.of(first.instance).type(2, {"amount": "2"}))


def test_a_full_workbook_leaves_the_other_rejects_for_the_next(books, mend, monkeypatch):
    monkeypatch.setattr(rejects_workbook, "MOST_ROWS", 2)
    books = books()
    first = books.load("M", "a,1", "b,x", "c,y", "d,z", max_rejects=3)
    sheet = Spreadsheet.of(first.instance)
    assert sheet.numbers == [2, 3]
    mend(books.job, sheet.type(2, {"amount": "2"}))
    assert Spreadsheet.of(first.instance).numbers == [3, 4]
