"""Pausing, skipping and backfilling, on the command line."""

from datetime import time

import pytest

from batchadmin import Approval, teams
from batchadmin.engine.launch import admit, arrivals
from batchadmin.errors import NoSuchJob, NotPermitted
from batchadmin.models import Action, ApprovalRequest
from batchadmin.operations.schedules import SCHEDULE_OPERATIONS
from batchadmin.repository import approvals
from batchadmin.repository.actions import Actor
from batchadmin.scheduler import due_slots
from tests.schedules.support import alerts, daily, june, states
from tests.support import TESTER, receipt


def test_a_paused_schedule_launches_nothing_and_then_catches_up(tick, manage):
    ran = []
    job = daily(ran.append)
    tick("2026-06-01 12:00")
    assert manage("batch", "pause", "daily", "--reason", "Month end")[0] == 0
    assert tick("2026-06-04 12:00") == [] and states(job, 2, 4) == ["due"] * 3
    assert "Month end" in manage("batch", "schedules")[1]
    assert manage("batch", "pause", "daily", "--reason", "Again")[0] == 4
    assert Action.objects.get(refused=True).name == "pause"
    assert manage("batch", "skip", "daily", "--from", "2026-06-03", "--reason", "A holiday")[0] == 0
    assert manage("batch", "unpause", "daily")[0] == 0
    tick("2026-06-04 12:01")
    assert ran == [june(2), june(4)]
    assert list(Action.objects.filter(refused=False).order_by("pk").values_list("name", "reason")[:3]) == [
        ("pause", "Month end"),
        ("skip", "A holiday"),
        ("unpause", ""),
    ]


def test_a_skipped_day_is_not_waited_for_until_it_is_unskipped(tick, manage, feed, deliver):
    job = feed(deadline=time(6))
    tick("2026-06-01 12:00")
    manage("batch", "skip", "feed", "--from", "2026-06-02", "--to", "2026-06-04", "--reason", "The bank is closed")
    deliver(june(2), receipt(2))
    assert tick("2026-06-03 12:00") == [] and alerts() == []
    assert manage("batch", "backfill", "feed", "--from", "2026-06-02")[0] == 2
    manage("batch", "unskip", "feed", "--from", "2026-06-02")
    manage("batch", "unskip", "feed", "--from", "2026-06-04")
    tick("2026-06-03 12:01")
    assert states(job, 2, 4) == ["done", "skipped", "upcoming"]


def test_skipping_and_unskipping_runs_no_day_from_before_the_schedule(tick, manage):
    ran = []
    daily(ran.append)
    tick("2026-06-08 12:00")
    days = ["daily", "--from", "2026-06-01", "--to", "2026-06-10"]
    assert manage("batch", "skip", *days, "--reason", "Closed")[0] == manage("batch", "unskip", *days)[0] == 0
    tick("2026-06-10 12:00")
    assert ran == [june(9), june(10)]


@pytest.mark.parametrize(("operation", "state"), [("skip", "skipped"), ("pause", "waiting")])
def test_a_skip_or_a_pause_holds_even_while_the_file_is_being_checked(tick, monkeypatch, operation, state):
    def validate(request):
        monkeypatch.setattr(admit, "validate_launch", usual)
        SCHEDULE_OPERATIONS[operation].perform("daily", TESTER, {"first": "2026-06-02", "reason": "No"})
        return usual(request)

    ran, usual = [], admit.validate_launch
    job = daily(ran.append)
    tick("2026-06-01 12:00")
    monkeypatch.setattr(admit, "validate_launch", validate)
    assert tick("2026-06-02 12:00") == [] and ran == [] and states(job, 2, 2) == [state]


def test_a_backfill_is_previewed_and_then_run_in_order(tick, manage, feed, deliver):
    job = feed(leave_out=lambda day: day == june(4))
    for day in (2, 5, 7):
        deliver(june(day), receipt(day))
    tick("2026-06-06 12:00"), tick("2026-06-07 12:00")
    days = ["feed", "--from", "2026-06-02", "--to", "2026-06-08"]
    manage("batch", "skip", "feed", "--from", "2026-06-06", "--reason", "Sent twice")
    code, plan = manage("batch", "backfill", *days, "--plan", "--json")
    assert [each["will_run"] for each in plan["slots"]] == [True, True, False, True, False, False, False]
    assert "2026-06-03.csv is not there" in plan["slots"][1]["note"] and tick("2026-06-07 12:01") == []

    code, output = manage("batch", "backfill", *days)
    assert code == 0 and "3 slots, from 2026-06-02 to 2026-06-05, will be launched" in output
    tick("2026-06-07 12:02")
    assert states(job, 2, 7) == ["done", "missing", "not scheduled", "done", "skipped", "done"]


