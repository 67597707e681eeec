"""What has become of a schedule's slots, and what is to come."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property
from itertools import islice
from typing import Any

from django.db.models import Case, Count, Exists, F, Max, Min, OuterRef, Q, QuerySet, Value, When
from django.utils import timezone

from batchadmin.definition.job import Job
from batchadmin.definition.timetable import SlotTime
from batchadmin.engine.launch.slots import is_known_to_be_left_out
from batchadmin.errors import InvalidJobParameters
from batchadmin.repository import approvals, permitted, schedules
from batchadmin.repository.models import ScheduleState, Slot, Status
from batchadmin.repository.models.spring import RESUMABLE, RUNNING
from batchadmin.teams import Right

# A slot that has an instance is in one of these states. Any other is in one of those below, or of Slot.State.
DONE = "done"
LATE = "late"  # done, but launched after its deadline
IS_RUNNING = "running"
FAILED = "failed"
STOPPED = "stopped"
NEEDS_APPROVAL = "needs approval"
ABANDONED = "abandoned"
UNDONE = "undone"

MISSING = "missing"  # its deadline has passed, and it has not been launched
UPCOMING = "upcoming"
DUE = "due"  # no scheduler has come to it yet, or the schedule is paused
NOT_SCHEDULED = "not scheduled"  # it comes before the schedule began

_BY_STATUS: dict[str, str] = {Status.FAILED: FAILED, Status.STOPPED: STOPPED, Status.ABANDONED: ABANDONED}
NEEDING_A_PERSON: tuple[str, ...] = (MISSING, Slot.State.REFUSED, Slot.State.OVERTAKEN, Slot.State.PASSED_OVER)
_FURTHEST_NEXT = 10_080  # slots, which is a week of minutes


@dataclass(frozen=True)
class SlotRow:
    time: SlotTime
    state: str
    note: str = ""
    instance: int | None = None  # if it has several, one that is unfinished, or else the latest that stands
    asked_by: str = ""

    @property
    def can_be_skipped(self) -> bool:
        return not self.instance and self.state not in (Slot.State.SKIPPED, Slot.State.LEFT_OUT)

    def as_data(self) -> dict[str, object]:
        known = {"state": self.state, "note": self.note, "instance": self.instance, "asked_by": self.asked_by}
        return {"slot": self.time.key, "due": self.time.due, **known}


@dataclass(frozen=True)
class SlotGroup:
    """A job's slots that need a person for the same reason."""

    state: str
    count: int
    first: SlotTime
    last: SlotTime
    note: str  # of the last


@dataclass(frozen=True)
class ScheduleRow:
    job: Job
    state: ScheduleState | None  # None until a scheduler has met it
    groups: list[SlotGroup]

    @cached_property
    def next_slot(self) -> SlotTime | None:
        return _next_slot(self.job)

    @property
    def needing_a_person(self) -> dict[str, int]:
        """How many slots are in each such state."""
        return {group.state: group.count for group in self.groups}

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
            "each": self.job.schedule.each,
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
    groups = _groups_by_job(scheduled)
    return [ScheduleRow(job, states.get(job.name), groups[job.name]) for job in scheduled]


def _slots_needing_a_person() -> QuerySet[Any]:
    """Each has its state, as a page shows it, in `shown_as`."""
    is_missing = When(state__in=[Slot.State.WAITING, Slot.State.GIVEN_UP], then=Value(MISSING))
    return schedules.needing_a_person().annotate(shown_as=Case(is_missing, default=F("state")))


def _groups_by_job(jobs: list[Job]) -> dict[str, list[SlotGroup]]:
    timetables = {job.name: job.timetable for job in jobs}
    needy = _slots_needing_a_person().filter(job_name__in=timetables)
    found = needy.values_list("job_name", "shown_as").annotate(Count("pk"), Min("key"), Max("key"))
    counted = sorted(found, key=lambda each: NEEDING_A_PERSON.index(each[1]))
    last_slots = needy.filter(key__in=[last for *_, last in counted])
    notes = {(name, key): note for name, key, note in last_slots.values_list("job_name", "key", "note")}
    groups: dict[str, list[SlotGroup]] = {job.name: [] for job in jobs}
    for name, state, count, first, last in counted:
        slot_of = timetables[name].slot_of
        groups[name].append(SlotGroup(state, count, slot_of(first), slot_of(last), notes.get((name, last), "")))
    return groups


