"""The standalone site, as `make demo` sets it up."""

import json
import os
import re
import subprocess
import sys

from tests.conftest import ROOT


def test_the_demo_has_real_runs_and_is_safe_to_repeat(tmp_path):
    home = tmp_path / "home"
    environment = {name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"}
    environment |= {"BATCHADMIN_HOME": str(home), "DATABASE_URL": ""}

    def manage(*arguments):
        command = [sys.executable, "manage.py", *arguments]
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=True).stdout

    def instances():
        return {row["label"]: row for row in json.loads(manage("batch", "list", "--json"))["instances"]}

    manage("migrate")
    first_password, before = re.findall(r"Password: (\S{16})", manage("demo")), instances()
    assert {label: row["state"] for label, row in before.items()} == {
        "DEMO-COMPLETED": "COMPLETED",
        "DEMO-CHANGED": "INPUT_CHANGED",
        "DEMO-BAD-RECORD": "FAILED",
        "DEMO-KILLED": "FAILED",
        "DEMO-CLOSE-DAY": "FAILED",
    }
    assert [] != first_password != re.findall(r"Password: (\S{16})", manage("demo"))
    assert instances() == before
    assert manage("batch", "restart", str(before["DEMO-KILLED"]["id"]), "chunk_size=5000").startswith("COMPLETED")

    key = home / "secret_key"
    shown = manage("shell", "-v0", "-c", "from django.conf import settings as s; print(s.DEBUG, s.SECRET_KEY)")
    assert shown.split() == ["False", key.read_text()]
    assert (home.stat().st_mode & 0o077, key.stat().st_mode & 0o077) == (0, 0)
