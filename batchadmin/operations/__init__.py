"""Everything that can be asked of a job. The console, admin, command line and Python all come here."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from django.db import OperationalError

from batchadmin import conf, db, typed_json
from batchadmin.definition.job import Job
from batchadmin.definition.registry import all_jobs
from batchadmin.engine import alerts
from batchadmin.engine.dispatch import queue
from batchadmin.engine.dispatch.processes import start_worker
from batchadmin.engine.execution.worker import Worker
from batchadmin.engine.launch import pinning, restart_rules
from batchadmin.engine.launch.admit import admit, logging_refusals, note_change
from batchadmin.engine.launch.drop_folder import Candidate
from batchadmin.engine.launch.request import LaunchRequest, about
from batchadmin.engine.launch.validation import prepare
from batchadmin.engine.leases.recovery import recover_if_lost
from batchadmin.errors import InsideTransaction, InvalidJobParameters, JobNotRunning, Refusal, StaleRequest
from batchadmin.processes import Process
from batchadmin.queries.jobs import overdue_jobs
from batchadmin.repository import actions, external_calls, instances, leases, manifests, steps
from batchadmin.repository.actions import Actor
from batchadmin.repository.alerts import unsent
from batchadmin.repository.models import Alert, InstanceSummary, Intent, Status
from batchadmin.repository.models.spring import RESUMABLE, RUNNING
from batchadmin.repository.results import Result
from batchadmin.text import quoted, storable

MAX_REASON_LENGTH = 2000


def launch(
    job: Job | str,
    /,
    *,
    corrects: str | None = None,
    amend: bool = False,
    accept_changes: bool = False,
    **parameters: Any,
) -> Result:
    """Starts or restarts the instance with these parameters in this process, and waits for its end.

    A failed or stopped run is returned. A refusal, such as JobInstanceAlreadyComplete, is raised.
    """
    request = LaunchRequest.from_python(
        job, corrects=corrects, amend=amend, accept_changes=accept_changes, **parameters
    )
    return Worker(admit_here(request, Actor.system_user("python"))).run()


def _admit(request: LaunchRequest, actor: Actor, worker: Process | None) -> int:
    if db.in_outer_transaction():
        raise InsideTransaction(
            "A job commits as it goes, so it cannot start inside a transaction. Use transaction.on_commit(), "
            "a JobStep, or in a test, batchadmin.testing.run_job()."
        )
    return admit(request, actor, worker)


def admit_here(request: LaunchRequest, actor: Actor, action: str = "launch") -> int:
    """Creates an execution that this process must then run."""
    with logging_refusals(action, actor, subject=str(request)):
        return _admit(request, actor, Process.current())


def hand_over(request: LaunchRequest, actor: Actor, action: str, subject: str = "") -> int:
    """Creates an execution that another process will run."""
    with logging_refusals(action, actor, request.note, subject):
        if conf.broker_url():
            queue.check_broker()
        execution_id = _admit(request, actor, None)
    start_worker(execution_id)
    return execution_id


def launch_in_background(request: LaunchRequest, actor: Actor) -> int:
    """Only ever begins an instance, so that a second click cannot restart it. Returns its id."""
    request = replace(request, after_attempt=0, note=checked_note(request.note))
    return instances.of_execution(hand_over(request, actor, "launch", str(request))).pk


def restart_in_background(
    instance_id: int,
    options: Mapping[str, Any],
    actor: Actor,
    after_attempt: int | None = None,
    note: str = "",
    accepted_changes: Sequence[str] = (),
) -> str:
    with logging_refusals("restart", actor, note := checked_note(note)):
        request = replace(
            LaunchRequest.to_restart(instance_id, options, after_attempt), note=note, accepted_changes=accepted_changes
        )
    hand_over(request, actor, "restart")
    return f"Instance {instance_id} was restarted."


def check_restart(instance_id: int) -> Refusal | None:
    """Why a restart with the same options would be refused, its input included."""
    try:
        prepare(LaunchRequest.to_restart(instance_id, {}))
    except Refusal as refusal:
        with suppress(OperationalError), db.brief_lock_wait():
            note_change(refusal)
        return refusal
    with suppress(OperationalError), db.brief_lock_wait():
        manifests.note_restored(
            [instance_id, *filter(None, (past.child for past in steps.history(instance_id).values()))]
        )
    return None


def verify_input(instance_id: int, actor: Actor) -> str:
    summary = instances.get(instance_id)
    with logging_refusals("verify", actor), about(summary):
        restart_rules.refuse_if_live(summary)  # it verifies as it reads
        request = LaunchRequest.to_restart(instance_id, {})
        manifest = pinning.verify(request, summary, {**request.identity, **request.options(summary)})
        if manifest is None or request.job.manifest is None:
            raise InvalidJobParameters(f"{request.job.name} has no manifest, so there is nothing to verify.")
    outcome = f"The input of manifest {manifest} is as it was pinned."
    with instances.bookkeeping():
        manifests.note_verified(manifest)
        actions.record(summary, "verify", actor, outcome)
    return outcome


def settle(instance_id: int, key: str, happened: bool, result: str, reason: str, actor: Actor) -> str:
    """Says what became of a call whose outcome is unknown. `key` is its idempotency key, or its record's."""
    summary, key = instances.get(instance_id), storable(key.strip())
    if not (reason := checked_note(reason)):
        raise InvalidJobParameters("Give a reason: say what you found at the other end.")
    recover_if_lost(summary, actor)
    with logging_refusals("settle", actor, reason), about(summary):
        restart_rules.refuse_if_live(instances.get(instance_id))
        with instances.locked(instance_id):
            idle = external_calls.pending([instance_id]).exclude(step__status__in=RUNNING)
            found = [each for each in idle if key in (each.key, each.idempotency_key)]
            state = Intent.State.DONE if happened else Intent.State.NOT_DONE
            stored = typed_json.dumps((checked_note(result) or None) if happened else None)
            if len(found) != 1 or not external_calls.resolve(found[0].idempotency_key, state, stored):
                raise StaleRequest(
                    f"Instance {instance_id} has no one call for {quoted(key)} whose outcome is unknown."
                )
            effect = "happened, so a restart records it" if happened else "did not happen, so a restart makes it"
            actions.record(
                summary, "settle", actor, outcome := f"The call for {quoted(found[0].key)} {effect}.", reason
            )
    return outcome


