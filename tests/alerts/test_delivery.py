import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.core.mail.backends.locmem import EmailBackend
from django.db import connection, transaction
from django.utils import timezone

from batchadmin import launch, operations, register
from batchadmin.engine.delivery import channel, sending
from batchadmin.models import Alert, Delivery, InstanceSummary, Lease
from batchadmin.repository import alerts
from batchadmin.testing import run_job, wait_for_alerts
from tests.alerts.conftest import failing_job, launch_and_send
from tests.support import TESTER, Faulty, make_job, task, wait_for

pytestmark = pytest.mark.django_db(transaction=True)


def states():
    return dict(Delivery.objects.values_list("channel_name", "state"))


def test_a_channel_that_hangs_holds_up_neither_a_launch_nor_another_channel(new_hook, settings, mailoutbox):
    slow, quick = new_hook(), new_hook()
    slow.answer = "hang"
    settings.BATCHADMIN_WEBHOOKS, settings.BATCHADMIN_ALERT_TO = [slow.as_json, quick.as_json], ["ops@example.com"]
    launch(failing_job())
    wait_for(lambda: slow.requests and states() == {"mail": "sent", "webhook 1": "waiting", "webhook 2": "sent"})
    assert launch(make_job(task("next"))).status == "COMPLETED" and not Lease.objects.exists()
    slow.release.set()
    wait_for_alerts()
    assert set(states().values()) == {"sent"}
    assert [len(each) for each in (slow.requests, quick.requests, mailoutbox)] == [1, 1, 1]


@pytest.mark.postgres_only
def test_a_try_holds_no_database_connection_while_it_waits(hook):
    def connections():
        with connection.cursor() as cursor:
            cursor.execute("SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND usename = user")
            return set(cursor.fetchall())

    before = connections()
    hook.answer = "hang"
    launch(failing_job())
    wait_for(lambda: hook.requests and connections() <= before)
    hook.release.set()
    wait_for_alerts()
    assert states() == {"webhook 1": "sent"}


def test_only_the_receivers_and_mail_that_failed_are_tried_again(connect, settings, monkeypatch, retry, mailoutbox):
    settings.BATCHADMIN_ALERT_TO = ["ops@example.com"]
    working = EmailBackend.send_messages
    monkeypatch.setattr(EmailBackend, "send_messages", lambda *arguments: 1 / 0)
    calls = []
    fail_once = Faulty()

    async def asynchronous(sender, kind, team, **details):
        calls.append(("asynchronous", sender, kind, team))

    job = failing_job()
    connect(lambda sender, **details: calls.append(("steady", sender)))
    connect(lambda sender, **details: (calls.append(("unsteady", sender)), fail_once()))
    connect(lambda sender, **details: calls.append(("of another job", sender)), sender=failing_job())
    connect(asynchronous, sender=job)
    launch_and_send(job)
    assert set(calls) == {("steady", job), ("unsteady", job), ("asynchronous", job, "failed", "")}
    monkeypatch.setattr(EmailBackend, "send_messages", working)
    calls.clear()
    assert (retry()[0], [name for name, _ in calls], len(mailoutbox)) == (0, ["unsteady"], 1)


def test_a_receiver_that_hangs_is_left_behind(connect, monkeypatch):
    monkeypatch.setattr(channel, "SECONDS_FOR_A_TRY", 0.1)
    release = threading.Event()
    connect(lambda **details: release.wait())
    launch_and_send(failing_job())
    release.set()
    assert Delivery.objects.get().error == "It did not answer within 0.1 seconds."


def test_the_pauses_grow_and_the_tries_end_after_a_day(hook, monkeypatch):
    hook.answer = 503
    now = began = timezone.now() + timedelta(minutes=1)
    monkeypatch.setattr(alerts, "timezone", SimpleNamespace(now=lambda: now))
    launch_and_send(failing_job())
    Delivery.objects.update(since=began)
    pauses = []
    while (delivery := Delivery.objects.get()).state == "waiting":
        pauses.append((delivery.due_at - now) / timedelta(minutes=1))
        now = delivery.due_at
        operations.monitor(TESTER)
    assert pauses == [1, 2, 4, 8, 15, 30] + [60] * 23
    assert (delivery.state, now - began, len(hook.requests)) == ("undelivered", timedelta(days=1), 30)


def test_an_alert_commits_with_its_incident_and_outlives_a_crash_before_the_first_try(hook, monkeypatch, manage):
    with pytest.raises(ValueError, match="broke"), transaction.atomic():
        run_job(failing_job())
    assert not Delivery.objects.exists()
    with monkeypatch.context() as patched:
        patched.setattr(sending, "start", lambda alert_ids: None)
        launch_and_send(failing_job())
    assert hook.requests == []
    assert (manage("batch", "monitor")[0], len(hook.subjects())) == (0, 1)


def test_within_a_tests_transaction_the_commit_callbacks_send_it(hook, django_capture_on_commit_callbacks):
    with transaction.atomic():
        with django_capture_on_commit_callbacks(execute=True):
            run_job(make_job(task("a"), announce_completion=True))
        assert len(hook.subjects()) == 1


def test_a_short_runjob_process_sends_its_alert_before_it_ends(hook, spawn, monkeypatch, bad_third):
    monkeypatch.setenv("BATCHADMIN_WEBHOOKS", json.dumps([hook.as_json]))
    hook.answer = "hang"
    process = spawn("runjob", "import_receipts", "manifest_id=M-47", f"source={bad_third}", "-v0")
    assert json.loads(process.stdout.readline())["status"] == "FAILED"
    wait_for(lambda: hook.requests)
    hook.release.set()
    assert (process.wait(), states()) == (1, {"webhook 1": "sent"})
    assert hook.subjects() == ["import_receipts M-47 failed in step load"]


@pytest.mark.postgres_only
def test_two_monitors_that_race_send_each_alert_once(hook, monkeypatch):
    hook.answer = 500
    for _ in range(3):
        launch_and_send(failing_job())
    late = failing_job(expected_every=timedelta(days=1))
    Delivery.objects.update(due_at=timezone.now())
    hook.answer, hook.requests = 200, []
    together = threading.Barrier(2, timeout=60)

    def in_step(function):
        return lambda *arguments: (together.wait(), function(*arguments))[1]

    def monitor():
        try:
            operations.monitor(TESTER)
        finally:
            connection.close()

    register(late)
    monkeypatch.setattr(alerts, "add", in_step(alerts.add))
    monkeypatch.setattr(alerts, "due", in_step(alerts.due))
    monkeypatch.setattr(alerts, "claim", in_step(alerts.claim))
    with ThreadPoolExecutor() as pool:
        for each in [pool.submit(monitor), pool.submit(monitor)]:
            each.result()
    assert sorted(hook.subjects()) == sorted(Alert.objects.values_list("subject", flat=True))
    assert list(Delivery.objects.values_list("state", flat=True)) == ["sent"] * 4


def test_a_purge_leaves_an_outstanding_alert_to_a_later_one(hook, manage, retry):
    launch_and_send(make_job(task("a"), announce_completion=True))
    hook.answer = 500
    unsent = launch_and_send(make_job(task("a"), announce_completion=True)).instance
    InstanceSummary.objects.update(updated_at=timezone.now() - timedelta(days=2))
    manage("batch", "purge", "--older-than=1d", "--delete")
    assert (Alert.objects.get().instance_id, Delivery.objects.count()) == (unsent, 1)
    hook.answer = 200
    retry()
    manage("batch", "purge", "--older-than=1d", "--delete")
    assert (Alert.objects.count(), Delivery.objects.count()) == (0, 0)
