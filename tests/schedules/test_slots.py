"""Each slot runs once, in order, whatever happens to the scheduler and the clocks."""

import itertools
from datetime import UTC, date, datetime, timedelta

import pytest
from django import forms

from batchadmin import JobNotRestartable, JobStep, TaskStep, launch, operations, teams, undo
from batchadmin.engine.execution.worker import take_execution
from batchadmin.models import Action, Alert, InstanceSummary, ScheduleState
from batchadmin.processes import Liveness, Process
from batchadmin.queries.schedules import schedule_rows, slot_rows
from batchadmin.repository import instance_state, leases
from batchadmin.scheduler.workers import Workers
from tests.schedules.support import alerts, daily, june, states
from tests.support import TESTER, Faulty, deployed, make_job


def test_a_new_schedule_starts_from_now_and_runs_each_slot_once(tick):
    ran = []
    job = daily(ran.append)
    assert tick("2026-06-01 12:00") == tick("2026-06-02 01:59") == []
    assert tick("2026-06-02 02:00") == ["launched"]
    assert tick("2026-06-02 02:01") == tick("2026-06-02 23:00") == []
    assert ran == [june(2)] and states(job, 1, 3) == ["not scheduled", "done", "upcoming"]
    assert Action.objects.values_list("name", "actor", "channel").get() == ("launch", "scheduler", "scheduler")
    assert schedule_rows()[0].next_slot.due == datetime(2026, 6, 3, 2, tzinfo=UTC)


@pytest.mark.parametrize("use_tz", [True, False])
@pytest.mark.parametrize(
    ("cron", "field", "runs"), [("30 1 * * *", forms.DateField, 1), ("30 * * * *", forms.DateTimeField, 3)]
)
def test_the_hour_that_the_clocks_repeat(tick, settings, cron, field, runs, use_tz):
    settings.TIME_ZONE, settings.USE_TZ = "Europe/London", use_tz
    ran = []
    daily(ran.append, cron, field=field, timezone=None)
    for minutes in range(0, 181, 20):
        tick(str(datetime(2026, 10, 25) + timedelta(minutes=minutes)))
    assert len(ran) == len(set(ran)) == runs


def test_after_an_outage_it_catches_up_in_order_and_reports_what_it_passed_over(tick):
    ran = []
    job = daily(ran.append, catch_up=3, leave_out=lambda day: day == june(6))
    tick("2026-06-01 12:00")
    assert tick("2026-06-07 12:00") == ["passed over", "launched", "launched", "launched"]
    assert ran == [june(4), june(5), june(7)]
    assert states(job, 2, 7) == ["passed over", "passed over", "done", "done", "left out", "done"]
    assert "did not launch 2026-06-02 to 2026-06-03" in Alert.objects.get().message
    assert tick("2026-06-07 12:01") == [] and schedule_rows()[0].needing_a_person == {"passed over": 2}


def test_a_day_that_a_person_has_launched_is_not_run_again(tick, clock):
    ran = []
    job = daily(ran.append)
    tick("2026-06-01 12:00")
    launch(job, day=june(2))
    assert tick("2026-06-03 12:00") == ["launched"] and ran == [june(2), june(3)]
    assert not Action.objects.filter(refused=True).exists()


def test_nor_is_one_that_ran_before_the_job_had_a_schedule(tick, clock):
    ran = []
    job = daily(ran.append)
    tick("2026-06-01 12:00")
    launch(deployed(job, schedule=None), day=june(2), run_id=1)
    deployed(job)
    tick("2026-06-02 12:00")
    assert ran == [june(2)] and states(job, 2, 2) == ["done"] and alerts() == []


def test_a_day_that_was_launched_by_a_slip_and_undone_does_not_go_by_in_silence(tick):
    job = daily(lambda day: None)
    tick("2026-06-01 12:00")
    undo(launch(job, day=june(2)).instance, reason="The wrong day")
    assert tick("2026-06-02 12:00") == ["not launched"] and states(job, 2, 2) == ["refused"]


