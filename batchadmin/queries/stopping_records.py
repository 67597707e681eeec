"""Looks up the records that stopped a run. Their chunk was rolled back, so only the failure knows of them."""

import heapq
import re
from operator import attrgetter
from typing import Any

from batchadmin.errors import ChildJobFailed
from batchadmin.reconciliation import records
from batchadmin.reconciliation.records import RecordOutcome
from batchadmin.repository import manifests, visible
from batchadmin.repository.models import Failure, InstanceSummary, Status

STOPPED_THE_RUN = "stopped the run"

_LATEST = 500  # instances of each status, since failures have no index of their records


def look_up_record(key: str, job: str = "") -> list[RecordOutcome]:
    """What became of the records with this key, with those that stopped a run."""
    both = heapq.merge(records.find(key, job), _stopping_records(key, job), key=attrgetter("instance"))
    return list(both)[: records.MAX_FOUND]


def _stopping_records(key: str, job: str = "") -> list[RecordOutcome]:
    """Oldest first. A failure has a record's text and not its key, so any whole value in that text counts."""
    whole_value = re.compile(rf"(?<![\w.-]){re.escape(key.strip())}(?![\w.-])")
    found = [
        (execution_id, blame["step"], record)
        for status in (Status.FAILED, Status.ABANDONED)
        for execution_id, blame in _last_failures(status, job)
        for record in blame["records"]
        if whole_value.search(record["text"])
    ]
    if not found:
        return []
    ended_with = InstanceSummary.objects.filter(last_execution__in={execution_id for execution_id, _, _ in found})
    summaries = {each.last_execution_id: each for each in ended_with.defer("search_text")}
    pinned = manifests.light().filter(pk__in=[each.pk for each in summaries.values()])
    manifest_ids = dict(pinned.values_list("pk", "manifest_id"))
    outcomes = [
        RecordOutcome(
            job=summary.job_name,
            instance=summary.pk,
            manifest=manifest_ids.get(summary.pk),
            step=step,
            attempt=summary.attempts,
            outcome=STOPPED_THE_RUN,
            reason=_reason(record),
        )
        for execution_id, step, record in found
        if (summary := summaries.get(execution_id))  # unless it has been restarted meanwhile
    ]
    return sorted(outcomes, key=lambda each: each.instance)


def _reason(record: dict[str, str]) -> str:
    cause = record["reason"].rstrip(".")
    return f"Nothing was stored of {record['place']}. {cause}. The record reads: {record['text']}"


def _last_failures(status: Status, job: str) -> list[tuple[int, Any]]:
    """Each one's execution and blame. A parent's failure only repeats its child's."""
    latest = InstanceSummary.objects.filter(status=status).order_by("-updated_at")
    if job:
        latest = latest.filter(job_name=job)
    executions = visible.first(latest, _LATEST, job=job).values("last_execution")
    failures = Failure.objects.filter(execution__in=executions, blame__isnull=False)
    return list(failures.exclude(error_type=ChildJobFailed.__name__).values_list("execution", "blame"))
