"""What the benchmarks must reach, and the report of whether they did."""

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

from benchmarks.rounds import Timing

MOST_MIB = 120
MOST_MEMORY_GROWTH = 1.25  # at ten times the rows


@dataclass(frozen=True)
class RateTarget:
    """The rate of `case` must be at least `least` times that of `baseline`."""

    case: str
    baseline: str
    least: float
    remark: str = ""


RATE_TARGETS = [
    RateTarget("everyday", "spring-everyday", 2.5),
    RateTarget("everyday", "copy", 0.45),
    RateTarget("clean", "spring-clean", 2, "the aim is 3"),
    RateTarget("processor", "spring-processor", 1.5),
    RateTarget("foreign-key", "everyday", 0.5),
    RateTarget("json-lines", "everyday", 0.5),
    RateTarget("fixed-width", "everyday", 0.5),
    RateTarget("gzip", "everyday", 0.5),
    RateTarget("dirty", "clean", 0.5),
    RateTarget("update", "upsert", 0.35),
    RateTarget("sync", "upsert", 0.35),
    RateTarget("preview", "upsert", 0.35),
    RateTarget("replay", "upsert-replay", 0.35),
    RateTarget("export", "copy-out", 0.1),
    RateTarget("export", "spring-export", 1),
    RateTarget("xlsx", "openpyxl", 1 / 1.5, "within 1.5 times its time"),
    RateTarget("sqlite", "sqlite-bulk-create", 3),
]

# batchadmin's cases that read or write a text format
MEMORY_TARGETS = {target.case for target in RATE_TARGETS} - {"xlsx"}


@dataclass(frozen=True)
class Result:
    name: str
    value: float
    limit: str
    is_met: bool


def at_least(name: str, value: float, least: float) -> Result:
    return Result(name, value, f"at least {least:.3g}", value >= least)


def at_most(name: str, value: float, most: float) -> Result:
    return Result(name, value, f"at most {most:.3g}", value <= most)


def baselines_of(cases: Collection[str]) -> set[str]:
    baselines = {target.baseline for target in RATE_TARGETS if target.case in cases}
    if "everyday" in cases:
        baselines.add("everyday-tenth")
    return baselines


def results_of(cases: Collection[str], timings: Mapping[str, Timing]) -> list[Result]:
    results = []
    for target in RATE_TARGETS:
        if target.case in cases:
            name = f"rate of {target.case} / {target.baseline}"
            if target.remark:
                name += f" ({target.remark})"
            results.append(at_least(name, timings[target.case].rate / timings[target.baseline].rate, target.least))
    for case, timing in timings.items():
        if case in cases and case in MEMORY_TARGETS:
            results.append(at_most(f"peak MiB of {case}", timing.peak_mib, MOST_MIB))
    if "everyday" in cases:
        growth = timings["everyday"].peak_mib / timings["everyday-tenth"].peak_mib
        results.append(at_most("peak memory of everyday / everyday-tenth", growth, MOST_MEMORY_GROWTH))
    return results


def report_and_exit(results: Sequence[Result]) -> NoReturn:
    """A miss fails the command."""
    print()
    for result in results:
        print(f"{result.name:<56}{result.value:>8.3f}  {result.limit:<16}{'met' if result.is_met else 'MISSED'}")
    sys.exit(0 if all(result.is_met for result in results) else 1)
