"""A project whose transactions are REPEATABLE READ or SERIALIZABLE."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import IntegrityError, connection, connections, transaction
from psycopg import IsolationLevel

from batchadmin import (
    ChunkStep,
    CsvWriter,
    ExternalStep,
    JobStep,
    ModelWriter,
    Retry,
    Split,
    TargetField,
    TaskStep,
    db,
    launch,
    operations,
)
from batchadmin.engine.leases import recovery
from batchadmin.engine.partitions.worker import PartitionWorker
from batchadmin.engine.request import LaunchRequest
from batchadmin.engine.steps.hooks import before_each_commit
from batchadmin.models import JobContextVersion, JobExecutionContext, Lease, Reject
from batchadmin.processes import Process
from batchadmin.reconciliation.balance import balance_of
from batchadmin.repository import instance_state, leases
from batchadmin.testing import fail_at
from tests import host_database
from tests.host_database import elsewhere, query
from tests.sandbox.models import Entry
from tests.shop.models import Customer, Order, OrderLine
from tests.support import TEN, TESTER, counts, entries, make_job, reader_of, wait_for, write_entries

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.postgres_only, pytest.mark.slow]

host = host_database.host


@pytest.fixture(autouse=True, params=["repeatable read in django", "serializable in server"])
def level(request, host, settings):
    level, place = request.param.split(" in ")
    settings.BATCHADMIN_PARTITION_PROCESSES = 1
    query("ANALYZE")  # PostgreSQL then scans our small tables, as it does in a new project
    if place == "django":
        host.set_options(isolation_level=IsolationLevel[level.upper().replace(" ", "_")].value)
    else:
        host.set_on_server("default_transaction_isolation", level)
    return level


@pytest.fixture(autouse=True)
def full_pages(level):
    """A row that no longer fits on its page gets new index entries. With these indexes, every update does that."""
    query("CREATE INDEX step_moves ON batch_step_execution (version)")
    query("CREATE INDEX checkpoint_moves ON batchadmin_checkpoint (position)")
    yield
    query("DROP INDEX step_moves, checkpoint_moves")


@pytest.fixture
def quick_heartbeat(settings):
    settings.BATCHADMIN_LEASE_SECONDS = 0.4


def outlast_a_heartbeat():
    before = Lease.objects.get().expires_at
    wait_for(lambda: elsewhere(lambda: Lease.objects.get().expires_at) > before)


def side_by_side(monkeypatch, count):
    """Runs partitions in threads rather than processes, so that they can be jobs of the test's own."""

    def take_one(worker):
        try:
            worker.run_one()
        finally:
            connections.close_all()

    def run_all(worker):
        with ThreadPoolExecutor(count) as threads:
            list(threads.map(take_one, [worker] * count))

    monkeypatch.setattr(PartitionWorker, "run_all", run_all)


@pytest.mark.parametrize(
    "level",
    ["repeatable read in django", "repeatable read in server", "serializable in django", "serializable in server"],
    indirect=True,
)
def test_own_code_keeps_the_level_and_may_outlast_a_heartbeat(level, quick_heartbeat):
    levels = []

    def work(*arguments):
        levels.append(query("SHOW transaction_isolation"))
        outlast_a_heartbeat()

    job = make_job(
        TaskStep("task", work),
        ChunkStep("chunks", reader=reader_of([1]), writer=work, retry=None),
        ExternalStep("calls", reader=reader_of("a"), key=str, call=lambda *_: None, record=work, retry=None),
        JobStep("child", make_job(TaskStep("task", work))),
    )
    result = launch(job)
    assert (result.error, levels) == (None, [level] * 4)


def test_an_update_is_not_lost():
    customer = Customer.objects.create(fee=10)

    def add_one(run):
        fee = Customer.objects.get().fee
        elsewhere(lambda: Customer.objects.update(fee=50))
        Customer.objects.update(fee=fee + 1)

    result = launch(make_job(TaskStep("add", add_one)))
    customer.refresh_from_db()
    assert ("could not serialize" in result.error.message, customer.fee) == (True, 50)


@pytest.mark.parametrize("synchronous_commit", ["on", "off"])
def test_a_task_that_begins_with_a_lock_sees_what_was_committed_before_it(host, synchronous_commit):
    host.set_on_server("synchronous_commit", synchronous_commit)
    seen = []

    def count(run):
        elsewhere(Customer.objects.create)
        query("LOCK TABLE shop_customer IN SHARE MODE")
        seen.append(Customer.objects.count())

    assert (launch(make_job(TaskStep("count", count))).error, seen) == (None, [1])


