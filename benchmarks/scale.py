"""Times what changes with the size of the everyday file: ten times the rows, a late restart, and partitions."""

import argparse
import os
import sys
from collections.abc import Iterator

from benchmarks.bench import bench, runjob
from benchmarks.cases import everyday, load
from benchmarks.inputs import write_everyday
from benchmarks.records import Receipts
from benchmarks.rounds import compare
from benchmarks.targets import MOST_MEMORY_GROWTH, MOST_MIB, at_least, at_most, report_and_exit
from benchmarks.workload import Workload
from jobs.samples import SampleReceipt


def resume_late(work: Workload) -> float:
    """The seconds that the last tenth takes, after a bad record has stopped the load there."""

    def one_bad_record(receipts: Receipts) -> Iterator[SampleReceipt]:
        for index, receipt in enumerate(receipts):
            if index == work.rows * 9 // 10:
                receipt = receipt._replace(amount=receipt.amount + "5")
            yield receipt

    command = runjob("import_receipts", work.file(write_everyday, one_bad_record))
    work.start_empty()
    failing = work.on.measure(command, exit_code=1).seconds
    resuming = work.on.measure([*command, "max_rejects=1"]).seconds
    ((stored,),) = work.on.select("SELECT count(*) FROM jobs_receipt")
    if int(stored) != work.rows - 1:
        sys.exit("The restart did not finish the load.")
    print(f"\nFailing at 90% of {work.rows:,} receipts took {failing:.1f} s, and resuming {resuming:.1f} s.")
    return resuming


def compare_partitions(work: Workload, job: str, rounds: int) -> None:
    source = work.file(write_everyday)
    cases = {}
    for count in sorted({1, 2, os.cpu_count() or 1}):
        cases[f"partitions={count}"] = load(work, job, runjob(job, source, f"partitions={count}"))
    compare(work.on, cases, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="The smaller size; 1,000,000 by default.")
    parser.add_argument("--rounds", type=int, default=3, help="Runs at the smaller size; 3 by default.")
    options = parser.parse_args()
    with bench("make bench-scale") as on:
        smaller = Workload(on, options.rows)
        larger = Workload(on, options.rows * 10)
        small = compare(on, {"everyday": everyday(smaller)}, options.rounds)["everyday"]
        large = compare(on, {"everyday": everyday(larger)}, rounds=1)["everyday"]
        resuming = resume_late(larger)
        compare_partitions(smaller, "import_receipts", options.rounds)
        compare_partitions(Workload(on, options.rows // 5), "score_receipts", options.rounds)
    report_and_exit(
        [
            at_least("rate at ten times the rows / rate", large.rate / small.rate, 0.9),
            at_most("peak MiB at ten times the rows", large.peak_mib, MOST_MIB),
            at_most("peak memory at ten times the rows / peak", large.peak_mib / small.peak_mib, MOST_MEMORY_GROWTH),
            at_least("whole load / resuming at 90%", large.seconds / resuming, 5),
        ]
    )


if __name__ == "__main__":
    main()
