"""What is paid is what was shown, whatever else happens around an approval."""

import os
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from django import forms
from django.db import connection

from batchadmin import (
    Approval,
    AwaitingApproval,
    ChunkStep,
    CsvReader,
    Decision,
    FileManifest,
    FlowStep,
    GiveUp,
    JobStep,
    ModelWriter,
    Refusal,
    SourceField,
    Stop,
    TargetField,
    TaskStep,
    forward,
    launch,
    register,
    undo,
)
from batchadmin.models import Action
from batchadmin.operations import approving
from batchadmin.repository.actions import Actor
from jobs.batch.exports import export_receipts
from jobs.models import Receipt
from tests.approvals.support import asked, state
from tests.console.support import amounts
from tests.support import Faulty, deployed, file_job, make_job, receipt, status, task

pytestmark = pytest.mark.django_db(transaction=True)

FILE = {"identity": {"manifest_id": forms.CharField(initial="M")}, "options": {"source": SourceField()}}


def load(**arguments):
    return ChunkStep(
        "load", reader=CsvReader(Receipt), writer=ModelWriter(Receipt, provenance="manifest_id"), **arguments
    )


def importing(child):
    return JobStep("import", child, parameters=forward("manifest_id", "source"))


def paying(paid, amount, failures=0):
    fault = Faulty(times=failures)

    def pay(run):
        fault()
        paid.append(str(amount(run)))

    return TaskStep("pay", pay)


def total_of(job):
    return lambda run: sum(row.amount for row in run.rows_of(job or run.job, run.params["manifest_id"]))


@pytest.fixture
def child():
    return file_job(load())


@pytest.fixture
def original(csv_file):
    return csv_file(receipt(1), receipt(2))


@pytest.fixture
def larger(csv_file):
    return csv_file(receipt(1), receipt(2), receipt(3, "900.00"), name="larger.csv")


class TestLeaveToAmend:
    @pytest.mark.parametrize("exists", [True, False])
    def test_it_asks_again_if_a_step_fetches_another_file(self, answer, child, original, csv_file, tmp_path, exists):
        def fetch(run):
            if run.is_correction:
                csv_file(receipt(1, "900.00"), receipt(2), name="fix.csv")

        parent = make_job(TaskStep("fetch", fetch), importing(child), approve_changes=True, **FILE)
        launch(parent, source=original)
        if exists:
            csv_file(receipt(1, "9.00"), receipt(2), name="fix.csv")
        result = launch(parent, manifest_id="N", source=tmp_path / "fix.csv", corrects="M", amend=True)
        assert (answer(result), amounts()["R1"]) == (5, "1.50")
        assert asked(result).figures.effects[0].totals[1].shown("change") == "+898.50"
        assert (answer(result), amounts()["R1"]) == (0, "900.00")

    def test_a_child_whose_file_was_not_shown_asks_by_itself(self, answer, child, original, csv_file):
        def fetch(run):
            mended = csv_file(receipt(1, "900.00"), receipt(2), name="fix.csv")
            run.job_context["source"] = str(mended if run.is_correction else original)

        parent = make_job(TaskStep("fetch", fetch), importing(child), approve_changes=True, identity=FILE["identity"])
        launch(parent)
        result = launch(parent, manifest_id="N", corrects="M", amend=True)
        assert (answer(result), amounts()["R1"]) == (5, "1.50") and asked(result).instance.job_name == child.name
        assert (answer(result), amounts()["R1"]) == (0, "900.00")

    def test_halfway_it_shows_what_is_left_to_change(self, manage, original, csv_file):
        def is_due(item, run):
            return run.is_correction and not run.is_dry_run and item["receipt_id"] == "R4"

        job = file_job(load(processor=Faulty(lambda item, run: item, is_due)), approve_changes=True)
        launch(job, source=original)
        source = csv_file(*map(receipt, (3, 4, 1, 2)), name="fix.csv")
        failed = launch(job, manifest_id="N", source=source, corrects="M", chunk_size=1)
        Receipt.objects.filter(pk="R1").update(amount=500)
        manage("batch", "restart", failed.instance, "--amend")
        assert asked(failed).figures.effects[0].count("changed") == 1

    def test_a_parent_that_cannot_restart_fails_rather_than_wait_for_ever(self, child, original, csv_file):
        register(make_job(importing(child), approve_changes=True, **FILE))
        other = make_job(importing(child), restartable=False, **FILE)
        launch(other, source=original)
        mended = csv_file(receipt(1, "9.00"), receipt(2), name="fix.csv")
        result = launch(other, manifest_id="N", source=mended, corrects="M", amend=True)
        assert "could never go on" in result.error.message and amounts()["R1"] == "1.50"


