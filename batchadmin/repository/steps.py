"""Step executions: their history, their start, and what commits with each piece of their work."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from django.db import DEFAULT_DB_ALIAS
from django.db.models import F
from django.utils import timezone

from batchadmin import db, typed_json
from batchadmin.items.tables.bulk_write import bulk_insert
from batchadmin.repository import ledger, statuses
from batchadmin.repository.counts import Counts
from batchadmin.repository.models import (
    Amendment,
    Checkpoint,
    ChildLink,
    InstanceSummary,
    Partition,
    Reject,
    Status,
    StepExecution,
    StepExecutionContext,
)
from batchadmin.repository.models.spring import FINISHED, RUNNING, TEXT_LENGTH


@dataclass(frozen=True)
class StepHistory:
    """One step across the attempts of an instance."""

    last: StepExecution
    starts: int
    rows: Sequence[StepExecution]  # since the step last started from zero
    totals: Counts  # of those
    child: int | None  # the instance that a JobStep has launched since then
    partitions: dict[str, "StepHistory"]  # their counts are in `totals` too
    earlier_run: "StepHistory | None"  # how it stood before it last started from zero

    @property
    def first(self) -> StepExecution:
        return self.rows[0]

    @property
    def series(self) -> list[int]:
        """The ids of `rows`, and of its partitions' rows, which hold the records."""
        return [row.pk for past in (self, *self.partitions.values()) for row in past.rows]

    @property
    def unfinished_partitions(self) -> list["StepHistory"]:
        return [past for past in self.partitions.values() if past.last.status != Status.COMPLETED]

    @property
    def exit_code(self) -> str:
        return str(self.last.exit_code)

    @property
    def records_before_resuming(self) -> int:
        """0 if no record is left to resume at."""
        if self.last.checkpoint.exhausted or self.partitions:
            return 0
        return self.last.checkpoint.position

    @property
    def has_work(self) -> bool:
        return bool(self.totals.commits or self.child)

    @property
    def has_a_place(self) -> bool:
        """Whether a cursor says where it goes on. Partitions have theirs before their first commit."""
        return self.has_work or bool(self.partitions)

    @property
    def is_unfinished(self) -> bool:
        return self.last.status not in FINISHED

    @property
    def is_half_done(self) -> bool:
        return self.has_a_place and self.is_unfinished


def history(instance_id: int, *, with_contexts: bool = False) -> dict[str, StepHistory]:
    return histories([instance_id], with_contexts=with_contexts)[instance_id]


def histories(instance_ids: Iterable[int], *, with_contexts: bool = False) -> dict[int, dict[str, StepHistory]]:
    found: dict[int, dict[str, StepHistory]] = {instance_id: {} for instance_id in instance_ids}
    rows = StepExecution.objects.filter(job_execution__job_instance__in=list(found)).order_by("id")
    rows = rows.select_related("checkpoint", "child_link", "partition").defer("partition__log")
    if with_contexts:
        rows = rows.select_related("context")
    for row in rows.annotate(instance_id=F("job_execution__job_instance")):
        steps = found[row.instance_id]
        if partition_of(row):
            steps = steps[row.step_name.partition(":")[0]].partitions
        steps[row.step_name] = _extended(steps.get(row.step_name), row)
    return found


def _extended(before: StepHistory | None, row: StepExecution) -> StepHistory:
    """A step's history with one more step execution."""
    starts = before.starts + 1 if before else 1
    if before and row.checkpoint.resumed:
        return replace(
            before,
            last=row,
            starts=starts,
            rows=[*before.rows, row],
            totals=before.totals + Counts.of(row),
            child=child_of(row),
        )
    return StepHistory(
        last=row,
        starts=starts,
        rows=[row],
        totals=Counts.of(row),
        child=child_of(row),
        partitions={},
        earlier_run=before,
    )


def any_completed_under(lease_id: int) -> bool:
    """Whether a step has completed in this attempt of a job or of its parents."""
    executions = InstanceSummary.objects.filter(status__in=RUNNING, lease_id=lease_id).values("last_execution")
    return StepExecution.objects.filter(job_execution__in=executions, status=Status.COMPLETED).exists()


def whether_wrote_elsewhere(instance_id: int, without: Collection[str]) -> list[bool | None]:
    """For each step execution that has committed, except those steps'. None where that was not recorded."""
    rows = StepExecution.objects.filter(job_execution__job_instance=instance_id, commit_count__gt=0)
    answers = rows.values_list("step_name", "checkpoint__wrote_elsewhere")
    return [answer for name, answer in answers if name.partition(":")[0] not in without]


