"""Runs one step. Its work, counts, contexts and position always share a transaction."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from django.db import Error, reset_queries

from batchadmin import db, typed_json
from batchadmin.db import connecting, limits
from batchadmin.definition.flow import Node
from batchadmin.definition.steps import AGAIN, Decision, TaskStep
from batchadmin.definition.transitions import check_exit_code
from batchadmin.engine.leases.ownership import Ownership
from batchadmin.engine.steps.contexts import ContextSaver, refuse_if_too_large
from batchadmin.engine.steps.endings import Failed, RecordsAtFault
from batchadmin.engine.steps.hooks import commit_hooks
from batchadmin.engine.steps.other_databases import refusing_writes_elsewhere
from batchadmin.engine.steps.run import Run
from batchadmin.errors import BatchError
from batchadmin.repository import instances, partitions, steps
from batchadmin.repository.models import StepExecution

_BETWEEN_STOP_CHECKS = 0.2


class StepRunner:
    def __init__(self, run: Run, row: StepExecution, owner: Ownership, raise_if_stopping: Callable[[], None]) -> None:
        self.run = run
        self.row = row
        self.owner = owner
        self.raise_if_stopping = raise_if_stopping
        self._contexts = ContextSaver(run, row.pk, uses_snapshots=owner.uses_snapshots)
        self.is_in_snapshot = False  # whether the open transaction is REPEATABLE READ or SERIALIZABLE
        run.exit_code = row.checkpoint.exit_code
        self.commits = 0  # of chunks and task calls, in this execution
        self._blamed: tuple[BaseException, RecordsAtFault] | None = None
        run.state.reading_history = self._outside_any_snapshot

    def blame(self, error: BaseException, at_fault: RecordsAtFault) -> None:
        """The error itself stays as it is, because the job's `retry` and its tests look at it."""
        self._blamed = error, at_fault

    def failed_with(self, error: BaseException) -> Failed:
        if isinstance(error, Failed):
            return error
        at_fault = self._blamed[1] if self._blamed and self._blamed[0] is error else None
        return Failed(error, final=not isinstance(error, Exception), at_fault=at_fault)

    def _outside_any_snapshot(self) -> AbstractContextManager[None]:
        """Other branches update their steps' rows, and SERIALIZABLE would cancel a transaction that has read them."""
        return connecting.past_the_snapshot() if self.is_in_snapshot else nullcontext()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """For the step's work. If the job's own code runs in it, it has the isolation level that the project chose."""
        step = self.run.job.step_named(self.run.step)
        has_own_code = step.has_own_code
        is_in_snapshot = has_own_code and self.owner.uses_snapshots
        with self.owner.transaction(keeps_isolation=has_own_code), ExitStack() as stack:
            # Another database commits first: a crash between the two repeats a chunk, and never loses one.
            for alias in step.databases[1:]:
                stack.enter_context(db.durable(alias, keeps_isolation=has_own_code))
            self.is_in_snapshot = is_in_snapshot
            try:
                yield
            finally:
                self.is_in_snapshot = False
        partition = steps.partition_of(self.row)
        if partition and is_in_snapshot:
            # All partitions update this row, which a snapshot cannot. After a crash here, closing the step adds up.
            with self.owner.fenced():
                partitions.add_up(partition.whole_id)

    def reload(self) -> bool:
        """Goes back to what is committed. False if that is the step's end."""
        with self.owner.fenced():  # which waits for a commit that is still on its way
            is_open = steps.count_rollbacks(self.row.pk, 1)
            self.row = steps.get(self.row.pk)
            self.run.job_context = instances.job_context(self.run.execution_id).decode()
        self.run.context = self.row.context.decode()
        self.run.exit_code = self.row.checkpoint.exit_code
        self._contexts = ContextSaver(self.run, self.row.pk, uses_snapshots=self.owner.uses_snapshots)
        return is_open

    def wait(self, seconds: float, *, for_a_retry: bool = False) -> None:
        """A stop ends the wait."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                self.raise_if_stopping()
            except Error as error:
                # A new connection would lack this one's role and variables.
                if not for_a_retry or limits.was_idle_too_long(error):
                    raise
                db.drop_broken_connection()  # the database may be what we are waiting for
            left = deadline - time.monotonic()
            if left <= 0:
                return
            time.sleep(min(left, _BETWEEN_STOP_CHECKS))

    def run_task(self, step: TaskStep) -> None:
        while True:
            with self.transaction(), refusing_writes_elsewhere(step):
                finished = step.task(self.run) is not AGAIN
                self.record(steps.TASK_CALL, last=finished)
            self.commits += 1
            if finished:
                return
            reset_queries()
            self.raise_if_stopping()

    def decide(self, step: Decision, node: Node) -> None:
        with self.transaction():
            self.run.exit_code = check_exit_code(step.decide(self.run))
            if node.route(self.run.exit_code) is None:
                raise BatchError(
                    f"The answer {self.run.exit_code!r} matches none of {', '.join(step.on)}; add it to `on`."
                )
            self.record(steps.TASK_CALL, last=True)

    def complete(self, exit_code: str) -> None:
        """For a step whose work has all been committed."""
        self.run.exit_code = exit_code
        with self.owner.transaction():
            self.record(None, last=True)

    def fence(self) -> None:
        """After the work."""
        db.check_deferred_constraints()
        if self.is_in_snapshot:
            self.owner.fence_in_snapshot()
        else:
            self.owner.fence()

    def record(self, progress: steps.Progress | None, *, last: bool) -> None:
        exit_code = check_exit_code(self.run.exit_code)
        self.fence()
        if progress:
            refuse_if_too_large(typed_json.dumps(progress.cursor), "The reader's cursor")
            steps.save_progress(self.row.pk, progress, exit_code)
            partition = steps.partition_of(self.row)
            if partition and not self.is_in_snapshot:
                steps.add_counts(partition.whole_id, progress)
        self._contexts.save()
        if last:
            steps.complete(self.row.pk, exit_code)
        for hook in commit_hooks:
            hook(self.run, progress)
