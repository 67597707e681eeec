import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from django.db import connections, transaction

from batchadmin import operations
from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.job import Job
from batchadmin.definition.registry import get_job
from batchadmin.engine.steps.hooks import before_each_commit
from batchadmin.engine.steps.run import Run
from batchadmin.reconciliation.balance import balance_of
from batchadmin.repository import external_calls, step_history
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import Status
from batchadmin.repository.results import Result
from batchadmin.repository.steps import Progress
from batchadmin.storages.addresses import is_address
from batchadmin.storages.stores import locate, state_of
from batchadmin.testing.running import approve_requests, run_job
from batchadmin.testing.snapshot import MAY_VARY, Outcome, outcome_of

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
    on_crash: Callable[[], Any] | None = None,
    settle: Callable[[str], str | None] | None = None,
) -> int:
    """Interrupts the job at each of its commits in turn, restarts it, and compares the outcome with a clean run's.

    The outcome is every model's rows, the written files, the counts, and what `observe()` returns. `ignore` names
    models or fields, as "app.Model.field". `reset()` is called before each trial. Every trial is rolled back.
    `on_crash()` is called before each restart, to clear what a new process would not have in memory.
    `settle(idempotency_key)` plays the operator: it gives a call's result, or None if that did not happen.
    Returns the number of interruptions.
    """
    job = get_job(job) if isinstance(job, str) else job
    given = parameters or {}
    ignored = set(ignore)
    places: list[str] = []

    def note_place(run: Run, progress: Progress | None) -> None:
        records = f" up to record {run.totals(run.step).read:,}" if progress and progress.entry.outcomes else ""
        places.append(f"{run.job.name} step {run.step}{records}")

    def trial(crash_at: int | None) -> Outcome:
        with _undone(job, reset) as files:
            places.clear()

            def crash(run: Run, progress: Progress | None) -> None:
                note_place(run, progress)
                if len(places) == crash_at:
                    raise _Crash

            with before_each_commit(crash), _crashes_unlogged(), suppress(_Crash):
                result = _to_the_end(job, given)
            if crash_at is not None and len(places) == crash_at:
                if on_crash:
                    on_crash()
                if settle:
                    _settle_all(settle)
                try:
                    result = _to_the_end(job, given)
                except Exception as error:
                    raise AssertionError(f"After a crash while committing {places[-1]}, the restart failed.") from error
            _refuse_single_chunks(result)
            observed = {"observe()": Counter([repr(observe())])} if observe else {}
            return outcome_of(job, result, files, ignored) | observed

    clean = trial(None)
    commits = len(places)
    again = trial(None)
    varying = {name for name in clean if name.endswith(MAY_VARY) and clean[name] != again[name]}
    _compare(clean, again, varying, "Two clean runs differ, so `ignore` or `reset` what varies")
    for crash_at in range(1, commits + 1):
        restarted = trial(crash_at)
        _compare(
            clean,
            restarted,
            varying,
            f"After a crash while committing {places[-1]}, a restart differs from a clean run",
        )
    return commits


@contextmanager
def _crashes_unlogged() -> Iterator[None]:
    """Otherwise a test that passes would print a traceback for each commit."""

    def is_wanted(record: logging.LogRecord) -> bool:
        return not isinstance(sys.exception(), _Crash)

    logger = logging.getLogger("batchadmin")
    logger.addFilter(is_wanted)
    try:
        yield
    finally:
        logger.removeFilter(is_wanted)


def _refuse_single_chunks(result: Result) -> None:
    for each in balance_of(result.instance or 0).with_descendants():
        history = step_history.history(each.instance)
        for step in get_job(each.job).chunk_steps:
            past = history.get(step.name)
            must_resume = step.chunk_reader.runs_own_code and not step.atomic
            if must_resume and past and past.totals.read > past.totals.commits == 1:
                raise AssertionError(
                    f"Step {step.name} committed only once, so its reader never had to resume; "
                    "give a smaller chunk_size, or more input."
                )


def _settle_all(settle: Callable[[str], str | None]) -> None:
    for intent in external_calls.unknown():
        result = settle(intent.idempotency_key)
        actor = Actor.system_user("python")
        operations.settle(
            intent.instance_id,
            intent.idempotency_key,
            actor,
            happened=result is not None,
            result=result or "",
            reason="A test.",
        )


def _to_the_end(job: Job, parameters: Mapping[str, Any]) -> Result:
    while (result := run_job(job, **parameters)).status == Status.STOPPED:  # at a Stop transition or an Approval
        approve_requests(result)
    return result


@contextmanager
def _undone(job: Job, reset: Callable[[], Any] | None) -> Iterator[set[str]]:
    """Gives the files that the trial publishes. It removes only those that were not there already."""
    aliases = {alias for member in job.family for step in member.chunk_steps for alias in step.databases}
    with ExitStack() as stack:
        for alias in connections:
            if alias == "default" or alias in aliases or connections[alias].in_atomic_block:
                stack.enter_context(transaction.atomic(alias))
                stack.callback(transaction.set_rollback, True, alias)
        if reset:
            reset()
        files: set[str] = set()

        def note_files(run: Run, progress: Progress | None) -> None:
            """A step commits at least once before it publishes."""
            step = run.job.step_named(run.step)
            if not isinstance(step, ChunkStep):
                return
            for path in set(step.chunk_writer.files_written(run)) - files:
                files.add(path)
                if state_of(path) is None:
                    stack.callback(_remove, path)

        stack.enter_context(before_each_commit(note_files))
        yield files


def _remove(path: str) -> None:
    if is_address(path):
        store, name = locate(path)
        store.delete(name)
    else:
        Path(path).unlink(missing_ok=True)


def _compare(clean: Outcome, other: Outcome, varying: set[str], problem: str) -> None:
    lines = []
    for name in [name for name in clean | other if name not in varying]:
        expected = clean.get(name, Counter())
        found = other.get(name, Counter())
        for word, difference in (("extra", found - expected), ("missing", expected - found)):
            if difference:
                lines.append(f"{name}: {difference.total():,} {word}")
                lines += (f"    {each[:300]}" for each in list(difference)[:_SHOWN])
    if lines:
        raise AssertionError("\n".join([f"{problem}:", *lines]))
