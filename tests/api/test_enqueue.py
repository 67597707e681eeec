import time
from datetime import timedelta
from threading import Thread

import pytest
from django import forms
from django.contrib.auth.models import AnonymousUser
from django.db import connection, transaction
from django.utils import timezone

from batchadmin import (
    Approval,
    BrokerUnavailable,
    InvalidJobParameters,
    JobExecutionAlreadyRunning,
    JobInstanceAlreadyComplete,
    JobStep,
    ManifestMismatch,
    Refusal,
    SourceField,
    TaskStep,
    db,
    enqueue,
    launch,
    operations,
    register,
)
from batchadmin.engine.dispatch import queue
from batchadmin.models import Action, Alert, JobInstance, Lease, Manifest
from batchadmin.operations import enqueuing
from jobs.models import Receipt
from tests.sandbox.models import Entry
from tests.support import TEN, TESTER, Faulty, entries, make_job, receipt, status, task, wait_for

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


@pytest.mark.parametrize("second_day", ["1", "2"])
def test_a_long_transaction_does_not_take_its_own_run_for_lost(workers, settings, second_day):
    settings.BATCHADMIN_LEASE_SECONDS = 1
    job = register(make_job(task("a"), identity={"day": forms.CharField()}, serial=True))
    with transaction.atomic():
        first = enqueue(job, day="1")
        time.sleep(1.2)
        with pytest.raises(JobExecutionAlreadyRunning):
            enqueue(job, day=second_day)
    assert (status(first), len(workers.waiting)) == ("STARTING", 1)


def test_recovery_just_after_a_long_transaction_leaves_the_run_alone(workers, settings):
    settings.BATCHADMIN_LEASE_SECONDS = 1
    with transaction.atomic():
        transaction.on_commit(lambda: operations.recover(TESTER))
        instance = enqueue("count")
        time.sleep(1.2)
    assert (status(instance), len(workers.waiting)) == ("STARTING", 1)


def test_a_run_that_an_earlier_hook_kept_from_starting_is_resumed(workers, manage, settings):
    settings.BATCHADMIN_LEASE_SECONDS = 1
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        transaction.on_commit(lambda: 1 / 0)
        instance = enqueue("count")
    assert (status(instance), workers.waiting) == ("STARTING", [])
    wait_for(lambda: operations.recover(TESTER))
    assert (manage("batch", "resume")[0], entries()) == (0, TEN)


def test_another_file_at_the_same_path_does_not_mark_the_running_instance(workers, csv_file):
    enqueue("import_receipts", manifest_id="M", source=csv_file(receipt(1)))
    pinned = Manifest.objects.values().get()
    with pytest.raises(ManifestMismatch):
        enqueue("import_receipts", manifest_id="M", source=csv_file(receipt(2)))
    assert Manifest.objects.values().get() == pinned


def test_a_job_that_can_ask_for_approval_needs_an_actor(workers):
    child = make_job(task("a"))
    parent = register(make_job(JobStep("child", child), Approval("release")))
    for job in (parent, child, make_job(task("a"), approve_changes=True)):
        with pytest.raises(InvalidJobParameters, match="can ask for approval"):
            enqueue(job)


def test_whoever_enqueued_a_run_cannot_approve_it(api_as, user_with, workers):
    user = user_with("view_jobinstance", "approve_jobinstance")
    instance = enqueue(make_job(Approval("release"), task("pay")), actor=user)
    workers.finish()
    reply = api_as(user).post(f"/api/instances/{instance}/approve/", attempt=1, reason="Mine")
    assert reply.json()["error"]["type"] == "ApprovalRefused"


def test_two_corrections_share_a_transaction(workers, csv_file):
    for number in (1, 2):
        launch("import_receipts", manifest_id=f"M{number}", source=csv_file(receipt(number), name=f"{number}.csv"))
    with transaction.atomic():
        for number in (1, 2):
            resent = csv_file(receipt(number, "9.00"), name=f"resent-{number}.csv")
            enqueue("import_receipts", manifest_id=f"N{number}", source=resent, corrects=f"M{number}", amend=True)
    workers.finish()
    assert [each.amount for each in Receipt.objects.all()] == [9, 9]


def test_another_file_is_told_from_a_repeat_after_a_job_without_a_manifest_has_ended(workers, csv_file):
    job = register(make_job(task("work"), identity={"day": forms.CharField()}, options={"source": SourceField()}))
    first = csv_file("1", name="first.csv")
    enqueue(job, day="1", source=first)
    workers.finish()
    with pytest.raises(JobInstanceAlreadyComplete):
        enqueue(job, day="1", source=first)
    with pytest.raises(ManifestMismatch):
        enqueue(job, day="1", source=csv_file("2", name="second.csv"))
