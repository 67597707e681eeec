"""Works out a schedule's slots. Moments are compared in UTC, since local times repeat when the clocks go back."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from itertools import takewhile

from batchadmin.definition.parameter_types import to_text
from batchadmin.definition.schedule import Schedule

_DAY = timedelta(days=1)
_SECOND = timedelta(seconds=1)


@dataclass(frozen=True)
class SlotTime:
    value: date  # what the job's functions are given: a date, or a datetime in the schedule's zone
    due: datetime  # in UTC

    @property
    def key(self) -> str:
        """As the parameter is stored. The keys of one job sort in the order of time."""
        return to_text(self.value)

    @property
    def day(self) -> date:
        return self.value.date() if isinstance(self.value, datetime) else self.value

    def __str__(self) -> str:
        return f"{self.value:%Y-%m-%d %H:%M %Z}" if isinstance(self.value, datetime) else self.key


@dataclass(frozen=True)
class Timetable:
    schedule: Schedule
    is_by_day: bool  # a slot is known by its date alone

    def after(self, moment: datetime) -> Iterator[SlotTime]:
        last = moment.astimezone(UTC)
        for local in self.schedule.times_from(moment.astimezone(self.schedule.zone)):
            due = local.astimezone(UTC)
            if due > last:  # from within a repeated hour, the first time found may be in the earlier of the two
                last = due
                yield SlotTime(local.date() if self.is_by_day else local, due)

    def between(self, first: datetime, last: datetime) -> Iterator[SlotTime]:
        """The slots from `first` to `last`, both included."""
        end = last.astimezone(UTC)
        before_first = first.astimezone(UTC) - timedelta(microseconds=1)
        return takewhile(lambda slot: slot.due <= end, self.after(before_first))

    def start_of(self, day_or_moment: date) -> datetime:
        if isinstance(day_or_moment, datetime):
            return self._in_utc(day_or_moment)
        return self._in_utc(datetime.combine(day_or_moment, time()))

    def end_of(self, day_or_moment: date) -> datetime:
        if isinstance(day_or_moment, datetime):
            return self._in_utc(day_or_moment)
        return self.start_of(day_or_moment + _DAY) - _SECOND

    def key_at(self, moment: datetime) -> str:
        """The key that a slot would have if it were due then."""
        local = moment.astimezone(self.schedule.zone)
        return to_text(local.date() if self.is_by_day else local)

    def suits(self, key: str) -> bool:
        """Whether it is of the right kind: a date, or a time."""
        return self.is_by_day != ("T" in key)

    def slot_of(self, key: str) -> SlotTime:
        """The slot that a key stands for, even if the schedule does not name that time, or no longer does."""
        if "T" in key:
            moment = datetime.fromisoformat(key)
            return SlotTime(moment.astimezone(self.schedule.zone), moment)
        day = date.fromisoformat(key)
        scheduled = next(self.between(self.start_of(day), self.end_of(day)), None)
        return scheduled or SlotTime(day, self._in_utc(datetime.combine(day, self.schedule.time_of_day or time())))

    def deadline_of(self, slot: SlotTime) -> datetime:
        deadline = self.schedule.deadline
        if not isinstance(deadline, time):
            return slot.due + (deadline or timedelta(0))
        same_day = self._in_utc(datetime.combine(slot.day, deadline))
        if same_day >= slot.due:
            return same_day
        return self._in_utc(datetime.combine(slot.day + _DAY, deadline))

    def _in_utc(self, moment: datetime) -> datetime:
        """A moment without a zone is taken to be in the schedule's zone."""
        return (moment if moment.tzinfo else moment.replace(tzinfo=self.schedule.zone)).astimezone(UTC)
