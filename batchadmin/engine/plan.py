"""The restart rules. Previews show what these functions return, and the engine follows the same."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from batchadmin.definition.job import Job
from batchadmin.definition.steps import Step
from batchadmin.engine.recovery import is_live
from batchadmin.errors import (
    JobExecutionAlreadyRunning,
    JobInstanceAbandoned,
    JobInstanceAlreadyComplete,
    JobNotRestartable,
)
from batchadmin.repository.models import InstanceSummary, Status
from batchadmin.repository.steps import StepHistory
from batchadmin.text import counted


class Move(StrEnum):
    RUN = "run"
    SKIP = "skip"
    RERUN = "rerun"
    RESUME = "resume"
    BLOCKED = "blocked"


@dataclass(frozen=True)
class StepPlan:
    name: str
    action: Move
    starts: int
    start_limit: int | None
    resume_at: int | None = None  # the number of the next record

    def __str__(self) -> str:
        return {
            Move.RUN: "run",
            Move.SKIP: "skip: already completed",
            Move.RERUN: "run again from the beginning",
            Move.RESUME: f"resume at record {self.resume_at:,}" if self.resume_at else "try again",
            Move.BLOCKED: f"blocked: started {counted(self.starts, 'time')}, and its start_limit is {self.start_limit}",
        }[self.action]


def plan_step(step: Step, history: StepHistory | None) -> StepPlan:
    if history is None:
        return StepPlan(step.name, Move.RUN, 0, step.start_limit)
    completed = history.last.status == Status.COMPLETED
    if completed and not step.allow_start_if_complete:
        move = Move.SKIP
    elif step.start_limit is not None and history.starts >= step.start_limit:
        move = Move.BLOCKED
    else:
        move = Move.RERUN if completed else Move.RESUME
    position = history.last.checkpoint.position
    resume_at = position + 1 if move is Move.RESUME and position else None
    return StepPlan(step.name, move, history.starts, step.start_limit, resume_at)


def plan_steps(job: Job, history: Mapping[str, StepHistory]) -> list[StepPlan]:
    return [plan_step(step, history.get(step.name)) for step in job.steps]


def _name(summary: InstanceSummary) -> str:
    return f"Instance {summary.pk} ({summary})"


def refuse_if_live(summary: InstanceSummary) -> None:
    if is_live(summary):
        raise already_running(summary)


def already_running(summary: InstanceSummary) -> JobExecutionAlreadyRunning:
    return JobExecutionAlreadyRunning(f"{_name(summary)} is already running; wait for it, or stop it first.")


def refuse_if_abandoned(summary: InstanceSummary) -> None:
    if summary.status == Status.ABANDONED:
        raise JobInstanceAbandoned(
            f"{_name(summary)} was abandoned, which is final; further work needs a new identity."
        )


def refuse_if_complete(summary: InstanceSummary) -> None:
    if summary.status == Status.COMPLETED:
        raise JobInstanceAlreadyComplete(f"{_name(summary)} is already complete; new work needs a new identity.")


def refuse_if_not_restartable(job: Job, summary: InstanceSummary, history: Mapping[str, StepHistory]) -> None:
    if not job.restartable:
        raise JobNotRestartable(
            f"{_name(summary)} cannot run again, because its job is not restartable; "
            "abandon it, and launch under a new identity."
        )
    gone = [name for name, step in history.items() if step.totals.commits and name not in job.step_names]
    new = [name for name in job.step_names if name not in summary.step_names]
    if gone and new:
        raise JobNotRestartable(
            f"{_name(summary)} committed work in step {gone[0]}, which the job no longer has, and the new step "
            f"{new[0]} could repeat it; put the old name back until this instance ends, or abandon it."
        )
