from dataclasses import replace
from datetime import timedelta

import pytest
from django import forms
from django.utils import timezone

from batchadmin import (
    Approval,
    AwaitingApproval,
    ChunkStep,
    CsvReader,
    FlowStep,
    GiveUp,
    InvalidJobDefinition,
    JobInstanceAbandoned,
    JobStep,
    ManifestMismatch,
    ModelWriter,
    SourceField,
    Split,
    Stop,
    TaskStep,
    forward,
    launch,
    queries,
)
from batchadmin.models import Action, Alert, ApprovalRequest, InstanceSummary
from batchadmin.testing import approve_requests, assert_restartable, run_job
from jobs.batch.imports import import_receipts
from jobs.models import Receipt
from tests.approvals.support import asked, state
from tests.sandbox.models import Sale
from tests.support import Faulty, deployed, file_job, load_step, make_job, receipt, status, task

pytestmark = pytest.mark.django_db(transaction=True)

AMOUNT = {"amount": forms.IntegerField(required=False)}
FILE = {"identity": {"manifest_id": forms.CharField(initial="M")}, "options": {"source": SourceField()}}
LOAD = ChunkStep("load", reader=CsvReader(Receipt), writer=ModelWriter(Receipt, provenance="manifest_id"))


class Payments(list):
    """Its step notes each amount that it pays, after failing as often as it is told to."""

    def step(self, failures=0):
        fault = Faulty(times=failures)
        return TaskStep("pay", lambda run: fault() or self.append(run.params.get("amount")))


@pytest.fixture
def paid():
    return Payments()


@pytest.fixture
def source(csv_file):
    return csv_file(receipt(1), receipt(2))


def test_it_waits_under_attention_with_an_alert_until_someone_approves(answer, approver, paid):
    result = launch(make_job(task("prepare"), Approval("release"), paid.step(), options=AMOUNT), amount=5)
    assert (result.status, paid) == ("STOPPED", [])
    assert [(row.state, row.error) for row in queries.attention().waiting] == [
        ("AWAITING_APPROVAL", "Step release needs approval.")
    ]
    assert Alert.objects.get().kind == "awaiting approval"
    assert answer(result) == 0 and paid == [5]
    entry = Action.objects.get(name="approve")
    assert (entry.actor, entry.reason, entry.refused) == (approver.username, "Checked", False)
    assert answer(result) == 4 and paid == [5]


def test_no_restart_or_repeated_command_passes_it(manage, paid):
    job = make_job(Approval("release"), paid.step())
    result = launch(job)
    with pytest.raises(AwaitingApproval, match=f"batch approve {result.instance}"):
        launch(job)
    assert manage("runjob", job.name)[0] == manage("batch", "restart", result.instance, "--accept-changes")[0] == 4
    InstanceSummary.objects.update(interrupted=True)
    manage("batch", "resume")
    deployed(job, steps=job.steps[1:])  # nor does taking the step out
    assert manage("runjob", job.name, "--accept-changes")[0] == 4
    assert (paid, InstanceSummary.objects.get().attempts) == ([], 1)


def test_declining_abandons_it(answer, paid):
    job = make_job(task("prepare"), Approval("release"), paid.step())
    result = launch(job)
    assert answer(result, "decline") == 0
    with pytest.raises(JobInstanceAbandoned):
        launch(job)
    assert paid == [] and not queries.attention().waiting
    assert answer(result) == 4


def test_abandoning_withdraws_the_request(manage, answer):
    result = launch(make_job(Approval("release")))
    manage("batch", "abandon", result.instance, "--reason", "Not today")
    assert answer(result) == 4 and status(result.instance) == "ABANDONED"


@pytest.mark.parametrize("decision", ["approve", "decline"])
def test_whoever_launched_it_cannot_answer(answer, approver, decision):
    result = launch(make_job(Approval("release")))
    Action.objects.update(actor=approver.username.upper())
    assert answer(result, decision) == 4
    assert Action.objects.get(name=decision).refused and state(result) == "AWAITING_APPROVAL"


def test_the_user_must_exist_be_active_and_have_the_permission(manage, operator, approver, answer):
    result = launch(make_job(Approval("release")))
    for name, code in (("nobody", 2), (operator.username, 4)):
        assert manage("batch", "approve", result.instance, "--user", name, "--reason", "x")[0] == code
    assert manage("batch", "approve", result.instance, "--user", approver.username, "--reason", " ")[0] == 2
    approver.is_active = False
    approver.save()
    assert answer(result) == 2 and state(result) == "AWAITING_APPROVAL"


