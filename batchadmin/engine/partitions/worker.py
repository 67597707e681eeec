"""Takes a partition that waits, in whichever process, and records how it ended."""

from contextlib import closing, suppress
from functools import partial

from batchadmin import db, typed_json
from batchadmin.db import limits
from batchadmin.db.routing import reading_from_primaries
from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.job import Job
from batchadmin.definition.registry import get_job
from batchadmin.engine.chunks import step_definitions
from batchadmin.engine.chunks.runner import ChunkRunner
from batchadmin.engine.corrections.preparing import amendable_manifests, note_unchanged_records
from batchadmin.engine.leases.ownership import PartitionOwnership
from batchadmin.engine.leases.recovery import evidence_of_loss
from batchadmin.engine.leases.stop_signals import Interruption
from batchadmin.engine.partitions.clashes import PartitionRejectLimit
from batchadmin.engine.run_log import CapturedLog, log_traceback
from batchadmin.engine.steps.endings import Failed, Stopped
from batchadmin.engine.steps.retry import Retrier
from batchadmin.engine.steps.run import Run
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.errors import BatchError, NoSuchJob, OwnershipLost
from batchadmin.processes import Process
from batchadmin.repository import instances, leases, parameters, partitions, step_history, steps
from batchadmin.repository.models import PartitionLease, Status, StepExecution


class PartitionWorker:
    def __init__(self, whole_id: int, interrupted: Interruption) -> None:
        self._whole_id = whole_id
        self._interrupted = interrupted
        self.errors: dict[int, Exception] = {}  # by step execution

    def run_all(self) -> None:
        while self.run_one():
            pass

    def run_one(self) -> bool:
        """Runs one waiting partition. Returns False if none is waiting."""
        for waiting in leases.of_partitions(self._whole_id):
            if waiting.process is None:
                row = steps.get(waiting.id)
                job, step = self._definition(row)  # before the claim, which leaves it to a worker that knows the job
                with db.writing(patient=True):
                    if not leases.claim(row.pk, Process.current(), PartitionLease):
                        continue
                    partitions.mark_started(row.pk)
                with suppress(OwnershipLost):
                    self._run(job, step, row)
                return True
        return False

    def _definition(self, row: StepExecution) -> tuple[Job, ChunkStep]:
        job = get_job(instances.of_execution(row.job_execution_id).job_name)
        name = row.partition.whole.step_name
        for step in job.chunk_steps:
            if step.name == name:
                return job, step
        raise NoSuchJob(f"This worker's {job.name} has no chunk step {name}; deploy the same code everywhere.")

    def _run(self, job: Job, step: ChunkStep, row: StepExecution) -> None:
        owner = PartitionOwnership(row.pk, self._whole_id)
        log = CapturedLog(partial(partitions.save_log, row.pk))
        owner.logs.append(log)
        status = Status.COMPLETED
        failed = None
        runner = None
        with reading_from_primaries(), owner.heartbeat():
            try:
                runner = self._runner_for(job, step, row, owner)
                runner.run.state.captured_log = log
                runner.raise_if_stopping()
                retrier = Retrier(step.retry, runner)
                retrier.run(partial(_run_chunks, step, runner, retrier))
            except Stopped:
                status = Status.STOPPED
            except BaseException as error:
                status = Status.FAILED
                failed = runner.failed_with(error) if runner else Failed(error)
                limits.explain(failed.error)
            failure = failed.as_failure() if failed else None
            if failed and failure and not isinstance(failed.error, BatchError):
                where = {"instance": row.job_execution.job_instance_id, "execution": row.job_execution_id}
                log_traceback(failure, {"job": job.name, "step": row.step_name, **where})
            db.drop_broken_connection()
            log.save()
            with owner.fenced():
                partitions.end(row.pk, status, failure, rolled_back=failure is not None)
        if failed:
            if not isinstance(failed.error, Exception):
                raise failed.error
            self.errors[row.pk] = failed.error

    def _runner_for(self, job: Job, step: ChunkStep, row: StepExecution, owner: PartitionOwnership) -> StepRunner:
        summary = instances.get(instances.of_execution(row.job_execution_id).pk)
        run = Run.of(job, step.name, summary, parameters.load_all(row.job_execution_id), row.context.decode())
        run.partition = typed_json.loads(row.partition.value)
        if row.partition.records_before is None:
            run.state.partition_name = row.step_name
        return StepRunner(run, row, owner, partial(self._raise_if_stopping, row, summary.lease_id))

    def _raise_if_stopping(self, row: StepExecution, lease_id: int) -> None:
        db.let_others_write()
        if self._interrupted.is_set() or partitions.stop_was_asked(row.pk):
            raise Stopped
        if instances.stop_was_asked([row.job_execution_id, lease_id]) or evidence_of_loss(leases.holder(lease_id)):
            raise Stopped


def _run_chunks(step: ChunkStep, runner: StepRunner, retrier: Retrier) -> None:
    step_definitions.check_and_record(step, runner, has_begun=True)  # its cursor was made with the partition
    whole = step_history.history(runner.run.instance_id)[step.name]
    own = whole.partitions[runner.row.step_name]
    note_unchanged_records(step, runner.run, whole)
    with closing(PartitionRejectLimit(step, runner, whole)) as limit:
        ChunkRunner(step, runner, retrier, own, limit, amendable_manifests(step, runner.run)).run()