def rows_needing_a_person(job: Job, state: str, start: int, limit: int) -> list[SlotRow]:
    """Those in one of the states of NEEDING_A_PERSON, oldest first."""
    found = _slots_needing_a_person().filter(job_name=job.name, shown_as=state).order_by("key")[start : start + limit]
    return [SlotRow(job.timetable.slot_of(slot.key), state, slot.note, asked_by=slot.asked_by) for slot in found]


def _next_slot(job: Job) -> SlotTime | None:
    now = timezone.now().astimezone(UTC)
    stored = set(schedules.slots_of(job.name).filter(key__gte=job.timetable.key_at(now)).values_list("key", flat=True))
    for slot in islice(job.timetable.after(now), _FURTHEST_NEXT):
        if slot.key not in stored and not is_known_to_be_left_out(job, slot):
            return slot
    return None


def slot_rows(job: Job, first: date, last: date) -> list[SlotRow]:
    """Between two days or moments, with both. It has the stored slots that the schedule no longer names, too."""
    timetable = job.timetable
    start, end = timetable.start_of(first), timetable.end_of(last)
    keys = (timetable.key_at(start), timetable.key_at(end))
    times = {slot.key: slot for slot in timetable.between(start, end)}
    stored = {slot.key: slot for slot in schedules.slots_of(job.name).filter(key__range=keys)}
    launched: dict[str, Any] = {}
    for summary in instances_of_slots(job).filter(slot__range=keys).only("job_name", "team", "slot", "error"):
        launched.setdefault(summary.slot, summary)
    state = schedules.find(job.name)
    now = timezone.now().astimezone(UTC)
    rows = []
    for key in sorted({*times, *stored}):
        time = times.get(key) or timetable.slot_of(key)
        if not start <= time.due <= end:  # a day's key is in the range even if its time is not
            continue
        slot = stored.get(key)
        if slot and slot.state == Slot.State.LAUNCHED and key in launched:
            rows.append(_row_of_instance(time, slot, launched[key]))
        elif slot:
            rows.append(
                SlotRow(time, state_of_stored(slot.state, is_late=slot.is_late), slot.note, asked_by=slot.asked_by)
            )
        else:
            rows.append(SlotRow(time, state_of_unstored(job, time, state, now)))
    return rows


def instances_of_slots(job: Job) -> QuerySet[Any]:
    """Each has `shown_status`: its status, unless it is undone or needs approval."""
    requests = approvals.all_waiting().filter(Q(instance=OuterRef("pk")) | Q(top=OuterRef("pk")))
    shown_status = Case(
        When(is_undone=True, then=Value(UNDONE)),
        When(Q(status__in=RESUMABLE) & Exists(requests), then=Value(NEEDS_APPROVAL)),
        default=F("status"),
    )
    return schedules.filling_slots(job.name).annotate(shown_status=shown_status)


def _row_of_instance(time: SlotTime, slot: Slot, summary: Any) -> SlotRow:
    state = state_of_launched(summary.shown_status, is_late=slot.is_late)
    error = summary.error if permitted.may_see(summary) else ""  # another team may have run it as a child
    return SlotRow(time, state, error, summary.pk, slot.asked_by)


def state_of_launched(status: str, *, is_late: bool) -> str:
    if status in (UNDONE, NEEDS_APPROVAL):
        return status
    if status in RUNNING:
        return IS_RUNNING
    if status == Status.COMPLETED:
        return LATE if is_late else DONE
    return _BY_STATUS.get(status, FAILED)


def state_of_stored(state: str, *, is_late: bool) -> str:
    if state == Slot.State.GIVEN_UP or (state == Slot.State.WAITING and is_late):
        return MISSING
    return state


def state_of_unstored(job: Job, time: SlotTime, state: ScheduleState | None, now: datetime) -> str:
    is_past = time.due <= now
    if is_past and (state is None or time.due < state.started_at):
        return NOT_SCHEDULED
    if is_known_to_be_left_out(job, time):  # or it was, and a purge has removed its row
        return Slot.State.LEFT_OUT.value
    if is_past and state and time.due < state.planned_until:
        return NOT_SCHEDULED
    return DUE if is_past else UPCOMING