@pytest.mark.parametrize(("new_cron", "expected"), [("0 1 * * *", [2, 3]), ("0 5 * * *", [2, 3])])
def test_a_deploy_that_moves_the_time_neither_loses_nor_repeats_a_day(tick, new_cron, expected):
    ran = []
    daily(ran.append)
    tick("2026-06-01 12:00"), tick("2026-06-02 02:00"), tick("2026-06-03 01:30")
    daily(ran.append, new_cron)
    tick("2026-06-03 01:31"), tick("2026-06-03 06:00")
    assert ran == list(map(june, expected))


def test_nor_does_one_that_moves_the_zone(tick):
    ran = []
    daily(ran.append, "0 22 * * *")
    tick("2026-06-01 12:00"), tick("2026-06-01 22:00"), tick("2026-06-02 17:00")
    daily(ran.append, "0 22 * * *", timezone="Asia/Singapore")
    tick("2026-06-02 17:01"), tick("2026-06-03 17:00")
    assert ran == [june(1), june(2), june(3)]


@pytest.mark.parametrize("fields", [(forms.DateField, forms.DateTimeField), (forms.DateTimeField, forms.DateField)])
def test_slots_cannot_change_between_dates_and_times(tick, fields):
    ran = []
    daily(ran.append, field=fields[0])
    tick("2026-06-01 12:00"), tick("2026-06-02 12:00")
    daily(ran.append, field=fields[1])
    assert tick("2026-06-03 12:00") == ["problem"] and len(ran) == 1
    assert "give the job a new name" in ScheduleState.objects.get().problem


def test_an_instance_with_other_identifying_parameters_does_not_take_the_slot(tick):
    job = deployed(
        daily(lambda day: None), identity={"day": forms.DateField(), "book": forms.CharField(initial="main")}
    )
    tick("2026-06-01 12:00")
    launch(job, day=june(2), book="sandbox"), launch(job, day=june(3), book="main")
    assert tick("2026-06-03 12:00") == ["launched"]
    assert InstanceSummary.objects.latest("pk").label == "day=2026-06-02 book=main"


def test_a_slot_runs_once_even_if_its_function_never_gives_the_same_identity_again(tick):
    ran, numbers = [], itertools.count()
    job = daily(ran.append, parameters=lambda day: {"book": str(next(numbers))})
    deployed(job, identity={"day": forms.DateField(), "book": forms.CharField()})
    tick("2026-06-01 12:00"), tick("2026-06-02 12:00"), tick("2026-06-02 12:01")
    assert ran == [june(2)]


def test_a_day_that_the_function_does_not_know_stops_neither_the_schedule_nor_a_person(tick):
    ran = []
    job = daily(ran.append, parameters=lambda day: {"book": {6: "June"}[day.month]})
    job = deployed(job, identity={"day": forms.DateField(), "book": forms.CharField()})
    launch(deployed(job, schedule=None), day=date(2026, 4, 1), book="April")
    launch(deployed(job), day=date(2026, 5, 1), book="May")
    ScheduleState.objects.all().delete()
    tick("2026-06-01 12:00"), tick("2026-06-02 12:00")
    assert [day.month for day in ran] == [4, 5, 6]


def test_a_day_from_before_the_schedule_has_the_place_of_its_date_and_not_of_its_launch(tick, clock):
    job = daily(lambda day: None, job={"serial": True})
    clock("2026-06-03 09:00")
    launch(deployed(job, schedule=None), day=june(2))
    assert launch(deployed(job), day=june(3)).status == "COMPLETED"


def test_an_instance_that_takes_no_slot_is_overtaken_all_the_same(tick):
    job = daily(lambda day: None, job={"serial": True})
    job = deployed(job, identity={"day": forms.DateField(), "book": forms.CharField(initial="main")})
    tick("2026-06-02 12:00"), tick("2026-06-03 12:00")
    with pytest.raises(JobNotRestartable, match="comes after 2026-06-02"):
        launch(job, day=june(2), book="late")


