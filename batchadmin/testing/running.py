from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import connection, transaction

from batchadmin import db
from batchadmin.definition.job import Job
from batchadmin.engine.execution.worker import Worker
from batchadmin.engine.launch.admit import admit
from batchadmin.engine.request import LaunchRequest
from batchadmin.engine.steps.endings import Failed
from batchadmin.engine.steps.hooks import before_each_commit
from batchadmin.engine.steps.run import Run
from batchadmin.errors import BatchError, ChildJobFailed
from batchadmin.processes import Process
from batchadmin.repository import approvals, step_history
from batchadmin.repository.actions import Actor
from batchadmin.repository.counts import Counts
from batchadmin.repository.models import ApprovalRequest
from batchadmin.repository.results import Result
from batchadmin.repository.steps import Progress


class InjectedFault(BatchError):
    pass


def run_job(job: Job | str, /, **parameters: Any) -> Result:
    """As `launch`, but in this thread and transaction, and a failed run raises the error that failed it."""
    request = LaunchRequest.from_python(job, **parameters)
    error = None
    with transaction.atomic():
        worker = Worker(admit(request, Actor.system_user("python"), Process.current()))
        try:
            result = worker.run()
        except BaseException as interruption:  # raised later, so that what the run recorded is not rolled back
            error = interruption
    if error is None and isinstance(worker.ending, Failed):
        error = worker.ending.error
    while isinstance(error, ChildJobFailed) and error.__cause__ is not None:
        error = error.__cause__
    if error is not None:
        raise error
    if db.backend().CHECKS_FOREIGN_KEYS_ONLY_AT_COMMIT:  # and here nothing really commits
        connection.check_constraints()
    return result


def approve_requests(result: Result) -> bool:
    """Approves what that run waits for, if anything, and says whether it did. `run_job` then carries on."""
    assert result.instance
    requests = approvals.waiting_for(result.instance)
    approvals.decide(requests, ApprovalRequest.Decision.APPROVED, "a test")
    return bool(requests)


@contextmanager
def fail_at(step: str, *, record: int | None = None, chunk: int | None = None) -> Iterator[None]:
    """Raises InjectedFault once, as the step is about to commit that record, that chunk, or else anything."""
    has_failed = False

    def fail(run: Run, progress: Progress | None) -> None:
        nonlocal has_failed
        if has_failed or run.step != step:
            return
        totals = _totals_with_the_open_chunk(run)
        if totals.read >= (record or 0) and totals.commits >= (chunk or 0):
            has_failed = True
            raise InjectedFault(f"Step {step} was made to fail in its chunk {totals.commits}.")

    with before_each_commit(fail):
        yield
    if not has_failed:
        raise AssertionError(f"Step {step} never got to the place where it was to fail.")


def _totals_with_the_open_chunk(run: Run) -> Counts:
    """Above READ COMMITTED, `run.totals` lacks that chunk, and so does the row of a partitioned step."""
    history = step_history.history(run.instance_id)[run.step]
    if history.partitions:
        return sum((each.totals for each in history.partitions.values()), Counts())
    return history.totals
