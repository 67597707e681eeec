from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db.models import QuerySet
from django.utils import timezone

from batchadmin.definition.job import Job
from batchadmin.queries.instance_list import InstanceRow, instance_rows, list_instances, successes
from batchadmin.queries.schedules import ScheduleRow, schedule_rows
from batchadmin.queries.search import Search, find_ids
from batchadmin.repository import permitted, step_history, visible
from batchadmin.repository.models import InstanceSummary, Status

IN_A_STRIP = 12


@dataclass(frozen=True)
class AttachedJob:
    """One that is known only by its runs."""

    name: str
    description: str = ""
    expected_every: None = None


@dataclass(frozen=True)
class JobRow:
    job: Job | AttachedJob
    last_success: datetime | None
    recent: list[InstanceRow]  # oldest first
    schedule: ScheduleRow | None = None

    @property
    def is_overdue(self) -> bool:
        every = self.job.expected_every
        return every is not None and (self.last_success is None or self.last_success + every < timezone.now())


@dataclass(frozen=True)
class JobHistory:
    row: JobRow
    grid: dict[str, list[tuple[InstanceRow, str | None]]]  # by step, its status in each of the row's instances
    older: int | None  # the cursor of the next page


def time_of_first(found: QuerySet[InstanceSummary], job: str = "") -> datetime | None:
    return next(iter(visible.first(found, 1, job=job).values_list("updated_at", flat=True)), None)


def last_successes(jobs: Sequence[Job]) -> dict[str, datetime | None]:
    return {job.name: time_of_first(successes().filter(job_name=job.name), job.name) for job in jobs}


def overdue_jobs() -> list[JobRow]:
    expected = [job for job in permitted.jobs() if job.expected_every]
    latest = last_successes(expected)
    rows = [JobRow(job, latest[job.name], recent=[]) for job in expected]
    return [row for row in rows if row.is_overdue]


def job_rows() -> list[JobRow]:
    jobs = permitted.jobs()
    recent = {job: find_ids(Search(job.name), IN_A_STRIP) for job in jobs}
    rows = instance_rows(each for ids in recent.values() for each in ids)
    latest = last_successes(jobs)
    strips = {job: [rows[each] for each in reversed(recent[job]) if each in rows] for job in jobs}
    schedules = {row.job: row for row in schedule_rows(jobs)}
    return [JobRow(job, latest[job.name], strips[job], schedules.get(job)) for job in jobs]


def job_history(name: str, before: int | None, limit: int) -> JobHistory:
    job = permitted.job(name)
    found = list_instances(search=Search(job.name), before=before, limit=limit + 1)
    rows = found[:limit][::-1]
    histories = step_history.histories([row.id for row in rows])

    def status(row: InstanceRow, step: str) -> str | None:
        if row.is_purged:
            return "PURGED"
        if (past := histories[row.id].get(step)) is None:
            return None
        return row.state if past.last.status == Status.STARTED else past.last.status

    names = dict.fromkeys([*job.step_names, *(name for history in histories.values() for name in history)])
    return JobHistory(
        row=JobRow(job, last_successes([job])[job.name], rows, next(iter(schedule_rows([job])), None)),
        grid={name: [(row, status(row, name)) for row in rows] for name in names},
        older=rows[0].id if len(found) > limit else None,
    )
