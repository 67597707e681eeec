"""`batch scheduler`. It keeps nothing that matters in memory, so any number may run, and any may be killed."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from django.db import Error, InterfaceError, OperationalError, connections, reset_queries
from django.utils import timezone

from batchadmin.definition.job import Job
from batchadmin.definition.registry import all_jobs
from batchadmin.engine import incidents
from batchadmin.engine.delivery import sending
from batchadmin.engine.leases.stop_signals import Interruption, stop_signals
from batchadmin.errors import Refusal
from batchadmin.operations.recovering import notice_incidents
from batchadmin.repository import schedules
from batchadmin.repository.models import ScheduleState
from batchadmin.scheduler import planning
from batchadmin.scheduler.due_slots import DueSlots
from batchadmin.scheduler.heartbeat import Heartbeat
from batchadmin.scheduler.launcher import SCHEDULER, Event, Launcher, ShuttingDown
from batchadmin.scheduler.restarts import Restarts
from batchadmin.scheduler.scheduled_folder import ScheduledFolder
from batchadmin.scheduler.workers import Workers
from batchadmin.text import counted

SECONDS_BETWEEN_ROUNDS = 5.0
PROBLEM = "problem"

_SECONDS_BETWEEN_GLANCES = 0.05  # at its own processes, while it waits
_SECONDS_AFTER_A_PROBLEM = 30

logger = logging.getLogger("batchadmin")


class Scheduler:
    def __init__(self, *, processes: int, verbosity: int = 1, interval: float = SECONDS_BETWEEN_ROUNDS) -> None:
        self._interval = interval
        self._stopping = Interruption()
        self._workers = Workers(processes, verbosity)
        self._launcher = Launcher(self._workers, self._stopping)
        self._heartbeat = Heartbeat()
        self._restarts = Restarts(self._launcher)
        self._jobs = [_ScheduledJob(job, self._launcher, self._restarts) for job in all_jobs() if job.schedule]

    def run_for_ever(self) -> None:
        """Until SIGTERM or Ctrl-C."""
        with self._running(will_be_back=False):
            logger.info("The scheduler has started, with %s.", counted(len(self._jobs), "schedule"))
            while not self._stopping.is_set():
                ended_before = self._workers.ended
                try:
                    self._run_round()
                except Error as error:
                    logger.error("The scheduler got a database error, and will try again: %s", error)
                    connections.close_all()
                self._wait(ended_before)

    def run_once(self) -> list[Event]:
        """It ends when nothing more can be launched and its own processes have ended, which a container needs."""
        self._launcher.runs_once = True
        events: list[Event] = []
        with self._running(will_be_back=True):
            while not self._stopping.is_set():
                ended_before = self._workers.ended
                events += self._run_round()
                if self._workers.started == ended_before:  # none was at work during that round
                    break
                self._wait(ended_before)
        return events

    @contextmanager
    def _running(self, *, will_be_back: bool) -> Iterator[None]:
        with stop_signals(self._stopping), self._heartbeat.beating(will_be_back=will_be_back):
            try:
                with suppress(ShuttingDown):
                    yield
            finally:
                self._workers.shut_down()

    def _run_round(self) -> list[Event]:
        self._heartbeat.note_round()
        reset_queries()  # under DEBUG, Django keeps each one
        self._launcher.events = []
        self.look_after_runs()
        for job in self._jobs:
            job.run_round()
        sending.start()
        return self._launcher.events

    def look_after_runs(self) -> None:
        """The work of `batch monitor` and `batch resume`, for every job."""
        notice_incidents(SCHEDULER)
        self._restarts.resume_interrupted()

    def _wait(self, ended_before: int) -> None:
        """The end of a run may let the next slot go, so it cuts the wait short."""
        until = time.monotonic() + self._interval
        while self._workers.ended == ended_before and time.monotonic() < until:
            if self._stopping.wait(_SECONDS_BETWEEN_GLANCES):
                return


class _ScheduledJob:
    """A fault in one job's schedule is reported, and holds up no other job."""

    def __init__(self, job: Job, launcher: Launcher, restarts: Restarts) -> None:
        assert job.schedule
        self._job = job
        self._launcher = launcher
        self._restarts = restarts
        self._folder = ScheduledFolder(job, launcher) if job.schedule.each else None
        self._slots = DueSlots(job, launcher)
        self._rests_until = 0.0

    def run_round(self) -> None:
        state = schedules.started(self._job.name)
        if state.paused_at or time.monotonic() < self._rests_until:
            return
        now = timezone.now().astimezone(UTC)
        try:
            self._restarts.retry_failed(self._job)
            if self._folder:
                self._folder.run_round(state, now)
            else:
                planning.plan(self._job, state, now, self._launcher)
                self._slots.run_round()
                schedules.note_problem(state, "")
        except (OperationalError, InterfaceError) as error:  # it is down or busy, or the job's own query took too long
            logger.error("The schedule of %s got a database error, and will be tried again: %s", self._job.name, error)
            connections.close_all()
            self._launcher.events.append(Event(self._job.name, PROBLEM, f"The database answered: {error}"))
        except Exception as error:
            self._rests_until = time.monotonic() + _SECONDS_AFTER_A_PROBLEM
            self._note_problem(state, error, now)

    def _note_problem(self, state: ScheduleState, error: Exception, now: datetime) -> None:
        """Records a fault in the schedule, which raises one alert a day for as long as it lasts."""
        if isinstance(error, Refusal):
            problem = error.in_words
        else:
            problem = f"It raised {error!r}. The scheduler's log has the traceback."
            logger.exception("The schedule of %s failed.", self._job.name)
        schedules.note_problem(state, problem)
        self._launcher.report(Event(self._job.name, PROBLEM, f"{self._job.name} cannot be scheduled. {problem}"))
        occasion = f"{now.date()} {type(error).__name__}"
        incidents.note_for_job(self._job, incidents.NOT_LAUNCHED, "cannot be scheduled", problem, occasion)
