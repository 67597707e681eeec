import json
from contextlib import nullcontext
from datetime import date
from decimal import Decimal

import pytest
from django import forms
from django.db.models import Sum
from django.dispatch import receiver

from batchadmin import (
    ChunkStep,
    CorrectionRefused,
    CsvReader,
    DuplicateInput,
    InvalidJobParameters,
    JobExecutionAlreadyRunning,
    JobInstanceAbandoned,
    JobInstanceAlreadyComplete,
    JobNotRestartable,
    JobStep,
    ModelWriter,
    RecordConflict,
    SourceField,
    launch,
    operations,
    signals,
)
from batchadmin.engine.request import LaunchRequest
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.models import Action, Amendment, InstanceSummary, JobInstance, Reject
from batchadmin.reconciliation.balance import balance_of
from batchadmin.repository import preparations
from batchadmin.testing import fail_at
from jobs.batch import import_payments, import_receipts
from jobs.models import Payment, Receipt
from tests.sandbox.models import Entry, Sale
from tests.support import TESTER, Faulty, entries, file_job, load_step, make_job, receipt, status

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def receipts(csv_file):
    def run(manifest_id, *lines, job="import_receipts", **options):
        source = csv_file(*lines, name=f"{manifest_id}.csv")
        return launch(job, manifest_id=manifest_id, source=source, **{"chunk_size": 2, **options})

    return run


@pytest.fixture
def failed(receipts):
    """A has committed R1 and R2."""
    return receipts("A", receipt(1), receipt(2), receipt(3, "bad"), receipt(4))


def table():
    return {pk: (str(amount), by) for pk, amount, by in Receipt.objects.values_list("pk", "amount", "manifest_id")}


def changes():
    return sorted(Amendment.objects.values_list("kind", "key"))


def terms(result):
    (step,) = balance_of(result.instance).steps
    assert step.gaps == []
    return step.written, step.present, step.amended, step.rejected, step.pending


def test_a_correction_finishes_a_failed_import_and_supersedes_it(failed, receipts, manage):
    result = receipts("B", *map(receipt, (1, 2, 3, 4)), corrects="A")

    assert (result.status, result.manifest.corrects, terms(result)) == ("COMPLETED", "A", (2, 2, 0, 0, 0))
    assert [by for _, by in table().values()] == ["A", "A", "B", "B"]
    assert (status(failed.instance), terms(failed)) == ("ABANDONED", (2, 0, 0, 0, 2))
    assert "Superseded by the correction import_receipts B" in Action.objects.get(name="abandon").reason
    with pytest.raises(JobInstanceAbandoned, match=f"carry on with instance {result.instance}"):
        launch("import_receipts", manifest_id="A")
    with pytest.raises(JobInstanceAlreadyComplete):
        launch("import_receipts", manifest_id="B", corrects="A")
    code, text = manage("batch", "report", result.instance)
    assert code == 0 and "Chain, complete: A (ABANDONED) -> B (COMPLETED)" in text


def test_what_can_be_corrected(failed, receipts, csv_file):
    with pytest.raises(InvalidJobParameters, match="no manifest 'Z'"):
        receipts("B", receipt(1), corrects="Z")
    with pytest.raises(InvalidJobParameters, match="add --corrects"):
        receipts("B", receipt(1), amend=True)
    with pytest.raises(InvalidJobParameters, match="a correction needs a new id"):
        launch("import_receipts", manifest_id="A", corrects="A")
    completed = receipts("B", receipt(1), receipt(2), corrects="A")
    with pytest.raises(CorrectionRefused, match=r"only one.*--corrects B"):
        receipts("C", receipt(2), corrects="A")
    third = receipts("C", receipt(1), receipt(2), receipt(3), corrects="B")
    assert (third.status, status(completed.instance)) == ("COMPLETED", "COMPLETED")


def test_a_running_manifest_refuses(failed, receipts):
    operations.admit_here(LaunchRequest.to_restart(failed.instance, {}), TESTER)
    with pytest.raises(JobExecutionAlreadyRunning):
        receipts("B", receipt(1), corrects="A")


