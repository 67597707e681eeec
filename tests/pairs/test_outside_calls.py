"""Outside calls together with mended rejects, undos, deploys, schedules and purges."""

from dataclasses import replace

import pytest

from batchadmin import (
    CorrectionRefused,
    ExternalStep,
    QuerySetReader,
    launch,
    register,
    undo,
)
from tests.mending import Spreadsheet
from tests.schedules.support import alerts, june, states
from tests.support import deployed, make_job, reader_of, receipt


@pytest.fixture
def paying(books):
    """Books whose job also pays each row of its manifest. `paid` has the code of each call."""

    def define(key=None):
        shop = books()
        shop.paid = []
        reader = QuerySetReader(lambda run: run.rows_of(shop.job, [run.params["manifest_id"]]))
        pay = ExternalStep("pay", reader=reader, key=key, call=lambda row, key, run: shop.paid.append(row.code))
        shop.job = deployed(shop.job, steps=[*shop.job.steps, pay], takes_mended_rejects=True)
        return shop

    return define


def test_mended_rejects_pay_nobody_twice(paying, maybe_purge, tmp_path):
    shop = paying()
    result = shop.load("M", "a,1", "b,bad", "c,bad", max_rejects=2)
    for name in ("M2", "M3"):
        maybe_purge(rejects=365)
        sheet = Spreadsheet.of(result.instance)
        mended = sheet.type(sheet.numbers[0], {"amount": "2"}).save(tmp_path / f"{name}.xlsx")
        assert launch(shop.job, manifest_id=name, source=mended, mends="M").status == "COMPLETED"
    assert shop.paid == ["a", "b", "c"]


def test_nor_does_a_correction_that_follows_an_undone_one(paying, maybe_purge):
    shop = paying(key=lambda row: row.code)
    shop.load("M", "a,1")
    second = shop.load("M2", "a,1", "b,1", corrects="M")
    assert undo(second.instance, reason="Too early.").status == "COMPLETED"
    maybe_purge()
    assert shop.load("M3", "a,1", "b,1", "c,1", corrects="M").status == "COMPLETED"
    assert shop.paid == ["a", "b", "c"]


def test_the_calls_for_an_undone_manifest_hold_up_no_other_correction_or_undo(paying):
    shop = paying()
    shop.load("Mon", "a,1", "b,1")
    tuesday = shop.load("Tue", "c,1")
    assert undo(tuesday.instance, reason="Wrong file.").status == "COMPLETED"
    with pytest.raises(CorrectionRefused, match="has made its call for row"):
        shop.load("Mon2", "a,1", corrects="Mon", amend=True, missing="remove")
    assert shop.load("Mon2", "a,1", "b,2", corrects="Mon", amend=True).status == "COMPLETED"
    assert shop.rows() == [("a", 1), ("b", 2)] and shop.paid == ["a", "b", "c"]


@pytest.mark.parametrize("change", ["none", "step renamed", "job renamed", "both renamed"])
def test_a_row_that_another_job_has_paid_is_not_removed_by_a_correction(books, maybe_purge, change):
    shop = books()
    shop.load("M", "a,1", "b,1")
    step = ExternalStep("pay", reader=QuerySetReader(shop.model.objects.all()), call=lambda row, key, run: None)
    payer = register(make_job(step))
    launch(payer)
    maybe_purge()
    if change == "step renamed":
        deployed(payer, steps=[replace(step, name="send")])
    if change == "job renamed":
        deployed(payer, name="payer")
    if change == "both renamed":
        deployed(payer, name="payer", steps=[replace(step, name="send")])
    with pytest.raises(CorrectionRefused, match="has made its call for row"):
        shop.load("M2", "a,1", corrects="M", amend=True, missing="remove")
    assert shop.rows("code") == ["a", "b"]


def test_the_scheduler_never_repeats_a_call_whose_outcome_is_unknown(tick, feed, deliver, purge):
    calls = []

    def call(number, key, run):
        calls.append(number)
        raise TimeoutError

    job = feed(ExternalStep("pay", reader=reader_of([1]), key=str, call=call), retries=3)
    tick("2026-06-01 12:00"), deliver(june(2), receipt(2)), tick("2026-06-02 12:00")
    tick("2026-06-02 12:10"), purge(), tick("2026-06-02 12:30")
    assert calls == [1] and states(job, 2, 2) == ["failed"]
    assert alerts() == ["failed", "not restarted"]
