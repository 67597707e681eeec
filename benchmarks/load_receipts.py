"""Times whole processes that load the same receipts, in turns. It needs a throwaway PostgreSQL."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psycopg

from benchmarks.database import throwaway_url
from jobs.samples import write_receipts

TARGET_RATIO = 3
TARGET_MIB = 120

_FINGERPRINT = """
    SELECT count(*), sum(hashtextextended((receipt_id, store, issued_on, amount, currency, note)::text, 0))
    FROM jobs_receipt
"""


def measure(arguments: list[str]) -> tuple[float, float]:
    """Seconds and peak MiB of one Python process."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(arguments)} failed.")
    return time.perf_counter() - began, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def write_blank_line(source: Path) -> None:
    """The same bytes would be refused as a second import."""
    with source.open("a") as file:
        file.write("\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    url = throwaway_url("make bench")

    runs: dict[str, list[tuple[float, float]]] = {"bulk_create": [], "import_receipts": []}
    with tempfile.TemporaryDirectory() as folder, psycopg.connect(url, autocommit=True) as database:
        os.environ.update(DJANGO_SETTINGS_MODULE="batchadmin.site.settings", BATCHADMIN_HOME=folder)
        measure(["manage.py", "migrate"])
        source = Path(folder, "receipts.csv")
        write_receipts(source, options.rows)
        print(f"{options.rows:,} receipts, {source.stat().st_size / 1e6:.0f} MB; medians of {options.rounds} rounds")
        fingerprints = set()
        for number in range(options.rounds):
            write_blank_line(source)
            launch = ["import_receipts", f"manifest_id=BENCH-{number}", f"source={source}", "--verbosity=0"]
            for name, arguments in {
                "bulk_create": ["-m", "benchmarks.bulk_create", str(source)],
                "import_receipts": ["manage.py", "runjob", *launch],
            }.items():
                database.execute("TRUNCATE jobs_receipt")
                database.execute("CHECKPOINT")
                runs[name].append(measure(arguments))
                fingerprints.add(database.execute(_FINGERPRINT).fetchall()[0])
    if [count for count, _ in fingerprints] != [options.rows]:
        sys.exit(f"The loaders did not all store the same {options.rows:,} rows: {fingerprints}")

    seconds = {name: statistics.median(taken for taken, _ in results) for name, results in runs.items()}
    peak = {name: max(memory for _, memory in results) for name, results in runs.items()}
    print(f"{'loader':<16}{'seconds':>9}{'rows/s':>10}{'ratio':>7}{'peak MiB':>10}")
    ratio = {name: seconds["bulk_create"] / taken for name, taken in seconds.items()}
    for name, taken in seconds.items():
        print(f"{name:<16}{taken:>9.1f}{options.rows / taken:>10,.0f}{ratio[name]:>7.2f}{peak[name]:>10.0f}")
    met = ratio["import_receipts"] >= TARGET_RATIO and peak["import_receipts"] < TARGET_MIB
    print(f"Target of {TARGET_RATIO} times bulk_create in under {TARGET_MIB} MiB: {'met' if met else 'MISSED'}")
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
