"""The standalone site, as `make demo` sets it up."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

from tests.conftest import ROOT


@pytest.mark.slow
def test_the_demo_has_real_runs_and_is_safe_to_repeat(tmp_path):
    home = tmp_path / "home"
    environment = {name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"}
    environment |= {"BATCHADMIN_HOME": str(home), "DATABASE_URL": "", "BATCHADMIN_DEMO": "1"}

    def manage(*arguments):
        command = [sys.executable, "manage.py", *arguments]
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=True).stdout

    def instances():
        rows = json.loads(manage("batch", "list", "--json", "--limit=99"))["instances"]
        return {row["label"]: row for row in rows if not row["parents"]}

    def demo():
        """Its last import would run for minutes."""
        output = manage("demo")
        running = [label for label, row in instances().items() if row["state"] == "STARTED"]
        os.kill(int(re.search(r"Process (\d+)", output)[1]), signal.SIGKILL)
        return running, re.search(r"Password: (\S{16})", output)[1]

    manage("migrate")
    (running, password), before = demo(), instances()
    states = {"COMPLETED", "SUPERSEDED", "STOPPED", "INPUT_CHANGED", "FAILED", "WORKER_LOST", "UNDONE"}
    assert (running, {row["state"] for row in before.values()} - {"STARTED"}) == (["BACKLOG-1"], states)
    slots = json.loads(manage("batch", "schedules", "nightly_receipts", "--json"))["slots"]
    assert {slot["state"] for slot in slots} >= {"done", "late", "failed", "missing", "skipped", "left out"}
    first, second = ((home / "inbox" / name).read_text().splitlines() for name in ("spend-12.csv", "spend-01.csv"))
    assert first[1] == second[1], "a layout is offered only for the same headings"
    assert demo()[1] != password
    assert instances().keys() - before.keys() == {"BACKLOG-2"}
    assert manage("batch", "restart", str(before["TILLS-12-24"]["id"]), "chunk_size=5000").startswith("COMPLETED")

    adding = f"""
from django.contrib.auth.models import Group, User
from django.test import Client
client = Client(SERVER_NAME="localhost")
client.force_login(User.objects.get(username="demo-operator"))
viewer = Group.objects.get(name="batchadmin Viewer")
form = dict(username="colleague", password1="{password}", password2="{password}", groups=viewer.pk)
client.post("/admin/auth/user/add/", form)
print(User.objects.get(username="colleague").has_perm("batchadmin.view_jobinstance"))
"""
    assert manage("shell", "-v0", "-c", adding).split() == ["True"]

    key = home / "secret_key"
    shown = manage("shell", "-v0", "-c", "from django.conf import settings as s; print(s.DEBUG, s.SECRET_KEY)")
    assert shown.split() == ["False", key.read_text()]
    assert (home.stat().st_mode & 0o077, key.stat().st_mode & 0o077) == (0, 0)


def test_an_https_site_answers_probes_and_scrapes_that_go_round_its_proxy(child_environment, monkeypatch):
    monkeypatch.setenv("BATCHADMIN_URL", "https://batch.example.com")
    monkeypatch.setenv("BATCHADMIN_METRICS_TOKEN", "0123456789abcdefghij")
    visits = """
from django.test import Client
for path, token in [("/health/", ""), ("/metrics/", "0123456789abcdefghij"), ("/metrics/", ""), ("/jobs/", "")]:
    print(Client().get(path, headers={"Host": "localhost:8000", "Authorization": f"Bearer {token}"}).status_code)
"""
    command = [sys.executable, ROOT / "manage.py", "shell", "-v0", "-c", visits]
    assert subprocess.check_output(command, text=True).split() == ["200", "200", "401", "301"]
