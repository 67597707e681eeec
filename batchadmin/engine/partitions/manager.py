"""The work of a ChunkStep that has partitions: it splits the input, hands the shares out, and watches over them."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from django.db import Error

from batchadmin import conf, db, typed_json
from batchadmin.db import connecting
from batchadmin.definition.steps import ChunkStep
from batchadmin.definition.transitions import COMPLETED
from batchadmin.engine.chunks.reading import shares_of
from batchadmin.engine.chunks.runner import ChunkRunner
from batchadmin.engine.chunks.seen_keys import SeenKeys
from batchadmin.engine.dispatch import queue
from batchadmin.engine.dispatch.processes import helping_with
from batchadmin.engine.leases.recovery import break_locks, evidence_of_loss
from batchadmin.engine.leases.stop_signals import Interruption
from batchadmin.engine.partitions.worker import PartitionWorker
from batchadmin.engine.steps.endings import Failed, Relayed, Stopped
from batchadmin.engine.steps.retry import Retrier
from batchadmin.engine.steps.run import Run
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.errors import JobNotRestartable, WorkerLost
from batchadmin.repository import leases, partitions, steps
from batchadmin.repository.models import Failure, PartitionLease, Status

_BETWEEN_LOOKS = 0.1


def runner_for(step: ChunkStep, runner: StepRunner, tries: Retrier, interrupted: Interruption) -> ChunkRunner:
    """A step that has begun stays as it is, split or whole, whatever the options say now."""
    past, wanted = _history(runner.run), step.partitions_in(runner.run)
    if past.partitions or past.totals.commits or past.last.checkpoint.exhausted:
        had_list = _had_list(past)
        if had_list != isinstance(wanted, list) and not past.last.checkpoint.exhausted:
            problem = f"Step {step.name} began {'with' if had_list else 'without'} a list of partitions"
            raise Failed(JobNotRestartable(f"{problem}; put it back as it was until this instance ends."), final=True)
        wanted = [] if past.partitions else None
    if wanted is None:
        return ChunkRunner(step, runner, tries)
    return PartitionManager(step, runner, tries, interrupted, wanted)


def _had_list(past: steps.StepHistory) -> bool:
    return any(each.last.partition.value != typed_json.dumps(None) for each in past.partitions.values())


def _history(run: Run, with_contexts: bool = False) -> steps.StepHistory:
    return steps.history(run.instance_id, with_contexts)[run.step]


class PartitionManager(ChunkRunner):
    """It takes partitions itself for as long as any wait, so it never waits for a worker that its own slot blocks."""

    def __init__(
        self,
        step: ChunkStep,
        runner: StepRunner,
        tries: Retrier,
        interrupted: Interruption,
        wanted: int | Sequence[Any],
    ) -> None:
        super().__init__(step, runner, tries)
        self._interrupted, self._wanted = interrupted, wanted
        self._worker = PartitionWorker(self._row.pk, interrupted)

    @property
    def _has_epilogue(self) -> bool:
        return True

    @property
    def _has_one_queryset(self) -> bool:
        """With a list of values, each partition may read another."""
        return not _had_list(self._history) if self._history.partitions else isinstance(self._wanted, int)

    def _recall(self, seen: SeenKeys) -> None:
        """Not until the partitions have ended."""

    def _work_through_input(self) -> None:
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
        self._history = _history(self._run)
        self._raise_the_worst()
        if self._matching and self._seen:
            super()._recall(self._seen)
        codes = (past.exit_code for past in self._history.partitions.values())
        self._run.exit_code = next((code for code in codes if code != COMPLETED), COMPLETED)

    def _start_partitions(self) -> None:
        past, lease_id = _history(self._run, with_contexts=True), self._runner.owner.lease_id
        shares = [] if past.partitions else shares_of(self._run, self._step, self._wanted)
        # After a retry, this attempt may have made their rows already.
        earlier = [each for each in past.unfinished_partitions if each.last.partition.whole_id != self._row.pk]
        with self._runner.owner.fenced():
            partitions.create(self._row, shares, lease_id)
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
            self._watch(threads.submit(self._take_partitions))

    def _take_partitions(self) -> None:
        with connecting.in_own_thread():
            self._worker.run_all()

    @contextmanager
    def _leaving_none_running(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with suppress(Error):
                db.drop_broken_connection()
                for holder in leases.of_partitions(self._row.pk):
                    break_locks(holder)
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
            if position != self._position:
                self._position = position
                self._announce(position, self._row.checkpoint.total)
        own.result()

    def _recover_the_lost(self) -> None:
        lost = [holder for holder in leases.of_partitions(self._row.pk) if evidence_of_loss(holder)]
        break_locks(*lost)
        for holder in lost:
            with self._runner.owner.transaction():
                if evidence := evidence_of_loss(leases.holder(holder.id, lock=True, kind=PartitionLease)):
                    partitions.end(holder.id, Status.FAILED, Failure(error_type=WorkerLost.__name__, message=evidence))

    def _raise_the_worst(self) -> None:
        unfinished = [past.last for past in self._history.unfinished_partitions]
        failures = {row.pk: Failure(**row.partition.failure) for row in unfinished if row.partition.failure}
        own_faults = [pk for pk, failure in failures.items() if failure.error_type != WorkerLost.__name__]
        for step_id in own_faults or failures:
            # A fallback would also drop the work of partitions that were only interrupted.
            error = self._worker.errors.get(step_id) or Relayed(failures[step_id])
            raise Failed(error, final=len(own_faults) < len(unfinished))
        if unfinished:
            self._interrupted.is_unattended |= not self._interrupted.is_set()  # only a partition's process was told
            raise Stopped
