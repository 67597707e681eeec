"""What `batchadmin.queries` gives the console's lists, from the six tables alone."""

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property

from batchadmin.errors import NoSuchJob
from batchadmin.queries import (
    COUNT_LIMIT,
    AttachedJob,
    Attention,
    InstanceRow,
    JobHistory,
    JobRow,
    Listing,
    Progress,
    Search,
    TabCount,
)
from batchadmin.queries.attention import MOST_RUNNING, RECENT, SHOWN
from batchadmin.queries.jobs import IN_A_STRIP
from batchadmin.queries.search import EVERYTHING
from batchadmin.repository.models import Status
from batchadmin.repository.models.spring import RUNNING
from batchadmin.spring.histories import History, histories
from batchadmin.spring.repositories import Session
from batchadmin.spring.search import Finder, FoundIds, count_among

_JOB_NAMES = """
    WITH RECURSIVE names (name) AS (
        SELECT min(job_name) FROM {instance}
        UNION ALL SELECT (SELECT min(job_name) FROM {instance} WHERE job_name > name) FROM names WHERE name IS NOT NULL
    ) SELECT name FROM names WHERE name IS NOT NULL
"""


class SpringOverview:
    def __init__(self, session: Session) -> None:
        self._query = session

    def jobs(self) -> list[AttachedJob]:
        return [AttachedJob(name) for name in self._job_names]

    @cached_property
    def _job_names(self) -> list[str]:
        return [row.name for row in self._query(_JOB_NAMES)]

    def listing(
        self, statuses: Sequence[str] = (), search: Search = EVERYTHING, before: int | None = None, limit: int = 25
    ) -> Listing:
        found = self._find(statuses, search, before, limit)
        return Listing([each.row for each in self._histories(found.ids)], found.searched)

    def tab_counts(self, search: Search, groups: Sequence[Sequence[str]]) -> list[TabCount]:
        finder = self._finder(search, None, COUNT_LIMIT + 1)
        of_any_status = finder.find(())
        if len(of_any_status.ids) <= COUNT_LIMIT:  # these are all that were found, so there is no need to search again
            is_partial = of_any_status.searched is not None
            return [TabCount(number, is_partial) for number in count_among(self._query, of_any_status.ids, groups)]
        found = [finder.find(statuses) if statuses else of_any_status for statuses in groups]
        return [TabCount(len(each.ids), is_partial=each.searched is not None) for each in found]

    def attention(self) -> Attention:
        ended = {status: self.listing([status], limit=SHOWN + 1).rows for status in (Status.FAILED, Status.STOPPED)}
        running = self._histories(self._find(RUNNING, EVERYTHING, None, MOST_RUNNING).ids)
        recent = self.listing([Status.COMPLETED], limit=RECENT).rows
        return Attention(
            waiting=[row for rows in ended.values() for row in rows[:SHOWN]],
            has_more=[status.lower() for status, rows in ended.items() if len(rows) > SHOWN],
            overdue=[],
            running=[(each.row, _progress(each)) for each in running],
            recent=recent,
            last_success=max((row.updated_at for row in recent), default=None),
        )

    def job_rows(self) -> list[JobRow]:
        recent = {job: self._find((), Search(job.name), None, IN_A_STRIP).ids for job in self.jobs()}
        rows = {each.id: each.row for each in self._histories([each for ids in recent.values() for each in ids])}
        strips = {job: [rows[each] for each in ids] for job, ids in recent.items()}
        return [JobRow(job, self._last_success(job, strip), strip[::-1]) for job, strip in strips.items()]

    def job_history(self, name: str, before: int | None, limit: int) -> JobHistory:
        job = AttachedJob(name)
        if job not in self.jobs():
            raise NoSuchJob(f"The repository has no job {name!r}.")
        found = self._histories(self._find((), Search(name), before, limit + 1).ids)
        shown = found[:limit][::-1]
        rows = [each.row for each in shown]
        names = dict.fromkeys(step for each in shown for step in each.totals)
        return JobHistory(
            row=JobRow(job, self._last_success(job, [] if before else rows[::-1]), rows),
            grid={
                step: [(each.row, each.totals[step].status if step in each.totals else None) for each in shown]
                for step in names
            },
            older=shown[0].id if len(found) > limit else None,
        )

    def _last_success(self, job: AttachedJob, newest: list[InstanceRow]) -> datetime | None:
        """`newest` are the job's latest instances, newest first, which spare a search if one has completed."""
        completed = [row for row in newest if row.status == Status.COMPLETED]
        completed = completed or self.listing([Status.COMPLETED], Search(job.name), limit=1).rows
        return completed[0].updated_at if completed else None

    def _histories(self, ids: list[int]) -> list[History]:
        found = histories(self._query, ids) if ids else {}
        return [found[each] for each in ids]

    def _find(self, statuses: Sequence[str], search: Search, before: int | None, limit: int) -> FoundIds:
        return self._finder(search, before, limit).find(statuses)

    def _finder(self, search: Search, before: int | None, limit: int) -> Finder:
        return Finder(self._query, search, limit, before, self._job_names if search.words else [])


def _progress(history: History) -> list[Progress]:
    running = (step for step in history.totals.values() if step.status in RUNNING)
    return [Progress(step.name, step.counts.read, None, None) for step in running]
