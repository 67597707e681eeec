"""What an operator sees of a schedule, and does to it."""

import re
from collections import Counter
from datetime import date, time, timedelta

import pytest
from django import forms
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from prometheus_client.parser import text_string_to_metric_families

from batchadmin import ChunkStep, CsvReader, ModelWriter, Schedule, launch, operations, register
from batchadmin.models import Action, InstanceSummary, SchedulerHeartbeat
from batchadmin.operations.schedules import SCHEDULE_OPERATIONS
from batchadmin.queries.calendar import STATES, by_urgency, calendar_days
from batchadmin.queries.schedules import NOT_SCHEDULED, schedule_rows, slot_rows
from batchadmin.templatetags.batchadmin_console import state_icon
from jobs.models import Receipt
from tests.console.conftest import open_page  # noqa: F401
from tests.schedules.support import daily, june, states
from tests.support import TESTER, file_job, make_job, receipt, task


@pytest.fixture
def at(open_page, settings, operator, console):  # noqa: F811
    """Opens a page. The login outlasts any time that a test sets the clock to."""
    settings.SESSION_COOKIE_AGE = 100 * 365 * 86_400
    console.force_login(operator)
    return open_page


@pytest.fixture
def week(tick, feed, deliver):
    """From 2 June: done, late, failed, missing, skipped, left out and waiting."""
    job = feed(deadline=time(6), leave_out=lambda day: day == june(7))
    tick("2026-06-01 12:00")
    do("skip", first="2026-06-06", reason="<b>Closed</b>")
    deliver(june(2), receipt(2)), tick("2026-06-02 02:00"), tick("2026-06-03 07:00")
    deliver(june(3), receipt(3)), deliver(june(4), receipt(4), receipt(44, "1.005"))
    tick("2026-06-04 02:00"), tick("2026-06-08 03:00")
    return job


def do(name, job="feed", **data):
    return SCHEDULE_OPERATIONS[name].perform(job, TESTER, data)


def days_in(page):
    """By the day in words, what a screen reader says of it, and where it leads."""
    found = re.findall(r'href="([^"]+)"\s+aria-label="(\d+ \w+): ([^"]+)"', page.response.text)
    return {day: (said, address) for address, day, said in found}


def queries_of(client, address):
    with CaptureQueriesContext(connection) as captured:
        assert client.get(address).status_code == 200
    return [each["sql"] for each in captured]


def test_the_calendar_names_each_days_state_and_leads_to_its_instance_or_its_note(at, week):
    page = at("/jobs/feed/")
    days = days_in(page)
    expected = ["not scheduled", "done", "done late", "failed", "missing", "skipped", "left out", "waiting", "upcoming"]
    assert [days[f"{day} June"][0] for day in range(1, 10)] == expected
    assert "At 02:00 every day (UTC). The next run is at 2026-06-09 02:00:00 UTC." in page.text
    instance = at(days["4 June"][1])
    assert "The scheduler launched it at 2026-06-04" in instance.text and "It is for 2026-06-04" in instance.text
    assert "2026-06-05.csv has not come" in at(days["5 June"][1]).text
    assert "Reason <b>Closed</b>" in at(days["6 June"][1]).text
    assert "July 2026" in page.press("Next").text and "May 2026" in page.press("Previous").text
    for month in ("2026-13", "0000-01", "x"):
        assert "June 2026" in at(f"/jobs/feed/?month={month}").text
    assert "December 2999" in at("/jobs/feed/?month=2999-12").text
    assert "2026-06-09 02:00:00 UTC" in at("/jobs/").text


def test_no_two_states_share_an_icon():
    assert len({state_icon(state) for state in STATES}) == len(STATES)


def test_a_missing_day_is_skipped_unskipped_and_launched_by_hand(at, week, deliver):
    day = at("/").press("Review…")
    assert "Give a reason" in day.press("Skip this slot").text
    calendar = day.press("Skip this slot", reason="No sales")
    assert "will not be launched" in calendar.text and states(week, 5, 5) == ["skipped"]
    assert "nothing to skip" in day.press("Skip this slot", reason="A second click").text
    assert "no longer be skipped" in at(days_in(calendar)["5 June"][1]).press("Unskip").text
    deliver(june(5), receipt(5))
    form = at("/jobs/feed/schedule/slots/?at=2026-06-05").press("Launch it by hand…")
    assert (form.value_of("day"), form.value_of("manifest_id")) == ("2026-06-05", "2026-06-05")
    assert "The scheduler launched it" not in form.press("Launch without a preview").text and states(week, 5, 5) == [
        "done"
    ]