class TestChildren:
    def test_a_correction_of_one_after_the_approval_asks_again(self, answer, child, original, larger):
        paid = []
        parent = make_job(importing(child), Approval("release"), paying(paid, total_of(child), 1), **FILE)
        result = launch(parent, source=original)
        assert answer(result) == 1
        launch(child, manifest_id="N", source=larger, corrects="M")
        assert dict(asked(launch(parent)).figures.totals)["Total amount of those rows"] == "904.00" and paid == []
        assert answer(result) == 0 and paid == ["904.00"]

    def test_so_does_one_that_replaces_a_failed_child(self, answer, child, csv_file, larger):
        paid = []
        parent = make_job(Approval("release"), importing(child), paying(paid, total_of(child)), **FILE)
        result = launch(parent, source=csv_file(receipt(1), receipt(2, "1.005")))
        assert answer(result) == 1
        launch(child, manifest_id="N", source=larger, corrects="M")
        assert (launch(parent).status, paid) == ("STOPPED", [])
        assert answer(result) == 0 and paid == ["904.00"]

    def test_one_cannot_be_undone_while_its_parent_is_unfinished(self, answer, child, original):
        parent = make_job(importing(child), Approval("release"), paying([], str, 1), **FILE)
        result = launch(parent, source=original)
        answer(result)
        with pytest.raises(Refusal, match="would go on without its rows"):
            undo(result.instance + 1, reason="Wrong file")

    def test_whoever_corrected_one_cannot_approve(self, answer, approver, child, original, larger):
        result = launch(make_job(importing(child), Approval("release"), **FILE), source=original)
        correction = launch(child, manifest_id="N", source=larger, corrects="M")
        Action.objects.filter(instance=correction.instance).update(actor=approver.username)
        assert answer(result) == 4

    def test_no_fallback_runs_for_one_that_waits(self, answer):
        paid = []
        waiting = make_job(Approval("release"), paying(paid, lambda run: "bank A"))
        alone = launch(waiting)
        launch(make_job(JobStep("run", waiting, on={"FAILED": GiveUp(paying(paid, lambda run: "bank B"))})))
        assert answer(alone) == 0 and paid == ["bank A"]

    def test_one_whose_input_cannot_be_foreseen_is_named(self, child, original):
        step = JobStep("import", child, parameters=lambda run: {"source": str(original)})
        assert (
            "these figures leave that input out" in asked(launch(make_job(Approval("release"), step))).figures.notes[0]
        )


