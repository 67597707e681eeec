"""A throwaway site, which runs whole processes and can be put back as it was."""

import csv
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from benchmarks.database import throwaway_url

COLUMNS = "receipt_id, store, issued_on, amount, currency, note"
EMPTY = "empty"  # the snapshot with the tables and no receipts

# A process begins with its parent's peak memory, so one that has used next to nothing starts it.
_MEASURE = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("", time.perf_counter() - began, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""

Command = list[object]


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_mib: float  # of the largest process
    output: str


def manage(*arguments: object) -> Command:
    return [sys.executable, "manage.py", *arguments]


def runjob(job: str, source: Path, *options: str, manifest_id: str = "BENCH") -> Command:
    return manage("runjob", job, f"manifest_id={manifest_id}", f"source={source}", *options, "--verbosity=0")


class Bench:
    def __init__(self, folder: Path, server_url: str) -> None:
        self.folder = folder
        self.home = folder / "home"  # which has the SQLite database
        self.url = urlsplit(server_url)._replace(path="/bench").geturl()
        self.snapshots: set[str] = set()
        self._server_url = server_url
        self._administer("CREATE DATABASE bench")
        for on_sqlite in (False, True):
            self.measure(manage("migrate", "--run-syncdb"), on_sqlite)
        self.save(EMPTY)

    def measure(self, command: Command, on_sqlite: bool = False, exit_code: int = 0) -> Measurement:
        environment = os.environ | {
            "DJANGO_SETTINGS_MODULE": "benchmarks.settings",
            "BATCHADMIN_HOME": str(self.home),
            "BATCHADMIN_TIME_ZONE": "UTC",
            "PYTHONDONTWRITEBYTECODE": "",  # an installed package is compiled
            "DATABASE_URL": "" if on_sqlite else self.url,
        }
        measured = [sys.executable, "-S", "-c", _MEASURE, *map(str, command)]
        done = subprocess.run(measured, env=environment, capture_output=True, text=True, check=False)
        if done.returncode != exit_code:
            sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
        seconds, peak = done.stdout.split()[-2:]
        units_per_mib = 2**20 if sys.platform == "darwin" else 2**10
        return Measurement(float(seconds), int(peak) / units_per_mib, done.stdout)

    def psql(self, *statements: str) -> Command:
        return ["psql", "-X", "--set=ON_ERROR_STOP=1", self.url, *(f"--command={each}" for each in statements)]

    def execute(self, *statements: str) -> None:
        _execute(self.url, statements)

    def select(self, query: str, on_sqlite: bool = False) -> Iterator[Sequence[str]]:
        """Each value comes as text, so rows can be compared with a file's records."""
        if on_sqlite:
            with closing(sqlite3.connect(self.home / "db.sqlite3")) as sqlite:
                for row in sqlite.execute(query):
                    yield [str(value) for value in row]
            return
        path = self.folder / "selected.csv"
        one_line = query.replace("\n", " ")  # a line break would end psql's command
        self.measure(self.psql(f"\\copy ({one_line}) TO '{path}' (FORMAT csv, HEADER)"))
        yield from records_of(path)

    def save(self, snapshot: str) -> None:
        self._administer(f"CREATE DATABASE {snapshot} TEMPLATE bench")
        shutil.copytree(self.home, self.folder / snapshot)
        self.snapshots.add(snapshot)

    def restore(self, snapshot: str) -> None:
        """The history goes back too, so a run is not refused as a second import of the same bytes."""
        self._administer("DROP DATABASE bench WITH (FORCE)", f"CREATE DATABASE bench TEMPLATE {snapshot}", "CHECKPOINT")
        shutil.rmtree(self.home)
        shutil.copytree(self.folder / snapshot, self.home)

    def _administer(self, *statements: str) -> None:
        _execute(self._server_url, statements)


def _execute(url: str, statements: Sequence[str]) -> None:
    with psycopg.connect(url, autocommit=True) as database:
        for statement in statements:
            database.execute(statement)


def records_of(path: Path) -> Iterator[list[str]]:
    with path.open(encoding="utf-8", newline="") as file:
        reader = csv.reader(file)
        next(reader)
        yield from reader


@contextmanager
def bench(command: str) -> Iterator[Bench]:
    url = throwaway_url(command)
    with tempfile.TemporaryDirectory() as folder:
        yield Bench(Path(folder), url)