def test_a_stop_during_a_chunk_lets_it_commit(quick_heartbeat):
    def write(numbers, run):
        write_entries(numbers, run)
        elsewhere(lambda: operations.stop(run.instance_id, TESTER))
        outlast_a_heartbeat()

    job = make_job(ChunkStep("write", reader=reader_of(TEN), writer=write, chunk_size=3, retry=None))
    assert (launch(job).status, entries()) == ("STOPPED", [1, 2, 3])


def test_branches_whose_transactions_overlap_keep_each_others_context():
    barrier, seen = threading.Barrier(3), []

    def add_up(numbers, run):
        write_entries(numbers, run)
        run.job_context[run.step] = run.job_context.get(run.step, 0) + sum(numbers)
        barrier.wait(10)

    branches = [ChunkStep(name, reader=reader_of(TEN), writer=add_up, chunk_size=2, retry=None) for name in "abc"]
    result = launch(make_job(Split("all", branches), TaskStep("after", lambda run: seen.append(run.job_context))))
    expected = {"a": 55, "b": 55, "c": 55}
    assert (result.error, seen, entries()) == (None, [expected], sorted(TEN * 3))
    assert (JobExecutionContext.objects.get().decode(), JobContextVersion.objects.count()) == (expected, 0)


def test_branches_record_their_outside_calls_side_by_side():
    barrier = threading.Barrier(3)

    def record(number, result, run):
        write_entries([number], run)
        barrier.wait(10)

    calls = {"reader": reader_of(TEN), "key": str, "call": lambda *_: None, "record": record, "retry": None}
    result = launch(make_job(Split("all", [ExternalStep(name, **calls) for name in "abc"])))
    assert (result.error, entries()) == (None, sorted(TEN * 3))


def test_branches_read_totals_side_by_side():
    barrier, seen = threading.Barrier(3), []

    def look(run):
        seen.append(run.totals("load").written)
        barrier.wait(10)

    load = ChunkStep("load", reader=reader_of(TEN), writer=write_entries)
    result = launch(make_job(load, Split("all", [TaskStep(name, look) for name in "abc"])))
    assert (result.error, seen) == (None, [10, 10, 10])


def test_two_jobs_whose_transactions_overlap_do_not_cancel_each_other():
    barrier = threading.Barrier(2)

    def write(numbers, run):
        write_entries(numbers, run)
        barrier.wait(10)

    jobs = [make_job(ChunkStep("write", reader=reader_of(TEN), writer=write, chunk_size=1, retry=None)) for _ in "ab"]
    with ThreadPoolExecutor(2) as threads:
        errors = list(threads.map(lambda job: elsewhere(lambda: launch(job).error), jobs))
    assert (errors, entries()) == ([None, None], sorted(TEN * 2))


def test_a_job_that_freezes_just_before_its_commit_does_not_stop_another():
    other = make_job(TaskStep("other", lambda run: write_entries([2], run)))
    frozen = make_job(TaskStep("frozen", lambda run: write_entries([1], run), retry=Retry()))
    seen = []

    def run_the_other(run, progress):
        if run.step == "frozen" and not seen:
            seen.append(elsewhere(lambda: (launch(other).error, entries())))

    with before_each_commit(run_the_other):
        result = launch(frozen)
    assert (result.error, seen, entries()) == (None, [(None, [2])], [1, 2])


@pytest.mark.parametrize("lock_timeout", [None, 10])
def test_an_atomic_step_completes_although_another_job_commits_meanwhile(lock_timeout):
    other = make_job(TaskStep("other", lambda run: write_entries([11], run)))
    errors = []

    def reject_the_first(number, run):
        if number == 1:
            run.reject(number, "It is the first.")
        if number == 10:
            errors.append(elsewhere(lambda: launch(other).error))
        return number

    options = {"chunk_size": 5, "atomic": True, "retry": None, "lock_timeout": lock_timeout}
    step = ChunkStep("all", reader=reader_of(TEN), processor=reject_the_first, writer=write_entries, **options)
    assert (launch(make_job(step), max_rejects=1).error, errors, entries()) == (None, [None], [*TEN[1:], 11])