class TestPayingChild:
    """It comes after a child that imports, and fails once."""

    @pytest.fixture(params=["in the parent", "in the child"])
    def family(self, request, child):
        paid = []
        release = Approval("release", show=lambda run: {"To pay": total_of(child)(run)})
        own, of_parent = ([], [release]) if request.param == "in the parent" else ([release], [])
        payer = make_job(*own, paying(paid, total_of(child), 1), identity=FILE["identity"])
        payout = JobStep("payout", payer, parameters=forward("manifest_id"))
        return make_job(importing(child), *of_parent, payout, **FILE), payer, paid

    def test_restarted_alone_it_asks(self, answer, family, child, original, larger):
        parent, payer, paid = family
        assert answer(launch(parent, source=original)) == 1
        launch(child, manifest_id="N", source=larger, corrects="M")
        assert "without its parent" in asked(launch(payer)).question and paid == []

    def test_whoever_corrected_its_sibling_cannot_answer(self, answer, approver, family, child, original, larger):
        result = launch(family[0], source=original)
        correction = launch(child, manifest_id="N", source=larger, corrects="M")
        Action.objects.filter(instance=correction.instance).update(actor=approver.username)
        assert answer(result) == 4 and Action.objects.get(name="approve").refused

    @pytest.mark.parametrize("is_in_parent", [True, False])
    def test_a_step_of_the_parent_that_runs_again_may_not_change_the_amount(self, answer, is_in_parent):
        paid, owed, table = [], [5], {}
        add_up = TaskStep("add_up", lambda run: table.update(total=owed[0]), allow_start_if_complete=True)
        release = Approval("release", show=lambda run: table)
        own, of_parent = ([], [release]) if is_in_parent else ([release], [])
        payer = make_job(*own, paying(paid, lambda run: table["total"], 1))
        parent = make_job(add_up, *of_parent, JobStep("payout", payer))
        assert answer(launch(parent)) == 1
        owed[0] = 5000
        assert launch(parent).status == "STOPPED"
        with pytest.raises(AwaitingApproval):
            launch(payer)
        assert paid == []

    def test_rows_that_it_has_yet_to_pin_are_covered_while_the_parent_waits(self, answer, original, tmp_path):
        launch("import_receipts", manifest_id="M", source=original)
        export = JobStep("export", export_receipts, parameters=forward("manifest_id", "target"))
        parent = make_job(Approval("release"), export, identity=FILE["identity"], options={"target": TargetField()})
        result = launch(parent, target=tmp_path / "out.csv")
        assert "would now select 2 rows" in asked(result).figures.notes[0]
        Receipt.objects.filter(pk="R1").update(amount=900)
        assert answer(result) == 5


class TestRestarts:
    def test_the_condition_is_asked_again_when_a_file_that_is_not_pinned_changes(self, child, original, csv_file):
        release = Approval("release", when=lambda run: os.path.getsize(run.params["source"]) > 500)
        parent = make_job(release, TaskStep("prepare", Faulty()), importing(child), **FILE)
        assert launch(parent, source=original).status == "FAILED"
        csv_file(*map(receipt, range(1, 50)))
        assert (launch(parent).status, amounts()) == ("STOPPED", {})

    @pytest.mark.parametrize(("owed_later", "ending"), [(5, "COMPLETED"), (5000, "STOPPED")])
    @pytest.mark.parametrize("is_conditional", [True, False])
    def test_a_step_that_runs_again_may_not_change_the_amount(self, answer, is_conditional, owed_later, ending):
        paid, owed = [], [5]

        def total(run):
            return run.job_context["total"]

        add_up = TaskStep("add_up", lambda run: run.job_context.update(total=owed[0]), allow_start_if_complete=True)
        release = Approval("release", show=lambda run: {"To pay": total(run)})
        if is_conditional:
            release = replace(release, when=lambda run: total(run) > 100)
        job = make_job(add_up, release, paying(paid, total, failures=1))
        result = launch(job)
        if not is_conditional:
            answer(result)
        assert status(result.instance) == "FAILED"
        owed[0] = owed_later
        assert launch(job).status == ending and "5000" not in paid

    def test_asked_again_halfway_it_shows_the_whole_file(self, answer, csv_file):
        job = file_job(Approval("release"), load())
        source = csv_file(receipt(1), receipt(2, "1.005"), receipt(3, "900.00"))
        assert answer(launch(job, source=source, chunk_size=1)) == 1
        assert asked(launch(job, max_rejects=1)).figures.previews[0].totals == {"amount": "901.50"}

    def test_a_file_may_be_archived_once_its_child_has_it(self, answer, child, original):
        archive = TaskStep("archive", lambda run: original.unlink())
        steps = [Approval("release"), importing(child), archive, JobStep("next", make_job(task("work")))]
        assert answer(launch(make_job(*steps, **FILE), source=original)) == 0

    def test_another_file_at_the_path_asks_again_even_if_a_child_has_kept_the_first(self, answer, original, csv_file):
        keeping = file_job(load(), manifest=FileManifest(id="manifest_id", source="source", keep=True))
        sent = []
        send = paying(sent, lambda run: Path(run.params["source"]).read_text())
        result = launch(make_job(importing(keeping), Approval("release"), send, **FILE), source=original)
        csv_file(receipt(7))
        assert (answer(result), sent) == (5, [])

    def test_an_approval_that_was_asked_for_again_holds_no_serial_job_up(self, answer, original, larger):
        job = file_job(load(), Approval("release", on={"*": Stop()}), task("pay"), serial=True)
        result = launch(job, source=original)
        Receipt.objects.update(amount=1)
        assert (answer(result), answer(result), state(result)) == (5, 5, "STOPPED")
        Receipt.objects.all().delete()
        assert asked(launch(job, manifest_id="N", source=larger)).step == "release"

    def test_an_approved_serial_instance_is_not_overtaken_before_it_resumes(self, original, larger):
        job = file_job(load(), Approval("release"), serial=True)
        approving.approve(launch(job, source=original).instance, "Checked", Actor("approver", "console"))
        with pytest.raises(AwaitingApproval):
            launch(job, manifest_id="N", source=larger)
        assert launch(job).status == "COMPLETED"

    def test_batch_resume_carries_on_if_the_approver_s_process_died(self, manage):
        result = launch(make_job(Approval("release"), task("pay")))
        approving.approve(result.instance, "Checked", Actor("approver", "console"))
        assert manage("batch", "resume")[0] == 0 and status(result.instance) == "COMPLETED"

    def test_what_can_never_go_on_is_not_approved(self, answer):
        job = make_job(task("prepare"), Approval("release"))
        result = launch(job)
        deployed(job, steps=[task("renamed"), Approval("release")])
        assert answer(result) == 4 and state(result) == "AWAITING_APPROVAL"


