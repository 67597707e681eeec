"""A slot waits quietly for its file, and a late file never overwrites a later day."""

import os
from datetime import time, timedelta
from types import SimpleNamespace

import pytest
from django import forms

from batchadmin import (
    Approval,
    ChunkStep,
    CorrectionRefused,
    CsvReader,
    FileManifest,
    Job,
    JobNotRestartable,
    JobStep,
    ModelWriter,
    Schedule,
    SourceField,
    Sync,
    TaskStep,
    forward,
    launch,
    register,
)
from batchadmin.engine.launch import arrivals, given_files
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import StorageUnavailable
from batchadmin.models import Action, Alert, InstanceSummary, Slot
from batchadmin.operations import admit_here
from batchadmin.scheduler import due_slots
from batchadmin.scheduler.loop import Scheduler
from jobs.models import Receipt
from tests.console.support import amounts
from tests.schedules.support import alerts, june, states
from tests.support import TESTER, Faulty, deployed, file_job, make_job, receipt

SIX = time(6)


def test_a_late_file_raises_one_alert_and_is_loaded_when_it_comes(tick, feed, deliver):
    job = feed(deadline=SIX)
    tick("2026-06-01 12:00"), tick("2026-06-02 02:00"), tick("2026-06-02 05:59")
    assert states(job, 2, 2) == ["waiting"] and alerts() == []
    tick("2026-06-02 06:00"), tick("2026-06-02 07:00")
    assert states(job, 2, 2) == ["missing"] and not Action.objects.exists() and not InstanceSummary.objects.exists()
    alert = Alert.objects.get()
    assert alert.subject == "feed is late for 2026-06-02" and "2026-06-02.csv has not come" in alert.message
    deliver(june(2), receipt(1))
    tick("2026-06-02 09:00")
    assert states(job, 2, 2) == ["late"] and Receipt.objects.get().manifest_id == "2026-06-02"
    assert alerts() == ["late"] and InstanceSummary.objects.get().label == "day=2026-06-02"


def test_a_missing_day_holds_up_no_later_one_and_is_loaded_after_it(tick, feed, deliver):
    job = feed(deadline=SIX)
    tick("2026-06-01 12:00")
    deliver(june(3), receipt(3))
    tick("2026-06-03 02:00")
    deliver(june(2), receipt(2))
    tick("2026-06-03 09:00")
    assert states(job, 2, 3) == ["late", "done"]


def test_unless_it_would_overwrite_that_day(tick, feed, deliver):
    job = feed(deadline=SIX, update=["amount"])
    tick("2026-06-01 12:00")
    deliver(june(3), receipt(1, "3.00"))
    tick("2026-06-03 02:00")
    late = deliver(june(2), receipt(1, "2.00"))
    assert tick("2026-06-03 09:00") == ["not launched"] and tick("2026-06-03 09:01") == []
    assert states(job, 2, 3) == ["overtaken", "done"]
    with pytest.raises(JobNotRestartable, match="comes after 2026-06-02 and has committed work"):
        launch(job, day=june(2), manifest_id="by hand", source=late)
    assert str(Receipt.objects.get().amount) == "3.00"


def test_a_job_can_say_that_its_days_do_not_overwrite_each_other(tick, feed, deliver):
    job = feed(update=["amount"], job={"serial": False})
    tick("2026-06-01 12:00")
    deliver(june(3), receipt(3)), tick("2026-06-03 02:00")
    deliver(june(2), receipt(2)), tick("2026-06-03 09:00")
    assert states(job, 2, 3) == ["late", "done"]


def test_a_later_slot_of_a_serial_job_waits_for_an_earlier_ones_deadline(tick, feed, deliver):
    job = feed(deadline=timedelta(hours=30), update=["amount"])
    tick("2026-06-01 12:00")
    deliver(june(3), receipt(1, "3.00")), tick("2026-06-03 02:00")
    assert states(job, 2, 3) == ["waiting", "waiting"]
    deliver(june(2), receipt(1, "2.00")), tick("2026-06-03 03:00")
    assert states(job, 2, 3) == ["done", "done"] and str(Receipt.objects.get().amount) == "3.00"


