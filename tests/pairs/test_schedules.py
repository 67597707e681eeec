"""Schedules together with purges, approvals, child jobs and undos."""

from datetime import timedelta
from itertools import count
from types import SimpleNamespace

import pytest
from django import forms

from batchadmin import (
    Approval,
    Decision,
    End,
    InvalidJobDefinition,
    InvalidJobParameters,
    JobStep,
    Schedule,
    SourceField,
    TaskStep,
    db,
    forward,
    launch,
    register,
    undo,
)
from batchadmin.models import Alert, Delivery, InstanceSummary, Slot
from batchadmin.operations.schedules import SCHEDULE_OPERATIONS
from batchadmin.queries.calendar import calendar_days
from batchadmin.queries.schedules import schedule_rows
from batchadmin.repository import purging
from jobs.models import Receipt
from tests.schedules.support import daily, june, states
from tests.support import TESTER, deployed, make_job, receipt
from tests.teams.support import importer


def operate(name, job, first, last=None, **data):
    days = {"first": str(june(first)), "last": str(june(last or first))}
    return SCHEDULE_OPERATIONS[name].perform(job.name, TESTER, days | data)


def receipts():
    return sorted(Receipt.objects.values_list("receipt_id", "manifest_id"))


def stored_slots():
    return dict(Slot.objects.values_list("key", "state"))


def test_a_purge_makes_no_slot_run_that_has_run_or_was_skipped(tick, clock, purge):
    days, numbers = [], count()
    job = daily(days.append, leave_out=lambda day: day == june(4), parameters=lambda day: {"book": str(next(numbers))})
    job = deployed(job, identity={"day": forms.DateField(), "book": forms.CharField()})  # so only its row guards a slot
    tick("2026-06-01 12:00")
    operate("skip", job, 3, reason="Paid by hand")
    tick("2026-06-05 12:00"), clock("2026-06-05 12:01")

    assert purge(delete=False)["slots without an instance"] == 1 and len(stored_slots()) == 4
    assert purge()["slots without an instance"] == 1
    assert stored_slots() == {"2026-06-02": "launched", "2026-06-03": "skipped", "2026-06-05": "launched"}
    assert states(job, 2, 5) == ["done", "skipped", "left out", "done"]
    with pytest.raises(InvalidJobParameters, match="No slot in that range can run"):
        operate("backfill", job, 2, 5)
    tick("2026-06-06 12:00")
    assert days == [june(2), june(5), june(6)]


def test_slots_that_need_a_person_stay_until_their_job_loses_its_schedule(tick, clock, feed, deliver, purge):
    job = feed(catch_up=2)
    tick("2026-06-01 12:00"), deliver(june(4), receipt(4)), tick("2026-06-04 12:00"), clock("2026-06-04 13:00")
    purge()
    assert states(job, 2, 4) == ["passed over", "missing", "done"]

    deployed(job, schedule=None)
    assert "slots without an instance" not in purge(1)
    purge()
    assert stored_slots() == {"2026-06-04": "launched"}

    feed(), tick("2026-06-04 14:00")
    assert receipts() == [("R4", "2026-06-04")] and InstanceSummary.objects.count() == 1


def test_a_slot_that_is_launched_beside_a_purge_keeps_its_row(tick, clock, purge, monkeypatch):
    job = daily(lambda day: None, leave_out=lambda day: True)
    tick("2026-06-01 12:00"), tick("2026-06-02 12:00"), clock("2026-06-02 13:00")
    writing = db.writing

    def launch_first(**arguments):
        monkeypatch.setattr(db, "writing", writing)
        launch(job, day=june(2))
        return writing(**arguments)

    old = purging.slots_without_an_instance(Slot.objects.get().opened_at + timedelta(minutes=1), [job.name])
    monkeypatch.setattr(db, "writing", launch_first)
    assert purging.remove_slots(old) == 0 and stored_slots() == {"2026-06-02": "launched"}


def test_old_alerts_without_an_instance_are_purged_unless_they_have_yet_to_arrive(tick, clock, feed, purge):
    feed()
    tick("2026-06-01 12:00"), tick("2026-06-03 12:00"), tick("2026-06-09 12:00")
    sent, undelivered, *young = Alert.objects.order_by("pk")
    Delivery.objects.create(alert=sent, channel="mail", state="sent")
    Delivery.objects.create(alert=undelivered, channel="mail", state="undelivered")

    assert purge(5, delete=False)["alerts without an instance"] == purge(5)["alerts without an instance"] == 1
    tick("2026-06-09 13:00")
    assert list(Alert.objects.order_by("pk")) == [undelivered, *young]


@pytest.mark.parametrize("cron", ["0 2 * * *", "0 2,14 * * *"])
@pytest.mark.parametrize("asker", ["job", "child"])
def test_the_calendar_shows_a_slot_that_needs_approval(tick, answer, cron, asker):
    step = Approval("release")
    if asker == "child":
        step = JobStep("pay", register(make_job(step)))
    schedule = Schedule(cron, parameter="at", timezone="UTC")
    job = register(make_job(step, identity={"at": forms.DateTimeField()}, schedule=schedule))

    def shown():
        (day,) = calendar_days(*schedule_rows([job]), [june(2)])
        (most_urgent, _), *_ = day.counts
        assert states(job, 2, 2)[0] == most_urgent
        return most_urgent

    tick("2026-06-01 23:00"), tick("2026-06-02 03:00")
    assert shown() == "needs approval"
    assert answer(waiting(job)) == 0
    assert shown() == "done"


