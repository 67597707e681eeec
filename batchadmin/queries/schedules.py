"""What has become of a schedule's slots, and what is to come."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from itertools import islice

from django.db.models import Count
from django.utils import timezone

from batchadmin.definition.job import Job
from batchadmin.definition.timetable import SlotTime
from batchadmin.engine.launch.slots import is_left_out
from batchadmin.errors import InvalidJobParameters, Refusal
from batchadmin.repository import permitted, schedules
from batchadmin.repository.models import InstanceSummary, ScheduleState, Slot, Status
from batchadmin.repository.models.spring import RUNNING
from batchadmin.teams import Right

# A slot that has an instance is in one of these states. Any other is in one of those below, or of Slot.State.
DONE = "done"
LATE = "late"  # done, but launched after its deadline
IS_RUNNING = "running"
FAILED = "failed"
STOPPED = "stopped"
ABANDONED = "abandoned"
UNDONE = "undone"

MISSING = "missing"  # its deadline has passed, and it has not been launched
UPCOMING = "upcoming"
DUE = "due"  # no scheduler has come to it yet, or the schedule is paused
NOT_SCHEDULED = "not scheduled"  # it comes before the schedule began

_BY_STATUS: dict[str, str] = {Status.FAILED: FAILED, Status.STOPPED: STOPPED, Status.ABANDONED: ABANDONED}
_FURTHEST_NEXT = 2000  # slots


@dataclass(frozen=True)
class SlotRow:
    time: SlotTime
    state: str
    note: str = ""
    instance: int | None = None  # the latest that has not been undone, or else the latest
    asked_by: str = ""

    def as_data(self) -> dict[str, object]:
        known = {"state": self.state, "note": self.note, "instance": self.instance, "asked_by": self.asked_by}
        return {"slot": self.time.key, "due": self.time.due, **known}


@dataclass(frozen=True)
class ScheduleRow:
    job: Job
    state: ScheduleState | None  # None until a scheduler has met it
    next_slot: SlotTime | None
    needing_a_person: dict[str, int]  # how many slots are in each such state

    @property
    def is_paused(self) -> bool:
        return self.state is not None and self.state.paused_at is not None

    @property
    def problem(self) -> str:
        return self.state.problem if self.state else ""

    def as_data(self) -> dict[str, object]:
        assert self.job.schedule
        paused = None
        if self.state and self.state.paused_at:
            paused = {"at": self.state.paused_at, "by": self.state.paused_by, "reason": self.state.pause_reason}
        return {
            "job": self.job.name,
            "cron": self.job.schedule.cron,
            "timezone": str(self.job.schedule.zone),
            "next_run": self.next_slot.due if self.next_slot else None,
            "paused": paused,
            "problem": self.problem,
            "needing_a_person": self.needing_a_person,
        }


def scheduled_job(name: str, right: Right = Right.VIEW) -> Job:
    job = permitted.job(name, right)
    if job.schedule is None:
        raise InvalidJobParameters(f"{job.name} has no schedule.")
    return job


def schedule_rows(jobs: list[Job] | None = None) -> list[ScheduleRow]:
    """By default, of every scheduled job that the user may see. Without one, it makes no query."""
    scheduled = [job for job in (permitted.jobs() if jobs is None else jobs) if job.schedule]
    if not scheduled:
        return []
    names = [job.name for job in scheduled]
    states = ScheduleState.objects.in_bulk(names)
    counts: dict[str, Counter[str]] = {name: Counter() for name in names}
    needy = schedules.needing_a_person().filter(job_name__in=names)
    for name, state, count in needy.values_list("job_name", "state").annotate(Count("pk")):
        counts[name][MISSING if state in (Slot.State.WAITING, Slot.State.GIVEN_UP) else state] += count
    return [ScheduleRow(job, states.get(job.name), _next_slot(job), dict(counts[job.name])) for job in scheduled]


def _next_slot(job: Job) -> SlotTime | None:
    now = timezone.now().astimezone(UTC)
    settled = set(schedules.slots_of(job.name).filter(key__gte=job.timetable.key_at(now)).values_list("key", flat=True))
    for slot in islice(job.timetable.after(now), _FURTHEST_NEXT):
        if slot.key not in settled and not _will_be_left_out(job, slot):
            return slot
    return None


def _will_be_left_out(job: Job, slot: SlotTime) -> bool:
    with suppress(Refusal):  # the scheduler reports that, when the time comes
        return is_left_out(job, slot)
    return False


def slot_rows(job: Job, first: date, last: date) -> list[SlotRow]:
    """Between two days or moments, with both. It has the stored slots that the schedule no longer names, too."""
    timetable = job.timetable
    start, end = timetable.start_of(first), timetable.end_of(last)
    keys = (timetable.key_at(start), timetable.key_at(end))
    times = {slot.key: slot for slot in timetable.between(start, end)}
    stored = {slot.key: slot for slot in schedules.slots_of(job.name).filter(key__range=keys)}
    launched = {}
    shown_fields = ["slot", "status", "is_undone", "error"]
    for summary in schedules.instances_of_slots(job.name, *keys).only(*shown_fields).order_by("-is_undone", "pk"):
        launched[summary.slot] = summary
    state = schedules.find(job.name)
    now = timezone.now().astimezone(UTC)
    rows = []
    for key in sorted({*times, *stored}):
        time = times.get(key) or timetable.slot_of(key)
        slot = stored.get(key)
        if slot and slot.state == Slot.State.LAUNCHED and key in launched:
            rows.append(_row_of_instance(time, slot, launched[key]))
        elif slot:
            rows.append(SlotRow(time, _state_of_stored(slot), slot.note, asked_by=slot.asked_by))
        else:
            rows.append(SlotRow(time, _state_of_unstored(job, time, state, now)))
    return rows


def _row_of_instance(time: SlotTime, slot: Slot, summary: InstanceSummary) -> SlotRow:
    if summary.is_undone:
        state = UNDONE
    elif summary.status in RUNNING:
        state = IS_RUNNING
    elif summary.status == Status.COMPLETED:
        state = LATE if slot.is_late else DONE
    else:
        state = _BY_STATUS.get(summary.status, FAILED)
    return SlotRow(time, state, summary.error, summary.pk, slot.asked_by)


def _state_of_stored(slot: Slot) -> str:
    if slot.state == Slot.State.GIVEN_UP or (slot.state == Slot.State.WAITING and slot.is_late):
        return MISSING
    return slot.state


def _state_of_unstored(job: Job, time: SlotTime, state: ScheduleState | None, now: datetime) -> str:
    is_past = time.due <= now
    if is_past and (state is None or time.due < state.planned_until):
        return NOT_SCHEDULED
    if _will_be_left_out(job, time):
        return Slot.State.LEFT_OUT.value
    return DUE if is_past else UPCOMING
