"""The processes of docs/containers.md, with no folder in common."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

import pytest
import requests
import yaml
from django.core.files.storage import StorageHandler

from batchadmin.models import Action, InstanceSummary, Lease, ScheduleState
from batchadmin.repository import api_tokens
from jobs.models import Receipt
from tests.conftest import ROOT
from tests.docs.test_examples import blocks, run_examples
from tests.processes.conftest import redis  # noqa: F401
from tests.processes.deployment import free_ports, holding, is_listening
from tests.storages.conftest import Bucket
from tests.support import HEADER, TESTER, wait_for

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.slow, pytest.mark.postgres_only]

RECORDS = 5500  # two chunks
SERVICES = yaml.safe_load(blocks("docs/containers.md", "yaml")[0])["services"]
METRICS_TOKEN = "a token of twenty characters"


class Containers:
    """Each is a process group, with a home, a temporary folder and a working directory of its own."""

    def __init__(self, folder):
        self._folder = folder
        self._started = {}

    def start(self, service):
        own = self._folder / f"{service}-{len(self._started)}"
        own.mkdir()
        _, _, *arguments = shlex.split(SERVICES[service]["command"])
        folders = dict.fromkeys(["TMPDIR", "HOME", "XDG_RUNTIME_DIR"], str(own)) | {"BATCHADMIN_HOME": str(own / "var")}
        command = [sys.executable, ROOT / "manage.py", *arguments]
        process = subprocess.Popen(command, cwd=own, env=os.environ | folders, start_new_session=True)
        self._started[process.pid] = process, own
        return process.pid

    def destroy(self, group):
        process, own = self._started[group]
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
        process.wait()
        shutil.rmtree(own, ignore_errors=True)

    def replace_the_busy_worker(self):
        self.destroy(os.getpgid(Lease.objects.get().pid))
        self.start("worker")

    def destroy_all(self):
        for group, (process, _) in self._started.items():
            if process.returncode is None:
                self.destroy(group)


@pytest.fixture
def bank(s3_server):
    return Bucket(s3_server, "bank")


@pytest.fixture
def containers(redis, bank, s3_server, child_environment, monkeypatch, tmp_path):  # noqa: F811
    (port,) = free_ports(1)
    storages = {"bank": s3_server.storage(bank.name), "batchadmin": s3_server.storage(Bucket(s3_server, "kept").name)}
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "tests.bank.settings")
    monkeypatch.setenv("BATCHADMIN_STORAGES", json.dumps(storages))
    monkeypatch.setenv("BATCHADMIN_SECRET_KEY", "the same in every container")
    monkeypatch.setenv("BATCHADMIN_BIND", f"127.0.0.1:{port}")
    monkeypatch.setenv("BATCHADMIN_METRICS_TOKEN", METRICS_TOKEN)
    containers = Containers(tmp_path)
    containers.port = port
    yield containers
    containers.destroy_all()


@contextmanager
def holding_requests(s3_server, method, name):
    """Those for that object hang until the block ends, and then fail. Gives whether one has come."""
    has_come, has_ended = threading.Event(), threading.Event()

    def is_held(asked_method, path):
        if asked_method != method or not path.endswith(name):
            return False
        has_come.set()
        return has_ended.wait(300)

    with s3_server.failing(when=is_held):
        try:
            yield has_come.is_set
        finally:
            has_ended.set()


def receipt_ids(day):
    return [f"{day}-{number:04}" for number in range(RECORDS)]


def test_three_missed_days_are_loaded_and_exported_once_whatever_is_killed(containers, bank, s3_server, operator):
    job = run_examples("docs/how-to/scheduled-feed.md")["bank_feed"]
    now = datetime.now(UTC)
    past = job.timetable.between(now - timedelta(days=14), now)
    missed = [slot for slot in past if not job.schedule.leave_out(slot.value)][-3:]
    days = [f"{slot.value:%Y%m%d}" for slot in missed]
    went_down = missed[0].due - timedelta(minutes=1)
    ScheduleState.objects.create(job_name=job.name, started_at=went_down, planned_until=went_down)
    for day in days:
        lines = [HEADER, *(f"{each},Leeds,2026-01-31,1.50,GBP," for each in receipt_ids(day))]
        bank.put(f"in/{day}.csv", "\n".join(lines).encode())

    # A record of the second day's second chunk waits for this row.
    in_the_way = "INSERT INTO jobs_receipt VALUES (%s, '', '2026-01-31', 0, '', '', '')"
    with holding(in_the_way, receipt_ids(days[1])[-1]) as waiting:
        with holding_requests(s3_server, "GET", f"in/{days[0]}.csv") as is_downloading:
            first_scheduler = containers.start("scheduler")
            wait_for(is_downloading, seconds=120)
            for service in ("scheduler", "web", "worker", "worker"):
                containers.start(service)
            containers.destroy(first_scheduler)
            containers.start("scheduler")
        wait_for(waiting, seconds=240)
        assert Receipt.objects.count() == RECORDS + 5000
        containers.replace_the_busy_worker()
    with holding_requests(s3_server, "PUT", f"out/{days[2]}.csv") as is_publishing:
        wait_for(is_publishing, seconds=240)
        containers.replace_the_busy_worker()
    instances = InstanceSummary.objects.filter(job_name=job.name).order_by("pk")
    wait_for(lambda: instances.filter(status="COMPLETED").count() == 3, seconds=240)

    assert list(instances.values_list("slot", "attempts")) == list(
        zip([slot.key for slot in missed], [1, 2, 2], strict=True)
    )
    assert sorted(Receipt.objects.values_list("pk", flat=True)) == [each for day in days for each in receipt_ids(day)]
    assert [name for name in bank.names() if not name.startswith("in/")] == [f"out/{day}.csv" for day in days]
    for day in days:
        exported = bank.read(f"out/{day}.csv").decode().splitlines()
        assert exported == ["receipt_id,amount", *(f"{each},1.50" for each in receipt_ids(day))]
    assert not Action.objects.filter(refused=True).exists()

    wait_for(lambda: is_listening(containers.port))
    _, token = api_tokens.create(operator.username, "", None, TESTER)

    def get(path, token=token):
        with requests.Session() as session:
            session.trust_env = False
            return session.get(
                f"http://127.0.0.1:{containers.port}{path}", headers={"Authorization": f"Bearer {token}"}
            )

    (export,) = get(f"/api/instances/{instances.last().pk}/").json()["files"]
    assert get(export["address"]).content == bank.read(f"out/{days[2]}.csv")
    alive = [
        line
        for line in get("/metrics/", METRICS_TOKEN).text.splitlines()
        if line.startswith("batchadmin_schedulers_alive")
    ]
    assert float(alive[0].split()[1]) >= 2


def test_the_settings_of_the_page_are_valid(settings):
    (line,) = [each for each in blocks("docs/containers.md", "sh")[0].splitlines() if "STORAGES" in each]
    own_project = {"STORAGES": {}}
    exec(blocks("docs/containers.md", "python")[0], own_project)
    assert json.loads(line.partition("=")[2]) == own_project["STORAGES"]
    assert type(StorageHandler(own_project["STORAGES"])["bank"]).__name__ == "S3Storage"
