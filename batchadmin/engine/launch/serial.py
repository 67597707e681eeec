"""The rules of a job whose instances must run one at a time, and in order."""

from collections.abc import Collection

from django.utils.text import capfirst

from batchadmin.definition.job import Job
from batchadmin.definition.registry import all_jobs, get_job
from batchadmin.engine.leases.recovery import is_live
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import AwaitingApproval, JobExecutionAlreadyRunning, JobNotRestartable, Overtaken
from batchadmin.repository import approvals, instances, order, permitted, relatives
from batchadmin.repository.models import InstanceSummary
from batchadmin.ways_forward import Abandon, Approve, ByHand, OpenInstance


def refuse_if_busy(job: Job, team: str) -> None:
    if job.is_serial:
        _refuse_if_running(job, team, instances.holding_turn(job.name))
    if job.is_serial and job.schedule:
        _refuse_if_running(job, team, order.running_child_of(job.name, [each.name for each in job.family[1:]]))


def refuse_child_out_of_order(request: LaunchRequest, instance_id: int | None, team: str) -> None:
    """A child that is restarted or corrected without its parent keeps to the order of that parent's slots."""
    if instance_id is None or not any(job.schedule for job in all_jobs()):
        return
    for parent in order.in_ordered_slots(order.original_of(instance_id)):
        job = get_job(parent.job_name)
        if not _is_launched_through(job, request):
            _refuse_if_running(job, team, instances.holding_turn(job.name))
            refuse_if_a_later_slot_has_worked(job, parent.slot, team, own_ids=[parent.pk])


def _is_launched_through(job: Job, request: LaunchRequest) -> bool:
    """Whether this launch is `job`'s own or comes through it, so that `job`'s order has been checked already."""
    if job.name == request.job.name:
        return True
    if request.parent_job is None:
        return False
    if not request.parent_id:  # the child's own launch is judged again, once its parents exist
        return request.parent_job in job.family
    above = instances.get_many({request.parent_id, *relatives.ancestors(request.parent_id)}).values()
    return any(each.job_name == job.name for each in above)


def _refuse_if_running(job: Job, team: str, holder: InstanceSummary | None) -> None:
    if holder and is_live(holder):
        raise JobExecutionAlreadyRunning(
            f"{job.name} runs one instance at a time, and {permitted.name_for(team, holder)} is running.",
            [ByHand("wait for it"), OpenInstance(holder.pk)],
            caused_by_instance=holder.pk,
        )


def refuse_if_one_awaits_approval(job: Job, team: str, corrected: Collection[int]) -> None:
    """A new instance would overtake one that waits for approval, which could then never finish."""
    if not job.is_serial:
        return
    waiting = approvals.holding_up(job.name).exclude(instance__in=corrected).exclude(top__in=corrected).first()
    if waiting:
        waiting_name = permitted.name_for(team, instances.get(waiting.top_id))
        raise AwaitingApproval(
            f"{job.name} runs its instances in order, and {waiting_name} has stopped for approval.",
            [
                Approve(
                    waiting.top_id, wording="let that instance finish first, by answering in the console or with {flag}"
                )
            ],
        )


def refuse_if_overtaken(job: Job, instance_id: int | None) -> None:
    """`instance_id` is the one to restart, or the one that a new correction replaces."""
    if not job.is_serial or instance_id is None:
        return
    summary = instances.get(instance_id)
    team = permitted.team_of(summary)
    refuse_if_a_later_slot_has_worked(job, summary.slot, team, own_ids=[instance_id])
    if later := order.later_with_work(job.name, instance_id):
        name = permitted.name_for(team, later)
        raise JobNotRestartable(
            f"{capfirst(name)} came after instance {instance_id} and has committed work, which older "
            "input must not overwrite.",
            [Abandon(instance_id, wording="abandon instance {instance}"), ByHand("launch its input as a new instance")],
        )


def refuse_if_a_later_slot_has_worked(job: Job, key: str | None, team: str, own_ids: Collection[int]) -> None:
    """A scheduled job's instances are in the order of their slots, whenever each was launched."""
    if not job.is_serial or key is None or not job.schedule or not job.schedule.parameter:
        return
    slot = job.timetable.slot_of(key)
    if later := order.later_slot_with_work(job.name, key, slot.due, own_ids):
        raise Overtaken(
            f"{capfirst(permitted.name_for(team, later))} comes after {slot} and has committed work, which older "
            "input must not overwrite.",
            [
                ByHand("leave this input out"),
                ByHand("undo the later instances, load it, and then load their files again under new ids"),
                OpenInstance(later.pk),
            ],
        )
