"""The work of a JobStep."""

from collections.abc import Callable, Collection
from dataclasses import replace

from batchadmin.definition.composites import JobStep
from batchadmin.definition.transitions import COMPLETED
from batchadmin.engine.execution.abandoning import unfinished_children
from batchadmin.engine.launch.admit import ParentStep, admit, logging_refusals
from batchadmin.engine.launch.child_request import child_request
from batchadmin.engine.steps.endings import Failed, Stopped
from batchadmin.engine.steps.run import Run
from batchadmin.errors import AwaitingApproval, ChildJobFailed, JobChanged, JobExecutionAlreadyRunning
from batchadmin.repository import instance_state, instances, manifests, step_history, steps
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import Status
from batchadmin.repository.models.spring import RESUMABLE
from batchadmin.repository.results import Result, result_of

# Runs a child's execution. Also returns what ended it, if it did not complete.
RunExecution = Callable[[int], tuple[Result, Failed | Stopped | None]]


def _as_actor(run: Run) -> Actor:
    return Actor.behind_parent(run.job.name, run.instance_id)


def run_child(step: JobStep, run: Run, parent: ParentStep, launched: int | None, run_execution: RunExecution) -> str:
    """`launched` is the child instance of the attempt that this one resumes. Returns the child's exit code."""
    ending = None
    if launched:
        latest = manifests.latest_correction(launched)
        if latest != launched:
            launched = latest
            with parent.owner.fenced():
                steps.link_child(parent.step_id, launched, None)
    child = instances.get(launched) if launched else None
    if child and child.status == Status.COMPLETED:
        result = result_of(child.last_execution_id)
    else:
        actor = _as_actor(run)
        try:
            with logging_refusals("launch", actor):
                is_fetched = step_history.any_completed_under(parent.owner.lease_id)
                request = child_request(step, run, launched, is_fetched=is_fetched)
                execution_id = admit(request, actor, parent)
        except (JobExecutionAlreadyRunning, JobChanged, AwaitingApproval) as refusal:
            raise Failed(refusal, final=True) from None  # a fallback would do its work a second time
        result, ending = run_execution(execution_id)
    if isinstance(ending, Stopped):
        raise ending
    if result.status != Status.COMPLETED:
        raise _failure_of_parent(step, result, ending)
    # NOOP says only that the last attempt found nothing left to do.
    return COMPLETED if result.exit_code in (None, "NOOP") else str(result.exit_code)


def _failure_of_parent(step: JobStep, result: Result, ending: Failed | None) -> Failed:
    cause = f" {result.error.type}: {result.error.message}" if result.error else ""
    failed = f"{result.job} instance {result.instance} failed."
    failure = ending.as_failure() if ending else None
    in_words = failure.message if failure and failure.with_flags else None
    error = ChildJobFailed(failed + cause, f"{failed} {in_words}" if in_words else None)
    if ending is None:
        return Failed(error, final=True)
    error.__cause__ = ending.error
    at_fault = ending.at_fault
    if at_fault and not step.forwards_all(at_fault.remedy or ()):
        at_fault = replace(at_fault, remedy=None)  # a restart of the parent could not hand those options on
    return Failed(error, final=ending.final, at_fault=at_fault)


def abandon_children(instance_id: int, step_names: Collection[str], run: Run) -> None:
    """The work of a step that was given up must not be restarted from below, either."""
    instance_state.lock_all(unfinished_children([instance_id], step_names).ids)
    for seen in unfinished_children([instance_id], step_names).to_abandon:  # again, now that they cannot change
        child = instance_state.lock(seen.pk)
        if child.status in RESUMABLE:
            instance_state.abandon(child, _as_actor(run), f"Step {run.step} was given up.")
