"""Stores the slots that have come due. After an outage, only the latest of them are left to run."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from batchadmin.definition.job import Job
from batchadmin.definition.timetable import SlotTime
from batchadmin.engine import incidents
from batchadmin.engine.launch.slots import adopt_earlier_instances, is_left_out, refuse_if_kind_has_changed
from batchadmin.repository import actions, schedules
from batchadmin.repository.models import ScheduleState, Slot, Status
from batchadmin.scheduler.holds import waits_for_passed_over
from batchadmin.scheduler.launcher import SCHEDULER, Launcher
from batchadmin.text import counted

# A deploy may change the cron expression. Its new slots then count only from about that time.
_MOST_BEHIND = timedelta(minutes=1)


def plan(job: Job, seen: ScheduleState, now: datetime, launcher: Launcher) -> None:
    assert job.schedule
    refuse_if_kind_has_changed(job)
    adopt_earlier_instances(job)
    new = _new_slots(job, seen, now)
    if not new:
        if now - seen.planned_until > _MOST_BEHIND or not seen.zone:
            schedules.move_on(job.name, now, job.schedule.zone)
        return
    # The job's own function is called before the lock is taken.
    left_out = {slot.key for slot in new if is_left_out(job, slot)}
    with schedules.locked(job.name) as state:
        if state.paused_at:
            return
        still_new = {slot.key for slot in _new_slots(job, state, now)}
        new = [slot for slot in new if slot.key in still_new]
        wanted = [slot for slot in new if slot.key not in left_out]
        passed_over = wanted[: -job.schedule.catch_up]
        states = dict.fromkeys(left_out, Slot.State.LEFT_OUT)
        states |= {slot.key: Slot.State.PASSED_OVER for slot in passed_over}
        schedules.put(
            Slot(job_name=job.name, key=slot.key, state=states.get(slot.key, Slot.State.WAITING)) for slot in new
        )
        schedules.move_on(job.name, now, job.schedule.zone)
        if passed_over:
            _report(job, passed_over, launcher)


def _new_slots(job: Job, state: ScheduleState, now: datetime) -> list[SlotTime]:
    timetable = job.timetable
    planned_until = state.planned_until
    since = planned_until
    if timetable.is_by_day:  # a deploy may have moved today's slot, or its zone, to a time that had passed already
        zone_then = ZoneInfo(state.zone) if state.zone else timetable.schedule.zone
        start_of_day = timetable.start_of(planned_until.astimezone(zone_then).date())
        since = max(start_of_day, state.started_at)
    due = list(timetable.between(since, now))
    if not due:
        return []
    keys = (due[0].key, due[-1].key)
    stored = dict(schedules.slots_of(job.name).filter(key__range=keys).values_list("key", "state"))
    new = []
    for slot in due:
        was_launched_early = stored.get(slot.key) == Slot.State.LAUNCHED and slot.due > planned_until
        if slot.key not in stored or (was_launched_early and _was_taken_back(job, slot)):
            new.append(slot)
    return new


def _was_taken_back(job: Job, slot: SlotTime) -> bool:
    """Whether a slot that was launched early has since been undone or abandoned.

    Someone may have mistyped a date. The slot must then still run when it is due.
    """
    standing = schedules.filling_slots(job.name).filter(slot=slot.key, is_undone=False)
    return not standing.exclude(status=Status.ABANDONED).exists()


def _report(job: Job, passed_over: list[SlotTime], launcher: Launcher) -> None:
    assert job.schedule
    first, last = passed_over[0], passed_over[-1]
    which = str(first) if first == last else f"{first} to {last}"
    what_happened = f"passed over {counted(len(passed_over), 'slot')}"
    if waits_for_passed_over(job):
        advice = "The job loads its files in order, so later slots wait until these have been backfilled or skipped."
    elif job.is_serial:
        advice = "The job runs its slots in order, and the later slots will run, so skip these."
    else:
        advice = "Backfill or skip them."
    message = f"It catches up at most {counted(job.schedule.catch_up, 'slot')}, and so did not launch {which}. {advice}"
    actions.record(job.name, "catch up", SCHEDULER, message)
    launcher.alert(job, incidents.PASSED_OVER, what_happened, message, occasion=f"{first.key} {last.key}")