def test_an_export_completes_although_another_job_commits_just_before_it(tmp_path, monkeypatch):
    other = make_job(TaskStep("other", lambda run: None))
    take_turn, errors = db.take_turn_to_commit, []

    def let_the_other_go_first():
        monkeypatch.setattr(db, "take_turn_to_commit", take_turn)
        errors.append(elsewhere(lambda: launch(other).error))
        take_turn()

    monkeypatch.setattr(db, "take_turn_to_commit", let_the_other_go_first)
    step = ChunkStep(
        "export",
        reader=reader_of([1, 2]),
        processor=lambda number, run: {"number": number},
        writer=CsvWriter(["number"]),
        retry=None,
    )
    result = launch(make_job(step, options={"target": TargetField()}), target=str(tmp_path / "out.csv"))
    assert (result.error, errors) == (None, [None])
    assert (tmp_path / "out.csv").read_text(encoding="utf-8-sig").split() == ["number", "1", "2"]


def test_a_chunk_that_is_fenced_twice_waits_for_its_turn_once(monkeypatch):
    waits = []
    monkeypatch.setattr(db, "take_turn_to_commit", lambda: waits.append(True))
    step = ChunkStep(
        "write",
        reader=read_own_ten,
        processor=lambda number, run: run.reject(number, "It is bad."),
        writer=write_entries,
        chunk_size=4,
        partitions=[10],
    )
    result = launch(make_job(step), max_rejects=10)
    assert (result.steps[0].rejected, result.steps[0].commits, len(waits)) == (10, 3, 3)


@pytest.mark.parametrize("atomic", [False, True])
def test_a_broken_foreign_key_rejects_only_its_record(atomic):
    Order.objects.bulk_create([Order(number=1, total=1), Order(number=3, total=1)])

    def write(numbers, run):
        for number in numbers:
            OrderLine.objects.create(order_id=number, quantity=1, price=1)

    step = ChunkStep(
        "write", reader=reader_of([1, 2, 3]), writer=write, skip=IntegrityError, chunk_size=1, atomic=atomic
    )
    result = launch(make_job(step), max_rejects=1)
    assert (result.error, counts(result.steps[0])) == (None, (3, 2, 0, 0, 1))


def test_a_constraint_that_a_deferred_trigger_breaks_rejects_only_its_record():
    Order.objects.bulk_create([Order(number=1, total=1), Order(number=3, total=1)])
    query("""
        CREATE FUNCTION add_line() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO shop_orderline (order_id, sku, quantity, price) VALUES (NEW.number, '', 1, 1);
            RETURN NULL;
        END $$;
        CREATE CONSTRAINT TRIGGER add_line AFTER INSERT ON sandbox_entry INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION add_line()
    """)
    step = ChunkStep("write", reader=reader_of([1, 2, 3]), writer=write_entries, skip=IntegrityError)
    try:
        assert (launch(make_job(step), max_rejects=1).error, entries()) == (None, [1, 3])
    finally:
        query("DROP FUNCTION add_line CASCADE")


@pytest.mark.parametrize("partitions", [None, [1]])
def test_fail_at_counts_the_open_chunk(partitions):
    job = make_job(ChunkStep("write", reader=reader_of(TEN), writer=write_entries, chunk_size=3, partitions=partitions))
    with fail_at("write", record=5):
        assert (launch(job).error.type, entries()) == ("InjectedFault", [1, 2, 3])


def test_overlapping_branches_cannot_overwrite_one_key():
    barrier = threading.Barrier(2)

    def claim(run):
        Entry.objects.create(number=1)
        run.job_context["winner"] = run.step
        barrier.wait(10)

    result = launch(make_job(Split("both", [TaskStep("a", claim), TaskStep("b", claim)])))
    assert ("Another branch changed 'winner'" in result.error.message, entries()) == (True, [1])


def recover_now(execution_id):
    with db.writing():
        recovery.close_lease(execution_id, "It seemed to be lost.")


@pytest.mark.parametrize("during", ["read", "write"])
def test_a_recovered_worker_commits_nothing_more_and_its_context_survives(during):
    has_recovered, seen = threading.Event(), []

    def recover_at(place, number, run):
        if place == during and number == 4 and not has_recovered.is_set():
            has_recovered.set()
            elsewhere(lambda: recover_now(run.execution_id))

    def read(run, cursor):
        for number in TEN[cursor or 0 :]:
            recover_at("read", number, run)
            yield number, number

    def write(numbers, run):
        write_entries(numbers, run)
        run.job_context["total"] = run.job_context.get("total", 0) + sum(numbers)
        recover_at("write", numbers[-1], run)

    job = make_job(
        Split("both", [ChunkStep("a", reader=read, writer=write, chunk_size=2), TaskStep("b", lambda run: None)]),
        TaskStep("after", lambda run: seen.append(run.job_context)),
    )
    assert (launch(job).error.type, entries()) == ("WorkerLost", [1, 2])
    assert (launch(job).status, entries(), seen) == ("COMPLETED", TEN, [{"total": 55}])


