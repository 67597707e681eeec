"""Counts a manifest's rows in the user's table, where a ModelWriter's provenance says which they are."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import datetime

from django.db import DEFAULT_DB_ALIAS, Error, OperationalError
from django.db.models import Q, Value
from django.db.models.functions import StrIndex
from django.db.models.lookups import GreaterThan
from django.utils import timezone

from batchadmin import db
from batchadmin.definition.registry import all_jobs, find_job
from batchadmin.errors import BatchError
from batchadmin.items.protocols import Writer
from batchadmin.items.stored_rows import ManifestRows
from batchadmin.repository import step_history, writers
from batchadmin.repository.models import Amendment, Checkpoint, InstanceSummary, Manifest
from batchadmin.repository.models.spring import RUNNING
from batchadmin.repository.purging import HISTORY
from batchadmin.repository.step_history import StepHistory
from batchadmin.text import counted


@dataclass(frozen=True)
class TableCount:
    table: str
    expected: int  # the rows that were written or amended, less those that later loads amended or removed
    found: int
    is_gap: bool
    counted_at: datetime

    @property
    def gap(self) -> str:
        return f"{self.table} should hold {counted(self.expected, 'row')} of this manifest, but holds {self.found:,}."


class NotCounted(Exception):
    """Its message completes the sentence "No table was counted, because"."""


def writer_of(job_name: str, step_name: str) -> Writer | None:
    """None if the job or the step is no longer defined."""
    job = find_job(job_name)
    if job is None:
        return None
    return next((step.chunk_writer for step in job.chunk_steps if step.name == step_name), None)


def count_table(
    summary: InstanceSummary,
    manifest: Manifest | None,
    writer: Writer,
    history: Mapping[str, StepHistory],
    step_name: str,
    seconds: float | None,
) -> TableCount:
    """Counts the step's rows. If that takes longer than `seconds`, it returns the count that `remember` last stored."""
    past = history[step_name]
    rows = writer.manifest_rows
    if manifest is None or rows is None:
        raise NotCounted("its writer has no provenance")
    if summary.status in RUNNING:
        raise NotCounted("the instance is still running")
    if summary.undo_id and not summary.is_undone:
        raise NotCounted("the instance is being undone")
    if _wrote_there(rows, past) is False:
        raise NotCounted("the step's writer has changed since")
    try:
        with db.time_limit([writer.database, DEFAULT_DB_ALIAS], seconds):
            if reason := rows.why_not_countable():
                raise NotCounted(reason)
            count = _count(manifest, rows, _steps_with_same_stamp(summary, history, manifest, rows))
    except db.TookTooLong:
        stored = past.last.checkpoint.table_count
        if stored and datetime.fromisoformat(stored["counted_at"]) >= summary.updated_at:
            return TableCount(**{**stored, "counted_at": datetime.fromisoformat(stored["counted_at"])})
        raise NotCounted("that takes too long for a page; an index on the provenance field would help") from None
    except (Error, BatchError) as error:  # the table may be out of reach, or be waiting for a migration
        raise NotCounted(f"that raised {type(error).__name__}: {str(error).strip().splitlines()[0]}") from None
    return count


def remember(instance_id: int, step_name: str, count: TableCount) -> None:
    """Stores a count for pages that have no time to make one. If the database is busy, the count is not stored."""
    stored = {**asdict(count), "counted_at": count.counted_at.isoformat()}
    step_id = step_history.history(instance_id)[step_name].last.pk
    with suppress(OperationalError), db.brief_lock_wait(), db.read_committed():
        Checkpoint.objects.filter(pk=step_id).update(table_count=stored)


def _wrote_there(rows: ManifestRows, past: StepHistory) -> bool | None:
    """None if the step's checkpoint does not say."""
    recorded = past.last.checkpoint.definition or {}
    present = {writers.PREFIX + name: value for name, value in rows.definition.items()}
    if not present or not present.keys() <= recorded.keys():
        return None
    return present.items() <= recorded.items()


