"""A project with PostgreSQL's timeouts, or Django's connection pool."""

import json
import os
import signal
import threading

import psycopg
import pytest
from django import forms
from django.db import connection
from django.db.models.expressions import RawSQL

from batchadmin import ChunkStep, ExternalStep, GiveUp, QuerySetReader, Split, TaskStep, launch, operations
from batchadmin.engine.steps.hooks import before_each_commit
from batchadmin.models import Intent, Lease, Reject
from tests import host_database
from tests.host_database import elsewhere, query
from tests.shop.models import Customer
from tests.support import TEN, TESTER, entries, make_job, reader_of, started, wait_for, write_entries

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.postgres_only, pytest.mark.slow]

host = host_database.host


def wait_until_closed(pid):
    with psycopg.connect(os.environ["DATABASE_URL"].partition("?")[0], autocommit=True) as observer:
        wait_for(lambda: not observer.execute("SELECT 1 FROM pg_stat_activity WHERE pid = %s", [pid]).fetchone())


def idle_until_closed(*arguments):
    wait_until_closed(connection.connection.info.backend_pid)


@pytest.mark.parametrize(
    "step",
    [
        TaskStep("a", idle_until_closed),
        ChunkStep("a", reader=reader_of([1]), writer=idle_until_closed),
        ChunkStep("a", reader=reader_of([1]), writer=idle_until_closed, partitions=[1]),
    ],
    ids=["task", "chunk", "partition"],
)
def test_the_error_names_idle_in_transaction_session_timeout(host, step):
    host.set_on_server("idle_in_transaction_session_timeout", "1s")
    result = launch(make_job(step))
    assert "idle_in_transaction_session_timeout" in result.error.message
    assert (result.status, Lease.objects.count()) == ("FAILED", 0)


def test_the_error_names_a_limit_on_time():
    def outlast(run):
        query(f"SET LOCAL {run.params['setting']} = 100")
        query("SELECT pg_sleep(30)")

    job = make_job(TaskStep("a", outlast), identity={"setting": forms.CharField()})
    assert "statement_timeout" in launch(job, setting="statement_timeout").error.message
    if connection.pg_version >= 170000:  # which brought this setting
        assert "transaction_timeout" in launch(job, setting="transaction_timeout").error.message


def test_the_projects_lock_timeout_holds_again_after_the_steps_own(host):
    host.set_on_server("lock_timeout", "7s")
    seen = []

    def note(*arguments):
        seen.append(query("SHOW lock_timeout"))

    with before_each_commit(note):
        launch(make_job(ChunkStep("a", reader=reader_of([1]), writer=note, lock_timeout=2)))
    assert seen == ["2s", "7s"]


@pytest.fixture(params=[{}, {"pool": True}], ids=["no pool", "pool"])
def idle_sessions_end(request, host):
    host.set_on_server("idle_session_timeout", "500ms")
    host.set_options(**request.param)


def launch_for_tenant(job, **parameters):
    query("SET app.tenant = 'GB'")  # as a project does for row-level security
    return launch(job, **parameters)


@pytest.mark.parametrize("is_refused", [False, True], ids=["made", "refused"])
def test_a_call_that_outlasts_idle_session_timeout_is_kept_and_fails_the_step(idle_sessions_end, is_refused):
    Customer.objects.bulk_create(Customer(pk=number, country="GB") for number in (1, 2))
    called, recorded = [], []

    def call(customer, key, run):
        called.append(customer.pk)
        idle_until_closed()
        if is_refused:
            raise LookupError("No such card.")
        return customer.pk

    def record(customer, result, run):
        recorded.append((result, query("SELECT current_setting('app.tenant', true)")))

    reader = QuerySetReader(Customer.objects.filter(country=RawSQL("current_setting('app.tenant', true)", [])))
    job = make_job(ExternalStep("call", reader=reader, call=call, record=record, skip=LookupError))
    for calls_so_far in ([1], [1, 2]):
        assert "idle_session_timeout" in launch_for_tenant(job, max_rejects=2).error.message
        assert (called, Intent.objects.filter(state="pending").count()) == (calls_so_far, 0)
    assert (launch_for_tenant(job, max_rejects=2).status, called) == ("COMPLETED", [1, 2])
    assert (recorded, Reject.objects.count()) == (([], 2) if is_refused else ([(1, "GB"), (2, "GB")], 0))


