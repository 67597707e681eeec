"""The files and starting tables for one number of receipts, each made once and only if a case needs it."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path

from benchmarks.bench import EMPTY, Bench, runjob
from benchmarks.inputs import write_everyday
from benchmarks.records import Fingerprint, Receipts, fingerprint, unchanged
from jobs.samples import STORES, sample_receipts

LOADED_MANIFEST = "FIRST"

Write = Callable[[Path, Receipts], None]
Change = Callable[[Receipts], Receipts]
Expectation = Callable[[Receipts], Iterable[Sequence[str]]]


class Workload:
    def __init__(self, on: Bench, rows: int) -> None:
        self.on = on
        self.rows = rows
        self.exported = on.home / "exported.csv"  # there, each restore removes it
        self._fingerprints: dict[Expectation, Fingerprint] = {}

    @cached_property
    def tenth(self) -> "Workload":
        return Workload(self.on, self.rows // 10)

    def file(self, write: Write, change: Change = unchanged, suffix: str = ".csv") -> Path:
        path = self.on.folder / f"{write.__name__}-{change.__name__}-{self.rows}{suffix}"
        if not path.exists():
            write(path, change(sample_receipts(self.rows)))
        return path

    def matches(self, found: Iterable[Sequence[str]], expected: Expectation) -> bool:
        """What is expected comes from the generator, so loaders cannot pass by sharing a mistake."""
        if expected not in self._fingerprints:
            self._fingerprints[expected] = fingerprint(expected(sample_receipts(self.rows)))
        return fingerprint(found) == self._fingerprints[expected]

    def start_empty(self) -> None:
        self.on.restore(EMPTY)

    def start_with_stores(self) -> None:
        self.start_empty()
        names = ", ".join(f"('{name}')" for name in STORES)
        self.on.execute(f"INSERT INTO benchmarks_store (name) VALUES {names}", "ANALYZE benchmarks_store")
        # Django adds an index for LIKE to a text key. A migration drops that of jobs_receipt, so this one goes too.
        like_indexes = "SELECT indexname FROM pg_indexes WHERE indexname LIKE 'benchmarks_sale_%_like'"
        for (index,) in self.on.select(like_indexes):
            self.on.execute(f"DROP INDEX {index}")

    def start_loaded(self) -> None:
        """A real import fills the table, because corrections and exports need its history."""
        snapshot = f"loaded_{self.rows}"
        if snapshot not in self.on.snapshots:
            self.start_empty()
            self.on.measure(runjob("import_receipts", self.file(write_everyday), manifest_id=LOADED_MANIFEST))
            # By the next night, autovacuum would have done this.
            self.on.execute("VACUUM ANALYZE jobs_receipt")
            self.on.save(snapshot)
        self.on.restore(snapshot)
