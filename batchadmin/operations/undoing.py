"""Undoes an instance. An undo runs as a job of its own, so it is launched like any other."""

from dataclasses import replace

from batchadmin.definition.undo import ACCEPT_UNCHECKED, INSTANCE, UNDO_JOB
from batchadmin.engine.execution.worker import Worker
from batchadmin.engine.launch.admit import logging_refusals
from batchadmin.engine.launch.restart_refusals import refuse_if_stale
from batchadmin.engine.request import LaunchRequest, tag_refusals
from batchadmin.engine.stored_rows.effect import OnDifference
from batchadmin.engine.undo import rules
from batchadmin.operations.forms import UndoForm
from batchadmin.operations.launching import admit_here, hand_over
from batchadmin.repository import instances, permitted
from batchadmin.repository.actions import Actor
from batchadmin.repository.results import Result
from batchadmin.storages import local_copies
from batchadmin.teams import Right


@local_copies.reusing()
def undo(instance_id: int, *, reason: str, accept_unchecked: bool = False) -> Result:
    """Takes back the rows of an instance and its children in this process, and waits for the end.

    An undo that was interrupted goes on. One that fails or is stopped is returned, and a refusal is raised.
    """
    request = undo_request(instance_id, reason, accept_unchecked=accept_unchecked)
    return Worker(admit_here(request, Actor.system_user("python"), "undo")).run()


def undo_in_background(
    instance_id: int, reason: str, actor: Actor, after_attempt: int | None = None, *, accept_unchecked: bool
) -> int:
    """Returns the id of the undo's own instance."""
    summary = instances.get(instance_id)
    with logging_refusals("undo", actor, reason), tag_refusals(summary):
        refuse_if_stale(summary, after_attempt)
    request = undo_request(instance_id, reason, accept_unchecked=accept_unchecked)
    return instances.of_execution(hand_over(request, actor, "undo")).pk


def undo_request(instance_id: int, reason: str, *, accept_unchecked: bool) -> LaunchRequest:
    summary = instances.get(instance_id)
    reason = UndoForm({"reason": reason}).arguments()["reason"]
    options = {ACCEPT_UNCHECKED: True} if accept_unchecked else {}
    if summary.undo_id and not rules.has_completed_undo(summary):
        request = LaunchRequest.to_restart(summary.undo_id, options)
    else:
        was_tried_before = instances.find(UNDO_JOB, {INSTANCE: instance_id}) is not None
        request = LaunchRequest.to_launch(UNDO_JOB, {INSTANCE: instance_id, **options}, next_run=was_tried_before)
    return replace(request, note=reason)


@local_copies.reusing()
def preview_undo(instance_id: int, on_difference: OnDifference | None = None) -> rules.UndoPlan:
    """Raises the refusal that the undo would meet, except for what the operator can accept."""
    with tag_refusals(permitted.instance(instance_id, Right.OPERATE)):
        return rules.plan_undo(instance_id, on_difference)
