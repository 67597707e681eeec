"""Step executions: their history, their start, and what commits with each piece of their work."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.db import DEFAULT_DB_ALIAS
from django.db.models import F
from django.utils import timezone

from batchadmin import db, typed_json
from batchadmin.items.tables.bulk_write import bulk_insert
from batchadmin.repository import ledger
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
        """With the rows of its partitions, which hold the records."""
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
        return 0 if self.last.checkpoint.exhausted or self.partitions else self.last.checkpoint.position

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


def history(instance_id: int, with_contexts: bool = False) -> dict[str, StepHistory]:
    return histories([instance_id], with_contexts)[instance_id]


def histories(instance_ids: Iterable[int], with_contexts: bool = False) -> dict[int, dict[str, StepHistory]]:
    found: dict[int, dict[str, StepHistory]] = {instance_id: {} for instance_id in instance_ids}
    rows = StepExecution.objects.filter(job_execution__job_instance__in=list(found)).order_by("id")
    rows = rows.select_related("checkpoint", "child_link", "partition", *["context"] * with_contexts)
    rows = rows.defer("partition__log")
    for row in rows.annotate(instance_id=F("job_execution__job_instance")):
        steps = found[row.instance_id]
        if partition_of(row):
            steps = steps[row.step_name.partition(":")[0]].partitions
        before = steps.get(row.step_name)
        earlier, carried = (before.rows, before.totals) if before and row.checkpoint.resumed else ((), Counts())
        starts = before.starts + 1 if before else 1
        partitions = before.partitions if before and earlier else {}
        earlier_run = before.earlier_run if before and earlier else before
        steps[row.step_name] = StepHistory(
            row, starts, [*earlier, row], carried + Counts.of(row), child_of(row), partitions, earlier_run
        )
    return found


def any_completed_under(lease_id: int) -> bool:
    """Whether a step has completed in this attempt of a job or of its parents."""
    executions = InstanceSummary.objects.filter(status__in=RUNNING, lease_id=lease_id).values("last_execution")
    return StepExecution.objects.filter(job_execution__in=executions, status=Status.COMPLETED).exists()


def child_of(step: StepExecution) -> int | None:
    return step.child_link.instance_id if hasattr(step, "child_link") else None


def partition_of(step: StepExecution) -> Partition | None:
    return getattr(step, "partition", None)


def get(step_id: int) -> StepExecution:
    return StepExecution.objects.select_related("checkpoint", "context", "partition").get(pk=step_id)


def start(
    execution_id: int, name: str, kind: str, resumed: StepHistory | None, total: int | None, *, reruns: bool = False
) -> StepExecution:
    """The inherited checkpoint is stored at once, so that a crash before the first chunk cannot lose it."""
    now, resumes = timezone.now(), resumed.last if resumed else None
    step = StepExecution.objects.create(
        job_execution_id=execution_id,
        step_name=name,
        status=Status.STARTED,
        exit_code="EXECUTING",
        create_time=now,
        start_time=now,
        last_updated=now,
    )
    context = resumes.context.text if resumes else typed_json.dumps({})
    StepExecutionContext.objects.create(step_execution=step, **StepExecutionContext.columns(context))
    Checkpoint.objects.create(
        step=step,
        kind=kind,
        definition=resumes.checkpoint.definition if resumes else None,
        reruns=reruns,
        resumed=resumes is not None,
        cursor=resumes.checkpoint.cursor if resumes else typed_json.dumps(None),
        position=resumes.checkpoint.position if resumes else 0,
        total=resumes.checkpoint.total if resumes and total is None else total,
        estimated=resumes.checkpoint.estimated if resumes else False,
        exhausted=resumes.checkpoint.exhausted if resumes else False,
        output=resumes.checkpoint.output if resumes else None,
        exit_code=resumes.checkpoint.exit_code if resumes else Status.COMPLETED.value,
    )
    if resumed and resumed.child:
        link_child(step.pk, resumed.child, None)
    return step


def link_child(step_id: int, instance_id: int, execution_id: int | None) -> None:
    ChildLink.objects.update_or_create(pk=step_id, defaults={"instance_id": instance_id, "execution_id": execution_id})


@dataclass(frozen=True)
class Progress:
    """What one chunk did."""

    cursor: Any
    entry: ledger.Entry
    rejects: Sequence[Reject] = ()
    amendments: Sequence[Amendment] = ()
    estimated_total: int | None = None


TASK_CALL = Progress(None, ledger.Entry(0, "", None, None))


def save_progress(step_id: int, progress: Progress, exit_code: str) -> None:
    outcomes = progress.entry.outcomes
    estimate = {"total": progress.estimated_total, "estimated": True} if progress.estimated_total else {}
    add_counts(step_id, progress, cursor=typed_json.dumps(progress.cursor), exit_code=exit_code, **estimate)
    if outcomes:
        progress.entry.save(step_id)
    save_records(step_id, progress.rejects)
    save_records(step_id, progress.amendments)


def add_counts(step_id: int, progress: Progress, **checkpoint: Any) -> None:
    outcomes, skips = progress.entry.outcomes, Counter(reject.phase for reject in progress.rejects)
    counts = {
        "commit_count": 1,
        "read_count": len(outcomes) - skips[Reject.Phase.READ],
        "write_count": outcomes.count(ledger.WRITTEN),
        "filter_count": outcomes.count(ledger.FILTERED),
    }
    _update(step_id, counts | {f"{phase}_skip_count": count for phase, count in skips.items()})
    own_counts = {"present_count": outcomes.count(ledger.PRESENT), "amended_count": outcomes.count(ledger.AMENDED)}
    db.update(Checkpoint, {"pk": step_id}, {"position": len(outcomes), **own_counts}, **checkpoint)


def lock_if_open(step_id: int) -> bool:
    return _update(step_id)


def count_rollbacks(step_id: int, rollbacks: int) -> bool:
    return _update(step_id, {"rollback_count": rollbacks})


def save_records(step_id: int, rows: Sequence[Reject] | Sequence[Amendment]) -> None:
    if rows:
        names = [field.attname for field in rows[0]._meta.fields if not field.primary_key]
        columns = {name: [getattr(each, name) for each in rows] for name in names} | {"step_id": [step_id] * len(rows)}
        bulk_insert(type(rows[0]), columns, len(rows), DEFAULT_DB_ALIAS)


def forget_missing(step_ids: Sequence[int]) -> None:
    """An earlier attempt may have listed some, and the list begins again."""
    Amendment.objects.filter(step__in=step_ids, kind=Amendment.Kind.MISSING).delete()


def save_definition(step_id: int, definition: Mapping[str, str]) -> None:
    Checkpoint.objects.filter(pk=step_id).update(definition=definition)


def save_unaccepted_changes(step_id: int, changes: Sequence[str]) -> None:
    Checkpoint.objects.filter(pk=step_id).update(unaccepted_changes=changes)


def save_output(step_id: int, exhausted: bool, output: dict[str, Any] | None) -> None:
    Checkpoint.objects.filter(pk=step_id).update(exhausted=exhausted, output=output)


def save_step_context(step_id: int, text: str) -> None:
    StepExecutionContext.objects.filter(pk=step_id).update(**StepExecutionContext.columns(text))


def complete(step_id: int, exit_code: str) -> None:
    _update(step_id, status=Status.COMPLETED, exit_code=exit_code, end_time=timezone.now())


def close(step_id: int, status: Status, message: str, rolled_back: bool) -> bool:
    """Ends a step that did not complete. False if it had ended already."""
    return _update(
        step_id,
        {"rollback_count": int(rolled_back)},
        status=status,
        exit_code=Status.STOPPED if status == Status.STOPPED else Status.FAILED,
        exit_message=message[:TEXT_LENGTH],
        end_time=timezone.now(),
    )


def give_up(instance_id: int, names: Sequence[str]) -> None:
    """For a step that was given up and those inside it: none of them will be resumed."""
    last_rows = [step.last.pk for name, step in history(instance_id).items() if name in names]
    StepExecution.objects.filter(pk__in=last_rows).exclude(status=Status.COMPLETED).update(
        status=Status.ABANDONED, exit_code=Status.FAILED, version=F("version") + 1, last_updated=timezone.now()
    )


def _update(step_id: int, add: Mapping[str, int] | None = None, **columns: Any) -> bool:
    open_step = {"pk": step_id, "status": Status.STARTED}
    return db.update(StepExecution, open_step, {"version": 1, **(add or {})}, last_updated=timezone.now(), **columns)
