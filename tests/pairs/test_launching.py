"""The ways to launch a job, together with schedules, mended rejects, syncs and purges."""

from django.db import transaction

from batchadmin import Sync, enqueue, launch, undo
from batchadmin.models import InstanceSummary
from batchadmin.operations import enqueuing
from jobs.models import Receipt
from tests.mending import Spreadsheet
from tests.schedules.support import june, states
from tests.support import deployed, receipt


def test_an_enqueued_day_takes_its_slot_only_if_its_transaction_commits(tick, feed, deliver, manage, monkeypatch):
    queued = []
    monkeypatch.setattr(enqueuing, "start_worker", queued.append)
    job = feed()
    tick("2026-06-01 12:00"), deliver(june(2), receipt(2)), deliver(june(3), receipt(3))
    with transaction.atomic():
        enqueue(job, day=june(2), manifest_id="lost", source=deliver("lost", receipt(22)))
        transaction.set_rollback(True)
    with transaction.atomic():
        enqueue(job, day=june(3), manifest_id="early", source=deliver("early", receipt(33)))
    manage("batchworker", *queued)
    tick("2026-06-03 12:00")
    assert sorted(Receipt.objects.values_list("receipt_id", flat=True)) == ["R2", "R33"]


def test_undoing_a_days_mended_rejects_leaves_the_day_done(tick, feed, deliver, tmp_path):
    job = feed(parameters=lambda day: {"source": tmp_path / f"{day}.csv", "max_rejects": 1})
    tick("2026-06-01 12:00"), deliver(june(2), receipt(1), receipt(2, "1.005")), tick("2026-06-02 12:00")
    sheet = Spreadsheet.of(InstanceSummary.objects.get().pk).type(2, {"amount": "1.00"})
    mend = launch(job, day=june(2), manifest_id="mended", source=sheet.save(tmp_path / "m.xlsx"), mends="2026-06-02")
    assert Receipt.objects.count() == 2
    undo(mend.instance, reason="A slip."), tick("2026-06-02 13:00")
    assert states(job, 2, 2) == ["done"] and Receipt.objects.get().receipt_id == "R1"


def test_a_drop_folder_syncs_nothing_past_a_file_that_is_too_short(books, manage, tmp_path):
    shop = books(writer=lambda model: {"update": ["amount"], "sync": Sync(model.objects.all(), delete=True)})
    deployed(shop.job, serial=True)
    shop.file("day1", "a,1", "b,1"), shop.file("day2", "a,2"), shop.file("day3", "a,3", "b,3")
    assert manage("runjob", shop.job.name, "--each", tmp_path / "day*.csv", "--settle=0")[0] == 4
    assert shop.rows() == [("a", 1), ("b", 1)]


def test_nor_does_it_sync_an_old_file_over_a_newer_one(books, manage, purge, tmp_path):
    shop = books(writer=lambda model: {"update": ["amount"], "sync": Sync(model.objects.all(), delete=True)})
    deployed(shop.job, serial=True)
    shop.file("day2", "a,2")
    manage("runjob", shop.job.name, "--each", tmp_path / "day*.csv", "--settle=0")
    purge()
    shop.file("day1", "a,1")
    assert manage("runjob", shop.job.name, "--each", tmp_path / "day*.csv", "--settle=0")[0] == 4
    assert shop.rows() == [("a", 2)]
