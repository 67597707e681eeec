import threading

import pytest
from django import forms
from django.db import connection

from batchadmin import (
    GiveUp,
    JobExecutionAlreadyRunning,
    JobInstanceAbandoned,
    JobStep,
    TaskStep,
    launch,
    operations,
    queries,
)
from batchadmin.errors import StaleRequest
from batchadmin.models import Action, InstanceSummary
from batchadmin.operations import stopping
from batchadmin.operations.bulk import perform_in_bulk
from batchadmin.operations.table import OPERATIONS
from batchadmin.repository import instance_state
from batchadmin.testing import fail_at
from tests.support import TESTER, Faulty, make_job, receipt, status, task, wait_for

pytestmark = pytest.mark.django_db(transaction=True)


def statuses():
    return list(InstanceSummary.objects.order_by("pk").values_list("status", flat=True))


def ids():
    return list(InstanceSummary.objects.order_by("pk").values_list("pk", flat=True))


def failing_job(times=99):
    return make_job(TaskStep("work", Faulty(times=times)))


def parent_of(child, **arguments):
    return make_job(JobStep("child", child, **arguments), identity={"name": forms.CharField(initial="a")})


@pytest.fixture
def day(bad_third, tmp_path):
    return launch("close_day", manifest_id="M", source=bad_third, target=tmp_path / "out.csv", chunk_size=2)


def test_the_import_of_an_abandoned_day_cannot_load_the_rest(day, manage):
    child = day.steps[0].child
    code, text = manage("batch", "abandon", day.instance, "--reason", "void")
    assert code == 0 and f"instance {child} (import_receipts M), was abandoned with it" in text
    assert queries.attention().waiting == []
    with pytest.raises(JobInstanceAbandoned):
        launch("import_receipts", manifest_id="M", max_rejects=1)
    entry = Action.objects.get(instance=child, name="abandon")
    assert entry.reason == "void" and f"with instance {day.instance} " in entry.outcome


def test_every_depth_is_abandoned_and_completed_children_stay(manage):
    top = launch(make_job(JobStep("done", make_job(task("work"))), JobStep("child", parent_of(failing_job()))))
    answer = manage("batch", "abandon", top.instance, "--reason", "void", "--json")[1]
    assert [each["state"] for each in answer["descendants"]] == ["COMPLETED", "ABANDONED", "ABANDONED"]
    assert Action.objects.filter(name="abandon").count() == 3


def test_all_are_abandoned_or_none(day, monkeypatch):
    monkeypatch.setattr(
        instance_state, "abandon", Faulty(instance_state.abandon, lambda each, *_: each.pk != day.instance)
    )
    with pytest.raises(RuntimeError):
        operations.abandon(day.instance, "void", TESTER)
    assert (statuses(), Action.objects.filter(name="abandon").count()) == (["FAILED", "FAILED"], 0)


def test_a_child_that_runs_alone_refuses_it_until_its_worker_is_lost(spawn, gate):
    gate.fail("write-5")
    parent = launch("parent", gate=gate.folder)
    child = parent.steps[0].child
    gate.open(), gate.hold("read-5")
    alone = spawn("batch", "restart", str(child))
    gate.wait_until_reached("read-5")
    with pytest.raises(JobExecutionAlreadyRunning, match=f"Its child, instance {child} ") as refused:
        operations.abandon(parent.instance, "void", TESTER)
    assert refused.value.ways_forward[-1].as_data() == {"kind": "stop", "instance": child}
    assert statuses() == ["FAILED", "STARTED"]
    alone.kill(), alone.wait()
    operations.abandon(parent.instance, "void", TESTER)
    assert statuses() == ["ABANDONED", "ABANDONED"]


def just_before_the_locks(monkeypatch, interfere):
    def is_live(summary):
        interfere()
        return False

    monkeypatch.setattr(stopping, "is_live", is_live)


