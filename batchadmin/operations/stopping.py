"""Stops an instance for now, or abandons it for good."""

from batchadmin import db
from batchadmin.definition.registry import all_jobs
from batchadmin.definition.undo import UNDO_JOB
from batchadmin.engine.execution.abandoning import UnfinishedChildren, unfinished_children
from batchadmin.engine.launch import restart_refusals
from batchadmin.engine.launch.admit import logging_refusals
from batchadmin.engine.leases.recovery import already_running, is_live, recover_if_lost, refuse_if_live
from batchadmin.engine.request import tag_refusals
from batchadmin.errors import JobExecutionAlreadyRunning, JobNotRunning, StaleRequest, UndoRefused
from batchadmin.queries import effect_of_stop
from batchadmin.repository import actions, instance_state, instances, leases, relatives, step_history
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import InstanceSummary, Status
from batchadmin.repository.models.spring import RESUMABLE, RUNNING
from batchadmin.ways_forward import ByHand, OpenInstance, Restart, Stop


def stop(instance_id: int, actor: Actor, after_attempt: int | None = None) -> str:
    seen = instances.get(instance_id)
    was_lost = recover_if_lost(seen, actor)
    with logging_refusals("stop", actor), tag_refusals(seen), instance_state.locked(instance_id) as summary:
        restart_refusals.refuse_if_complete(summary)
        if summary.interrupted and summary.status in RESUMABLE:
            for each in {instance_id, *relatives.above([instance_id], [job.name for job in all_jobs()])}:
                instance_state.hold(instances.get(each))
            actions.record(summary, "stop", actor, "It had been interrupted, and will not be resumed unattended.")
            ended = "had lost its worker, so its attempt was closed as failed" if was_lost else "had been interrupted"
            return f"Instance {instance_id} {ended}. It will not run again until someone restarts it."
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
        with instance_state.locked(relative_id) as relative:
            if relative.lease_id == summary.lease_id:
                _ask_to_stop(relative, actor)
    return f"Instance {instance_id} {effect_of_stop(summary)}"


def _withdraw_if_queued(lease_id: int, instance_id: int) -> bool:
    with db.writing():
        # Look without a lock first, because a frozen worker may hold it.
        holder = leases.holder(lease_id)
        if holder is None or not holder.queued:
            return False
        holder = leases.holder(lease_id, lock=True)
        if holder is None or not holder.queued:
            return False
        leases.release(lease_id)
        instance_state.close(instance_state.lock(instance_id), Status.STOPPED)
    return True


def _ask_to_stop(summary: InstanceSummary, actor: Actor) -> None:
    if summary.status in (Status.STARTING, Status.STARTED):
        instance_state.mark_stopping(summary)
        actions.record(summary, "stop", actor, f"Attempt {summary.attempts} was asked to stop.")


def abandon(instance_id: int, reason: str, actor: Actor, after_attempt: int | None = None) -> str:
    """Abandons the instance and its unfinished children in one transaction, so that no child can be restarted."""
    seen = instances.get(instance_id)
    recover_if_lost(seen, actor)
    with logging_refusals("abandon", actor, reason), tag_refusals(seen):
        # Refuse before taking the locks, because on SQLite that can mean waiting for a whole chunk.
        summary = instances.get(instance_id)
        refuse_if_live(summary)
        _refuse_if_finished(summary)
        expected = unfinished_children([instance_id])
        for child in expected.to_abandon:
            recover_if_lost(child, actor)
            if is_live(instances.get(child.pk)):
                raise _child_is_running(child)
        with db.writing():
            summary = instance_state.lock_all({instance_id, *expected.ids})[instance_id]
            if summary.status in RUNNING:
                raise already_running(summary)
            _refuse_if_finished(summary)
            restart_refusals.refuse_if_stale(summary, after_attempt)
            children = unfinished_children([instance_id])
            if not children.ids <= expected.ids:  # locking the new ones now would break the order of the locks
                raise StaleRequest(
                    f"The children of instance {instance_id} have just changed.",
                    [OpenInstance(instance_id, wording="look at it, then abandon it again")],
                )
            if summary.job_name == UNDO_JOB.name:
                _call_off(summary)
            _abandon_with_children(summary, children, actor, reason)
    if summary.job_name == UNDO_JOB.name:
        return f"Instance {instance_id} was abandoned, so the undo is called off. It had changed no row."
    return f"Instance {instance_id} was abandoned. Its committed rows stay. {_what_became_of(children)}".strip()


def _call_off(undo: InstanceSummary) -> None:
    if step_history.has_changed_rows(undo.pk):
        raise UndoRefused(
            f"Instance {undo.pk} has taken some rows back already, so abandoning it would leave a load half undone.",
            [Restart(undo.pk, wording="restart it instead")],
        )
    instance_state.call_off_undo(undo)


def _refuse_if_finished(summary: InstanceSummary) -> None:
    restart_refusals.refuse_if_abandoned(summary)
    restart_refusals.refuse_if_complete(summary)


def _abandon_with_children(summary: InstanceSummary, children: UnfinishedChildren, actor: Actor, reason: str) -> None:
    for child in children.to_abandon:
        if child.status in RUNNING:
            raise _child_is_running(child)
    instance_state.abandon(summary, actor, reason, _what_became_of(children))
    for child in children.to_abandon:
        instance_state.abandon(child, actor, reason, f"It was abandoned with instance {summary.pk} ({summary}).")


def _child_is_running(child: InstanceSummary) -> JobExecutionAlreadyRunning:
    return JobExecutionAlreadyRunning(
        f"Its child, instance {child.pk} ({child}), would be abandoned with it, but is running.",
        [ByHand("wait for it"), Stop(child.pk, wording="stop it first")],
        caused_by_instance=child.pk,
    )


def _what_became_of(children: UnfinishedChildren) -> str:
    sentences = [f"Its child, instance {each.pk} ({each}), was abandoned with it." for each in children.to_abandon]
    sentences += [
        f"Instance {each.summary.pk} ({each.summary}) was left as it is, because {each.reason}."
        for each in children.left_alone
    ]
    return " ".join(sentences)
