"""Real Redis, and real Celery workers."""

import base64
import json
import os
import signal
import subprocess
import sys

import pytest
from django.db import transaction
from django.db.models.functions import Now
from kombu import Connection
from redis import Redis

from batchadmin import enqueue, operations, queries
from batchadmin.engine.dispatch import children, queue
from batchadmin.models import InstanceSummary, JobExecution, Lease, PartitionLease, StepExecution
from tests.conftest import ROOT
from tests.support import TEN, TESTER, entries, status, wait_for

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.slow]

THIRTY = list(range(10, 40))


@pytest.fixture
def host(redis, child_environment, monkeypatch, tmp_path):
    """Makes child processes a project with a Celery app on database 1. Gives the folder where it notes its signals."""
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "tests.host.settings")
    monkeypatch.setenv("HOST_BROKER_URL", f"redis+socket://{redis.socket}?virtual_host=1")
    monkeypatch.setenv("HOST_SIGNALS", str(tmp_path / "signals"))
    (tmp_path / "signals").mkdir()
    return tmp_path / "signals"


@pytest.fixture
def unsteady(child_environment, monkeypatch, gate):
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "tests.host.unsteady_settings")
    monkeypatch.setenv("HOST_GATE", str(gate.folder))


def queued_arguments(redis, database, queue_name):
    with Redis(unix_socket_path=redis.socket, db=database) as client:
        messages = [json.loads(each) for each in client.lrange(queue_name, 0, -1)]
    return sorted(json.loads(base64.b64decode(message["body"]))[0][0] for message in messages)


def ends(instance):
    return wait_for(lambda: status(instance) in ("COMPLETED", "FAILED", "STOPPED") and status(instance))


@pytest.mark.parametrize("victim_runs", ["a partition", "the job"])
def test_killing_one_of_two_workers_in_mid_partition_leaves_every_record_once(worker, manage, gate, victim_runs):
    workers = {each.pid: each for each in (worker(), worker())}
    gate.hold("read-15"), gate.hold("read-25")
    code, queued = manage("runjob", "shared_out", gate.parameter, "--queue", "--json")
    gate.wait_until_reached("read-15"), gate.wait_until_reached("read-25")
    manager = Lease.objects.get().pid
    (other,) = PartitionLease.objects.exclude(pid=manager).exclude(pid=None).values_list("pid", flat=True)
    victim = workers[os.getpgid(other if victim_runs == "a partition" else manager)]
    os.killpg(victim.pid, signal.SIGKILL), victim.wait()
    gate.open()
    wait_for(lambda: operations.recover(TESTER) or status(queued["instance"]) == "FAILED")
    assert code == 0 and 6 <= len(entries()) < 30 and "WorkerLost" in InstanceSummary.objects.get().error

    # The one slot that is left runs the job and its partitions.
    assert manage("batch", "restart", queued["instance"], "--queue")[0] == 0
    assert (ends(queued["instance"]), entries()) == ("COMPLETED", THIRTY)


def test_a_message_that_comes_again_does_nothing_and_a_shutdown_stops_the_run(worker, console, gate, manage):
    first = worker()
    gate.hold("read-5")
    form = {"name": "first", "gate": gate.folder, "count": 10, "seconds_each": 0, "max_rejects": 0}
    console.post("/jobs/count/launch/", form | {":launch": ""})
    gate.wait_until_reached("read-5")
    execution = JobExecution.objects.get()
    queue.send_execution(execution.pk), queue.send_partitions(StepExecution.objects.get().pk, 1)
    second = worker()
    wait_for(lambda: "is not waiting for a worker" in (gate.folder.parent / "workers.log").read_text())
    first.terminate()
    wait_for(lambda: "Warm shutdown" in (gate.folder.parent / "workers.log").read_text())
    gate.open()
    assert (ends(execution.job_instance_id), first.wait(30), StepExecution.objects.count()) == ("STOPPED", 0, 1)
    assert (manage("batch", "resume")[0], entries(), second.poll()) == (0, TEN, None)


