"""Which step executions wrote a table, and which rows they brought to it.

A manifest's rows are those that it wrote, amended or found already present. Only the ledger knows the last kind.
"""

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Exists, F, OuterRef, Q, QuerySet

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.registry import all_jobs
from batchadmin.items.tables.keyset import KeyedRows
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.repository import ledger, preparations
from batchadmin.repository.models import Amendment, InstanceSummary, Status, StepExecution
from batchadmin.repository.models.spring import RUNNING
from batchadmin.repository.purging import HISTORY
from batchadmin.spill import PAGE_SIZE, DiskDict, in_pages

_INSTANCES_AT_ONCE = 200

# Conditions on step executions, so that the database can pass over the loads that are of no interest.
ANY_LOAD = Q()
MET_STORED_ROWS = Q(checkpoint__present_count__gt=0) | Q(checkpoint__amended_count__gt=0) | Q(write_skip_count__gt=0)


def made_changes(kinds: Collection[str] = tuple(Amendment.Kind)) -> Q:
    return Q(Exists(Amendment.objects.filter(step=OuterRef("pk"), kind__in=kinds)))


def of_jobs(job_names: Collection[str]) -> Q:
    return Q(job_execution__job_instance__job_name__in=job_names)


def of_undefined_jobs() -> Q:
    return ~of_jobs([job.name for job in all_jobs()])


@dataclass(frozen=True)
class Load:
    """One step execution that wrote the table."""

    row: StepExecution
    instance_id: int
    step: ChunkStep | None  # None if it is no longer defined

    @property
    def began(self) -> "Moment":
        return Moment(self.row.pk, self.row.create_time.timestamp())

    @property
    def met_stored_rows(self) -> bool:
        """Keep MET_STORED_ROWS in step with this."""
        checkpoint = self.row.checkpoint
        return bool(checkpoint.present_count or checkpoint.amended_count or self.row.write_skip_count)

    @property
    def has_worked(self) -> bool:
        return bool(self.row.commit_count) or self.row.status == Status.COMPLETED or self.changes().exists()

    @property
    def may_have_synced(self) -> bool:
        """Judging by its history alone. Only a sync or a correction deals with the stored rows before it loads any."""
        if preparations.exists_for(self.instance_id):
            return True
        return self.changes().exclude(kind=Amendment.Kind.AMENDED).exists()  # it was cut off while it did that

    @property
    def has_keys(self) -> bool:
        """Whether the ledger has its records' keys. A writer function gives none, nor does a writer without a key."""
        definition = self.row.checkpoint.definition or {}
        had_no_key = "writer_table" not in definition or definition.get("writer_key") == ""
        if had_no_key and "reader_table" in definition:  # the ledger then has the keys of the table that was read
            return False
        for entry in ledger.entries(self.row.pk):
            if set(entry.outcomes) & set(ledger.ACCEPTED):  # another chunk may never have reached the writer
                return entry.keys is not None
        return False

    def came_after(self, moment: "Moment") -> bool:
        """Whether the load began after that moment, or was still running then."""
        ended = self.row.last_updated or self.row.create_time
        return self.row.pk > moment.step_id or ended.timestamp() >= moment.at

    def keys(self, rows: TableRows, outcomes: str) -> Iterator[dict[str, str]]:
        """For each chunk, the keys of the records with these outcomes, each with its first outcome."""
        for entry in ledger.entries(self.row.pk):
            found: dict[str, str] = {}
            for key, outcome in zip(rows.canonical(entry.keys or ()), entry.outcomes, strict=False):
                if outcome in outcomes:
                    found.setdefault(key, outcome)
            yield found

    def changes(self) -> QuerySet[Amendment]:
        return Amendment.objects.filter(step=self.row.pk).exclude(kind=Amendment.Kind.MISSING)


class Moment(NamedTuple):
    step_id: int
    at: float  # a timestamp, which is much quicker to spill than a datetime

    @classmethod
    def at_launch_of(cls, summary: InstanceSummary) -> "Moment":
        first = StepExecution.objects.filter(job_execution__job_instance=summary.pk).order_by("pk").first()
        return cls(first.pk if first else sys.maxsize, summary.created_at.timestamp())


def steps_writing(table: str) -> dict[tuple[str, str], ChunkStep]:
    """By the names of job and step."""
    return {
        (job.name, step.name): step for job in all_jobs() for step in job.chunk_steps if _has_records_in(step, table)
    }


def _has_records_in(step: ChunkStep, table: str) -> bool:
    """A table of child rows does not count, because the step's keys and history are those of their parents."""
    rows = step.chunk_writer.table_rows
    if rows:
        return rows.table == table
    return any(model._meta.db_table == table for model in step.chunk_writer.models_written())