def test_each_step_asks_by_itself_and_a_stale_answer_is_refused(answer, paid):
    result = launch(make_job(Approval("first"), Approval("second"), paid.step()))
    assert answer(result, "approve", "--attempt", 1) == 5 and asked(result).step == "second"
    assert answer(result, "approve", "--attempt", 1) == 4
    assert answer(result, "approve", "--attempt", 2) == 0 and len(paid) == 1


def test_branches_of_a_split_are_answered_together(answer, paid):
    result = launch(make_job(Split("both", [Approval("left"), Approval("right")]), paid.step()))
    assert {each.step for each in queries.instance_detail(result.instance).approvals} == {"left", "right"}
    assert answer(result) == 0 and len(paid) == 1


class TestCondition:
    def job(self, paid, failures=0):
        release = Approval("release", when=lambda run: run.params["amount"] > 100)
        return make_job(release, paid.step(failures), options=AMOUNT)

    @pytest.mark.parametrize(("amount", "ending"), [(100, "COMPLETED"), (101, "STOPPED")])
    def test_it_waits_only_if_that_holds(self, paid, amount, ending):
        assert launch(self.job(paid), amount=amount).status == ending

    def test_it_is_asked_again_if_a_restart_has_other_options(self, paid):
        job = self.job(paid, failures=1)
        assert launch(job, amount=5).status == "FAILED"
        assert asked(launch(job, amount=5000)).parameters == {"amount": "5000"} and paid == []

    @pytest.mark.parametrize("when", [lambda run: None, lambda run: 1 / 0])
    def test_a_faulty_one_fails_the_job_and_cannot_be_given_up(self, paid, when):
        job = make_job(Approval("release", when=when, on={"FAILED": GiveUp()}), paid.step())
        assert launch(job).status == "FAILED" and paid == []


class TestWhatItHoldsFor:
    @pytest.mark.parametrize("wrap", [lambda step: step, lambda step: FlowStep("inner", [step])])
    def test_a_restart_with_other_options_asks_again(self, answer, paid, wrap):
        job = make_job(wrap(Approval("release")), paid.step(failures=1), options=AMOUNT)
        result = launch(job, amount=5)
        assert answer(result) == 1
        assert "the parameters have changed" in asked(launch(job, amount=5000)).figures.notes[0] and paid == []
        assert answer(result) == 0 and paid == [5000]

    def test_a_restart_with_the_same_options_does_not(self, answer, paid):
        job = make_job(Approval("release"), paid.step(failures=1), options=AMOUNT)
        assert answer(launch(job, amount=5)) == 1
        assert launch(job).status == "COMPLETED" and paid == [5]

    def test_a_pinned_file_that_has_changed_is_refused(self, answer, source, csv_file):
        job = file_job(Approval("release"), LOAD)
        result = launch(job, source=source)
        csv_file(receipt(1), receipt(2, "9999.00"))
        assert answer(result) == 4
        with pytest.raises(ManifestMismatch):
            launch(job)
        assert launch(job, source=csv_file(receipt(1), receipt(2), name="copy.csv")).status == "COMPLETED"

    def test_a_file_that_only_a_later_child_pins_asks_again(self, answer, source, csv_file):
        child = JobStep("import", import_receipts, parameters=forward("manifest_id", "source"))
        result = launch(make_job(Approval("release"), child, **FILE), source=source)
        assert asked(result).figures.previews[0].totals == {"amount": "4.00"}
        csv_file(receipt(1), receipt(2, "9999.00"))
        assert answer(result) == 5 and not Receipt.objects.exists()
        assert asked(result).figures.previews[0].totals == {"amount": "10,000.50"}

    def test_so_does_one_that_is_swapped_after_the_step(self, answer, source, csv_file):
        swap = TaskStep("swap", lambda run: csv_file(receipt(7)))
        child = JobStep("import", import_receipts, parameters=forward("manifest_id", "source"))
        result = launch(make_job(Approval("release"), swap, child, **FILE), source=source)
        assert answer(result) == 5 and not Receipt.objects.exists()
        assert answer(result) == 0 and Receipt.objects.get().pk == "R7"

    def test_rows_that_were_edited_while_it_waited_ask_again(self, answer, paid, source):
        result = launch(file_job(LOAD, Approval("release"), paid.step()), source=source)
        assert dict(asked(result).figures.totals)["Total amount of those rows"] == "4.00"
        Receipt.objects.filter(pk="R1").update(amount=1000)
        assert answer(result) == 5 and paid == []
        assert dict(asked(result).figures.totals)["Total amount of those rows"] == "1,002.50"

    def test_so_do_the_author_s_own_figures(self, answer):
        figures = {"To pay": 10}
        result = launch(make_job(Approval("release", show=lambda run: figures)))
        assert asked(result).figures.totals == [["To pay", "10"]]
        figures["To pay"] = 11
        assert (answer(result), answer(result)) == (5, 0)


