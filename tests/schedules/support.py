from datetime import date

from django import forms

from batchadmin import Job, Schedule, TaskStep, register
from batchadmin.definition import registry
from batchadmin.models import Alert
from batchadmin.queries.schedules import slot_rows


def daily(work, cron="0 2 * * *", job=(), field=forms.DateField, name="daily", **schedule):
    """A job that calls `work` with each slot."""
    registry._jobs.pop(name, None)
    step = TaskStep("work", lambda run: work(run.params["day"]))
    schedule = Schedule(cron, parameter="day", **{"timezone": "UTC", **schedule})
    return register(Job(name, identity={"day": field()}, steps=[step], schedule=schedule, **dict(job)))


def june(day):
    return date(2026, 6, day)


def states(job, first, last):
    """Of its slots on those days of June."""
    return [row.state for row in slot_rows(job, june(first), june(last))]


def alerts():
    return list(Alert.objects.order_by("pk").values_list("kind", flat=True))
