import threading
import time

import pytest
from django.db import connection

from batchadmin import ChunkStep, GiveUp, Split, Stop, TaskStep, launch, operations
from batchadmin.models import InstanceSummary
from tests.sandbox.models import Sale, Shop
from tests.support import TEN, TESTER, Faulty, entries, fails_at, make_job, reader_of, statuses, task, write_entries

pytestmark = pytest.mark.django_db(transaction=True)

BOTH_WAYS = list(range(-10, 11))


def meeting(name, barrier, processor=None):
    """A step that starts its work only once the other branch has started too."""

    def read(run, cursor):
        if barrier and not barrier.broken:
            barrier.wait(30)
        yield from reader_of(TEN)(run, cursor)

    return ChunkStep(name, reader=read, processor=processor, writer=write_entries, chunk_size=2)


def test_branches_run_together_on_their_own_connections_and_keep_each_others_context():
    def add_up(number, run):
        connections[run.step] = connection.connection
        run.job_context[run.step] = run.job_context.get(run.step, 0) + number
        run.job_context.pop(f"before {run.step}", None)
        return number

    barrier, connections, seen = threading.Barrier(2), {}, []
    job = make_job(
        TaskStep("before", lambda run: run.job_context.update({"before a": 1, "kept": 2})),
        Split("both", [meeting("a", barrier, add_up), [meeting("b", barrier, add_up), task("c")]]),
        TaskStep("after", lambda run: seen.append(run.job_context)),
    )
    assert launch(job).status == "COMPLETED"
    assert seen == [{"kept": 2, "a": 55, "b": 55}]
    assert len({id(each) for each in (*connections.values(), connection.connection)}) == 3


def test_two_branches_cannot_silently_overwrite_one_key():
    def add_up(number, run):
        run.job_context["total"] = run.job_context.get("total", 0) + number
        return number

    barrier, seen = threading.Barrier(2), []
    job = make_job(
        Split("both", [meeting("a", barrier, add_up), meeting("b", barrier, add_up)]),
        TaskStep("after", lambda run: seen.append(run.job_context)),
    )
    assert "Another branch changed 'total'" in launch(job).error.message
    barrier.abort()
    assert (launch(job).status, seen) == ("COMPLETED", [{"total": 110}])


def test_all_branches_are_awaited_and_a_restart_runs_only_what_is_unfinished():
    flaky = ChunkStep("flaky", reader=reader_of(TEN), writer=fails_at(5), chunk_size=3)
    job = make_job(Split("both", [flaky, [TaskStep("slow", lambda run: time.sleep(0.3)), task("late")]]), task("last"))
    assert statuses(launch(job)) == {"both": "FAILED", "flaky": "FAILED", "slow": "COMPLETED", "late": "COMPLETED"}
    assert (statuses(launch(job)), entries()) == (dict.fromkeys(["both", "flaky", "last"], "COMPLETED"), TEN)


def test_the_worst_status_wins_and_a_stopped_branch_is_not_given_up():
    pausing = [task("check", on={"*": Stop()}), task("post")]
    job = make_job(Split("all", [task("fine"), pausing, TaskStep("flaky", Faulty())], on={"FAILED": GiveUp()}))
    results = [launch(job) for _ in range(3)]
    assert [result.status for result in results] == ["FAILED", "STOPPED", "COMPLETED"]
    assert list(statuses(results[2])) == ["all", "post"]


def test_a_branch_that_waits_for_anothers_row_does_not_deadlock_on_the_lease():
    def lock_the_shop(run):
        Shop.objects.select_for_update().get()
        locked.set()
        time.sleep(0.5)

    def sell(run):
        locked.wait(0.3)
        Sale.objects.create(reference="r", amount=1, shop_id="a")

    Shop.objects.create(code="a")
    locked = threading.Event()
    assert launch(make_job(Split("both", [TaskStep("lock", lock_the_shop), TaskStep("sell", sell)]))).error is None


def test_on_sqlite_a_branch_waits_out_anothers_long_transaction(monkeypatch):
    if connection.vendor == "sqlite":
        monkeypatch.setitem(connection.settings_dict["OPTIONS"], "timeout", 0.05)
    slow = [TaskStep(name, lambda run: time.sleep(0.4)) for name in "ab"]
    assert launch(make_job(Split("both", slow))).status == "COMPLETED"


@pytest.mark.parametrize("ending", ["kill", "terminate", "stop the child"])
def test_a_split_that_is_interrupted_in_both_branches_loses_nothing(held_at, gate, ending):
    gate.hold("down-8")
    worker = held_at("read-5", job="both_ways")
    gate.wait_until_reached("down-8")
    if ending == "stop the child":
        operations.stop(InstanceSummary.objects.get(job_name="count").pk, TESTER)
    else:
        getattr(worker, ending)()
    if ending == "terminate":
        time.sleep(2)  # nothing shows when the main thread has taken the signal, and the branches must wait for that
    gate.open()
    assert worker.wait(60) == (-9 if ending == "kill" else 5)
    assert entries() == [-6, -5, -4, -3, -2, -1, 1, 2, 3]

    assert (launch("both_ways").status, entries()) == ("COMPLETED", BOTH_WAYS)
