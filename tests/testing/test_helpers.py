"""batchadmin.testing, used as a job's author would: inside the test's transaction."""

import itertools
from datetime import date

import pytest
from django.db import IntegrityError
from django.utils import timezone

from batchadmin import ChunkStep, GiveUp, JobStep, ModelWriter, Split, Stop, Sync, TaskStep
from batchadmin.testing import InjectedFault, assert_restartable, fail_at, run_job
from jobs.models import Payment, Receipt
from tests.sandbox.models import Entry, Sale, Specimen
from tests.support import HEADER, TEN, entries, make_job, reader_of, receipt, task, write_entries

pytestmark = pytest.mark.django_db


def load(reader=None, writer=write_entries, name="load", **arguments):
    return ChunkStep(name, reader=reader or reader_of(TEN), writer=writer, chunk_size=3, **arguments)


def test_a_failure_is_raised_with_its_own_traceback_even_from_a_child_in_a_split():
    def divide(number, run):
        return 1 // (number - 5)

    job = make_job(Split("both", [JobStep("child", make_job(load(processor=divide))), task("other")]))
    with pytest.raises(ZeroDivisionError) as raised:
        run_job(job)
    assert (raised.traceback[-1].name, len(entries())) == ("divide", 3)


@pytest.mark.parametrize(("place", "kept"), [({"record": 7}, 6), ({"record": 6}, 3), ({"chunk": 2}, 3), ({}, 0)])
def test_a_job_fails_where_it_is_told_to_and_then_restarts(place, kept):
    job = make_job(load(skip=Exception))
    with fail_at("load", **place), pytest.raises(InjectedFault):
        run_job(job, max_rejects=9)
    assert entries() == TEN[:kept]
    assert (run_job(job).steps[0].read, entries()) == (10 - kept, TEN)


def test_a_place_that_is_never_reached_fails_the_test():
    with pytest.raises(AssertionError, match="never got to"), fail_at("load", record=11):
        run_job(make_job(load()))


@pytest.mark.parametrize(
    "writer", [ModelWriter(Specimen), lambda items, run: write_entries([i["key"] for i in items], run)]
)
def test_a_reader_that_ignores_its_cursor_is_caught_even_behind_a_key(writer):
    job = make_job(load(lambda run, cursor: (({"key": number}, number) for number in TEN), writer))
    with pytest.raises(AssertionError, match=r"step load up to record 6, a restart differs"):
        assert_restartable(job)
    assert not Entry.objects.exists() and not Specimen.objects.exists()


def test_state_that_is_kept_outside_the_context_is_caught():
    state = {}

    def number_on(item, run):
        return next(state["numbers"])

    job = make_job(load(processor=number_on))
    state["numbers"] = itertools.count()
    with pytest.raises(AssertionError, match="Two clean runs differ"):
        assert_restartable(job)
    with pytest.raises(AssertionError, match=r"sandbox.Entry: 3 extra"):
        assert_restartable(job, reset=lambda: state.update(numbers=itertools.count()))
    assert assert_restartable(job, ignore=["sandbox.Entry.number"]) == 4


def test_state_that_a_new_process_would_lack_and_a_supplied_default_field_are_caught():
    days = {}

    def sell(number, run):
        return {"reference": str(number), "amount": 1, "booked": days.get("today", date(2000, 1, 1))}

    remember = TaskStep("remember", lambda run: days.update(today=date(2026, 1, 1)))
    job = make_job(remember, load(writer=ModelWriter(Sale), processor=sell))
    with pytest.raises(AssertionError, match=r"Sale\.booked"):
        assert_restartable(job, on_crash=days.clear)


def test_a_single_chunk_proves_nothing_and_a_dangling_reference_fails():
    with pytest.raises(AssertionError, match="committed only once"):
        assert_restartable(make_job(load()), {"chunk_size": 99})
    with pytest.raises(IntegrityError):
        run_job(make_job(TaskStep("sell", lambda run: Sale.objects.create(reference="a", amount=1, shop_id="no"))))
    Sale.objects.all().delete()


def test_an_outside_effect_is_caught_if_it_is_observed():
    sent = []
    with pytest.raises(AssertionError, match=r"observe\(\): 1 extra"):
        assert_restartable(
            make_job(TaskStep("mail", lambda run: sent.append(1))), observe=lambda: sent, reset=sent.clear
        )


def test_a_sound_job_passes_whatever_its_flow_and_its_automatic_values():
    sales = reader_of([{"reference": str(number), "amount": number} for number in TEN])
    job = make_job(
        task("approve", on={"*": Stop()}),
        Split("both", [load(sales, ModelWriter(Sale, key="reference"), "sales"), JobStep("child", make_job(load()))]),
        TaskStep("optional", lambda run: 1 / 0, on={"FAILED": GiveUp()}),
    )
    assert assert_restartable(job) == 11