def test_a_long_backfill_looks_for_each_file_a_few_times_and_sends_one_alert(tick, manage, feed, deliver, monkeypatch):
    looks, usual = [], arrivals.state_of
    monkeypatch.setattr(arrivals, "state_of", lambda path: looks.append(path) or usual(path))
    monkeypatch.setattr(due_slots, "_SHORTEST_REST", 600)
    job = feed(deadline=time(6))
    for day in range(2, 21, 2):
        deliver(june(day), receipt(day))
    tick("2026-06-30 12:00")
    manage("batch", "backfill", "feed", "--from", "2026-06-01", "--to", "2026-06-20")
    tick("2026-06-30 12:01")
    assert states(job, 1, 20) == ["missing", "done"] * 10 and alerts() == ["late"]
    assert max(map(looks.count, looks)) <= 3


def test_a_backfill_does_not_overwrite_later_days(tick, manage, feed, deliver):
    feed(update=["amount"])
    deliver(june(1), receipt(1, "1.00")), deliver(june(3), receipt(1, "3.00"))
    tick("2026-06-02 12:00"), tick("2026-06-03 12:00")
    code, output = manage("batch", "backfill", "feed", "--from", "2026-06-01")
    assert code == 2 and "comes after 2026-06-01 and has committed work" in output


def test_whoever_backfills_a_day_cannot_approve_it(tick, feed, deliver):
    feed(Approval("release"))
    deliver(june(1), receipt(1)), tick("2026-06-02 12:00")
    SCHEDULE_OPERATIONS["backfill"].perform("feed", Actor("omar", "console"), {"first": "2026-06-01"})
    tick("2026-06-02 12:01")
    assert approvals.askers(ApprovalRequest.objects.all()) == ["omar"]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["--from", "01/06/2026"], "Give a day such as 2026-01-31"),
        (["--from", "2026-02-30"], "Give a day such as 2026-01-31"),
        (["--from", "2026-06-02", "--to", "2026-06-01"], "ends before it begins"),
        (["--from", "2001-01-01", "--to", "2026-06-01"], "more than 1,500 slots"),
        (["--from", "2026-06-06"], "has no slot in that range"),
        (["--from", "2026-06-30"], "not due yet"),
    ],
)
def test_a_mistaken_range_is_refused(tick, manage, arguments, problem):
    daily(print, "0 2 * * 1-5")
    tick("2026-06-10 12:00")
    code, output = manage("batch", "backfill", "daily", *arguments)
    assert code == 2 and problem in output


@pytest.mark.parametrize("name", SCHEDULE_OPERATIONS)
def test_each_operation_needs_an_operator_of_the_jobs_team(only_own_jobs, user_with, operator, name):
    daily(print), daily(print, name="pay", job={"team": "payroll"})
    with teams.acting_for(user_with("view_jobinstance")), pytest.raises(NotPermitted):
        SCHEDULE_OPERATIONS[name].perform("daily", TESTER, {})
    with teams.acting_for(operator), pytest.raises(NoSuchJob):
        SCHEDULE_OPERATIONS[name].perform("pay", TESTER, {})


def test_the_commands_say_what_was_done_and_whether_a_scheduler_is_alive(tick, clock, manage):
    daily(lambda day: None)
    assert "No scheduler has run yet" in manage("batch", "schedules")[1]
    code, text = manage("batch", "schedules", "--from", "2026-06-01")
    assert code == 2 and "give the job's name too" in text
    tick("2026-06-01 12:00"), clock("2026-06-02 12:00")
    code, done = manage("batch", "scheduler", "--once", "--json")
    assert (code, [event["kind"] for event in done["events"]]) == (0, ["launched"])
    _, shown = manage("batch", "schedules", "daily", "--json")
    assert shown["schedulers"]["alive"] and shown["schedules"][0]["next_run"] == "2026-06-03T02:00:00Z"
    assert (shown["slots"][-1]["state"], shown["slots"][-1]["instance"]) == ("done", done["events"][0]["instance"])
