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
    ChildLink,
    JobExecutionContext,
    Reject,
    Status,
    StepExecution,
    StepExecutionContext,
)
from batchadmin.repository.models.spring import RESUMABLE, TEXT_LENGTH


@dataclass(frozen=True)
class StepHistory:
    """One step across the attempts of an instance."""

    last: StepExecution
    starts: int
    totals: Counts  # since the step last started from zero
    child: int | None  # the instance that a JobStep has launched since then

    @property
    def exit_code(self) -> str:
        return str(self.last.exit_code)

    @property
    def has_work(self) -> bool:
        return bool(self.totals.commits or self.child)

    @property
    def is_half_done(self) -> bool:
        return self.has_work and self.last.status in RESUMABLE


def history(instance_id: int) -> dict[str, StepHistory]:
    rows = StepExecution.objects.filter(job_execution__job_instance_id=instance_id)
    steps: dict[str, StepHistory] = {}
    for row in rows.select_related("checkpoint", "child_link").order_by("id"):
        before = steps.get(row.step_name)
        carried = before.totals if before and row.checkpoint.resumed else Counts()
        starts = before.starts + 1 if before else 1
        steps[row.step_name] = StepHistory(row, starts, carried + Counts.of(row), child_of(row))
    return steps


def child_of(step: StepExecution) -> int | None:
    return step.child_link.instance_id if hasattr(step, "child_link") else None


def start(execution_id: int, name: str, kind: str, resumed: StepHistory | None, total: int | None) -> StepExecution:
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
        resumed=resumes is not None,
        cursor=resumes.checkpoint.cursor if resumes else typed_json.dumps(None),
        position=resumes.checkpoint.position if resumes else 0,
        total=total,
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
    records: int
    written: int = 0
    present: int = 0
    filtered: int = 0
    rejects: Sequence[Reject] = field(default_factory=list)


def save_progress(step_id: int, progress: Progress, exit_code: str) -> None:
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
        exit_code=exit_code,
    )
    for reject in progress.rejects:
        reject.step_id = step_id
    Reject.objects.bulk_create(progress.rejects, batch_size=1000)


def save_step_context(step_id: int, text: str) -> None:
    StepExecutionContext.objects.filter(pk=step_id).update(**StepExecutionContext.columns(text))


def save_job_context(execution_id: int, text: str) -> None:
    JobExecutionContext.objects.filter(pk=execution_id).update(**JobExecutionContext.columns(text))


def complete(step_id: int, exit_code: str) -> None:
    _update(step_id, status=Status.COMPLETED, exit_code=exit_code, end_time=timezone.now())


def close(step_id: int, status: Status, message: str, rolled_back: bool) -> bool:
    """Ends a step that did not complete. False if it had ended already."""
    return _update(
        step_id,
        status=status,
        exit_code=Status.STOPPED if status == Status.STOPPED else Status.FAILED,
        exit_message=message[:TEXT_LENGTH],
        rollback_count=F("rollback_count") + int(rolled_back),
        end_time=timezone.now(),
    )


def give_up(instance_id: int, names: Sequence[str]) -> None:
    """For a step that was given up and those inside it: none of them will be resumed."""
    last_rows = [step.last.pk for name, step in history(instance_id).items() if name in names]
    StepExecution.objects.filter(pk__in=last_rows).exclude(status=Status.COMPLETED).update(
        status=Status.ABANDONED, exit_code=Status.FAILED, version=F("version") + 1, last_updated=timezone.now()
    )


def _update(step_id: int, **columns: Any) -> bool:
    open_step = StepExecution.objects.filter(pk=step_id, status=Status.STARTED)
    return bool(open_step.update(version=F("version") + 1, last_updated=timezone.now(), **columns))