def test_a_table_without_provenance_shows_the_totals_of_the_file(csv_file):
    source = csv_file("A,1.50", "B,2.50", header="reference,amount")
    result = launch(file_job(load_step(Sale, "reference"), Approval("release")), source=source)
    assert [value for _, value in asked(result).figures.totals] == ["2", "4.00"]


class TestFamilies:
    @pytest.fixture
    def family(self, paid):
        child = make_job(Approval("release"), paid.step())
        middle = make_job(JobStep("run", child))
        return make_job(JobStep("run", middle), task("after"))

    @pytest.mark.parametrize("generation", [0, 2])
    def test_a_child_s_request_is_answered_on_itself_or_on_the_top_parent(self, answer, family, paid, generation):
        top = launch(family)
        assert [row.id for row in queries.attention().waiting] == [top.instance]
        assert Alert.objects.get().instance_id == top.instance
        for member in family.family:
            with pytest.raises(AwaitingApproval):
                launch(member)
        assert answer(replace(top, instance=top.instance + generation)) == 0
        assert status(top.instance) == "COMPLETED" and len(paid) == 1

    def test_whoever_launched_the_parent_cannot_answer_for_the_child(self, answer, approver, family):
        top = launch(family)
        Action.objects.filter(instance=top.instance).update(actor=approver.username)
        assert answer(replace(top, instance=top.instance + 2)) == 4

    def test_declining_abandons_them_all(self, answer, family):
        top = launch(family)
        answer(replace(top, instance=top.instance + 2), "decline")
        assert [status(top.instance + generation) for generation in range(3)] == ["ABANDONED"] * 3

    def test_a_child_of_an_approved_parent_asks_before_it_runs_with_other_options(self, answer, paid):
        child = make_job(paid.step(failures=1), options=AMOUNT)
        parent = make_job(Approval("release"), JobStep("run", child, parameters=forward("amount")), options=AMOUNT)
        assert answer(launch(parent, amount=5)) == 1
        alone = launch(child, amount=5000)
        assert "without its parent" in asked(alone).question and paid == []
        assert answer(alone) == 0 and paid == [5000]


def test_the_test_helpers_can_play_the_approver(source):
    job = file_job(Approval("release"), LOAD)
    assert assert_restartable(job, {"source": source, "chunk_size": 1}) >= 3
    assert approve_requests(run_job(job, source=source))
    assert not approve_requests(run_job(job)) and Receipt.objects.count() == 2


def test_a_purge_removes_the_figures_and_keeps_the_answer(manage, answer, approver, source):
    answer(launch(file_job(Approval("release"), LOAD), source=source))
    assert "Leeds" in ApprovalRequest.objects.get().shown_text
    InstanceSummary.objects.update(updated_at=timezone.now() - timedelta(days=9))
    manage("batch", "purge", "--older-than", "1d", "--delete")
    assert ApprovalRequest.objects.values_list("shown_text", "decided_by").get() == ("", approver.username)


def test_the_command_line_shows_the_request(manage, source):
    result = launch(file_job(Approval("release"), LOAD), source=source)
    text = manage("batch", "show", result.instance)[1]
    assert "waits in attempt 1. Step release needs approval." in text and "4.00" in text
    (request,) = manage("batch", "show", result.instance, "--json")[1]["approvals"]
    assert request["files"] == {"source": result.manifest.sha256}


def test_a_stop_transition_raises_an_incident():
    launch(make_job(task("first", on={"*": Stop()}), task("second")))
    assert Alert.objects.get().kind == "paused"


@pytest.mark.parametrize(
    ("define", "problem"),
    [
        (lambda: make_job(Approval("release"), restartable=False), "must be restartable"),
        (lambda: make_job(JobStep("run", make_job(Approval("release"))), restartable=False), "must be restartable"),
        (lambda: make_job(task("work", on={"FAILED": Approval("release")})), "failure's handler"),
        (lambda: make_job(JobStep("run", make_job(Approval("release")), start_limit=1)), "no start_limit"),
        (lambda: Approval("release", when=True), "condition"),
    ],
)
def test_a_job_that_could_never_go_on_is_refused_as_it_is_defined(define, problem):
    with pytest.raises(InvalidJobDefinition, match=problem):
        define()
