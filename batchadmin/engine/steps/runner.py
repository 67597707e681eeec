"""Runs one step. Its work, counts, contexts and position always share a transaction."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

from django.db import Error, reset_queries, transaction

from batchadmin import db, signals, typed_json
from batchadmin.db import connecting, limits
from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.flow import Node
from batchadmin.definition.steps import AGAIN, Decision, TaskStep
from batchadmin.definition.transitions import check_exit_code
from batchadmin.engine.leases.ownership import Ownership
from batchadmin.engine.steps.contexts import ContextSaver, refuse_if_too_large
from batchadmin.engine.steps.endings import Failed, RecordsAtFault
from batchadmin.engine.steps.held_updates import HeldUpdates
from batchadmin.engine.steps.hooks import commit_hooks
from batchadmin.engine.steps.other_databases import refusing_writes_elsewhere
from batchadmin.engine.steps.outputs import published
from batchadmin.engine.steps.run import Run
from batchadmin.errors import BatchError
from batchadmin.repository import drafts, instances, outputs, partitions, step_history, steps
from batchadmin.repository.models import Output, StepExecution

_BETWEEN_STOP_CHECKS = 0.2


class StepRunner:
    def __init__(self, run: Run, row: StepExecution, owner: Ownership, raise_if_stopping: Callable[[], None]) -> None:
        self.run = run
        self.row = row
        self.owner = owner
        self._raise_if_stopping = raise_if_stopping
        self._held: HeldUpdates | None = None  # inside `as_one_transaction`
        self.is_in_callers_transaction = db.in_outer_transaction()  # as in a test, where nothing really commits
        self._contexts = ContextSaver(run, row.pk, uses_snapshots=owner.uses_snapshots)
        self.is_in_snapshot = False  # whether the open transaction is REPEATABLE READ or SERIALIZABLE
        self._has_waited_for_turn = False  # in the open transaction
        run.exit_code = row.checkpoint.exit_code
        self.commits = 0  # of chunks and task calls, in this execution
        self._blamed_error: BaseException | None = None
        self._at_fault: RecordsAtFault | None = None  # the records that caused that error
        run.state.reading_history = self._outside_any_snapshot

    def blame(self, error: BaseException, at_fault: RecordsAtFault) -> None:
        """Notes which records caused an error.

        The error is not wrapped, because the job's `retry` and tests look at it.
        """
        self._blamed_error = error
        self._at_fault = at_fault

    def failed_with(self, error: BaseException) -> Failed:
        if isinstance(error, Failed):
            return error
        at_fault = self._at_fault if error is self._blamed_error else None
        return Failed(error, final=not isinstance(error, Exception), at_fault=at_fault)

    def _outside_any_snapshot(self) -> AbstractContextManager[None]:
        """Other branches update their steps' rows, and SERIALIZABLE would cancel a transaction that has read them."""
        return connecting.past_the_snapshot() if self.is_in_snapshot else nullcontext()

    def raise_if_stopping(self) -> None:
        # An atomic step's snapshot would never show the request.
        with self._outside_any_snapshot() if self._held else nullcontext():
            self._raise_if_stopping()

    @contextmanager
    def as_one_transaction(self) -> Iterator[None]:
        """All that is done inside commits together, or not at all.

        The lease is locked only at the end, so do not use `owner.fenced()` inside. The step's counts, checkpoint and
        contexts are stored only then too.
        """
        if self._held:
            yield
            return
        held = HeldUpdates(self.row.pk)
        with self.transaction():
            self._held = held
            try:
                yield
            finally:
                self._held = None
            self.fence()
            self._contexts.save()
            held.save()
            self._call_hooks(held.last_progress)
        self.count_commit()
        if held.last_announcement:
            self.announce_chunk(**held.last_announcement)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """For the step's work. If the job's own code runs in it, it has the isolation level that the project chose."""
        if self._held:
            with transaction.atomic():
                yield
            return
        step = self.run.job.step_named(self.run.step)
        has_own_code = step.has_own_code
        is_in_snapshot = has_own_code and self.owner.uses_snapshots
        with self.owner.transaction(keeps_isolation=has_own_code), ExitStack() as stack:
            # Another database commits first: a crash between the two repeats a chunk, and never loses one.
            for alias in step.other_databases:
                stack.enter_context(db.durable(alias, keeps_isolation=has_own_code))
            self.is_in_snapshot = is_in_snapshot
            self._has_waited_for_turn = False
            try:
                yield
            finally:
                self.is_in_snapshot = False
        partition = step_history.partition_of(self.row)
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
        """Sleeps, and raises Stopped as soon as someone asks for a stop."""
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
                with self._collecting_attachments() as attachments:
                    finished = step.task(self.run) is not AGAIN
                self.record(steps.TASK_CALL, last=finished)
                outputs.save(attachments.values())
            self.count_commit()
            if finished:
                return
            reset_queries()
            self.raise_if_stopping()

    @contextmanager
    def _collecting_attachments(self) -> Iterator[dict[str, Output]]:
        self.run.state.attachments = {}
        try:
            yield self.run.state.attachments
        finally:
            self.run.state.attachments = None

    def decide(self, step: Decision, node: Node) -> None:
        with self.transaction():
            self.run.exit_code = check_exit_code(step.decide(self.run))
            if node.route(self.run.exit_code) is None:
                raise BatchError(
                    f"The answer {self.run.exit_code!r} matches none of {', '.join(step.on)}; add it to `on`."
                )
            self.record(steps.TASK_CALL, last=True)

    def complete(self, exit_code: str) -> None:
        """For a step whose work has all been committed, and whose file, if it writes one, has been published."""
        self.run.exit_code = exit_code
        step = self.run.job.step_named(self.run.step)
        has_a_file = isinstance(step, ChunkStep) and step.chunk_writer.writes_a_file
        with self.owner.transaction():
            if has_a_file:  # first, since it can be slow and the lease is not locked yet
                drafts.remove(self.run.instance_id, step.name)
            self.record(None, last=True)
            if has_a_file:
                state = steps.get(self.row.pk).checkpoint.output
                outputs.save([published(self.run.instance_id, step.name, state)])

    def fence(self) -> None:
        """Confirms that this worker still holds the lease. Call it after the work, in the same transaction."""
        db.check_deferred_constraints()
        if self._held:
            return
        if not self.is_in_snapshot:
            self.owner.fence()
            return
        if not self._has_waited_for_turn:  # at a second fence, the one that has the turn may be waiting for our locks
            self._has_waited_for_turn = True
            db.take_turn_to_commit()
        self.owner.fence_in_snapshot()

    def record(self, progress: steps.Progress | None, *, last: bool) -> None:
        exit_code = check_exit_code(self.run.exit_code)
        if progress:
            refuse_if_too_large(typed_json.dumps(progress.cursor), "The reader's cursor")
        if self._held:
            if progress:
                self._held.add_progress(progress, exit_code)
            db.check_deferred_constraints()  # ours too, which would otherwise be checked amid the next chunk
            if last:
                self.update_step(steps.complete, exit_code=exit_code)
            return
        self.fence()
        if progress:
            steps.save_progress(self.row.pk, progress, exit_code)
            partition = step_history.partition_of(self.row)
            if partition and not self.is_in_snapshot:
                steps.add_counts(partition.whole_id, progress)
        self._contexts.save()
        if last:
            steps.complete(self.row.pk, exit_code)
        self._call_hooks(progress)

    def _call_hooks(self, progress: steps.Progress | None) -> None:
        for hook in commit_hooks:
            hook(self.run, progress)

    def update_step(self, update: Callable[..., Any], **arguments: Any) -> None:
        """After `record`. `update(step_id, **arguments)` sets columns of the step's row or its checkpoint."""
        if self._held:
            self._held.add_update(update, arguments)
        else:
            update(self.row.pk, **arguments)

    def count_rollbacks(self, rollbacks: int) -> None:
        if self._held:
            self._held.rollbacks += rollbacks
        else:
            steps.count_rollbacks(self.row.pk, rollbacks)

    def count_commit(self) -> None:
        """A commit resets the count of tries. An atomic step's chunk may yet be rolled back, so it does not count."""
        if not self._held:
            self.commits += 1

    def announce_chunk(self, *, position: int, total: int | None) -> None:
        if self._held:
            self._held.last_announcement = {"position": position, "total": total}
        else:
            signals.chunk_committed.send_robust(self.run.job, run=self.run, position=position, total=total)
