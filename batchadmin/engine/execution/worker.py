"""Runs an admitted execution to its end, and records how it ended."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial
from hashlib import sha256

from batchadmin import db, signals
from batchadmin.db.routing import reading_from_primaries
from batchadmin.definition.registry import get_job
from batchadmin.engine import incidents
from batchadmin.engine.execution.flow_runner import FlowRunner
from batchadmin.engine.launch.admit import note_change
from batchadmin.engine.leases.ownership import Ownership
from batchadmin.engine.leases.recovery import close_lease
from batchadmin.engine.leases.stop_signals import Interruption
from batchadmin.engine.run_log import CapturedLog, RunLogger
from batchadmin.engine.steps.endings import Failed, Stopped
from batchadmin.errors import JobExecutionAlreadyRunning, NoSuchJob, OwnershipLost, WorkerLost
from batchadmin.processes import Process
from batchadmin.release import current_release
from batchadmin.repository import actions, approvals, instance_state, instances, leases, run_logs
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import Failure, InstanceSummary, Status
from batchadmin.repository.results import Result, result_of
from batchadmin.storages import local_copies


def take_execution(execution_id: int) -> None:
    """Claims an execution that was handed over by another process. Only the first process to ask gets it."""
    if not leases.claim(execution_id, Process.current()):
        raise JobExecutionAlreadyRunning(f"Execution {execution_id} is not waiting for a worker.")
    try:
        get_job(instances.of_execution(execution_id).job_name)
    except NoSuchJob as error:
        cause = f"The worker, {Process.current()}, does not have this job; deploy the same code to all workers."
        with db.writing():
            close_lease(execution_id, f"{cause} {error}", NoSuchJob)
        raise


class Worker:
    """Setting `interrupted` stops the run at the next chunk boundary, as an operator's Stop does.

    A child job runs under its parent's `owner`.
    """

    def __init__(
        self, execution_id: int, interrupted: Interruption | None = None, owner: Ownership | None = None
    ) -> None:
        instance = instances.of_execution(execution_id)
        self._execution_id = execution_id
        self._instance_id = instance.pk
        self._job = get_job(instance.job_name)
        self._interrupted = interrupted or Interruption()
        self._is_root = owner is None
        self._owner = owner or Ownership(execution_id)
        self._captured = CapturedLog(partial(run_logs.save, execution_id))
        self._owner.logs.append(self._captured)
        where = {"job": instance.job_name, "instance": instance.pk, "execution": execution_id, "step": ""}
        self._log = RunLogger("batchadmin", None, **where)
        self.ending: Failed | Stopped | None = None

    @local_copies.reusing()
    def run(self) -> Result:
        heartbeat = self._owner.heartbeat() if self._is_root else nullcontext()
        with reading_from_primaries(), self._owner.tagging_transactions(), heartbeat:
            try:
                exit_code = self._run_flow()
            except Stopped as stop:
                self.ending = stop
                # The top job records its children's pauses too, because its stop is the one that a person answers.
                return self._finish(Status.STOPPED, pauses=stop.pauses if self._is_root else ())
            except Failed as failed:
                self.ending = failed
                return self._finish(Status.FAILED, failed.as_failure())
            except KeyboardInterrupt:
                self._finish(Status.STOPPED)
                raise
            except BaseException as error:
                self.ending = Failed(error, final=True)
                result = self._finish(Status.FAILED, self.ending.as_failure())
                if not isinstance(error, Exception):
                    raise
                return result
            return self._finish(Status.COMPLETED, exit_code=exit_code)

    def _run_flow(self) -> str:
        release = current_release()
        with self._owner.fenced():
            summary = instance_state.lock(self._instance_id)
            instance_state.mark_started(summary, release)
        signals.job_started.send_robust(self._job, instance_id=self._instance_id, execution_id=self._execution_id)
        return FlowRunner(self._job, summary, self._owner, self._interrupted, self._run_child, self._captured).run_job()

    def _run_child(self, execution_id: int) -> tuple[Result, Failed | Stopped | None]:
        child = Worker(execution_id, self._interrupted, self._owner)
        return child.run(), child.ending

    def _finish(
        self,
        status: Status,
        failure: Failure | None = None,
        exit_code: str | None = None,
        pauses: Sequence[tuple[int, str]] = (),
    ) -> Result:
        db.drop_broken_connection()
        self._captured.save()
        self._owner.logs.remove(self._captured)
        with suppress(OwnershipLost), self._owner.fenced():  # else recovery has closed the execution already
            for instance_id, key in pauses:
                instance_state.note_pause(instance_state.lock(instance_id), key)
                cause = _pause_in_words(key)
                self._log.info("%s", cause)
                actions.record(instances.get(self._instance_id), "stop", Actor(self._job.name, "transition"), cause)
            if isinstance(self.ending, Failed):
                note_change(self.ending.error)
            was_shut_down = status == Status.STOPPED and self._interrupted.is_unattended and not pauses
            lost_a_partition = failure is not None and failure.error_type == WorkerLost.__name__
            summary = instance_state.lock(self._instance_id)
            instance_state.close(summary, status, failure, exit_code, interrupted=was_shut_down or lost_a_partition)
            incidents.note_ending(summary, failure)
            if self._is_root and status != Status.COMPLETED:
                _note_waiting(summary, pauses)
            if self._is_root:
                close_lease(self._execution_id, "Its parent ended before its own end was recorded.")
        result = result_of(self._execution_id)
        signals.job_finished.send_robust(self._job, result=result)
        return result


def _note_waiting(summary: InstanceSummary, pauses: Sequence[tuple[int, str]]) -> None:
    """A run that waits for a person is an incident, or nobody might ever come."""
    for instance_id, key in pauses:
        occasion = f"paused {instance_id} {sha256(key.encode()).hexdigest()}"
        incidents.note(summary, incidents.PAUSED, _pause_in_words(key), occasion)
    for request in approvals.waiting_for(summary.pk):
        message = f"{request.question} It was asked for by {', '.join(approvals.askers([request]))}."
        incidents.note(summary, incidents.AWAITING_APPROVAL, message, f"approval {request.pk}")


def _pause_in_words(key: str) -> str:
    return f"The job's flow stops at {key}. A restart goes on from there."
