"""A step that commits whole or not at all."""

import signal
import threading
from contextlib import contextmanager

import pytest
from django.db import connection, transaction
from django.db.models.functions import Now

from batchadmin import (
    ChunkStep,
    CsvWriter,
    ExternalStep,
    InvalidJobDefinition,
    ModelWriter,
    Retry,
    Split,
    Writer,
    WriteSession,
    db,
    launch,
    operations,
    signals,
)
from batchadmin.engine.leases import recovery
from batchadmin.models import InstanceSummary, Lease, Reject
from batchadmin.repository import instances, leases
from batchadmin.repository.models import Checkpoint
from batchadmin.testing import assert_restartable
from tests import host_database
from tests.host_database import elsewhere
from tests.sandbox.models import Archived, Entry, Numbered, Sale
from tests.support import TEN, TESTER, counts, entries, fails_at, make_job, reader_of, wait_for, write_entries

pytestmark = pytest.mark.django_db(transaction=True)

host = host_database.host


def atomic_step(writer=write_entries, name="load", items=TEN, **arguments):
    return ChunkStep(name, reader=reader_of(items), writer=writer, chunk_size=3, atomic=True, **arguments)


@contextmanager
def announcements():
    """Each position, with the rows that another connection could see by then."""
    sent = []

    def note(position, **arguments):
        sent.append((position, elsewhere(Entry.objects.count)))

    signals.chunk_committed.connect(note)
    yield sent
    signals.chunk_committed.disconnect(note)


def test_another_connection_sees_all_or_nothing():
    seen = []

    def write(numbers, run):
        write_entries(numbers, run)
        seen.append(elsewhere(Entry.objects.count))
        transaction.on_commit(lambda: seen.append(elsewhere(Entry.objects.count)))

    with announcements() as sent:
        result = launch(make_job(atomic_step(write)))
    assert (result.status, seen, sent) == ("COMPLETED", [0] * 4 + [10] * 4, [(10, 10)])


def test_counts_rejects_contexts_and_the_exit_code_commit_with_it():
    def process(number, run):
        run.job_context["total"] = run.job_context.get("total", 0) + number
        run.exit_code = "SEEN"
        Entry.objects.create(number=number)
        if number == 4:
            run.reject(number, "four")
        return None if number == 5 else {"number": number}

    Numbered.objects.create(number=9)
    result = launch(make_job(atomic_step(ModelWriter(Numbered, key="number"), processor=process)), max_rejects=1)
    step = result.steps[0]
    assert (counts(step), step.exit_code, Reject.objects.get().record) == ((10, 7, 1, 1, 1), "SEEN", 4)
    assert instances.job_context(result.execution).decode() == {"total": 51}
    assert entries() == [1, 2, 3, 5, 6, 7, 8, 10]
    assert Checkpoint.objects.values_list("position", "wrote_elsewhere").get() == (10, True)


def test_a_failure_leaves_nothing_and_a_restart_begins_from_zero():
    job = make_job(atomic_step(fails_at(8)))
    with announcements() as sent:
        failed = launch(job)
    assert (failed.status, failed.steps[0].read, entries(), sent) == ("FAILED", 0, [], [])
    assert (launch(job).steps[0].read, entries()) == (10, TEN)


@pytest.mark.parametrize(("failures", "status", "stored"), [(2, "COMPLETED", TEN), (3, "FAILED", [])])
def test_tries_are_counted_for_the_whole_step(failures, status, stored):
    def count(number, run):
        run.job_context["count"] = run.job_context.get("count", 0) + 1
        return number

    step = atomic_step(fails_at(8, failures), processor=count, retry=Retry(RuntimeError, tries=3, delay=0))
    result = launch(make_job(step))
    assert (result.status, entries()) == (status, stored)
    assert instances.job_context(result.execution).decode().get("count", 0) == len(stored)


def test_it_passes_the_restart_test():
    assert assert_restartable(make_job(atomic_step())) == 1


def test_an_empty_input_completes():
    assert launch(make_job(atomic_step(items=[]))).steps[0].status == "COMPLETED"


def test_statements_that_cost_more_with_each_chunk_are_not_sent_for_each():
    def costly_statements(items):
        sent = []

        def note(execute, sql, *arguments):
            sent.append(sql)
            return execute(sql, *arguments)

        with connection.execute_wrapper(note):
            launch(make_job(atomic_step(items=items)), max_rejects=1)
        return [sql for sql in sent if sql.startswith(("UPDATE", "PRAGMA foreign_key_check"))]

    assert len(costly_statements(range(60))) == len(costly_statements(range(6)))


def test_a_broken_foreign_key_leaves_nothing():
    def write(numbers, run):
        write_entries(numbers, run)
        if 5 in numbers:
            Sale.objects.create(reference="A", amount=1, shop_id="gone")

    result = launch(make_job(atomic_step(write)))
    assert (result.error.type, entries()) == ("IntegrityError", [])


