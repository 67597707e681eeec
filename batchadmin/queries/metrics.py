"""Numbers for monitoring."""

from collections import Counter
from dataclasses import dataclass

from django.db import connection

from batchadmin.definition.registry import all_jobs
from batchadmin.queries.instance_list import QUEUED, WORKER_LOST, rows_of, successes
from batchadmin.queries.jobs import overdue_jobs
from batchadmin.repository import alerts
from batchadmin.repository.distinct import distinct_values
from batchadmin.repository.models import Delivery, InstanceSummary, Status
from batchadmin.repository.models.spring import RUNNING

# Nearly all instances have completed. Counting a job's instances with no look at their status takes under half as long,
# because a much smaller index can answer. It is one statement, so that both counts are of the same moment.
_NOT_COMPLETED_AND_ALL = """
    SELECT status, count(*) FROM batchadmin_instance_summary
    WHERE job_name = %s AND status IN ({places}) GROUP BY status
    UNION ALL SELECT NULL, count(*) FROM batchadmin_instance_summary WHERE job_name = %s
"""


@dataclass(frozen=True)
class JobFigures:
    name: str
    by_status: dict[str, int]
    last_success: InstanceSummary | None
    lost: int
    queued: int
    is_overdue: bool


def job_figures() -> list[JobFigures]:
    states = Counter((row.job, row.state) for row in rows_of(InstanceSummary.objects.filter(status__in=RUNNING)))
    overdue = {row.job.name for row in overdue_jobs()}
    return [
        JobFigures(
            name=name,
            by_status=_count_by_status(name),
            last_success=successes().filter(job_name=name).first(),
            lost=states[name, WORKER_LOST],
            queued=states[name, QUEUED],
            is_overdue=name in overdue,
        )
        for name in sorted({*(job.name for job in all_jobs()), *distinct_values(InstanceSummary, "job_name")})
    ]


def _count_by_status(job_name: str) -> dict[str, int]:
    others = [status for status in Status.values if status != Status.COMPLETED]
    places = ", ".join(["%s"] * len(others))
    with connection.cursor() as cursor:
        cursor.execute(_NOT_COMPLETED_AND_ALL.format(places=places), [job_name, *others, job_name])
        counts = dict(cursor.fetchall())
    total = counts.pop(None)
    counts[Status.COMPLETED] = total - sum(counts.values())
    return {status: counts.get(status, 0) for status in Status.values}


def count_unsent_alerts() -> int:
    return _count_alerts(Delivery.State.WAITING)


def count_undelivered_alerts() -> int:
    return _count_alerts(Delivery.State.UNDELIVERED)


def _count_alerts(state: Delivery.State) -> int:
    return alerts.in_state(state).order_by().values("alert").distinct().count()


def check_database() -> None:
    """Raises a database error if it is down, or lacks our tables."""
    InstanceSummary.objects.first()
