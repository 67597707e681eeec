"""Times batchadmin against other ways of loading the same receipts."""

import argparse
import sys
from itertools import count

from benchmarks.loading import MOST_MIB, Loader, bench, judge, runjob
from tests.spring import peer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    rows, extra, runs = options.rows, options.rows // 100, count()
    with bench("make bench") as on:
        plain, source = on.receipts("plain", rows), on.receipts("pinned", rows)
        peer.create_repository(6, on.url, "spring")
        spring = [*peer.java(6), "peer.LoadReceipts", peer.jdbc_url(on.url, "spring"), plain]
        on.database.execute("ALTER TABLE jobs_receipt ALTER manifest_id SET DEFAULT 'COPY'")
        columns = "receipt_id, store, issued_on, amount, currency, note"
        copy = f"\\copy jobs_receipt ({columns}) FROM '{plain}' (FORMAT csv, HEADER, FORCE_NOT_NULL (note))"
        bulk_create = [sys.executable, "-m", "benchmarks.bulk_create", plain]
        dirty = runjob("import_receipts", on.soiled(source), f"max_rejects={extra}")
        loaders = {
            "psql \\copy": Loader(lambda: ["psql", "-X", on.url, "-c", copy], rows),
            "Spring Batch": Loader(lambda: [*spring, next(runs)], rows),
            "bulk_create": Loader(lambda: bulk_create, rows),
            "import_receipts": Loader(runjob("import_receipts", source), rows),
            "  with a processor": Loader(runjob("tidy_receipts", source), rows),
            "  1% bad, 1% replayed": Loader(dirty, rows + 2 * extra),
            "SQLite: bulk_create": Loader(lambda: bulk_create, rows, on_sqlite=True),
            "SQLite: import_receipts": Loader(runjob("import_receipts", source), rows, on_sqlite=True),
        }
        timings = on.compare(loaders, rows, options.rounds)
    ceiling, java, orm, ours, _, soiled, sqlite_orm, sqlite = timings.values()
    judge(
        {
            "import_receipts / Spring Batch": (ours.rate / java.rate, 2),
            "import_receipts / \\copy": (ours.rate / ceiling.rate, 0.35),
            "import_receipts / bulk_create": (ours.rate / orm.rate, 3),
            "dirty file / clean file": (soiled.rate / ours.rate, 0.5),
            "SQLite: import_receipts / bulk_create": (sqlite.rate / sqlite_orm.rate, 3),
            f"{MOST_MIB} MiB / peak memory": (MOST_MIB / max(each.peak_mib for each in (ours, soiled, sqlite)), 1),
        }
    )


if __name__ == "__main__":
    main()
