"""A reader and writers that use only public names."""

from decimal import Decimal

import pytest
from django.db.models.signals import post_save

from batchadmin import (
    ChunkStep,
    CorrectionRefused,
    CsvReader,
    InvalidJobDefinition,
    JobNotRestartable,
    ManifestRows,
    ModelWriter,
    Reader,
    RecordConflict,
    StoredRow,
    Writer,
    WriteSession,
    launch,
)
from batchadmin.testing import assert_restartable, fail_at, run_job
from jobs.models import Payment
from tests.sandbox.models import Entry
from tests.support import Faulty, counts, deployed, entries, file_job, make_job, reader_of, write_entries

pytestmark = pytest.mark.django_db(transaction=True)


class Numbers(Reader):
    def __init__(self, order="ascending"):
        self.order = order

    def definition(self, run):
        return {"order": self.order}

    def read(self, run, cursor):
        numbers = sorted(range(1, 7), reverse=self.order != "ascending")
        for position in range(cursor or 0, len(numbers)):
            yield numbers[position], position + 1


class SupplierRows(ManifestRows):
    """A supplier has one row, whichever manifest wrote it."""

    def pages(self, manifest_ids):
        yield self.stored(Payment.objects.filter(manifest_id__in=manifest_ids))

    def remove(self, keys):
        rows = Payment.objects.filter(supplier__in=keys)
        removed = self.stored(rows)
        rows.delete()
        return removed

    def stored(self, rows):
        return [StoredRow(row.supplier, {"amount": row.amount}) for row in rows]


class UnkeyedRows(SupplierRows):
    has_natural_key = False


class Suppliers(Writer):
    manifest_rows = SupplierRows()

    def open(self, run, start):
        return SupplierSession(run.manifest.id, start)


class SuppliersReplacedWhole(Suppliers):
    manifest_rows = UnkeyedRows()


class SupplierSession(WriteSession):
    def __init__(self, manifest_id, start):
        self.manifest_id, self.start = manifest_id, start

    def write(self, items, outcomes):
        outcomes.keyed(range(len(items)), [item["supplier"] for item in items])
        for position, item in enumerate(items):
            row = Payment.objects.filter(supplier=item["supplier"]).first()
            if row is None:
                Payment.objects.create(**item, manifest_id=self.manifest_id, record=ord(item["supplier"]))
            elif row.amount == item["amount"]:
                outcomes.present(position)
            elif row.manifest_id in self.start.amendable and not outcomes.repeats_key(position):
                outcomes.amended(position, {"amount": row.amount}, {"amount": item["amount"]})
                Payment.objects.filter(pk=row.pk).update(amount=item["amount"], manifest_id=self.manifest_id)
            else:
                outcomes.rejected(position, "It has another amount already.")


def payments(writer, **arguments):
    reader = CsvReader(Payment, fields=["supplier", "amount"])
    return file_job(ChunkStep("load", reader=reader, writer=writer, chunk_size=2, **arguments))


@pytest.fixture
def source(csv_file):
    return lambda *lines: csv_file(*lines, header="supplier,amount")


def amounts():
    return dict(Payment.objects.values_list("supplier", "amount"))


def test_a_readers_definition_guards_its_cursor():
    job = make_job(ChunkStep("load", reader=Numbers(), writer=write_entries, chunk_size=2))
    with fail_at("load", chunk=2):
        launch(job)
    reversed_step = ChunkStep("load", reader=Numbers("descending"), writer=write_entries)
    with pytest.raises(JobNotRestartable, match="the reader's order has changed from ascending to descending"):
        launch(deployed(job, steps=[reversed_step]))
    assert (launch(deployed(job)).status, entries()) == ("COMPLETED", [1, 2, 3, 4, 5, 6])


def test_a_writer_reports_each_outcome_and_survives_a_crash_at_each_commit(source):
    job, parameters = payments(Suppliers()), {"source": source("a,1", "b,2", "a,1", "b,3", "c,4"), "max_rejects": 1}
    assert assert_restartable(job, parameters) == 3
    assert counts(launch(job, **parameters).steps[0]) == (5, 3, 1, 0, 1)


@pytest.mark.parametrize(("answer", "kept", "listed_as"), [("keep", {"c": 3}, "missing"), ("remove", {}, "removed")])
def test_a_writer_that_opts_in_is_previewed_and_corrected(source, manage, answer, kept, listed_as):
    job = payments(Suppliers())
    launch(job, source=source("a,1", "b,2", "c,3"))
    correction = ["runjob", job.name, "manifest_id=N", f"source={source('a,1', 'b,9', 'd,4')}", "--corrects", "M"]

    (plan,) = manage(*correction, "--plan", "--json")[1]["correction"]
    assert [plan[each] for each in ("added", "changed", "unchanged", "missing")] == [1, 1, 1, 1]
    assert manage(*correction, "--json")[1]["error"]["type"] == "RecordConflict"
    assert amounts() == {"a": 1, "b": 2, "c": 3}

    instance = manage(*correction, "--amend", "--missing", answer, "--json")[1]["instance"]
    assert amounts() == {"a": 1, "b": 9, "d": 4, **kept}
    changes = manage("batch", "report", instance, "--csv", "changes")[1]
    assert ("amended" in changes, listed_as in changes) == (True, True)
    assert manage("batch", "report", instance)[0] == 0


def test_without_a_natural_key_its_earlier_rows_are_removed_first(source):
    job = payments(SuppliersReplacedWhole())
    launch(job, source=source("a,1", "b,2", "c,3"))
    correction = {"manifest_id": "N", "corrects": "M", "source": source("d,5")}
    with pytest.raises(RecordConflict, match="would remove 3 committed rows"):
        launch(job, **correction)
    with fail_at("load", record=1):
        launch(job, amend=True, **correction)
    assert amounts() == {}
    launch(job, manifest_id="N")
    assert amounts() == {"d": Decimal(5)}


