import pytest

from batchadmin import launch
from batchadmin.models import (
    JobExecution,
)
from tests.console.support import post
from tests.support import status, wait_for

pytestmark = pytest.mark.django_db(transaction=True)


def test_bulk_actions_confirm_first_and_report_each_refusal(console, failed, gate):
    gate.fail("write-2")
    others = [launch("count", name=name, gate=gate.folder).instance for name in "ab"]
    all_matches = {"action": "restart", "matching": "on", "filters": "job=count"}
    chosen = console.post("/instances/bulk/", all_matches, follow=True).context["chosen"]
    assert ([row.id for row, _ in chosen], JobExecution.objects.count()) == (others, 3)
    launch("count", name="a")
    gate.open()

    selected = [f"{instance}:1" for instance in others]
    shown = post(console, "/instances/bulk/", action="restart", selected=selected, confirmed="")
    assert (
        "1 restarted, 1 refused" in shown and "but the latest is attempt 2" in shown and "The last action was" in shown
    )
    wait_for(lambda: status(others[1]) == "COMPLETED")
    shown = post(
        console,
        "/instances/bulk/",
        action="abandon",
        selected=[f"{failed.instance}:1", selected[1]],
        confirmed="",
        reason="x",
    )
    assert "1 abandoned, 1 refused" in shown and status(failed.instance) == "ABANDONED"


def test_a_bulk_restart_leaves_a_selected_child_to_its_parent(console, failed_family, no_workers):
    selected = [f"{instance}:1" for instance in reversed(failed_family)]
    shown = post(console, "/instances/bulk/", action="restart", selected=selected, confirmed="")
    assert "2 restarted, 0 refused" in shown and "is left to its parent" in shown
    assert [status(instance) for instance in failed_family] == ["STARTING", "FAILED"]
