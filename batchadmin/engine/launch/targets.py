"""A correction must not change rows, and only then find that the file which it is to write is in the way."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.composites import Forward, JobStep
from batchadmin.definition.steps import TaskStep
from batchadmin.engine.steps.run import Run, RunState
from batchadmin.errors import CorrectionRefused, Refusal
from batchadmin.ways_forward import ByHand


def target_in_the_way(run: Run) -> Refusal | None:
    for target in _targets(run):
        if target.exists():
            return CorrectionRefused(f"{target} exists already.", [ByHand("move it"), ByHand("give another target")])
        if not target.parent.is_dir():
            return CorrectionRefused(
                f"There is no folder {target.parent}.", [ByHand("make it"), ByHand("give another target")]
            )
    return None


def _targets(run: Run) -> Iterator[Path]:
    """Those that are known before any step has run. Steps in branches may never be reached."""
    for step in run.job.steps:
        if isinstance(step, TaskStep):  # it may move a file away, or make a folder
            return
        of_step = Run.before_launch(run.job, step.name, run.params, run.state)
        with suppress(Exception):  # the job's own function may count on earlier steps
            if isinstance(step, ChunkStep):
                yield from step.chunk_writer.files_written(of_step)
            elif isinstance(step, JobStep) and isinstance(step.parameters, Forward):
                yield from _targets(Run.before_launch(step.job, "", step.parameters(of_step), RunState()))
