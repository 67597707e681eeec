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

from batchadmin import db, plain_json
from batchadmin.definition.registry import all_jobs
from batchadmin.errors import BatchError
from batchadmin.items.tables.traits import TableTraits
from batchadmin.items.tables.writer import WRITER_TABLE, ModelWriter
from batchadmin.items.values.custom_fields import can_be_looked_up, column_value
from batchadmin.repository import steps
from batchadmin.repository.models import Amendment, Checkpoint, InstanceSummary, Manifest
from batchadmin.repository.models.spring import RUNNING
from batchadmin.repository.purging import HISTORY
from batchadmin.repository.steps import StepHistory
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


def writers_of(job_name: str) -> dict[str, ModelWriter]:
    """By step name. A job that is no longer registered has none."""
    found = (step for job in all_jobs() if job.name == job_name for step in job.chunk_steps)
    return {step.name: step.writer for step in found if isinstance(step.writer, ModelWriter)}


def count_table(
    summary: InstanceSummary, manifest: Manifest | None, writer: ModelWriter, past: StepHistory, seconds: float | None
) -> TableCount:
    """A count that would take longer than `seconds` gives way to the last one that was made without a limit."""
    if manifest is None or writer.provenance is None:
        raise NotCounted("its writer has no provenance")
    if summary.status in RUNNING:
        raise NotCounted("the instance is still running")
    if not _wrote_with(writer, past):
        raise NotCounted("the step's writer has changed since")
    if not can_be_looked_up(writer.provenance):
        raise NotCounted("its provenance cannot be searched for")
    try:
        with db.time_limit([writer.database, DEFAULT_DB_ALIAS], seconds):
            count = _count(manifest, writer)
    except db.TookTooLong:
        if stored := past.last.checkpoint.table_count:
            return TableCount(**{**stored, "counted_at": datetime.fromisoformat(stored["counted_at"])})
        raise NotCounted(f"that takes too long for a page; `manage.py batch report {summary.pk}` counts it") from None
    except (Error, BatchError) as error:  # the table may be out of reach, or be waiting for a migration
        raise NotCounted(f"that raised {type(error).__name__}: {str(error).strip().splitlines()[0]}") from None
    return count


def remember(instance_id: int, step_name: str, count: TableCount) -> None:
    """For the pages that have no time to count. A busy or read-only database only makes them wait for the next."""
    stored = {**asdict(count), "counted_at": count.counted_at.isoformat()}
    step_id = steps.history(instance_id)[step_name].last.pk
    with suppress(OperationalError), db.brief_lock_wait(), db.read_committed():
        Checkpoint.objects.filter(pk=step_id).update(table_count=stored)


def _wrote_with(writer: ModelWriter, past: StepHistory) -> bool:
    recorded = past.last.checkpoint.definition or {}
    return all(recorded.get(name, value) == value for name, value in writer.table_definition.items())


def _is_same_table(one: ModelWriter, other: ModelWriter) -> bool:
    return one.database == other.database and one.table_definition == other.table_definition


def _count(manifest: Manifest, writer: ModelWriter) -> TableCount:
    assert writer.provenance
    if TableTraits.of(writer.model).has_row_security:
        raise NotCounted("row-level security may hide some of its rows")
    stamped = {writer.provenance.attname: writer.stamp(manifest.manifest_id)}
    rows = writer.model._base_manager.using(writer.database).filter(**stamped)
    pasts = _steps_with_same_stamp(manifest, writer)
    expected = sum(map(_rows_stamped_by, pasts))
    may_be_ours = sum(past.totals.present for past in pasts)  # as when a step ran a second time
    began = manifest.instance.executions.earliest("pk").create_time
    began = min([began, *(past.first.create_time for past in pasts)])

    at_first = found = rows.count()
    if found < expected:
        expected -= _count_taken_over(manifest, writer, began)
        found = rows.count()  # a load that is running may have taken more of them meanwhile
    if at_first < expected and _later_history_is_purged(writer, began):
        raise NotCounted("later loads may have amended its rows, and their history has been purged")
    is_gap = at_first < expected or found > expected + may_be_ours
    return TableCount(writer.model._meta.db_table, expected, found, is_gap, timezone.now())


def _rows_stamped_by(past: StepHistory) -> int:
    """A step that ran again finds the rows of its earlier run present."""
    earlier = _rows_stamped_by(past.earlier_run) if past.earlier_run else 0
    return past.totals.written + past.totals.amended + min(earlier, past.totals.present)


def _steps_with_same_stamp(manifest: Manifest, writer: ModelWriter) -> list[StepHistory]:
    """Another step, or another job with a manifest of the same id, may write the same table."""
    namesakes = Manifest.objects.filter(job_name__in=list(_steps_writing(writer)), manifest_id=manifest.manifest_id)
    pasts = []
    for instance_id, job_name, status, purged in namesakes.values_list(
        "pk", "job_name", "instance__summary__status", "instance__summary__purged"
    ):
        if status in RUNNING or HISTORY in purged:
            raise NotCounted(f"instance {instance_id} has the same manifest id, and its counts are not known")
        for name, past in steps.history(instance_id).items():
            recorded = past.last.checkpoint.definition or {}
            if writer.table_definition.items() <= recorded.items():
                pasts.append(past)
            elif WRITER_TABLE not in recorded and name in _steps_writing(writer)[job_name]:
                pasts.append(past)  # its checkpoint does not say, so today's job does
    return pasts


def _steps_writing(writer: ModelWriter) -> Mapping[str, list[str]]:
    """By job name, the steps that write the same table."""
    found: dict[str, list[str]] = {}
    for job in all_jobs():
        for step in job.chunk_steps:
            if isinstance(step.writer, ModelWriter) and _is_same_table(step.writer, writer):
                found.setdefault(job.name, []).append(step.name)
    return found


def _count_taken_over(manifest: Manifest, writer: ModelWriter, since: datetime) -> int:
    """The manifest's rows that a correction or an updating writer has since amended or removed."""
    assert writer.provenance
    stamp = column_value(writer.provenance, writer.stamp(manifest.manifest_id))
    member = plain_json.dumps({writer.provenance.attname: stamp})[1:-1]
    # Not `contains`, which ignores letter case on SQLite.
    was_ours = [GreaterThan(StrIndex("before", Value(member + ending)), 0) for ending in (",", "}")]
    changes = Amendment.objects.filter(Q(*was_ours, _connector=Q.OR), step__last_updated__gte=since)
    changes = changes.exclude(kind=Amendment.Kind.MISSING)
    # Steps of other tables are left out, rather than ours picked, so that a renamed job's changes still count.
    for job in all_jobs():
        for name, other in writers_of(job.name).items():
            if other.provenance and not _is_same_table(other, writer):
                is_that_step = Q(step__step_name=name) | Q(step__step_name__startswith=f"{name}:")
                changes = changes.exclude(is_that_step, step__job_execution__job_instance__job_name=job.name)
    return changes.count()


def _later_history_is_purged(writer: ModelWriter, since: datetime) -> bool:
    later = InstanceSummary.objects.filter(job_name__in=list(_steps_writing(writer)), updated_at__gte=since)
    return later.filter(purged__icontains=HISTORY).exists()
