"""Runs an admitted execution to its end, and records how it ended."""

import logging
import threading
from collections.abc import Sequence
from contextlib import nullcontext, suppress

from batchadmin import signals
from batchadmin.definition.registry import get_job
from batchadmin.engine.flow_runner import FlowRunner
from batchadmin.engine.outcomes import Failed, Stopped, failure_from
from batchadmin.engine.ownership import Ownership
from batchadmin.engine.recovery import close_lease
from batchadmin.errors import OwnershipLost
from batchadmin.repository import database, instances
from batchadmin.repository.models import Failure, Status
from batchadmin.repository.results import Result, result_of

logger = logging.getLogger("batchadmin")


class Worker:
    """Setting `interrupted` stops the run at the next chunk boundary, as an operator's Stop does.

    A child job runs under its parent's `owner`.
    """

    def __init__(
        self, execution_id: int, interrupted: threading.Event | None = None, owner: Ownership | None = None
    ) -> None:
        instance = instances.of_execution(execution_id)
        self._execution_id, self._instance_id, self._job = execution_id, instance.pk, get_job(instance.job_name)
        self._interrupted = interrupted or threading.Event()
        self._is_root = owner is None
        self._owner = owner or Ownership(execution_id)

    def run(self) -> Result:
        with self._owner.heartbeat() if self._is_root else nullcontext():
            try:
                exit_code = self._run_flow()
            except Stopped as stop:
                return self._finish(Status.STOPPED, pauses=stop.pauses)
            except KeyboardInterrupt:
                self._finish(Status.STOPPED)
                raise
            except BaseException as error:
                result = self._finish(Status.FAILED, failure_from(error.error if isinstance(error, Failed) else error))
                if not isinstance(error, Exception):
                    raise
                return result
            return self._finish(Status.COMPLETED, exit_code=exit_code)

    def _run_flow(self) -> str:
        with self._owner.fenced():
            summary = instances.lock(self._instance_id)
            instances.mark_started(summary)
        logger.info("%s: instance %s, attempt %s started", summary, summary.pk, summary.attempts)
        signals.job_started.send_robust(self._job, instance_id=self._instance_id, execution_id=self._execution_id)
        return FlowRunner(self._job, summary, self._owner, self._interrupted, self._run_child).run_job()

    def _run_child(self, execution_id: int) -> Result:
        return Worker(execution_id, self._interrupted, self._owner).run()

    def _finish(
        self, status: Status, failure: Failure | None = None, exit_code: str | None = None, pauses: Sequence[str] = ()
    ) -> Result:
        database.drop_broken_connection()
        with suppress(OwnershipLost), self._owner.fenced():  # else recovery has closed the execution already
            summary = instances.lock(self._instance_id)
            summary.pauses_taken += pauses
            instances.close(summary, status, failure, exit_code)
            if self._is_root:
                close_lease(self._execution_id, "Its parent ended before its own end was recorded.")
        result = result_of(self._execution_id)
        signals.job_finished.send_robust(self._job, result=result)
        return result
