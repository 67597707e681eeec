"""A project whose routers send reads to a replica that lags, or to a separate database."""

import sqlite3
from contextlib import closing

import pytest
from django import forms
from django.apps.registry import Apps
from django.db import connection, connections, models

from batchadmin import ChunkStep, ExternalStep, QueryManifest, QuerySetReader, Split, TaskStep, launch
from tests.host_database import query
from tests.sandbox.models import Archived
from tests.shop.models import Customer, Invoice
from tests.support import counts, make_job, reader_of, receipt

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")


class ReplicaRouter:
    def db_for_read(self, model, **hints):
        return "other"

    def db_for_write(self, model, **hints):
        return "default"


class ReadsOnlyRouter:
    """It leaves writes to Django's default. That suits a replica, and a separate database that nobody writes."""

    def db_for_read(self, model, **hints):
        return "other" if model._meta.app_label in ("shop", "jobs") or model is Archived else None


class RefusingRouter(ReadsOnlyRouter):
    def db_for_write(self, model, **hints):
        if model is Customer:
            raise RuntimeError("Customers are read-only.")


class SeparateRouter(ReadsOnlyRouter):
    db_for_write = ReadsOnlyRouter.db_for_read


@pytest.fixture
def copy_database(tmp_path):
    """Makes "other" a copy of the default database as it is now: a replica that never catches up."""
    usual, name = connections["other"], f"{connection.settings_dict['NAME']}_copy"

    def copy():
        if connection.vendor == "postgresql":
            query(f'CREATE DATABASE "{name}" TEMPLATE "{connection.settings_dict["NAME"]}"')
        else:
            with closing(sqlite3.connect(name)) as target:
                connection.connection.backup(target)
        connections.settings["other"] = {**connection.settings_dict, "NAME": name}
        connections["other"] = connections.create_connection("other")

    yield copy
    connections["other"].close()
    connections["other"], connections.settings["other"] = usual, usual.settings_dict
    if connection.vendor == "postgresql":
        query(f'DROP DATABASE "{name}" WITH (FORCE)')


def add_customers(numbers):
    Customer.objects.bulk_create(Customer(pk=number, email=f"c{number}") for number in numbers)


@pytest.fixture
def lagging(copy_database, settings):
    """The replica has five of ten customers, and no invoice."""
    add_customers(range(1, 6))
    copy_database()
    add_customers(range(6, 11))
    Invoice.objects.create(customer_id=1, month="2026-05-01", amount=7)
    settings.DATABASE_ROUTERS = [ReplicaRouter()]
    settings.BATCHADMIN_PARTITION_PROCESSES = 1


def fill_range(customers, run):
    customers.update(email_key="filled")


def fill_each(customers, run):
    Customer.objects.filter(pk__in=[each.pk for each in customers]).update(email_key="filled")


def filled():
    return Customer.objects.using("default").filter(email_key="filled").count()


EVERYONE = Customer.objects.all()


@pytest.mark.parametrize(
    "step",
    [
        ChunkStep("fill", reader=QuerySetReader(EVERYONE, ranges=True), writer=fill_range, chunk_size=3),
        ChunkStep("fill", reader=QuerySetReader(EVERYONE, key=["email", "id"]), writer=fill_each, chunk_size=3),
        ChunkStep("fill", reader=QuerySetReader(EVERYONE, lock=False), writer=fill_each, partitions=2),
        Split("both", [TaskStep("fill", lambda run: fill_each(EVERYONE.all(), run)), TaskStep("idle", lambda run: 0)]),
    ],
    ids=["ranges", "rows", "partitions", "task in a split"],
)
def test_a_backfill_reaches_the_rows_that_the_replica_lacks(lagging, step):
    assert (launch(make_job(step)).status, filled()) == ("COMPLETED", 10)
    assert Customer.objects.count() == 5  # the project's own reads still go to its replica


def test_pinned_and_related_rows_come_from_the_primary(lagging):
    seen = []

    def look(customers, run):
        first = customers[0]
        seen.extend([len(customers), len(first.invoice_set.all()), first.invoice_set.filter(amount=7).count()])

    reader = QuerySetReader(EVERYONE.prefetch_related("invoice_set"))
    manifest = QueryManifest(id="id", rows=reader)
    job = make_job(ChunkStep("look", reader=reader, writer=look), identity={"id": forms.CharField()}, manifest=manifest)
    assert (launch(job, id="A").manifest.count, seen) == (10, [10, 1, 1])


