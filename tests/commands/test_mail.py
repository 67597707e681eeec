"""Alerts from the standalone site, to a real SMTP server."""

import os
import socket
import ssl
import subprocess
import sys

import django
import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.conftest import ROOT

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.sqlite_only]

RELAY = "127.0.0.2"  # this machine, but under an address that the site takes for another's
LOGIN = {"USER": "ops", "PASSWORD": "secret"}


class Inbox:
    def __init__(self):
        self.encrypted, self.logins = [], []

    async def handle_DATA(self, server, session, envelope):
        assert b"close_day is overdue" in envelope.content
        self.encrypted.append(server.transport.get_extra_info("ssl_object") is not None)
        return "250 OK"

    def authenticate(self, server, session, envelope, mechanism, login):
        self.logins.append(login.password.decode())
        return AuthResult(success=True)


@pytest.fixture
def tls(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-subj", "/CN=relay", "-addext", f"subjectAltName=IP:{RELAY}", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


@pytest.fixture
def relay():
    """It would take a password in the clear, so only the site can prevent that."""
    servers = []

    def start(**options):
        inbox = Inbox()
        with socket.create_server((RELAY, 0)) as free:
            inbox.port = free.getsockname()[1]
        options |= {"authenticator": inbox.authenticate, "auth_require_tls": False}
        servers.append(Controller(inbox, hostname=RELAY, port=inbox.port, **options))
        servers[-1].start()
        return inbox

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def monitor(child_environment, tmp_path):
    """Runs `batch monitor`, which finds close_day overdue. Gives its exit code, and its errors and warnings."""

    def run(own_settings="", **variables):
        (tmp_path / "own_settings.py").write_text(f"from batchadmin.site.settings import *\n{own_settings}\n")
        environment = {f"BATCHADMIN_EMAIL_{name}": str(value) for name, value in variables.items()}
        environment |= {"DJANGO_SETTINGS_MODULE": "own_settings", "PYTHONPATH": str(tmp_path)}
        environment |= {"BATCHADMIN_ALERT_TO": "ops@example.com"}
        command = [sys.executable, "-Wa", "manage.py", "batch", "monitor"]
        done = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)
        return done.returncode, done.stderr

    return run


def test_a_relay_without_tls_gets_the_mail_and_django_warns_of_nothing(relay, monitor):
    inbox = relay()
    assert monitor(HOST=RELAY, PORT=inbox.port) == (0, "")
    assert inbox.encrypted == [False]


@pytest.mark.parametrize(("login", "passwords"), [({}, []), (LOGIN, ["secret"])])
def test_starttls_is_used_where_it_is_offered(relay, monitor, tls, login, passwords):
    inbox = relay(tls_context=tls)
    assert monitor(HOST=RELAY, PORT=inbox.port, **login) == (0, "")
    assert (inbox.encrypted, inbox.logins) == ([True], passwords)


def test_tls_can_be_chosen_on_any_port(relay, monitor, tls):
    inbox = relay(ssl_context=tls)
    assert monitor(HOST=RELAY, PORT=inbox.port, SECURITY="tls") == (0, "")
    assert inbox.encrypted == [True]


@pytest.mark.parametrize("variables", [LOGIN, {"SECURITY": "starttls"}])
def test_nothing_goes_in_the_clear_with_a_login_or_when_starttls_is_demanded(relay, monitor, variables):
    inbox = relay()
    code, errors = monitor(HOST=RELAY, PORT=inbox.port, **variables)
    assert (code, inbox.encrypted, inbox.logins) == (1, [], [])
    assert "STARTTLS" in errors


def test_a_login_goes_in_the_clear_only_by_choice(relay, monitor):
    inbox = relay()
    assert "give tls, starttls or none" in monitor(HOST=RELAY, PORT=inbox.port, SECURITY="off", **LOGIN)[1]
    assert monitor(HOST=RELAY, PORT=inbox.port, SECURITY="none", **LOGIN) == (0, "")
    assert inbox.logins == ["secret"]


def test_the_owners_email_settings_overrule_the_environment_one_by_one(relay, monitor):
    inbox = relay()
    assert monitor(f"EMAIL_HOST = {RELAY!r}", PORT=inbox.port)[0] == 0
    assert inbox.encrypted == [False]


def test_nothing_goes_in_the_clear_when_the_owner_sets_email_use_tls(relay, monitor):
    inbox = relay()
    code, errors = monitor("EMAIL_USE_TLS = True", HOST=RELAY, PORT=inbox.port)
    assert (code, inbox.encrypted) == (1, [])
    assert "STARTTLS" in errors


def test_the_owners_email_use_ssl_replaces_starttls(relay, monitor, tls):
    inbox = relay(ssl_context=tls)
    assert monitor("EMAIL_USE_SSL = True", HOST=RELAY, PORT=inbox.port)[0] == 0
    assert inbox.encrypted == [True]


if django.VERSION >= (6, 1):

    def test_the_owners_mailers_are_used(relay, monitor):
        inbox = relay()
        mailers = {"default": {"OPTIONS": {"host": RELAY, "port": inbox.port}}}
        assert monitor(f"MAILERS = {mailers}") == (0, "")
        assert inbox.encrypted == [False]
