"""Says in a sentence where an instance stands, and what Restart would do."""

from batchadmin.engine.launch.restart_plan import Reach
from batchadmin.engine.launch.restart_rules import Move
from batchadmin.queries import (
    AWAITING_APPROVAL,
    BEING_UNDONE,
    INPUT_CHANGED,
    OUTCOME_UNKNOWN,
    QUEUED,
    SUPERSEDED,
    UNDONE,
    WORKER_LOST,
    InstanceDetail,
    Progress,
)
from batchadmin.repository import permitted
from batchadmin.repository.models import Status
from batchadmin.repository.models.spring import FINISHED, RUNNING
from batchadmin.text import counted

_WHAT_HAPPENED: dict[str, str] = {
    Status.STARTING: "is waiting for its worker to start",
    QUEUED: "is queued for a worker",
    Status.STARTED: "is running",
    Status.STOPPING: "will stop after the current chunk or task",
    Status.STOPPED: "was stopped",
    AWAITING_APPROVAL: "is waiting for approval",
    Status.FAILED: "failed",
    Status.COMPLETED: "completed",
    Status.ABANDONED: "was abandoned",
    SUPERSEDED: "was superseded by a correction",
    WORKER_LOST: "lost its worker",
}


def headline(detail: InstanceDetail) -> str:
    row = detail.row
    state = _state_of_attempt(detail)
    sentences = [f"Attempt {row.attempts} {_WHAT_HAPPENED[state]}{_place(detail, state)}."]
    if detail.as_undo and state == Status.ABANDONED:
        sentences = ["The undo was called off."]
    if detail.as_undo:
        sentences.append(detail.as_undo.outcome)
    if row.undo:
        since = "It has since been undone." if row.is_undone else "It is now being undone."
        if detail.undo and detail.undo.row.state == AWAITING_APPROVAL:
            since = "Its undo is waiting for approval."
        return f"{sentences[0]} {since}"
    if state == QUEUED and row.error:
        sentences.append(row.error)
    if state == Status.STOPPED and detail.last_stop and detail.last_stop.channel == "transition":
        sentences.append(detail.last_stop.outcome)
    if detail.cause.later:
        sentences.append(detail.cause.later.in_words)
    if detail.cause.is_settled:
        sentences.append("The call whose outcome was unknown has since been settled.")
    for progress in detail.progress:
        where = f" in {progress.step}" if len(detail.progress) > 1 else ""
        sentences.append(f"Committed{where}: {_records_done(progress)}.")
    if state == Status.COMPLETED and row.records:
        sentences.append(f"Read: {counted(row.records, 'record')}.")
    if rejected := max(row.rejected, detail.reject_count):
        sentences.append(f"Rejected: {counted(rejected, 'record')}.")
    if given_up := [step.name for step in detail.totals if step.status == Status.ABANDONED]:
        sentences.append(f"Given up: {', '.join(given_up)}.")
    if detail.manifest and detail.manifest.same_as:
        twin = permitted.manifest_name_for(detail.row.team, detail.manifest.same_as)
        sentences.append(f"It was skipped, since it has the same bytes as {twin}.")
    return " ".join(sentences)


def _state_of_attempt(detail: InstanceDetail) -> str:
    """How the last attempt stands, leaving aside what is wrong with its input or its calls, and any undo."""
    row = detail.row
    state = row.status if row.state in (INPUT_CHANGED, OUTCOME_UNKNOWN, BEING_UNDONE, UNDONE) else row.state
    if state in RUNNING and not row.live:
        return WORKER_LOST
    return state


def _place(detail: InstanceDetail, state: str) -> str:
    latest = detail.attempts[0]
    unfinished = [step for step in latest.steps if step.status not in FINISHED]
    # If an error handler failed too, the attempt still went wrong in the step before it.
    causes = [step for step in unfinished if step not in latest.other_errors] or unfinished
    place = ""
    if causes and not detail.as_undo and (detail.row.unfinished or state != SUPERSEDED):
        place = f" in {causes[-1].name}"
    if state == Status.FAILED and detail.cause.blame and not detail.cause.child:
        place += f" at {detail.cause.blame['records'][0]['place']}"
    return place


def _records_done(progress: Progress) -> str:
    if progress.total is None:
        return counted(progress.done, "record")
    total = counted(progress.total or progress.done, "record")
    if progress.estimated:
        return f"{progress.done:,} of about {total}"
    return f"{progress.done:,} of {total}"


def restart_label(detail: InstanceDetail) -> str:
    certain = [step for step in detail.restart_plan if step.reached is Reach.SURELY and step.action is not Move.SKIP]
    if any(step.action is Move.BLOCKED for step in certain):
        return "Restart anyway"
    if detail.as_undo:
        return "Resume the undo"
    records = [step.resume_at for step in certain if step.resume_at]
    if len(records) == 1:
        return f"Resume at record {records[0]:,}"
    if len(records) > 1:
        return f"Resume {len(records)} steps"
    resumed = [step for step in certain if step.action is Move.RESUME]
    if resumed:  # a step comes after those that hold it, so the last is the innermost
        return f"Restart at {resumed[-1].name}"
    if certain:
        return f"Restart at {certain[0].name}"
    return "Restart"
