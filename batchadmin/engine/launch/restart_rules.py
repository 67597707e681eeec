"""What each step does on a restart. Plans show what these functions return, and the engine follows the same."""

from collections.abc import Mapping
from enum import StrEnum

from batchadmin.definition.flow import Flow, Node, Target, past_pauses
from batchadmin.definition.steps import Decision
from batchadmin.definition.transitions import End, Fail
from batchadmin.repository.models import Status
from batchadmin.repository.step_history import StepHistory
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
    """Whether a restart asks a Decision again.

    Its answer normally stands, so that the restart stays on its branch. An answer that could only fail the job again
    does not.
    """
    if not isinstance(node.step, Decision):
        return False
    route = node.route(answer)
    return route is None or (isinstance(route.target, Fail) and not node.handles_failure)


def fail_if_skipping_work(flow: Flow, node: Node, target: Target, history: Mapping[str, StepHistory]) -> Target:
    """`target`, or a Fail if going there would pass over an earlier attempt's work, or do it another way."""
    ahead = flow.ahead_of(target)
    if not _can_complete(ahead):
        return target
    passed_over = flow.ahead_of(node.step.name) - ahead - {node.step.name}
    next_step = past_pauses(target)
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
    if move is Move.SKIP:
        return "skip: given up" if history.last.status == Status.ABANDONED else "skip: already completed"
    if move is Move.RERUN:
        return "run again from the beginning"
    if move is Move.BLOCKED:
        return f"blocked: started {counted(history.starts, 'time')}, and its start limit is {node.step.start_limit}"
    if history.partitions:
        return f"resume {len(history.unfinished_partitions)} of {counted(len(history.partitions), 'partition')}"
    if history.records_before_resuming:
        return f"resume at record {history.records_before_resuming + 1:,}"
    return "resume"
