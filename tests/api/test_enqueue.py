import time
from datetime import timedelta
from threading import Thread

import pytest
from django import forms
from django.contrib.auth.models import AnonymousUser
from django.db import connection, transaction
from django.utils import timezone

from batchadmin import BrokerUnavailable, InvalidJobParameters, Refusal, TaskStep, db, enqueue, launch
from batchadmin.engine.dispatch import queue
from batchadmin.models import Action, Alert, JobInstance, Lease
from batchadmin.operations import enqueuing
from jobs.models import Receipt
from tests.sandbox.models import Entry
from tests.support import TEN, Faulty, entries, make_job, receipt, status, task, wait_for

pytestmark = pytest.mark.django_db(transaction=True)


def test_a_real_worker_runs_it_after_the_commit(child_environment, operator):
    with transaction.atomic():
        instance = enqueue("count", actor=operator)
    wait_for(lambda: status(instance) == "COMPLETED")
    assert entries() == TEN
    assert Action.objects.values_list("actor", "channel").get() == (operator.username, "python")


def test_nothing_starts_before_the_commit_or_after_a_rollback(workers):
    with transaction.atomic():
        kept = enqueue("count", name="kept")
        with transaction.atomic():
            enqueue("count", name="dropped")
            transaction.set_rollback(True)
        Lease.objects.update(expires_at=timezone.now() - timedelta(hours=1))  # as after a long transaction
        assert workers.waiting == []
    assert (JobInstance.objects.get().pk, len(workers.waiting)) == (kept, 1)
    assert Lease.objects.get().expires_at > timezone.now()


def test_a_refusal_is_raised_at_once_and_leaves_the_transaction_usable(workers):
    failed = launch(job := make_job(TaskStep("a", Faulty())))
    with transaction.atomic():
        for mistake in ({"count": "many"}, {"actor": AnonymousUser()}, {"actor": 7}):
            with pytest.raises(InvalidJobParameters):
                enqueue("count", **mistake)
        with pytest.raises(Refusal) as repeat:
            enqueue(job, actor="billing")
        Entry.objects.create(number=1)
    assert (repeat.value.instance_id, entries(), workers.waiting) == (failed.instance, [1], [])
    assert Action.objects.get(refused=True).actor == "billing"


def test_a_run_that_was_not_handed_over_is_resumed_and_other_hooks_run(monkeypatch, manage, caplog):
    monkeypatch.setattr(enqueuing, "start_worker", Faulty())
    called = []
    with transaction.atomic():
        instance = enqueue("count")
        transaction.on_commit(lambda: called.append("later"))
    assert called == ["later"] and "was not handed to a worker" in caplog.text
    Lease.objects.update(expires_at=timezone.now())
    assert manage("batch", "resume")[0] == 0
    assert (status(instance), entries()) == ("COMPLETED", TEN)


def test_a_broker_gets_it_after_the_commit_or_else_it_fails_aloud(settings, monkeypatch, caplog):
    def gone(execution_id):
        raise BrokerUnavailable("The broker has gone.")

    sent = []
    settings.BATCHADMIN_BROKER_URL = "memory://"
    monkeypatch.setattr(queue, "check_broker", lambda: None)
    monkeypatch.setattr(queue, "send_execution", sent.append)
    with transaction.atomic():
        enqueue("count")
        assert sent == []
    assert sent == [Lease.objects.get(queued=True).pk]
    monkeypatch.setattr(queue, "send_execution", gone)
    instance = enqueue("count", name="second")
    assert status(instance) == "FAILED" and "The broker has gone." in caplog.text
    assert Alert.objects.filter(instance=instance).exists()


def test_it_takes_a_correction(workers, csv_file):
    launch("import_receipts", manifest_id="M", source=csv_file(receipt(1), receipt(2)))
    resent = csv_file(receipt(1, "9.00"), name="resent.csv")
    with transaction.atomic():
        enqueue("import_receipts", manifest_id="N", source=resent, corrects="M", amend=True, missing="remove")
    workers.finish()
    assert Receipt.objects.get().amount == 9


def test_a_parameter_named_actor_works_with_launch_and_is_never_dropped(workers):
    job = make_job(task("a"), identity={"actor": forms.CharField(initial="nobody")})
    assert launch(job, actor="lead").status == "COMPLETED"
    with pytest.raises(InvalidJobParameters, match="parameter named actor"):
        enqueue(job, actor="understudy")


@pytest.mark.sqlite_only
def test_it_does_not_wait_for_a_thread_that_waits_for_the_callers_lock(workers):
    def write():
        with db.writing():
            Entry.objects.create(number=2)
        connection.close()

    with transaction.atomic():
        Entry.objects.create(number=1)
        other = Thread(target=write)
        other.start()
        time.sleep(0.2)
        enqueue("count")
    other.join()
    assert entries() == [1, 2]
