"""Partitions together with undos, exports, approvals and purges."""

import pytest

from batchadmin import (
    Approval,
    TaskStep,
    UndoRefused,
    launch,
    undo,
)
from batchadmin.testing import fail_at
from tests.approvals.support import asked
from tests.sandbox.models import Entry
from tests.support import deployed, entries, make_job


def test_a_half_done_partitioned_load_is_undone_exactly(books):
    shop = books(partitions=3, writer=lambda model: {"update": ["amount"]})
    shop.load("Mon", "a,1", "c,1", "h,1")
    monday = shop.everything()
    with fail_at("load", chunk=2):
        failed = shop.load("Tue", *(f"{code},2" for code in "abcdefghi"))
    assert failed.status == "FAILED" and ("i", 2) in shop.rows() and ("c", 1) in shop.rows()
    assert undo(failed.instance, reason="Wrong file.").status == "COMPLETED"
    assert shop.everything() == monday


def test_an_edit_to_a_partitions_row_refuses_the_undo(books):
    shop = books(partitions=3, keyed=False)
    result = shop.load("M", *(f"{code},2" for code in "abcdef"))
    shop.edit("f", amount=9)
    with pytest.raises(UndoRefused, match="edit"):
        undo(result.instance, reason="Wrong file.")
    shop.edit("f", amount=2)
    assert undo(result.instance, reason="Wrong file.").status == "COMPLETED" and shop.rows() == []


def test_so_does_a_write_elsewhere_in_its_last_partition(books, maybe_purge):
    def note_the_last(row, run):
        if row["code"] == "f":
            Entry.objects.create(number=1)
        return row

    shop = books(partitions=3, processor=note_the_last)
    result = shop.load("M", *(f"{code},2" for code in "abcdef"))
    maybe_purge()
    with pytest.raises(UndoRefused, match="wrote elsewhere"):
        undo(result.instance, reason="Wrong file.", accept_unchecked=True)
    assert len(shop.rows()) == 6 and entries() == [1]


def test_rows_that_a_partition_found_present_stay_its_own(books, maybe_purge):
    shop = books(partitions=3)
    monday = shop.load("Mon", "e,1", "z,1")
    shop.load("Tue", *(f"{code},1" for code in "abcdef"))
    maybe_purge()
    seen = []
    launch(make_job(TaskStep("export", lambda run: seen.extend(run.rows_of(shop.job, ["Tue"])))))
    assert sorted(row.code for row in seen) == list("abcdef")
    with pytest.raises(UndoRefused, match="also brought"):
        undo(monday.instance, reason="Wrong file.", accept_unchecked=True)


def test_an_approver_sees_the_total_of_all_partitions(books):
    shop = books(partitions=3)
    shop.job = deployed(shop.job, steps=[*shop.job.steps, Approval("release")])
    with fail_at("load", chunk=2):
        shop.load("M", *(f"{code},{n}" for n, code in enumerate("abcdefghi")), "j,bad", max_rejects=1)
    totals = asked(launch(shop.job, manifest_id="M")).figures.totals
    assert [value for _, value in totals] == ["10", "1", "9", "36.00"]
