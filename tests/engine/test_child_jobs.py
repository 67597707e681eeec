import signal
from datetime import date
from decimal import Decimal
from uuid import uuid4

import pytest
from django import forms

from batchadmin import (
    ChunkStep,
    FileManifest,
    GiveUp,
    JobExecutionAlreadyRunning,
    JobInstanceAbandoned,
    JobStep,
    ManifestMismatch,
    SourceField,
    SourceMissing,
    Split,
    Stop,
    TaskStep,
    forward,
    launch,
    operations,
)
from batchadmin.models import InstanceSummary, JobExecution, Lease, StepExecution
from batchadmin.queries import instance_detail, list_instances
from batchadmin.testing import fail_at
from jobs.batch import import_receipts
from tests.sandbox.models import Entry
from tests.support import (
    TEN,
    TESTER,
    Faulty,
    entries,
    fails_at,
    file_job,
    load_step,
    make_job,
    reader_of,
    receipt,
    started,
    status,
    statuses,
    task,
    wait_for,
)

pytestmark = pytest.mark.django_db(transaction=True)

REPORTED = [0, *TEN]


def flaky_child():
    return make_job(ChunkStep("load", reader=reader_of(TEN), writer=fails_at(5), chunk_size=3))


def instance_of(job_name):
    return InstanceSummary.objects.get(job_name=job_name).pk


def test_only_forwarded_values_reach_the_child_and_they_keep_their_types():
    seen = []
    optional = {name: forms.CharField(required=False) for name in ("secret", "near")}
    child = make_job(
        TaskStep("look", lambda run: seen.append((dict(run.params), run.job_context))),
        identity={"day": forms.DateField()},
        options={"rate": forms.DecimalField(), **optional},
    )

    def parameters(run):
        run.context["near"] = "the step's"
        return forward("rate", "near", day="closing")(run)

    parent = make_job(
        TaskStep("before", lambda run: run.job_context.update(rate=Decimal("0.1"), near="the job's")),
        JobStep("child", child, parameters=parameters),
        identity={"closing": forms.DateField()},
        options={"rate": forms.DecimalField(), **optional},
    )
    launch(parent, closing="2026-01-31", rate="9", secret="x", near="a parameter")
    expected = {"day": date(2026, 1, 31), "rate": Decimal("0.1"), "secret": None, "near": "the step's", "run_id": None}
    assert seen == [(expected, {})]


def test_a_name_found_nowhere_is_a_clear_error():
    result = launch(make_job(JobStep("child", flaky_child(), parameters=forward(chunk_size="size"))))
    assert "Step child forwards size, which is not in" in result.error.message


def test_the_step_follows_the_childs_status_and_exit_code():
    child = make_job(TaskStep("flaky", Faulty()), task("last", "ODD"))
    parent = make_job(JobStep("child", child, on={"ODD": task("look_into_it")}))
    first, second = launch(parent), launch(parent)
    assert first.error.message == f"{child.name} instance {first.steps[0].child} failed. RuntimeError: a passing fault"
    assert (second.steps[0].exit_code, started(second)) == ("ODD", ["child", "look_into_it"])


def test_a_transition_can_give_a_failed_child_up():
    result = launch(make_job(JobStep("child", flaky_child(), on={"FAILED": GiveUp()}), task("last")))
    assert (result.status, statuses(result)) == ("COMPLETED", {"child": "ABANDONED", "last": "COMPLETED"})
    assert status(result.steps[0].child) == "ABANDONED"


def test_a_child_with_a_stopped_branch_is_not_given_up_and_its_stop_is_not_used_up():
    approval = make_job(task("check", on={"*": Stop()}), task("pay"))
    child = make_job(Split("both", [TaskStep("flaky", Faulty()), JobStep("approval", approval)]))
    parent = make_job(JobStep("child", child, on={"FAILED": GiveUp()}))
    assert [launch(parent).status for _ in range(2)] == ["FAILED", "STOPPED"]
    assert not StepExecution.objects.filter(step_name="pay").exists()
    assert launch(parent).status == "COMPLETED"


