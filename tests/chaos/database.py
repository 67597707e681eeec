"""What every round begins and ends with."""

import time

from django.apps import apps
from django.core.management.color import no_style
from django.db import connection, transaction

from batchadmin.models import InstanceSummary, JobExecution, Lease, PartitionLease, StepExecution
from batchadmin.reconciliation.balance import balance_of
from tests.chaos.workers import PATIENCE
from tests.sandbox.models import Entry, StockItem, StockMovement

RUNNING = ("STARTING", "STARTED", "STOPPING")
# Recovery first ends the connection of a worker that seems lost. One that was only slow then fails with this error.
CONNECTION_ENDED = "OperationalError"


def empty_tables():
    own = [model for model in apps.get_models() if model._meta.app_label in ("batchadmin", "jobs")]
    # Their ids start from 1 again, so that rounds can be compared by primary key.
    stock = [StockItem._meta.db_table, StockMovement._meta.db_table]
    with transaction.atomic(), connection.cursor() as cursor:
        for model in [*own, Entry]:
            cursor.execute(f'DELETE FROM "{model._meta.db_table}"')
        for statement in connection.ops.sql_flush(no_style(), stock, reset_sequences=True):
            cursor.execute(statement)


def wait_for_open_transactions():
    """A killed worker's last COMMIT may still be on its way, and would land between the queries of a check."""
    if connection.vendor != "postgresql":
        return
    others = "pid <> pg_backend_pid() AND backend_type = 'client backend' AND xact_start IS NOT NULL"
    deadline = time.monotonic() + PATIENCE
    with connection.cursor() as cursor:
        while cursor.execute(f"SELECT pid FROM pg_stat_activity WHERE {others}").fetchone():
            assert time.monotonic() < deadline, "a transaction has outlived its worker"
            time.sleep(0.01)


def check_all_is_closed():
    assert all(balance_of(each.pk).balanced for each in InstanceSummary.objects.all()), "a report does not balance"
    for model in (JobExecution, StepExecution):
        assert not model.objects.filter(status__in=RUNNING).exists(), "a run is left open"
    assert not Lease.objects.exists() and not PartitionLease.objects.exists(), "a lease is left"
