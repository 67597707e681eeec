"""Splits a step's input into partitions, hands them out, and watches over them."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from django.db import Error

from batchadmin import conf, db, signals, typed_json
from batchadmin.db import connecting
from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.transitions import COMPLETED
from batchadmin.engine.chunks.reading import partition_ranges
from batchadmin.engine.dispatch import queue
from batchadmin.engine.dispatch.processes import helping_with
from batchadmin.engine.leases.recovery import break_locks, evidence_of_loss
from batchadmin.engine.leases.stop_signals import Interruption
from batchadmin.engine.partitions import blame
from batchadmin.engine.partitions.worker import PartitionWorker
from batchadmin.engine.steps.endings import Failed, RecordsAtFault, Relayed, Stopped
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.errors import JobNotRestartable, SkipLimitExceeded, WorkerLost
from batchadmin.repository import leases, partitions, step_history, steps
from batchadmin.repository.models import Failure, PartitionLease, Status
from batchadmin.storages import local_copies

_BETWEEN_LOOKS = 0.1


class PartitionManager:
    """Runs waiting partitions itself too, so that it never waits for a Celery worker that it is itself occupying."""

    def __init__(
        self, step: ChunkStep, runner: StepRunner, interrupted: Interruption, wanted: int | Sequence[Any]
    ) -> None:
        self._step = step
        self._runner = runner
        self._row = runner.row
        self._interrupted = interrupted
        self._wanted = wanted
        self._worker = PartitionWorker(self._row.pk, interrupted)
        self._announced_position = self._row.checkpoint.position

    @classmethod
    def if_partitioned(
        cls, step: ChunkStep, runner: StepRunner, history: step_history.StepHistory, interrupted: Interruption
    ) -> "PartitionManager | None":
        """A step that has begun stays as it is, split or whole, whatever the options say now."""
        wanted = step.partitions_in(runner.run)
        if history.last.checkpoint.exhausted:
            return None
        if history.has_a_place:
            no_value = typed_json.dumps(None)
            had_list = any(each.last.partition.value != no_value for each in history.partitions.values())
            if had_list != isinstance(wanted, list):
                problem = f"Step {step.name} began {'with' if had_list else 'without'} a list of partitions"
                refusal = JobNotRestartable(f"{problem}; put the step back as it was until this instance ends.")
                raise Failed(refusal, final=True)
            if not history.partitions:
                return None
            if wanted is None:
                wanted = len(history.partitions)
        return None if wanted is None else cls(step, runner, interrupted, wanted)

    @property
    def are_listed(self) -> bool:
        return isinstance(self._wanted, list)

    def run(self) -> None:
        """Returns once all the partitions have completed."""
        self._start_partitions()
        try:
            if db.in_outer_transaction():  # other connections would see nothing of this one's work
                self._worker.run_all()
            else:
                self._run_side_by_side()
        except Exception as error:  # no retry or fallback may run beside a partition that has not noticed yet
            raise Failed(error, final=True) from None
        with self._runner.owner.fenced():
            partitions.add_up(self._row.pk)  # a partition may have been lost just after its last commit
        history = step_history.history(self._runner.run.instance_id)[self._step.name]
        self._raise_the_worst(history)
        custom_codes = [past.exit_code for past in history.partitions.values() if past.exit_code != COMPLETED]
        self._runner.run.exit_code = custom_codes[0] if custom_codes else COMPLETED

    def _start_partitions(self) -> None:
        history = step_history.history_with_contexts(self._runner.run.instance_id)[self._step.name]
        lease_id = self._runner.owner.lease_id
        ranges = [] if history.partitions else partition_ranges(self._runner.run, self._step, self._wanted)
        # After a retry, this attempt may have made their rows already.
        earlier = [each for each in history.unfinished_partitions if each.last.partition.whole_id != self._row.pk]
        with self._runner.owner.fenced():
            partitions.create(self._row, ranges, lease_id)
            partitions.resume(self._row, earlier, lease_id)

    def _run_side_by_side(self) -> None:
        others = max(len(leases.of_partitions(self._row.pk)) - 1, 0)
        with ExitStack() as stack:
            threads = stack.enter_context(ThreadPoolExecutor(1, "batchadmin-partition"))
            if not conf.broker_url():
                stack.enter_context(helping_with(self._row.pk, min(others, conf.partition_processes() - 1)))
            stack.enter_context(self._leaving_none_running())
            if conf.broker_url():
                queue.send_partitions(self._row.pk, others)
            self._watch(threads.submit(self._take_partitions, local_copies.held_here()))

    def _take_partitions(self, copies: local_copies.Held | None) -> None:
        with connecting.in_own_thread(), local_copies.reusing(copies):
            self._worker.run_all()

    @contextmanager
    def _leaving_none_running(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with suppress(Error):
                db.drop_broken_connection()
                for holder in leases.of_partitions(self._row.pk):
                    break_locks([holder], self._step.other_databases)
                    with self._runner.owner.transaction():
                        partitions.end(holder.id, Status.STOPPED)
            raise

    def _watch(self, own: Future[None]) -> None:
        has_asked = False
        while holders := leases.of_partitions(self._row.pk):
            if own.done():
                own.result()
                time.sleep(_BETWEEN_LOOKS)
            else:
                wait([own], _BETWEEN_LOOKS)
            if any(map(evidence_of_loss, holders)):
                self._recover_the_lost()
            if self._interrupted.is_set() and not has_asked:
                with suppress(Error), db.brief_lock_wait():  # the writer may be frozen, and then needs recovery
                    partitions.ask_to_stop(self._row.pk)
                    has_asked = True
            with db.read_committed():  # SERIALIZABLE could cancel even this read, which would fail the step
                position = steps.get(self._row.pk).checkpoint.position
            self._announce(position)
        own.result()

    def _announce(self, position: int) -> None:
        if position != self._announced_position:
            self._announced_position = position
            run = self._runner.run
            signals.chunk_committed.send_robust(run.job, run=run, position=position, total=self._row.checkpoint.total)

    def _recover_the_lost(self) -> None:
        lost = [holder for holder in leases.of_partitions(self._row.pk) if evidence_of_loss(holder)]
        break_locks(lost, self._step.other_databases)
        for holder in lost:
            with self._runner.owner.transaction():
                if evidence := evidence_of_loss(leases.holder(holder.id, lock=True, kind=PartitionLease)):
                    partitions.end(holder.id, Status.FAILED, Failure(error_type=WorkerLost.__name__, message=evidence))

    def _raise_the_worst(self, history: step_history.StepHistory) -> None:
        unfinished = [past.last for past in history.unfinished_partitions]
        failures = {row.pk: Failure(**row.partition.failure) for row in unfinished if row.partition.failure}
        own_faults = [pk for pk, failure in failures.items() if failure.error_type != WorkerLost.__name__]
        if failures:
            step_id = (own_faults or list(failures))[0]
            failure = failures[step_id]
            error = self._worker.errors.get(step_id) or Relayed(failure)
            at_fault = RecordsAtFault(**failure.blame) if failure.blame else None
            blamed = {
                row.step_name: RecordsAtFault(**row.partition.failure["blame"])
                for row in unfinished
                if row.partition.failure and row.partition.failure.get("blame")
            }
            if at_fault and len(blamed) > 1:
                allowed = max(self._runner.run.params["max_rejects"] or 0, history.totals.rejected)
                at_fault = blame.joined(blamed, allowed, are_listed=self.are_listed)
                if failure.error_type == SkipLimitExceeded.__name__:
                    error = blame.limit_exceeded(at_fault, len(blamed))
            # A fallback would also drop the work of partitions that were only interrupted.
            raise Failed(error, final=len(own_faults) < len(unfinished), at_fault=at_fault)
        if unfinished:
            if not self._interrupted.is_set():  # the signal may have reached only a partition's process
                self._interrupted.is_unattended = True
            raise Stopped
