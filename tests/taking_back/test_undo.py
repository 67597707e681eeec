import csv
import json
from dataclasses import replace
from datetime import timedelta
from uuid import uuid4

import pytest
from django.db import models
from django.db.models.signals import post_save

from batchadmin import (
    ChunkStep,
    CorrectionRefused,
    CsvReader,
    InvalidJobParameters,
    JobExecutionAlreadyRunning,
    JobInstanceAbandoned,
    JsonLinesReader,
    ModelWriter,
    UndoRefused,
    launch,
    operations,
    undo,
)
from batchadmin.engine.request import LaunchRequest
from batchadmin.engine.stored_rows.removing import Removal
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.models import Action, Amendment, InstanceSummary, JobExecution, Status
from batchadmin.repository.purging import KINDS
from batchadmin.retention import purge
from batchadmin.testing import fail_at
from jobs.models import Receipt
from tests.sandbox.models import Numbered
from tests.support import TESTER, Faulty, deployed, make_job, reader_of, receipt, status, write_entries
from tests.tables import ON_POSTGRESQL, SaltedField, ScrambledField, add_trigger, all_that_batchadmin_stores

pytestmark = pytest.mark.django_db(transaction=True)

REPLACE = {"corrects": "A", "amend": True, "missing": "remove"}


def take_back(result, **options):
    undone = undo(result.instance, reason="Wrong file.", **options)
    assert undone.status == "COMPLETED", undone.error
    return undone


def refused(books, result, message, **options):
    before = books.everything()
    with pytest.raises(UndoRefused, match=message):
        undo(result.instance, reason="Wrong file.", **options)
    assert (books.everything(), InstanceSummary.objects.get(pk=result.instance).undo_id) == (before, None)


def test_from_the_command_line(books, manage):
    books = books()
    books.load("OTHER", "x,100")
    wrong = books.load("A", "a,1", "b,2.50")
    code, plan = manage("batch", "undo", wrong.instance, "--plan")
    assert code == 0 and "2 removed" in plan and "-3.50" in plan and len(books.rows()) == 3
    assert len(manage("batch", "undo", wrong.instance, "--plan", "--csv")[1].splitlines()) == 3
    assert manage("batch", "undo", wrong.instance)[0] == 2

    code, result = manage("batch", "undo", wrong.instance, "--reason", "Not ours.", "--json")

    assert (code, books.rows()) == (0, [("x", 100)])
    archive = csv.DictReader(manage("batch", "report", result["instance"], "--csv", "changes")[1].splitlines())
    assert [(row["outcome"], json.loads(row["before"])["amount"]) for row in archive] == [
        ("removed", "1.00"),
        ("removed", "2.50"),
    ]
    assert Action.objects.get(instance=wrong.instance, name="undo").reason == "Not ours."
    assert set(JobExecution.objects.values_list("status", flat=True)) == {"COMPLETED"}
    assert manage("batch", "undo", wrong.instance, "--reason", "Again.")[0] == 3


def test_reports_and_look_up_tell_the_truth_afterwards(books, manage):
    books = books()
    first = books.load("A", "a,1", "b,2")
    second = books.load("B", "a,5", "c,3", **REPLACE)
    undone = take_back(second)
    for result, rows in [(first, 2), (second, 0)]:
        code, report = manage("batch", "report", result.instance, "--json")
        assert (code, report["undone"], report["steps"][0]["table"]["found"]) == (0, result is second, rows)
    story = manage("batch", "find", "a", "--job", books.job.name, "--json")[1]["records"]
    assert [(each["outcome"], each["undone_by"]) for each in story] == [
        ("written", None),
        ("amended", undone.instance),
        ("restored", None),
    ]
    accepted = csv.DictReader(manage("batch", "report", second.instance, "--csv", "accepted")[1].splitlines())
    assert {row["undone_by"] for row in accepted} == {str(undone.instance)}


