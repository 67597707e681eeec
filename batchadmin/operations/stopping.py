"""Stops an instance for now, or abandons it for good."""

from batchadmin.definition.registry import all_jobs
from batchadmin.engine.launch import restart_refusals
from batchadmin.engine.launch.admit import logging_refusals
from batchadmin.engine.leases.recovery import already_running, recover_if_lost, refuse_if_live
from batchadmin.engine.request import tag_refusals
from batchadmin.errors import JobNotRunning
from batchadmin.repository import actions, instances, leases
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import InstanceSummary, Status
from batchadmin.repository.models.spring import RESUMABLE, RUNNING


def stop(instance_id: int, actor: Actor, after_attempt: int | None = None) -> str:
    seen = instances.get(instance_id)
    was_lost = recover_if_lost(seen, actor)
    with logging_refusals("stop", actor), tag_refusals(seen), instances.locked(instance_id) as summary:
        restart_refusals.refuse_if_complete(summary)
        if summary.interrupted and summary.status in RESUMABLE:
            for each in {instance_id, *instances.above([instance_id], [job.name for job in all_jobs()])}:
                instances.hold(instances.get(each))
            actions.record(summary, "stop", actor, "It had been interrupted, and will not be resumed unattended.")
            ended = "had lost its worker, so its attempt was closed as failed" if was_lost else "had been interrupted"
            return f"Instance {instance_id} {ended}. It stays so until someone restarts it."
        if was_lost:
            return f"Instance {instance_id} had lost its worker, so its attempt was closed as failed."
        if summary.status not in RUNNING:
            raise JobNotRunning(
                f"Instance {instance_id} is {summary.status.lower()}, so there is nothing to stop.",
                caused_by_instance=instance_id,
            )
        restart_refusals.refuse_if_stale(summary, after_attempt)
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
        # Look without a lock first, because a frozen worker may hold it.
        holder = leases.holder(lease_id)
        if holder is None or not holder.queued:
            return False
        holder = leases.holder(lease_id, lock=True)
        if holder is None or not holder.queued:
            return False
        leases.release(lease_id)
        instances.close(instances.lock(instance_id), Status.STOPPED)
    return True


def _ask_to_stop(summary: InstanceSummary, actor: Actor) -> None:
    if summary.status in (Status.STARTING, Status.STARTED):
        instances.mark_stopping(summary)
        actions.record(summary, "stop", actor, f"Attempt {summary.attempts} was asked to stop.")


def abandon(instance_id: int, reason: str, actor: Actor, after_attempt: int | None = None) -> str:
    seen = instances.get(instance_id)
    recover_if_lost(seen, actor)
    with logging_refusals("abandon", actor, reason), tag_refusals(seen):
        # Refuse before taking the lock, because on SQLite that can mean waiting for a whole chunk.
        refuse_if_live(instances.get(instance_id))
        with instances.locked(instance_id) as summary:
            if summary.status in RUNNING:
                raise already_running(summary)
            restart_refusals.refuse_if_abandoned(summary)
            restart_refusals.refuse_if_complete(summary)
            restart_refusals.refuse_if_stale(summary, after_attempt)
            instances.abandon(summary, actor, reason)
    return f"Instance {instance_id} was abandoned. Its committed rows stay."
