"""Runs loaders as whole processes, in turns, and checks that they all store the same rows."""

import csv
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import psycopg

from benchmarks.database import throwaway_url
from jobs.samples import write_receipts

MOST_MIB = 120

COLUMNS = "receipt_id, store, issued_on, amount, currency, note"
_launches = count()


@dataclass(frozen=True)
class Loader:
    command: Callable[[], Sequence[object]]
    records: int
    on_sqlite: bool = False


@dataclass(frozen=True)
class Timing:
    seconds: float
    rate: float
    peak_mib: float


def runjob(job: str, source: Path, *options: str) -> Callable[[], list[object]]:
    def command() -> list[object]:
        number = next(_launches)
        with source.open("a") as file:
            file.write(" " * number + "\n")  # the same bytes would be refused as a second import
        launch = [job, f"manifest_id=B{number}", f"source={source}", *options, "--verbosity=0"]
        return [sys.executable, "manage.py", "runjob", *launch]

    return command


class Bench:
    def __init__(self, folder: Path, url: str, database: psycopg.Connection) -> None:
        self.folder, self.url, self.database = folder, url, database
        for on_sqlite in (False, True):
            self.measure([sys.executable, "manage.py", "migrate", "--run-syncdb"], on_sqlite)

    def receipts(self, name: str, rows: int) -> Path:
        write_receipts(path := self.folder / f"{name}.csv", rows)
        return path

    def soiled(self, clean: Path) -> Path:
        """After each 100 records, one with a bad amount, and one that an earlier chunk has stored."""
        path, earlier = self.folder / "dirty.csv", []
        with clean.open(newline="") as source, path.open("w", newline="") as target:
            writer = csv.writer(target)
            for number, row in enumerate(filter(None, csv.reader(source))):
                writer.writerow(row)
                if number and number % 100 == 0:
                    earlier.append(row)
                    writer.writerows([[f"X{row[0]}", *row[1:3], "1.005", *row[4:]], earlier[len(earlier) // 2]])
        return path

    def measure(self, command: Sequence[object], on_sqlite: bool = False, exit_code: int = 0) -> tuple[float, float]:
        """Seconds, and the peak MiB of the largest process."""
        environment = os.environ | {
            "DJANGO_SETTINGS_MODULE": "benchmarks.settings",
            "BATCHADMIN_HOME": str(self.folder),
            "PYTHONDONTWRITEBYTECODE": "",  # an installed package is compiled
            "DATABASE_URL": "" if on_sqlite else self.url,
        }
        # A process begins with its parent's peak, so one that has used next to nothing starts it.
        measured = [sys.executable, "-S", "-c", _MEASURE, *map(str, command)]
        began = time.perf_counter()
        done = subprocess.run(measured, env=environment, capture_output=True, text=True, check=False)
        if done.returncode != exit_code:
            sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
        peak = int(done.stdout.split()[-1]) / (2**20 if sys.platform == "darwin" else 2**10)
        return time.perf_counter() - began, peak

    def empty(self) -> None:
        self.database.execute("TRUNCATE jobs_receipt")
        self.database.execute("CHECKPOINT")
        with closing(sqlite3.connect(self.folder / "db.sqlite3")) as sqlite, sqlite:
            sqlite.execute("DELETE FROM jobs_receipt")

    def fingerprint(self, on_sqlite: bool = False) -> tuple[int, int]:
        if not on_sqlite:
            query = f"SELECT count(*), sum(hashtextextended(({COLUMNS})::text, 0)) FROM jobs_receipt"
            return self.database.execute(query).fetchall()[0]
        with closing(sqlite3.connect(self.folder / "db.sqlite3")) as sqlite:
            rows = sqlite.execute(f"SELECT {COLUMNS} FROM jobs_receipt")
            return sqlite.execute("SELECT count(*) FROM jobs_receipt").fetchone()[0], sum(map(hash, rows))

    def compare(self, loaders: Mapping[str, Loader], rows: int, rounds: int) -> dict[str, Timing]:
        """Prints and returns the medians."""
        runs, stored = defaultdict(list), defaultdict(set)
        for _ in range(rounds):
            for name, loader in loaders.items():
                self.empty()
                runs[name].append(self.measure(loader.command(), loader.on_sqlite))
                stored[loader.on_sqlite].add(self.fingerprint(loader.on_sqlite))
        if any([found for found, _ in fingerprints] != [rows] for fingerprints in stored.values()):
            sys.exit(f"The loaders did not all store the same {rows:,} rows: {dict(stored)}")
        timings = {}
        print(f"\n{f'{rows:,} receipts':<32}{'seconds':>9}{'records/s':>11}{'peak MiB':>10}  each round")
        for name, results in runs.items():
            seconds = statistics.median(taken for taken, _ in results)
            found = timings[name] = Timing(seconds, loaders[name].records / seconds, max(peak for _, peak in results))
            each = " ".join(f"{taken:.1f}" for taken, _ in results)
            print(f"{name:<32}{seconds:>9.1f}{found.rate:>11,.0f}{found.peak_mib:>10.0f}  {each}", flush=True)
        return timings


_MEASURE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("", usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@contextmanager
def bench(command: str) -> Iterator[Bench]:
    url = throwaway_url(command)
    with tempfile.TemporaryDirectory() as folder, psycopg.connect(url, autocommit=True) as database:
        yield Bench(Path(folder), url, database)


def judge(targets: Mapping[str, tuple[float, float]]) -> None:
    """Each target is a ratio, and the least that it should be. A miss fails the command."""
    print()
    for name, (ratio, least) in targets.items():
        print(f"{name:<52}{ratio:>6.2f}  at least {least:<5}{'met' if ratio >= least else 'MISSED'}")
    sys.exit(any(ratio < least for ratio, least in targets.values()))
