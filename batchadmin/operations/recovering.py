"""What cron does when nobody is watching: finds lost workers, interrupted runs and overdue jobs."""

from collections.abc import Iterator
from dataclasses import replace

from batchadmin.definition.job import Job
from batchadmin.engine import incidents
from batchadmin.engine.delivery import senders, sending
from batchadmin.engine.launch.drop_folder import Candidate
from batchadmin.engine.leases.recovery import recover_if_lost
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import Refusal
from batchadmin.queries.jobs import overdue_jobs
from batchadmin.repository import instances
from batchadmin.repository.actions import Actor
from batchadmin.repository.alerts import outstanding
from batchadmin.repository.models import Delivery


def recover(actor: Actor) -> list[int]:
    """Closes every execution whose worker is lost, and returns the ids of their instances."""
    closed: list[int] = []
    for instance_id in instances.running():
        closed += recover_if_lost(instances.get(instance_id), actor)
    return sorted(closed)


def notice_incidents(actor: Actor) -> None:
    """Finds the incidents that no worker can report (lost workers, overdue jobs), and starts to send due alerts."""
    recover(actor)
    for late in overdue_jobs():
        assert isinstance(late.job, Job)
        incidents.note_overdue(late.job, late.last_success)
    sending.start()


def monitor(actor: Actor) -> list[Delivery]:
    """Returns the deliveries that are still outstanding."""
    notice_incidents(actor)
    senders.wait_for_alerts()
    return list(outstanding().select_related("alert").order_by("pk"))


def to_resume(actor: Actor, job_name: str | None, limit: int) -> Iterator[Candidate]:
    """The instances that SIGTERM or a lost worker has interrupted, oldest first."""
    recover(actor)
    for summary in instances.interrupted(job_name):
        name = f"instance {summary.pk} ({summary})"
        try:
            request = LaunchRequest.to_restart(summary.pk, {}, after_attempt=summary.attempts)
        except Refusal as refusal:
            yield Candidate(name, problem=refusal)
        else:
            yield Candidate(name, replace(request, resume_limit=limit))
