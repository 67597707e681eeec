"""The restart rules. Previews show what these functions return, and the engine follows the same."""

from collections.abc import Mapping
from enum import StrEnum

from batchadmin.definition.flow import Flow, Node, Target, past_pauses
from batchadmin.definition.job import Job
from batchadmin.definition.steps import Decision
from batchadmin.definition.transitions import End, Fail
from batchadmin.engine.external.unknown_outcomes import refuse_if_outcome_unknown
from batchadmin.engine.launch import serial
from batchadmin.errors import (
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
    if completed and not (step.allow_start_if_complete or _is_asked_again(node, history.exit_code)):
        return Move.SKIP
    if step.start_limit is not None and history.starts >= step.start_limit:
        return Move.BLOCKED
    return Move.RERUN if completed else Move.RESUME


def _is_asked_again(node: Node, answer: str) -> bool:
    """A decision stands, so that a restart stays on its branch, unless it can only fail the job again."""
    if not isinstance(node.step, Decision):
        return False
    route = node.route(answer)
    return route is None or (isinstance(route.target, Fail) and not node.handles_failure)


def fail_if_skipping_work(flow: Flow, node: Node, target: Target, history: Mapping[str, StepHistory]) -> Target:
    """`target`, or a Fail if going there would pass over an earlier attempt's work, or do it another way."""
    ahead = flow.ahead_of(target)
    if not _can_complete(ahead):
        return target
    passed_over, next_step = flow.ahead_of(node.step.name) - ahead - {node.step.name}, past_pauses(target)
    for passed in flow.nodes:
        beyond = flow.ahead_of(passed.step.name)
        if passed.step.name not in passed_over or not _can_complete(beyond):
            continue
        rejoins = not isinstance(next_step, str) or next_step in beyond
        for inner in passed.walk(handlers=False):
            past = history.get(inner.step.name)
            if not past or not past.has_work or isinstance(inner.step, Decision):
                continue
            if past.is_half_done or not rejoins:
                return Fail(
                    f"Step {inner.step.name} committed work in an earlier attempt, and this one would take a branch "
                    "without it; restart when the flow leads there again, or abandon the instance.",
                )
    return target


def _can_complete(ahead: frozenset[Target]) -> bool:
    return any(target is None or isinstance(target, End) for target in ahead)


def describe_move(move: Move, node: Node, history: StepHistory | None) -> str:
    if history is None:
        return "run"
    if move is Move.RESUME and history.partitions:
        return f"resume {len(history.unfinished_partitions)} of {counted(len(history.partitions), 'partition')}"
    position, limit = history.records_before_resuming, node.step.start_limit
    return {
        Move.SKIP: "skip: given up" if history.last.status == Status.ABANDONED else "skip: already completed",
        Move.RERUN: "run again from the beginning",
        Move.RESUME: f"resume at record {position + 1:,}" if position else "resume",
        Move.BLOCKED: f"blocked: started {counted(history.starts, 'time')}, and its start_limit is {limit}",
    }[move]


def _name(summary: InstanceSummary) -> str:
    return f"Instance {summary.pk} ({summary})"


def refuse_if_abandoned(summary: InstanceSummary) -> None:
    if summary.superseded_by_id:
        raise JobInstanceAbandoned(
            f"{_name(summary)} was superseded by a correction; carry on with instance {summary.superseded_by_id}."
        )
    if summary.status == Status.ABANDONED:
        raise JobInstanceAbandoned(
            f"{_name(summary)} was abandoned, which is final; a new identity starts over on top of what it committed, "
            "which for a manifest is safe as a correction."
        )


def refuse_if_complete(summary: InstanceSummary) -> None:
    if summary.status == Status.COMPLETED:
        raise JobInstanceAlreadyComplete(f"{_name(summary)} is already complete; new work needs a new identity.")


def refuse_if_not_to_resume(summary: InstanceSummary, limit: int | None) -> None:
    """`limit` is given by a command that restarts with nobody watching."""
    if limit is not None and not summary.interrupted:
        raise StaleRequest(f"{_name(summary)} has been stopped or restarted by someone meanwhile.")
    if limit is not None and summary.resumes >= limit:
        raise JobNotRestartable(
            f"{_name(summary)} was interrupted again after {counted(summary.resumes, 'unattended restart')}; "
            "look for the cause, then restart it yourself."
        )


def refuse_if_stale(summary: InstanceSummary, after_attempt: int | None) -> None:
    if after_attempt == 0:
        raise StaleRequest(f"{_name(summary)} exists already; restart it from its own page, or give a new identity.")
    if after_attempt not in (None, summary.attempts):
        raise StaleRequest(f"Attempt {summary.attempts} has started since this page was loaded; look at it first.")


def refuse_if_not_restartable(job: Job, summary: InstanceSummary, history: Mapping[str, StepHistory]) -> None:
    refuse_if_outcome_unknown([summary.pk])
    serial.refuse_if_overtaken(job, summary.pk)
    if not job.restartable:
        raise JobNotRestartable(
            f"{_name(summary)} cannot run again, because its job is not restartable; "
            "abandon it, and launch under a new identity."
        )
    refuse_if_steps_were_replaced(job, summary, history)


def refuse_if_steps_were_replaced(job: Job, summary: InstanceSummary, history: Mapping[str, StepHistory]) -> None:
    for step in job.all_steps:
        if (past := history.get(step.name)) and past.is_half_done and past.last.checkpoint.kind != step.kind:
            raise JobNotRestartable(
                f"{_name(summary)} is partway through step {step.name}, which is now another kind of step and "
                "would begin again; put it back as it was until this instance ends, or abandon it."
            )
    gone = [name for name, step in history.items() if step.has_work and name not in job.step_names]
    new = [name for name in job.step_names if name not in summary.step_names]
    if gone and new:
        raise JobNotRestartable(
            f"{_name(summary)} committed work in step {gone[0]}, which the job no longer has, and the new step "
            f"{new[0]} could repeat it; put the old name back until this instance ends, or abandon it."
        )
