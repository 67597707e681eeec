"""The work of a JobStep."""

from collections.abc import Callable

from batchadmin.definition.composites import JobStep
from batchadmin.definition.transitions import COMPLETED
from batchadmin.engine.admission import ParentStep, admit, logging_refusals
from batchadmin.engine.outcomes import Stopped
from batchadmin.engine.requests import Request
from batchadmin.engine.run import Run
from batchadmin.errors import ChildJobFailed
from batchadmin.repository import instances
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import Status
from batchadmin.repository.results import Result, result_of


def run_child(
    step: JobStep, run: Run, parent: ParentStep, launched: int | None, run_execution: Callable[[int], Result]
) -> str:
    """`launched` is the child instance of the attempt that this one resumes. Returns the child's exit code."""
    if launched and (child := instances.get(launched)).status == Status.COMPLETED:
        result = result_of(child.last_execution_id)
    else:
        actor = Actor(f"{run.job.name} instance {run.instance_id}", "parent job")
        with logging_refusals("launch", actor):
            execution_id = admit(Request.for_child(step, run, launched), actor, parent)
        result = run_execution(execution_id)
    if result.status == Status.STOPPED:
        raise Stopped
    if result.status != Status.COMPLETED:
        cause = f" {result.error.type}: {result.error.message}" if result.error else ""
        raise ChildJobFailed(f"{result.job} instance {result.instance} failed.{cause}")
    # NOOP says only that the last attempt found nothing left to do.
    return COMPLETED if result.exit_code in (None, "NOOP") else str(result.exit_code)