@pytest.fixture(params=["itself", "as a child"])
def syncing(request, tmp_path, only_own_jobs):
    def define(processor=None, before=None):
        sync = Sync(Receipt.objects.all(), delete=True, max_missing=1.0)
        writer = ModelWriter(Receipt, key="receipt_id", provenance="manifest_id", update=["amount"], sync=sync)
        load = ChunkStep("load", reader=CsvReader(Receipt), processor=processor, writer=writer)
        job = file_job(*filter(None, [before, load]), serial=True)
        is_parent = request.param == "as a child"
        return register(
            Job(
                "prices",
                identity={"day": forms.DateField(), "manifest_id": forms.CharField()},
                options=job.options,
                manifest=None if is_parent else job.manifest,
                steps=[JobStep("import", job, parameters=forward("manifest_id", "source"))] if is_parent else job.steps,
                schedule=Schedule(
                    "0 2 * * *", parameter="day", parameters=lambda day: {"source": tmp_path / f"{day}.csv"}
                ),
            )
        )

    return define


def test_a_late_day_goes_before_a_later_one_that_failed_with_nothing_written(tick, deliver, syncing):
    job = syncing(before=TaskStep("check", Faulty()))
    tick("2026-06-01 12:00")
    deliver(june(3), receipt(1, "3.00")), tick("2026-06-03 12:00")
    deliver(june(2), receipt(1, "2.00"), receipt(2)), tick("2026-06-03 13:00")
    assert states(job, 2, 3) == ["late", "failed"]
    assert launch(job, day=june(3), manifest_id="2026-06-03").status == "COMPLETED"
    assert amounts() == {"R1": "3.00"}


def test_but_not_before_one_that_has_dealt_with_its_missing_rows(tick, deliver, syncing):
    job = syncing(processor=Faulty(lambda item, run: item, when=lambda item, run: not run.is_dry_run))
    tick("2026-06-01 12:00")
    deliver(june(3), receipt(1, "3.00")), tick("2026-06-03 12:00")
    deliver(june(2), receipt(1, "2.00"), receipt(2)), tick("2026-06-03 13:00")
    assert states(job, 2, 3) == ["overtaken", "failed"]


def test_a_day_from_before_the_schedule_is_not_overwritten_either(clock, feed, deliver, transactional_db):
    job = feed(update=["amount"])
    clock("2026-06-03 02:30")
    launch(deployed(job, schedule=None), day=june(3), manifest_id="3", source=deliver(3, receipt(1, "3.00")))
    with pytest.raises(JobNotRestartable, match="comes after 2026-06-02"):
        launch(deployed(job), day=june(2), manifest_id="2", source=deliver(2, receipt(1, "2.00")))


def test_an_outage_is_no_missing_file_and_lets_no_later_day_go_first(tick, feed, deliver, monkeypatch):
    def state_of(path):
        if path.endswith("06-02.csv"):
            raise StorageUnavailable("The storage bank does not answer.")
        return usual(path)

    job, usual = feed(update=["amount"]), arrivals.state_of
    tick("2026-06-01 12:00")
    deliver(june(2), receipt(1, "2.00")), deliver(june(3), receipt(1, "3.00"))
    with monkeypatch.context() as patch:
        patch.setattr(arrivals, "state_of", state_of)
        assert tick("2026-06-03 12:00") == [] and tick("2026-06-03 12:15") == ["late"]
    assert "does not answer" in Alert.objects.get().message and not Action.objects.exists()
    tick("2026-06-03 12:16")
    assert states(job, 2, 3) == ["late", "done"]


def test_an_old_missing_day_does_not_silence_an_outage(tick, feed, monkeypatch):
    def state_of(path):
        raise StorageUnavailable("The storage bank does not answer.")

    feed(deadline=SIX)
    tick("2026-06-01 12:00"), tick("2026-06-02 12:00")
    monkeypatch.setattr(arrivals, "state_of", state_of)
    tick("2026-06-03 02:00"), tick("2026-06-03 05:00")
    assert alerts() == ["late"]
    tick("2026-06-03 06:00"), tick("2026-06-04 06:00")
    assert alerts() == ["late", "held up"] and "does not answer" in Alert.objects.latest("pk").message


