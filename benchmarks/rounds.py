"""Runs cases in turns, and prints their times."""

import statistics
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from benchmarks.bench import Bench, Command, Measurement, manage


@dataclass(frozen=True)
class Case:
    """A row of the table. Only `command` is timed."""

    description: str
    records: int
    prepare: Callable[[], None]
    command: Command
    is_right: Callable[[Measurement], bool]
    on_sqlite: bool = False


@dataclass(frozen=True)
class Timing:
    records: int
    runs: list[Measurement]

    @property
    def seconds(self) -> float:
        return statistics.median(run.seconds for run in self.runs)

    @property
    def rate(self) -> float:
        return self.records / self.seconds

    @property
    def peak_mib(self) -> float:
        return max(run.peak_mib for run in self.runs)


def compare(on: Bench, cases: Mapping[str, Case], rounds: int) -> dict[str, Timing]:
    """Each round runs every case, so that a slow spell of the machine falls on them all."""
    timings = {name: Timing(case.records, []) for name, case in cases.items()}
    for number in range(1, rounds + 1):
        for name, case in cases.items():
            case.prepare()
            run = on.measure(case.command, case.on_sqlite)
            if not case.is_right(run):
                sys.exit(f"{name} did not produce the expected data. It printed:\n{run.output}")
            timings[name].runs.append(run)
            print(f"Round {number} of {rounds}: {name} took {run.seconds:.2f} s", file=sys.stderr)
    _print_table(cases, timings)
    return timings


def profile(on: Bench, cases: Mapping[str, Case], folder: Path) -> None:
    """Runs batchadmin's cases once more, so that the profiler slows none of the timed runs."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, case in cases.items():
        if case.command[:2] == manage():
            python, *arguments = case.command
            case.prepare()
            on.measure([python, "-m", "cProfile", "-o", folder / f"{name}.prof", *arguments], case.on_sqlite)


def _print_table(cases: Mapping[str, Case], timings: Mapping[str, Timing]) -> None:
    print(f"\n{'':<66}{'records':>11}{'median s':>10}{'spread s':>17}{'records/s':>11}{'peak MiB':>10}")
    for name, timing in timings.items():
        seconds = [run.seconds for run in timing.runs]
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        print(
            f"{name:<20}{cases[name].description:<46}{timing.records:>11,}{timing.seconds:>10.2f}{spread:>17}"
            f"{timing.rate:>11,.0f}{timing.peak_mib:>10.0f}",
            flush=True,
        )