def read_own_ten(run, cursor):
    for position in range(cursor or 0, 10):
        yield run.partition + position, position + 1


def test_overlapping_partitions_add_up_to_their_step(monkeypatch):
    side_by_side(monkeypatch, 3)
    barrier = threading.Barrier(3)

    def write(numbers, run):
        write_entries(numbers, run)
        barrier.wait(10)

    step = ChunkStep("write", reader=read_own_ten, writer=write, chunk_size=2, partitions=[10, 20, 30], retry=None)
    result = launch(make_job(step))
    assert (result.error, entries()) == (None, list(range(10, 40)))
    assert (counts(result.steps[0]), result.steps[0].position) == ((30, 30, 0, 0, 0), 30)
    assert balance_of(result.instance).balanced


def test_a_commit_of_a_partition_counts_even_if_it_is_recovered_at_once(monkeypatch):
    def write(numbers, run):
        write_entries(numbers, run)
        if numbers == [12, 13]:
            transaction.on_commit(lambda: elsewhere(lambda: recover_now(run.execution_id)))

    job = make_job(ChunkStep("write", reader=read_own_ten, writer=write, chunk_size=2, partitions=[10]))
    first = launch(job).steps[0]
    assert (first.written, first.position, entries()) == (4, 4, [10, 11, 12, 13])
    second = launch(job).steps[0]
    assert (second.written, second.position, entries()) == (6, 10, list(range(10, 20)))


def test_overlapping_partitions_share_one_limit_on_rejects(monkeypatch):
    side_by_side(monkeypatch, 3)
    barrier = threading.Barrier(3)

    def reject_the_first(number, run):
        if number == run.partition:
            barrier.wait(10)
            run.reject(number, "It is the first.")
        return number

    step = ChunkStep(
        "write",
        reader=read_own_ten,
        processor=reject_the_first,
        writer=write_entries,
        partitions=[10, 20, 30],
        retry=None,
    )
    result = launch(make_job(step), max_rejects=2)
    assert (result.error.type, Reject.objects.count(), result.steps[0].rejected) == ("SkipLimitExceeded", 2, 2)


def test_a_record_that_two_overlapping_partitions_bring_is_already_present(monkeypatch):
    side_by_side(monkeypatch, 2)
    barrier, waited = threading.Barrier(2), set()

    def meet(item, run):
        if run.partition not in waited:
            waited.add(run.partition)
            barrier.wait(10)
        return item

    reader = reader_of([{"number": 1, "total": 5}])
    result = launch(
        make_job(ChunkStep("a", reader=reader, processor=meet, writer=ModelWriter(Order), partitions=[1, 2]))
    )
    assert (result.error, counts(result.steps[0])) == (None, (2, 1, 1, 0, 0))


def blocked_by(first, second):
    """Gives what `second` returns when it has had to wait for the commit of `first`."""

    def in_thread():
        try:
            return second()
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as threads:
        with transaction.atomic():
            first()
            waiting = threads.submit(in_thread)
            wait_for(lambda: query("SELECT count(*) FROM pg_locks WHERE NOT granted"))
        return waiting.result()


def test_the_loser_of_a_race_for_a_lease_is_told_so(monkeypatch):
    monkeypatch.setattr(operations.launching, "start_worker", lambda execution: None)
    execution = operations.hand_over(LaunchRequest.from_python("count"), TESTER, "launch")

    def claim():
        return leases.claim(execution, Process.current())

    assert blocked_by(claim, claim) is False


def test_an_operation_that_waited_for_an_instance_sees_its_new_state(gate):
    gate.fail("write-1")
    instance = launch("count", gate=gate.folder).instance

    def status_under_lock():
        with instance_state.locked(instance) as summary:
            return summary.status

    assert blocked_by(lambda: operations.abandon(instance, "Not needed.", TESTER), status_under_lock) == "ABANDONED"
