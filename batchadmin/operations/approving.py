"""Answers a request for approval."""

from contextlib import suppress
from dataclasses import dataclass, replace

from batchadmin import check_progress, db, teams
from batchadmin.definition.registry import get_job
from batchadmin.definition.undo import UNDO_JOB
from batchadmin.engine.approvals.reasons import has_begun_work
from batchadmin.engine.launch.admit import logging_refusals
from batchadmin.engine.launch.restart_refusals import refuse_if_not_restartable, refuse_if_stale
from batchadmin.engine.leases.recovery import already_running, recover_if_lost, refuse_if_live
from batchadmin.engine.request import LaunchRequest, tag_refusals
from batchadmin.errors import ApprovalRefused, AwaitingApproval, Refusal
from batchadmin.operations.launching import hand_over, refuse_if_broker_is_down
from batchadmin.operations.outcome import Outcome
from batchadmin.operations.stopping import abandon
from batchadmin.operations.undoing import undo_request
from batchadmin.repository import actions, approvals, instance_state, instances, step_history
from batchadmin.repository.actions import APPROVAL_CHANNEL, Actor
from batchadmin.repository.models import ApprovalRequest, InstanceSummary
from batchadmin.repository.models.spring import FINISHED, RUNNING
from batchadmin.ways_forward import ByHand

APPROVED = ApprovalRequest.Decision.APPROVED
DECLINED = ApprovalRequest.Decision.DECLINED
_ACTIONS = {APPROVED: "approve", DECLINED: "decline"}


@dataclass(frozen=True)
class Answered:
    message: str
    actor: Actor  # for the follow-up. Its channel keeps the approver from counting as someone who launched the run.
    follow_up: LaunchRequest | None = None  # the run that the answer calls for
    action: str = "restart"
    refusal: Refusal | None = None  # if the declined instance could not be abandoned

    def follow_up_in_background(self) -> Outcome:
        if self.follow_up is None:
            return Outcome(self.message, self.refusal)
        with teams.acting_for(None):  # an approver need not be an operator
            check_progress.never_cut_short()  # the answer has been stored, and cannot be given twice
            try:
                hand_over(self.follow_up, self.actor, self.action)
            except Refusal as refusal:
                return Outcome(f"{self.message} But its {self.action} was refused. {refusal.in_words}", refusal)
        return Outcome(self.message)


def approve(instance_id: int, reason: str, actor: Actor, after_attempt: int | None = None) -> Answered:
    top = _decide(instance_id, APPROVED, reason, actor, after_attempt)
    follow_up_actor = replace(actor, channel=APPROVAL_CHANNEL)
    if approvals.waiting_for(top.pk):
        return Answered(
            f"Instance {instance_id} was approved. Instance {top.pk} waits for another approval.", follow_up_actor
        )
    with teams.acting_for(None):
        restart = LaunchRequest.to_restart(top.pk, {}, top.attempts)
    return Answered(f"Instance {instance_id} was approved.", follow_up_actor, restart)


def decline(instance_id: int, reason: str, actor: Actor, after_attempt: int | None = None) -> Answered:
    """If this is cut off before the instance is abandoned, a restart only asks again."""
    top = _decide(instance_id, DECLINED, reason, actor, after_attempt)
    follow_up_actor = replace(actor, channel=APPROVAL_CHANNEL)
    declined = f"Instance {instance_id} was declined."
    with teams.acting_for(None):
        try:
            abandoned = abandon(top.pk, reason, follow_up_actor, top.attempts)
        except Refusal as refusal:
            return Answered(
                f"{declined} It could not be abandoned, so a restart would ask again. {refusal.cause}",
                follow_up_actor,
                refusal=refusal,
            )
        if top.job_name == UNDO_JOB.name or has_begun_work(top):
            return Answered(f"{declined} {abandoned}", follow_up_actor)
        # Without an undo it would still count as the latest correction, and its file as imported.
        undo = undo_request(top.pk, reason, accept_unchecked=False)
    return Answered(f"{declined} It had changed nothing, and is being withdrawn.", follow_up_actor, undo, "undo")


ANSWERS = {"approve": approve, "decline": decline}


def answer_in_background(
    action: str, instance_id: int, reason: str, actor: Actor, after_attempt: int | None = None
) -> Outcome:
    """The broker is checked first, because an answer that has been stored cannot be given again."""
    with logging_refusals(action, actor, reason), tag_refusals(instances.get(instance_id)):
        refuse_if_broker_is_down()
    return ANSWERS[action](instance_id, reason, actor, after_attempt).follow_up_in_background()


def _decide(
    instance_id: int, decision: ApprovalRequest.Decision, reason: str, actor: Actor, after_attempt: int | None
) -> InstanceSummary:
    """Returns the instance whose restart would carry the work on."""
    action = _ACTIONS[decision]
    seen = instances.get(instance_id)
    recover_if_lost(seen, actor)
    with logging_refusals(action, actor, reason), tag_refusals(seen):
        refuse_if_live(instances.get(instance_id))
        expected = _waiting_or_refuse(instance_id)
        top = _to_carry_on(expected[0])
        if decision == APPROVED:
            with suppress(AwaitingApproval):
                refuse_if_not_restartable(get_job(top.job_name), top, step_history.history(top.pk))
        concerned = {instance_id, *(each for request in expected for each in (request.instance_id, request.top_id))}
        with db.writing():
            locked = instance_state.lock_all(concerned)
            refuse_if_stale(locked[instance_id], after_attempt)
            requests = _waiting_or_refuse(instance_id)
            for summary in locked.values():
                if summary.status in RUNNING:
                    raise already_running(summary)
            if requests != expected:
                raise ApprovalRefused(f"The request of instance {instance_id} has just changed. Look at it again.")
            _refuse_own_request(requests, actor)
            approvals.decide(requests, decision, actor.name)
            for request in requests:
                for each in {request.instance_id, request.top_id}:
                    actions.record(locked[each], action, actor, f"{request.question} It was {decision}.", reason)
            if decision == APPROVED and not approvals.waiting_for(top.pk):
                instance_state.let_resume(top)  # in case this process dies before it has restarted it
    return locked[top.pk]


def _to_carry_on(request: ApprovalRequest) -> InstanceSummary:
    """The instance to restart: the top parent, or the child itself if that parent has finished.

    That happens when two parents share a child, and one of them was abandoned.
    """
    top = instances.get(request.top_id)
    return instances.get(request.instance_id) if top.status in FINISHED else top


def _waiting_or_refuse(instance_id: int) -> list[ApprovalRequest]:
    requests = approvals.waiting_for(instance_id)
    if not requests or instances.get(instance_id).status in FINISHED:
        raise ApprovalRefused(f"Instance {instance_id} is not waiting for approval.")
    return requests


def _refuse_own_request(requests: list[ApprovalRequest], actor: Actor) -> None:
    if approvals.is_asker(actor.name, approvals.askers(requests)):
        raise ApprovalRefused(
            f"{actor.name} launched or restarted this run, and so cannot answer its request.",
            [ByHand("ask another approver")],
        )
