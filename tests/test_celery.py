"""Real Redis, and real Celery workers."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from django.db.models.functions import Now

from batchadmin.engine import operations, overview, queue
from batchadmin.models import InstanceSummary, JobExecution, Lease, PartitionLease, StepExecution
from tests.conftest import ROOT
from tests.missing import unavailable
from tests.support import TEN, TESTER, entries, status, wait_for

pytestmark = pytest.mark.django_db(transaction=True)

THIRTY = list(range(10, 40))


@pytest.fixture
def redis(settings, monkeypatch):
    if not shutil.which("redis-server"):
        unavailable("redis-server is not installed")
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder, "socket")
        command = ["redis-server", "--port", "0", "--unixsocket", socket, "--save", ""]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
            wait_for(socket.exists)
            settings.BATCHADMIN_BROKER_URL = f"redis+socket://{socket}"
            monkeypatch.setenv("BATCHADMIN_BROKER_URL", settings.BATCHADMIN_BROKER_URL)
            yield server
            server.kill()


@pytest.fixture
def worker(redis, child_environment, tmp_path):
    """Starts one with a single slot, in a process group of its own."""
    started = []

    def start():
        command = [sys.executable, ROOT / "manage.py", "batch", "worker", "--concurrency=1"]
        with (tmp_path / "workers.log").open("a") as log:
            started.append(subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    print((tmp_path / "workers.log").read_text() if started else "")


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
    console.post("/jobs/count/launch/", form)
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


def test_a_run_that_nobody_picks_up_says_so_and_can_be_stopped(redis, manage, console):
    instance = manage("runjob", "count", "--queue", "--json")[1]["instance"]
    assert [row.state for row, _ in overview.attention().running] == ["QUEUED"]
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
