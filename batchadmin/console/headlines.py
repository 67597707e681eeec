"""Says in a sentence where an instance stands, and what Restart would do."""

from batchadmin.engine.launch.restart_plan import Reach
from batchadmin.engine.launch.restart_rules import Move
from batchadmin.queries import INPUT_CHANGED, OUTCOME_UNKNOWN, QUEUED, SUPERSEDED, WORKER_LOST, InstanceDetail
from batchadmin.repository.models import Status
from batchadmin.repository.models.spring import FINISHED, RUNNING
from batchadmin.text import counted

_WHAT_HAPPENED: dict[str, str] = {
    Status.STARTING: "is waiting for its worker to start",
    QUEUED: "is queued for a worker",
    Status.STARTED: "is running",
    Status.STOPPING: "will stop after the current chunk or task",
    Status.STOPPED: "was stopped",
    Status.FAILED: "failed",
    Status.COMPLETED: "completed",
    Status.ABANDONED: "was abandoned",
    SUPERSEDED: "was superseded by a correction",
    WORKER_LOST: "lost its worker",
}


def headline(detail: InstanceDetail) -> str:
    row, latest = detail.row, detail.attempts[0]
    state = row.status if row.state in (INPUT_CHANGED, OUTCOME_UNKNOWN) else row.state
    state = WORKER_LOST if state in RUNNING and not row.live else state
    unfinished = [step for step in latest.steps if step.status not in FINISHED]
    # A handler that failed too is not where the attempt went wrong.
    unfinished = [step for step in unfinished if step not in latest.other_errors] or unfinished
    place = f" in {unfinished[-1].name}" if unfinished and (row.unfinished or state != SUPERSEDED) else ""
    if state == Status.FAILED and latest.failure and (blame := latest.failure.blame):
        place += f" at {blame['records'][0]['place']}"
    sentences = [f"Attempt {row.attempts} {_WHAT_HAPPENED[state]}{place}."]
    if state == QUEUED and row.error:
        sentences.append(row.error)
    last_accepted = next((action for action in detail.actions if not action.refused and action.name == "stop"), None)
    if state == Status.STOPPED and last_accepted and last_accepted.channel == "transition":
        sentences.append(last_accepted.outcome)
    for progress in detail.progress:
        where = f" in {progress.step}" if len(detail.progress) > 1 else ""
        of_total = "" if progress.total is None else f"{progress.done:,} of {'about ' * progress.estimated}"
        sentences.append(f"Committed{where}: {of_total}{counted(progress.total or progress.done, 'record')}.")
    if state == Status.COMPLETED and row.records:
        sentences.append(f"Read: {counted(row.records, 'record')}.")
    if rejected := max(row.rejected, detail.reject_count):
        sentences.append(f"Rejected: {counted(rejected, 'record')}.")
    if given_up := [step.name for step in detail.totals if step.status == Status.ABANDONED]:
        sentences.append(f"Given up: {', '.join(given_up)}.")
    if detail.manifest and detail.manifest.same_as:
        sentences.append(f"It was skipped, since it has the same bytes as {detail.manifest.same_as}.")
    return " ".join(sentences)


def restart_label(detail: InstanceDetail) -> str:
    certain = [step for step in detail.restart_plan if step.reached is Reach.SURELY and step.action is not Move.SKIP]
    if any(step.action is Move.BLOCKED for step in certain):
        return "Restart anyway"
    if len(records := [step.resume_at for step in certain if step.resume_at]) == 1:
        return f"Resume at record {records[0]:,}"
    resumed = [step for step in certain if step.action is Move.RESUME]
    if len(records) > 1:
        return f"Resume {len(records)} steps"
    return f"Restart at {(resumed or certain)[-bool(resumed)].name}" if certain else "Restart"
