"""Says in a sentence where an instance stands, and what Restart would do."""

from batchadmin.engine.overview import INPUT_CHANGED, WORKER_LOST, InstanceDetail
from batchadmin.engine.plan import Move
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
    row, progress = detail.row, detail.progress
    state = row.status if row.state == INPUT_CHANGED else row.state
    last_steps = detail.attempts[0].steps
    place = f" in {last_steps[-1].name}" if last_steps and last_steps[-1].status != Status.COMPLETED else ""
    sentences = [f"Attempt {row.attempts} {_WHAT_HAPPENED[state]}{place}."]
    if progress and progress.total is not None:
        sentences.append(f"Committed: {progress.done:,} of {counted(progress.total, 'record')}.")
    elif progress and progress.done:
        sentences.append(f"Committed: {counted(progress.done, 'record')}.")
    if rejected := sum(counts.rejected for _, counts in detail.totals.values()):
        sentences.append(f"Rejected: {counted(rejected, 'record')}.")
    return " ".join(sentences)


def restart_label(detail: InstanceDetail) -> str:
    if any(step.action is Move.BLOCKED for step in detail.restart_plan):
        return "Restart anyway"
    record = next((step.resume_at for step in detail.restart_plan if step.resume_at), None)
    return f"Restart at record {record:,}" if record else "Restart"
