"""Says in a sentence where an instance stands, and what Restart would do."""

from batchadmin.engine.overview import INPUT_CHANGED, WORKER_LOST, InstanceDetail
from batchadmin.engine.plan import Move
from batchadmin.engine.preview import Reach
from batchadmin.repository.models import Status
from batchadmin.text import counted

_WHAT_HAPPENED: dict[str, str] = {
    Status.STARTING: "is waiting for its worker to start",
    Status.STARTED: "is running",
    Status.STOPPING: "will stop after the current chunk or task",
    Status.STOPPED: "was stopped",
    Status.FAILED: "failed",
    Status.COMPLETED: "completed",
    Status.ABANDONED: "was abandoned",
    WORKER_LOST: "lost its worker",
}


def headline(detail: InstanceDetail) -> str:
    row = detail.row
    state = row.status if row.state == INPUT_CHANGED else row.state
    unfinished = [step for step in detail.attempts[0].steps if step.status not in (Status.COMPLETED, Status.ABANDONED)]
    place = f" in {unfinished[-1].name}" if unfinished else ""
    sentences = [f"Attempt {row.attempts} {_WHAT_HAPPENED[state]}{place}."]
    last_accepted = next((action for action in detail.actions if not action.refused), None)
    if state == Status.STOPPED and last_accepted and last_accepted.channel == "transition":
        sentences.append(last_accepted.outcome)
    for progress in detail.progress:
        where = f" in {progress.step}" if len(detail.progress) > 1 else ""
        of_total = "" if progress.total is None else f"{progress.done:,} of "
        sentences.append(f"Committed{where}: {of_total}{counted(progress.total or progress.done, 'record')}.")
    if rejected := sum(step.counts.rejected for step in detail.totals):
        sentences.append(f"Rejected: {counted(rejected, 'record')}.")
    if given_up := [step.name for step in detail.totals if step.status == Status.ABANDONED]:
        sentences.append(f"Given up: {', '.join(given_up)}.")
    return " ".join(sentences)


def restart_label(detail: InstanceDetail) -> str:
    certain = [step for step in detail.restart_plan if step.reached is Reach.SURELY]
    if any(step.action is Move.BLOCKED for step in certain):
        return "Restart anyway"
    records = [step.resume_at for step in certain if step.resume_at]
    return f"Restart at record {records[0]:,}" if len(records) == 1 else "Restart"