def test_a_later_day_finishes_the_child_that_it_shares_with_a_failed_one(tick):
    child = JobStep("rates", make_job(TaskStep("fetch", Faulty())))
    job = deployed(daily(print, job={"serial": True}, wait_for_failed=False), steps=[child])
    tick("2026-06-01 12:00"), tick("2026-06-03 12:00")
    assert states(job, 2, 3) == ["failed", "done"]


def with_books(job):
    return deployed(job, identity={"day": forms.DateField(), "book": forms.CharField(initial="main")})


def test_other_work_on_a_day_neither_hides_nor_changes_its_state(tick):
    job = with_books(daily(Faulty(when=lambda day: day == june(2))))
    tick("2026-06-01 12:00"), tick("2026-06-02 12:00")
    assert launch(job, day=june(2), book="side").status == "COMPLETED" and states(job, 2, 2) == ["failed"]


def test_nor_does_its_failure_hold_up_later_slots(tick):
    job = with_books(daily(Faulty(), wait_for_failed=True))
    tick("2026-06-01 12:00")
    assert launch(job, day=june(2), book="side").status == "FAILED"
    tick("2026-06-03 12:00")
    assert states(job, 2, 3) == ["done", "done"]


def test_nor_does_it_stand_in_for_a_day_that_was_undone(tick):
    job = with_books(daily(lambda day: None))
    tick("2026-06-01 12:00")
    undo(launch(job, day=june(2)).instance, reason="The wrong day")
    launch(job, day=june(2), book="side")
    assert tick("2026-06-02 12:00") == ["not launched"]


def test_a_slot_that_another_team_has_run_as_a_child_shows_nothing_of_it(tick, user_with):
    job = daily(Faulty(), wait_for_failed=True)
    tick("2026-06-01 12:00")
    launch(make_job(JobStep("child", job, parameters=lambda run: {"day": june(2), "run_id": 4321}), team="payroll"))
    tick("2026-06-03 12:00")
    with teams.acting_for(user_with("view_jobinstance")):
        failed, held = slot_rows(job, june(2), june(3))
    assert (failed.state, failed.note) == ("failed", "") and "(of another team)" in held.note


def test_a_range_of_times_has_no_day_whose_slot_is_outside_it(tick):
    job = daily(lambda day: None)
    tick("2026-06-01 12:00"), tick("2026-06-04 12:00")
    assert [row.time.day for row in slot_rows(job, datetime(2026, 6, 2, 14), datetime(2026, 6, 4, 1))] == [june(3)]


def test_a_slot_for_which_there_is_no_room_is_reported(tick, monkeypatch):
    daily(print)
    monkeypatch.setattr(Workers, "has_room", False)
    tick("2026-06-01 12:00")
    assert tick("2026-06-02 02:00") == [] and tick("2026-06-02 02:15") == ["held up"] and tick("2026-06-04 02:00") == []


def test_a_weekly_schedule_that_becomes_daily_does_not_go_back_over_the_week(tick):
    ran = []
    daily(ran.append, "0 2 * * 1")
    tick("2026-06-01 12:00"), tick("2026-06-05 01:00")
    daily(ran.append)
    tick("2026-06-05 03:00")
    assert ran == [june(5)]


def test_a_failed_slot_is_not_retried_and_later_ones_go_on(tick):
    ran = []
    job = daily(Faulty(ran.append, times=1))
    tick("2026-06-01 12:00"), tick("2026-06-02 12:00"), tick("2026-06-02 13:00"), tick("2026-06-03 12:00")
    assert ran == [june(2), june(3)] and states(job, 2, 3) == ["failed", "done"]


@pytest.mark.parametrize("arguments", [{"wait_for_failed": True}, {"job": {"serial": True}}])
def test_or_they_wait_until_it_is_abandoned(tick, arguments):
    job = daily(Faulty(), **arguments)
    tick("2026-06-01 12:00"), tick("2026-06-03 12:00"), tick("2026-06-04 12:00")
    assert states(job, 2, 4) == ["failed", "waiting", "waiting"] and alerts() == ["failed", "held up"]
    operations.abandon(InstanceSummary.objects.get().pk, "Not needed", TESTER)
    tick("2026-06-04 12:01")
    assert states(job, 2, 4) == ["abandoned", "done", "done"]