def test_the_total_includes_rows_that_were_already_present(answer, original, larger):
    paid = []
    job = file_job(load(), Approval("release"), paying(paid, total_of(None)))
    answer(launch(job, source=original))
    result = launch(job, manifest_id="N", source=larger)
    assert dict(asked(result).figures.totals)["Total amount of those rows"] == "904.00"
    assert answer(result) == 0 and paid[1] == "904.00"


def test_a_file_that_cannot_be_read_does_not_give_the_approval_up(tmp_path):
    paid = []
    job = make_job(Approval("release", on={"FAILED": GiveUp()}), paying(paid, str), options={"extra": SourceField()})
    assert (launch(job, extra=tmp_path).status, paid) == ("FAILED", [])


@pytest.mark.parametrize("wrap", [list, lambda steps: [FlowStep("inner", steps)]])
def test_a_file_that_is_declined_before_it_is_loaded_can_be_sent_again(answer, original, wrap):
    job = file_job(*wrap([Approval("release"), load()]))
    declined = launch(job, source=original)
    assert answer(declined, "decline") == 0 and state(declined) == "UNDONE"
    assert answer(launch(job, manifest_id="N", source=original)) == 0


def test_a_branch_that_is_not_taken_is_not_previewed(original):
    branches = {"A": [Approval("release"), load()], "B": replace(load(), name="other")}
    result = launch(file_job(Decision("which", lambda run: "A", on=branches)), source=original)
    assert [each.step for each in asked(result).figures.previews] == ["load"]


def test_a_serial_job_takes_no_new_instance_while_one_waits(manage, answer, original, larger, tmp_path):
    job = register(file_job(load(), Approval("release"), serial=True))
    os.utime(original, (1, 1))
    first = launch(job, manifest_id=original.name, source=original)
    with pytest.raises(AwaitingApproval, match="in order"):
        launch(job, manifest_id="N", source=larger)
    assert "is waiting for approval" in manage("runjob", job.name, "--each", original)[1]
    correction = launch(job, manifest_id="N", source=larger, corrects=original.name)
    assert (status(first.instance), answer(correction)) == ("ABANDONED", 0)


