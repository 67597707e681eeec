"""Checks the files that a job is to write, so that it does not do its work and only then find a fault with one."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.composites import Forward, JobStep
from batchadmin.definition.steps import TaskStep
from batchadmin.engine.steps.run import Run, RunState
from batchadmin.errors import CorrectionRefused, InvalidJobParameters, Refusal, StorageUnavailable
from batchadmin.repository.step_history import StepHistory
from batchadmin.storages.writing.choice import destination_at
from batchadmin.ways_forward import ByHand


def refuse_unusable_targets(run: Run, history: Mapping[str, StepHistory]) -> None:
    """A flow may choose among writers, so a name is refused only if it suits none of those that are given it."""
    problems = list(_problems_with_names(run, history))
    suited = {target for target, problem in problems if problem is None}
    for target, problem in problems:
        destination_at(target)  # which refuses a storage that cannot publish, and connects to none
        if problem and target not in suited:
            raise InvalidJobParameters(problem)


def _problems_with_names(run: Run, history: Mapping[str, StepHistory]) -> Iterator[tuple[str, str | None]]:
    """A name that a function gives is judged only when its step starts, since earlier steps may change it."""
    for node in run.job.flow.walk():
        step = node.step
        past = history.get(step.name)
        if past and not past.is_unfinished:
            continue
        of_step = Run.before_launch(run.job, step.name, run.params, run.state)
        if isinstance(step, ChunkStep) and step.chunk_writer.target_parameter:
            state = past.last.checkpoint.output if past else None
            for target in step.chunk_writer.files_written(of_step):
                yield target, step.chunk_writer.why_not_target(target, state)
        elif isinstance(step, JobStep) and isinstance(step.parameters, Forward) and not past:
            with suppress(Exception):  # the child's own launch says what is wrong with its parameters
                yield from _problems_with_names(_run_of_child(step, of_step), {})


def target_in_the_way(run: Run) -> Refusal | None:
    for target in _targets(run):
        try:
            destination = destination_at(target)
            if destination.exists():
                ways = [ByHand("move it"), ByHand("give another target")]
                return CorrectionRefused(f"{target} exists already.", ways)
            if folder := destination.missing_folder():
                ways = [ByHand("create it"), ByHand("give another target")]
                return CorrectionRefused(f"There is no folder {folder}.", ways)
        except StorageUnavailable as outage:
            return outage
    return None


def _targets(run: Run) -> Iterator[str]:
    """The targets that are known before any step has run. Steps in branches are left out, as they may never run."""
    for step in run.job.steps:
        if isinstance(step, TaskStep):  # it may move a file away, or make a folder
            return
        of_step = Run.before_launch(run.job, step.name, run.params, run.state)
        with suppress(Exception):  # the job's own function may count on earlier steps
            if isinstance(step, ChunkStep):
                yield from step.chunk_writer.files_written(of_step)
            elif isinstance(step, JobStep) and isinstance(step.parameters, Forward):
                yield from _targets(_run_of_child(step, of_step))


def _run_of_child(step: JobStep, run: Run) -> Run:
    return Run.before_launch(step.job, "", step.parameters(run), RunState())