def test_a_writer_that_does_not_opt_in_takes_no_correction(source):
    class Plain(Suppliers):
        manifest_rows = None

    job = payments(Plain())
    launch(job, source=source("a,1"))
    with pytest.raises(CorrectionRefused):
        launch(job, manifest_id="N", corrects="M", source=source("a,2"))


def test_a_session_resumes_from_its_saved_state_which_has_nothing_that_was_undone():
    published, publish = [], Faulty()

    class Summing(Writer):
        def open(self, run, start):
            return Sum(start.state or 0)

    class Sum(WriteSession):
        def __init__(self, total):
            self.total = total

        def write(self, items, outcomes):
            outcomes.hold(sum(items))
            if 4 in items:
                raise ValueError

        def save(self, held, *, is_last):
            self.total += sum(held)
            return self.total

        def finish(self):
            publish()
            published.append(self.total)

    job = make_job(ChunkStep("sum", reader=Numbers(), writer=Summing(), chunk_size=2, skip=ValueError))
    with fail_at("sum", chunk=3):
        assert launch(job, max_rejects=1).status == "FAILED"
    assert [launch(job).status for _ in range(2)] == ["FAILED", "COMPLETED"]
    assert published == [17]


def writer_that(**methods):
    session = type("Session", (WriteSession,), methods)
    return type("Own", (Writer,), {"open": lambda self, run, start: session()})()


def numbers_into(writer, numbers=(9, 1, 2), **arguments):
    return make_job(ChunkStep("load", reader=reader_of(numbers), writer=writer, **arguments))


def test_positions_cannot_shift_and_a_reject_is_not_held():
    saved = []

    def write(self, items, outcomes):
        assert isinstance(items, tuple)
        outcomes.hold(list(items))
        if 9 in items:
            outcomes.rejected(items.index(9), "Too high.")

    writer = writer_that(write=write, save=lambda self, held, is_last: saved.extend(held))
    assert (counts(launch(numbers_into(writer), max_rejects=5).steps[0]), saved) == ((3, 2, 0, 0, 1), [[1, 2]])


@pytest.mark.parametrize("chunk_size", [1, 2])
def test_a_key_that_a_correction_repeats_amends_nothing_at_any_chunk_size(source, chunk_size):
    job = payments(Suppliers())
    launch(job, source=source("a,1"))
    options = {"source": source("a,1", "a,9"), "chunk_size": chunk_size, "max_rejects": 1}
    assert launch(job, manifest_id="N", corrects="M", amend=True, **options).steps[0].rejected == 1
    assert amounts() == {"a": 1}


def test_partitions_that_give_one_key_two_values_fail(source):
    with pytest.raises(RecordConflict, match="give the key 'a' with different content"):
        run_job(payments(Suppliers(), partitions=2), source=source("a,1", "a,2"), max_rejects=1)


def test_a_correction_leaves_rows_that_could_be_another_jobs(source):
    reader = CsvReader(Payment, fields=["supplier", "amount"], record_number="record")
    other = file_job(ChunkStep("load", reader=reader, writer=ModelWriter(Payment, provenance="manifest_id")))
    job = payments(SuppliersReplacedWhole())
    launch(other, source=source("x,1"))
    launch(job, source=source("a,1"))
    with pytest.raises(CorrectionRefused, match=other.name):
        launch(job, manifest_id="N", corrects="M", amend=True, source=source("a,2"))


def test_a_preview_saves_nothing_through_a_writer_that_the_jobs_code_calls(source, manage, request):
    audit, saved = ModelWriter(Entry, save=True), []

    def note(**details):
        saved.append(details["instance"].number)

    post_save.connect(note, sender=Entry)
    request.addfinalizer(lambda: post_save.disconnect(note, sender=Entry))
    job = payments(Suppliers(), processor=lambda item, run: audit([{"number": 1}], run) or item)
    launch(job, source=source("a,1"))
    assert manage("runjob", job.name, "manifest_id=N", f"source={source('a,2')}", "--corrects", "M", "--plan")[0] == 0
    assert saved == [1]


def test_mistakes_in_a_writer_fail_its_step_rather_than_lose_records():
    async def write_later(self, items, outcomes):
        pass

    def do_nothing(self, items, outcomes):
        pass

    forgets_keys = writer_that(write=do_nothing)
    type(forgets_keys).has_natural_key = True
    for writer, message in [
        (writer_that(write=write_later), "without yield or async"),
        (writer_that(write=do_nothing, save=lambda self, held, is_last: {1: 2}), "plain JSON"),
        (forgets_keys, "must call keyed()"),
    ]:
        assert message in launch(numbers_into(writer)).error.message
    with pytest.raises(InvalidJobDefinition, match=r"Suppliers\(\), not its class"):
        numbers_into(Suppliers)


def test_a_state_that_the_session_changes_later_stays_as_it_was_saved():
    state, resumed_from = {"chunks": 0}, []

    class Counting(Writer):
        def open(self, run, start):
            resumed_from.append(start.state)
            return Count()

    class Count(WriteSession):
        def write(self, items, outcomes):
            state["chunks"] += 1

        def save(self, held, *, is_last):
            return state if state["chunks"] == 1 else None

        def finish(self):
            pass

    job = numbers_into(Counting(), chunk_size=1)
    with fail_at("load", chunk=3):
        launch(job)
    assert (launch(job).status, resumed_from) == ("COMPLETED", [None, {"chunks": 1}])
