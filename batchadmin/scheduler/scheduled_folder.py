"""Looks into a job's drop folder at each slot, and launches the files that are new."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

from django.utils import timezone

from batchadmin.definition.job import Job
from batchadmin.definition.parameter_types import to_text
from batchadmin.engine import incidents
from batchadmin.engine.launch.drop_folder import Candidate, DropFolder
from batchadmin.engine.launch.slots import is_left_out
from batchadmin.errors import JobInstanceAlreadyComplete, Refusal, StaleRequest
from batchadmin.repository import schedules
from batchadmin.repository.models import ScheduleState
from batchadmin.scheduler.holds import NO_ROOM, first_unfinished, hold_by_a_run, waiting_for
from batchadmin.scheduler.launcher import OUTAGES, PASSING_REFUSALS, SCHEDULER, Launcher
from batchadmin.storages.stores import state_of

_MOST_PROBLEMS_SHOWN = 10
_SECONDS_BEFORE_AN_ALERT = 900


class ScheduledFolder:
    """One look may take many rounds, since it goes on only while there is room for another run."""

    def __init__(self, job: Job, launcher: Launcher) -> None:
        self._job = job
        self._launcher = launcher
        self._look: Iterator[None] | None = None

    def run_round(self, state: ScheduleState, now: datetime) -> None:
        if self._look is None and self._is_due(state, now):
            self._look = self._look_at_each_file(now)
        if self._look is None:
            return
        try:
            next(self._look)
        except StopIteration:
            self._look = None

    def _is_due(self, state: ScheduleState, now: datetime) -> bool:
        """One look makes up for all that were missed."""
        since = state.planned_until + timedelta(microseconds=1)
        return any(not is_left_out(self._job, slot) for slot in self._job.timetable.between(since, now))

    def _look_at_each_file(self, began: datetime) -> Iterator[None]:
        """It yields whenever it must wait for a later round."""
        schedule = self._job.schedule
        assert schedule and schedule.each and isinstance(schedule.parameters, Mapping)
        given = {name: to_text(value) for name, value in schedule.parameters.items()}
        folder = DropFolder(self._job, schedule.each, given, self._launcher.readiness(schedule), SCHEDULER)
        is_one_at_a_time = folder.is_serial or self._job.waits_for_failed
        if is_one_at_a_time:
            yield from self._wait_for_the_run()
        problems = []
        unfinished_file = None
        for candidate in folder.candidates():
            if _is_new(candidate) and (reason := self._reason_to_wait(unfinished_file)):
                problems.append(self._note_hold(candidate, reason))
                break
            if _is_new(candidate):
                yield from self._wait_for_room(candidate)
            try:
                instance_id = self._launch_if_new(candidate)
            except OUTAGES:
                raise
            except (*PASSING_REFUSALS, JobInstanceAlreadyComplete, StaleRequest):  # another launch has come first
                if is_one_at_a_time:
                    return  # the look stays due
                continue
            except Refusal as refusal:
                problems.append(self._note_problem(candidate, refusal))
                instance_id = None
            if is_one_at_a_time and not instance_id and hold_by_a_run(self._job):
                return  # another scheduler has launched a file, and may not live to launch the next
            if is_one_at_a_time:
                yield from self._wait_for_the_run()
            if not instance_id and not candidate.is_finished:
                unfinished_file = unfinished_file or candidate.name
        schedules.move_on(self._job.name, began, schedule.zone)
        schedules.note_problem(schedules.started(self._job.name), "\n".join(problems[:_MOST_PROBLEMS_SHOWN]))

    def _wait_for_the_run(self) -> Iterator[None]:
        while hold := hold_by_a_run(self._job):
            if hold.alert:
                self._launcher.alert(self._job, incidents.HELD_UP, "is held up", hold.alert, occasion=hold.alert)
            yield

    def _wait_for_room(self, candidate: Candidate) -> Iterator[None]:
        began = timezone.now()
        while not self._launcher.workers.has_room:
            if (timezone.now() - began).total_seconds() > _SECONDS_BEFORE_AN_ALERT:
                message = f"{candidate.name} is waiting. {NO_ROOM.alert_if_overdue}"
                self._launcher.alert(self._job, incidents.HELD_UP, "is held up", message, occasion=message)
            yield

    def _launch_if_new(self, candidate: Candidate) -> int | None:
        """An instance that has failed or was interrupted is left to the rules for every instance."""
        if candidate.problem:
            raise candidate.problem
        if candidate.request and _is_new(candidate):
            return self._launcher.start(candidate.request)
        return None

    def _reason_to_wait(self, unfinished_file: str | None) -> str | None:
        if not self._job.waits_for_failed:
            return None
        if summary := first_unfinished(self._job):  # even if its file has been moved away
            return waiting_for(self._job, summary)
        return f"It waits for {unfinished_file}, which comes before it." if unfinished_file else None

    def _note_hold(self, candidate: Candidate, reason: str) -> str:
        """Uploads overlap, so a file that has only just come is no cause for an alert."""
        problem = f"{candidate.name}: {reason}"
        state = state_of(candidate.name)
        if state and abs(state.age_in_seconds) > _SECONDS_BEFORE_AN_ALERT:
            self._launcher.alert(self._job, incidents.HELD_UP, "is held up", problem, occasion=reason)
        return problem

    def _note_problem(self, candidate: Candidate, refusal: Refusal) -> str:
        problem = f"{candidate.name}: {refusal.in_words}"
        if self._launcher.alert(
            self._job, incidents.NOT_LAUNCHED, "was not launched for a file", problem, occasion=problem
        ):
            self._launcher.audit(refusal, "launch", str(candidate.request or self._job.name))
        return problem


def _is_new(candidate: Candidate) -> bool:
    return candidate.request is not None and candidate.request.must_be_new
