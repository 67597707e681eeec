"""A process that freezes in the middle of a transaction does not keep its locks for ever."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest
from django.db import Error, connection, connections, transaction
from django.db.models.functions import Now

from batchadmin import ChunkStep, ModelWriter, Split, TaskStep, db, launch, operations, signals
from batchadmin.engine.leases import recovery
from batchadmin.engine.request import LaunchRequest
from batchadmin.models import Lease
from batchadmin.processes import Process
from batchadmin.repository import instances, leases
from tests.host_database import elsewhere, query
from tests.postgres import find_programs, throwaway_postgres
from tests.sandbox.models import Archived
from tests.support import TESTER, make_job, reader_of, wait_for

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.postgres_only]


@contextmanager
def frozen_before_its_commit(work):
    """Does the work in another thread, which commits only after the block. Gives that thread's future."""
    is_frozen, may_go_on = Event(), Event()

    def run():
        commit = connection.commit

        def commit_late():
            is_frozen.set()
            may_go_on.wait(60)
            commit()

        connection.commit = commit_late
        try:
            work()
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as threads:
        frozen = threads.submit(run)
        try:
            wait_for(is_frozen.is_set)
            yield frozen
        finally:
            may_go_on.set()


@pytest.mark.slow
@pytest.mark.parametrize(
    "use_the_lease",
    [leases.renew, lambda lease_id: leases.claim(lease_id, Process.current())],
    ids=["heartbeat", "claim"],
)
def test_a_worker_that_freezes_while_it_updates_its_lease_is_recovered(monkeypatch, settings, use_the_lease):
    monkeypatch.setattr(operations.launching, "start_worker", lambda execution: None)
    execution = operations.hand_over(LaunchRequest.from_python("count"), TESTER, "launch")
    instance = instances.of_execution(execution).pk
    settings.BATCHADMIN_LEASE_SECONDS = 0.5
    leases.renew(execution)
    wait_for(lambda: leases.holder(execution).expired)

    with frozen_before_its_commit(lambda: use_the_lease(execution)) as frozen:
        assert recovery.recover_if_lost(instances.get(instance), TESTER) == [instance]
    assert isinstance(frozen.exception(), Error)


def test_a_long_transaction_has_no_idle_limit_of_ours():
    with db.long_transaction():
        assert query("SHOW idle_in_transaction_session_timeout") == "0"


def test_a_dry_run_in_a_worker_or_in_its_branch_has_the_tag_that_recovery_looks_for():
    is_tagged = {}

    def look(sender, run, **arguments):
        with db.long_transaction():
            is_tagged[run.step] = query("SHOW application_name") == leases.holder(run.execution_id).tag

    signals.step_started.connect(look)
    try:
        launch(make_job(Split("both", [TaskStep("a", lambda run: None), TaskStep("b", lambda run: None)])))
    finally:
        signals.step_started.disconnect(look)
    assert is_tagged == {"both": True, "a": True, "b": True}


@pytest.fixture
def second_server():
    """Makes "other" a PostgreSQL server of its own, whose sessions the default database cannot end."""
    usual = connections["other"]
    with throwaway_postgres(find_programs(), fsync=False) as server:
        connections.settings["other"] = {**connection.settings_dict, "HOST": server.folder, "NAME": "postgres"}
        connections["other"] = connections.create_connection("other")
        try:
            with connections["other"].schema_editor() as editor:
                editor.create_model(Archived)
            yield
        finally:
            connections["other"].close()
            connections.settings["other"], connections["other"] = usual.settings_dict, usual


@pytest.mark.slow
@pytest.mark.django_db(transaction=True, databases="__all__")
def test_recovery_frees_a_workers_locks_in_another_database(second_server):
    found = []

    def recover_and_lock(instance):
        Lease.objects.update(expires_at=Now())
        recovery.recover_if_lost(instances.get(instance), TESTER)
        with transaction.atomic("other"), connections["other"].cursor() as cursor:
            cursor.execute("SET LOCAL lock_timeout = '10s'; LOCK TABLE sandbox_archived")
        return "free"

    def freeze(item, run):
        Archived.objects.count()  # which locks the table until the chunk ends
        found.append(elsewhere(lambda: recover_and_lock(run.instance_id)))
        return item

    writer = ModelWriter(Archived, key="number")
    result = launch(make_job(ChunkStep("copy", reader=reader_of([{"number": 1}]), processor=freeze, writer=writer)))
    assert (result.error.type, found) == ("WorkerLost", ["free"])
