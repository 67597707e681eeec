"""The restart rules. Previews show what these functions return, and the engine follows the same."""

from collections.abc import Mapping
from enum import StrEnum

from batchadmin.definition.flow import Node
from batchadmin.definition.job import Job
from batchadmin.definition.steps import Decision
from batchadmin.definition.transitions import Fail
from batchadmin.engine.recovery import is_live
from batchadmin.errors import (
    JobExecutionAlreadyRunning,
    JobInstanceAbandoned,
    JobInstanceAlreadyComplete,
    JobNotRestartable,
    StaleRequest,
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


def next_move(node: Node, history: StepHistory | None) -> Move:
    step = node.step
    if history is None:
        return Move.RUN
    if history.last.status == Status.ABANDONED:
        return Move.SKIP
    completed = history.last.status == Status.COMPLETED
    # An answer stands, so that a restart stays on its branch, unless all it can do is fail the job again.
    ask_again = (
        isinstance(step, Decision) and not node.handles_failure and isinstance(node.after(history.exit_code), Fail)
    )
    if completed and not (step.allow_start_if_complete or ask_again):
        return Move.SKIP
    if step.start_limit is not None and history.starts >= step.start_limit:
        return Move.BLOCKED
    return Move.RERUN if completed else Move.RESUME


def describe_move(move: Move, node: Node, history: StepHistory | None) -> str:
    if history is None:
        return "run"
    position, limit = history.last.checkpoint.position, node.step.start_limit
    return {
        Move.SKIP: "skip: given up" if history.last.status == Status.ABANDONED else "skip: already completed",
        Move.RERUN: "run again from the beginning",
        Move.RESUME: f"resume at record {position + 1:,}" if position else "resume",
        Move.BLOCKED: f"blocked: started {counted(history.starts, 'time')}, and its start_limit is {limit}",
    }[move]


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
            f"{_name(summary)} was abandoned, which is final; a new identity starts over, on top of what it committed."
        )


def refuse_if_complete(summary: InstanceSummary) -> None:
    if summary.status == Status.COMPLETED:
        raise JobInstanceAlreadyComplete(f"{_name(summary)} is already complete; new work needs a new identity.")


def refuse_if_stale(summary: InstanceSummary, after_attempt: int | None) -> None:
    if after_attempt not in (None, summary.attempts):
        raise StaleRequest(f"Attempt {summary.attempts} has started since this page was loaded; look at it first.")


def refuse_if_not_restartable(job: Job, summary: InstanceSummary, history: Mapping[str, StepHistory]) -> None:
    if not job.restartable:
        raise JobNotRestartable(
            f"{_name(summary)} cannot run again, because its job is not restartable; "
            "abandon it, and launch under a new identity."
        )
    gone = [name for name, step in history.items() if step.has_work and name not in job.step_names]
    new = [name for name in job.step_names if name not in summary.step_names]
    if gone and new:
        raise JobNotRestartable(
            f"{_name(summary)} committed work in step {gone[0]}, which the job no longer has, and the new step "
            f"{new[0]} could repeat it; put the old name back until this instance ends, or abandon it."
        )
