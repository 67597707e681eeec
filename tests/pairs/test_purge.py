"""A purge may get an operation refused, but never lets one through that would have been wrong before it."""

from dataclasses import replace

import pytest

from batchadmin import (
    Refusal,
    Sync,
    launch,
    undo,
)
from batchadmin.models import InstanceSummary
from batchadmin.testing import fail_at
from jobs.models import Receipt
from tests.mending import Spreadsheet
from tests.schedules.support import june, states
from tests.support import deployed, receipt


@pytest.fixture(params=["marking", "deleting"])
def catalogue(request, books):
    """A purge keeps the steps of a writer that has a provenance, so the marking one has none."""
    is_marking = request.param == "marking"
    what = {"mark": {"active": False}} if is_marking else {"delete": True}
    return books(
        provenance=not is_marking,
        writer=lambda model: {"update": ["amount"], "sync": Sync(model.objects.all(), max_missing=1, **what)},
    )


def test_a_failed_night_is_not_restarted_over_a_later_sync(catalogue, maybe_purge):
    with fail_at("load", record=3):
        catalogue.load("Mon", "a,1", "b,1", "c,1", "d,1")
    catalogue.load("Tue", "a,2", "b,2", "c,2")
    tuesday = catalogue.everything()
    maybe_purge()
    with pytest.raises(Refusal, match="have since been synced"):
        launch(catalogue.job, manifest_id="Mon")
    assert catalogue.everything() == tuesday


def test_an_old_night_is_not_corrected_over_a_later_sync(catalogue, maybe_purge):
    catalogue.load("Mon", "a,1", "b,1")
    catalogue.load("Tue", "a,1", "c,2")
    tuesday = catalogue.everything()
    maybe_purge()
    with pytest.raises(Refusal, match="have since been synced"):
        catalogue.load("Mon2", "a,1", "b,1", "e,1", corrects="Mon", missing="keep")
    assert catalogue.everything() == tuesday


def test_rejects_that_outlive_the_history_are_not_mended_over_a_later_sync(catalogue, maybe_purge, tmp_path):
    monday = catalogue.load("Mon", "a,1", "b,bad", max_rejects=1)
    mended = Spreadsheet.of(monday.instance).type(2, {"amount": "1"}).save(tmp_path / "mended.xlsx")
    catalogue.load("Tue", "c,2")
    tuesday = catalogue.everything()
    maybe_purge(rejects=365)
    with pytest.raises(Refusal, match="have since been synced"):
        launch(catalogue.job, manifest_id="Mon2", source=mended, mends="Mon")
    assert catalogue.everything() == tuesday


def test_an_old_night_is_not_corrected_over_a_later_sync_whose_step_was_renamed(catalogue):
    catalogue.load("Mon", "a,1", "b,1")
    catalogue.load("Tue", "a,2", "c,2")
    tuesday = catalogue.everything()
    catalogue.job = deployed(catalogue.job, steps=[replace(catalogue.job.steps[0], name="sync")])
    with pytest.raises(Refusal, match="have since been synced"):
        catalogue.load("Mon2", "a,1", "b,1", "e,1", corrects="Mon", missing="keep")
    assert catalogue.everything() == tuesday


def test_a_late_day_does_not_overwrite_a_purged_one(tick, clock, feed, deliver, purge):
    job = feed(update=["amount"])
    tick("2026-06-01 12:00"), deliver(june(3), receipt(1, "3.00")), tick("2026-06-03 12:00"), clock("2026-06-03 13:00")
    purge()
    deliver(june(2), receipt(1, "2.00")), tick("2026-06-03 14:00")
    assert states(job, 2, 3) == ["overtaken", "done"] and Receipt.objects.get().amount == 3


def test_a_drop_folder_loads_nothing_again_after_a_purge(books, manage, purge, tmp_path):
    shop = books(keyed=False)

    def look():
        return manage("runjob", shop.job.name, "max_rejects=1", "--each", tmp_path / "day*.csv", "--settle=0")

    shop.file("day1", "a,1", "b,bad"), shop.file("day2", "c,1"), shop.file("day3", "d,1")
    look()
    first, second, _ = InstanceSummary.objects.order_by("pk").values_list("pk", flat=True)
    mended = Spreadsheet.of(first).type(2, {"amount": "1"}).save(tmp_path / "mended.xlsx")
    launch(shop.job, manifest_id="mended", source=mended, mends="day1.csv")
    undo(second, reason="Wrong file.")
    shop.load("resent", "d,2", corrects="day3.csv", amend=True)
    assert look()[0] == 0
    purge()
    assert look()[0] == 0 and shop.rows() == [("a", 1), ("b", 1), ("d", 2)]
