"""A process that freezes in the middle of a transaction does not keep its locks for ever."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from threading import Event

import pytest
from django.db import Error, connection

from batchadmin import Split, TaskStep, db, launch, operations, signals
from batchadmin.db import transactions
from batchadmin.engine.leases import recovery
from batchadmin.engine.request import LaunchRequest
from batchadmin.processes import Process
from batchadmin.repository import instances, leases
from tests.host_database import query
from tests.support import TESTER, make_job, wait_for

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

    with monkeypatch.context() as only_for_the_frozen:
        only_for_the_frozen.setattr(transactions, "_SHORTEST_IDLE_LIMIT", timedelta(seconds=1))
        with frozen_before_its_commit(lambda: use_the_lease(execution)) as frozen:
            only_for_the_frozen.undo()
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
