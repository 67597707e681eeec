"""What the pages of a job, its launch form and its instances show of its schedule."""

import re
from calendar import Calendar
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from django.core.exceptions import ValidationError
from django.urls import reverse
from django.utils import timezone

from batchadmin.definition.job import Job
from batchadmin.definition.parameter_types import to_text
from batchadmin.engine.launch.slots import request_for
from batchadmin.errors import Refusal
from batchadmin.operations.schedule_forms import RangeForm
from batchadmin.queries import InstanceDetail, schedules
from batchadmin.queries.calendar import STATES, CalendarDay, calendar_days
from batchadmin.queries.schedules import ScheduleRow
from batchadmin.repository.actions import BACKFILL_CHANNEL, SCHEDULER_CHANNEL
from batchadmin.repository.models import Action, Slot
from batchadmin.repository.scheduler_heartbeats import schedulers

_MONTH = re.compile(r"([12]\d{3})-(0[1-9]|1[0-2])", re.ASCII)
_DAYS_IN_A_WEEK = 7
_EXPLANATIONS: dict[str, str] = {
    schedules.LATE: "It was launched after its deadline.",
    schedules.MISSING: "Its deadline has passed, and it has not been launched.",
    schedules.UPCOMING: "The scheduler will launch it when it is due.",
    schedules.DUE: "Its time has come, but the schedule is paused or no scheduler has come to it yet.",
    schedules.NOT_SCHEDULED: "It comes before the schedule began, so it runs only in a backfill.",
    Slot.State.WAITING: "The scheduler will launch it as soon as it can.",
    Slot.State.REFUSED: "It is tried again when its file, its parameters or the release change.",
    Slot.State.OVERTAKEN: "A later slot has committed work, so the scheduler will not launch this one.",
    Slot.State.PASSED_OVER: "The scheduler was too far behind to catch up on it. Backfill it or skip it.",
    Slot.State.SKIPPED: "An operator has chosen not to launch it.",
    Slot.State.LEFT_OUT: "The job's schedule leaves it out.",
}


@dataclass(frozen=True)
class Month:
    first: date
    today: date
    days: list[CalendarDay]  # of whole weeks, so with some of the months before and after

    @property
    def weeks(self) -> list[list[CalendarDay]]:
        return [self.days[start : start + _DAYS_IN_A_WEEK] for start in range(0, len(self.days), _DAYS_IN_A_WEEK)]

    @property
    def previous(self) -> date:
        return self.first - timedelta(days=1)

    @property
    def next(self) -> date:
        return self.first + timedelta(days=31)

    @property
    def is_current(self) -> bool:
        return self.first == self.today.replace(day=1)

    @property
    def states(self) -> list[str]:
        shown = {state for day in self.days for state, _ in day.counts}
        return [state for state in STATES if state in shown]


def explanation(state: str) -> str:
    """Of a slot's state, if its name does not say it all."""
    return _EXPLANATIONS.get(state, "")


def schedule_context(schedule: ScheduleRow, month: str) -> dict[str, Any]:
    """`month` is as 2026-01. Anything else stands for the current one."""
    defined = schedule.job.schedule
    assert defined
    context: dict[str, Any] = {"schedule": schedule, "schedulers": schedulers()}
    if defined.parameter:
        today = timezone.now().astimezone(defined.zone).date()
        asked = _MONTH.fullmatch(month)
        first = date(int(asked[1]), int(asked[2]), 1) if asked else today.replace(day=1)
        days = list(Calendar().itermonthdates(first.year, first.month))
        context["month"] = Month(first, today, calendar_days(schedule, days))
    return context


def calendar_url(job: Job, day: date | None = None) -> str:
    address = reverse("batchadmin:job", args=[job.name])
    return f"{address}?month={day:%Y-%m}" if day else address


def day_or_moment(text: str) -> date | None:
    form = RangeForm({"first": text})
    return form.cleaned_data["first"] if form.is_valid() else None


def values_of_slot(job: Job, key: str) -> dict[str, str]:
    """The parameters that the scheduler would give that slot, for the launch form to start with."""
    wanted = day_or_moment(key)
    if wanted is None or not job.schedule or not job.schedule.parameter:
        return {}
    timetable = job.timetable
    slot = next(timetable.between(timetable.start_of(wanted), timetable.end_of(wanted)), None)
    if slot:
        with suppress(Refusal):  # the job's page shows that as the schedule's problem
            given = request_for(job, slot).given
            return {name: _as_text(value) for name, value in given.items() if value is not None}
    return {}


def _as_text(value: object) -> str:
    """A schedule may give anything that the parameter's field takes, such as a Path."""
    try:
        return to_text(value)
    except ValidationError:
        return str(value)


def origin_of(detail: InstanceDetail, actions: Sequence[Action]) -> dict[str, Any]:
    """An instance's slot, and its launch if the scheduler made that."""
    job, key = detail.job, detail.tree.root.slot
    launches = (each for each in actions if each.name == "launch" and not each.refused)
    return {
        "slot": job.timetable.slot_of(key) if key and job and job.schedule else None,
        "launch": next((each for each in launches if each.channel in (SCHEDULER_CHANNEL, BACKFILL_CHANNEL)), None),
    }
