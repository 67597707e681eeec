"""Step executions: their start, what commits with each piece of their work, and their end."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.db import DEFAULT_DB_ALIAS
from django.db.models import F
from django.utils import timezone

from batchadmin import db, typed_json
from batchadmin.items.tables.bulk_write import bulk_insert
from batchadmin.repository import ledger, statuses
from batchadmin.repository.models import (
    Amendment,
    Checkpoint,
    ChildLink,
    Reject,
    Status,
    StepExecution,
    StepExecutionContext,
)
from batchadmin.repository.models.spring import TEXT_LENGTH
from batchadmin.repository.step_history import StepHistory, history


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
    """Deletes the missing rows that earlier attempts listed, before the list is made again."""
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


def name_of(step_id: int) -> str | None:
    return StepExecution.objects.filter(pk=step_id).values_list("step_name", flat=True).first()