def to_resume(actor: Actor, job_name: str | None, limit: int) -> Iterator[Candidate]:
    """What SIGTERM or a lost worker has interrupted, oldest first."""
    recover(actor)
    for summary in instances.interrupted(job_name):
        name = f"instance {summary.pk} ({summary})"
        try:
            yield Candidate(
                name, replace(LaunchRequest.to_restart(summary.pk, {}, summary.attempts), resume_limit=limit)
            )
        except Refusal as refusal:
            yield Candidate(name, problem=refusal)


def add_note(instance_id: int, note: str, actor: Actor) -> str:
    summary = instances.get(instance_id)
    if not (note := checked_note(note)):
        raise InvalidJobParameters("Write the note first.")
    with instances.locked(instance_id):
        if not actions.repeats_last(instance_id, actor, note):
            actions.record(summary, "note", actor, "", note)
    return "The note was added."


def checked_note(note: str) -> str:
    if len(note := note.strip()) > MAX_REASON_LENGTH:
        raise InvalidJobParameters(f"Keep the note to {MAX_REASON_LENGTH:,} characters.")
    return note


def checked_reason(reason: str) -> str:
    if not 0 < len(reason := reason.strip()) <= MAX_REASON_LENGTH:
        raise InvalidJobParameters(f"Give a reason for abandoning, of at most {MAX_REASON_LENGTH:,} characters.")
    return reason


def stop(instance_id: int, actor: Actor, after_attempt: int | None = None) -> str:
    seen = instances.get(instance_id)
    was_lost = recover_if_lost(seen, actor)
    with logging_refusals("stop", actor), about(seen), instances.locked(instance_id) as summary:
        restart_rules.refuse_if_complete(summary)
        if summary.interrupted and summary.status in RESUMABLE:
            for each in {instance_id, *instances.above([instance_id], [job.name for job in all_jobs()])}:
                instances.hold(instances.get(each))
            actions.record(summary, "stop", actor, "It had been interrupted, and will not be resumed unattended.")
            ended = "had lost its worker, so its attempt was closed as failed" if was_lost else "had been interrupted"
            return f"Instance {instance_id} {ended}. It stays so until someone restarts it."
        if was_lost:
            return f"Instance {instance_id} had lost its worker, so its attempt was closed as failed."
        if summary.status not in RUNNING:
            raise JobNotRunning(f"Instance {instance_id} is {summary.status.lower()}, so there is nothing to stop.")
        restart_rules.refuse_if_stale(summary, after_attempt)
        _ask_to_stop(summary, actor)
    if _withdraw_if_queued(summary.lease_id, instance_id):
        return f"Instance {instance_id} was stopped before a worker took it."
    for relative_id in instances.running(summary.lease_id):  # its parents and children
        with instances.locked(relative_id) as relative:
            if relative.lease_id == summary.lease_id:
                _ask_to_stop(relative, actor)
    return f"Instance {instance_id} will stop when its current chunk or task has committed."


def _withdraw_if_queued(lease_id: int, instance_id: int) -> bool:
    with instances.bookkeeping():
        holder = leases.holder(lease_id)  # at first without a lock, which a frozen worker may hold
        if not (holder and holder.queued and (holder := leases.holder(lease_id, lock=True)) and holder.queued):
            return False
        leases.release(lease_id)
        instances.close(instances.lock(instance_id), Status.STOPPED)
    return True


def _ask_to_stop(summary: InstanceSummary, actor: Actor) -> None:
    if summary.status in (Status.STARTING, Status.STARTED):
        instances.mark_stopping(summary)
        actions.record(summary, "stop", actor, f"Attempt {summary.attempts} was asked to stop.")


def abandon(instance_id: int, reason: str, actor: Actor, after_attempt: int | None = None) -> str:
    seen, reason = instances.get(instance_id), checked_reason(reason)
    recover_if_lost(seen, actor)
    with logging_refusals("abandon", actor, reason), about(seen):
        restart_rules.refuse_if_live(instances.get(instance_id))  # at once: on SQLite, the lock can take a whole chunk
        with instances.locked(instance_id) as summary:
            if summary.status in RUNNING:
                raise restart_rules.already_running(summary)
            restart_rules.refuse_if_abandoned(summary)
            restart_rules.refuse_if_complete(summary)
            restart_rules.refuse_if_stale(summary, after_attempt)
            instances.abandon(summary, actor, reason)
    return f"Instance {instance_id} was abandoned. Its committed rows stay."


def recover(actor: Actor) -> list[int]:
    """Closes every execution whose worker is lost, and returns the ids of their instances."""
    return sorted(closed for each in instances.running() for closed in recover_if_lost(instances.get(each), actor))


def monitor(actor: Actor) -> list[Alert]:
    """Finds the incidents that no worker is there to report, and sends what is unsent. Returns what is left."""
    recover(actor)
    for late in overdue_jobs():
        assert isinstance(late.job, Job)
        alerts.note_overdue(late.job, late.last_success)
    alerts.send_due()
    return list(unsent())
