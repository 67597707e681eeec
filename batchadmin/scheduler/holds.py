"""What keeps a job's next slot, or its next file, from being launched."""

from dataclasses import dataclass
from datetime import timedelta

from django.utils import timezone
from django.utils.text import capfirst

from batchadmin.definition.job import Job
from batchadmin.repository import instances, permitted, schedules
from batchadmin.repository.models import InstanceSummary, Slot
from batchadmin.repository.models.spring import RESUMABLE, RUNNING

_LONG_RUN = timedelta(hours=1)
_TIME_TO_RESUME = timedelta(minutes=15)  # an instance that is still not resumed by then counts as failed


@dataclass(frozen=True)
class Hold:
    note: str  # for each slot that it holds up
    alert: str = ""  # if it needs a person
    alert_if_overdue: str = ""  # if it may pass by itself, and no other alert would tell that it has not
    after_key: str = ""  # it holds up only the slots after this one

    def holds_up(self, key: str) -> bool:
        return key > self.after_key


BEHIND_A_RUN = Hold("It waits for the run before it.")
NO_ROOM = Hold(
    "It waits until the scheduler has room for another run.",
    alert_if_overdue="The scheduler is running as many jobs as it may.",
)


def hold_by_a_run(job: Job) -> Hold | None:
    running = InstanceSummary.objects.filter(job_name=job.name, status__in=RUNNING).order_by("pk").first()
    if running is None:
        return None
    if running.updated_at > timezone.now() - _LONG_RUN:
        return BEHIND_A_RUN
    name = capfirst(permitted.name_for(job.team, running))
    return Hold(BEHIND_A_RUN.note, f"{name} has been running for over an hour.")


def waits_for_passed_over(job: Job) -> bool:
    """Whether later slots wait for those that were passed over.

    A file that is overtaken is never loaded. That loses nothing only in a sync, where each file has all the rows.
    """
    return job.is_serial and job.waits_for_failed and bool(job.sources) and not job.syncs


def first_unfinished(job: Job) -> InstanceSummary | None:
    return InstanceSummary.objects.filter(job_name=job.name, status__in=RESUMABLE).order_by("pk").first()


def waiting_for(job: Job, summary: InstanceSummary) -> str:
    return f"It waits until {permitted.name_for(job.team, summary)} has completed or been abandoned."


def holds_on_slots(job: Job) -> list[Hold]:
    """A job runs one slot at a time, so that it catches up in order."""
    if hold := hold_by_a_run(job):
        return [hold]
    # A later slot would overtake any instance of a serial job. Otherwise, other work on the same day holds nothing up.
    holding = InstanceSummary.objects.filter(job_name=job.name) if job.is_serial else schedules.filling_slots(job.name)
    unfinished = holding.filter(status__in=RESUMABLE, slot__isnull=False).order_by("slot")
    to_be_resumed = unfinished.filter(
        interrupted=True, resumes__lt=instances.RESUME_LIMIT, updated_at__gt=timezone.now() - _TIME_TO_RESUME
    )
    holds = []
    if first := to_be_resumed.first():
        holds.append(Hold(f"It waits for instance {first.pk} to be resumed.", after_key=first.slot or ""))
    if job.waits_for_failed and (first := unfinished.first()):
        reason = waiting_for(job, first)
        holds.append(Hold(reason, alert=reason, after_key=first.slot or ""))
    passed_over = schedules.slots_of(job.name).filter(state=Slot.State.PASSED_OVER)
    if waits_for_passed_over(job) and (slot := passed_over.first()):
        note = "It waits until the slots that were passed over have been backfilled or skipped."
        holds.append(Hold(note, after_key=slot.key))
    return holds
