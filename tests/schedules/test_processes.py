"""Real schedulers, signals and worker processes."""

import os
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection

from batchadmin.models import Action, InstanceSummary, ScheduleState, Slot
from batchadmin.repository.scheduler_heartbeats import schedulers
from tests.conftest import ROOT
from tests.support import entries, wait_for

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.slow]

OFFSETS = {"north": 0, "south": 50}


@pytest.fixture
def days(child_environment, monkeypatch, gate):
    """The two that each job has to run. They are asked for, so that midnight cannot add a third."""
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "tests.host.scheduled_settings")
    monkeypatch.setenv("HOST_GATE", str(gate.folder))
    now = datetime.now(UTC)
    days = [(now - timedelta(days=ago)).date() for ago in (2, 1)]
    for name in OFFSETS:
        ScheduleState.objects.create(job_name=name, planned_until=now + timedelta(days=2))
        Slot.objects.bulk_create(Slot(job_name=name, key=str(day), state=Slot.State.WAITING) for day in days)
    return days


@pytest.fixture
def scheduler(days):
    started = []

    def start(*options):
        command = [sys.executable, ROOT / "manage.py", "batch", "scheduler", "--interval=0.2", *options]
        started.append(subprocess.Popen(command, start_new_session=True))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def all_numbers(days):
    return sorted(
        day.toordinal() * 100 + offset + each for day in days for offset in OFFSETS.values() for each in range(6)
    )


def statuses():
    return list(InstanceSummary.objects.order_by("job_name", "pk").values_list("status", flat=True))


def test_schedulers_that_race_run_each_slot_once_and_in_order(scheduler, days):
    racing = [scheduler("--once") for _ in range(3)]
    assert [each.wait(120) for each in racing] == [0, 0, 0]
    assert entries() == all_numbers(days) and not Action.objects.filter(refused=True).exists()
    for name in OFFSETS:
        launched = InstanceSummary.objects.filter(job_name=name).order_by("pk")
        assert list(launched.values_list("slot", "attempts")) == [(str(day), 1) for day in days]


def test_sigterm_stops_its_runs_and_the_next_scheduler_resumes_them(scheduler, days, gate):
    gate.hold(f"north-{days[0]}-0")
    first = scheduler("--concurrency=1")
    gate.wait_until_reached(f"north-{days[0]}-0")
    assert statuses() == ["STARTED"] and schedulers().alive == 1
    first.terminate()
    gate.open()
    assert first.wait(60) == 0 and schedulers().alive == 0
    assert statuses() in (["STOPPED"], ["COMPLETED"])  # the run may end before the signal is passed on
    assert scheduler("--once").wait(120) == 0 and entries() == all_numbers(days)


def test_after_a_kill_another_scheduler_resumes_the_lost_run_before_the_next_slot(scheduler, days, gate):
    gate.hold(f"north-{days[0]}-4")
    first = scheduler("--concurrency=1")
    gate.wait_until_reached(f"north-{days[0]}-4")
    os.killpg(first.pid, signal.SIGKILL)
    first.wait()
    gate.open()
    scheduler()
    wait_for(lambda: statuses() == ["COMPLETED"] * 4, seconds=120)
    north = Action.objects.filter(subject__startswith="north").order_by("pk").values_list("name", flat=True)
    assert list(north) == ["launch", "recover", "restart", "launch"] and entries() == all_numbers(days)


@pytest.mark.postgres_only
def test_it_outlives_the_loss_of_its_connections(scheduler, days):
    ScheduleState.objects.filter(pk="south").update(paused_at=datetime.now(UTC))
    running = scheduler()
    wait_for(lambda: statuses() == ["COMPLETED"] * 2, seconds=120)
    others = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT pg_terminate_backend(pid) FROM ({others}) AS others")
    ScheduleState.objects.update(paused_at=None)
    wait_for(lambda: statuses() == ["COMPLETED"] * 4, seconds=120)
    assert running.poll() is None and entries() == all_numbers(days)
