"""A project whose commits do not wait for the disk."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import psycopg
import pytest

from batchadmin import ChunkStep, CsvWriter, ExternalStep, launch
from batchadmin.engine.steps.hooks import before_each_commit
from tests import host_database, postgres
from tests.chaos import servers
from tests.host_database import query
from tests.missing import unavailable
from tests.support import make_job, reader_of, wait_for

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.slow]

host = host_database.host

BILLING = """
import json, sys
from pathlib import Path
import django
django.setup()
from batchadmin import ExternalStep, Job, Refusal, launch

def call(item, key, run):
    with Path(sys.argv[1]).open("a") as calls:
        calls.write(item)
    sys.stdin.read()

job = Job("bill", steps=[ExternalStep("charge", reader=lambda run, cursor: [("a", 1)], key=str, call=call)])
try:
    print(json.dumps(launch(job).status))
except Refusal as refusal:
    print(json.dumps(type(refusal).__name__))
"""


@pytest.fixture(scope="module")
def own_server():
    """It writes its log to disk so seldom that a crash loses any commit which did not wait for that."""
    with postgres.throwaway_postgres(postgres.find_programs()) as server:
        migrate = [sys.executable, "-m", "django", "migrate", "batchadmin", "--settings=tests.settings"]
        subprocess.run(migrate, env={**os.environ, "DATABASE_URL": server.url}, check=True, capture_output=True)
        with psycopg.connect(server.url, autocommit=True) as admin:
            for setting in ("synchronous_commit = off", "wal_writer_delay = '10s'", "bgwriter_lru_maxpages = 0"):
                admin.execute(f"ALTER SYSTEM SET {setting}")
        server.crash()
        server.start()
        yield server


@pytest.mark.postgres_only
@pytest.mark.parametrize("is_behind_pgbouncer", [False, True])
def test_a_call_is_not_made_again_after_postgresql_crashes_during_it(own_server, tmp_path, is_behind_pgbouncer):
    if is_behind_pgbouncer and not shutil.which("pgbouncer", path=servers.SEARCH_PATH):
        unavailable("PgBouncer is not installed")
    calls, program = tmp_path / "calls", BILLING.replace('"bill"', f'"bill_{is_behind_pgbouncer}"')

    def start_billing(stack):
        folder = stack.enter_context(servers.pgbouncer(own_server)) if is_behind_pgbouncer else own_server.folder
        environment = {"DATABASE_URL": postgres.socket_url(folder), "DJANGO_SETTINGS_MODULE": "tests.settings"}
        worker = subprocess.Popen(
            [sys.executable, "-c", program, calls],
            env=os.environ | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        stack.enter_context(worker)
        stack.callback(worker.kill)
        return worker

    with ExitStack() as stack:
        start_billing(stack)
        wait_for(lambda: calls.exists() and calls.read_text())
        own_server.crash()
    own_server.start()
    with ExitStack() as stack:
        output, _ = start_billing(stack).communicate(timeout=60)
    assert (json.loads(output), calls.read_text()) == ("OutcomeUnknown", "a")


def settings_at_each_commit(show, tmp_path):
    seen = set()
    job = make_job(
        ExternalStep("call", reader=reader_of("a"), key=str, call=lambda *_: None),
        ChunkStep("export", reader=reader_of([{"a": 1}]), writer=CsvWriter(["a"], target=lambda run: tmp_path / "a")),
    )
    with before_each_commit(lambda *_: seen.add(query(show))):
        assert launch(job).status == "COMPLETED"
    return seen


@pytest.mark.postgres_only
@pytest.mark.parametrize("usual, ours", [("off", "on"), ("local", "local"), ("remote_apply", "remote_apply")])
def test_calls_and_exports_wait_for_the_disk_and_keep_any_setting_that_does(host, tmp_path, usual, ours):
    host.set_on_server("synchronous_commit", usual)
    assert settings_at_each_commit("SHOW synchronous_commit", tmp_path) == {ours}
    assert query("SHOW synchronous_commit") == usual


OFF, NORMAL, FULL, EXTRA = range(4)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("usual, ours", [(OFF, FULL), (NORMAL, FULL), (EXTRA, EXTRA)])
def test_so_they_do_on_sqlite(host, tmp_path, usual, ours):
    query(f"PRAGMA synchronous = {usual}")
    assert settings_at_each_commit("PRAGMA synchronous", tmp_path) == {ours}
    assert query("PRAGMA synchronous") == usual