def test_a_backfill_changes_nothing_until_its_preview_is_confirmed(at, tick, feed, deliver, operator):
    job = feed()
    deliver(june(1), receipt(1)), tick("2026-06-03 12:00")
    address = "/jobs/feed/schedule/backfill/preview/"
    assert "ends before it begins" in at(f"{address}?first=2026-06-02&last=2026-06-01").text
    assert at(f"{address}?first=2026-06-09").confirm_label is None
    preview = at(f"{address}?first=2026-06-01&last=2026-06-04")
    assert "2026-06-02.csv is not there" in preview.text and "It is not due yet" in preview.text
    assert preview.confirm_label == "Backfill 3 slots" and not Action.objects.exists()
    preview.confirm(reason="From the archive"), tick("2026-06-03 12:01")
    assert states(job, 1, 2) == ["done", "missing"]
    assert f"because {operator.username} asked" in at(f"/instances/{InstanceSummary.objects.get().pk}/").text


def test_attention_is_not_quiet_while_a_schedule_needs_a_person(at, tick, clock):
    assert "scheduler" not in at("/").text
    daily(lambda day: None, catch_up=1)
    assert "1 thing needs a person. No scheduler is running" in at("/").text and "None has been seen" in at("/").text
    tick("2026-06-01 12:00")
    assert "Nothing needs a person" in at("/").text

    at("/jobs/daily/").press("Pause the schedule", reason="Month end")
    assert "1 thing needs a person" in at("/").text and "paused it: Month end" in at("/").text
    assert "Paused" in at("/jobs/").text and "next run" not in at("/jobs/").text
    at("/jobs/daily/").press("Unpause"), tick("2026-06-05 12:00")
    assert "Passed over 3 slots, from 2026-06-02 to 2026-06-04" in at("/").text
    at("/").press("Review…").press("Skip these slots", reason="Not needed")
    assert "Nothing needs a person" in at("/").text

    SchedulerHeartbeat.objects.update(alive_until=SchedulerHeartbeat.objects.first().seen_at - timedelta(hours=1))
    assert "1 thing needs a person" in at("/").text and "One was last seen" in at("/").text


def test_a_drop_folder_has_its_pattern_and_problem_but_no_calendar(at, tick, tmp_path, console):
    load = ChunkStep("load", reader=CsvReader(Receipt), writer=ModelWriter(Receipt, key="receipt_id"))
    job = register(file_job(load, schedule=Schedule("0 * * * *", each=str(tmp_path / "in" / "*.csv"))))
    tick("2026-06-01 11:30"), tick("2026-06-01 12:00")
    page = at(f"/jobs/{job.name}/")
    assert "in/*.csv. The next look is at 2026-06-01 13:00" in page.text and "There is no folder" in page.text
    assert "Pause…" in page.labels and "Backfill…" not in page.labels and not days_in(page)
    assert "1 thing needs a person" in at("/").text and "There is no folder" in at("/").text
    assert console.get(f"/jobs/{job.name}/schedule/slots/?at=2026-06-01").status_code == 404


def test_a_viewer_sees_it_all_but_can_do_nothing(at, week, console, user_with, operator):
    strict = Client(enforce_csrf_checks=True)
    strict.force_login(operator)
    do("pause", reason="Month end")
    console.force_login(user_with("view_jobinstance"))
    for address in ("/", "/jobs/feed/", *(f"/jobs/feed/schedule/slots/?at={june(day)}" for day in (5, 6))):
        page = at(address)
        assert page.response.text.count('method="post"') == 1 and "…" not in "".join(page.labels)  # to log out
    before = Action.objects.count()
    assert console.get("/jobs/feed/schedule/backfill/preview/").status_code == 403
    for name in SCHEDULE_OPERATIONS:
        address, data = f"/jobs/feed/schedule/{name}/", {"first": "2026-06-05", "reason": "x"}
        assert [each.post(address, data).status_code for each in (console, strict, Client())] == [403, 403, 302]
        assert strict.get(address).status_code == 405
    assert Action.objects.count() == before


@pytest.mark.parametrize("leave_out", [None, lambda moment: moment.hour == 6])
def test_the_sums_of_a_day_are_those_of_its_slots(tick, clock, leave_out):
    """The clocks go back on 25 October, and the schedule is behind from the 22nd to the 24th."""
    schedule = {"timezone": "Europe/London", "catch_up": 3, "leave_out": leave_out}
    job = daily(lambda moment: 1 / moment.minute, "0,30 * * * 0-5", field=forms.DateTimeField, **schedule)
    tick("2026-10-19 20:10"), tick("2026-10-20 23:10")
    operations.undo(InstanceSummary.objects.order_by("pk").first().pk, reason="Wrong")
    do("skip", "daily", first="2026-10-27 22:00", last="2026-10-28 01:00", reason="Maintenance")
    clock("2026-10-23 09:45")
    days = [date(2026, 10, 18) + timedelta(days=offset) for offset in range(14)]
    summed = calendar_days(schedule_rows([job])[0], days)
    for each in summed:
        listed = Counter(row.state for row in slot_rows(job, each.day, each.day) if row.state != NOT_SCHEDULED)
        assert each.counts == by_urgency(listed), each.day
    shown = {state for each in summed for state, _ in each.counts}
    assert shown >= {"done", "undone", "failed", "passed over", "due", "skipped"}
    assert sum(count for _, count in summed[7].counts) == 50


