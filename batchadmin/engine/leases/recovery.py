"""Notices a lost worker, fences it out, and closes its execution."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from django.db import Error

from batchadmin import db
from batchadmin.definition.registry import find_job
from batchadmin.engine import incidents
from batchadmin.errors import JobExecutionAlreadyRunning, WorkerLost
from batchadmin.processes import Liveness
from batchadmin.repository import actions, instance_state, instances, leases
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import Failure, InstanceSummary, Status
from batchadmin.repository.models.spring import RUNNING
from batchadmin.ways_forward import ByHand, Stop


def evidence_of_loss(holder: leases.Holder | None) -> str | None:
    """Why the worker counts as lost, or None while it does not."""
    if holder is None:
        return None
    if holder.process is None:
        if holder.expired and not holder.queued:
            return "No worker took the execution before its lease ran out."
        return None
    liveness = holder.process.liveness()
    if liveness is Liveness.GONE:
        return f"The worker, {holder.process}, is gone."
    if not holder.expired:
        return None
    if liveness is Liveness.ALIVE and db.has_one_writer():  # a long chunk holds up its own heartbeat
        return None
    return f"The worker, {holder.process}, stopped renewing its lease."


def is_live(summary: InstanceSummary) -> bool:
    return summary.status in RUNNING and not evidence_of_loss(leases.holder(summary.lease_id))


def recover_if_lost(summary: InstanceSummary, actor: Actor) -> list[int]:
    """Returns the instances that were closed: a parent and its running children, since they share a lease."""
    if summary.status not in RUNNING:
        return []
    holder = leases.holder(summary.lease_id)
    if holder and not holder.has_expiry and not db.in_outer_transaction():
        leases.start_expiry(holder.id)  # it has committed, and whoever enqueued it may have died since
    if holder is None or not evidence_of_loss(holder):
        return []
    break_locks([holder, *leases.under(holder.id)], _other_databases_under(holder.id))
    with db.writing():
        evidence = evidence_of_loss(leases.holder(holder.id, lock=True))
        if evidence is None:  # it woke in time, or someone else recovered it
            return []
        closed = close_lease(holder.id, evidence)
        for instance_id in closed:
            actions.record(
                instances.get(instance_id), "recover", actor, f"The attempt was closed as failed. {evidence}"
            )
    return closed


def _other_databases_under(lease_id: int) -> set[str]:
    aliases: set[str] = set()
    for instance_id in instances.running(lease_id):
        job = find_job(instances.get(instance_id).job_name)
        for step in job.all_steps if job else ():
            with suppress(Exception):  # a router that raises here must not prevent recovery
                aliases.update(step.other_databases)
    return aliases


def break_locks(holders: Iterable[leases.Holder], other_databases: Collection[str]) -> None:
    """A frozen worker keeps its locks, so they are broken before any is asked for."""
    for holder in holders:
        db.end_transactions(holder.tag)
        for alias in other_databases:
            with suppress(Error):  # that database may be down, which must not prevent recovery
                db.end_transactions(holder.tag, alias)
        if db.has_one_writer() and holder.process:
            holder.process.kill_if_frozen()


def close_lease(lease_id: int, cause: str, error: type[Exception] = WorkerLost) -> list[int]:
    """Within a transaction, ends the lease and fails whatever still runs under it. Returns those instances."""
    leases.release(lease_id)
    running = instances.running(lease_id)
    for instance_id in running:
        failure = Failure(error_type=error.__name__, message=cause)
        summary = instance_state.lock(instance_id)
        instance_state.close(summary, Status.FAILED, failure, interrupted=True)
        incidents.note_ending(summary, failure)
    return running


def refuse_if_live(summary: InstanceSummary) -> None:
    if is_live(summary):
        raise already_running(summary)


def already_running(summary: InstanceSummary) -> JobExecutionAlreadyRunning:
    return JobExecutionAlreadyRunning(
        f"Instance {summary.pk} ({summary}) is already running.",
        [ByHand("wait for it"), Stop(summary.pk, wording="stop it first")],
        caused_by_instance=summary.pk,
    )
