import os
from datetime import UTC, datetime

import pytest
from django import forms
from django.utils import timezone

from batchadmin import ChunkStep, CsvReader, Job, ModelWriter, Schedule, SourceField, register
from batchadmin.definition import registry
from batchadmin.engine.execution.worker import Worker, take_execution
from batchadmin.scheduler.loop import Scheduler
from batchadmin.scheduler.workers import Workers
from jobs.models import Receipt
from tests.support import BY_ID


@pytest.fixture
def clock(monkeypatch):
    """Sets the time that Django tells. Text without an offset is in UTC."""

    class Stopped(datetime):
        moment = None

        @classmethod
        def now(cls, tz=None):
            return cls.moment.astimezone(tz) if tz else cls.moment.astimezone().replace(tzinfo=None)

    def set_to(text):
        moment = datetime.fromisoformat(text)
        Stopped.moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        monkeypatch.setattr(timezone, "datetime", Stopped)

    return set_to


@pytest.fixture
def only_own_jobs(own_registry):
    registry._jobs.clear()


@pytest.fixture
def runs_here(monkeypatch):
    """The scheduler's runs happen at once in this process, which alone has the jobs that a test defines."""

    def start(workers, execution_id):
        workers.started += 1
        take_execution(execution_id)
        Worker(execution_id).run()

    monkeypatch.setattr(Workers, "start", start)


@pytest.fixture
def tick(clock, only_own_jobs, runs_here, transactional_db):
    """Does what `batch scheduler --once` does at that time, and gives the kinds of its events."""

    def run(at):
        clock(at)
        return [event.kind for event in Scheduler(processes=1).run_once()]

    return run


@pytest.fixture
def deliver(csv_file):
    """Writes a day's file, and makes it old enough to be taken."""

    def write(day, *lines, name=None):
        path = csv_file(*lines, name=name or f"{day}.csv")
        os.utime(path, (0, os.stat(path).st_mtime - 3600))
        return path

    return write


@pytest.fixture
def feed(tmp_path, only_own_jobs):
    """Defines a job that loads each day's file at 02:00 UTC."""

    def define(*later_steps, update=(), cron="0 2 * * *", job=(), **schedule):
        writer = ModelWriter(Receipt, key="receipt_id", provenance="manifest_id", update=update)
        schedule = {"parameters": lambda day: {"source": tmp_path / f"{day}.csv"}, "timezone": "UTC", **schedule}
        registry._jobs.pop("feed", None)
        return register(
            Job(
                "feed",
                identity={"day": forms.DateField(), "manifest_id": forms.CharField()},
                options={"source": SourceField()},
                manifest=BY_ID,
                steps=[ChunkStep("load", reader=CsvReader(Receipt), writer=writer), *later_steps],
                schedule=Schedule(cron, parameter="day", **schedule),
                **dict(job),
            )
        )

    return define
