import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.missing import unavailable
from tests.support import wait_for

pytest.register_assert_rewrite("tests.processes.deployment")
from tests.processes.deployment import deployment, keyboard  # noqa: E402, F401


@pytest.fixture
def redis(settings, monkeypatch):
    if not shutil.which("redis-server"):
        unavailable("redis-server is not installed")
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder, "socket")
        command = ["redis-server", "--port", "0", "--unixsocket", socket, "--save", ""]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
            wait_for(socket.exists)
            settings.BATCHADMIN_BROKER_URL = f"redis+socket://{socket}"
            monkeypatch.setenv("BATCHADMIN_BROKER_URL", settings.BATCHADMIN_BROKER_URL)
            server.socket = str(socket)
            yield server
            server.kill()


@pytest.fixture
def worker(redis, child_environment, tmp_path):
    """Starts one with a single slot, in a process group of its own."""
    started = []

    def start(*options, script=ROOT / "manage.py"):
        command = [sys.executable, script, "batch", *options, "worker", "--concurrency=1"]
        with (tmp_path / "workers.log").open("a") as log:
            started.append(subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    print((tmp_path / "workers.log").read_text() if started else "")
