import pytest

from batchadmin import launch, operations
from batchadmin.models import (
    Action,
    JobExecution,
)
from jobs.models import Receipt
from tests.console.support import post
from tests.support import entries, status

pytestmark = pytest.mark.django_db(transaction=True)


def test_a_stop_before_the_worker_starts_is_kept(console, gate, manage, monkeypatch):
    gate.fail("write-2")
    instance = launch("count", gate=gate.folder).instance
    gate.open()
    waiting = []
    monkeypatch.setattr(operations.launching, "start_worker", waiting.append)
    post(console, f"/instances/{instance}/restart/"), post(console, f"/instances/{instance}/stop/")
    assert [manage("batchworker", *waiting)[0] for _ in range(2)] == [5, 6]
    assert (status(instance), entries()) == ("STOPPED", [])


def test_a_stale_tab_changes_nothing(console, failed, instance_url):
    launch("import_receipts", manifest_id="M")
    for action in ("restart", "abandon"):
        assert "but the latest is attempt 2" in post(console, f"{instance_url}{action}/", reason="x", **{":attempt": 1})
    launch("import_receipts", manifest_id="M", max_rejects=1)
    for action in ("restart", "stop", "abandon"):
        assert "already complete" in post(console, f"{instance_url}{action}/", reason="x", **{":attempt": 1})
    assert (JobExecution.objects.count(), Action.objects.filter(refused=True).count()) == (3, 5)


def test_abandon_needs_a_reason_and_is_logged(console, operator, failed, instance_url):
    assert "Give a reason" in post(console, f"{instance_url}abandon/", reason=" ")
    assert "resent" in post(console, f"{instance_url}abandon/", reason="resent")
    action = Action.objects.get(name="abandon")
    assert (action.actor, action.channel, Receipt.objects.count()) == (operator.username, "console", 2)


def test_a_note_may_hold_nul_but_has_a_limit(console, instance_url):
    assert "Keep the note to 2,000" in post(console, f"{instance_url}note/", note="x" * 2001)
    post(console, f"{instance_url}note/", note="a\0b")
    assert Action.objects.get(name="note").reason == "a\\x00b"


def test_a_note_is_added_once_even_if_it_repeats_the_reason_of_the_last_action(console, instance_url):
    post(console, f"{instance_url}abandon/", reason="Wrong file")
    for note in ("Wrong file", "Wrong file", "a\0b", "a\0b"):
        post(console, f"{instance_url}note/", note=note)
    notes = Action.objects.filter(name="note").order_by("pk")
    assert [each.reason for each in notes] == ["Wrong file", "a\\x00b"]
