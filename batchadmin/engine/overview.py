"""The read side of the console and the command line: plain values, so that neither writes a query."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Q
from django.utils import timezone

from batchadmin.definition.parameter_types import spell
from batchadmin.definition.registry import get_job
from batchadmin.engine import plan
from batchadmin.engine.preview import StepPlan, preview
from batchadmin.engine.recovery import evidence_of_loss
from batchadmin.errors import Refusal
from batchadmin.repository import instances, leases, manifests, parameters, steps
from batchadmin.repository.counts import Counts
from batchadmin.repository.models import Action, ChildLink, Failure, InstanceSummary, Manifest, Reject, Status
from batchadmin.repository.models.spring import RESUMABLE, RUNNING
from batchadmin.repository.results import StepResult, executions_with_steps

WORKER_LOST = "WORKER_LOST"
INPUT_CHANGED = "INPUT_CHANGED"
SHOWN_ROWS = 50


@dataclass(frozen=True)
class InstanceRow:
    id: int
    job: str
    label: str
    status: str
    state: str  # the status, or what matters more: WORKER_LOST or INPUT_CHANGED
    attempts: int
    error: str
    updated_at: datetime

    @property
    def live(self) -> bool:
        return self.state in RUNNING

    @property
    def unfinished(self) -> bool:
        return self.status not in (Status.COMPLETED, Status.ABANDONED)


@dataclass(frozen=True)
class Attempt:
    number: int
    execution: int
    status: str
    exit_code: str
    created_at: datetime
    ended_at: datetime | None
    failure: Failure | None
    steps: list[StepResult]
    options: dict[str, str]

    @property
    def other_errors(self) -> list[StepResult]:
        """Steps that failed in another way than the attempt did: given up, or in another branch."""
        return [step for step in self.steps if step.error and not str(self.failure).startswith(step.error)]


@dataclass(frozen=True)
class StepTotals:
    name: str
    status: str | None = None  # of its last start
    exit_code: str = ""
    counts: Counts = field(default_factory=Counts)


@dataclass(frozen=True)
class Progress:
    step: str
    done: int
    total: int | None
    per_second: float | None  # in this attempt

    @property
    def time_left(self) -> timedelta | None:
        if not self.per_second or self.total is None:
            return None
        return timedelta(seconds=max(self.total - self.done, 0) / self.per_second)


@dataclass(frozen=True)
class InstanceDetail:
    row: InstanceRow
    identity: dict[str, str]
    manifest: Manifest | None
    attempts: list[Attempt]  # newest first
    totals: list[StepTotals]
    progress: list[Progress]
    parents: list[InstanceRow]
    children: dict[str, InstanceRow]  # by step name
    restart_plan: list[StepPlan]
    restart_refusal: str | None
    rejects: list[Reject]
    reject_count: int
    actions: list[Action]


def list_instances(
    statuses: Sequence[str] = (), job: str = "", search: str = "", before: int | None = None, limit: int = 25
) -> list[InstanceRow]:
    """Newest first. `before` is the last id of the previous page."""
    summaries = InstanceSummary.objects.order_by("-pk")
    if statuses:
        summaries = summaries.filter(status__in=statuses)
    if job:
        summaries = summaries.filter(job_name=job)
    if search:
        summaries = summaries.filter(
            Q(label__icontains=search) | Q(job_name__icontains=search) | Q(error__icontains=search)
        )
    if before:
        summaries = summaries.filter(pk__lt=before)
    return _rows(list(summaries[:limit]))


def _rows(summaries: list[InstanceSummary]) -> list[InstanceRow]:
    holders = leases.holders([summary.lease_id for summary in summaries])
    changed = set(
        Manifest.objects.filter(pk__in=[each.pk for each in summaries])
        .exclude(changed_sha256="")
        .values_list("pk", flat=True)
    )
    rows = []
    for summary in summaries:
        state, error = summary.status, summary.error
        if summary.status in RUNNING and (evidence := evidence_of_loss(holders.get(summary.lease_id))):
            state, error = WORKER_LOST, evidence
        elif summary.pk in changed and summary.status in RESUMABLE:
            state, error = INPUT_CHANGED, "The input is no longer the one that was pinned."
        rows.append(
            InstanceRow(
                summary.pk,
                summary.job_name,
                summary.label,
                summary.status,
                state,
                summary.attempts,
                error,
                summary.updated_at,
            )
        )
    return rows


def instance_detail(instance_id: int) -> InstanceDetail:
    summary = instances.get(instance_id)
    (row,) = _rows([summary])
    history = steps.history(instance_id)
    attempts, identity = _attempts(summary)
    restart_plan, restart_refusal = (
        _restart_preview(summary, history) if row.unfinished and not row.live else ([], None)
    )
    rejects = Reject.objects.filter(step__job_execution__job_instance_id=instance_id)
    links = ChildLink.objects.filter(instance_id=instance_id)
    children = InstanceSummary.objects.filter(pk__in=[step.child for step in history.values()])
    child_rows = {child.id: child for child in _rows(list(children))}
    return InstanceDetail(
        row=row,
        identity=identity,
        manifest=manifests.light().filter(pk=instance_id).first(),
        attempts=attempts,
        totals=[
            StepTotals(name, past.last.status, past.exit_code, past.totals)
            if (past := history.get(name))
            else StepTotals(name)
            for name in dict.fromkeys([*summary.step_names, *history])
        ],
        progress=_progress(history),
        parents=_rows(list(InstanceSummary.objects.filter(pk__in=links.values("step__job_execution__job_instance")))),
        children={name: child_rows[step.child] for name, step in history.items() if step.child},
        restart_plan=restart_plan,
        restart_refusal=restart_refusal,
        rejects=list(rejects.select_related("step").order_by("step_id", "record")[:SHOWN_ROWS]),
        reject_count=rejects.count(),
        actions=list(Action.objects.filter(instance_id=instance_id).order_by("-id")[:SHOWN_ROWS]),
    )


def _spelled(values: Mapping[str, Any]) -> dict[str, str]:
    return {name: spell(value)[1] for name, value in values.items()}


def _attempts(summary: InstanceSummary) -> tuple[list[Attempt], dict[str, str]]:
    executions = executions_with_steps(job_instance_id=summary.pk, pk__lte=summary.last_execution_id)
    given = parameters.load_many([execution.pk for execution in executions])
    attempts = [
        Attempt(
            number=summary.attempts - age,
            execution=execution.pk,
            status=str(execution.status),
            exit_code=str(execution.exit_code),
            created_at=execution.create_time,
            ended_at=execution.end_time,
            failure=getattr(execution, "failure", None),
            steps=[StepResult.of_step(step) for step in execution.steps.all()],
            options=_spelled(given[execution.pk][1]),
        )
        for age, execution in enumerate(executions)
    ]
    return attempts, _spelled(given[summary.last_execution_id][0])


def _progress(history: Mapping[str, steps.StepHistory]) -> list[Progress]:
    """Of the unfinished steps that read records, in this instance or a child."""
    found = []
    for name, past in history.items():
        step, checkpoint = past.last, past.last.checkpoint
        if step.status in (Status.COMPLETED, Status.ABANDONED):
            continue
        if past.child:
            found += _progress(steps.history(past.child))
        elif checkpoint.position or checkpoint.total is not None:
            seconds = (timezone.now().timestamp() - step.create_time.timestamp()) if step.status in RUNNING else 0
            per_second = Counts.of(step).read / seconds if seconds > 0 else None
            found.append(Progress(name, checkpoint.position, checkpoint.total, per_second))
    return found


def _restart_preview(
    summary: InstanceSummary, history: Mapping[str, steps.StepHistory]
) -> tuple[list[StepPlan], str | None]:
    """Leaves out verifying the input, which reads the whole file: the restart itself does that."""
    try:
        job = get_job(summary.job_name)
        plan.refuse_if_not_restartable(job, summary, history)
    except Refusal as refusal:
        return [], str(refusal)
    return preview(job, summary, parameters.load_all(summary.last_execution_id)), None