def test_a_rerun_step_may_fetch_the_childs_file_again(bad_third):
    content = bad_third.read_bytes()
    parent = make_job(
        TaskStep("fetch", lambda run: bad_third.write_bytes(content), allow_start_if_complete=True),
        JobStep("import", import_receipts, parameters=lambda run: {"manifest_id": "M", "source": bad_third, **limit}),
    )
    limit = {}
    assert launch(parent).status == "FAILED"
    bad_third.unlink()
    limit["max_rejects"] = 1
    assert launch(parent).status == "COMPLETED"


def test_a_child_restarted_by_hand_is_accepted():
    child = flaky_child()
    parent = make_job(JobStep("child", child), task("last"))
    launch(parent)
    assert launch(child).status == "COMPLETED"
    assert (launch(parent).status, entries()) == ("COMPLETED", TEN)
    assert JobExecution.objects.filter(job_instance__job_name=child.name).count() == 2


def test_a_child_that_someone_else_completed_fails_the_step():
    child = make_job(task("work"))
    launch(child)
    parent = make_job(JobStep("child", child))
    results = [launch(parent) for _ in range(2)]
    assert [result.error.type for result in results] == ["JobInstanceAlreadyComplete"] * 2
    assert "blocked: Instance" in instance_detail(results[0].instance).restart_plan[0].description


def test_a_rerun_step_extracts_a_fresh_identity():
    child = make_job(task("work"), identity={"token": forms.UUIDField()})
    step = JobStep("child", child, parameters=lambda run: {"token": uuid4()}, allow_start_if_complete=True)
    parent = make_job(step, TaskStep("flaky", Faulty()))
    first, second = launch(parent), launch(parent)
    assert second.status == "COMPLETED" and first.steps[0].child != second.steps[0].child


def test_a_child_that_is_running_alone_or_abandoned_refuses_the_parents_restart(spawn, gate):
    gate.fail("write-5")
    child = launch("parent", gate=gate.folder).steps[0].child
    gate.open(), gate.hold("read-5")
    alone = spawn("batch", "restart", str(child))
    gate.wait_until_reached("read-5")
    with pytest.raises(JobExecutionAlreadyRunning, match=f"Instance {child} "):
        launch("parent")
    alone.kill(), alone.wait()
    operations.abandon(child, "not wanted", TESTER)
    with pytest.raises(JobInstanceAbandoned, match=f"Instance {child} "):
        launch("parent")
    assert InstanceSummary.objects.get(job_name="parent").attempts == 1


@pytest.mark.parametrize(("place", "child_attempts"), [("read-1", 2), ("write-5", 2), ("finished", 1)])
def test_after_kill_9_the_parent_finds_the_same_child_despite_a_fresh_id(held_at, gate, place, child_attempts):
    worker = held_at(place, job="parent")
    worker.kill(), worker.wait()
    gate.open()
    assert (launch("parent").status, entries()) == ("COMPLETED", REPORTED)
    assert InstanceSummary.objects.get(job_name="count").attempts == child_attempts


@pytest.mark.parametrize("job_name", ["parent", "count"])
def test_stop_travels_down_and_up(held_at, gate, job_name):
    worker = held_at("read-6", job="parent")
    operations.stop(instance_of(job_name), TESTER)
    assert [row.state for row in list_instances()] == ["STOPPING"] * 2
    gate.open()
    code, result = worker.outcome()
    assert (code, [step["status"] for step in result["steps"]], entries()) == (5, ["STOPPED"], [1, 2, 3])
    assert [row.state for row in list_instances()] == ["STOPPED"] * 2
    assert (launch("parent").status, entries()) == ("COMPLETED", REPORTED)


@pytest.mark.parametrize("job_name", ["parent", "count"])
def test_recovering_either_closes_both_and_fences_both_out(short_lease, held_at, gate, job_name):
    frozen = held_at("write-5", job="parent")
    frozen.send_signal(signal.SIGSTOP)
    wait_for(lambda: [row.state for row in list_instances()] == ["WORKER_LOST"] * 2)

    operations.stop(instance_of(job_name), TESTER)
    gate.open()
    frozen.send_signal(signal.SIGCONT)
    frozen.wait(60)

    assert {each.status for model in (JobExecution, StepExecution) for each in model.objects.all()} == {"FAILED"}
    assert (entries(), Lease.objects.count()) == ([1, 2, 3], 0)


