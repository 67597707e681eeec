"""Which of an attached repository's instances a list shows. An instance has the status of its last execution."""

import re
from collections.abc import Sequence
from typing import Any

from batchadmin.queries import UNKNOWN, Search
from batchadmin.repository.models import Status
from batchadmin.spring.repositories import Session

# For each row that is wanted, this many of the newest instances are tried before listing all that have a word.
_NEWEST_PER_ROW = 120

_LATEST = """
    SELECT e.job_instance_id AS id FROM EXECUTIONS WHERE NOT EXISTS (
        SELECT FROM {execution} WHERE job_instance_id = e.job_instance_id AND job_execution_id > e.job_execution_id
    ) AND e.job_instance_id >= %(floor)s
"""
_ALL_EXECUTIONS = "{execution} e"
_EXECUTIONS_OF_JOB = "{execution} e JOIN {instance} i ON i.job_instance_id = e.job_instance_id AND job_name = %(job)s"
# No index has both the job and the status. With OFFSET the planner merges the two that do, where otherwise it would
# expect a match soon, and look up the job of every execution that has the status.
_MERGED_EXECUTIONS = """(
    SELECT job_instance_id, job_execution_id, status FROM {execution} JOIN {instance} USING (job_instance_id)
    WHERE job_name = %(job)s AND status = %(status)s ORDER BY job_instance_id DESC OFFSET 0
) e"""
_WITH_WORD = """e.job_execution_id IN (
    SELECT job_execution_id FROM {params}
    WHERE parameter_name || '=' || parameter_value ILIKE %(WORD)s AND job_execution_id >= %(oldest)s
    UNION ALL SELECT job_execution_id FROM {execution}
    WHERE exit_message ILIKE %(WORD)s AND job_instance_id >= %(floor)s
    AND (%(status)s::text IS NULL OR ARRAY[status::text] @> ARRAY[%(status)s::text])
    UNION ALL SELECT job_execution_id FROM {execution} JOIN {instance} USING (job_instance_id)
    WHERE (job_name = ANY(%(WORD_jobs)s) OR job_instance_id = %(WORD_id)s) AND job_instance_id >= %(floor)s
    AND (%(status)s::text IS NULL OR status = %(status)s)
)"""
_RECENT_RANGE = """
    SELECT floor, (SELECT min(job_execution_id + 0) FROM {execution} WHERE job_instance_id >= floor) AS oldest
    FROM (SELECT least(max(job_instance_id), %(before)s) - %(newest)s AS floor FROM {instance}) newest
"""
# Ids rise with time, so a range of ids finds the place without a sort.
_FIRST_ATTEMPT = """(SELECT job_instance_id FROM {execution} f WHERE create_time COMPARED AND NOT EXISTS (
    SELECT FROM {execution} WHERE job_instance_id = f.job_instance_id AND job_execution_id < f.job_execution_id
) ORDER BY create_time DIRECTION LIMIT 1)"""


def find_ids(
    query: Session, search: Search, limit: int, statuses: Sequence[str], before: int | None, job_names: Sequence[str]
) -> list[int]:
    """Newest first. A word finds the instances of those `job_names` that contain it."""
    conditions, values = _conditions(query, search, before, job_names)
    values["limit"] = limit
    ranges = [{"floor": 0, "oldest": 0}]
    if search.words:
        (recent,) = query(_RECENT_RANGE, before=before, newest=limit * _NEWEST_PER_ROW)
        ranges.insert(0, recent._asdict())
    found: list[int] = []
    for id_range in ranges:
        found = []
        # One status at a time, since only then does its index give the instances in order.
        for status in _status_names(statuses):
            statement = _statement(search, status, conditions)
            found += [row.id for row in query(statement, status=status, **id_range, **values)]
        if len(found) >= limit:
            break
    return sorted(found, reverse=True)[:limit]


def _status_names(statuses: Sequence[str]) -> Sequence[str | None]:
    """None stands for any status."""
    names = [str(status) for status in statuses]
    if Status.FAILED in statuses:  # the Failed tab also shows Spring Batch's UNKNOWN
        names.append(UNKNOWN)
    return names or [None]


def _statement(search: Search, status: str | None, conditions: Sequence[str]) -> str:
    if not search.job:
        executions = _ALL_EXECUTIONS
    elif status in (None, Status.COMPLETED) or search.words:  # those are too many to merge, and words have indexes
        executions = _EXECUTIONS_OF_JOB
    else:
        executions = _MERGED_EXECUTIONS
    if status:
        conditions = [*conditions, "e.status = %(status)s"]
    latest = _LATEST.replace("EXECUTIONS", executions)
    return " AND ".join([latest, *conditions]) + " ORDER BY e.job_instance_id DESC LIMIT %(limit)s"


def _conditions(
    query: Session, search: Search, before: int | None, job_names: Sequence[str]
) -> tuple[list[str], dict[str, Any]]:
    naive = query.repository.naive
    values: dict[str, Any] = {
        "job": search.job,
        "before": before,
        "since": naive(search.since) if search.since else None,
        "until": naive(search.until) if search.until else None,
    }
    possible = {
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
            f"{name}_jobs": [job for job in job_names if word.casefold() in job.casefold()],
            f"{name}_id": instance_id,
        }
    return conditions, values


def _first_attempt(comparison: str, direction: str) -> str:
    return _FIRST_ATTEMPT.replace("COMPARED", comparison).replace("DIRECTION", direction)
