"""Ownership, with real processes and real signals."""

import multiprocessing
import signal
import threading
import time
from datetime import timedelta

import psutil
import pytest
from django.db import connection, transaction
from django.db.models.functions import Now

from batchadmin import ChunkStep, JobExecutionAlreadyRunning, JobInstanceAbandoned, launch, operations
from batchadmin.models import Action, Failure, JobExecution, JobInstance, Lease, StepExecution
from batchadmin.queries import list_instances
from jobs.models import Receipt
from jobs.samples import write_receipts
from tests.support import SHORT_LEASE, TEN, TESTER, entries, make_job, status, wait_for

pytestmark = pytest.mark.django_db(transaction=True)


def instance():
    return JobInstance.objects.get().pk


def is_lost():
    return list_instances()[0].state == "WORKER_LOST"


@pytest.mark.parametrize("restarting", [False, True])
def test_of_twenty_simultaneous_launches_one_runs(spawn, gate, restarting):
    if restarting:
        gate.fail("write-5")
        launch("count", gate=gate.folder)
        gate.open()
    gate.hold("read-8")
    gate.hold("start")
    launches = [spawn("launch_together", "count", gate.parameter) for _ in range(20)]
    wait_for(lambda: len(list(gate.folder.glob("ready-*"))) == 20, seconds=120)
    (gate.folder / "hold-start").unlink()
    wait_for(lambda: sum(each.poll() is not None for each in launches) == 19, seconds=120)
    gate.open()

    outcomes = sorted((code, result["status"]) for code, result in (each.outcome() for each in launches))
    assert outcomes == [(0, "COMPLETED")] + [(6, "REFUSED")] * 19
    assert (entries(), JobExecution.objects.count()) == (TEN, 1 + restarting)


def test_after_kill_9_the_same_command_resumes(spawn, gate, held_at):
    held_at("write-5").kill()
    wait_for(is_lost)
    gate.open()

    code, result = spawn("runjob", "count", gate.parameter).outcome()

    assert (code, result["steps"][0]["read"], entries()) == (0, 7, TEN)
    assert list(StepExecution.objects.order_by("pk").values_list("status", flat=True)) == ["FAILED", "COMPLETED"]
    assert (Failure.objects.get().error_type, Lease.objects.count()) == ("WorkerLost", 0)
    assert list(Action.objects.order_by("pk").values_list("name", flat=True)) == ["launch", "recover", "restart"]


def test_a_file_import_survives_repeated_kills(spawn, tmp_path):
    write_receipts(source := tmp_path / "receipts.csv", 20_000)
    command = ["runjob", "import_receipts", "manifest_id=M", f"source={source}", "chunk_size=50"]
    for rows in (1, 3000, 6000):
        worker = spawn(*command)
        wait_for(lambda rows=rows: Receipt.objects.count() >= rows)
        worker.kill()
        worker.wait()
    assert spawn(*command).outcome()[0] == 0

    loads = StepExecution.objects.filter(step_name="load")
    assert sum(step.read_count for step in loads) == sum(step.write_count for step in loads) == 20_000
    assert (Receipt.objects.count(), len(loads)) == (20_000, 4)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_the_run_at_a_chunk_boundary(gate, held_at, number):
    worker = held_at("write-5")
    worker.send_signal(number)
    gate.open()
    code, result = worker.outcome()
    assert (code, result["status"], result["steps"][0]["status"], entries()) == (5, "STOPPED", "STOPPED", TEN[:6])
    assert (launch("count").status, entries()) == ("COMPLETED", TEN)


def test_a_second_ctrl_c_rolls_the_chunk_back(held_at):
    worker = held_at("write-5")
    worker.send_signal(signal.SIGINT)
    time.sleep(1)  # two pending signals would count as one
    worker.send_signal(signal.SIGINT)
    assert (worker.outcome()[0], entries()) == (5, TEN[:3])


def test_stop_gets_through_to_a_worker_that_never_rests(spawn):
    worker = spawn("runjob", "count", "count=100000", "seconds_each=0.05")
    wait_for(entries)
    operations.stop(instance(), TESTER)
    code, result = worker.outcome()
    assert (code, result["steps"][0]["written"], len(entries()) % 3) == (5, len(entries()), 0)


def test_stop_during_the_last_chunk_lets_the_job_complete(gate, held_at):
    worker = held_at("write-10")
    if connection.vendor == "sqlite":  # where a stop request cannot be written during a chunk
        worker.terminate()
    else:
        operations.stop(instance(), TESTER)
    gate.open()
    assert (worker.outcome()[0], status(instance()), entries()) == (0, "COMPLETED", TEN)


