"""What programs read: health, and Prometheus metrics."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.db import Error, transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from batchadmin import conf
from batchadmin.console.access import View
from batchadmin.queries import metrics as figures
from batchadmin.queries.metrics import JobFigures
from batchadmin.queries.schedules import NEEDING_A_PERSON, ScheduleRow, schedule_rows
from batchadmin.repository.scheduler_heartbeats import schedulers

_OF_A_JOB: dict[str, tuple[str, Callable[[JobFigures], Any]]] = {
    "lost_workers": ("Running instances whose worker is lost.", attrgetter("lost")),
    "queued_runs": ("Runs that wait for a Celery worker.", attrgetter("queued")),
    "overdue": ("1 while the job is overdue.", attrgetter("is_overdue")),
    "last_success_timestamp_seconds": (
        "When an instance last completed.",
        lambda job: job.last_success and job.last_success.updated_at.timestamp(),
    ),
    "last_success_duration_seconds": (
        "The working time of the last success.",
        lambda job: job.last_success and job.last_success.seconds,
    ),
    "last_success_records": (
        "The records that the last success read.",
        lambda job: job.last_success and job.last_success.records,
    ),
    "last_success_rejects": (
        "The records that the last success rejected.",
        lambda job: job.last_success and job.last_success.rejected,
    ),
}
_OF_A_SCHEDULE: dict[str, tuple[str, Callable[[ScheduleRow], Any]]] = {
    "paused": ("1 while the schedule is paused.", attrgetter("is_paused")),
    "problem": ("1 while the schedule or its drop folder has a problem.", lambda row: bool(row.problem)),
    "next_run_timestamp_seconds": (
        "When its next slot is due.",
        lambda row: row.next_slot and row.next_slot.due.timestamp(),
    ),
}


def _without_login(view: View) -> View:
    return transaction.non_atomic_requests(login_not_required(never_cache(require_safe(view))))


@_without_login
def health(request: HttpRequest) -> HttpResponse:
    try:
        figures.check_database()
    except Error:
        return HttpResponse("The database is down, or not migrated.\n", "text/plain", 503)
    return HttpResponse("ok\n", "text/plain")


class _Figures(Collector):
    def collect(self) -> Iterator[GaugeMetricFamily]:
        # Not "job", which Prometheus keeps for what it scrapes.
        jobs = figures.job_figures()
        counts = GaugeMetricFamily(
            "batchadmin_instances", "Instances, by their latest status.", labels=["batch_job", "status"]
        )
        for job in jobs:
            for status, count in job.by_status.items():
                counts.add_metric([job.name, status], count)
        yield counts
        for name, (meaning, value_of) in _OF_A_JOB.items():
            gauge = GaugeMetricFamily(f"batchadmin_{name}", meaning, labels=["batch_job"])
            for job in jobs:
                if (value := value_of(job)) is not None:
                    gauge.add_metric([job.name], value)
            yield gauge
        yield GaugeMetricFamily("batchadmin_unsent_alerts", "Alerts still being tried.", figures.count_unsent_alerts())
        yield GaugeMetricFamily(
            "batchadmin_undelivered_alerts", "Alerts that are no longer tried.", figures.count_undelivered_alerts()
        )
        yield from _scheduler_gauges()
        yield from _schedule_gauges()


def _scheduler_gauges() -> Iterator[GaugeMetricFamily]:
    found = schedulers()
    yield GaugeMetricFamily("batchadmin_schedulers_alive", "Schedulers that have a recent heartbeat.", found.alive)
    last_seen = found.last_seen.timestamp() if found.last_seen else None
    yield GaugeMetricFamily(
        "batchadmin_scheduler_last_seen_timestamp_seconds", "When a scheduler was last seen.", last_seen
    )


def _schedule_gauges() -> Iterator[GaugeMetricFamily]:
    rows = schedule_rows()
    for name, (meaning, value_of) in _OF_A_SCHEDULE.items():
        gauge = GaugeMetricFamily(f"batchadmin_schedule_{name}", meaning, labels=["batch_job"])
        for row in rows:
            if (value := value_of(row)) is not None:
                gauge.add_metric([row.job.name], value)
        yield gauge
    slots = GaugeMetricFamily(
        "batchadmin_slots_needing_a_person", "Slots that need a person, by state.", labels=["batch_job", "state"]
    )
    for row in rows:
        for state in NEEDING_A_PERSON:
            slots.add_metric([row.job.name, state], row.needing_a_person.get(state, 0))
    yield slots


@_without_login
def metrics(request: HttpRequest) -> HttpResponse:
    if not (token := conf.metrics_token()):
        raise Http404
    if not constant_time_compare(request.headers.get("Authorization", ""), f"Bearer {token}"):
        return HttpResponse("Give the token.\n", "text/plain", 401, headers={"WWW-Authenticate": "Bearer"})
    registry = CollectorRegistry()
    registry.register(_Figures())
    return HttpResponse(generate_latest(registry), "text/plain; version=0.0.4; charset=utf-8")