@pytest.mark.parametrize("keyed", [True, False])
@pytest.mark.parametrize("save", [False, True])
def test_a_correction_is_taken_back_exactly(books, keyed, save):
    fields = {
        "card": SaltedField(),
        "token": models.UUIDField(default=uuid4),
        "made": models.DateTimeField(auto_now_add=True),
        "serial": models.IntegerField(unique=True),
    }
    books = books(keyed=keyed, fields=fields, writer=lambda model: {"save": save})
    header = "code,amount,card,serial"
    books.load("A", "a,1,secret-1,1", "b,2,secret-2,2", "c,3,secret-3,3", header=header)
    before = books.everything()
    take_back(books.load("B", "a,1,secret-1,1", "b,9,secret-9,2", "d,4,secret-4,3", header=header, **REPLACE))
    assert books.everything() == before
    assert "secret" not in all_that_batchadmin_stores()


def test_a_key_that_its_field_changes_is_found_without_a_provenance(books):
    books = books(provenance=False, fields={"code": ScrambledField(unique=True)})
    books.load("A", "a,1")
    take_back(books.load("B", "a,1", "b,2"))
    assert books.rows("code") == ["a"]


def test_the_identity_stays_used_and_the_bytes_are_free(csv_file):
    source = csv_file(receipt(1))
    take_back(launch("import_receipts", manifest_id="A", source=source))
    with pytest.raises(JobInstanceAbandoned, match="was undone"):
        launch("import_receipts", manifest_id="A", source=source)
    assert launch("import_receipts", manifest_id="B", source=source).steps[1].written == 1


def test_a_manifest_can_be_corrected_again_once_its_correction_is_undone(books):
    books = books()
    first = books.load("A", "a,1")
    second = books.load("B", "a,2", **REPLACE)
    refused(books, first, f"builds on instance {first.instance}.*batch undo {second.instance}")
    take_back(second)
    assert (books.load("C", "a,3", **REPLACE).status, books.rows()) == ("COMPLETED", [("a", 3)])


@pytest.mark.parametrize("is_abandoned", [False, True])
def test_an_unfinished_instance_is_undone_for_good(books, is_abandoned):
    books = books()
    failed = books.load("A", "a,1", "b,2", "c,bad")
    if is_abandoned:
        operations.abandon(failed.instance, "Void.", TESTER)
    take_back(failed)
    assert (books.rows(), status(failed.instance)) == ([], "ABANDONED")


def test_a_running_instance_refuses(books):
    books = books()
    failed = books.load("A", "a,1", "b,2", "c,bad")
    operations.admit_here(LaunchRequest.to_restart(failed.instance, {}), TESTER)
    with pytest.raises(JobExecutionAlreadyRunning):
        take_back(failed)


class TestAParent:
    def test_it_takes_its_children_back_and_lists_what_stays(self, csv_file, tmp_path, manage):
        target = tmp_path / "day.csv"
        day = launch("close_day", manifest_id="A", source=csv_file(receipt(1)), target=target)
        plan = manage("batch", "undo", day.instance, "--plan")[1]
        assert str(target) in plan and "the task in step reconcile" in plan
        take_back(day)
        assert (Receipt.objects.count(), target.exists()) == (0, True)
        assert InstanceSummary.objects.filter(is_undone=True).count() == 3

    def test_an_unfinished_one_does_not_lose_its_child(self, csv_file, tmp_path):
        with fail_at("write"):
            day = launch("close_day", manifest_id="A", source=csv_file(receipt(1)), target=tmp_path / "day.csv")
        with pytest.raises(UndoRefused, match=f"batch undo {day.instance}"):
            undo(day.steps[0].child, reason="Wrong.")
        take_back(day)
        assert not InstanceSummary.objects.filter(status=Status.FAILED).exists()

    def test_tables_that_refer_to_each_other_go_in_order(self, books, make_model):
        books = books()
        lines = make_model(row=models.OneToOneField(books.model, models.PROTECT))
        reader = CsvReader(lines, lookup={"row": "code"}, headers={"row": "code"})
        second = ChunkStep("lines", reader=reader, writer=ModelWriter(lines, key="row"))
        books.job = deployed(books.job, steps=[*books.job.steps, second])
        take_back(books.load("A", "a,1", "b,2", "c,3"))
        assert (books.rows(), lines.objects.count()) == ([], 0)