def test_the_shipped_jobs_check_and_export_what_they_have_just_loaded(lagging, csv_file, tmp_path):
    target = tmp_path / "day.csv"
    result = launch("close_day", manifest_id="M", source=csv_file(receipt(1), receipt(2)), target=target)
    assert (result.error, len(target.read_text().splitlines())) == (None, 3)


def test_a_database_that_the_author_names_is_read(lagging):
    step = ChunkStep("fill", reader=QuerySetReader(EVERYONE.using("other")), writer=fill_each)
    assert (launch(make_job(step)).status, filled()) == ("COMPLETED", 5)


@pytest.mark.parametrize("routers", [[ReadsOnlyRouter], [ReadsOnlyRouter, ReplicaRouter]])
@pytest.mark.parametrize(
    "step",
    [
        ChunkStep("fill", reader=QuerySetReader(EVERYONE, ranges=True), writer=fill_range),
        ChunkStep("fill", reader=reader_of([1]), writer=lambda _, run: fill_each(EVERYONE.all(), run), skip=Exception),
        TaskStep("fill", lambda run: fill_each(EVERYONE.all(), run)),
    ],
    ids=["reader", "writer", "task"],
)
def test_a_database_that_may_be_a_replica_is_not_read_until_the_router_says(lagging, settings, routers, step):
    settings.DATABASE_ROUTERS, job = [router() for router in routers], make_job(step)
    refused = launch(job)
    assert "ReadsOnlyRouter.db_for_write return 'default' if it is a replica" in refused.error.message
    assert (refused.error.type, filled()) == ("InvalidJobDefinition", 0)
    settings.DATABASE_ROUTERS = [ReplicaRouter()]
    assert (launch(job).status, filled()) == ("COMPLETED", 10)


def test_a_database_is_read_as_the_router_says_if_no_other_has_the_table(settings, request):
    request.addfinalizer(Archived.objects.using("other").all().delete)  # only the default database is emptied for us
    Archived.objects.create(number=7)
    settings.DATABASE_ROUTERS, seen = [ReadsOnlyRouter()], []
    result = launch(make_job(TaskStep("read", lambda run: seen.append(Archived.objects.get().number))))
    assert (result.error, seen) == (None, [7])


@pytest.mark.parametrize(
    "router, rows",
    [(RefusingRouter, EVERYONE), (SeparateRouter, EVERYONE), (ReadsOnlyRouter, EVERYONE.using("other"))],
    ids=["writes are refused", "writes go there", "using"],
)
def test_a_separate_database_is_read_although_the_default_one_has_an_empty_table(copy_database, settings, router, rows):
    add_customers(range(1, 6))
    copy_database()
    Customer.objects.all().delete()
    settings.DATABASE_ROUTERS = [router()]
    reader, recorded = QuerySetReader(rows, key=["email", "id"]), []
    job = make_job(
        ChunkStep("read", reader=reader, writer=lambda customers, run: None),
        ExternalStep("call", reader=reader, call=lambda *_: None, record=lambda each, *_: recorded.append(each.pk)),
    )
    result = launch(job)
    assert (result.error, counts(result.steps[0]), recorded) == (None, (5, 5, 0, 0, 0), [1, 2, 3, 4, 5])


@pytest.mark.parametrize(
    "table", ['"shop_customer"', pytest.param('"public"."shop_customer"', marks=pytest.mark.postgres_only)]
)
def test_a_table_with_a_quoted_name_is_read_from_the_primary(lagging, table):
    meta = type("Meta", (), {"app_label": "made", "apps": Apps(), "db_table": table})
    model = type("Legacy", (models.Model,), {"__module__": __name__, "Meta": meta})
    step = ChunkStep("a", reader=QuerySetReader(model.objects.all(), lock=False), writer=lambda rows, run: None)
    assert launch(make_job(step)).steps[0].written == 10


def test_using_is_enough_for_related_rows_under_a_router_that_only_reads(lagging, settings):
    settings.DATABASE_ROUTERS = [type("Reads", (), {"db_for_read": lambda *arguments, **hints: "other"})()]
    Invoice.objects.update(customer_id=10)
    seen = []
    reader = QuerySetReader(Invoice.objects.using("default"))
    step = ChunkStep("a", reader=reader, writer=lambda rows, run: seen.extend(each.customer.email for each in rows))
    assert (launch(make_job(step)).error, seen) == (None, ["c10"])
