"""The console under a real uWSGI, which embeds Python instead of being started by it."""

import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import psutil
import pytest

from batchadmin.models import InstanceSummary, Lease
from tests.conftest import ROOT
from tests.missing import unavailable
from tests.support import TEN, entries, status, wait_for

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.slow]

CSRF_TOKEN = "a" * 32
SETUPS = {
    "one thread": [],
    "threads and --virtualenv": ["--threads", "4", "--virtualenv", sys.prefix],
}


def launch_form(gate):
    return {"name": "first", "gate": gate.folder, "count": 10, "seconds_each": 0, "max_rejects": 0, ":launch": ""}


class Server:
    def __init__(self, options, log, session):
        self.log, self.session = log, session
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        program = Path(sys.prefix, "bin", "uwsgi")
        if not program.exists():
            unavailable("uWSGI is not installed")
        command = [program, "--master", "--die-on-term", "--module", "batchadmin.site.wsgi", "--need-app"]
        command += ["--http-socket", f"127.0.0.1:{self.port}", "--logto", log, *options]
        command += ["--worker-reload-mercy", "10"]  # by default, a worker that misses the signal has a whole minute
        self.process = subprocess.Popen(command, cwd=ROOT, stdin=subprocess.DEVNULL)

    def wait_until_started(self, times):
        wait_for(lambda: self.log.exists() and self.log.read_text().count("spawned uWSGI worker") >= times)

    def send(self, path, form=None):
        headers = {"Cookie": f"sessionid={self.session}; csrftoken={CSRF_TOKEN}", "X-CSRFToken": CSRF_TOKEN}
        body = None if form is None else urlencode(form).encode()
        with urlopen(Request(f"http://127.0.0.1:{self.port}{path}", body, headers), timeout=60) as response:
            return response.read().decode()

    def launch(self, gate):
        self.send("/jobs/count/launch/", launch_form(gate))
        return InstanceSummary.objects.get().pk

    def stop(self):
        self.process.terminate()
        self.process.wait(60)


@pytest.fixture
def uwsgi(console, tmp_path):
    started = []

    def start(*options):
        started.append(Server(options, tmp_path / "uwsgi.log", console.cookies["sessionid"].value))
        started[-1].wait_until_started(1)
        return started[-1]

    yield start
    for server in started:
        server.stop()
        print(server.log.read_text())


@pytest.mark.parametrize("setup", SETUPS)
def test_a_launched_run_outlives_a_reload_and_the_server_and_keeps_no_socket(uwsgi, gate, setup):
    server = uwsgi(*SETUPS[setup])
    gate.hold("read-5")
    instance = server.launch(gate)
    gate.wait_until_reached("read-5")
    server.process.send_signal(signal.SIGHUP)
    server.wait_until_started(2)
    assert "Committed: 3 records." in server.send(f"/instances/{instance}/")
    server.stop()
    socket.create_server(("127.0.0.1", server.port)).close()  # it fails if the run still listens there
    gate.open()
    wait_for(lambda: status(instance) == "COMPLETED")
    assert entries() == TEN


def test_sigterm_reaches_a_run_that_a_thread_with_blocked_signals_launched(console, gate):
    """uWSGI blocks them in every thread but its first. A request cannot choose its thread, so the test blocks them."""
    gate.hold("read-5")
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        console.post("/jobs/count/launch/", launch_form(gate))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    gate.wait_until_reached("read-5")
    psutil.Process(Lease.objects.get().pid).terminate()
    gate.open()
    wait_for(lambda: not Lease.objects.exists())
    assert InstanceSummary.objects.get().status == "STOPPED"


def test_a_worker_that_ends_as_it_starts_fails_the_attempt_and_says_why(uwsgi, gate, monkeypatch):
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "tests.host.unsteady_settings")
    monkeypatch.setenv("HOST_GATE", str(gate.folder))
    gate.fail("start")
    server = uwsgi()
    instance = server.launch(gate)
    wait_for(lambda: status(instance) == "FAILED")
    page = server.send(f"/instances/{instance}/")
    assert "No worker could be started" in page and "RuntimeError: half deployed" in page