def has_changed_rows(instance_id: int, step: str | None = None) -> bool:
    """Whether it has done anything about a row that was stored already, apart from listing it."""
    changes = Amendment.objects.filter(step__job_execution__job_instance=instance_id)
    if step is not None:
        changes = changes.filter(step__step_name=step)
    return changes.exclude(kind=Amendment.Kind.MISSING).exists()


def child_of(step: StepExecution) -> int | None:
    return step.child_link.instance_id if hasattr(step, "child_link") else None


def partition_of(step: StepExecution) -> Partition | None:
    return getattr(step, "partition", None)


def get(step_id: int) -> StepExecution:
    return StepExecution.objects.select_related("checkpoint", "context", "partition").get(pk=step_id)


def start(
    execution_id: int,
    name: str,
    kind: str,
    resumed: StepHistory | None,
    total: int | None,
    *,
    reruns: bool = False,
    status: Status = Status.STARTED,
) -> StepExecution:
    """The inherited checkpoint is stored at once, so that a crash before the first chunk cannot lose it."""
    statuses.STEP.check(statuses.NEW, status)
    now = timezone.now()
    step = StepExecution.objects.create(
        job_execution_id=execution_id,
        step_name=name,
        status=status,
        exit_code="EXECUTING",
        create_time=now,
        start_time=now if status == Status.STARTED else None,
        last_updated=now,
    )
    context = resumed.last.context.text if resumed else typed_json.dumps({})
    StepExecutionContext.objects.create(step_execution=step, **StepExecutionContext.columns(context))
    checkpoint = _resumed_checkpoint(resumed.last.checkpoint) if resumed else _first_checkpoint()
    if total is not None:
        checkpoint["total"] = total
    Checkpoint.objects.create(step=step, kind=kind, reruns=reruns, wrote_elsewhere=False, **checkpoint)
    if resumed and resumed.child:
        link_child(step.pk, resumed.child, None)
    return step


def _first_checkpoint() -> dict[str, Any]:
    return {"resumed": False, "cursor": typed_json.dumps(None), "position": 0, "exit_code": Status.COMPLETED.value}


def _resumed_checkpoint(last: Checkpoint) -> dict[str, Any]:
    inherited = ["definition", "cursor", "position", "total", "estimated", "exhausted", "output", "exit_code"]
    return {"resumed": True, **{name: getattr(last, name) for name in inherited}}


def link_child(step_id: int, instance_id: int, execution_id: int | None) -> None:
    ChildLink.objects.update_or_create(pk=step_id, defaults={"instance_id": instance_id, "execution_id": execution_id})


class Amended(NamedTuple):
    """The fields of an `Amendment`. A chunk may have thousands, and model instances are slow to make."""

    record: int
    line: int | None
    key: str
    before: str
    after: str


@dataclass(frozen=True)
class Progress:
    """What one chunk did."""

    cursor: Any
    entry: ledger.Entry
    rejects: Sequence[Reject] = ()
    amendments: Sequence[Amended] = ()
    estimated_total: int | None = None


TASK_CALL = Progress(None, ledger.Entry(0, "", None, None))


def save_progress(step_id: int, progress: Progress, exit_code: str) -> None:
    add_counts(step_id, progress, **checkpoint_after(progress, exit_code))
    save_outcomes(step_id, progress)


def checkpoint_after(progress: Progress, exit_code: str) -> dict[str, Any]:
    checkpoint: dict[str, Any] = {"cursor": typed_json.dumps(progress.cursor), "exit_code": exit_code}
    if progress.estimated_total:
        checkpoint.update(total=progress.estimated_total, estimated=True)
    return checkpoint


def save_outcomes(step_id: int, progress: Progress) -> None:
    if progress.entry.outcomes:
        progress.entry.save(step_id)
    save_records(step_id, progress.rejects)
    if count := len(progress.amendments):
        columns = dict(zip(Amended._fields, zip(*progress.amendments, strict=True), strict=True))
        shared: dict[str, Sequence[Any]] = {
            "step_id": [step_id] * count,
            "kind": [Amendment.Kind.AMENDED.value] * count,
        }
        bulk_insert(Amendment, {**columns, **shared}, count, DEFAULT_DB_ALIAS)


def add_counts(step_id: int, progress: Progress, **checkpoint: Any) -> None:
    save_counts(step_id, *counts_of(progress), **checkpoint)


