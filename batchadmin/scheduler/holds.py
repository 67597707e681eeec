"""What keeps a job's next slot, or its next file, from being launched."""

from dataclasses import dataclass
from datetime import timedelta

from django.utils import timezone

from batchadmin.definition.job import Job
from batchadmin.repository import instances
from batchadmin.repository.models import InstanceSummary
from batchadmin.repository.models.spring import RESUMABLE, RUNNING

_TIME_TO_RESUME = timedelta(minutes=15)  # an instance that is still not resumed by then counts as failed


@dataclass(frozen=True)
class Hold:
    reason: str
    needs_a_person: bool = False
    after_key: str = ""  # it holds up only the slots after this one

    def holds_up(self, key: str) -> bool:
        return key > self.after_key


def holds_by_instances(job: Job) -> list[Hold]:
    """A job runs one slot at a time, so that it catches up in order."""
    own = InstanceSummary.objects.filter(job_name=job.name)
    if running := own.filter(status__in=RUNNING).order_by("pk").first():
        return [Hold(f"It waits for instance {running.pk}, which is running.")]
    unfinished = own.filter(status__in=RESUMABLE, slot__isnull=False).order_by("slot")
    to_be_resumed = unfinished.filter(
        interrupted=True, resumes__lt=instances.RESUME_LIMIT, updated_at__gt=timezone.now() - _TIME_TO_RESUME
    )
    holds = []
    if first := to_be_resumed.first():
        holds.append(Hold(f"It waits for instance {first.pk} to be resumed.", after_key=first.slot or ""))
    if job.waits_for_failed and (first := unfinished.first()):
        reason = f"It waits until instance {first.pk} ({first}) has completed or been abandoned."
        holds.append(Hold(reason, needs_a_person=True, after_key=first.slot or ""))
    return holds
