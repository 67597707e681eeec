import os

import psutil
import pytest

from batchadmin import TaskStep, launch
from batchadmin.models import (
    Action,
    InstanceSummary,
    JobExecution,
    Lease,
)
from tests.console.support import HTMX, post
from tests.support import Faulty, entries, make_job, status, wait_for

pytestmark = pytest.mark.django_db(transaction=True)


def test_restart_runs_in_its_own_session_and_can_be_stopped(console, gate, manage):
    gate.fail("write-2")
    instance = launch("count", gate=gate.folder).instance
    gate.open()
    gate.hold("read-6")
    instance_url = f"/instances/{instance}/"

    assert "was restarted" in post(console, f"{instance_url}restart/")
    assert "already running" in post(console, f"{instance_url}restart/")
    gate.wait_until_reached("read-6")
    worker = psutil.Process(Lease.objects.get().pid)
    assert os.getsid(worker.pid) == worker.pid
    fragment = console.get(instance_url, headers=HTMX).text
    assert "Committed: 3 records." in fragment and "hx-trigger" in fragment and "<html" not in fragment

    assert manage("batchworker", Lease.objects.get().pk)[0] == 6  # as when a queue delivers it twice
    assert "already running" in post(console, f"{instance_url}abandon/", reason="x")
    assert "Stopping" in post(console, f"{instance_url}stop/")
    gate.open()
    wait_for(lambda: status(instance) == "STOPPED")
    assert entries() == [1, 2, 3] and "Resume at record 4" in console.get(instance_url).text


def test_a_worker_that_cannot_start_leaves_the_instance_restartable(console, failed, instance_url, settings, bad_third):
    settings.BATCHADMIN_HOME = bad_third
    assert "No worker could be started" in post(console, f"{instance_url}restart/")
    assert launch("import_receipts", manifest_id="M", max_rejects=1).status == "COMPLETED"


def test_restart_confines_a_new_path_and_shows_changed_input(console, instance_url, bad_third, tmp_path):
    copy = tmp_path / "copy.csv"
    copy.write_bytes(bad_third.read_bytes())
    bad_third.write_text("changed")
    assert "The console may not read" in post(console, f"{instance_url}restart/", source=copy)
    assert "The input has changed" in post(console, f"{instance_url}restart/", source=bad_third)
    assert "Bad records allowed &#x27;many&#x27; is not valid" in post(
        console, f"{instance_url}restart/", max_rejects="many"
    )
    assert JobExecution.objects.count() == 1
    with copy.open("rb") as original:
        post(console, f"{instance_url}restart/", max_rejects=1, **{"source:upload": original})
    wait_for(lambda: InstanceSummary.objects.get().status == "COMPLETED")


def test_a_restart_that_cannot_get_anywhere_says_why_and_offers_abandon(console):
    handler = TaskStep("alert", lambda run: 1 / 0)
    result = launch(make_job(TaskStep("pay", Faulty(), start_limit=1, on={"FAILED": handler})))
    shown = console.get(f"/instances/{result.instance}/").text
    assert "failed in pay." in shown and "<button disabled" in shown and "its start limit is 1" in shown
    assert "Abandon for good" in console.get(f"/instances/{result.instance}/plan/").text
    assert len(console.get("/instances/", {"q": "ZeroDivisionError"}).context["rows"]) == 1


def test_a_parent_and_its_child_link_to_each_other_and_the_plan_goes_inside(console, bad_third, tmp_path):
    parent = launch("close_day", manifest_id="M", source=bad_third, target=tmp_path / "out.csv", chunk_size=2)
    pages = f"/instances/{parent.instance}/", f"/instances/{parent.steps[0].child}/"
    shown = console.get(pages[0]).text
    assert f'href="{pages[1]}"' in shown and f'href="{pages[0]}"' in console.get(pages[1]).text
    for text in ("Committed: 2 of 4 records.", "depends on a branch", "Reject this record and resume"):
        assert text in console.get(f"{pages[0]}plan/").text

    post(console, f"{pages[0]}restart/", chunk_size=9, **{":reject": parent.execution, ":note": "Agreed"})
    restart = Action.objects.filter(name="restart").earliest("pk")
    assert (restart.reason, restart.outcome) == (
        "Agreed",
        "Attempt 2 began with Chunk size: 9 · Bad records allowed: 1.",
    )
    wait_for(lambda: status(parent.instance) == "COMPLETED")
    assert "COMPLETED WITH REJECTS" in console.get(pages[0]).text