def counts_of(progress: Progress) -> tuple[dict[str, int], dict[str, int]]:
    """What to add to the step's row, and to its checkpoint."""
    outcomes = progress.entry.outcomes
    skips = Counter(reject.phase for reject in progress.rejects)
    counts = {
        "commit_count": 1,
        "read_count": len(outcomes) - skips[Reject.Phase.READ],
        "write_count": outcomes.count(ledger.WRITTEN),
        "filter_count": outcomes.count(ledger.FILTERED),
    }
    for phase, count in skips.items():
        counts[f"{phase}_skip_count"] = count
    own_counts = {"present_count": outcomes.count(ledger.PRESENT), "amended_count": outcomes.count(ledger.AMENDED)}
    return counts, {"position": len(outcomes), **own_counts}


def save_counts(step_id: int, counts: Mapping[str, int], own_counts: Mapping[str, int], **checkpoint: Any) -> None:
    _update(step_id, counts)
    db.update(Checkpoint, {"pk": step_id}, own_counts, **checkpoint)


def lock_if_open(step_id: int) -> bool:
    return _update(step_id)


def count_rollbacks(step_id: int, rollbacks: int) -> bool:
    return _update(step_id, {"rollback_count": rollbacks})


def save_records(step_id: int, rows: Sequence[Reject] | Sequence[Amendment]) -> None:
    if rows:
        names = [field.attname for field in rows[0]._meta.fields if not field.primary_key]
        columns = {name: [getattr(each, name) for each in rows] for name in names}
        columns["step_id"] = [step_id] * len(rows)
        bulk_insert(type(rows[0]), columns, len(rows), DEFAULT_DB_ALIAS)


def forget_missing(step_ids: Sequence[int]) -> None:
    """An earlier attempt may have listed some, and the list begins again."""
    Amendment.objects.filter(step__in=step_ids, kind=Amendment.Kind.MISSING).delete()


def save_definition(step_id: int, definition: Mapping[str, str]) -> None:
    Checkpoint.objects.filter(pk=step_id).update(definition=definition)


def save_unaccepted_changes(step_id: int, changes: Sequence[str]) -> None:
    Checkpoint.objects.filter(pk=step_id).update(unaccepted_changes=changes)


def save_output(step_id: int, *, exhausted: bool, output: dict[str, Any] | None) -> None:
    Checkpoint.objects.filter(pk=step_id).update(exhausted=exhausted, output=output)


def note_wrote_elsewhere(step_id: int) -> None:
    Checkpoint.objects.filter(pk=step_id).update(wrote_elsewhere=True)


def save_step_context(step_id: int, text: str) -> None:
    StepExecutionContext.objects.filter(pk=step_id).update(**StepExecutionContext.columns(text))


def complete(step_id: int, exit_code: str) -> None:
    _end(step_id, Status.COMPLETED, exit_code=exit_code)


def close(step_id: int, status: Status, message: str, *, rolled_back: bool) -> bool:
    """Ends a step that did not complete. False if it had ended already."""
    return _end(
        step_id,
        status,
        {"rollback_count": int(rolled_back)},
        exit_code=Status.STOPPED if status == Status.STOPPED else Status.FAILED,
        exit_message=message[:TEXT_LENGTH],
    )


def give_up(instance_id: int, names: Sequence[str]) -> None:
    """Abandons a step and those inside it, so that none is resumed. Those that have completed stay so."""
    last_rows = [step.last.pk for name, step in history(instance_id).items() if name in names]
    StepExecution.objects.filter(pk__in=last_rows, status__in=statuses.STEP.leading_to(Status.ABANDONED)).update(
        status=Status.ABANDONED, exit_code=Status.FAILED, version=F("version") + 1, last_updated=timezone.now()
    )


def _end(step_id: int, status: Status, add: Mapping[str, int] | None = None, **columns: Any) -> bool:
    """The UPDATE itself checks the old status, so a chunk's commit needs no query to read it."""
    statuses.STEP.check(Status.STARTED, status)
    return _update(step_id, add, status=status, end_time=timezone.now(), **columns)


def _update(step_id: int, add: Mapping[str, int] | None = None, **columns: Any) -> bool:
    """Returns False, and changes nothing, unless the step is STARTED."""
    open_step = {"pk": step_id, "status": Status.STARTED}
    return db.update(StepExecution, open_step, {"version": 1, **(add or {})}, last_updated=timezone.now(), **columns)