def test_a_child_that_starts_at_the_last_moment_refuses_it(day, monkeypatch):
    monkeypatch.setattr(operations.launching, "start_worker", lambda execution_id: None)
    just_before_the_locks(monkeypatch, lambda: operations.restart_in_background(day.steps[0].child, {}, TESTER))
    with pytest.raises(JobExecutionAlreadyRunning):
        operations.abandon(day.instance, "void", TESTER)
    assert statuses() == ["FAILED", "STARTING"]


def test_a_child_that_appears_at_the_last_moment_is_not_left_behind(monkeypatch):
    job = make_job(JobStep("first", failing_job(times=1)), JobStep("second", failing_job()))
    parent = launch(job)
    just_before_the_locks(monkeypatch, lambda: launch(job))
    with pytest.raises(StaleRequest):
        operations.abandon(parent.instance, "void", TESTER)
    assert statuses() == ["FAILED", "COMPLETED", "FAILED"]


def test_a_shared_child_stays_with_its_own_children_until_its_last_parent_is_abandoned():
    job = parent_of(parent_of(failing_job()))
    first, second = launch(job, name="a"), launch(job, name="b")
    answer = operations.abandon(first.instance, "void", TESTER)
    assert f"was left as it is, because instance {second.instance} also needs it" in answer
    assert statuses() == ["ABANDONED", "FAILED", "FAILED", "FAILED"]
    operations.abandon(second.instance, "void", TESTER)
    assert statuses() == ["ABANDONED"] * 4


def test_giving_a_step_up_leaves_a_child_that_another_parent_waits_for():
    child = failing_job(times=2)
    waiting = parent_of(child)
    launch(waiting)
    assert launch(parent_of(child, on={"FAILED": GiveUp()})).status == "COMPLETED"
    assert launch(waiting).status == "COMPLETED"


@pytest.mark.parametrize(("is_taken_up", "left"), [(False, "FAILED"), (True, "ABANDONED")])
def test_a_correction_of_the_child_is_abandoned_only_if_the_parent_took_it_up(day, csv_file, is_taken_up, left):
    mended = csv_file(*map(receipt, range(1, 5)), name="mended.csv")
    with fail_at("reconcile"):
        correction = launch("import_receipts", manifest_id="M2", source=mended, corrects="M").instance
    if is_taken_up:
        with fail_at("reconcile"):
            launch("close_day", manifest_id="M")
    answer = operations.abandon(day.instance, "void", TESTER)
    assert status(correction) == left and f"nstance {correction} (import_receipts M2)" in answer


def test_in_bulk_a_selected_descendant_is_not_refused_and_a_shared_one_is_abandoned_as_asked():
    launch(parent_of(parent_of(failing_job())))
    shared = parent_of(failing_job())
    launch(shared, name="a"), launch(shared, name="b")
    top, _, bottom, first, child, _ = ids()
    selected = dict.fromkeys([top, bottom, first, child])
    results = perform_in_bulk(OPERATIONS["abandon"], selected, TESTER, {"reason": "void"})
    assert [each.error for each in results] == [None] * 4
    assert statuses() == ["ABANDONED"] * 5 + ["FAILED"]


@pytest.mark.postgres_only
def test_an_older_child_is_locked_before_its_parent_as_a_launch_would():
    child_job = failing_job()
    child = launch(child_job).instance
    parent = launch(parent_of(child_job)).instance

    def abandon():
        operations.abandon(parent, "void", TESTER)
        connection.close()

    def is_waiting():
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1 FROM pg_locks WHERE NOT granted")
            return cursor.fetchone()

    thread = threading.Thread(target=abandon)
    with instance_state.locked(child):
        thread.start()
        wait_for(lambda: is_waiting() or not thread.is_alive())
        InstanceSummary.objects.select_for_update(nowait=True).get(pk=parent)
    thread.join()
    assert statuses() == ["ABANDONED", "ABANDONED"]
