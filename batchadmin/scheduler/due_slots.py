"""Launches a job's slots in order, once their files have come. Waiting leaves no attempt and no audit entry."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from hashlib import sha256

from django.utils import timezone

from batchadmin.definition.job import Job
from batchadmin.definition.parameters import shown_source
from batchadmin.engine import incidents
from batchadmin.engine.launch import slots
from batchadmin.engine.launch.arrivals import Sighting
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import Overtaken, Refusal, SourceMissing, StaleRequest, UnreadableInput
from batchadmin.release import current_release
from batchadmin.repository import schedules
from batchadmin.repository.actions import BACKFILL_CHANNEL, Actor
from batchadmin.repository.models import Slot
from batchadmin.scheduler.holds import BEHIND_A_RUN, NO_ROOM, Hold, holds_on_slots
from batchadmin.scheduler.launcher import PASSING_REFUSALS, SCHEDULER, Launcher
from batchadmin.text import storable

LOOKED_FOR = timedelta(days=31)  # how long after its deadline a file is still looked for
_PATIENCE_WITH_TROUBLE = timedelta(minutes=15)  # such as an outage, before it raises an alert
_SHORTEST_REST = 15  # seconds
_LONGEST_REST = 600
_REST_FOR_EACH_SECOND_OF_LOOKING = 10  # so that many missing files do not take up all of the scheduler's time


class DueSlots:
    def __init__(self, job: Job, launcher: Launcher) -> None:
        self._job = job
        self._launcher = launcher
        self._last_situation: object = None
        self._rests_until = 0.0
        self._last_launched_key = ""
        self._fresh_files: dict[str, Sighting] = {}  # those that have yet to lie unchanged for long enough

    def run_round(self) -> None:
        """Unless something has changed, files are looked for less often than in every round."""
        # In this order, since a slot that another scheduler launches in between is then found to be running.
        open_slots = schedules.open_slots(self._job.name)
        if not open_slots:
            return
        holds = holds_on_slots(self._job)
        if not self._launcher.workers.has_room:
            holds.append(NO_ROOM)
        situation = ([(slot.key, slot.state, slot.opened_at) for slot in open_slots], list(holds))
        began = time.monotonic()
        has_rested = began >= self._rests_until
        if situation == self._last_situation and not has_rested:
            return
        self._last_situation = situation
        if not has_rested:  # in a long backfill, each launch would otherwise look for all the files that it has passed
            open_slots = [slot for slot in open_slots if not slot.is_late or slot.key > self._last_launched_key]
        self._go_through(open_slots, holds)
        if has_rested:
            rest = (time.monotonic() - began) * _REST_FOR_EACH_SECOND_OF_LOOKING
            self._rests_until = time.monotonic() + min(max(rest, _SHORTEST_REST), _LONGEST_REST)

    def _go_through(self, open_slots: Sequence[Slot], holds: list[Hold]) -> None:
        for position, slot in enumerate(open_slots):
            if hold := next((each for each in holds if each.holds_up(slot.key)), None):
                self._hold_up(open_slots[position:], hold)
                return
            new_hold = _DueSlot(self._job, slot, self._launcher).launch_if_ready(self._fresh_files)
            if new_hold == BEHIND_A_RUN:
                self._last_launched_key = slot.key
            if new_hold:
                holds.append(new_hold)

    def _hold_up(self, held: Sequence[Slot], hold: Hold) -> None:
        on_time = [slot for slot in held if slot.state == Slot.State.WAITING and not slot.is_late]
        schedules.note_all([slot for slot in on_time if slot.note != hold.note], hold.note)
        waiting = [_DueSlot(self._job, slot, self._launcher) for slot in on_time if not slot.asked_by]
        if hold.alert:
            self._report_hold(held[0], hold.alert, occasion=hold.alert)
        elif hold.alert_if_overdue and on_time and _DueSlot(self._job, on_time[0], self._launcher).is_overdue:
            self._report_hold(on_time[0], hold.alert_if_overdue, occasion=on_time[0].key)
        for each in waiting:
            each.report_if_file_is_late()

    def _report_hold(self, first: Slot, message: str, *, occasion: str) -> None:
        what_happened = f"is held up, from {self._job.timetable.slot_of(first.key)} on"
        self._launcher.alert(self._job, incidents.HELD_UP, what_happened, message, occasion=occasion)


class _DueSlot:
    """One slot that is due. Its methods return the hold that it puts on the slots after it, if any."""

    def __init__(self, job: Job, slot: Slot, launcher: Launcher) -> None:
        assert job.schedule
        self._job = job
        self._slot = slot
        self._launcher = launcher
        self._readiness = replace(launcher.readiness(job.schedule), may_wait=launcher.runs_once)
        self._time = job.timetable.slot_of(slot.key)
        self._deadline = job.timetable.deadline_of(self._time)

    def launch_if_ready(self, fresh_files: dict[str, Sighting]) -> Hold | None:
        request = slots.request_for(self._job, self._time)
        if doubt := slots.why_file_is_ambiguous(request, self._time, _now()):
            self._give_up_for(doubt)
            return None
        try:
            files = _sightings(request)
            missing = self._readiness.first_missing(files)
            fingerprint = _fingerprint(request, files)
            if self._slot.state == Slot.State.REFUSED and (missing or fingerprint == self._slot.refused_with):
                return self._hold_of_refused()
            if missing:
                return self._wait_for_file(f"{shown_source(missing)} has not come.")
            if fresh := self._first_fresh(files, fresh_files):
                return self._wait_out(f"{shown_source(fresh)} may still be being written.")
            return self._launch(request, fingerprint)
        except PASSING_REFUSALS as refusal:
            return self._wait_out(refusal.in_words)
        except UnreadableInput as refusal:  # the storage does not even tell its size
            if self._slot.state == Slot.State.REFUSED:
                return self._hold_of_refused()
            return self._note_refusal(request, refusal, _fingerprint(request, []))

    def report_if_file_is_late(self) -> None:
        """For a slot that is held up. Its sender should hear of a missing file now, and not when its turn comes."""
        if self._job.timetable.schedule.deadline is None or _now() < self._deadline:
            return
        with suppress(*PASSING_REFUSALS, UnreadableInput):
            if missing := self._readiness.first_missing(_sightings(slots.request_for(self._job, self._time))):
                self._note_waiting(f"{shown_source(missing)} has not come.", is_late=True)

    def _first_fresh(self, files: Sequence[Sighting], fresh_files: dict[str, Sighting]) -> str | None:
        for file in files:
            if file.path not in fresh_files or fresh_files[file.path].state != file.state:
                fresh_files[file.path] = file
        for file in files:
            if not self._readiness.is_whole(fresh_files[file.path]):
                return file.path
        for file in files:
            fresh_files.pop(file.path, None)
        return None

    def _launch(self, request: LaunchRequest, fingerprint: str) -> Hold | None:
        actor = Actor(self._slot.asked_by, BACKFILL_CHANNEL) if self._slot.asked_by else SCHEDULER
        try:
            self._launcher.start(request, actor)
        except PASSING_REFUSALS:
            raise
        except StaleRequest as refusal:  # as a rule, another scheduler or a person has come first
            return self._wait_out(refusal.cause)
        except SourceMissing as refusal:
            return self._wait_for_file(refusal.cause)
        except Refusal as refusal:
            return self._note_refusal(request, refusal, fingerprint)
        return BEHIND_A_RUN

    def _give_up_for(self, doubt: str) -> None:
        had_its_alert = self._has_had_an_alert
        with schedules.locked(self._job.name):
            if schedules.change(self._slot, state=Slot.State.GIVEN_UP, note=doubt) and not had_its_alert:
                advice = "Launch this one by hand with its own file, or skip it."
                if self._job.is_serial:
                    advice = "The job runs its slots in order, and the later slot will run, so skip this one."
                message = f"{doubt} {advice}"
                self._alert(incidents.NOT_LAUNCHED, f"was not launched for {self._time}", message)

    def _wait_for_file(self, note: str) -> Hold | None:
        if self._has_waited(LOOKED_FOR):
            given_up = f"{note} It was looked for until {LOOKED_FOR.days} days after its deadline."
            schedules.change(self._slot, state=Slot.State.GIVEN_UP, note=storable(given_up))
            return None
        is_late = _now() >= self._deadline
        self._note_waiting(note, is_late=is_late)
        if self._job.is_serial and not is_late:  # a later slot would overtake it
            return Hold(f"It waits for the file of {self._time}.")
        return None

    def _wait_out(self, note: str) -> Hold:
        """Waits for trouble that should pass. The slot's file may well be there, so no later slot may go first."""
        had_its_alert = self._has_had_an_alert  # perhaps for another cause
        self._note_waiting(note, is_late=self.is_overdue)
        return Hold(f"It waits for {self._time}.", alert_if_overdue=note if had_its_alert else "")

    def _note_waiting(self, note: str, *, is_late: bool) -> None:
        if self._slot.state != Slot.State.WAITING:
            return
        if not is_late or self._slot.is_late:
            schedules.change(self._slot, note=storable(note))
            return
        with schedules.locked(self._job.name):
            if schedules.change(self._slot, note=storable(note), is_late=True):
                message = f"{note} The scheduler goes on trying."
                self._alert(incidents.LATE, f"is late for {self._time}", message)

    def _note_refusal(self, request: LaunchRequest, refusal: Refusal, fingerprint: str) -> Hold | None:
        state = Slot.State.OVERTAKEN if isinstance(refusal, Overtaken) else Slot.State.REFUSED
        is_first_refusal = self._slot.state == Slot.State.WAITING
        with schedules.locked(self._job.name):
            if not schedules.change(self._slot, state=state, note=storable(refusal.in_words), refused_with=fingerprint):
                return BEHIND_A_RUN  # by someone else, whose instance was in the way
            is_news = self._alert(
                incidents.NOT_LAUNCHED, f"was not launched for {self._time}", refusal.in_words, refusal.cause
            )
        if is_first_refusal or is_news:
            self._launcher.audit(refusal, "launch", str(request))
        return self._hold_of_refused() if state == Slot.State.REFUSED else None

    def _hold_of_refused(self) -> Hold | None:
        if not self._job.waits_for_failed:
            return None
        reason = f"It waits until {self._time}, which was refused, has run or been skipped."
        return Hold(reason, alert=reason)

    def _alert(self, kind: str, what_happened: str, message: str, cause: str = "") -> bool:
        occasion = f"{self._slot.key} {self._opened_at} {cause}"
        if self._slot.asked_by:  # a backfill of a thousand slots has one alert of each kind
            occasion = f"backfill {self._opened_at}"
            message += " Other slots of this backfill get no such alert; the job's page shows them."
        return self._launcher.alert(self._job, kind, what_happened, message, occasion=occasion)

    @property
    def _has_had_an_alert(self) -> bool:
        return self._slot.is_late or self._slot.state == Slot.State.REFUSED

    @property
    def _opened_at(self) -> datetime:
        return self._slot.opened_at.astimezone(UTC)

    @property
    def is_overdue(self) -> bool:
        """A slot that is caught up or backfilled is past its deadline from the start."""
        return _now() >= max(self._deadline, self._opened_at + _PATIENCE_WITH_TROUBLE)

    def _has_waited(self, length: timedelta) -> bool:
        return _now() >= max(self._deadline, self._opened_at) + length


def _sightings(request: LaunchRequest) -> list[Sighting]:
    return [Sighting.of(path) for path in slots.awaited_files(request)]


def _fingerprint(request: LaunchRequest, files: Sequence[Sighting]) -> str:
    """A refused slot is tried again once its files, its parameters or the release have changed."""
    parameters = sorted((name, str(value)) for name, value in request.given.items())
    return sha256(repr([parameters, [file.state for file in files], current_release()]).encode()).hexdigest()


def _now() -> datetime:
    return timezone.now().astimezone(UTC)
