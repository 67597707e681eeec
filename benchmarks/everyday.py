"""Times everyday loads, updates and exports against Spring Batch and plain SQL."""

import argparse
from pathlib import Path

from benchmarks.bench import bench
from benchmarks.cases import ALL_CASES, DEFAULT_CASES
from benchmarks.rounds import compare, profile
from benchmarks.targets import baselines_of, report_and_exit, results_of
from benchmarks.workload import Workload

LEAST_ROWS = 1000  # a tenth of fewer might not settle the order of the dates


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000, help="Receipts; 500,000 by default.")
    parser.add_argument("--rounds", type=int, default=3, help="Runs of each case; 3 by default.")
    parser.add_argument(
        "--only",
        metavar="NAME[,NAME]",
        type=lambda names: names.split(","),
        default=list(DEFAULT_CASES),
        help=f"Run these cases, and the baselines of their targets: {', '.join(ALL_CASES)}.",
    )
    parser.add_argument(
        "--profile", metavar="FOLDER", type=Path, help="Run each case once more under cProfile, into FOLDER/NAME.prof."
    )
    options = parser.parse_args()
    if options.rows < LEAST_ROWS or options.rounds < 1:
        parser.error(f"Give at least {LEAST_ROWS} rows and one round.")
    for name in options.only:
        if name not in ALL_CASES:
            parser.error(f"There is no case named {name!r}; choose from {', '.join(ALL_CASES)}.")
    return options


def main() -> None:
    options = parse_options()
    needed = set(options.only) | baselines_of(options.only)
    with bench("make bench") as on:
        work = Workload(on, options.rows)
        cases = {name: make_case(work) for name, make_case in ALL_CASES.items() if name in needed}
        timings = compare(on, cases, options.rounds)
        if options.profile:
            profile(on, {name: cases[name] for name in options.only}, options.profile)
    report_and_exit(results_of(options.only, timings))


if __name__ == "__main__":
    main()
