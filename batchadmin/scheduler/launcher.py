"""Starts the scheduler's executions. A refusal recurs in every round, so it is audited only through `audit`."""

import logging
import threading
from dataclasses import dataclass, field

from batchadmin.definition.job import Job
from batchadmin.definition.schedule import Schedule
from batchadmin.engine import incidents
from batchadmin.engine.launch.admit import admit, log_refusal
from batchadmin.engine.launch.arrivals import Readiness
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import (
    AwaitingApproval,
    BrokerUnavailable,
    DatabaseUnavailable,
    JobExecutionAlreadyRunning,
    Refusal,
    StorageUnavailable,
)
from batchadmin.operations.launching import refuse_if_broker_is_down
from batchadmin.repository import instances
from batchadmin.repository.actions import SCHEDULER_CHANNEL, Actor
from batchadmin.scheduler.workers import Workers
from batchadmin.text import printable

SCHEDULER = Actor("scheduler", SCHEDULER_CHANNEL)

OUTAGES = (BrokerUnavailable, DatabaseUnavailable, StorageUnavailable)
# These say nothing against the launch itself, which is simply tried again.
PASSING_REFUSALS = (*OUTAGES, AwaitingApproval, JobExecutionAlreadyRunning)

logger = logging.getLogger("batchadmin")


class ShuttingDown(BaseException):
    """Not an Exception, so that it is not taken for a fault of the job that was being looked at."""


@dataclass(frozen=True)
class Event:
    """Something that the scheduler did, or found."""

    job: str
    kind: str
    text: str
    instance: int | None = None


@dataclass
class Launcher:
    workers: Workers
    stopping: threading.Event
    runs_once: bool = False  # then nobody will look at a fresh file again, so it is waited for
    events: list[Event] = field(default_factory=list)  # of the current round

    def start(self, request: LaunchRequest, actor: Actor = SCHEDULER) -> int:
        """Returns the instance's id."""
        if self.stopping.is_set():
            raise ShuttingDown
        refuse_if_broker_is_down()
        execution_id = admit(request, actor, None)
        self.workers.start(execution_id)
        instance_id = instances.of_execution(execution_id).pk
        kind = "restarted" if request.after_attempt else "launched"
        self.report(Event(request.job.name, kind, f"Instance {instance_id} ({request}) was {kind}.", instance_id))
        return instance_id

    def report(self, event: Event) -> None:
        logger.info("%s", printable(event.text))
        self.events.append(event)

    def alert(self, job: Job, kind: str, what_happened: str, message: str, *, occasion: str) -> bool:
        """Returns False if there has been an alert for that occasion already."""
        is_news = incidents.note_for_job(job, kind, what_happened, message, occasion)
        if is_news:
            self.report(Event(job.name, kind, f"{job.name} {what_happened}. {message}"))
        return is_news

    def audit(self, refusal: Refusal, action: str, subject: str = "") -> None:
        log_refusal(refusal, action, SCHEDULER, subject=subject)

    def readiness(self, schedule: Schedule) -> Readiness:
        return Readiness(schedule.settle, schedule.marker, sleep=self._sleep)

    def _sleep(self, seconds: float) -> None:
        if self.stopping.wait(seconds):
            raise ShuttingDown