def test_enqueue_sends_its_message_after_the_commit_and_a_worker_runs_it(redis, worker):
    with transaction.atomic():
        instance = enqueue("count")
        assert queued_arguments(redis, 0, queue.NAME) == []
    assert queued_arguments(redis, 0, queue.NAME) == [JobExecution.objects.get().pk]
    worker()
    assert (ends(instance), entries()) == ("COMPLETED", TEN)


def test_a_run_that_nobody_picks_up_says_so_and_can_be_stopped(redis, manage, console):
    instance = manage("runjob", "count", "--queue", "--json")[1]["instance"]
    assert [row.state for row, _ in queries.attention().running] == ["QUEUED"]
    Lease.objects.update(expires_at=Now())
    wait_for(lambda: "No worker has picked it up" in console.get("/").text)
    assert (operations.recover(TESTER), manage("runjob", "count")[0]) == ([], 6)
    assert "Take it off the queue" in console.get(f"/instances/{instance}/").text
    console.post(f"/instances/{instance}/stop/")
    assert (status(instance), manage("batchworker", JobExecution.objects.get().pk)[0]) == ("STOPPED", 6)
    assert (manage("runjob", "count")[0], entries()) == (0, TEN)


def test_a_broker_that_is_down_is_named_and_leaves_the_instance_restartable(redis, manage, monkeypatch, settings):
    redis.terminate(), redis.wait()
    code, refused = manage("runjob", "count", "--queue", "--json")
    assert (code, refused["error"]["type"], InstanceSummary.objects.count()) == (2, "BrokerUnavailable", 0)
    monkeypatch.setattr(queue, "check_broker", lambda: None)  # it goes down just after the check
    for arguments in (["count", "--queue"], ["shared_out"]):
        code, failed = manage("runjob", *arguments, "--json")
        assert (code, failed["error"]["type"]) == (1, "BrokerUnavailable")
    settings.BATCHADMIN_BROKER_URL, settings.BATCHADMIN_PARTITION_PROCESSES = "", 1
    assert "BATCHADMIN_BROKER_URL" in manage("runjob", "count", "--queue")[1]
    assert (manage("runjob", "count")[0], manage("runjob", "shared_out")[0]) == (0, 0)
    assert entries() == sorted(TEN + THIRTY)


PLACES = ["by_name", "left", "north", "right", "south", "task"]


@pytest.mark.parametrize("where", ["in the foreground", "under a worker"])
def test_a_jobs_own_tasks_reach_the_projects_broker(host, redis, worker, spawn, where):
    if where == "under a worker":
        worker()
        instance = spawn("runjob", "send_receipts", "--queue").outcome()[1]["instance"]
    else:
        instance = spawn("runjob", "send_receipts").outcome()[1]["instance"]
    assert (ends(instance), queued_arguments(redis, 1, "celery")) == ("COMPLETED", PLACES)


def test_a_job_can_start_processes_and_the_projects_signal_receivers_stay_out(host, worker, spawn):
    worker()
    instance = spawn("runjob", "in_processes", "--queue").outcome()[1]["instance"]
    assert (ends(instance), entries(), list(host.iterdir())) == ("COMPLETED", [7], [])


def test_the_projects_celery_variables_apply_to_its_tasks_and_not_to_the_run(host, redis, worker, spawn, monkeypatch):
    for name in ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND"):
        monkeypatch.setenv(f"CELERY_{name}", f"redis+socket://{redis.socket}?virtual_host=2")
    monkeypatch.setenv("CELERY_CONFIG_MODULE", "tests.host.celeryconfig")
    monkeypatch.setenv("CELERY_WORKER_QUEUES", "mail")
    queued = spawn("runjob", "send_receipts", "--queue").outcome()[1]
    assert queued_arguments(redis, 0, queue.NAME) == [queued["execution"]]
    worker()
    assert (ends(queued["instance"]), queued_arguments(redis, 2, "mail")) == ("COMPLETED", PLACES)


