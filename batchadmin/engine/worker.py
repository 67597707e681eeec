"""Runs an admitted execution to its end, and records how it ended."""

import logging
import threading
import traceback
from types import MappingProxyType

from django.db import connection

from batchadmin import signals
from batchadmin.definition.registry import get_job
from batchadmin.definition.steps import Step
from batchadmin.engine.ownership import Ownership
from batchadmin.engine.plan import Move, plan_step
from batchadmin.engine.run import Run
from batchadmin.engine.step_runner import StepRunner, Stopped
from batchadmin.errors import StartLimitExceeded
from batchadmin.repository import instances, leases, parameters, steps
from batchadmin.repository.models import Failure, JobExecution, Status
from batchadmin.repository.results import Result, result_of
from batchadmin.text import storable

logger = logging.getLogger("batchadmin")

_LONGEST_ERROR = 100_000


def failure_from(error: BaseException) -> Failure:
    try:
        message = str(error)
    except Exception:
        message = "(its message could not be shown)"
    trace = "".join(traceback.format_exception(error))
    return Failure(
        error_type=type(error).__name__,
        message=storable(message[:_LONGEST_ERROR]),
        traceback=storable(trace[:_LONGEST_ERROR]),
    )


class Worker:
    """Setting `interrupted` stops the run at the next chunk boundary, as an operator's Stop does."""

    def __init__(self, execution_id: int, interrupted: threading.Event | None = None) -> None:
        instance = JobExecution.objects.select_related("job_instance").get(pk=execution_id).job_instance
        self._execution_id, self._instance_id = execution_id, instance.pk
        self._interrupted = interrupted or threading.Event()
        self._job = get_job(instance.job_name)
        self._owner = Ownership(execution_id)
        self._manifest = instances.manifest_of(instance.pk)
        identity, options = parameters.load(execution_id)
        absent = dict.fromkeys([*self._job.identity_fields, *self._job.option_fields])
        self._params = MappingProxyType(absent | identity | options)
        self._current: StepRunner | None = None

    def run(self) -> Result:
        with self._owner.heartbeat():
            try:
                self._run_steps()
            except Stopped:
                return self._finish(Status.STOPPED)
            except KeyboardInterrupt:
                self._finish(Status.STOPPED, rolled_back=True)
                raise
            except BaseException as error:
                result = self._finish(Status.FAILED, failure_from(error), rolled_back=True)
                if not isinstance(error, Exception):
                    raise
                return result
            return self._finish(Status.COMPLETED)

    def _run_steps(self) -> None:
        with instances.locked(self._instance_id) as summary:
            self._owner.fence()
            instances.mark_started(summary)
        logger.info("%s: instance %s, attempt %s started", summary, summary.pk, summary.attempts)
        signals.job_started.send_robust(self._job, instance_id=self._instance_id, execution_id=self._execution_id)
        for step in self._job.steps:
            self._run_step(step)

    def _run_step(self, step: Step) -> None:
        history = steps.history(self._instance_id).get(step.name)
        plan = plan_step(step, history)
        if plan.action is not Move.SKIP:
            self._raise_if_stopping()
        logger.info("step %s: %s", step.name, plan)
        if plan.action is Move.SKIP:
            return
        if plan.action is Move.BLOCKED:
            raise StartLimitExceeded(f"Step {step.name} is {plan}; raise that limit, or abandon the instance.")
        resumes = history.last if history and plan.action is Move.RESUME else None
        total = self._manifest.record_count if self._manifest and step.name in self._job.file_readers else None
        with self._owner.transaction():
            self._owner.fence()
            row = steps.start(self._execution_id, step.name, resumes, total)
        run = Run(
            job=self._job,
            step=step.name,
            instance_id=self._instance_id,
            execution_id=self._execution_id,
            params=self._params,
            context=row.context.decode(),
            job_context=instances.job_context(self._execution_id).decode(),
            _manifest=self._manifest,
        )
        self._current = StepRunner(run, row, self._owner, self._raise_if_stopping)
        self._current.run_step(step)
        self._current = None
        signals.step_finished.send_robust(self._job, run=run, status=Status.COMPLETED.value)

    def _raise_if_stopping(self) -> None:
        self._owner.let_others_write()
        if self._interrupted.is_set() or instances.stop_was_asked(self._execution_id):
            raise Stopped

    def _finish(self, status: Status, failure: Failure | None = None, rolled_back: bool = False) -> Result:
        if rolled_back and connection.connection and not connection.is_usable():
            connection.close()
        with instances.locked(self._instance_id) as summary:
            if leases.release(self._execution_id):  # else recovery has closed the execution already
                if self._current and rolled_back:
                    steps.count_rollback(self._current.row.pk)
                instances.close(summary, status, failure)
        result = result_of(self._execution_id)
        if self._current:
            signals.step_finished.send_robust(self._job, run=self._current.run, status=result.steps[-1].status)
        signals.job_finished.send_robust(self._job, result=result)
        return result