def needs_written_keys(rows: TableRows) -> bool:
    """Whether the provenance fails to say who inserted a row: there is none, or an update can replace it."""
    writers = (step.chunk_writer for step in steps_writing(rows.table).values())
    return rows.target.provenance is None or any(writer.updates_rows for writer in writers)


def of_instances(table: str, instance_ids: Sequence[int]) -> list[Load]:
    """Oldest first. A checkpoint's own record of its table also finds the steps of jobs that have been renamed."""
    steps = steps_writing(table)
    rows: Any = StepExecution.objects.filter(job_execution__job_instance__in=instance_ids).select_related("checkpoint")
    rows = rows.annotate(instance_id=F("job_execution__job_instance"), job=F("job_execution__job_instance__job_name"))
    loads = []
    for row in rows.order_by("pk"):
        step = steps.get((row.job, row.step_name.partition(":")[0]))
        if step or (row.checkpoint.definition or {}).get("writer_table") == table:
            loads.append(Load(row, row.instance_id, step))
    return loads


def standing_since(
    table: str, moment: datetime, without: Collection[int], having: Q = ANY_LOAD
) -> Iterator[tuple[InstanceSummary, Load]]:
    """The table's loads by instances that may have worked since then, and have not been undone.

    An instance is left out unless one of its step executions meets the condition `having`.
    """
    may_write_table = of_jobs({job for job, _ in steps_writing(table)}) | Q(checkpoint__definition__writer_table=table)
    steps = StepExecution.objects.filter(may_write_table, having, job_execution__job_instance=OuterRef("pk"))
    for batch in _in_batches(_worked_since(moment).filter(Exists(steps)), without):
        summaries = {each.pk: each for each in batch}
        for load in of_instances(table, list(summaries)):
            yield summaries[load.instance_id], load


def purged_since(moment: datetime, without: Collection[int]) -> Iterator[InstanceSummary]:
    """The standing instances that may have worked since then, and whose history has been purged."""
    purged = _worked_since(moment).filter(purged__icontains=HISTORY)  # SQLite has no `contains` for JSON
    for batch in _in_batches(purged, without):
        yield from batch


def any_standing_since(moment: datetime, without: Collection[int]) -> bool:
    """Whether any other instance, of any job, may have worked since then and has not been undone."""
    # Not `exists`, which could tempt the planner to scan the table from its oldest row.
    return _worked_since(moment).exclude(pk__in=without).count() > 0


def _worked_since(moment: datetime) -> QuerySet[InstanceSummary]:
    changed = Q(status__in=Status.values, updated_at__gte=moment)  # the index of that time begins with the status
    return InstanceSummary.objects.filter(changed | Q(status__in=RUNNING), is_undone=False)


def _in_batches(later: QuerySet[InstanceSummary], without: Collection[int]) -> Iterator[list[InstanceSummary]]:
    ids = [each for each in sorted(later.values_list("pk", flat=True)) if each not in without]
    for batch in in_pages(ids, _INSTANCES_AT_ONCE):
        yield list(InstanceSummary.objects.filter(pk__in=batch).order_by("pk"))


def has_lost_its_keys(summary: InstanceSummary) -> bool:
    """Whether a purge has removed the knowledge of which rows it brought."""
    return HISTORY in summary.purged and not (summary.kept_facts or {}).get("has_keys")


def in_order(changes: QuerySet[Amendment]) -> Iterator[list[Amendment]]:
    keyed = KeyedRows(changes)
    return (page for page, _, _ in keyed.pages(None, keyed.last_key(), PAGE_SIZE))


def newest_first(changes: QuerySet[Amendment]) -> Iterator[list[Amendment]]:
    below = sys.maxsize
    while page := list(changes.filter(pk__lt=below).order_by("-pk")[:PAGE_SIZE]):
        below = page[-1].pk
        yield page


def keys_brought(
    rows: TableRows, loads: Sequence[Load], without: Callable[[Collection[str]], Collection[str]] = lambda keys: ()
) -> DiskDict[str]:
    """The keys that a chain of corrections has brought and not given up, each with the outcome of its first record.

    It may leave out rows that carry the chain's provenance. `without` picks other keys to leave out.
    """
    needs_written = needs_written_keys(rows)
    outcomes = ledger.ACCEPTED if needs_written else ledger.PRESENT + ledger.AMENDED
    brought = DiskDict[str]()
    for load in loads:
        if brought:
            given_up = load.changes().filter(kind__in=Amendment.GIVING_UP)
            for page in in_order(given_up.only("key")):
                brought.discard(change.key for change in page)
        if not (needs_written or load.met_stored_rows):
            continue
        for keys in load.keys(rows, outcomes):
            for key in without(keys):
                del keys[key]
            written = {key: outcome for key, outcome in keys.items() if outcome == ledger.WRITTEN}
            brought.update(keys | brought.among(keys) | written)  # a row can be deleted, and then written anew
    return brought
