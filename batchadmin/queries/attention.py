from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from batchadmin.definition.undo import UNDO_JOB
from batchadmin.queries.instance_list import (
    AWAITING_APPROVAL,
    INPUT_CHANGED,
    OUTCOME_UNKNOWN,
    QUEUED,
    WORKER_LOST,
    InstanceRow,
    rows_of,
    successes,
)
from batchadmin.queries.jobs import JobRow, overdue_jobs, time_of_first
from batchadmin.queries.progress import Progress, progress_of
from batchadmin.queries.schedules import ScheduleRow, schedule_rows
from batchadmin.queries.undelivered import Undelivered, undelivered
from batchadmin.repository import approvals, external_calls, visible
from batchadmin.repository.models import InstanceSummary, Status
from batchadmin.repository.models.spring import RESUMABLE, RUNNING
from batchadmin.repository.scheduler_heartbeats import Schedulers, schedulers

SHOWN = 25
RECENT = 10
MOST_RUNNING = 500
_URGENCY: list[str] = [
    OUTCOME_UNKNOWN,
    WORKER_LOST,
    Status.FAILED,
    INPUT_CHANGED,
    AWAITING_APPROVAL,
    QUEUED,
    Status.STOPPED,
]


@dataclass(frozen=True)
class Attention:
    waiting: list[InstanceRow]  # for a person, the most urgent first
    has_more: list[str]  # the statuses that have older instances than those shown
    overdue: list[JobRow]
    running: list[tuple[InstanceRow, list[Progress]]]
    recent: list[InstanceRow]
    last_success: datetime | None
    undelivered: Sequence[Undelivered] = ()
    schedules: Sequence[ScheduleRow] = ()
    schedulers: Schedulers | None = None  # None unless the user can see a scheduled job

    @property
    def lacks_scheduler(self) -> bool:
        return self.schedulers is not None and not self.schedulers.alive

    @property
    def count(self) -> int:
        """How many things need a person."""
        of_schedules = sum(len(row.groups) + row.is_paused + bool(row.problem) for row in self.schedules)
        return len(self.waiting) + len(self.overdue) + len(self.undelivered) + of_schedules + self.lacks_scheduler


def attention() -> Attention:
    summaries = InstanceSummary.objects.filter(visible.condition(InstanceSummary))
    latest = InstanceSummary.objects.order_by("-updated_at")
    ended = {
        status: rows_of(visible.first(latest.filter(status=status), SHOWN + 1))
        for status in (Status.FAILED, Status.STOPPED)
    }
    running = rows_of(summaries.filter(status__in=RUNNING).order_by("pk")[:MOST_RUNNING])
    recent = rows_of(visible.first(successes(), RECENT))
    unfinished = [*running, *(row for rows in ended.values() for row in rows[:SHOWN])]
    # A call stays in doubt even if its instance was abandoned.
    doubtful = summaries.filter(pk__in=external_calls.unknown().values("instance"))
    with_calls = rows_of(doubtful.exclude(pk__in=[row.id for row in unfinished]).order_by("pk")[:SHOWN])
    unfinished += [row for row in with_calls if row.state == OUTCOME_UNKNOWN]  # one may have just been settled
    # A request for approval is listed however old it is, and however many runs have been stopped since.
    asking = summaries.filter(pk__in=approvals.all_waiting().values("top"), status__in=RESUMABLE)
    unfinished += rows_of(asking.exclude(pk__in=[row.id for row in unfinished]).order_by("pk")[:SHOWN])
    # A child is left out if its parent is listed, because restarting the parent resumes both.
    listed = {(row.id, row.live) for row in unfinished}
    top_level = [row for row in unfinished if not any((parent, row.live) in listed for parent in row.parents)]
    progress = progress_of(row.id for row in top_level if row.live)
    waiting = [row for row in top_level if not row.live or (row.state == QUEUED and row.error)]
    scheduled = schedule_rows()
    return Attention(
        waiting=sorted(waiting, key=lambda row: _URGENCY.index(row.state)),
        has_more=[status.lower() for status, rows in ended.items() if len(rows) > SHOWN],
        overdue=overdue_jobs(),
        running=[(row, progress[row.id]) for row in top_level if row not in waiting],
        recent=recent,
        last_success=time_of_first(successes().exclude(job_name=UNDO_JOB.name)),
        undelivered=undelivered(),
        schedules=scheduled,
        schedulers=schedulers() if scheduled else None,
    )
