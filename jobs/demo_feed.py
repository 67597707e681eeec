"""Gives the scheduled sample job some weeks of history, by running the scheduler with the clock set back."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any
from unittest import mock

from django.utils import timezone

from batchadmin.engine.execution.worker import Worker, take_execution
from batchadmin.models import SchedulerHeartbeat, ScheduleState
from batchadmin.operations.schedules import SCHEDULE_OPERATIONS
from batchadmin.repository.actions import Actor
from batchadmin.scheduler.loop import Scheduler
from batchadmin.scheduler.workers import Workers
from jobs.batch.feeds import SUNDAY, file_of, nightly_receipts
from jobs.samples import write_receipts

_DAYS_OF_HISTORY = 21
_DAYS_TO_BACKFILL = 7


class DemoScheduler(Scheduler):
    """It keeps the schedule, but leaves the stopped run and the lost worker of the demo for a person to try."""

    def look_after_runs(self) -> None:
        pass


def bring_up_to_date(operator: str) -> None:
    today = timezone.localdate()
    state = ScheduleState.objects.filter(pk=nightly_receipts.name).first()
    if state is None:
        _stage_history(today, operator)
        last_delivered = today - timedelta(days=1)
    else:
        last_delivered = timezone.localdate(state.planned_until)
    # The scheduler beside the server takes these.
    for day in _days(last_delivered + timedelta(days=1), today):
        _deliver(day)


def _stage_history(today: date, operator: str) -> None:
    began = today - timedelta(days=_DAYS_OF_HISTORY)
    for day in _days(began - timedelta(days=_DAYS_TO_BACKFILL), began):
        _deliver(day)
    _run_scheduler(began, hour=12)
    days = _days(began + timedelta(days=1), today - timedelta(days=1))
    # They are the latest days, so that the current month shows as many of them as it can.
    skipped, late, failed, _, missing = [day for day in days if day.isoweekday() != SUNDAY][-5:]
    for day in days:
        if day == skipped:
            _skip(day, operator, "The kiosks were closed for stocktaking.")
        elif day in (late, missing):
            _run_scheduler(day, hour=6)
            if day == late:
                _deliver(day)
                _run_scheduler(day, hour=9)
        else:
            _deliver(day, bad_records=(120,) if day == failed else ())
            _run_scheduler(day, hour=2)
    SchedulerHeartbeat.objects.all().delete()  # or each of those schedulers would count as alive for two minutes


def _days(first: date, last: date) -> list[date]:
    return [first + timedelta(days=offset) for offset in range((last - first).days + 1)]


def _deliver(day: date, bad_records: tuple[int, ...] = ()) -> None:
    if day.isoweekday() == SUNDAY:
        return
    path = file_of(day)
    write_receipts(path, random.Random(str(day)).randrange(300, 900), f"KIOSKS-{day}", bad_records)
    an_hour_ago = path.stat().st_mtime - 3600  # the scheduler would wait for a fresh file to settle
    os.utime(path, (an_hour_ago, an_hour_ago))


def _skip(day: date, operator: str, reason: str) -> None:
    with _clock_set_to(day - timedelta(days=1), hour=16):
        asked = {"first": str(day), "reason": reason}
        SCHEDULE_OPERATIONS["skip"].perform(nightly_receipts.name, Actor(operator, "console"), asked)


def _run_scheduler(day: date, hour: int) -> None:
    with _clock_set_to(day, hour), mock.patch.object(Workers, "start", _run_here):
        DemoScheduler(processes=1, verbosity=0).run_once()


def _run_here(workers: Workers, execution_id: int) -> None:
    """Another process would have the true time, and would take a second to start."""
    workers.started += 1
    take_execution(execution_id)
    Worker(execution_id).run()


@contextmanager
def _clock_set_to(day: date, hour: int) -> Iterator[None]:
    """It goes on ticking, so that runs take time."""
    behind = datetime.now(UTC) - timezone.make_aware(datetime.combine(day, time(hour, second=3)))

    class Earlier(datetime):
        @classmethod
        def now(cls, tz: tzinfo | None = None) -> Any:
            return datetime.now(tz) - behind

    with mock.patch.object(timezone, "datetime", Earlier):
        yield
