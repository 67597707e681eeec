import json
import signal
import subprocess
import sys

import pytest

from batchadmin.models import InstanceSummary
from tests.alerts.conftest import states
from tests.conftest import ROOT
from tests.processes.conftest import redis, worker  # noqa: F401
from tests.support import wait_for

pytestmark = pytest.mark.django_db(transaction=True)

SCRIPT = """
import asyncio, multiprocessing, sys
import django
django.setup()
from batchadmin import launch, signals, wait_for_alerts

def fail():
    launch("import_receipts", manifest_id="M", source=sys.argv[1])

def task():
    fail()
    wait_for_alerts()

async def page(**details):
    await asyncio.to_thread(print, "paged")
"""


@pytest.fixture
def hanging(hook, monkeypatch):
    """The webhook of the processes that the test starts."""
    monkeypatch.setenv("BATCHADMIN_WEBHOOKS", json.dumps([hook.as_json]))
    hook.answer = "hang"
    return hook


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_wait_and_keeps_the_exit_code(hanging, spawn, monkeypatch, bad_third, number):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)  # so the result is printed only as the wait begins
    process = spawn("runjob", "import_receipts", "manifest_id=M", f"source={bad_third}", "max_rejects=1", "-v0")
    assert json.loads(process.stdout.readline())["status"] == "COMPLETED"
    wait_for(lambda: hanging.requests)
    process.send_signal(number)
    _, errors = process.communicate(timeout=60)
    assert (process.returncode, errors, states()) == (0, "", {"webhook 1": "waiting"})


@pytest.mark.parametrize(
    "ending",
    [
        "fail()",
        "signals.incident.connect(page); task()",
        "multiprocessing.get_context('fork').Process(target=task).start()",
    ],
    ids=["a script", "an async receiver", "a forked child"],
)
def test_a_process_of_the_projects_own_finishes_its_tries(hanging, child_environment, bad_third, ending):
    with subprocess.Popen([sys.executable, "-c", SCRIPT + ending, bad_third], cwd=ROOT) as process:
        wait_for(lambda: hanging.requests)
        hanging.release.set()
    assert (process.returncode, set(states().values())) == (0, {"sent"})


@pytest.mark.slow
def test_a_try_holds_no_celery_slot_and_a_shutdown_lets_it_finish(hanging, worker, manage, bad_third):  # noqa: F811
    process = worker()
    manage("runjob", "import_receipts", "manifest_id=M", f"source={bad_third}", "--queue", "--json")
    _, queued = manage("runjob", "count", "--queue", "--json")
    wait_for(lambda: InstanceSummary.objects.get(pk=queued["instance"]).status == "COMPLETED")
    process.terminate()
    hanging.release.set()
    process.wait(60)
    assert states() == {"webhook 1": "sent"}  # the try would have been cut off before a slot that it held was free