@pytest.mark.parametrize(("faults", "state", "attempts"), [(2, "done", 3), (9, "failed", 3)])
def test_retries_are_spaced_and_counted(tick, faults, state, attempts):
    job = daily(Faulty(times=faults), retries=2, retry_after=timedelta(minutes=10))
    tick("2026-06-01 12:00"), tick("2026-06-02 02:00")
    assert tick("2026-06-02 02:09") == []
    for at in ("02:10", "02:20", "02:30", "05:00"):
        tick(f"2026-06-02 {at}")
    assert (states(job, 2, 2), InstanceSummary.objects.get().attempts, alerts()) == ([state], attempts, ["failed"])


def test_a_failure_that_a_person_has_taken_in_hand_is_not_retried(tick):
    job = daily(Faulty(times=2), retries=5)
    tick("2026-06-01 12:00"), tick("2026-06-02 02:00")
    launch(job, day=june(2))
    assert tick("2026-06-02 05:00") == []


def test_a_retry_that_a_person_stopped_stays_stopped_though_its_worker_is_then_lost(tick, monkeypatch):
    daily(Faulty(), retries=5)
    tick("2026-06-01 12:00"), tick("2026-06-02 02:00")
    instance = InstanceSummary.objects.get().pk

    def start_and_be_stopped(workers, execution_id):
        take_execution(execution_id)
        operations.stop(instance, TESTER)

    with monkeypatch.context() as patch:
        patch.setattr(Workers, "start", start_and_be_stopped)
        assert tick("2026-06-02 02:10") == ["restarted"]
        patch.setattr(Process, "liveness", lambda process: Liveness.GONE)
        tick("2026-06-02 02:11")
    assert Action.objects.values_list("name", "actor").latest("pk") == ("recover", "scheduler")
    assert tick("2026-06-02 05:00") == []


def test_what_is_interrupted_again_and_again_is_resumed_three_times_and_reported_once(tick):
    job = daily(Faulty(times=9))
    instance = launch(job, day=june(1)).instance
    for minute in range(6):
        instance_state.let_resume(InstanceSummary.objects.get(pk=instance))
        tick(f"2026-06-01 12:0{minute}")
    assert InstanceSummary.objects.get().attempts == 4 and alerts().count("not restarted") == 1
    assert Action.objects.filter(refused=True).count() == 1


@pytest.mark.parametrize("broken", [{"leave_out": lambda day: None}, {"parameters": lambda day: 1 / 0}])
def test_a_fault_in_a_schedule_is_reported_once_holds_up_no_other_and_loses_no_slot(tick, broken):
    ran = []
    daily(ran.append, **broken), daily(lambda day: None, name="other")
    tick("2026-06-01 12:00")
    assert tick("2026-06-02 12:00") == ["problem", "launched"] and tick("2026-06-02 12:01") == ["problem"]
    assert alerts() == ["not launched"] and "2026-06-02" in ScheduleState.objects.get(pk="daily").problem
    daily(ran.append)
    tick("2026-06-02 12:02")
    assert ran == [june(2)] and ScheduleState.objects.get(pk="daily").problem == ""


def test_a_run_that_goes_on_and_on_is_reported_once_when_a_slot_waits_for_it(tick, monkeypatch):
    job = daily(print)
    monkeypatch.setattr(Workers, "start", lambda workers, execution_id: leases.mark_queued(execution_id))
    tick("2026-06-01 12:00"), tick("2026-06-03 12:00"), tick("2026-06-03 12:59")
    assert alerts() == []
    tick("2026-06-03 13:01"), tick("2026-06-04 13:00")
    assert states(job, 2, 4) == ["running", "waiting", "waiting"] and alerts() == ["held up"]


def test_it_notices_an_overdue_job(tick):
    deployed(daily(lambda day: None), schedule=None, expected_every=timedelta(hours=1))
    tick("2026-06-01 12:00")
    assert alerts() == ["overdue"]
