from datetime import UTC, date, datetime, time, timedelta
from itertools import islice

import pytest
from django import forms
from hypothesis import given
from hypothesis import strategies as st

from batchadmin import InvalidJobDefinition, Job, Schedule, SourceField
from batchadmin.definition.timetable import Timetable
from tests.support import task


def timetable(cron, zone="Europe/London", *, is_by_day=False, **arguments):
    return Timetable(Schedule(cron, timezone=zone, parameter="at", **arguments), is_by_day)


def times_on(table, day):
    day = date.fromisoformat(day)
    return [f"{slot.due:%H:%M}" for slot in table.between(table.start_of(day), table.end_of(day))]


def test_a_time_that_the_clocks_leave_out_is_due_when_they_have_changed():
    assert times_on(timetable("30 1 * * *"), "2026-03-29") == ["01:00"]


def test_a_time_that_the_clocks_repeat_is_due_once():
    assert times_on(timetable("30 1 * * *"), "2026-10-25") == ["00:30"]


def test_an_hourly_schedule_has_every_hour_that_there_is():
    assert [len(times_on(timetable("0 * * * *"), day)) for day in ("2026-03-29", "2026-10-25")] == [23, 25]


@given(
    cron=st.sampled_from(["30 1 * * *", "0 0 * * *", "0 1,2 * * *", "*/20 * * * *", "15 2 * * 0"]),
    zone=st.sampled_from(["Europe/London", "America/Santiago", "Australia/Lord_Howe"]),
    change=st.sampled_from(["2026-03-29", "2026-10-25", "2026-04-05", "2026-09-06", "2026-10-04"]),
    steps=st.lists(st.integers(1, 240), min_size=10, max_size=40),
)
def test_the_slots_are_the_same_whenever_the_scheduler_looks(cron, zone, change, steps):
    table = timetable(cron, zone)
    start = moment = datetime.fromisoformat(change).replace(tzinfo=UTC) - timedelta(hours=12)
    found = []
    for minutes in steps:
        found += table.between(moment, moment + timedelta(minutes=minutes, microseconds=-1))
        moment += timedelta(minutes=minutes)
    whole = table.between(start, moment - timedelta(microseconds=1))
    assert [slot.key for slot in found] == [slot.key for slot in whole] == sorted({slot.key for slot in found})


@pytest.mark.parametrize("is_by_day", [True, False])
def test_a_key_gives_its_slot_again(is_by_day):
    table = timetable("30 1 * * *", is_by_day=is_by_day)
    for slot in islice(table.after(datetime(2026, 3, 27, tzinfo=UTC)), 5):
        assert (table.slot_of(slot.key).due, table.key_at(slot.due)) == (slot.due, slot.key)


@pytest.mark.parametrize(
    ("cron", "deadline", "expected"),
    [
        ("0 2 * * *", time(6), "2026-06-01 05:00"),
        ("0 22 * * *", time(6), "2026-06-02 05:00"),
        ("0 2 * * *", timedelta(minutes=90), "2026-06-01 02:30"),
        ("0 2 * * *", None, "2026-06-01 01:00"),
    ],
)
def test_a_deadline_is_the_next_such_time_in_the_zone(cron, deadline, expected):
    table = timetable(cron, is_by_day=True, deadline=deadline)
    assert f"{table.deadline_of(table.slot_of('2026-06-01')):%Y-%m-%d %H:%M}" == expected


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"cron": "@daily"}, "five fields"),
        ({"cron": "0 0 2 * * *"}, "five fields"),
        ({"cron": "0 25 * * *"}, "bad hour"),
        ({"timezone": "London"}, "no time zone 'London'"),
        ({"parameter": None}, "either parameter="),
        ({"each": "*.csv"}, "either parameter="),
        ({"parameter": "source"}, "source, in identity, as a DateField"),
        ({"cron": "0 2,14 * * *"}, "several slots in a day"),
        ({"parameters": {}}, "must give source"),
        ({"parameters": {"source": "a", "sauce": "b"}}, "cannot have sauce"),
        ({"deadline": "06:00"}, "make deadline a time of day"),
        ({"catch_up": 0}, "catch_up"),
        ({"leave_out": [date(2026, 12, 25)]}, "make leave_out a function"),
        ({"parameter": None, "each": "*.csv"}, "give it a FileManifest"),
    ],
)
def test_a_mistake_is_named_when_the_job_is_defined(arguments, problem):
    arguments = {"cron": "0 2 * * *", "parameter": "day", "parameters": {"source": "a.csv"}, **arguments}
    fields = {"identity": {"day": forms.DateField()}, "options": {"source": SourceField()}}
    with pytest.raises(InvalidJobDefinition, match=problem):
        Job("feed", steps=[task("work")], schedule=Schedule(**arguments), **fields)
