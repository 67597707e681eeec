"""One alert for each incident. `delivery/` sends it, and nothing there can fail or delay a job."""

from datetime import timedelta
from functools import partial
from hashlib import sha256

from django.db import transaction
from django.utils.text import Truncator

from batchadmin import db
from batchadmin.definition.job import Job
from batchadmin.definition.registry import find_job
from batchadmin.definition.undo import UNDO_JOB
from batchadmin.engine.delivery import sending
from batchadmin.engine.delivery.routing import channel_names, routes_of
from batchadmin.errors import WorkerLost
from batchadmin.repository import alerts, instances, permitted, relatives, steps
from batchadmin.repository.models import Alert, Failure, InstanceSummary, Status
from batchadmin.text import counted, duration, storable

FAILED = "failed"
WORKER_LOST = "worker lost"
INTERRUPTED = "interrupted"
AWAITING_APPROVAL = "awaiting approval"
PAUSED = "paused"
OVERDUE = "overdue"
WITH_REJECTS = "completed with rejects"
COMPLETED = "completed"
LATE = "late"
NOT_LAUNCHED = "not launched"
NOT_RESTARTED = "not restarted"
PASSED_OVER = "passed over"
HELD_UP = "held up"

# How a subject goes on after the instance, where the kind itself would not make a sentence.
_WHAT_HAPPENED = {
    WORKER_LOST: "lost its worker",
    INTERRUPTED: "was interrupted",
    AWAITING_APPROVAL: "is awaiting approval",
    PAUSED: "has paused",
    NOT_RESTARTED: "could not be restarted",
}
_LONGEST_NAME = 150
_LONGEST_MESSAGE = 1000


def note_ending(summary: InstanceSummary, failure: Failure | None) -> None:
    """Call it in the transaction that closes the attempt. Only the top-level job sends alerts."""
    is_child = summary.lease_id != summary.last_execution_id
    if is_child:
        return
    if failure:
        kind = WORKER_LOST if failure.error_type == WorkerLost.__name__ else FAILED
        message = str(failure)
    elif summary.status == Status.STOPPED and summary.interrupted:
        kind = INTERRUPTED
        message = "It was stopped by SIGTERM. To carry on, restart it or run `batch resume`."
    elif summary.status == Status.COMPLETED and summary.rejected:
        kind = WITH_REJECTS
        message = _work_done(summary)
    elif summary.status == Status.COMPLETED and _announces_completion(summary):
        kind = COMPLETED
        message = _work_done(summary)
    else:
        return

    occasion = str(summary.lease_id)
    if kind == FAILED:
        # An unattended restart that fails in the same way, with nothing more done, is the same incident.
        occasion = sha256(f"{summary.records} {message}".encode()).hexdigest()
    step = steps.name_of(failure.failed_step_id) if failure and failure.failed_step_id else None
    note(summary, kind, message, occasion, step=step)


def _announces_completion(summary: InstanceSummary) -> bool:
    job = find_job(summary.job_name)
    return job is not None and job.announce_completion


def _work_done(summary: InstanceSummary) -> str:
    took = duration(timedelta(seconds=summary.seconds))
    if not summary.records and not summary.rejected:
        return f"It took {took}."
    return f"It read {counted(summary.records, 'record')} and rejected {summary.rejected:,}, in {took}."


def note(summary: InstanceSummary, kind: str, message: str, occasion: str, *, step: str | None = None) -> bool:
    """Call it in the transaction that records the incident. False if the instance has an alert for that `occasion`."""
    subject = f"{Truncator(_name_of(summary)).chars(_LONGEST_NAME, '...')} {_WHAT_HAPPENED.get(kind, kind)}"
    if step:
        subject += f" in step {step}"
    alert = Alert(
        incident=f"instance {summary.pk} {occasion}",
        kind=kind,
        job_name=summary.job_name,
        team=permitted.team_of(summary),
        instance_id=summary.pk,
        subject=subject,
        message=message[:_LONGEST_MESSAGE],
        counts={"records": summary.records, "rejected": summary.rejected},
    )
    if alert_id := _add(alert):
        transaction.on_commit(partial(sending.start, [alert_id]))
    return alert_id is not None


def _name_of(summary: InstanceSummary) -> str:
    if summary.job_name != UNDO_JOB.name:
        return str(summary)
    target_id = relatives.undo_target_ids([summary])[summary.pk]
    return f"The undo of {instances.get(target_id)}"


def note_overdue(job: Job, last_success: object) -> None:
    """Stores an alert, which is the same incident until the job next completes. The caller starts the sending."""
    assert job.expected_every
    alert = Alert(
        incident=f"{job.name} overdue since {last_success or 'ever'}",
        kind=OVERDUE,
        job_name=job.name,
        team=job.team,
        subject=f"{job.name} is overdue",
        message=f"It should complete every {duration(job.expected_every)}. Check what launches it.",
    )
    with db.writing():
        _add(alert)


def note_for_job(job: Job, kind: str, what_happened: str, message: str, occasion: str) -> bool:
    """Stores an alert that has no instance. Returns False if the job has had an alert for that `occasion`."""
    alert = Alert(
        incident=f"{job.name} {kind} {sha256(storable(occasion).encode()).hexdigest()}",
        kind=kind,
        job_name=job.name,
        team=job.team,
        subject=storable(f"{job.name} {what_happened}"),
        message=storable(message)[:_LONGEST_MESSAGE],
    )
    if alerts.exists_for(alert.incident):  # without a lock, since the scheduler asks again and again
        return False
    with db.writing():
        return _add(alert) is not None


def _add(alert: Alert) -> int | None:
    return alerts.add(alert, channel_names(routes_of(alert)))
