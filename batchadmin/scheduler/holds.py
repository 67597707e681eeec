"""What keeps a job's next slot, or its next file, from being launched."""

from dataclasses import dataclass
from datetime import timedelta

from django.utils import timezone

from batchadmin.definition.job import Job
from batchadmin.repository import instances
from batchadmin.repository.models import InstanceSummary
from batchadmin.repository.models.spring import RESUMABLE, RUNNING

_LONG_RUN = timedelta(hours=1)
_TIME_TO_RESUME = timedelta(minutes=15)  # an instance that is still not resumed by then counts as failed


@dataclass(frozen=True)
class Hold:
    note: str  # for each slot that it holds up
    alert: str = ""  # if it needs a person
    after_key: str = ""  # it holds up only the slots after this one

    def holds_up(self, key: str) -> bool:
        return key > self.after_key


BEHIND_A_RUN = Hold("It waits for the run before it.")


def running_instance(job: Job) -> InstanceSummary | None:
    return InstanceSummary.objects.filter(job_name=job.name, status__in=RUNNING).order_by("pk").first()


def holds_by_instances(job: Job) -> list[Hold]:
    """A job runs one slot at a time, so that it catches up in order."""
    if running := running_instance(job):
        if running.updated_at > timezone.now() - _LONG_RUN:
            return [BEHIND_A_RUN]
        return [Hold(BEHIND_A_RUN.note, f"Instance {running.pk} ({running}) has been running for over an hour.")]
    unfinished = InstanceSummary.objects.filter(job_name=job.name, status__in=RESUMABLE, slot__isnull=False).order_by(
        "slot"
    )
    to_be_resumed = unfinished.filter(
        interrupted=True, resumes__lt=instances.RESUME_LIMIT, updated_at__gt=timezone.now() - _TIME_TO_RESUME
    )
    holds = []
    if first := to_be_resumed.first():
        holds.append(Hold(f"It waits for instance {first.pk} to be resumed.", after_key=first.slot or ""))
    if job.waits_for_failed and (first := unfinished.first()):
        reason = f"It waits until instance {first.pk} ({first}) has completed or been abandoned."
        holds.append(Hold(reason, alert=reason, after_key=first.slot or ""))
    return holds