def test_a_run_starts_through_the_manage_py_that_started_the_worker(worker, manage, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    worker("--settings=tests.host.prepared_settings", script=ROOT / "tests/host/preparing_manage.py")
    instance = manage("runjob", "count", "--queue", "--json")[1]["instance"]
    assert (ends(instance), entries()) == ("COMPLETED", TEN)


def make_overdue(redis, unacked):
    """Ages the one message that a worker holds under this key."""
    with Redis(unix_socket_path=redis.socket) as client:
        (message,) = client.zrange(f"{unacked}_index", 0, -1)
        client.zadd(f"{unacked}_index", {message: 1})  # taken in 1970
        client.delete(f"{unacked}_mutex")  # or the next look for old messages is minutes away


def test_a_message_that_the_projects_worker_holds_is_not_sent_again(redis, worker, manage):
    with Connection(os.environ["BATCHADMIN_BROKER_URL"]) as project, project.SimpleQueue("celery") as tasks:
        tasks.put("a task with a long countdown")
        tasks.get()
        make_overdue(redis, "unacked")
        worker()  # it looks for old messages as it starts
        instance = manage("runjob", "count", "--queue", "--json")[1]["instance"]
        assert ends(instance) == "COMPLETED"
        with pytest.raises(tasks.Empty):
            tasks.get_nowait()


def test_a_run_that_outlasts_the_visibility_timeout_is_not_run_twice(redis, worker, manage, gate):
    worker()
    gate.hold("read-5")
    instance = manage("runjob", "count", gate.parameter, "--queue", "--json")[1]["instance"]
    gate.wait_until_reached("read-5")
    make_overdue(redis, "batchadmin.unacked")
    worker()
    wait_for(lambda: "is not waiting for a worker" in (gate.folder.parent / "workers.log").read_text())
    gate.open()
    assert (ends(instance), entries(), JobExecution.objects.count()) == ("COMPLETED", TEN, 1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_a_workers_group_lets_the_chunk_commit_and_resume_carries_on(worker, manage, gate, number):
    running = worker()
    gate.hold("write-5")
    instance = manage("runjob", "count", gate.parameter, "--queue", "--json")[1]["instance"]
    gate.wait_until_reached("write-5")
    os.killpg(running.pid, number)
    wait_for(lambda: "Warm shutdown" in (gate.folder.parent / "workers.log").read_text())
    gate.open()
    running.wait(30)
    assert (status(instance), entries()) == ("STOPPED", [1, 2, 3, 4, 5, 6])
    assert (manage("batch", "resume")[0], entries()) == (0, TEN)


def test_a_run_that_has_not_begun_at_a_shutdown_goes_to_the_next_worker(unsteady, worker, manage, gate):
    first = worker()
    gate.hold("start")
    instance = manage("runjob", "count", "--queue", "--json")[1]["instance"]
    gate.wait_until_reached("start")
    first.terminate()
    assert (first.wait(30), status(instance)) == (0, "STARTING")
    gate.open()
    worker()
    assert (ends(instance), entries()) == ("COMPLETED", TEN)


def test_a_run_whose_process_cannot_start_fails_and_says_where_to_look(unsteady, worker, manage, gate):
    worker()
    gate.fail("start")
    instance = manage("runjob", "count", "--queue", "--json")[1]["instance"]
    assert ends(instance) == "FAILED" and "see the log of process" in InstanceSummary.objects.get().error
    assert "half deployed" in (gate.folder.parent / "workers.log").read_text()


@pytest.mark.parametrize("command", [["runjob", "count", "--queue"], ["batch", "worker"]])
def test_a_broker_other_than_redis_is_refused(manage, settings, command):
    settings.BATCHADMIN_BROKER_URL = "memory://"
    code, output = manage(*command)
    assert (code, InstanceSummary.objects.count()) == (2, 0) and "must be Redis" in output


def test_a_process_that_outlives_its_run_is_ended(monkeypatch):
    monkeypatch.setattr(children, "SECONDS_FOR_ALERTS", 0.01)
    process = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    children.end_in_time(process)
    assert process.returncode == -signal.SIGKILL