def test_a_scheduler_that_goes_on_running_does_not_sleep_over_a_fresh_file(tick, clock, feed, csv_file, monkeypatch):
    job = feed(settle=3600)
    tick("2026-06-01 12:00"), clock("2026-06-02 02:00")
    path = csv_file(receipt(1), name="2026-06-02.csv")
    os.utime(path, (0, 2**32))  # so that only the time since it was first seen can count
    scheduler = Scheduler(processes=1)
    for later, state in [(0, "waiting"), (3000, "waiting"), (3700, "done")]:
        for module in (arrivals, due_slots):
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda later=later: later))
        scheduler._run_round()
        assert states(job, 2, 2) == [state]


def test_a_serial_job_does_not_overtake_the_files_that_it_has_passed_over(tick, feed, deliver, manage):
    job = feed(update=["amount"], catch_up=1)
    tick("2026-06-01 12:00")
    for day in (2, 3, 4):
        deliver(june(day), receipt(day))
    tick("2026-06-04 12:00")
    assert states(job, 2, 4) == ["passed over", "passed over", "waiting"] and alerts() == ["passed over"]
    manage("batch", "skip", "feed", "--from", "2026-06-02", "--reason", "Loaded elsewhere")
    manage("batch", "backfill", "feed", "--from", "2026-06-03")
    tick("2026-06-04 12:01")
    assert states(job, 2, 4) == ["skipped", "done", "done"]


@pytest.fixture
def updating_parent(tmp_path, only_own_jobs):
    """Gives its child, whose first run fails with nothing written."""
    writer = ModelWriter(Receipt, key="receipt_id", provenance="manifest_id", update=["amount"])
    child = file_job(TaskStep("check", Faulty()), ChunkStep("load", reader=CsvReader(Receipt), writer=writer))
    files = {"parameters": lambda day: {"source": tmp_path / f"{day}.csv"}}
    register(
        Job(
            "prices",
            identity={"day": forms.DateField(), "manifest_id": forms.CharField()},
            options=child.options,
            steps=[JobStep("import", child, parameters=forward("manifest_id", "source"))],
            schedule=Schedule("0 2 * * *", parameter="day", wait_for_failed=False, **files),
        )
    )
    return child


def test_a_later_days_child_that_was_restarted_alone_has_overtaken_it(tick, deliver, updating_parent):
    tick("2026-06-01 12:00"), deliver(june(3), receipt(1, "3.00")), tick("2026-06-03 12:00")
    assert launch(updating_parent, manifest_id="2026-06-03").status == "COMPLETED"
    deliver(june(2), receipt(1, "2.00")), tick("2026-06-03 13:00")
    assert Slot.objects.get(key="2026-06-02").state == "overtaken" and amounts() == {"R1": "3.00"}


def test_an_earlier_days_child_is_neither_restarted_nor_corrected_alone(tick, deliver, updating_parent):
    tick("2026-06-01 12:00")
    deliver(june(2), receipt(1, "2.00")), deliver(june(3), receipt(1, "3.00")), tick("2026-06-03 12:00")
    with pytest.raises(JobNotRestartable, match="comes after 2026-06-02"):
        launch(updating_parent, manifest_id="2026-06-02")
    with pytest.raises(JobNotRestartable, match="comes after 2026-06-02"):
        launch(updating_parent, manifest_id="B", source=deliver("b", receipt(1, "2.50")), corrects="2026-06-02")
    assert amounts() == {"R1": "3.00"}


def test_nor_through_another_parent(tick, deliver, updating_parent):
    tick("2026-06-01 12:00")
    monday = deliver(june(2), receipt(1, "2.00"))
    deliver(june(3), receipt(1, "3.00")), tick("2026-06-03 12:00")
    step = JobStep("import", updating_parent, parameters=forward("manifest_id", "source"))
    other = make_job(step, identity=updating_parent.identity, options=updating_parent.options)
    assert launch(other, manifest_id="2026-06-02", source=monday).error.type == "Overtaken"
    assert amounts() == {"R1": "3.00"}


