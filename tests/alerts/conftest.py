import json
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from django.utils import timezone

from batchadmin import TaskStep, launch, signals, wait_for_alerts
from batchadmin.definition import registry
from batchadmin.models import Delivery
from tests.docs.test_examples import run_examples
from tests.support import make_job

SECRET = "whsec_" + b64encode(b"0123456789abcdefghijklmn").decode()
PATH = "/services/never-to-be-shown"

is_genuine = run_examples("docs/alerts.md")["is_genuine"]


class Hook(ThreadingHTTPServer):
    """`answer` is a status, or "hang", "drip", "echo" or "endless". Hanging ends with `release`."""

    def __init__(self, tls):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}{PATH}"
        self.as_json = {"URL": self.url, "SECRET": SECRET}
        self.as_slack = {"URL": self.url, "FORMAT": "slack"}
        self.answer = 200
        self.requests = []
        self.release = threading.Event()
        self.was_cut_off = threading.Event()

    def subjects(self):
        return [each.json["data"]["subject"] for each in self.requests if each.is_genuine]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        answer = self.server.answer
        is_signed = is_genuine(SECRET, self.headers, body)
        self.server.requests.append(
            SimpleNamespace(headers=self.headers, body=body, json=json.loads(body), is_genuine=is_signed)
        )
        try:
            self._answer(answer)
        except OSError:
            self.server.was_cut_off.set()

    def do_GET(self):
        self.server.requests.append("a redirect was followed")

    def _answer(self, answer):
        if answer == "hang":
            self.server.release.wait()
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        elif answer == "drip":
            self._write_for_ever(b"HTTP/1.0 200 OK\r\nSlow: ")
        elif answer == "endless":
            self._write_for_ever(b"HTTP/1.0 200 OK\r\n\r\n")
        elif answer == "echo":
            self.wfile.write(f"{self.server.url} {SECRET}\r\n".encode())
        else:
            self.wfile.write(f"HTTP/1.0 {answer} {PATH}\r\nLocation: {self.server.url}\r\n\r\n{PATH}".encode())

    def _write_for_ever(self, start):
        self.wfile.write(start)
        while not self.server.release.wait(0.02):
            self.wfile.write(b"x")


@pytest.fixture
def new_hook(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    hooks = []

    def start(tls=None):
        hooks.append(Hook(tls))
        threading.Thread(target=hooks[-1].serve_forever, args=[0.01], daemon=True).start()
        return hooks[-1]

    yield start
    for each in hooks:
        each.release.set()
        each.shutdown()
        each.server_close()


@pytest.fixture
def hook(new_hook, settings):
    server = new_hook()
    settings.BATCHADMIN_WEBHOOKS = [server.as_json]
    return server


@pytest.fixture(autouse=True)
def nothing_overdue(own_registry):
    del registry._jobs["close_day"]


@pytest.fixture
def connect():
    connected = []

    def connect(receiver, **options):
        connected.append((receiver, options))
        signals.incident.connect(receiver, **options)

    yield connect
    for receiver, options in connected:
        signals.incident.disconnect(receiver, **options)


@pytest.fixture
def retry(manage):
    """Runs `batch monitor` as if every pause had passed."""

    def run(*flags):
        Delivery.objects.update(due_at=timezone.now())
        return manage("batch", "monitor", *flags)

    return run


def states():
    return dict(Delivery.objects.values_list("channel_name", "state"))


def failing_job(error="It broke.", **arguments):
    def fail(run):
        raise ValueError(error)

    return make_job(TaskStep("load", fail), **arguments)


def launch_and_send(job, **parameters):
    result = launch(job, **parameters)
    wait_for_alerts()
    return result
