"""Judges a correction or a sync before its instance exists, so that a refusal leaves no trace."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.job import Job
from batchadmin.engine.corrections.judging import is_judged, judge
from batchadmin.engine.request import refusing_errors
from batchadmin.engine.steps.run import Run, RunState
from batchadmin.engine.stored_rows.effect import Effect, OnDifference
from batchadmin.errors import InvalidJobParameters, Refusal
from batchadmin.repository import instances


@dataclass(frozen=True)
class Findings:
    """Of one step."""

    effect: Effect
    obstacles: list[Refusal]


def judge_steps(
    job: Job,
    params: Mapping[str, Any],
    state: RunState,
    *,
    planning: bool,
    after_other_rows: bool,
    on_difference: OnDifference | None,
) -> list[Findings]:
    """Each step is judged again when it starts, with what the steps before it have done."""
    findings = []
    for step in job.chunk_steps:
        run = Run.before_launch(job, step.name, params, replace(state, is_dry_run=True))
        if not is_judged(step, run):
            continue
        if step.chunk_reader.reads_rows and step.name not in job.manifest_steps and step is not job.all_steps[0]:
            after_other_rows = True  # what it reads may be the work of the steps before it
            continue
        if state.replaces:  # earlier steps have not run, so what they left for the instance before stands in
            run.job_context = instances.job_context(instances.get(state.replaces).last_execution_id).decode()
        try:
            with (
                refusing_errors(f"A dry run of step {step.name}"),
                judge(step, run, after_other_rows=after_other_rows, on_difference=on_difference) as comparison,
            ):
                findings.append(Findings(comparison.effect, comparison.obstacles))
        except InvalidJobParameters as refusal:
            may_work_later = step is not job.all_steps[0] or after_other_rows or _is_retried(step, refusal)
            if planning or not may_work_later:
                raise
            after_other_rows = True
        else:
            after_other_rows = after_other_rows or comparison.effect.changes_rows
    return findings


def _is_retried(step: ChunkStep, refusal: Refusal) -> bool:
    return step.retry is not None and isinstance(refusal.__cause__, step.retry.on)
