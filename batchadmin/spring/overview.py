"""What `batchadmin.queries` gives the console's lists, from the six tables alone."""

import re
from collections.abc import Sequence
from typing import Any

from batchadmin.errors import NoSuchJob
from batchadmin.queries import (
    COUNT_LIMIT,
    UNKNOWN,
    AttachedJob,
    Attention,
    InstanceRow,
    JobHistory,
    JobRow,
    Progress,
    Search,
)
from batchadmin.queries.attention import MOST_RUNNING, RECENT, SHOWN
from batchadmin.queries.jobs import IN_A_STRIP
from batchadmin.repository.models import Status
from batchadmin.repository.models.spring import RUNNING
from batchadmin.spring.histories import History, histories
from batchadmin.spring.repositories import Session

_NEWEST = 3000  # executions, among which a common word is found without listing all that have it

_ALL = Search()

_JOB_NAMES = """
    WITH RECURSIVE names (name) AS (
        SELECT min(job_name) FROM {instance}
        UNION ALL SELECT (SELECT min(job_name) FROM {instance} WHERE job_name > name) FROM names WHERE name IS NOT NULL
    ) SELECT name FROM names WHERE name IS NOT NULL
"""
_LATEST = """
    SELECT e.job_instance_id AS id FROM {execution} e JOIN {instance} i USING (job_instance_id) WHERE NOT EXISTS (
        SELECT FROM {execution} WHERE job_instance_id = e.job_instance_id AND job_execution_id > e.job_execution_id
    ) AND e.job_instance_id >= %(floor)s
"""
_WITH_WORD = """e.job_execution_id IN (
    SELECT job_execution_id FROM {params}
    WHERE parameter_name || '=' || parameter_value ILIKE %(WORD)s AND job_execution_id >= %(oldest)s
    UNION ALL SELECT job_execution_id FROM {execution}
    WHERE exit_message ILIKE %(WORD)s AND job_instance_id >= %(floor)s
    UNION ALL SELECT job_execution_id FROM {execution} JOIN {instance} USING (job_instance_id)
    WHERE (job_name = ANY(%(WORD_jobs)s) OR job_instance_id = %(WORD_id)s) AND job_instance_id >= %(floor)s
)"""
_RECENT_RANGE = """
    SELECT floor, (SELECT min(job_execution_id + 0) FROM {execution} WHERE job_instance_id >= floor) AS oldest
    FROM (SELECT least(max(job_instance_id), %(before)s) - %(newest)s AS floor FROM {instance}) newest
"""
# Ids rise with time, so a range of ids finds the place without a sort.
_FIRST_ATTEMPT = """(SELECT job_instance_id FROM {execution} f WHERE create_time COMPARED AND NOT EXISTS (
    SELECT FROM {execution} WHERE job_instance_id = f.job_instance_id AND job_execution_id < f.job_execution_id
) ORDER BY create_time DIRECTION LIMIT 1)"""


