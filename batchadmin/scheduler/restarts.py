"""Restarts what was interrupted, as `batch resume` does, and retries what a schedule has launched and has failed."""

import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

from django.db.models import F
from django.utils import timezone

from batchadmin import db
from batchadmin.definition.job import Job
from batchadmin.engine import incidents
from batchadmin.engine.launch.restart_refusals import refuse_if_not_to_resume
from batchadmin.engine.request import LaunchRequest, refusing_errors
from batchadmin.errors import JobInstanceAlreadyComplete, Refusal, StaleRequest, WorkerLost
from batchadmin.repository import actions, approvals, instances
from batchadmin.repository.actions import BACKFILL_CHANNEL, SCHEDULER_CHANNEL
from batchadmin.repository.models import Failure, InstanceSummary, Status
from batchadmin.scheduler.launcher import OUTAGES, PASSING_REFUSALS, Event, Launcher

_RETRIED_WITHIN = timedelta(days=1)  # an older failure is left to a person
_SECONDS_AFTER_AN_OUTAGE = 30
_SECONDS_AFTER_A_REFUSAL = 300  # each try reads the whole input


class Restarts:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._next_tries: dict[int, float] = {}  # by the id of the execution that is to be followed

    def resume_interrupted(self) -> None:
        for summary in instances.interrupted(None):
            if not approvals.was_just_approved(summary.pk):  # the approver's own process restarts it
                self._restart(summary, resume_limit=instances.RESUME_LIMIT)

    def retry_failed(self, job: Job) -> None:
        for summary, note in _to_retry(job):
            self._restart(summary, note=note)

    def _restart(self, summary: InstanceSummary, *, resume_limit: int | None = None, note: str = "") -> None:
        self._next_tries = {each: at for each, at in self._next_tries.items() if at > time.monotonic()}
        if summary.last_execution_id in self._next_tries or not self._launcher.workers.has_room:
            return
        try:
            if resume_limit:
                refuse_if_not_to_resume(summary, resume_limit)  # before the input is read for nothing
            with refusing_errors("The job's own code"):  # which must not end the scheduler
                request = LaunchRequest.to_restart(summary.pk, {}, after_attempt=summary.attempts)
                self._launcher.start(replace(request, resume_limit=resume_limit, note=note))
        except OUTAGES:
            self._next_tries[summary.last_execution_id] = time.monotonic() + _SECONDS_AFTER_AN_OUTAGE
        except (*PASSING_REFUSALS, JobInstanceAlreadyComplete, StaleRequest):
            pass
        except Refusal as refusal:
            self._next_tries[summary.last_execution_id] = time.monotonic() + _SECONDS_AFTER_A_REFUSAL
            self._note_refusal(summary, refusal)

    def _note_refusal(self, summary: InstanceSummary, refusal: Refusal) -> None:
        with db.writing():
            is_news = incidents.note(summary, incidents.NOT_RESTARTED, refusal.in_words, f"{summary.lease_id} stays")
        if is_news:
            text = f"Instance {summary.pk} ({summary}) could not be restarted. {refusal.in_words}"
            self._launcher.report(Event(summary.job_name, incidents.NOT_RESTARTED, text, summary.pk))
            refusal.instance_id = summary.pk
            self._launcher.audit(refusal, "restart")


def _to_retry(job: Job) -> Iterator[tuple[InstanceSummary, str]]:
    """The instances to retry, each with its note for the audit log. One that a bad record failed is left out."""
    schedule = job.schedule
    assert schedule
    if not schedule.retries:
        return
    due_since = timezone.now() - schedule.retry_after
    failed = InstanceSummary.objects.filter(
        job_name=job.name,
        status=Status.FAILED,
        interrupted=False,
        lease_id=F("last_execution"),
        updated_at__range=(due_since - _RETRIED_WITHIN, due_since),
        last_execution__failure__blame__isnull=True,
    )
    for summary in failed.order_by("slot", "pk"):
        last = actions.last_accepted(summary.pk)
        if last is None or last.channel not in (SCHEDULER_CHANNEL, BACKFILL_CHANNEL):
            continue  # a person has taken it in hand
        if last.name == "recover":
            continue  # its worker was lost, yet it does not count as interrupted, so a person had asked it to stop
        failures = Failure.objects.filter(execution__job_instance=summary.pk).exclude(error_type=WorkerLost.__name__)
        count = failures.count()
        if 0 < count <= schedule.retries:
            yield summary, f"Retry {count} of {schedule.retries}."
