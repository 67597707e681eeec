"""The reasons why an instance that exists may not run again."""

from collections.abc import Mapping

from batchadmin.definition.job import Job
from batchadmin.engine.external.unknown_outcomes import refuse_if_outcome_unknown
from batchadmin.engine.launch import serial
from batchadmin.errors import (
    AwaitingApproval,
    JobInstanceAbandoned,
    JobInstanceAlreadyComplete,
    JobNotRestartable,
    StaleRequest,
)
from batchadmin.repository import approvals, instances, relatives
from batchadmin.repository.models import InstanceSummary, Status
from batchadmin.repository.models.spring import FINISHED
from batchadmin.repository.step_history import StepHistory
from batchadmin.text import counted
from batchadmin.ways_forward import Abandon, Approve, ByHand, OpenInstance, Restart


def _name(summary: InstanceSummary) -> str:
    return f"Instance {summary.pk} ({summary})"


def refuse_if_undone(summary: InstanceSummary) -> None:
    if summary.undo_id:
        state = "was undone" if summary.is_undone else "is being undone"
        raise JobInstanceAbandoned(
            f"{_name(summary)} {state}, and its identity cannot be used again.",
            [ByHand("launch its input under a new identity"), OpenInstance(summary.undo_id)],
            caused_by_instance=summary.pk,
        )


def refuse_if_abandoned(summary: InstanceSummary) -> None:
    if summary.superseded_by_id:
        raise JobInstanceAbandoned(
            f"{_name(summary)} was superseded by a correction.",
            [OpenInstance(summary.superseded_by_id, wording="carry on with instance {instance}")],
            caused_by_instance=summary.pk,
        )
    if summary.status == Status.ABANDONED:
        raise JobInstanceAbandoned(
            f"{_name(summary)} was abandoned, which is final. The work that it committed stays, and a launch under a "
            "new identity starts from the beginning. If the job has a manifest, launch that as a correction, so that "
            "nothing is stored twice.",
            [OpenInstance(summary.pk)],
            caused_by_instance=summary.pk,
        )


def refuse_if_complete(summary: InstanceSummary) -> None:
    if summary.status == Status.COMPLETED:
        raise JobInstanceAlreadyComplete(
            f"{_name(summary)} is already complete; new work needs a new identity.",
            [OpenInstance(summary.pk)],
            caused_by_instance=summary.pk,
        )


def refuse_if_not_to_resume(summary: InstanceSummary, limit: int | None) -> None:
    """`limit` is given by a command that restarts with nobody watching."""
    if limit is None:
        return
    if not summary.interrupted:
        raise StaleRequest(f"{_name(summary)} has been stopped or restarted by someone meanwhile.")
    if summary.resumes >= limit:
        raise JobNotRestartable(
            f"{_name(summary)} was interrupted again after {counted(summary.resumes, 'unattended restart')}.",
            [Restart(summary.pk, wording="look for the cause, then restart it yourself")],
        )


def already_exists(summary: InstanceSummary) -> StaleRequest:
    return StaleRequest(
        f"{_name(summary)} exists already.",
        [Restart(summary.pk, wording="restart it from its own page"), ByHand("give a new identity")],
    )


def refuse_if_stale(summary: InstanceSummary, after_attempt: int | None) -> None:
    if after_attempt not in (None, summary.attempts):
        raise StaleRequest(
            f"This request was for attempt {after_attempt}, but the latest is attempt {summary.attempts}.",
            [OpenInstance(summary.pk, wording="look at it first")],
        )


def refuse_if_not_restartable(job: Job, summary: InstanceSummary, history: Mapping[str, StepHistory]) -> None:
    refuse_if_outcome_unknown([summary.pk])
    serial.refuse_if_overtaken(job, summary.pk)
    if not job.restartable:
        raise JobNotRestartable(
            f"{_name(summary)} cannot run again, because its job is not restartable.",
            [Abandon(summary.pk, wording="abandon it, and launch under a new identity")],
        )
    refuse_if_steps_were_replaced(job, summary, history)
    _refuse_if_awaiting_approval(summary)  # last, so that nobody is asked to approve what can never go on


def refuse_if_a_parent_awaits_approval(summary: InstanceSummary) -> None:
    """For a child that is restarted by itself."""
    for parent in instances.get_many(relatives.ancestors(summary.pk)).values():
        if parent.status not in FINISHED:
            _refuse_if_awaiting_approval(parent)


def _refuse_if_awaiting_approval(summary: InstanceSummary) -> None:
    waiting = approvals.waiting_for(summary.pk)
    if waiting:
        raise AwaitingApproval(
            f"{_name(summary)} is waiting for a second person. {waiting[0].question}",
            [Approve(summary.pk, wording="have them answer in the console, or with {flag}")],
        )


def refuse_if_steps_were_replaced(job: Job, summary: InstanceSummary, history: Mapping[str, StepHistory]) -> None:
    abandon = Abandon(summary.pk, wording="abandon the instance")
    for step in job.all_steps:
        past = history.get(step.name)
        if past and past.is_half_done and past.last.checkpoint.kind != step.kind:
            raise JobNotRestartable(
                f"{_name(summary)} is partway through step {step.name}, which is now another kind of step and "
                "would begin again.",
                [ByHand("put the step back as it was until this instance ends"), abandon],
            )
    gone = [name for name, step in history.items() if step.has_work and name not in job.step_names]
    new = [name for name in job.step_names if name not in summary.step_names]
    if gone and new:
        raise JobNotRestartable(
            f"{_name(summary)} committed work in step {gone[0]}, which the job no longer has, and the new step "
            f"{new[0]} could repeat it.",
            [ByHand("put the old name back until this instance ends"), abandon],
        )