class SpringOverview:
    def __init__(self, session: Session) -> None:
        self._query = session

    def jobs(self) -> list[AttachedJob]:
        return [AttachedJob(row.name) for row in self._query(_JOB_NAMES)]

    def list_instances(
        self, statuses: Sequence[str] = (), search: Search = _ALL, before: int | None = None, limit: int = 25
    ) -> list[InstanceRow]:
        return [each.row for each in self._histories(self._ids(statuses, search, before, limit))]

    def count_by_status(self, search: Search, statuses: Sequence[str]) -> int:
        return len(self._ids(statuses, search, None, COUNT_LIMIT + 1))

    def attention(self) -> Attention:
        ended = {status: self.list_instances([status], limit=SHOWN + 1) for status in (Status.FAILED, Status.STOPPED)}
        running = self._histories(self._ids(RUNNING, _ALL, None, MOST_RUNNING))
        recent = self.list_instances([Status.COMPLETED], limit=RECENT)
        return Attention(
            waiting=[row for rows in ended.values() for row in rows[:SHOWN]],
            has_more=[status.lower() for status, rows in ended.items() if len(rows) > SHOWN],
            overdue=[],
            running=[(each.row, _progress(each)) for each in running],
            recent=recent,
            last_success=max((row.updated_at for row in recent), default=None),
        )

    def job_rows(self) -> list[JobRow]:
        return [self._job_row(job, self.list_instances((), Search(job.name), limit=IN_A_STRIP)) for job in self.jobs()]

    def job_history(self, name: str, before: int | None, limit: int) -> JobHistory:
        job = AttachedJob(name)
        if job not in self.jobs():
            raise NoSuchJob(f"The repository has no job {name!r}.")
        found = self._histories(self._ids((), Search(name), before, limit + 1))
        shown = found[:limit][::-1]
        names = dict.fromkeys(step for each in shown for step in each.totals)
        return JobHistory(
            row=self._job_row(job, [each.row for each in found[:limit]]),
            grid={
                step: [(each.row, each.totals[step].status if step in each.totals else None) for each in shown]
                for step in names
            },
            older=shown[0].id if len(found) > limit else None,
        )

    def _job_row(self, job: AttachedJob, newest_first: list[InstanceRow]) -> JobRow:
        last = self.list_instances([Status.COMPLETED], Search(job.name), limit=1)
        return JobRow(job, last[0].updated_at if last else None, newest_first[::-1])

    def _histories(self, ids: list[int]) -> list[History]:
        found = histories(self._query, ids) if ids else {}
        return [found[each] for each in ids]

    def _ids(self, statuses: Sequence[str], search: Search, before: int | None, limit: int) -> list[int]:
        """Newest first. An instance has the status of its last execution."""
        conditions, values = self._conditions(statuses, search, before)
        statement = " AND ".join([_LATEST, *conditions]) + " ORDER BY e.job_instance_id DESC LIMIT %(limit)s"
        if search.words:
            (recent,) = self._query(_RECENT_RANGE, before=before, newest=_NEWEST)
            found = self._query(statement, limit=limit, **recent._asdict(), **values)
            if len(found) == limit:
                return [row.id for row in found]
        return [row.id for row in self._query(statement, limit=limit, floor=0, oldest=0, **values)]

    def _conditions(
        self, statuses: Sequence[str], search: Search, before: int | None
    ) -> tuple[list[str], dict[str, Any]]:
        naive = self._query.repository.naive
        status_names = [str(status) for status in statuses]
        if Status.FAILED in statuses:  # the Failed tab also shows Spring Batch's UNKNOWN
            status_names.append(UNKNOWN)
        values: dict[str, Any] = {
            "statuses": status_names,
            "job": search.job,
            "before": before,
            "since": naive(search.since) if search.since else None,
            "until": naive(search.until) if search.until else None,
        }
        possible = {
            "statuses": "e.status = ANY(%(statuses)s)",
            "job": "i.job_name = %(job)s",
            "before": "e.job_instance_id < %(before)s",
            "since": "e.job_instance_id >= " + _first_attempt(">= %(since)s", "ASC"),
            "until": "e.job_instance_id <= " + _first_attempt("< %(until)s", "DESC"),
        }
        conditions = [condition for name, condition in possible.items() if values[name]]
        for number, (word, instance_id) in enumerate(search.words):
            name = f"word{number}"
            conditions.append(_WITH_WORD.replace("WORD", name) if word else f"e.job_instance_id = %({name}_id)s")
            values |= {
                name: "%" + re.sub(r"[\\%_]", r"\\\g<0>", word) + "%",
                f"{name}_jobs": [job.name for job in self.jobs() if word.casefold() in job.name.casefold()],
                f"{name}_id": instance_id,
            }
        return conditions, values


def _first_attempt(comparison: str, direction: str) -> str:
    return _FIRST_ATTEMPT.replace("COMPARED", comparison).replace("DIRECTION", direction)


def _progress(history: History) -> list[Progress]:
    running = (step for step in history.totals.values() if step.status in RUNNING)
    return [Progress(step.name, step.counts.read, None, None) for step in running]
