"""Sums a schedule's slots up by day. The database counts them, since a month can have 44,640."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from django.db.models import Case, Count, OuterRef, Subquery, When
from django.utils import timezone

from batchadmin.definition.job import Job
from batchadmin.queries import schedules as states
from batchadmin.queries.schedules import ScheduleRow, SlotRow, slot_rows
from batchadmin.repository import schedules
from batchadmin.repository.models import Slot

# Every state that a slot can be shown in, the most urgent first.
STATES: tuple[str, ...] = (
    states.FAILED,
    *states.NEEDING_A_PERSON,
    states.NEEDS_APPROVAL,
    states.STOPPED,
    states.IS_RUNNING,
    Slot.State.LAUNCHED,
    Slot.State.WAITING,
    states.DUE,
    states.LATE,
    states.ABANDONED,
    states.UNDONE,
    states.DONE,
    Slot.State.SKIPPED,
    states.UPCOMING,
    Slot.State.LEFT_OUT,
    states.NOT_SCHEDULED,
)


@dataclass(frozen=True)
class CalendarDay:
    day: date
    counts: list[tuple[str, int]]  # by state, the most urgent first
    only_slot: SlotRow | None = None  # of a schedule that has one slot in a day


def by_urgency(counts: Counter[str]) -> list[tuple[str, int]]:
    return [(state, counts[state]) for state in STATES if counts[state]]


def calendar_days(schedule: ScheduleRow, days: Sequence[date]) -> list[CalendarDay]:
    """The days follow each other, in the schedule's zone."""
    job = schedule.job
    assert job.schedule
    if job.schedule.time_of_day is not None:
        return _with_one_slot_each(job, days)
    counts = _count_stored(job, days)
    for day, unstored in _count_unstored(schedule, days):
        counts[day] += unstored
    return [CalendarDay(day, by_urgency(counts[day])) for day in days]


def _with_one_slot_each(job: Job, days: Sequence[date]) -> list[CalendarDay]:
    rows: dict[date, list[SlotRow]] = defaultdict(list)
    for row in slot_rows(job, days[0], days[-1]):
        rows[row.time.day].append(row)
    found = []
    for day in days:
        only_slot = rows[day][0] if len(rows[day]) == 1 else None  # a person may have launched another time too
        found.append(CalendarDay(day, by_urgency(Counter(row.state for row in rows[day])), only_slot))
    return found


def _count_stored(job: Job, days: Sequence[date]) -> dict[date, Counter[str]]:
    timetable = job.timetable
    last_keys = [timetable.key_at(timetable.end_of(day)) for day in days]
    day_number = Case(*(When(key__lte=key, then=number) for number, key in enumerate(last_keys)))
    statuses = states.instances_of_slots(job).filter(slot=OuterRef("key")).values("shown_status")
    status = Case(When(state=Slot.State.LAUNCHED, then=Subquery(statuses[:1])))
    keys = (timetable.key_at(timetable.start_of(days[0])), last_keys[-1])
    slots = schedules.slots_of(job.name).filter(key__range=keys).order_by().annotate(day=day_number, status=status)
    counts: dict[date, Counter[str]] = defaultdict(Counter)
    for number, state, is_late, its_status, count in slots.values_list("day", "state", "is_late", "status").annotate(
        Count("pk")
    ):
        counts[days[number]][_state_of(state, its_status, is_late=is_late)] += count
    return counts


def _state_of(state: str, status: str | None, *, is_late: bool) -> str:
    if status is None:
        return states.state_of_stored(state, is_late=is_late)
    return states.state_of_launched(status, is_late=is_late)


def _count_unstored(schedule: ScheduleRow, days: Sequence[date]) -> Iterator[tuple[date, Counter[str]]]:
    """The slots that no scheduler has come to yet. Those from before the schedule began are not counted."""
    job = schedule.job
    assert job.schedule
    timetable = job.timetable
    now = timezone.now().astimezone(UTC)
    since = min(schedule.state.planned_until.astimezone(UTC), now) if schedule.state else now
    first_key = timetable.key_at(max(since, timetable.start_of(days[0])).replace(microsecond=0))
    keys = (first_key, timetable.key_at(timetable.end_of(days[-1])))
    stored = set(schedules.slots_of(job.name).filter(key__range=keys).values_list("key", flat=True))
    days_with_stored = {timetable.slot_of(key).day for key in stored}

    def count(start: datetime, end: datetime) -> Counter[str]:
        unstored = (slot for slot in timetable.between(start, end) if not stored or slot.key not in stored)
        return Counter(states.state_of_unstored(job, slot, schedule.state, now) for slot in unstored)

    # Cron gives the same times to each day that it names, so whole days that are alike are counted only once.
    alike: dict[tuple[timedelta, bool], Counter[str]] = {}
    for day in days:
        start, end = timetable.start_of(day), timetable.end_of(day)
        if end < since or not any(timetable.between(start, end)):
            continue
        if start < since or start <= now <= end or day in days_with_stored or job.schedule.leave_out:
            yield day, count(max(start, since), end)
            continue
        kind = (end - start, end < now)
        if kind not in alike:
            alike[kind] = count(start, end)
        yield day, alike[kind]
