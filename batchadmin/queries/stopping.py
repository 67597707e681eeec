"""What a stop would do to the work that is under way."""

from batchadmin.definition.registry import find_job
from batchadmin.definition.undo import UNDO_JOB
from batchadmin.repository import instances, step_history
from batchadmin.repository.models import InstanceSummary, Status


def effect_of_stop(summary: InstanceSummary) -> str:
    """The rest of a sentence that begins with the instance, as in "It ..."."""
    if summary.job_name == UNDO_JOB.name:
        return "will stop before its next chunk. What it has committed stays taken back, and a restart does the rest."
    atomic = _running_atomic_steps(summary.lease_id)
    if atomic:
        return (
            f"will stop after its current chunk. Step {atomic[0]} is atomic, so all of its work is rolled back, "
            "unless that chunk is its last."
        )
    return "will stop when its current chunk or task has committed."


def _running_atomic_steps(lease_id: int) -> list[str]:
    """A stop reaches parents and children too, since they share the lease."""
    names = []
    for instance_id, history in step_history.histories(instances.running(lease_id)).items():
        running = [name for name, past in history.items() if past.last.status == Status.STARTED]
        job = find_job(instances.get(instance_id).job_name)
        if job:
            names += [step.name for step in job.chunk_steps if step.atomic and step.name in running]
    return names