class TestRefusals:
    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ({"partitions": ["a", "b"]}, "each partition commits"),
            ({"partitions": lambda run: None}, "each partition commits"),
            ({"pause": 1}, "keep its locks"),
            ({"throttle": lambda run: 0}, "keep its locks"),
            ({"writer": CsvWriter(["number"])}, "what CsvWriter writes"),
            ({"writer": Writer()}, "writes_only_to_database"),
        ],
    )
    def test_what_cannot_share_one_transaction(self, arguments, message):
        with pytest.raises(InvalidJobDefinition, match=message):
            atomic_step(**arguments)

    def test_outside_calls(self):
        with pytest.raises(InvalidJobDefinition, match="calls cannot be rolled back"):
            ExternalStep("call", reader=reader_of(TEN), key=str, call=lambda item, key, run: None, atomic=True)

    def test_another_database(self):
        with pytest.raises(InvalidJobDefinition, match="atomic, but it writes to the database 'other'"):
            launch(make_job(atomic_step(ModelWriter(Archived, key="number"))))

    def test_an_own_writer_that_promises_is_accepted(self):
        class Own(Writer, WriteSession):
            writes_only_to_database = True

            def open(self, run, start):
                return self

            def write(self, items, outcomes):
                write_entries(items, None)

            def finish(self):
                write_entries([11], None)

        assert (launch(make_job(atomic_step(Own()))).steps[0].status, entries()) == ("COMPLETED", [*TEN, 11])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_nothing(number, spawn, gate, held_at):
    worker = held_at("write-5", job="atomic_count")
    worker.send_signal(number)
    gate.open()
    worker.wait()
    assert entries() == []
    code, result = spawn("runjob", "atomic_count", gate.parameter).outcome()
    assert (code, result["steps"][0]["read"], entries()) == (0, 10, TEN)


def test_a_step_that_outlasts_its_lease_is_not_recovered(short_lease, gate, held_at):
    worker = held_at("write-5", job="atomic_count")
    first_expiry = Lease.objects.get().expires_at
    wait_for(lambda: Lease.objects.annotate(now=Now()).get().now > first_expiry)
    assert recovery.recover_if_lost(InstanceSummary.objects.get(), TESTER) == []
    gate.open()
    assert (worker.outcome()[0], entries()) == (0, TEN)


@pytest.mark.postgres_only
class TestBesideOtherConnections:
    @pytest.fixture(autouse=True, params=["read committed", "repeatable read", "serializable"])
    def level(self, request, host, settings):
        settings.BATCHADMIN_LEASE_SECONDS = 0.4
        host_database.query("ANALYZE")  # PostgreSQL then scans our small tables, as it does in a new project
        host.set_on_server("default_transaction_isolation", request.param)

    def outlast_a_heartbeat(self):
        before = elsewhere(lambda: Lease.objects.get().expires_at)
        wait_for(lambda: elsewhere(lambda: Lease.objects.get().expires_at) > before, seconds=10)

    def test_heartbeats_go_on(self):
        def write(numbers, run):
            write_entries(numbers, run)
            self.outlast_a_heartbeat()

        assert (launch(make_job(atomic_step(write, retry=None))).error, entries()) == (None, TEN)

    def test_a_stop_leaves_nothing(self):
        def write(numbers, run):
            write_entries(numbers, run)
            if 7 in numbers:
                elsewhere(lambda: operations.stop(run.instance_id, TESTER))

        assert (launch(make_job(atomic_step(write, retry=None))).status, entries()) == ("STOPPED", [])

    def test_a_recovered_worker_commits_nothing(self):
        def close(lease_id):
            with db.writing():
                leases.holder(lease_id, lock=True)
                return recovery.close_lease(lease_id, "It was taken for lost.")

        def write(numbers, run):
            write_entries(numbers, run)
            if 10 in numbers:
                elsewhere(lambda: close(run.execution_id))

        result = launch(make_job(atomic_step(write, retry=None)))
        assert (result.error.type, result.steps[0].read, entries()) == ("WorkerLost", 0, [])

    def test_branches_do_not_hold_each_other_up(self):
        barrier = threading.Barrier(3)

        def add_up(numbers, run):
            write_entries(numbers, run)
            run.job_context[run.step] = run.job_context.get(run.step, 0) + sum(numbers)
            barrier.wait(10)

        ordinary = ChunkStep("c", reader=reader_of(TEN), writer=add_up, chunk_size=3, retry=None)
        branches = [atomic_step(add_up, "a", retry=None), atomic_step(add_up, "b", retry=None), ordinary]
        result = launch(make_job(Split("all", branches)))
        assert (result.error, entries()) == (None, sorted(TEN * 3))
        assert instances.job_context(result.execution).decode() == {"a": 55, "b": 55, "c": 55}