class TestLaterEdits:
    @pytest.mark.parametrize("table", [{}, {"keyed": False}, {"provenance": False}])
    def test_one_to_an_inserted_row_refuses_until_it_is_changed_back(self, books, table):
        books = books(**table)
        result = books.load("A", "a,1", "b,2")
        books.edit("b", amount=7)
        refused(books, result, "would lose later edits.* in 1 row", accept_unchecked=True)
        books.edit("b", amount=2)
        take_back(result)

    def test_one_to_an_amended_value_refuses_and_one_to_another_field_stays(self, books):
        books = books()
        books.load("A", "a,1")
        result = books.load("B", "a,2", **REPLACE)
        books.edit("a", amount=7, active=False)
        refused(books, result, r"'a' \(amount\)")
        books.edit("a", amount=2)
        take_back(result)
        assert books.rows("amount", "manifest", "active") == [(1, "A", False)]

    def test_a_removed_row_does_not_replace_a_new_one(self, books):
        books = books()
        books.load("A", "a,1", "b,2")
        result = books.load("B", "a,1", **REPLACE)
        books.model.objects.create(code="b", amount=9)
        refused(books, result, r"'b' \(stored again\)")

    @pytest.mark.parametrize("cause", ["gone", "changed", "filled in", "new values"])
    def test_what_cannot_be_checked_must_be_accepted(self, books, tmp_path, cause):
        stamp = {"processor": lambda item, run: item | {"note": uuid4().hex}} if cause == "new values" else {}
        books = books(fields={"note": models.TextField(blank=True)}, **stamp)
        result = books.load("A", "a,1")
        if cause == "gone":
            (tmp_path / "A.csv").unlink()
        elif cause == "changed":
            books.file("A", "a,2")
        elif cause == "filled in":
            books.edit("a", note="Checked with the bank.")
        refused(books, result, "no way to tell whether.*--accept-unchecked")
        take_back(result, accept_unchecked=True)
        assert books.rows() == []

    @pytest.mark.parametrize("provenance", [True, False])
    def test_one_to_the_key_of_an_inserted_row_is_not_taken_for_a_deletion(self, books, provenance):
        books = books(provenance=provenance)
        result = books.load("A", "a,1")
        books.edit("a", code="renamed")
        refused(books, result, r"'renamed' \(its key\)" if provenance else "are still there under another key")

    def test_one_to_the_key_of_an_amended_row_does_not_make_it_an_inserted_one(self, books):
        books = books(processor=lambda item, run: item)
        books.load("A", "a,1")
        result = books.load("B", "a,5", **REPLACE)
        books.edit("a", code="renamed")
        refused(books, result, "its key", accept_unchecked=True)

    def test_one_to_a_field_that_only_other_records_give(self, books, tmp_path):
        books = books()
        books.job = deployed(books.job, steps=[replace(books.job.steps[0], reader=JsonLinesReader(books.model))])
        source = tmp_path / "a.jsonl"
        source.write_text('{"code": "a", "amount": 1, "active": false}\n{"code": "b", "amount": 2}\n')
        result = launch(books.job, manifest_id="A", source=source)
        books.edit("b", active=False)
        refused(books, result, r"in 1 row: 'b' \(active\)")

    def test_a_triggers_change_is_not_taken_for_one(self, books):
        books = books()
        table = books.model._meta.db_table
        on_sqlite = f"UPDATE {table} SET amount = 7 WHERE id = NEW.id"
        add_trigger(
            books.model, "BEFORE INSERT" if ON_POSTGRESQL else "AFTER INSERT", "NEW.amount = 7", on_sqlite, "true"
        )
        take_back(books.load("A", "a,1"), accept_unchecked=True)

    def test_one_that_comes_while_it_runs_stops_it(self, books, monkeypatch):
        books = books()
        result = books.load("A", "a,1")
        remove = Removal.remove
        monkeypatch.setattr(Removal, "remove", lambda *arguments: books.edit("a", amount=7) or remove(*arguments))
        assert "was edited while" in undo(result.instance, reason="Wrong.").error.message
        assert books.rows("code") == ["a"]


def test_a_reference_to_an_inserted_row_refuses(books, make_model):
    books = books()
    notes = make_model(row=models.ForeignKey(books.model, models.CASCADE))
    result = books.load("A", "a,1")
    notes.objects.create(row=books.model.objects.get())
    refused(books, result, "refers to it")


def test_so_does_one_from_an_amended_row(books):
    books = books(
        fields={"twin": models.ForeignKey("self", models.PROTECT, null=True, blank=True, db_constraint=False)}
    )
    books.load("A", "a,1")
    result = books.load("B", "a,5", "c,3", **REPLACE)
    books.edit("a", twin=books.model.objects.get(code="c"))
    refused(books, result, "refers to it")