@pytest.mark.parametrize("seconds", [0, 0.01])
def test_a_throttle_that_outlasts_idle_session_timeout_fails_the_step(idle_sessions_end, seconds):
    waits = [seconds]

    def throttle(run):
        if waits:
            idle_until_closed()
        return waits.pop() if waits else 0

    job = make_job(ChunkStep("wait", reader=reader_of(TEN), writer=write_entries, throttle=throttle))
    assert "idle_session_timeout" in launch(job).error.message
    assert (launch(job).status, entries()) == ("COMPLETED", TEN)


def test_a_split_that_outlasts_idle_session_timeout_fails_and_its_branches_stay_done(idle_sessions_end):
    main = []
    job = make_job(
        TaskStep("note", lambda run: main.append(connection.connection.info.backend_pid)),
        Split("both", [TaskStep("a", lambda run: wait_until_closed(main[0])), TaskStep("b", lambda run: None)]),
    )
    assert "idle_session_timeout" in launch(job).error.message
    restarted = launch(job)
    assert (restarted.status, started(restarted)) == ("COMPLETED", ["both"])


def end_own_session(run):
    pid = connection.connection.info.backend_pid
    elsewhere(lambda: query(f"SELECT pg_terminate_backend({pid})"))
    wait_until_closed(pid)


def test_a_step_is_not_given_up_for_a_lost_connection():
    later = []
    job = make_job(TaskStep("first", end_own_session, on={"FAILED": GiveUp()}), TaskStep("later", later.append))
    assert (launch(job).status, later) == ("FAILED", [])


def test_a_throttles_wait_does_not_go_on_with_another_connection():
    waits = [0.01]

    def throttle(run):
        if waits:
            end_own_session(run)
        return waits.pop() if waits else 0

    job = make_job(ChunkStep("wait", reader=reader_of(TEN), writer=write_entries, throttle=throttle))
    assert (launch(job).status, entries()) == ("FAILED", [])


def lease_expiry():
    return query("SELECT expires_at FROM batchadmin_lease")


@pytest.mark.parametrize("shape", [[4], [8], [3, 3]], ids=["four", "eight", "nested"])
def test_branches_and_the_heartbeat_never_wait_for_the_pool(host, settings, shape):
    host.set_options(pool=True)
    settings.BATCHADMIN_LEASE_SECONDS = 0.4
    barrier = threading.Barrier(sum(shape))

    def work(run):
        barrier.wait(10)
        before = lease_expiry()
        wait_for(lambda: lease_expiry() > before, seconds=10)
        barrier.wait(10)  # so that no commit renews the lease in the heartbeat's place

    splits = [
        Split(f"split{number}", [TaskStep(f"task{number}_{each}", work) for each in range(size)])
        for number, size in enumerate(shape)
    ]
    assert launch(make_job(Split("outer", splits) if len(splits) > 1 else splits[0])).error is None
    connection.close()
    wait_for(lambda: connection.pool.get_stats()["pool_available"] == 4)


def test_partitions_in_a_split_run_with_a_pool(host, settings):
    host.set_options(pool=True)
    settings.BATCHADMIN_PARTITION_PROCESSES = 1
    barrier = threading.Barrier(3)

    def write(numbers, run):
        barrier.wait(10)
        write_entries(numbers, run)

    branches = [ChunkStep(name, reader=reader_of([1]), writer=write, partitions=[1, 2]) for name in "abc"]
    assert (launch(make_job(Split("all", branches))).error, entries()) == (None, [1] * 6)


def test_a_frozen_worker_with_a_pool_is_recovered_and_commits_nothing_more(host, short_lease, held_at, gate):
    host.set_options(pool=True)
    worker = held_at("write-5")
    worker.send_signal(signal.SIGSTOP)
    wait_for(lambda: operations.recover(TESTER))
    gate.open()
    worker.send_signal(signal.SIGCONT)
    output, _ = worker.communicate(timeout=60)
    assert (json.loads(output)["error"]["type"], entries()) == ("WorkerLost", [1, 2, 3])
    assert (launch("count").status, entries()) == ("COMPLETED", TEN)