def waiting(job):
    """In the shape of a Result, for `answer`."""
    summary = InstanceSummary.objects.get(job_name=job.name, status="STOPPED")
    return SimpleNamespace(instance=summary.pk)


def test_days_that_wait_for_approval_are_each_paid_once_and_a_declined_one_never(tick, feed, deliver, answer, purge):
    paid = []
    job = feed(Approval("release"), TaskStep("pay", lambda run: paid.append(run.params["day"])), update=["amount"])
    tick("2026-06-01 12:00")
    for day in (2, 3, 4):
        deliver(june(day), receipt(1, f"{day}.00"))
    tick("2026-06-04 12:00"), tick("2026-06-04 13:00"), purge()
    assert states(job, 2, 4) == ["needs approval", "waiting", "waiting"] and paid == []

    answer(waiting(job)), tick("2026-06-04 14:00")
    declined = waiting(job)
    answer(declined, "decline")
    assert undo(declined.instance, reason="Wrong day.").status == "COMPLETED"
    assert Receipt.objects.get().amount == 2
    tick("2026-06-04 15:00"), answer(waiting(job)), tick("2026-06-04 16:00"), purge(), tick("2026-06-04 17:00")
    assert states(job, 2, 4) == ["done", "undone", "done"]
    assert paid == [june(2), june(4)] and Receipt.objects.get().amount == 4


def test_a_shared_file_name_is_doubted_however_many_slots_are_left_out_between(tick, feed, deliver):
    job = feed(
        parameters={"source": deliver("latest", receipt(9))},
        leave_out=lambda day: june(2) < day < june(2) + timedelta(70),
    )
    tick("2026-06-01 12:00"), tick("2026-08-11 12:00")
    assert states(job, 2, 2) == ["missing"] and receipts() == [("R9", "2026-08-11")]


@pytest.mark.parametrize(
    "handed_on",
    [
        forward("manifest_id", source="refunds"),
        lambda run: {"manifest_id": run.params["manifest_id"], "source": run.params["refunds"]},
    ],
    ids=["forwarded", "by a function"],
)
def test_so_is_that_of_a_second_childs_file(tick, deliver, tmp_path, handed_on):
    sales, refunds = importer("sales"), importer("refunds")
    latest = deliver("latest", receipt(33))
    job = make_job(
        JobStep("sales", sales, parameters=forward("manifest_id", "source")),
        JobStep("refunds", refunds, parameters=handed_on),
        identity={"day": forms.DateField(), "manifest_id": forms.CharField()},
        options={"source": SourceField(), "refunds": SourceField()},
        schedule=Schedule(
            "0 2 * * *",
            parameter="day",
            timezone="UTC",
            parameters=lambda day: {"source": tmp_path / f"{day}.csv", "refunds": latest},
        ),
    )
    register(job)
    tick("2026-06-01 12:00"), deliver(june(2), receipt(2)), deliver(june(3), receipt(3)), tick("2026-06-03 12:00")
    assert receipts() == [("R3", "2026-06-03"), ("R33", "2026-06-03")] and states(job, 2, 3) == ["missing", "done"]


def test_and_that_of_a_file_which_is_awaited_with_a_marker(tick, deliver):
    days = []
    latest = deliver("latest")
    latest.with_name("latest.csv.done").touch()
    daily(days.append, job={"options": {"source": SourceField()}}, parameters={"source": latest}, marker=".done")
    tick("2026-06-01 12:00"), tick("2026-06-03 12:00")
    assert days == [june(3)]


def test_an_optional_file_that_no_slot_names_is_not_a_shared_name(tick, deliver, tmp_path):
    job = make_job(
        JobStep("sales", importer("sales"), parameters=forward("manifest_id", "source")),
        Decision("any", lambda run: "YES" if run.params.get("refunds") else "NO", on={"NO": End(), "YES": "refunds"}),
        JobStep("refunds", importer("refunds"), parameters=forward("manifest_id", source="refunds")),
        identity={"day": forms.DateField(), "manifest_id": forms.CharField()},
        options={"source": SourceField(), "refunds": SourceField(required=False)},
        schedule=Schedule(
            "0 2 * * *", parameter="day", timezone="UTC", parameters=lambda day: {"source": tmp_path / f"{day}.csv"}
        ),
    )
    register(job)
    tick("2026-06-01 12:00"), deliver(june(2), receipt(2)), deliver(june(3), receipt(3)), tick("2026-06-03 12:00")
    assert states(job, 2, 3) == ["done", "done"]


def test_a_fault_in_leave_out_for_a_later_day_does_not_hold_up_a_backfill(tick, feed, deliver):
    def leave_out(day):
        if day == june(4):
            raise KeyError(day)
        return False

    job = feed(leave_out=leave_out)
    tick("2026-06-06 12:00"), deliver(june(2), receipt(2))
    SCHEDULE_OPERATIONS["backfill"].perform(job.name, TESTER, {"first": str(june(2))})
    tick("2026-06-06 12:01")
    assert states(job, 2, 2) == ["done"]


def test_a_schedule_must_give_a_required_parameter_whose_initial_value_is_blank():
    with pytest.raises(InvalidJobDefinition, match="must give region"):
        daily(print, job={"options": {"region": forms.CharField(initial="")}})