def _count(manifest: Manifest, rows: ManifestRows, pasts: list[StepHistory]) -> TableCount:
    expected = sum(map(_rows_stamped_by, pasts))
    may_be_ours = sum(past.totals.present for past in pasts)  # as when a step ran a second time

    found = rows.count([manifest.manifest_id])
    at_first = found
    if found < expected:
        began = manifest.instance.executions.earliest("pk").create_time
        began = min([began, *(past.first.create_time for past in pasts)])
        expected -= _count_taken_over(manifest, rows, began)
        found = rows.count([manifest.manifest_id])  # a load that is running may have taken more of them meanwhile
        if at_first < expected and _later_history_is_purged(rows, began):
            raise NotCounted("later loads may have amended its rows, and their history has been purged")
    is_gap = at_first < expected or found > expected + may_be_ours
    return TableCount(rows.definition["table"], expected, found, is_gap, timezone.now())


def _rows_stamped_by(past: StepHistory) -> int:
    """A step that ran again finds the rows of its earlier run present."""
    earlier = _rows_stamped_by(past.earlier_run) if past.earlier_run else 0
    return past.totals.written + past.totals.amended + min(earlier, past.totals.present)


def _steps_with_same_stamp(
    own: InstanceSummary, own_history: Mapping[str, StepHistory], manifest: Manifest, rows: ManifestRows
) -> list[StepHistory]:
    """Another step, or another job with a manifest of the same id, may write the same table."""
    steps_by_job = _steps_writing(rows)
    namesakes = InstanceSummary.objects.filter(
        instance__manifest__job_name__in=list(steps_by_job), instance__manifest__manifest_id=manifest.manifest_id
    )
    pasts = []
    for summary in namesakes.filter(is_undone=False).only("job_name", "status", "purged", "updated_at"):
        if summary.status in RUNNING or HISTORY in summary.purged:
            raise NotCounted(f"instance {summary.pk} has the same manifest id, and its counts are not known")
        is_read_already = (summary.pk, summary.updated_at) == (own.pk, own.updated_at)
        history = own_history if is_read_already else step_history.history(summary.pk)
        for name, past in history.items():
            wrote_there = _wrote_there(rows, past)
            if wrote_there is None:
                wrote_there = name in steps_by_job[summary.job_name]
            if wrote_there:
                pasts.append(past)
    return pasts


def _is_same_place(one: ManifestRows, other: ManifestRows) -> bool:
    return (one.table, one.column) == (other.table, other.column)


def _steps_writing(rows: ManifestRows) -> Mapping[str, list[str]]:
    """By job name, the steps that write the same table."""
    found: dict[str, list[str]] = {}
    for job in all_jobs():
        for name, other in job.manifest_rows.items():
            if _is_same_place(other, rows):
                found.setdefault(job.name, []).append(name)
    return found


def _count_taken_over(manifest: Manifest, rows: ManifestRows, since: datetime) -> int:
    """The manifest's rows that a correction or an updating writer has since amended or removed."""
    # Not `contains`, which ignores letter case on SQLite.
    was_ours = [
        GreaterThan(StrIndex("before", Value(stamp)), 0) for stamp in rows.stamps_in_history(manifest.manifest_id)
    ]
    changes = Amendment.objects.filter(Q(*was_ours, _connector=Q.OR), step__last_updated__gte=since)
    changes = changes.filter(kind__in=[Amendment.Kind.AMENDED, Amendment.Kind.REMOVED], table=None)
    changes = changes.exclude(step__job_execution__job_instance__summary__is_undone=True)
    # Steps of other tables are left out, rather than ours picked, so that a renamed job's changes still count.
    for job in all_jobs():
        for name, other in job.manifest_rows.items():
            if not _is_same_place(other, rows):
                is_that_step = Q(step__step_name=name) | Q(step__step_name__startswith=f"{name}:")
                changes = changes.exclude(is_that_step, step__job_execution__job_instance__job_name=job.name)
    return changes.count()


def _later_history_is_purged(rows: ManifestRows, since: datetime) -> bool:
    later = InstanceSummary.objects.filter(
        job_name__in=list(_steps_writing(rows)), updated_at__gte=since, is_undone=False
    )
    return later.filter(purged__icontains=HISTORY).exists()
