import pytest

from batchadmin import ChunkStep, CsvReader, ModelWriter, Schedule, TaskStep, operations, register
from batchadmin.models import Action, Alert, InstanceSummary, ScheduleState
from batchadmin.repository import leases
from batchadmin.scheduler.loop import Scheduler
from batchadmin.scheduler.workers import Workers
from jobs.models import Receipt
from tests.schedules.support import alerts
from tests.support import TESTER, Faulty, file_job, receipt


@pytest.fixture
def folder_job(tick, tmp_path):
    def define(*later_steps, update=(), each=tmp_path / "*.csv", **schedule):
        writer = ModelWriter(Receipt, key="receipt_id", provenance="manifest_id", update=update)
        load = ChunkStep("load", reader=CsvReader(Receipt), writer=writer)
        register(file_job(load, *later_steps, schedule=Schedule("0 * * * *", each=str(each), **schedule)))
        tick("2026-06-01 11:30")

    return define


def statuses():
    return dict(InstanceSummary.objects.order_by("pk").values_list("label", "status"))


def test_each_slot_launches_the_files_that_are_new(tick, folder_job, deliver):
    folder_job(parameters={"max_rejects": 1})
    deliver(10, receipt(10)), deliver(9, receipt(9), receipt(99, "1.005"))
    assert tick("2026-06-01 11:59") == []
    assert tick("2026-06-01 12:00") == ["launched", "launched"]
    deliver(11, receipt(11))
    assert tick("2026-06-01 12:30") == [] and tick("2026-06-03 12:30") == ["launched"]
    assert list(statuses().items()) == [("9.csv", "COMPLETED"), ("10.csv", "COMPLETED"), ("11.csv", "COMPLETED")]


def test_a_file_that_needs_a_person_is_reported_once_and_a_failure_is_not_repeated(tick, folder_job, deliver):
    folder_job(TaskStep("then", Faulty()))
    deliver("a", receipt(1)), deliver("c", receipt(3))
    copy = deliver("b", receipt(1))
    for hour in (12, 13, 14):
        tick(f"2026-06-01 {hour}:00")
    assert statuses() == {"a.csv": "FAILED", "c.csv": "COMPLETED"} and alerts() == ["failed", "not launched"]
    assert Action.objects.filter(refused=True).count() == 1 and "b.csv" in ScheduleState.objects.get().problem
    copy.unlink()
    tick("2026-06-01 15:00")
    assert ScheduleState.objects.get().problem == ""


def test_the_files_of_a_job_that_updates_rows_wait_for_one_that_failed(tick, folder_job, deliver):
    folder_job(TaskStep("then", Faulty()), update=["amount"])
    failing, _ = deliver("a", receipt(1, "1.00")), deliver("b", receipt(1, "2.00"))
    tick("2026-06-01 12:00")
    failing.unlink()
    tick("2026-06-01 13:00")
    assert statuses() == {"a.csv": "FAILED"} and alerts() == ["failed", "held up"]
    operations.abandon(InstanceSummary.objects.get().pk, "Not needed", TESTER)
    tick("2026-06-01 14:00")
    assert str(Receipt.objects.get().amount) == "2.00"


def test_and_for_one_whose_marker_never_comes_but_not_in_silence(tick, folder_job, deliver, tmp_path):
    folder_job(update=["amount"], marker=".done")
    deliver("a", receipt(1)), deliver("b", receipt(2))
    (tmp_path / "b.csv.done").touch()
    tick("2026-06-01 12:00"), tick("2026-06-01 13:00")
    assert (
        statuses() == {}
        and alerts() == ["held up"]
        and "a.csv, which comes before" in ScheduleState.objects.get().problem
    )


@pytest.mark.parametrize("cause", ["has been running for over an hour", "as many jobs as it may"])
def test_a_file_does_not_wait_in_silence_for_a_run_or_for_room(folder_job, clock, deliver, monkeypatch, cause):
    folder_job(update=["amount"])
    deliver("a", receipt(1)), deliver("b", receipt(2))
    monkeypatch.setattr(Workers, "start", lambda workers, execution_id: leases.mark_queued(execution_id))
    monkeypatch.setattr(Workers, "has_room", "running" in cause)
    scheduler = Scheduler(processes=1)
    for at in ("12:00", "13:01", "14:00"):
        clock(f"2026-06-01 {at}")
        scheduler._run_round()
    assert cause in Alert.objects.get().message


def test_a_folder_that_is_not_mounted_is_reported_and_looked_into_once_it_is(tick, folder_job, deliver, tmp_path):
    folder_job(each=tmp_path / "in" / "*.csv")
    assert tick("2026-06-01 12:00") == ["problem"] and "There is no folder" in ScheduleState.objects.get().problem
    (tmp_path / "in").mkdir()
    deliver("in/a", receipt(1))
    assert tick("2026-06-01 12:01") == ["launched"]