def test_abandon_is_refused_while_the_worker_lives_and_is_then_final(held_at):
    worker = held_at("write-5")
    with pytest.raises(JobExecutionAlreadyRunning):
        operations.abandon(instance(), "too soon", TESTER)
    worker.kill()
    worker.wait()

    operations.abandon(instance(), "the supplier will resend", TESTER)

    assert (status(instance()), JobExecution.objects.get().status, entries()) == ("ABANDONED", "ABANDONED", TEN[:3])
    with pytest.raises(JobInstanceAbandoned):
        launch("count")


def test_a_healthy_chunk_that_outlasts_the_lease_keeps_its_claim(short_lease, gate, held_at):
    worker = held_at("write-5")
    time.sleep(SHORT_LEASE * 1.5)
    assert operations.recover(TESTER) == []
    gate.open()
    assert (worker.outcome()[0], entries()) == (0, TEN)


@pytest.mark.parametrize("place", ["read-6", "write-5"])
def test_a_frozen_worker_is_replaced_and_commits_nothing_when_it_wakes(short_lease, gate, held_at, place):
    frozen = held_at(place)
    frozen.send_signal(signal.SIGSTOP)
    wait_for(is_lost)
    gate.open()

    assert launch("count").status == "COMPLETED"
    frozen.send_signal(signal.SIGCONT)

    assert frozen.wait(60) == (-signal.SIGKILL if connection.vendor == "sqlite" else 1)
    assert entries() == TEN
    assert list(JobExecution.objects.order_by("pk").values_list("status", flat=True)) == ["FAILED", "COMPLETED"]


def test_a_worker_on_another_machine_is_lost_only_by_its_lease_and_is_then_fenced_out(short_lease, gate, held_at):
    worker = held_at("read-6")
    Lease.objects.update(machine="elsewhere", pid=2**30, expires_at=Now() + timedelta(seconds=SHORT_LEASE))
    assert operations.recover(TESTER) == []
    worker.send_signal(signal.SIGSTOP)
    assert wait_for(lambda: operations.recover(TESTER)) == [instance()]

    gate.open()
    worker.send_signal(signal.SIGCONT)
    code, result = worker.outcome()
    assert (code, result["error"]["type"], entries()) == (1, "WorkerLost", TEN[:3])


def test_a_worker_waits_out_another_jobs_long_chunk(held_at, gate, monkeypatch):
    def let_the_other_job_in(run, cursor):
        held_at("write-2")
        threading.Timer(1, gate.open).start()
        yield 0, 0

    if connection.vendor == "sqlite":
        monkeypatch.setitem(connection.settings_dict["OPTIONS"], "timeout", 0.05)
        connection.close()
    try:
        assert launch(make_job(ChunkStep("load", reader=let_the_other_job_in, writer=print))).status == "COMPLETED"
        wait_for(lambda: entries() == TEN and not Lease.objects.exists())
    finally:
        connection.close()


def test_recovery_spares_live_workers_and_is_not_fooled_by_a_reused_pid(gate, held_at):
    live, dead = held_at("read-2", "name=live"), held_at("read-1", "name=dead")
    dead.kill()
    dead.wait()
    Lease.objects.filter(pid=dead.pid).update(pid=psutil.Process().pid, started=-60)

    assert operations.recover(TESTER) == [JobInstance.objects.get(summary__label="dead").pk]
    gate.open()
    assert live.outcome()[0] == 0


def test_different_identities_launched_together_are_all_accepted(spawn, gate):
    gate.hold("start")
    launches = [spawn("launch_together", "count", gate.parameter, f"name={name}") for name in "abcd"]
    wait_for(lambda: len(list(gate.folder.glob("ready-*"))) == 4)
    gate.open()
    assert ([each.outcome()[0] for each in launches], entries()) == ([0] * 4, sorted(TEN * 4))


def test_the_console_can_log_in_watch_and_stop_beside_two_busy_jobs(spawn, client, operator):
    workers = [spawn("runjob", "count", f"name={name}", "count=100000", "seconds_each=0.01") for name in "ab"]
    wait_for(lambda: len(list_instances(["STARTED"])) == 2)
    assert client.post("/accounts/login/", {"username": operator.username, "password": "a password"}).status_code == 302
    assert [row.state for row, _ in client.get("/").context["found"].running] == ["STARTED"] * 2
    for row in list_instances():
        client.post(f"/instances/{row.id}/stop/")
    assert [worker.outcome()[0] for worker in workers] == [5, 5]


def test_a_split_runs_inside_a_daemonic_process():
    connection.close()
    process = multiprocessing.get_context("fork").Process(target=launch, args=["both_ways"], daemon=True)
    process.start(), process.join(60)
    assert entries() == list(range(-10, 11))


@pytest.mark.parametrize("commits", [True, False])
def test_a_launch_on_commit_runs_once_after_a_commit_and_never_after_a_rollback(commits):
    with transaction.atomic():
        transaction.on_commit(lambda: launch("count"))
        transaction.set_rollback(not commits)
    assert entries() == TEN * commits