def test_nor_if_the_later_day_runs_while_its_restart_is_being_checked(tick, deliver, updating_parent, monkeypatch):
    def run_the_next_day(*arguments):
        monkeypatch.setattr(given_files, "digests_of", usual)
        tick("2026-06-03 02:00")
        return usual(*arguments)

    usual = given_files.digests_of
    tick("2026-06-01 12:00")
    deliver(june(2), receipt(1, "2.00")), deliver(june(3), receipt(1, "3.00")), tick("2026-06-02 02:00")
    monkeypatch.setattr(given_files, "digests_of", run_the_next_day)
    with pytest.raises(JobNotRestartable, match="comes after 2026-06-02"):
        launch(updating_parent, manifest_id="2026-06-02")
    assert amounts() == {"R1": "3.00"}


def test_no_slot_begins_while_another_days_child_runs_alone(tick, clock, deliver, updating_parent):
    tick("2026-06-01 12:00"), deliver(june(2), receipt(1, "2.00")), tick("2026-06-02 12:00")
    admit_here(LaunchRequest.from_python(updating_parent, manifest_id="2026-06-02"), TESTER)
    deliver(june(3), receipt(1, "3.00"))
    assert tick("2026-06-03 02:00") == [] and "is running" in Slot.objects.get(key="2026-06-03").note


def test_a_file_is_taken_only_with_its_marker(tick, feed, deliver):
    job = feed(deadline=SIX, marker=".done")
    tick("2026-06-01 12:00")
    path = deliver(june(2), receipt(1))
    tick("2026-06-02 02:00")
    assert Slot.objects.get().note == f"{path}.done has not come."
    path.with_suffix(".csv.done").touch()
    tick("2026-06-02 02:01")
    assert states(job, 2, 2) == ["done"]


def test_a_file_that_is_still_growing_is_left_alone(tick, feed, csv_file, monkeypatch):
    job = feed(deadline=SIX)
    tick("2026-06-01 12:00")
    csv_file(receipt(1), name="2026-06-02.csv")
    grow = lambda launcher, seconds: csv_file(receipt(1), receipt(2), name="2026-06-02.csv")  # noqa: E731
    monkeypatch.setattr("batchadmin.scheduler.launcher.Launcher._sleep", grow)
    tick("2026-06-02 02:00")
    assert states(job, 2, 2) == ["waiting"] and "may still be being written" in Slot.objects.get().note


def test_a_refused_file_is_reported_once_and_tried_again_when_it_is_resent(tick, feed, deliver):
    job = feed(wait_for_failed=True)
    tick("2026-06-01 12:00")
    deliver(june(2), receipt(1)), deliver(june(3), receipt(1)), deliver(june(4), receipt(4))
    for minute in range(3):
        tick(f"2026-06-04 12:0{minute}")
    assert states(job, 2, 4) == ["done", "refused", "waiting"] and alerts() == ["not launched", "held up"]
    assert "the same bytes" in Action.objects.get(refused=True).outcome
    deliver(june(3), receipt(3), receipt(33))
    tick("2026-06-04 13:00")
    assert states(job, 2, 4) == ["done", "done", "done"]


def test_a_file_is_reported_late_even_while_its_slot_is_held_up(tick, feed, deliver):
    job = feed(TaskStep("then", Faulty()), deadline=SIX, wait_for_failed=True)
    tick("2026-06-01 12:00"), deliver(june(2), receipt(2)), tick("2026-06-02 02:00"), tick("2026-06-03 06:00")
    assert states(job, 2, 3) == ["failed", "missing"] and alerts() == ["failed", "held up", "late"]


def test_a_file_that_has_the_same_name_every_day_is_never_taken_for_an_earlier_days(tick, feed, deliver, manage):
    job = feed(parameters={"source": deliver("latest", receipt(4))})
    tick("2026-06-01 12:00"), tick("2026-06-04 12:00")
    assert states(job, 2, 4) == ["missing", "missing", "done"] and Receipt.objects.get().manifest_id == "2026-06-04"
    assert alerts() == ["not launched"] * 2
    assert "has the same file name" in manage("batch", "backfill", "feed", "--from", "2026-06-03")[1]