class TestCloseDay:
    @pytest.fixture
    def close_day(self, tmp_path):
        self.target = tmp_path / "day.csv"
        return lambda **options: launch("close_day", manifest_id="M", target=self.target, **options)

    def test_it_fails_in_its_child_and_finishes_from_one_restart(self, close_day, bad_third, manage):
        first = close_day(source=bad_third, chunk_size=2)
        assert first.error.type == "ChildJobFailed" and "'1.005' has more than 2" in first.error.message
        plan = manage("runjob", "close_day", "manifest_id=M", "--plan", "--json")[1]["plan"]
        assert [(step["name"], step["depth"], step["description"]) for step in plan] == [
            ("import", 0, "resume"),
            ("validate", 1, "run again from the beginning"),
            ("load", 1, "resume at record 3"),
            ("reconcile", 1, "run"),
            ("list_rejects", 0, "depends on a branch; if taken, run"),
            ("export", 0, "run"),
            ("write", 1, "run"),
        ]

        second = close_day(max_rejects=1)

        assert (second.status, second.steps[0].child) == ("COMPLETED", first.steps[0].child)
        assert self.target.read_text().splitlines()[1:] == [receipt(1), receipt(2), receipt(4)]
        assert "3,4,BadValue," in self.target.with_name("day.rejects.csv").read_text()

    def test_changed_input_is_refused_before_the_parent_has_an_execution(self, close_day, bad_third, csv_file):
        child = close_day(source=bad_third).steps[0].child
        csv_file(receipt(1))
        with pytest.raises(ManifestMismatch):
            close_day()
        assert (JobExecution.objects.count(), instance_detail(child).row.state) == (2, "INPUT_CHANGED")

    def test_changed_input_outranks_a_completed_child_but_an_archived_file_does_not(self, close_day, csv_file):
        self.target.write_text("someone else's")
        source = csv_file(receipt(1) + "=SUM(A1)", receipt(2, "-1.00"))
        assert "holds something else" in close_day(source=source).error.message
        assert self.target.read_text() == "someone else's"
        with pytest.raises(ManifestMismatch):
            close_day(source=csv_file(receipt(3), name="other.csv"))

        source.unlink(), self.target.unlink()
        assert started(close_day()) == ["export"]
        assert self.target.read_text().splitlines()[1:] == [receipt(1) + "'=SUM(A1)", receipt(2, "-1.00")]
        assert sorted(path.name for path in self.target.parent.iterdir()) == ["day.csv", "other.csv"]
        with pytest.raises(ManifestMismatch):
            close_day(source=csv_file(receipt(3)))

    def test_a_missing_file_is_refused_before_anything_is_recorded(self, close_day):
        with pytest.raises(SourceMissing):
            close_day(source="absent.csv")
        assert not InstanceSummary.objects.exists()


@pytest.mark.parametrize("depth", [1, 2])
def test_a_resent_file_does_not_pass_for_the_copy_that_a_child_kept(depth, csv_file):
    amount = ["1"]
    source = csv_file()
    job = file_job(load_step(Entry, chunk_size=1), manifest=FileManifest("manifest_id", "source", keep=True))
    fetch = TaskStep("fetch", lambda run: csv_file(amount[0], "2", header="number"), allow_start_if_complete=True)
    for level in range(1, depth + 1):
        steps = [JobStep(f"child{level}", job, parameters=forward("source"))]
        job = make_job(*[fetch, *steps] if level == depth else steps, options={"source": SourceField()})
    with fail_at("load", chunk=2):
        launch(job, source=source)

    with fail_at("fetch"):  # so that the next attempt resumes the fetch, rather than begins it
        launch(job)
    amount[0] = "7"
    result = launch(job)
    assert (result.status, "ManifestMismatch" in str(result.error), entries()) == ("FAILED", True, [1])
    amount[0] = "1"
    assert (launch(job).status, entries()) == ("COMPLETED", [1, 2])


def test_a_kept_copy_is_still_read_when_no_step_has_fetched_the_file_again(csv_file):
    child = file_job(load_step(Entry, chunk_size=1), manifest=FileManifest("manifest_id", "source", keep=True))
    fetch = TaskStep("fetch", lambda run: csv_file("1", "2", header="number"))
    job = make_job(fetch, JobStep("child", child, parameters=forward("source")), options={"source": SourceField()})
    with fail_at("load", chunk=2):
        launch(job, source=csv_file())
    csv_file("8", "9", header="number")  # the next day's
    assert (launch(job).status, entries()) == ("COMPLETED", [1, 2])
