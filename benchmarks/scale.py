"""Times what changes with size: ten times the rows, a late restart, and partitions."""

import argparse
import os
import sys

from benchmarks.loading import MOST_MIB, Bench, Loader, bench, judge, runjob
from jobs.samples import write_receipts


def resume_late(on: Bench, rows: int) -> float:
    """The seconds that the last tenth takes, after a bad record has stopped the load there."""
    write_receipts(source := on.folder / "late.csv", rows, bad_records=[rows * 9 // 10 + 1])
    on.empty()
    command = runjob("import_receipts", source)()
    first, _ = on.measure(command, exit_code=1)
    second, _ = on.measure([*command, "max_rejects=1"])
    if on.fingerprint()[0] != rows - 1:
        sys.exit("The restart did not finish the load.")
    print(f"\nFailing at 90% of {rows:,} receipts took {first:.1f} s, and resuming {second:.1f} s.")
    return second


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    with bench("make bench-scale") as on:
        sizes = {}
        for size, rounds in ((rows, 3), (rows * 10, 1)):
            loader = Loader(runjob("import_receipts", on.receipts("sized", size)), size)
            (sizes[size],) = on.compare({"import_receipts": loader}, size, rounds).values()
        small, large = sizes.values()
        resumed = resume_late(on, rows * 10)
        for job, size in (("import_receipts", rows), ("score_receipts", rows // 5)):
            source, counts = on.receipts("split", size), sorted({1, 2, os.cpu_count() or 1})
            split = {f"{job} in {n}": Loader(runjob(job, source, f"partitions={n}"), size) for n in counts}
            on.compare(split, size, 3)
    judge(
        {
            "rate at ten times the rows / rate": (large.rate / small.rate, 0.9),
            f"{MOST_MIB} MiB / peak memory at ten times the rows": (MOST_MIB / large.peak_mib, 1),
            "whole load / resuming at 90%": (large.seconds / resumed, 5),
        }
    )


if __name__ == "__main__":
    main()
