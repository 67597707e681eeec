"""Numbers for monitoring."""

from collections import Counter
from dataclasses import dataclass

from django.db.models import Count

from batchadmin.definition.registry import all_jobs
from batchadmin.queries.instance_list import QUEUED, WORKER_LOST, rows_of, successes
from batchadmin.queries.jobs import overdue_jobs
from batchadmin.repository import alerts
from batchadmin.repository.models import InstanceSummary, Status
from batchadmin.repository.models.spring import RUNNING


@dataclass(frozen=True)
class JobFigures:
    name: str
    by_status: dict[str, int]
    last_success: InstanceSummary | None
    lost: int
    queued: int
    is_overdue: bool


def job_figures() -> list[JobFigures]:
    counted = InstanceSummary.objects.values_list("job_name", "status").annotate(Count("status")).order_by()
    counts = {(job, status): count for job, status, count in counted}
    states = Counter((row.job, row.state) for row in rows_of(InstanceSummary.objects.filter(status__in=RUNNING)))
    overdue = {row.job.name for row in overdue_jobs()}
    return [
        JobFigures(
            name=name,
            by_status={status: counts.get((name, status), 0) for status in Status.values},
            last_success=successes().filter(job_name=name).first(),
            lost=states[name, WORKER_LOST],
            queued=states[name, QUEUED],
            is_overdue=name in overdue,
        )
        for name in sorted({*(job.name for job in all_jobs()), *(job for job, _ in counts)})
    ]


def count_unsent_alerts() -> int:
    return alerts.unsent().count()


def check_database() -> None:
    """Raises a database error if it is down, or lacks our tables."""
    InstanceSummary.objects.first()
