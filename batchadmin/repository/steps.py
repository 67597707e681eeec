"""Step executions: their history, their start, and what commits with each piece of their work."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from django.db.models import F
from django.utils import timezone

from batchadmin import typed_json
from batchadmin.repository.counts import Counts
from batchadmin.repository.models import (
    Checkpoint,
    JobExecutionContext,
    Reject,
    Status,
    StepExecution,
    StepExecutionContext,
)


@dataclass(frozen=True)
class StepHistory:
    """One step across the attempts of an instance."""

    last: StepExecution
    starts: int
    totals: Counts  # since the step last started from zero


def history(instance_id: int) -> dict[str, StepHistory]:
    rows = StepExecution.objects.filter(job_execution__job_instance_id=instance_id)
    steps: dict[str, StepHistory] = {}
    for row in rows.select_related("checkpoint").order_by("id"):
        before = steps.get(row.step_name)
        carried = before.totals if before and row.checkpoint.resumed else Counts()
        steps[row.step_name] = StepHistory(row, before.starts + 1 if before else 1, carried + Counts.of(row))
    return steps


def start(execution_id: int, name: str, resumes: StepExecution | None, total: int | None) -> StepExecution:
    """The inherited checkpoint is stored at once, so that a crash before the first chunk cannot lose it."""
    now = timezone.now()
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
        resumed=resumes is not None,
        cursor=resumes.checkpoint.cursor if resumes else typed_json.dumps(None),
        position=resumes.checkpoint.position if resumes else 0,
        total=total,
    )
    return step


@dataclass(frozen=True)
class Progress:
    """What one chunk did."""

    cursor: Any
    records: int
    written: int = 0
    present: int = 0
    filtered: int = 0
    rejects: Sequence[Reject] = field(default_factory=list)


def save_progress(step_id: int, progress: Progress) -> None:
    skips = Counter(reject.phase for reject in progress.rejects)
    _update(
        step_id,
        commit_count=F("commit_count") + 1,
        read_count=F("read_count") + (progress.records - skips[Reject.Phase.READ]),
        write_count=F("write_count") + progress.written,
        filter_count=F("filter_count") + progress.filtered,
        **{f"{phase}_skip_count": F(f"{phase}_skip_count") + count for phase, count in skips.items()},
    )
    Checkpoint.objects.filter(pk=step_id).update(
        cursor=typed_json.dumps(progress.cursor),
        position=F("position") + progress.records,
        present_count=F("present_count") + progress.present,
    )
    for reject in progress.rejects:
        reject.step_id = step_id
    Reject.objects.bulk_create(progress.rejects, batch_size=1000)


def save_step_context(step_id: int, text: str) -> None:
    StepExecutionContext.objects.filter(pk=step_id).update(**StepExecutionContext.columns(text))


def save_job_context(execution_id: int, text: str) -> None:
    JobExecutionContext.objects.filter(pk=execution_id).update(**JobExecutionContext.columns(text))


def complete(step_id: int) -> None:
    _update(step_id, status=Status.COMPLETED, exit_code=Status.COMPLETED, end_time=timezone.now())


def count_rollback(step_id: int) -> None:
    _update(step_id, rollback_count=F("rollback_count") + 1)


def _update(step_id: int, **columns: Any) -> None:
    StepExecution.objects.filter(pk=step_id, status=Status.STARTED).update(
        version=F("version") + 1, last_updated=timezone.now(), **columns
    )