def test_only_one_of_several_racing_corrections_is_admitted(failed, csv_file, spawn):
    sources = {
        name: csv_file(receipt(1), receipt(2), receipt(number), name=name) for number, name in enumerate("BCD", 5)
    }
    racers = [
        spawn("runjob", "import_receipts", f"manifest_id={name}", f"source={source}", "--corrects", "A")
        for name, source in sources.items()
    ]
    assert (sorted(racer.outcome()[0] for racer in racers), Receipt.objects.count()) == ([0, 4, 4], 3)


def test_changed_rows_need_amend_and_the_refusal_records_nothing(failed, receipts):
    lines = receipt(1), receipt(2, "9.99"), receipt(3)
    with pytest.raises(RecordConflict, match=r"1 committed row: 'R2' \(amount '2.50' to '9.99'"):
        receipts("B", *lines, corrects="A")
    assert (JobInstance.objects.count(), status(failed.instance), table()["R2"]) == (1, "FAILED", ("2.50", "A"))

    result = receipts("B", *lines, corrects="A", amend=True)

    assert (result.status, terms(result), table()["R2"]) == ("COMPLETED", (1, 1, 1, 0, 0), ("9.99", "B"))
    change = Amendment.objects.get()
    before, after = json.loads(change.before), json.loads(change.after)
    assert (change.line, before["amount"], before["manifest_id"], after["amount"]) == (3, "2.50", "A", "9.99")


def test_amend_replaces_only_the_rows_of_ancestors(failed, receipts):
    receipts("X", receipt(7))
    receipts("B", receipt(1), receipt(3), corrects="A", missing="keep")
    lines = [receipt(number, "0.01") for number in (1, 3, 7)]
    result = receipts("C", *lines, corrects="B", amend=True, missing="keep", max_rejects=1)
    assert table() == {"R1": ("0.01", "C"), "R2": ("2.50", "A"), "R3": ("0.01", "C"), "R7": ("7.50", "X")}
    assert (terms(result), Reject.objects.get().error_type) == ((0, 0, 2, 1, 0), "RecordConflict")


def test_missing_rows_are_listed_and_stay_and_a_rejected_one_is_not_missing(receipts, manage):
    receipts("A", *map(receipt, (1, 2, 3)))
    result = receipts("B", receipt(1), receipt(3, "bad"), corrects="A", missing="keep", max_rejects=1)
    assert (changes(), len(table())) == ([("missing", "R2")], 3)
    assert "the correction lacks, and that stay: 1" in manage("batch", "report", result.instance)[1]


def test_listing_missing_rows_survives_a_failure(receipts, monkeypatch):
    receipts("A", *map(receipt, (1, 2, 3)))
    monkeypatch.setattr(preparations, "save", Faulty(preparations.save))
    assert receipts("B", receipt(1), receipt(4), corrects="A", missing="keep").status == "FAILED"
    result = launch("import_receipts", manifest_id="B")
    assert (terms(result), changes()) == ((1, 1, 0, 0, 0), [("missing", "R2"), ("missing", "R3")])


@pytest.mark.parametrize("chunk_size", [1, 2, 9])
def test_a_key_given_twice_is_a_conflict_even_across_a_restart(failed, receipts, chunk_size):
    lines = receipt(1), receipt(2, "5.00"), receipt(1, "6.00"), receipt(2, "7.00")
    options = {"corrects": "A", "amend": True, "chunk_size": chunk_size}
    with pytest.raises(CorrectionRefused, match="would reject 2 records"):
        receipts("B", *lines, **options)
    with fail_at("load", record=3):
        assert receipts("B", *lines, max_rejects=2, **options).status == "FAILED"
    assert terms(launch("import_receipts", manifest_id="B")) == (0, 1, 1, 2, 0)
    assert table() == {"R1": ("1.50", "A"), "R2": ("5.00", "B")}


