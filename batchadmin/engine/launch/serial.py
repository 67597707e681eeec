"""The rules of a job whose instances must run one at a time, and in order."""

from batchadmin.definition.job import Job
from batchadmin.engine.leases.recovery import is_live
from batchadmin.errors import JobExecutionAlreadyRunning, JobNotRestartable
from batchadmin.repository import instances, relatives
from batchadmin.ways_forward import Abandon, ByHand, OpenInstance


def refuse_if_busy(job: Job) -> None:
    if not job.serial:
        return
    holder = instances.holding_turn(job.name)
    if holder and is_live(holder):
        raise JobExecutionAlreadyRunning(
            f"{job.name} runs one instance at a time, and instance {holder.pk} ({holder}) is running.",
            [ByHand("wait for it"), OpenInstance(holder.pk)],
            caused_by_instance=holder.pk,
        )


def refuse_if_overtaken(job: Job, instance_id: int | None) -> None:
    """`instance_id` is the one to restart, or the one that a new correction replaces."""
    if not job.serial or instance_id is None:
        return
    if later := relatives.later_with_work(job.name, instance_id):
        raise JobNotRestartable(
            f"Instance {later.pk} ({later}) came after instance {instance_id} and has committed work, which older "
            "input must not overwrite.",
            [Abandon(instance_id, wording="abandon instance {instance}"), ByHand("launch its input as a new instance")],
        )
