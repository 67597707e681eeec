import json
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.core.mail.backends.locmem import EmailBackend
from django.db import connection, transaction
from django.utils import timezone

from batchadmin import launch, operations, register, signals
from batchadmin.engine.delivery import senders, sending
from batchadmin.models import Alert, Delivery, InstanceSummary, Lease
from batchadmin.repository import alerts
from batchadmin.testing import run_job, wait_for_alerts
from tests.alerts.conftest import failing_job, launch_and_send, states
from tests.support import TESTER, Faulty, make_job, task, wait_for

pytestmark = pytest.mark.django_db(transaction=True)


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


def test_a_receiver_that_hangs_is_left_behind_and_its_late_success_counts(connect, monkeypatch):
    monkeypatch.setattr(senders, "_SECONDS_FOR_AN_ANSWER", 0.1)
    release = threading.Event()
    connect(lambda **details: release.wait())
    launch_and_send(failing_job())
    left_behind = Delivery.objects.values_list("state", "error").get()
    release.set()
    assert left_behind == ("waiting", "It did not answer within 0.1 seconds.")
    wait_for(lambda: Delivery.objects.get().state == "sent")


def test_a_burst_has_one_thread_for_each_channel(new_hook, settings):
    hooks = [new_hook(), new_hook()]
    for each in hooks:
        each.answer = "hang"
    settings.BATCHADMIN_WEBHOOKS = [each.as_json for each in hooks]
    for _ in range(4):
        launch(failing_job())
    wait_for(lambda: all(each.requests for each in hooks))
    assert sum(each.name == "batchadmin-alerts" for each in threading.enumerate()) == 2
    for each in hooks:
        each.release.set()
    wait_for_alerts()
    assert [len(each.requests) for each in hooks] == [4, 4]


def test_what_has_queued_for_too_long_is_left_to_the_monitor(hook, monkeypatch, manage):
    with monkeypatch.context() as patched:
        patched.setattr(senders, "_SECONDS_IN_A_QUEUE", -1)
        launch_and_send(failing_job())
    assert hook.requests == []
    assert (manage("batch", "monitor")[0], len(hook.requests)) == (0, 1)


def test_a_test_finds_the_mail_as_soon_as_the_launch_returns(settings, mailoutbox, monkeypatch):
    settings.BATCHADMIN_ALERT_TO = ["ops@example.com"]
    monkeypatch.delattr(senders, "queue_try")
    launch(failing_job())
    assert (len(mailoutbox), states()) == (1, {"mail": "sent"})


def test_a_receiver_that_the_monitor_lacks_keeps_waiting_when_another_appears(connect, retry):
    def pager(**details):
        raise OSError

    connect(pager)
    launch_and_send(failing_job())
    signals.incident.disconnect(pager)
    connect(lambda **details: None)
    code, output = retry()
    assert (code, list(states().values())) == (1, ["waiting"]) and "does not have this receiver" in output


def test_a_monitor_that_was_down_for_two_days_still_tries_seven_times(hook, retry):
    hook.answer = 503
    launch_and_send(failing_job())
    Delivery.objects.update(since=timezone.now() - timedelta(days=2))
    for _ in range(8):
        retry()
    assert (len(hook.requests), states()) == (7, {"webhook 1": "undelivered"})


@pytest.mark.sqlite_only
def test_a_success_is_recorded_although_another_process_has_a_chunk_open(hook, monkeypatch):
    monkeypatch.setitem(connection.settings_dict["OPTIONS"], "timeout", 0.01)
    hook.answer = "hang"
    with monkeypatch.context() as patched:
        patched.setattr(sending, "start", lambda alert_ids: None)
        launch(failing_job())
    sending.start()
    wait_for(lambda: hook.requests)
    with closing(sqlite3.connect(connection.settings_dict["NAME"])) as other:
        other.execute("BEGIN IMMEDIATE")
        hook.release.set()
        time.sleep(0.3)
    wait_for_alerts()
    assert states() == {"webhook 1": "sent"}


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