def test_an_atomic_step_fails_whole_and_needs_no_second_chunk():
    job = make_job(load(atomic=True))
    assert assert_restartable(job, {"chunk_size": 99}) == 1
    with fail_at("load", record=7), pytest.raises(InjectedFault):
        run_job(job)
    assert entries() == []
    assert (run_job(job).steps[0].read, entries()) == (10, TEN)


class TestASyncThatLacksFourRows:
    @pytest.fixture(autouse=True)
    def stored(self):
        Specimen.objects.bulk_create(Specimen(key=number) for number in TEN)

    def job(self, *, atomic=False, **action):
        writer = ModelWriter(Specimen, update=["text"], sync=Sync(Specimen.objects.all(), max_missing=0.5, **action))
        return make_job(load(reader_of([{"key": key, "text": "new"} for key in TEN[:6]]), writer, atomic=atomic))

    @pytest.mark.parametrize(
        "action", [{"delete": True}, {"mark": {"flag": False}}, {"mark": {"moment": timezone.now}}]
    )
    @pytest.mark.parametrize(("atomic", "commits"), [(False, 6), (True, 1)])
    def test_it_is_restartable(self, action, atomic, commits):
        assert assert_restartable(self.job(atomic=atomic, **action)) == commits
        assert Specimen.objects.filter(text="", flag=None, moment=None).count() == 10

    def test_a_computed_mark_that_is_lost_is_caught(self):
        job = self.job(mark={"moment": timezone.now})
        with pytest.raises(AssertionError, match=r"sandbox.Specimen: 4 missing\n.*'moment': 'marked'"):
            assert_restartable(job, on_crash=self.unmark_once_loading_has_begun)

    def unmark_once_loading_has_begun(self):
        if Specimen.objects.filter(text="new").exists():
            Specimen.objects.update(moment=None)

    @pytest.mark.parametrize(("place", "left"), [({}, 10), ({"record": 1}, 6)])
    def test_it_can_fail_before_or_after_its_removals(self, place, left):
        job = self.job(delete=True)
        with fail_at("load", **place), pytest.raises(InjectedFault):
            run_job(job)
        assert list(Specimen.objects.values_list("text", flat=True)) == [""] * left
        run_job(job)
        assert list(Specimen.objects.values_list("text", flat=True)) == ["new"] * 6


class TestTheJobsInJobs:
    @pytest.fixture
    def parameters(self, csv_file):
        source = csv_file(*(receipt(number, "bad" if number == 4 else None) for number in range(1, 8)))
        return {"manifest_id": "A", "source": source, "chunk_size": 2, "max_rejects": 1}

    @pytest.mark.parametrize(("missing", "rows_after"), [("keep", 7), ("remove", 3)])
    def test_import_receipts_and_its_correction(self, parameters, csv_file, missing, rows_after):
        assert assert_restartable("import_receipts", parameters) == 6
        run_job("import_receipts", **parameters)
        csv_file(receipt(1, "9.00"), receipt(2), receipt(4))
        correction = parameters | {"manifest_id": "B", "corrects": "A", "amend": True, "missing": missing}
        assert assert_restartable("import_receipts", correction) == 8
        assert Receipt.objects.count() == 6
        run_job("import_receipts", **correction)
        assert Receipt.objects.count() == rows_after

    def test_import_payments_and_its_correction(self, parameters, csv_file):
        csv_file(*["Acme,1.00"] * 5, header="supplier,amount")
        assert assert_restartable("import_payments", parameters) == 3
        run_job("import_payments", **parameters)
        csv_file("Acme,1.00", "Acme,1.00", "Acme,2.00", header="supplier,amount")
        correction = parameters | {"manifest_id": "B", "corrects": "A", "amend": True}
        assert assert_restartable("import_payments", correction) == 6
        assert Payment.objects.count() == 5

    def test_close_day_with_export_receipts(self, parameters, tmp_path):
        assert assert_restartable("close_day", parameters | {"target": tmp_path / "out.csv"}) == 14
        assert [path.name for path in tmp_path.iterdir()] == ["input.csv"]

    def test_a_file_that_was_there_already_stays(self, parameters, tmp_path):
        run_job("import_receipts", **parameters)
        (target := tmp_path / "golden.csv").write_bytes(f"{HEADER}\r\n".encode())
        Receipt.objects.all().delete()
        assert assert_restartable("export_receipts", {"manifest_id": "A", "target": target}) and target.exists()


def test_the_crashes_of_a_job_that_restarts_correctly_are_not_logged(caplog):
    assert_restartable(make_job(load()))
    assert "Traceback" not in caplog.text