def test_nor_is_one_whose_name_comes_round_each_week(tick, feed, deliver, tmp_path):
    job = feed(parameters=lambda day: {"source": tmp_path / f"weekday-{day.isoweekday()}.csv"})
    tick("2026-06-01 12:00"), deliver("weekday-2", receipt(9)), tick("2026-06-09 12:00")
    assert states(job, 2, 2) == ["missing"] and Receipt.objects.get().manifest_id == "2026-06-09"


@pytest.mark.parametrize(("deadline", "expected"), [(SIX, ["missing", "done"]), (None, ["done", "done"])])
def test_a_job_without_a_manifest_has_that_rule_only_if_it_awaits_its_file(tick, deliver, deadline, expected):
    schedule = Schedule("0 2 * * *", parameter="day", parameters={"source": deliver("rates")}, deadline=deadline)
    fields = {"identity": {"day": forms.DateField()}, "options": {"source": SourceField()}}
    job = register(make_job(TaskStep("work", lambda run: None), schedule=schedule, **fields))
    tick("2026-06-01 12:00"), tick("2026-06-03 12:00")
    assert states(job, 2, 3) == expected


def test_a_file_is_not_looked_for_for_ever(tick, feed, deliver):
    job = feed(cron="0 2 2 6 *")
    tick("2026-06-01 12:00"), tick("2026-06-02 12:00"), tick("2026-07-04 12:00")
    deliver(june(2), receipt(1))
    assert tick("2026-07-05 12:00") == [] and states(job, 2, 2) == ["missing"]


def test_a_job_that_begins_with_a_task_may_fetch_its_own_file(tick, deliver, tmp_path):
    child = file_job(
        ChunkStep("load", reader=CsvReader(Receipt), writer=ModelWriter(Receipt, provenance="manifest_id"))
    )
    fetch = TaskStep("fetch", lambda run: deliver("today", receipt(1)) and None)
    register(
        Job(
            "fetching",
            identity={"day": forms.DateField(), "manifest_id": forms.CharField()},
            options={"source": SourceField()},
            steps=[fetch, JobStep("import", child, parameters=forward("manifest_id", "source"))],
            schedule=Schedule("0 2 * * *", parameter="day", parameters={"source": tmp_path / "today.csv"}),
        )
    )
    tick("2026-06-01 12:00"), tick("2026-06-02 12:00")
    assert Receipt.objects.get().manifest_id == "2026-06-02"


def test_a_correction_keeps_its_day(tick, feed, deliver):
    job = feed()
    tick("2026-06-01 12:00"), deliver(june(2), receipt(1, "1.00")), tick("2026-06-02 12:00")
    mended = {"source": deliver("mended", receipt(1, "2.00")), "corrects": "2026-06-02", "amend": True}
    with pytest.raises(CorrectionRefused, match="give it day 2026-06-02 too, and a new manifest_id"):
        launch(job, day=june(3), manifest_id="B", **mended)
    assert launch(job, day=june(2), manifest_id="B", **mended).status == "COMPLETED"
    assert states(job, 2, 3) == ["done", "upcoming"]


def test_the_day_can_be_the_manifests_id_but_then_no_correction_can_take_another(tick, feed, deliver):
    job = deployed(feed(), identity={"day": forms.DateField()}, manifest=FileManifest(id="day", source="source"))
    tick("2026-06-01 12:00"), deliver(june(2), receipt(1, "1.00")), tick("2026-06-02 12:00")
    assert Receipt.objects.get().manifest_id == "2026-06-02"
    with pytest.raises(CorrectionRefused, match="add an identifying parameter such as manifest_id"):
        launch(job, day=june(3), source=deliver("mended", receipt(1, "2.00")), corrects="2026-06-02")


def test_the_scheduler_never_passes_an_approval(tick, feed, deliver):
    job = feed(Approval("release"), retries=3, job={"serial": True}, wait_for_failed=False)
    tick("2026-06-01 12:00")
    deliver(june(2), receipt(2)), deliver(june(3), receipt(3))
    tick("2026-06-03 12:00"), tick("2026-06-03 12:10")
    assert states(job, 2, 3) == ["needs approval", "waiting"] and not Action.objects.filter(refused=True).exists()
