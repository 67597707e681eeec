"""The standalone site as docs/deploying.md sets it up: nginx, gunicorn, PostgreSQL, Redis and a Celery worker."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import psycopg
import pytest
from django.conf import global_settings
from django.contrib.auth.models import Group, User
from playwright.sync_api import expect

from tests.browser import check_looks, chromium
from tests.conftest import ROOT
from tests.keyboard import Keyboard
from tests.processes.nginx import prepare_nginx
from tests.support import wait_for

MANAGE = [sys.executable, ROOT / "manage.py"]
USERNAME, PASSWORD = "operator", "a password"


@dataclass
class Deployment:
    url: str
    plain_url: str
    certificate: Path
    home: Path
    worker: subprocess.Popen


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def kill_with_descendants(process):
    """A background check leaves its server's process group."""
    for each in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            each.kill()


@contextmanager
def serving(command, port):
    """The server's output is shown if the test fails."""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: server.poll() is not None or is_listening(port))
            assert server.poll() is None
            yield
        finally:
            if server.poll() is None:
                kill_with_descendants(psutil.Process(server.pid))


@pytest.fixture
def deployment(worker, settings, monkeypatch, tmp_path_factory):
    """Its processes have the site's own settings, and share this test's database. Mark the test `postgres_only`."""
    folder = tmp_path_factory.mktemp("site")
    plain_port, tls_port, site_port = free_ports(3)
    nginx = prepare_nginx(folder, plain_port=plain_port, tls_port=tls_port, site_port=site_port)
    url, home = f"https://127.0.0.1:{tls_port}", folder / "home"
    monkeypatch.delenv("DJANGO_SETTINGS_MODULE")
    monkeypatch.setenv("BATCHADMIN_URL", url)
    monkeypatch.setenv("BATCHADMIN_HOME", str(home))
    monkeypatch.setenv("BATCHADMIN_BIND", f"127.0.0.1:{site_port}")
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(folder))  # for gunicorn's control socket

    subprocess.run([*MANAGE, "migrate", "--verbosity=0"], check=True)
    celery = worker()
    settings.PASSWORD_HASHERS = global_settings.PASSWORD_HASHERS
    User.objects.create_user(USERNAME, password=PASSWORD).groups.add(Group.objects.get(name="batchadmin Operator"))
    with serving([*MANAGE, "serve"], site_port), serving(nginx, tls_port):
        yield Deployment(url, f"http://127.0.0.1:{plain_port}", folder / "certificate.pem", home, celery)


@pytest.fixture
def keyboard(deployment, monkeypatch):
    """That of an operator who has just logged in."""
    with chromium(monkeypatch) as new_page:
        page = new_page(base_url=deployment.url, ignore_https_errors=True)
        page.goto("/")
        check_looks(page)
        keyboard = Keyboard(page)
        keyboard.type("Username", USERNAME)
        keyboard.type("Password", PASSWORD)
        keyboard.hit("Enter")
        expect(page.get_by_role("heading", name="Attention", level=1)).to_be_visible()
        yield keyboard


@contextmanager
def holding(statement, *parameters):
    """Keeps the statement's locks until the end of the block, and then takes it back. Gives those who wait for them."""

    def waiting():
        query = "SELECT DISTINCT pid FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
        return [pid for (pid,) in holder.execute(query)]

    with psycopg.connect(os.environ["DATABASE_URL"]) as holder, holder.transaction(force_rollback=True):
        holder.execute(statement, parameters)
        yield waiting
