import gc
import json
import subprocess
import sys
import zlib
from pathlib import Path
from urllib.parse import quote

import pytest
from django.contrib.auth.models import Permission, User
from django.core.management import call_command
from django.db import connection, transaction
from django.test import TransactionTestCase
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from batchadmin.console import background
from batchadmin.definition import registry
from batchadmin.testing import wait_for_alerts
from tests.missing import unavailable
from tests.orders import orders  # noqa: F401
from tests.support import HEADER, SHORT_LEASE, receipt, wait_for
from tests.tables import make_model  # noqa: F401

pytest.register_assert_rewrite("tests.browser")
from tests.browser import page, visit  # noqa: E402, F401

ROOT = Path(__file__).parent.parent

hypothesis_settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--half",
        type=int,
        choices=[1, 2],
        help="Of the tests that run on both databases, leave half to the other database. 2 swaps the halves of 1.",
    )


@pytest.hookimpl(tryfirst=True)  # before -m picks by marker
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("django_db") or {"db", "transactional_db"} & set(item.fixturenames):
            item.add_marker(pytest.mark.database)
        if {"visit", "spawn"} & set(item.fixturenames):  # it drives a browser, or real workers
            item.add_marker(pytest.mark.slow)
    elsewhere = "postgres_only" if connection.vendor == "sqlite" else "sqlite_only"
    items[:] = [item for item in items if not item.get_closest_marker(elsewhere)]
    if half := config.getoption("half"):
        items[:] = [item for item in items if _is_in_half(item, half)]


def _is_in_half(item, half):
    markers = {marker.name for marker in item.iter_markers()}
    if "database" not in markers or markers & {"postgres_only", "sqlite_only", "cases_differ"}:
        return True
    # Without its parameters, whose ids may differ between the databases and between versions of Django.
    function = item.nodeid.partition("[")[0]
    half_on_sqlite = 1 + zlib.crc32(function.encode()) % 2
    return (half == half_on_sqlite) == (connection.vendor == "sqlite")


def pytest_collection_finish():
    """Otherwise the garbage collector walks all the collected tests again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


def _empty_tables(cls):
    """Django's own flush truncates, then makes every permission again, which takes longer than most tests."""
    wait_for_alerts()
    tables = set(connection.introspection.table_names()) - {
        "auth_permission",
        "django_content_type",
        "django_migrations",
    }
    with transaction.atomic(), connection.cursor() as cursor:
        for table in tables:
            cursor.execute(f'DELETE FROM "{table}"')


TransactionTestCase._fixture_teardown = _empty_tables


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_jobs", dict(registry._jobs))


@pytest.fixture(autouse=True)
def checks_in_the_request(monkeypatch):
    """On a busy machine a launch form would hand over to another process, which lacks the jobs that a test defines."""
    monkeypatch.setattr(background, "SECONDS_IN_A_REQUEST", 3600)


@pytest.fixture(autouse=True)
def time_to_count(monkeypatch):
    """On a busy machine an instance's page would give up counting the rows of its table."""
    monkeypatch.setattr("batchadmin.console.views.instances.SECONDS_TO_COUNT", 60)


@pytest.fixture
def csv_file(tmp_path):
    def write(*lines, name="input.csv", header=HEADER, encoding="utf-8", ending="\n"):
        path = tmp_path / name
        path.write_bytes("".join(line + ending for line in ([header] if header else []) + list(lines)).encode(encoding))
        return path

    return write


@pytest.fixture
def bad_third(csv_file):
    """Four receipts, of which the third has an amount with three decimal places."""
    return csv_file(receipt(1), receipt(2), receipt(3, "1.005"), receipt(4))


@pytest.fixture
def outside_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        unavailable("the published sample files are not beside this checkout")
    return folder


@pytest.fixture
def child_environment(transactional_db, monkeypatch):
    """Points child processes at this test's database."""
    database = connection.settings_dict
    if connection.vendor == "sqlite":
        url = f"sqlite:///{database['NAME']}"
    else:
        login, host = f"{database['USER']}:{quote(database['PASSWORD'], safe='')}", quote(database["HOST"], safe="")
        url = f"postgresql://{login}@{host}:{database['PORT']}/{database['NAME']}"
    monkeypatch.setenv("DATABASE_URL", url)
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "tests.settings")
    monkeypatch.setenv("BATCHADMIN_TEST_CHILD", "1")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each would compile the project again


class Child(subprocess.Popen):
    def outcome(self):
        """The exit code, and the JSON that was printed."""
        output, self.errors = self.communicate(timeout=120)
        assert "Traceback" not in self.errors, self.errors
        return self.returncode, json.loads(output)


@pytest.fixture
def spawn(child_environment):
    """Starts `manage.py ARGUMENTS --json` as a real process."""
    children = []

    def start(*arguments):
        command = [sys.executable, ROOT / "manage.py", *arguments, "--json"]
        children.append(Child(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        return children[-1]

    yield start
    for child in children:
        with child:
            child.kill()


@pytest.fixture
def manage(transactional_db, capsys):
    """Runs a command in this process, and gives its exit code and its JSON or text."""

    def run(*arguments):
        capsys.readouterr()
        try:
            call_command(*map(str, arguments))
            code = 0
        except SystemExit as exit:
            code = exit.code
        output = capsys.readouterr()
        return code, json.loads(output.out) if "--json" in arguments else output.out + output.err

    return run


class Gate:
    def __init__(self, folder):
        self.folder, self.parameter = folder, f"gate={folder}"

    def hold(self, name):
        (self.folder / f"hold-{name}").touch()

    def fail(self, name):
        (self.folder / f"fail-{name}").touch()

    def wait_until_reached(self, name):
        wait_for((self.folder / f"reached-{name}").exists)

    def open(self):
        for path in self.folder.iterdir():
            path.unlink()


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "gate")
    gate.folder.mkdir()
    yield gate
    gate.open()


@pytest.fixture
def user_with(transactional_db):
    def make(*codenames, **attributes):
        user = User.objects.create_user(f"user{User.objects.count()}", password="a password", **attributes)
        user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        return user

    return make


@pytest.fixture
def operator(user_with):
    return user_with("view_jobinstance", "operate_jobinstance", is_staff=True)


@pytest.fixture
def console(client, operator, child_environment):
    client.force_login(operator)
    return client


@pytest.fixture
def held_at(spawn, gate):
    """A process that runs a sandbox job, and waits at a gate."""

    def start(place, *parameters, job="count"):
        gate.hold(place)
        worker = spawn("runjob", job, gate.parameter, *parameters)
        gate.wait_until_reached(place)
        return worker

    return start


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setenv("BATCHADMIN_LEASE_SECONDS", str(SHORT_LEASE))