def test_a_row_cannot_come_back_without_its_parent_or_into_a_taken_value(books, make_model):
    shops = make_model()
    fields = {"shop": models.ForeignKey(shops, models.PROTECT), "serial": models.IntegerField(unique=True)}
    books = books(fields=fields)
    for number in (1, 2):
        shops.objects.create(pk=number)
    books.load("A", "a,1,1,1", "b,2,2,2", header="code,amount,shop,serial")
    result = books.load("B", "a,5,1,1", header="code,amount,shop,serial", **REPLACE)
    shops.objects.filter(pk=2).delete()
    refused(books, result, "'b'.* cannot be restored: the row that its shop refers to is gone")
    shops.objects.create(pk=2)
    books.edit("a", serial=2)
    refused(books, result, "'b'.* cannot be restored.*serial")


def test_receivers_hear_of_restored_rows_as_of_a_fixture(books):
    books = books(writer=lambda model: {"save": True})
    books.load("A", "a,1", "b,2")
    result = books.load("B", "a,5", **REPLACE)
    heard = []

    def hear(instance, created, raw, **details):
        heard.append((instance.code, instance.amount, created, raw))

    post_save.connect(hear, sender=books.model)
    take_back(result)
    assert heard == [("a", 1, False, True), ("b", 2, True, True)]


def test_a_writer_that_cannot_undo_refuses():
    for writer in (write_entries, ModelWriter(Numbered)):
        items = [1] if writer is write_entries else [{"number": 1}]
        result = launch(make_job(ChunkStep("load", reader=reader_of(items), writer=writer)))
        with pytest.raises(UndoRefused, match=r"cannot undo its work\. Only a ModelWriter with a key or a provenance"):
            take_back(result)


def test_after_a_purge_only_what_was_inserted_can_be_taken_back(books):
    books = books()
    books.load("A", "a,1")
    amended = books.load("B", "a,2", **REPLACE)
    inserted = books.load("C", "c,3")
    purge(dict.fromkeys(KINDS, timedelta(0)), TESTER, delete=True)
    refused(books, amended, "was purged")
    take_back(inserted)
    assert books.rows() == [("a", 2)]


class TestAnInterruptedUndo:
    @pytest.fixture
    def half_undone(self, books, monkeypatch):
        self.books = books()
        self.books.load("A", "a,1", "b,2")
        self.before = self.books.everything()
        self.result = self.books.load("B", "a,5", "c,3", **REPLACE)
        monkeypatch.setattr(TableRows, "announce_restored", lambda *arguments, **details: fault())
        fault = Faulty()
        return undo(self.result.instance, reason="Wrong.")

    def test_it_goes_on_and_archives_each_row_once(self, half_undone):
        assert (half_undone.status, self.books.rows()) == ("FAILED", [("a", 5)])
        purge(dict.fromkeys(KINDS, timedelta(0)), TESTER, delete=True)
        assert (take_back(self.result).instance, self.books.everything()) == (half_undone.instance, self.before)
        assert sorted(Amendment.objects.exclude(table=None).values_list("key", flat=True)) == ["a", "b", "c"]

    def test_nothing_else_can_be_done_with_the_load_meanwhile(self, half_undone):
        with pytest.raises(CorrectionRefused, match="partly undone"):
            self.books.load("C", "a,5", corrects="B")
        with pytest.raises(UndoRefused, match="half undone"):
            operations.abandon(half_undone.instance, "Too hard.", TESTER)

    def test_one_that_has_changed_nothing_can_be_called_off(self, books):
        books = books()
        result = books.load("A", "a,1")
        with fail_at("undo"):
            failed = undo(result.instance, reason="Wrong.")
        operations.abandon(failed.instance, "It was right after all.", TESTER)
        assert InstanceSummary.objects.get(pk=result.instance).undo_id is None
        assert take_back(result).instance != failed.instance


def test_the_undo_job_cannot_be_launched_without_a_reason(books):
    result = books().load("A", "a,1")
    with pytest.raises(InvalidJobParameters, match="needs a reason"):
        launch("batchadmin.undo", instance=result.instance)
