"""Job(approve_changes=True)."""

from dataclasses import replace

import pytest
from django import forms

from batchadmin import (
    AwaitingApproval,
    ChunkStep,
    CsvReader,
    JobStep,
    ModelWriter,
    SourceField,
    Sync,
    forward,
    launch,
    register,
    undo,
)
from batchadmin.models import Alert, ApprovalRequest
from jobs.models import Receipt
from tests.approvals.support import asked, state
from tests.console.support import amounts
from tests.support import Faulty, file_job, make_job, receipt, status

pytestmark = pytest.mark.django_db(transaction=True)

LOADED = {"R1": "1.50", "R2": "2.50"}
AMENDED = {"R1": "9.00", "R2": "2.50"}


def load(sync=None, **arguments):
    writer = ModelWriter(Receipt, provenance="manifest_id", sync=sync)
    return ChunkStep("load", reader=CsvReader(Receipt), writer=writer, **arguments)


@pytest.fixture
def job():
    return file_job(load(), approve_changes=True)


@pytest.fixture
def original(csv_file):
    return csv_file(receipt(1), receipt(2))


@pytest.fixture
def mended(csv_file):
    return csv_file(receipt(1, "9.00"), receipt(2), name="mended.csv")


@pytest.fixture
def loaded(job, original):
    return launch(job, source=original)


def correct(job, source, new_id="M-r2", **arguments):
    return launch(job, manifest_id=new_id, source=source, corrects="M", **arguments)


def test_a_load_and_a_correction_that_only_adds_need_none(job, loaded, csv_file):
    more = csv_file(receipt(1), receipt(2), receipt(3), name="more.csv")
    assert loaded.status == correct(job, more).status == "COMPLETED"


def test_amending_waits_and_shows_what_it_would_change(job, loaded, mended, answer):
    result = correct(job, mended, amend=True)
    (effect,) = asked(result).figures.effects
    assert asked(result).question == "It needs approval to amend stored rows."
    assert (effect.count("changed"), effect.totals[1].shown("change"), amounts()) == (1, "+7.50", LOADED)
    with pytest.raises(AwaitingApproval):
        correct(job, mended, amend=True)
    assert answer(result) == 0 and amounts() == AMENDED


def test_so_does_removing_but_not_keeping_the_missing_rows(job, loaded, csv_file, answer):
    short = csv_file(receipt(1), name="short.csv")
    result = correct(job, short, missing="remove")
    assert "remove the rows" in asked(result).question and amounts() == LOADED
    assert answer(result) == 0 and list(amounts()) == ["R1"]
    other = csv_file(receipt(3), name="other.csv")
    assert launch(job, manifest_id="M-r3", source=other, corrects="M-r2", missing="keep").status == "COMPLETED"


def test_it_asks_again_if_the_rows_have_changed_since(job, loaded, mended, answer):
    result = correct(job, mended, amend=True)
    Receipt.objects.filter(pk="R2").update(amount=100)
    assert answer(result) == 5 and amounts()["R1"] == "1.50"
    assert asked(result).figures.effects[0].count("changed") == 2


def test_a_declined_correction_is_withdrawn_so_that_it_can_be_sent_again(job, loaded, mended, answer):
    result = correct(job, mended, amend=True)
    assert answer(result, "decline") == 0
    assert (state(result), amounts()) == ("UNDONE", LOADED)
    assert answer(correct(job, mended, "M-r3", amend=True)) == 0 and amounts() == AMENDED


def test_an_approved_correction_that_fails_halfway_resumes_without_asking(original, mended, answer):
    fault = Faulty(
        lambda item, run: item,
        lambda item, run: run.is_correction and not run.is_dry_run and item["receipt_id"] == "R2",
    )
    job = file_job(load(processor=fault), approve_changes=True)
    launch(job, source=original)
    assert answer(correct(job, mended, amend=True, chunk_size=1)) == 1
    assert launch(job, manifest_id="M-r2").status == "COMPLETED" and amounts() == AMENDED