def test_a_day_of_minutes_opens_as_a_list_and_more_slots_take_no_more_queries(at, tick, console):
    daily(lambda moment: None, "* * * * *", field=forms.DateTimeField, catch_up=1)
    tick("2026-06-01 23:50:30"), tick("2026-06-01 23:55:30")
    few = len(queries_of(console, "/jobs/daily/"))
    tick("2026-06-03 00:00:30")
    assert len(queries_of(console, "/jobs/daily/")) == few
    days = days_in(at("/jobs/daily/"))
    assert (days["3 June"][0], days["4 June"][0]) == ("1 done, 1,439 upcoming", "1,440 upcoming")
    day = at(days["2 June"][1])
    assert "Passed over 1,440" in day.text and "Page 1 of 24" in day.text
    day.press("2026-06-02 00:07 UTC").press("Skip this slot", reason="Not needed")
    assert days_in(at("/jobs/daily/"))["2 June"][0] == "1,439 passed over, 1 skipped"


@pytest.mark.parametrize(("cron", "field"), [("0 2 * * *", forms.DateField), ("0 * * * *", forms.DateTimeField)])
def test_the_pages_open_in_a_project_without_time_zones(at, tick, settings, cron, field):
    settings.TIME_ZONE, settings.USE_TZ = "Europe/London", False
    daily(lambda slot: None, cron, field=field, timezone=None, catch_up=1)
    tick("2026-06-01 12:00"), tick("2026-06-03 12:00"), do("pause", "daily", reason="Month end")
    said, address = days_in(at("/jobs/daily/"))["2 June"]
    assert said.endswith("passed over") and "Passed over" in at(address).text and "Passed over" in at("/").text


def test_jobs_without_a_schedule_cost_no_queries(console):
    job = register(make_job(task("a")))
    for address in ("/", "/jobs/", f"/jobs/{job.name}/", f"/instances/{launch(job).instance}/"):
        assert not re.search("batchadmin_(slot|schedule)", " ".join(queries_of(console, address)))


def test_a_correction_keeps_its_day(at, week, deliver):
    form = at(f"/instances/{InstanceSummary.objects.get(slot='2026-06-02').pk}/correct/")
    assert (form.value_of("day"), form.value_of("manifest_id")) == ("2026-06-02", "2026-06-02-r2")
    source = str(deliver(june(2), receipt(2), receipt(22), name="resent.csv"))
    assert "cannot be for 2026-06-09" in form.press("Preview", source=source, day="2026-06-09").text
    form.press("Preview", source=source).confirm()
    correction = InstanceSummary.objects.get(corrects="2026-06-02")
    assert days_in(at("/jobs/feed/"))["2 June"] == ("done", f"/instances/{correction.pk}/")


def test_an_overtaken_day_leads_to_the_instance_that_overtook_it(at, tick, feed, deliver):
    feed(update=["amount"])
    tick("2026-06-01 12:00"), deliver(june(3), receipt(1, "3.00")), tick("2026-06-03 12:00")
    deliver(june(2), receipt(1, "2.00")), tick("2026-06-03 13:00")
    assert "Overtaken 2026-06-02" in at("/").text and "comes after 2026-06-02" in at("/").press("Review…").text
    refused = at("/jobs/feed/launch/?slot=2026-06-02").press("Preview")
    assert "comes after 2026-06-02" in refused.text
    assert f"Open instance {InstanceSummary.objects.get().pk}" in refused.labels


def test_the_metrics_have_the_schedulers_and_each_schedule(week, client, settings):
    def scrape():
        text = client.get("/metrics/", headers={"Authorization": "Bearer token"}).text
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        return {(each.name.removeprefix("batchadmin_"), *each.labels.values()): each.value for each in samples}

    settings.BATCHADMIN_METRICS_TOKEN = "token"
    do("pause", reason="Month end")
    found = scrape()
    assert found["schedulers_alive",] and found["scheduler_last_seen_timestamp_seconds",]
    assert (found["schedule_paused", "feed"], found["schedule_problem", "feed"]) == (1, 0)
    assert found["schedule_next_run_timestamp_seconds", "feed"] == week.timetable.slot_of("2026-06-09").due.timestamp()
    assert [found["slots_needing_a_person", "feed", state] for state in ("missing", "refused")] == [1, 0]
    SchedulerHeartbeat.objects.all().delete()
    assert scrape()["schedulers_alive",] == 0 and ("scheduler_last_seen_timestamp_seconds",) not in scrape()
