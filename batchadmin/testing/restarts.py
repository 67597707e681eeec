from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from django.db import connections, transaction

from batchadmin.definition.job import Job
from batchadmin.definition.registry import get_job
from batchadmin.engine.step_runner import StepRunner
from batchadmin.repository.models import Status
from batchadmin.repository.results import Result
from batchadmin.repository.steps import Progress
from batchadmin.testing.outcomes import Outcome, outcome_of, written_files
from batchadmin.testing.running import before_each_commit, run_job

_SHOWN = 5


class _Crash(BaseException):
    """Nothing in a job can skip, retry or handle it."""


def assert_restartable(
    job: Job | str,
    parameters: Mapping[str, Any] | None = None,
    *,
    ignore: Iterable[str] = (),
    observe: Callable[[], Any] | None = None,
    reset: Callable[[], Any] | None = None,
) -> int:
    """Interrupts the job at each of its commits in turn, restarts it, and compares the outcome with a clean run's.

    The outcome is every model's rows, the written files, the counts, and what `observe()` returns. `ignore` names
    models or fields, as "app.Model.field". `reset()` is called before each trial. Every trial is rolled back.
    Returns the number of interruptions.
    """
    job, given, ignored = get_job(job) if isinstance(job, str) else job, parameters or {}, set(ignore)
    places: list[str] = []

    def note_place(runner: StepRunner, progress: Progress | None) -> None:
        records = (
            f" up to record {runner.run.totals(runner.run.step).read:,}" if progress and progress.entry.outcomes else ""
        )
        places.append(f"{runner.run.job.name} step {runner.run.step}{records}")

    def trial(crash_at: int | None) -> Outcome:
        with _undone(job, reset):
            places.clear()

            def crash(runner: StepRunner, progress: Progress | None) -> None:
                note_place(runner, progress)
                if len(places) == crash_at:
                    raise _Crash

            with before_each_commit(crash), suppress(_Crash):
                result = _to_the_end(job, given)
            if crash_at is not None and len(places) == crash_at:
                try:
                    result = _to_the_end(job, given)
                except Exception as error:
                    raise AssertionError(f"After a crash while committing {places[-1]}, the restart failed.") from error
            observed = {"observe()": Counter([repr(observe())])} if observe else {}
            return outcome_of(result, ignored) | observed

    clean, commits = trial(None), len(places)
    _compare(clean, trial(None), "Two clean runs differ, so `ignore` or `reset` what varies")
    for crash_at in range(1, commits + 1):
        restarted = trial(crash_at)
        _compare(clean, restarted, f"After a crash while committing {places[-1]}, a restart differs from a clean run")
    return commits


def _to_the_end(job: Job, parameters: Mapping[str, Any]) -> Result:
    while (result := run_job(job, **parameters)).status == Status.STOPPED:  # at a Stop transition
        pass
    return result


@contextmanager
def _undone(job: Job, reset: Callable[[], Any] | None) -> Iterator[None]:
    aliases = {alias for member in job.family for step in member.chunk_steps for alias in step.databases}
    with ExitStack() as stack:
        for alias in connections:
            if alias == "default" or alias in aliases or connections[alias].in_atomic_block:
                stack.enter_context(transaction.atomic(alias))
                stack.callback(transaction.set_rollback, True, alias)
        if reset:
            reset()
        earlier = set(written_files())
        try:
            yield
        finally:
            for path in set(written_files()) - earlier:
                Path(path).unlink(missing_ok=True)


def _compare(clean: Outcome, other: Outcome, problem: str) -> None:
    lines = []
    for name in clean | other:
        expected, found = clean.get(name, Counter()), other.get(name, Counter())
        for word, difference in (("extra", found - expected), ("missing", expected - found)):
            if difference:
                lines.append(f"{name}: {difference.total():,} {word}")
                lines += (f"    {each[:300]}" for each in list(difference)[:_SHOWN])
    if lines:
        raise AssertionError("\n".join([f"{problem}:", *lines]))