def test_the_same_bytes_can_be_read_another_way(receipts):
    line = "R1,York,01/02/2026,1.00,GBP,"
    receipts("A", line, date_order="mdy")
    receipts("B", line, date_order="dmy", corrects="A", amend=True)
    assert Receipt.objects.get().issued_on == date(2026, 2, 1)


def test_the_plan_previews_each_kind_of_record_and_changes_nothing(receipts, csv_file, manage):
    old = receipts("A", receipt(1), receipt(2), receipt(3), receipt(4, "bad"), chunk_size=3)
    source = csv_file(receipt(1), receipt(2, "9.99"), receipt(4), receipt(5), receipt(6, "bad"), receipt(4))
    command = ["runjob", "import_receipts", "manifest_id=B", f"source={source}", "chunk_size=2", "--corrects", "A"]
    code, plan = manage(*command, "--plan", "--json")
    assert (code, plan["needs_amend"], plan["supersedes"]) == (0, True, [old.instance])
    text = manage(*command, "--plan")[1]
    assert "2 added, 1 changed, 2 unchanged, 1 missing, 1 rejected." in text and "missing: 'R3'" in text
    assert (JobInstance.objects.count(), len(table()), status(old.instance)) == (1, 3, "FAILED")

    result = manage(*command, "--amend", "--missing=keep", "max_rejects=1", "--json")[1]
    assert [result["steps"][1][name] for name in ("written", "amended", "present", "rejected")] == [2, 1, 2, 1]


def test_a_processor_takes_part_in_the_comparison_but_leaves_nothing_behind(csv_file):
    def double(item, run):
        Entry.objects.create(number=1)
        return item | {"amount": item["amount"] * 2}

    writer = ModelWriter(Receipt, key="receipt_id", provenance="manifest_id")
    job = file_job(ChunkStep("load", reader=CsvReader(Receipt), processor=double, writer=writer))
    launch(job, source=csv_file(receipt(1)))
    result = launch(job, manifest_id="N", source=csv_file(receipt(1), receipt(2)), corrects="M")
    assert (terms(result), entries()) == ((1, 1, 0, 0, 0), [1] * 2)

    launch(import_receipts, manifest_id="N", source=csv_file(receipt(9)))
    with pytest.raises(CorrectionRefused, match="import_receipts may also mark rows"):
        launch(job, manifest_id="O", source=csv_file(receipt(9, "1.00")), corrects="N", amend=True)


def test_an_amendment_that_breaks_a_constraint_is_rejected_alone(csv_file):
    writer = ModelWriter(Sale, key="reference", provenance="channel")
    job = file_job(ChunkStep("load", reader=CsvReader(Sale), writer=writer))
    launch(job, source=csv_file("a,1", "b,1", "c,1", header="reference,amount"))
    source = csv_file("a,2", "b,-2", "c,2", header="reference,amount")
    result = launch(job, manifest_id="N", source=source, corrects="M", amend=True, max_rejects=1)
    assert terms(result) == (0, 0, 2, 1, 0)
    assert list(Sale.objects.order_by("reference").values_list("amount", flat=True)) == [2, 1, 2]


def test_a_record_that_is_now_filtered_keeps_its_row(csv_file):
    writer = ModelWriter(Receipt, key="receipt_id", provenance="manifest_id")
    step = ChunkStep(
        "load", reader=CsvReader(Receipt), processor=lambda item, run: None if item["note"] else item, writer=writer
    )
    launch(job := file_job(step), source=csv_file(receipt(1)))
    result = launch(job, manifest_id="N", source=csv_file(receipt(1) + "void"), corrects="M", missing="remove")
    assert (result.status, changes(), table()) == ("COMPLETED", [], {"R1": ("1.50", "M")})


def test_amend_needs_a_provenance(csv_file):
    launch(job := file_job(load_step(Sale, "reference")), source=csv_file("a,1", header="reference,amount"))
    with pytest.raises(CorrectionRefused, match="provenance="):
        launch(job, manifest_id="N", source=csv_file("a,2", header="reference,amount"), corrects="M", amend=True)


