"""A project that is developed on Windows starts there, but runs no jobs."""

import subprocess
import sys

import pytest

from batchadmin.models import InstanceSummary
from tests.conftest import ROOT
from tests.support import status

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.slow]


def manage_without_unix(*arguments):
    command = [sys.executable, "-m", "tests.host.without_unix", *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, done.stdout + done.stderr


@pytest.mark.sqlite_only
def test_the_project_migrates_passes_its_checks_and_serves_pages(child_environment, monkeypatch, tmp_path):
    monkeypatch.setenv("DATABASE_URL", f"sqlite:///{tmp_path}/new.sqlite3")
    assert manage_without_unix("migrate")[0] == 0
    assert manage_without_unix("check", "--database=default")[0] == 0
    visit = "from django.test import Client; print(Client().get('/health/', headers={'Host': 'localhost'}).text)"
    assert manage_without_unix("shell", "-v0", "-c", visit)[1].strip() == "ok"
    assert "runserver" in manage_without_unix("serve")[1]


@pytest.mark.parametrize("command", [["runjob", "count"], ["batch", "worker"], ["batchworker", "1"]])
def test_running_a_job_is_refused(child_environment, command):
    code, output = manage_without_unix(*command)
    assert (code, InstanceSummary.objects.count()) == (2, 0)
    assert "Jobs run only on Linux and other Unix systems" in output


def test_a_run_on_a_unix_machine_can_be_stopped_and_its_process_is_never_signalled(held_at, gate):
    worker = held_at("read-5")
    instance = InstanceSummary.objects.get().pk
    assert manage_without_unix("batch", "stop", instance)[0] == 0
    gate.open()
    assert (worker.outcome()[0], status(instance)) == (5, "STOPPED")
