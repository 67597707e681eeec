"""Asks the scheduler for past slots, after a preview of what each would do."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date
from itertools import islice

from django.utils import timezone

from batchadmin.definition.job import Job
from batchadmin.definition.parameters import shown_source
from batchadmin.engine.launch import serial, slots
from batchadmin.errors import InvalidJobParameters, Overtaken, StorageUnavailable, UnreadableInput
from batchadmin.queries.schedules import SlotRow, slot_rows
from batchadmin.repository import actions, schedules
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import Slot
from batchadmin.repository.scheduler_heartbeats import schedulers
from batchadmin.storages.stores import state_of
from batchadmin.text import counted

MOST_BACKFILLED = 1500  # slots at once, which is any day of minutes
_MOST_LOOKED_FOR = 100  # slots whose files a preview looks for


@dataclass(frozen=True)
class PlannedSlot:
    row: SlotRow
    will_run: bool
    note: str = ""

    def as_data(self) -> dict[str, object]:
        return {**self.row.as_data(), "will_run": self.will_run, "note": self.note}


def refuse_bad_range(job: Job, first: date, last: date, limit: int) -> None:
    assert job.schedule
    if job.schedule.each:
        raise InvalidJobParameters(f"{job.name} watches a drop folder, so it has no slots to skip or backfill.")
    slots.refuse_if_kind_has_changed(job)
    timetable = job.timetable
    start, end = timetable.start_of(first), timetable.end_of(last)
    if start > end:
        raise InvalidJobParameters("The range ends before it begins.")
    if any(islice(timetable.between(start, end), limit, None)):
        raise InvalidJobParameters(f"That range has more than {counted(limit, 'slot')}; give a shorter one.")


def rows_in_range(job: Job, first: date, last: date, limit: int) -> list[SlotRow]:
    assert job.schedule
    refuse_bad_range(job, first, last, limit)
    rows = slot_rows(job, first, last)
    if not rows:
        raise InvalidJobParameters(f"{job.name} has no slot in that range. Its schedule is: {job.schedule.in_words}.")
    return rows


def describe_slots(rows: Sequence[SlotRow]) -> str:
    if len(rows) == 1:
        return f"The slot {rows[0].time}"
    return f"{counted(len(rows), 'slot')}, from {rows[0].time} to {rows[-1].time},"


def preview_backfill(job: Job, first: date, last: date) -> list[PlannedSlot]:
    planned = _plan(job, first, last)
    to_look_for = [each for each in planned if each.will_run][:_MOST_LOOKED_FOR]
    notes = {}
    try:
        for each in to_look_for:
            notes[each.row.time.key] = _note_on_files(job, each.row)
    except (StorageUnavailable, UnreadableInput) as refusal:
        notes[each.row.time.key] = refusal.in_words
    return [replace(each, note=notes.get(each.row.time.key, each.note)) for each in planned]


def _note_on_files(job: Job, row: SlotRow) -> str:
    for path in slots.awaited_files(slots.request_for(job, row.time)):
        if state_of(path) is None:
            then = "the next slot would overtake this one" if job.is_serial else "the slot would wait for it"
            return f"{shown_source(path)} is not there, so {then}."
    return ""


def _plan(job: Job, first: date, last: date) -> list[PlannedSlot]:
    slots.adopt_earlier_instances(job)
    planned = []
    for row in rows_in_range(job, first, last, MOST_BACKFILLED):
        reason = _why_not(job, row)
        planned.append(PlannedSlot(row, will_run=reason is None, note=reason or ""))
    return planned


def _why_not(job: Job, row: SlotRow) -> str | None:
    if row.instance:
        return f"It has been launched, as instance {row.instance}."
    if row.state == Slot.State.SKIPPED:
        return f"{row.asked_by} skipped it: {row.note}"
    now = timezone.now().astimezone(UTC)
    if row.time.due > now:
        return "It is not due yet."
    if slots.is_left_out(job, row.time):
        return "The schedule leaves it out."
    if doubt := slots.why_file_is_ambiguous(slots.request_for(job, row.time), row.time, now):
        return doubt
    try:
        serial.refuse_if_a_later_slot_has_worked(job, row.time.key, job.team, own_ids=())
    except Overtaken as refusal:
        return refusal.cause
    return None


def backfill(job: Job, actor: Actor, *, first: date, last: date, reason: str = "") -> str:
    planned = _plan(job, first, last)  # it calls the job's own functions, so it comes before the lock
    wanted = {each.row.time.key for each in planned if each.will_run}
    with schedules.locked(job.name) as state:
        rows = [row for row in slot_rows(job, first, last) if row.time.key in wanted]
        chosen = [row for row in rows if not row.instance and row.state != Slot.State.SKIPPED]
        if not chosen:
            raise InvalidJobParameters(f"No slot in that range can run. {planned[0].row.time}: {planned[0].note}")
        schedules.reopen(job.name, [row.time.key for row in chosen], actor.name)
        outcome = f"{describe_slots(chosen)} will be launched by the scheduler."
        if len(chosen) < len(planned):
            outcome += f" The range also has {counted(len(planned) - len(chosen), 'slot')} that will not be launched."
        actions.record(job.name, "backfill", actor, outcome, reason)
    if state.paused_at:
        return f"{outcome} The schedule is paused."
    return outcome if schedulers().alive else f"{outcome} No scheduler is running."