def test_a_writer_must_be_safe_to_replay(csv_file):
    def correct(step):
        launch(job := file_job(step), source=csv_file("1", header="number"))
        return launch(job, manifest_id="N", corrects="M", source=csv_file("2", header="number"))

    custom = {"reader": CsvReader(Entry), "writer": lambda items, run: None}
    for unsafe in (ChunkStep("load", **custom), load_step(Entry)):
        with pytest.raises(CorrectionRefused, match="replay_safe=True"):
            correct(unsafe)
    assert correct(ChunkStep("load", replay_safe=True, **custom)).status == "COMPLETED"


class TestWithoutANaturalKey:
    @pytest.fixture
    def payments(self, csv_file):
        def run(manifest_id, *amounts, **options):
            source = csv_file(*(f"Acme,{amount}" for amount in amounts), header="supplier,amount", name=manifest_id)
            return launch("import_payments", manifest_id=manifest_id, source=source, chunk_size=2, **options)

        return run

    def total(self):
        return Payment.objects.aggregate(total=Sum("amount"))["total"]

    def test_a_chain_through_a_failed_correction_never_doubles_the_total(self, payments):
        payments("X", 1000)
        first = payments("A", 1, 2, 3)
        with pytest.raises(RecordConflict, match=r"remove 3 committed rows .* add --amend"):
            payments("B", 10, 20, 30, corrects="A")
        with fail_at("load", record=3):
            second = payments("B", 10, 20, 30, corrects="A", amend=True)
        assert (second.status, self.total(), balance_of(first.instance).chain_complete) == ("FAILED", 1030, False)

        third = payments("C", 100, 200, 300, corrects="B", amend=True)

        assert (terms(third), self.total(), balance_of(first.instance).chain_complete) == ((3, 0, 0, 0, 0), 1600, True)
        archive = [json.loads(each.before) for each in Amendment.objects.filter(kind="removed")]
        assert sorted((row["manifest_id"], Decimal(row["amount"])) for row in archive) == [
            *(("A", amount) for amount in (1, 2, 3)),
            *(("B", amount) for amount in (10, 20)),
        ]

    @pytest.mark.parametrize("finish", [{"manifest_id": "B"}, {"manifest_id": "C", "corrects": "B", "amend": True}])
    def test_removal_resumes_after_a_failure(self, payments, monkeypatch, tmp_path, finish):
        payments("A", 1, 2, 3, 4, 5)
        faulty = Faulty(TableRows.delete, lambda *arguments: Payment.objects.count() == 1)
        monkeypatch.setattr(TableRows, "delete", lambda *arguments: faulty(*arguments))
        assert (payments("B", 7, corrects="A", amend=True).status, Payment.objects.count()) == ("FAILED", 3)
        launch("import_payments", source=tmp_path / "B", **finish)
        assert (self.total(), changes()) == (7, [("removed", str(record)) for record in range(1, 6)])

    def test_a_file_loaded_under_the_wrong_id_can_be_moved_on_purpose(self, payments):
        payments("MON", 200)
        payments("MON-2", 100, corrects="MON", amend=True)
        with pytest.raises(DuplicateInput, match="same_bytes_as=MON"):
            payments("TUE", 200)
        assert (payments("TUE", 200, same_bytes_as="MON").status, self.total()) == ("COMPLETED", 300)
        with pytest.raises(DuplicateInput, match="imported twice"):
            payments("WED", 200, same_bytes_as="MON")

    @pytest.fixture
    def two_regions(self, csv_file):
        def region(name):
            return JobStep(
                name,
                import_payments,
                parameters=lambda run: {"manifest_id": run.params["id"] + name, "source": run.params[name]},
            )

        sources = {"n": SourceField(), "s": SourceField()}
        job = make_job(region("n"), region("s"), identity={"id": forms.CharField()}, options=sources)

        def run(id, north, south, **options):
            files = {
                name: csv_file(f"Acme,{amount}", header="supplier,amount", name=id + name)
                for name, amount in (("n", north), ("s", south))
            }
            return launch(job, id=id, **files, **options)

        return run

    @pytest.mark.parametrize("named", ["An", "As"])
    def test_each_step_of_a_parent_corrects_its_own_child(self, two_regions, named):
        two_regions("A", 100, 200)
        assert two_regions("B", 110, 220, corrects=named, amend=True).status == "COMPLETED"
        assert sorted(Payment.objects.values_list("manifest_id", "amount")) == [("Bn", 110), ("Bs", 220)]

    def test_a_child_that_the_last_correction_never_reached_is_still_corrected(self, two_regions):
        two_regions("A", 100, 200)
        with fail_at("load", record=1):
            assert two_regions("B", 110, 220, corrects="An", amend=True).status == "FAILED"
        two_regions("C", 111, 222, corrects="Bn", amend=True)
        assert sorted(Payment.objects.values_list("manifest_id", "amount")) == [("Cn", 111), ("Cs", 222)]

    def test_nothing_committed_needs_no_amend(self, payments):
        payments("A", "bad", 1)
        assert (payments("B", 5, corrects="A").status, self.total()) == ("COMPLETED", 5)