@pytest.mark.postgres_only
def test_of_two_answers_at_once_one_stands():
    result = launch(make_job(Approval("release")))
    together, outcomes = threading.Barrier(2), []

    def give(answer):
        together.wait()
        try:
            answer(result.instance, "Checked", Actor(answer.__name__, "console"), 1)
            outcomes.append("stands")
        except Refusal:
            outcomes.append("refused")
        connection.close()

    threads = [threading.Thread(target=give, args=[each]) for each in (approving.approve, approving.decline)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(outcomes) == ["refused", "stands"]


KEPT = FileManifest(id="manifest_id", source="source", keep=True)


def test_a_kept_copy_does_not_vouch_for_the_path_that_a_child_is_handed(answer, original, csv_file, child):
    job = file_job(Approval("release"), TaskStep("prepare", Faulty()), importing(child), manifest=KEPT)
    waiting = launch(job, source=original)
    answer(waiting)
    csv_file(receipt(7, "9000.00"))
    assert launch(job).status == "STOPPED"
    assert asked(waiting).figures.previews[0].totals == {"amount": "9,000.00"} and not Receipt.objects.exists()


def test_nor_for_the_path_that_a_task_reads(answer, original, csv_file):
    sent = []
    send = paying(sent, lambda run: Path(run.params["source"]).read_text())
    waiting = launch(file_job(load(), Approval("release"), send, manifest=KEPT), source=original)
    csv_file(receipt(7, "9000.00"))
    answer(waiting)
    assert sent == [] and "the input or the parameters have changed" in asked(waiting).figures.notes[0]
    assert f"{original} now holds another file" in asked(waiting).figures.notes[1]


def test_a_condition_cannot_wave_through_a_file_that_it_has_not_seen(original, csv_file):
    sent = []
    send = paying(sent, lambda run: Path(run.params["source"]).read_text(), failures=1)
    job = file_job(load(), Approval("release", when=lambda run: False), send, manifest=KEPT)
    assert launch(job, source=original).status == "FAILED"
    csv_file(receipt(7, "9000.00"))
    assert launch(job).status == "STOPPED" and sent == []


def test_nor_one_that_came_before_it_was_first_asked(original, csv_file):
    sent = []
    send = paying(sent, lambda run: Path(run.params["source"]).read_text())
    job = file_job(
        load(), TaskStep("check", Faulty()), Approval("release", when=lambda run: False), send, manifest=KEPT
    )
    assert launch(job, source=original).status == "FAILED"
    csv_file(receipt(7, "9000.00"))
    assert launch(job).status == "STOPPED" and sent == []


def test_a_kept_copy_serves_when_its_path_cannot_be_read(answer, original):
    waiting = launch(file_job(Approval("release"), load(), manifest=KEPT), source=original)
    original.unlink()
    original.mkdir()
    answer(waiting)
    assert state(waiting) == "COMPLETED"


def test_a_child_that_takes_the_path_as_text_gets_no_other_file(answer, original, csv_file):
    sent = []
    send = paying(sent, lambda run: Path(run.params["source"]).read_text())
    child = make_job(send, identity=FILE["identity"], options={"source": forms.CharField()})
    swap = TaskStep("slow", lambda run: csv_file(receipt(7, "9000.00")) and None)
    waiting = launch(make_job(Approval("release"), swap, importing(child), **FILE), source=original)
    answer(waiting)
    assert sent == [] and asked(waiting)


def test_the_next_file_does_not_hold_up_a_child_that_takes_none(answer, original, csv_file, child):
    def archive(run):
        original.rename(original.with_suffix(".done"))
        csv_file(receipt(7))

    last = JobStep("last", make_job(task("work")))
    waiting = launch(
        make_job(Approval("release"), importing(child), TaskStep("archive", archive), last, **FILE), source=original
    )
    answer(waiting)
    assert state(waiting) == "COMPLETED"
