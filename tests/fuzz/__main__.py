"""Runs one target under atheris, a coverage-guided fuzzer. See docs/fuzzing.md."""

import argparse
import hashlib
import importlib
import logging
import os
import random
import resource
import signal
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

import atheris
import django

from tests.fuzz.mutation import with_a_line_copied, with_another_value

TARGETS = ("files", "values", "contexts")
MOST_SECONDS = 5  # of CPU time for one input, with the cost of measuring coverage
MOST_MIB = 64  # that one input may add to the peak of memory
REPORT_SECONDS = 10
PARSERS = ("batchadmin.items.files", "batchadmin.items.values", "batchadmin.spring.contexts")


class TooSlow(BaseException):
    """Not an Exception, so that the code under test cannot catch it."""


def interrupt(signal_number, frame):
    raise TooSlow(f"One input took more than {MOST_SECONDS} s.")


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


class Run:
    """Goes on after a finding, and keeps the shortest input for each place that failed."""

    def __init__(self, target, findings, minutes):
        self.target = target
        self.findings = findings
        self.seconds = minutes * 60
        self.began = time.process_time()
        self.next_report = REPORT_SECONDS
        self.outcomes = Counter()
        self.failed_at = set()

    def try_input(self, data):
        try:
            self.outcomes[self.check_within_limits(data)] += 1
        except (Exception, TooSlow) as error:
            self.outcomes["failed"] += 1
            self.keep(data, error)
        spent = time.process_time() - self.began
        if spent >= min(self.next_report, self.seconds):
            self.next_report += REPORT_SECONDS
            self.report(spent)
        if spent >= self.seconds:
            os._exit(1 if self.failed_at else 0)  # libFuzzer can stop itself only by the clock on the wall

    def mutate(self, data, longest, seed):
        chance = random.Random(seed)
        choice = chance.random()
        if choice < 0.4:
            return with_another_value(data, self.target.WORDS, chance)[:longest]
        if choice < 0.45:
            return with_a_line_copied(data, chance)[:longest]
        return atheris.Mutate(data, longest)

    def check_within_limits(self, data):
        before = peak_mib()
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
        try:
            outcome = self.target.check(data)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        if peak_mib() - before > MOST_MIB:
            raise MemoryError(f"One input took {peak_mib() - before} MiB.")
        return outcome

    def keep(self, data, error):
        frames = traceback.extract_tb(error.__traceback__)
        ours = [frame for frame in frames if Path(frame.filename).is_relative_to(Path.cwd())]
        name = f"{type(error).__name__}-{Path(ours[-1].filename).stem}-{ours[-1].lineno}"
        self.failed_at.add(name)
        kept = self.findings / name
        if not kept.exists() or len(data) < kept.stat().st_size:
            kept.write_bytes(data)
            (self.findings / f"{name}.txt").write_text("".join(traceback.format_exception(error)), errors="replace")

    def report(self, spent):
        outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in sorted(self.outcomes.items()))
        print(
            f"{spent / 60:.2f} CPU minutes, {self.outcomes.total():,} inputs ({outcomes}), peak {peak_mib()} MiB, "
            f"{len(self.failed_at)} findings in {self.findings}",
            flush=True,
        )


def other_modules():
    """atheris takes only whole packages, and is slow to prepare them."""
    names = (".".join(path.with_suffix("").parts) for path in Path("batchadmin").rglob("*.py"))
    return [name for name in names if not name.startswith(PARSERS)]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--minutes", type=float, default=20, help="of CPU time")
    parser.add_argument("--folder", type=Path, default=Path("var/fuzz"), help="for the corpus and the findings")
    arguments = parser.parse_args()

    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    os.environ["BATCHADMIN_TIME_ZONE"] = "Europe/Berlin"  # which has clock changes
    with atheris.instrument_imports(
        include=["batchadmin", "javaobj"], exclude=other_modules(), enable_loader_override=False
    ):
        django.setup()
        target = importlib.import_module(f"tests.fuzz.{arguments.target}")
        target.check(next(target.seeds()))  # some modules are imported only when they are needed
    logging.disable()

    folder = arguments.folder / arguments.target
    corpus = folder / "corpus"
    findings = folder / "findings"
    corpus.mkdir(parents=True, exist_ok=True)
    findings.mkdir(exist_ok=True)
    for seed in target.seeds():
        (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    words = folder / f"words-{os.getpid()}"  # several processes can share a corpus
    words.write_text("".join('"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in target.WORDS))

    signal.signal(signal.SIGPROF, interrupt)
    options = [f"-dict={words}", f"-max_len={target.LONGEST_INPUT}", f"-artifact_prefix={findings}/"]
    run = Run(target, findings, arguments.minutes)
    atheris.Setup([sys.argv[0], str(corpus), *options], run.try_input, custom_mutator=run.mutate)
    atheris.Fuzz()


main()