class TestWithAParent:
    @pytest.fixture
    def close_day(self, receipts, tmp_path):
        self.target = tmp_path / "day.csv"
        return lambda *arguments, **options: receipts(*arguments, job="close_day", **{"target": self.target, **options})

    @pytest.fixture
    def parent(self, close_day):
        return close_day("A", receipt(1), receipt(2), receipt(3, "bad"))

    def exported(self):
        return self.target.read_text().splitlines()[1:]

    def test_correcting_it_reaches_the_child_and_supersedes_both(self, parent, close_day):
        lines = [receipt(1), receipt(2, "9.99"), receipt(3)]
        with pytest.raises(RecordConflict):
            close_day("B", *lines, corrects="A")
        assert set(InstanceSummary.objects.values_list("label", "status")) == {("A", "FAILED")}

        seen = []

        @receiver(signals.job_started)
        def look(**kwargs):
            seen.append((status(parent.instance), status(parent.steps[0].child)))

        result = close_day("B", *lines, corrects="A", amend=True)
        assert (result.status, seen[0], self.exported()) == ("COMPLETED", ("ABANDONED", "ABANDONED"), lines)
        assert [child.manifest.corrects for child in balance_of(result.instance).children] == ["A", None]

    def test_a_completed_one_stays_and_its_export_is_corrected_too(self, close_day, tmp_path):
        first = close_day("A", receipt(1), target=tmp_path / "first.csv")
        second = close_day("B", receipt(2), corrects="A", missing="keep")
        assert (status(first.instance), self.exported()) == ("COMPLETED", [receipt(1), receipt(2)])
        assert [child.manifest.corrects for child in balance_of(second.instance).children] == ["A", "A"]

    @pytest.mark.parametrize("ending", ["COMPLETED", "FAILED"])
    def test_it_follows_a_child_that_was_corrected_alone(self, parent, receipts, ending, manage):
        with fail_at("load", record=4) if ending == "FAILED" else nullcontext():
            correction = receipts("B", *map(receipt, (1, 2, 4, 3)), corrects="A")
        assert correction.status == ending
        assert "blocked" not in manage("batch", "restart", parent.instance, "--plan")[1]
        result = launch("close_day", manifest_id="A")
        assert (result.status, result.steps[0].child) == ("COMPLETED", correction.instance)
        assert self.exported() == [receipt(n) for n in (1, 2, 3, 4)]

    def test_it_does_not_finish_an_export_that_began_before_the_correction(self, close_day, receipts):
        self.target.write_text("in the way")
        assert close_day("A", receipt(1), receipt(2, "bad"), max_rejects=1).status == "FAILED"
        self.target.unlink()
        receipts("B", receipt(1), receipt(2), corrects="A")
        with pytest.raises(JobNotRestartable, match="--corrects B"):
            launch("close_day", manifest_id="A")
        assert close_day("C", receipt(1), receipt(2), corrects="B").status == "COMPLETED"
        assert self.exported() == [receipt(1), receipt(2)]
        assert not InstanceSummary.objects.filter(status="FAILED").exists()
