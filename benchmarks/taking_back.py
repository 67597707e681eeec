"""Times corrections, syncs and undos at two sizes, to show that time is linear and memory flat."""

import argparse
import csv
import sys
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path

from benchmarks.bench import COLUMNS, EMPTY, Bench, Measurement, bench, manage, records_of
from jobs.samples import write_receipts

BASELINE = "plain load"
MOST_TIME_PER_ROW = 1.4  # at the larger size, over that at the smaller
MOST_MEMORY = 1.25  # likewise

KEYED = "jobs_receipt"
KEYLESS = "benchmarks_keylessreceipt"
SYNCED = "benchmarks_syncedreceipt"


def without_a_hundredth(records: Iterable[list[str]]) -> Iterator[list[str]]:
    return (record for number, record in enumerate(records) if number % 100 != 99)


def corrected(records: Iterable[list[str]]) -> Iterator[list[str]]:
    """Of each 100 records, one is changed, one added and one removed."""
    for number, record in enumerate(without_a_hundredth(records)):
        receipt_id, store, issued_on, amount, currency, note = record
        if number % 99 == 0:
            amount = str(Decimal(amount) + 1)
        yield [receipt_id, store, issued_on, amount, currency, note]
        if number % 99 == 50:
            yield [f"{receipt_id}a", store, issued_on, amount, currency, note]


def write_records(path: Path, records: Iterable[list[str]]) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS.split(", "))
        writer.writerows(records)
    return path


def fingerprint(rows: Iterable[Sequence[str]]) -> int:
    """The same for a file's records as for their rows in either database, in any order."""
    return sum(
        hash((receipt_id, store, issued_on, Decimal(amount), currency, note))
        for receipt_id, store, issued_on, amount, currency, note in rows
    )


class Series:
    """Every operation once, at one size."""

    def __init__(self, on: Bench, rows: int, on_sqlite: bool) -> None:
        self.on = on
        self.rows = rows
        self.on_sqlite = on_sqlite
        self.timings: dict[str, Measurement] = {}

    def run(self) -> dict[str, Measurement]:
        print(f"\n{f'{self.rows:,} receipts':<28}{'seconds':>9}{'rows/s':>10}{'peak MiB':>10}{'/ plain load':>14}")
        self.on.restore(EMPTY)
        first = self.on.folder / "first.csv"
        write_receipts(first, self.rows)
        mended = write_records(self.on.folder / "mended.csv", corrected(records_of(first)))
        shorter = write_records(self.on.folder / "shorter.csv", without_a_hundredth(records_of(first)))

        self.time(BASELINE, *load("import_receipts", "A", first))
        self.check(KEYED, first)
        self.time(
            "keyed correction", *load("import_receipts", "B", mended), "--corrects=A", "--amend", "--missing=remove"
        )
        self.check(KEYED, mended)
        self.time("undo of the correction", *self.undo("B"))
        self.check(KEYED, first)
        self.time("undo of the whole load", *self.undo("A"))
        self.check(KEYED, None)

        self.manage(*load("keyless_receipts", "C", first))
        self.time("keyless correction", *load("keyless_receipts", "D", mended), "--corrects=C", "--amend")
        self.check(KEYLESS, mended)

        self.time("sync into an empty table", *load("sync_receipts", "E", first))
        self.time("marking sync", *load("sync_receipts", "F", shorter))
        self.check(SYNCED, first)
        self.check(f"{SYNCED} WHERE active", shorter)
        return self.timings

    def manage(self, *arguments: str) -> Measurement:
        return self.on.measure(manage(*arguments, "--verbosity=0"), self.on_sqlite)

    def time(self, name: str, *arguments: str) -> None:
        self.on.execute("CHECKPOINT")
        self.timings[name] = self.manage(*arguments)
        seconds = self.timings[name].seconds
        peak_mib = self.timings[name].peak_mib
        times = seconds / self.timings[BASELINE].seconds
        print(f"{name:<28}{seconds:>9.1f}{self.rows / seconds:>10,.0f}{peak_mib:>10.0f}{times:>14.1f}", flush=True)

    def undo(self, manifest_id: str) -> list[str]:
        ((instance_id,),) = self.select(
            f"SELECT instance_id FROM batchadmin_manifest WHERE manifest_id = '{manifest_id}'"
        )
        return ["batch", "undo", instance_id, "--reason=It was the wrong file."]

    def check(self, table: str, source: Path | None) -> None:
        expected = fingerprint(records_of(source)) if source else 0
        if fingerprint(self.select(f"SELECT {COLUMNS} FROM {table}")) != expected:
            sys.exit(f"That left the wrong rows in {table}.")

    def select(self, query: str) -> Iterator[Sequence[str]]:
        return self.on.select(query, self.on_sqlite)


def load(job: str, manifest_id: str, source: Path) -> list[str]:
    return ["runjob", job, f"manifest_id={manifest_id}", f"source={source}"]


def scales_well(smaller: dict[str, Measurement], larger: dict[str, Measurement], growth: float) -> bool:
    most_time = growth * MOST_TIME_PER_ROW
    print(f"\n{f'At {growth:g} times the rows':<28}{'time':>9}{'memory':>10}")
    missed = False
    for name, small in smaller.items():
        time = larger[name].seconds / small.seconds
        memory = larger[name].peak_mib / small.peak_mib
        is_met = time <= most_time and memory <= MOST_MEMORY
        missed = missed or not is_met
        print(f"{name:<28}{time:>9.2f}{memory:>10.2f}  {'met' if is_met else 'MISSED'}")
    print(f"{'at most':<28}{most_time:>9.2f}{MOST_MEMORY:>10.2f}")
    return not missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("smaller", type=int, nargs="?", default=100_000, help="Rows; 100,000 by default.")
    parser.add_argument("larger", type=int, nargs="?", default=1_000_000, help="Rows; 1,000,000 by default.")
    parser.add_argument("--sqlite", action="store_true", help="Use SQLite instead of PostgreSQL.")
    options = parser.parse_args()
    if not 100 <= options.smaller < options.larger:
        parser.error("Give two sizes of at least 100 rows, the smaller one first.")
    with bench("make bench-undo") as on:
        smaller = Series(on, options.smaller, options.sqlite).run()
        larger = Series(on, options.larger, options.sqlite).run()
    sys.exit(0 if scales_well(smaller, larger, options.larger / options.smaller) else 1)


if __name__ == "__main__":
    main()