def test_leave_that_is_asked_for_only_at_a_restart_needs_it_too(manage, original, csv_file):
    fault = Faulty(lambda item, run: item, lambda item, run: run.is_correction and not run.is_dry_run)
    job = file_job(load(processor=fault), approve_changes=True)
    launch(job, source=original)
    failed = correct(job, csv_file(receipt(1), receipt(2), receipt(3), name="more.csv"))
    assert manage("batch", "restart", failed.instance, "--amend")[0] == 5
    assert state(failed) == "AWAITING_APPROVAL"


@pytest.mark.parametrize(("limit", "ending"), [(0.5, "COMPLETED"), (0.9, "STOPPED")])
def test_raising_max_missing_waits(original, csv_file, limit, ending):
    job = file_job(load(Sync(Receipt.objects.all(), delete=True, max_missing=0.5)), approve_changes=True)
    launch(job, source=original)
    short = csv_file(receipt(1), name="short.csv")
    assert launch(job, manifest_id="N", source=short, max_missing=limit).status == ending
    assert len(amounts()) == (1 if ending == "COMPLETED" else 2)


def test_an_undo_waits(loaded, answer):
    result = undo(loaded.instance, reason="Wrong file")
    assert asked(result).figures.effects[0].count("removed") == 2 and amounts() == LOADED
    with pytest.raises(AwaitingApproval):
        undo(loaded.instance, reason="Wrong file")
    assert answer(result) == 0 and amounts() == {}


def test_the_command_and_the_alert_say_what_waits(manage, job, loaded):
    code, text = manage("batch", "undo", loaded.instance, "--reason", "Wrong file")
    assert code == 5 and f"`batch approve {loaded.instance + 1}`" in text
    assert Alert.objects.get().subject == f"The undo of {job.name} M is awaiting approval"


def test_a_declined_undo_is_called_off(loaded, answer):
    assert answer(undo(loaded.instance, reason="Wrong file"), "decline") == 0
    assert (state(loaded), amounts()) == ("COMPLETED", LOADED)
    assert undo(loaded.instance, reason="Really").status == "STOPPED"


@pytest.mark.parametrize("guarded", ["parent", "child"])
class TestFamilies:
    @pytest.fixture
    def jobs(self, guarded, original):
        child = file_job(load(), approve_changes=guarded == "child")
        parent = make_job(
            JobStep("import", child, parameters=forward("manifest_id", "source")),
            identity={"manifest_id": forms.CharField(initial="M")},
            options={"source": SourceField()},
            approve_changes=guarded == "parent",
        )
        return register(parent), child, launch(parent, source=original)

    def test_one_approval_of_the_parent_covers_its_child(self, jobs, mended, answer):
        result = correct(jobs[0], mended, amend=True)
        assert asked(result).figures.effects[0].count("changed") == 1
        assert answer(result) == 0 and amounts() == AMENDED and ApprovalRequest.objects.count() == 1

    def test_a_declined_parent_can_be_corrected_anew(self, jobs, mended, answer):
        assert answer(correct(jobs[0], mended, amend=True), "decline") == 0
        assert answer(correct(jobs[0], mended, "M-r3", amend=True)) == 0 and amounts() == AMENDED

    def test_the_child_alone_needs_it(self, jobs, mended):
        assert correct(jobs[1], mended, amend=True).status == "STOPPED" and amounts() == LOADED

    @pytest.mark.parametrize("generation", [0, 1])
    def test_an_undo_of_either_needs_it(self, jobs, generation):
        result = undo(jobs[2].instance + generation, reason="Wrong file")
        assert (status(result.instance), amounts()) == ("STOPPED", LOADED)


def test_other_jobs_are_not_affected(job, original, mended):
    plain = replace(job, name="plain", approve_changes=False)
    register(job)
    launch(plain, source=original)
    assert correct(plain, mended, amend=True).status == "COMPLETED"
