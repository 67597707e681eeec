from types import SimpleNamespace

import pytest
from django import forms
from django.db import connection, connections
from django.db.models import F

from batchadmin import ChunkStep, QuerySetReader, Retry, launch
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.queries import instance_detail
from batchadmin.testing import assert_restartable, fail_at
from tests.how_to import how_to, kill_9_until_done
from tests.shop.models import Customer
from tests.support import make_job

pytestmark = pytest.mark.django_db(transaction=True)

PARAMETERS = {"country": "GB", "chunk_size": 3}
FILLED = [f"c{number}@x" if number % 2 else None for number in range(20)]


@pytest.fixture
def lags():
    return []


@pytest.fixture
def page(lags):
    Customer.objects.bulk_create(
        Customer(email=f"C{number}@X", country=["FR", "GB"][number % 2]) for number in range(20)
    )
    return how_to("backfill", monitoring=SimpleNamespace(replica_lag=lambda: lags.pop(0) if lags else 0))


def keys():
    return list(Customer.objects.order_by("pk").values_list("email_key", flat=True))


def job_of(step):
    return make_job(step, identity={"country": forms.CharField()})


@pytest.mark.parametrize("way", ["ranges", "python"])
def test_it_survives_every_interruption_and_kill_9(page, way):
    job = page.fill_email_keys if way == "ranges" else job_of(page.in_python)
    assert assert_restartable(job, PARAMETERS) == 4
    assert (kill_9_until_done(lambda: launch(job, **PARAMETERS)), keys()) == (3, FILLED)


def test_each_range_is_one_update_and_progress_is_estimated_without_a_count(page):
    queries = []
    noting = connection.execute_wrapper(lambda execute, sql, *rest: queries.append(sql) or execute(sql, *rest))
    with fail_at("fill", chunk=3), noting:
        result = launch("fill_email_keys", **PARAMETERS)
    own = [sql for sql in queries if "shop_customer" in sql]
    assert sum(sql.startswith("UPDATE") for sql in own) == 3 and not any("COUNT" in sql for sql in own)
    (progress,) = instance_detail(result.instance).progress
    assert (progress.done, progress.total, progress.estimated) == (6, 10, True)


def test_it_pauses_and_asks_the_throttle_between_transactions(page, lags, monkeypatch):
    waits = []
    monkeypatch.setattr(StepRunner, "wait", lambda runner, seconds: waits.append((seconds, connection.in_atomic_block)))
    lags += [9, 0, 9, 9]
    launch("fill_email_keys", country="GB", chunk_size=5)
    assert waits == [(5, False), (0.05, False), (5, False), (5, False)]


def test_an_edit_between_the_read_and_the_transaction_is_not_lost(page, monkeypatch):
    first, second = Customer.objects.filter(country="GB").order_by("pk")[:2]
    transaction = StepRunner.__init__

    def edit_before_each_transaction(runner, *arguments):
        transaction(runner, *arguments)
        begin = runner.transaction

        def edited():
            Customer.objects.filter(pk=first.pk).update(email="NEW@X", fee=99)
            Customer.objects.filter(pk=second.pk).update(country="FR")
            return begin()

        runner.transaction = edited

    monkeypatch.setattr(StepRunner, "__init__", edit_before_each_transaction)
    assert launch(job_of(page.in_python), **PARAMETERS).steps[0].written == 9
    first.refresh_from_db(), second.refresh_from_db()
    assert (first.email_key, first.fee, second.country, second.email_key) == ("new@x", 99, "FR", None)


@pytest.mark.postgres_only
def test_rows_stay_locked_until_the_commit_and_a_held_row_times_the_chunk_out(page):
    rival = connections.create_connection("default")
    rival.inc_thread_sharing()
    free = []

    def save(customers, run):
        with rival.cursor() as cursor:
            cursor.execute("SELECT id FROM shop_customer WHERE id = %s FOR UPDATE SKIP LOCKED", [customers[0].pk])
            free.extend(cursor.fetchall())
        page.save_keys(customers, run)

    def release(run):
        if run.totals("fill").rollbacks == 2:
            rival.cursor().execute("COMMIT")

    step = ChunkStep(
        "fill",
        reader=QuerySetReader(page.unfilled),
        writer=save,
        throttle=release,
        lock_timeout=0.02,
        retry=Retry(delay=0),
    )
    try:
        rival.cursor().execute("BEGIN; UPDATE shop_customer SET fee = 77")
        result = launch(job_of(step), **PARAMETERS)
    finally:
        rival.close()
    assert (result.steps[0].rollbacks, keys(), free) == (2, FILLED, [])
    assert set(Customer.objects.values_list("fee", flat=True)) == {77}


@pytest.mark.parametrize("ranges", [True, False])
def test_a_step_that_moves_its_own_key_ahead_fails_and_changes_nothing(ranges):
    Customer.objects.all().delete()
    Customer.objects.bulk_create(Customer(fee=fee) for fee in (10, 20, 30, 100))

    def double(rows, run):
        Customer.objects.filter(pk__in=[row.pk for row in rows]).update(fee=F("fee") * 2)

    reader = QuerySetReader(Customer.objects.all(), key=["fee", "id"], ranges=ranges)
    assert "read again" in launch(make_job(ChunkStep("a", reader=reader, writer=double)), chunk_size=2).error.message
    assert sorted(Customer.objects.values_list("fee", flat=True)) == [10, 20, 30, 100]
