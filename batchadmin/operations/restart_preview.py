"""What a restart would find when it compares an unfinished correction or sync with the stored rows.

A launch cannot foresee what a job's earlier steps change, so a later step may be refused only when it starts.
"""

from collections.abc import Iterator
from dataclasses import replace

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.composites import JobStep
from batchadmin.engine.corrections import rules
from batchadmin.engine.corrections.before_launch import Planning
from batchadmin.engine.corrections.judging import is_judged, judge
from batchadmin.engine.launch.child_request import child_request
from batchadmin.engine.launch.validation import validate_launch
from batchadmin.engine.request import LaunchRequest, refusing_errors
from batchadmin.engine.steps.run import Run
from batchadmin.engine.stored_rows.effect import Effect, OnDifference
from batchadmin.errors import JobNotRestartable, Refusal
from batchadmin.repository import instances, manifests, permitted, preparations, relatives, step_history
from batchadmin.repository.models import InstanceSummary
from batchadmin.teams import Right
from batchadmin.ways_forward import Restart

Preview = tuple[list[Effect], list[Refusal]]


def preview_restart(request: LaunchRequest, on_difference: OnDifference | None = None) -> Preview:
    """The effects and obstacles of the steps that were begun, but have yet to deal with the stored rows."""
    summary = instances.find(request.job, request.identity)
    assert summary
    permitted.instance(summary.pk, Right.OPERATE)
    rules.check_restart(request, summary)
    effects: list[Effect] = []
    obstacles: list[Refusal] = []
    if not summary.corrects and not request.job.syncs:
        return effects, obstacles
    for run, past in _unfinished_steps(request, summary):
        with refusing_errors(f"A dry run of step {run.step}"):
            of_step = _judge(run, past, on_difference)
        effects += of_step[0]
        obstacles += of_step[1]
    return effects, obstacles


def _unfinished_steps(
    request: LaunchRequest, summary: InstanceSummary
) -> Iterator[tuple[Run, step_history.StepHistory]]:
    params = {**request.identity, **request.options(summary)}
    for name, past in step_history.history(summary.pk).items():
        if past.is_unfinished and name in request.job.step_names:
            run = Run.of(request.job, name, summary, params, past.last.context.decode())
            amend = request.amend or summary.amend
            run.state = replace(run.state, amend=amend, missing=request.missing or summary.missing)
            yield run, past


def _judge(run: Run, past: step_history.StepHistory, on_difference: OnDifference | None) -> Preview:
    step = run.job.step_named(run.step)
    if isinstance(step, JobStep):
        return _judge_child(step, run, past.child, on_difference)
    if isinstance(step, ChunkStep) and is_judged(step, run) and preparations.unchanged_records(past.series) is None:
        with judge(step, run.as_dry_run(), on_difference=on_difference) as comparison:
            return [comparison.effect], comparison.obstacles
    return [], []


def _judge_child(step: JobStep, run: Run, launched: int | None, on_difference: OnDifference | None) -> Preview:
    if launched:
        child = instances.get(manifests.latest_correction(launched))
        effects, obstacles = preview_restart(child_request(step, run, child.pk), on_difference)
        if obstacles and child.corrects and not relatives.was_begun_by(child.pk, run.instance_id):
            # This parent cannot hand an answer to a correction that it did not launch.
            return effects, [JobNotRestartable(each.cause, [Restart(child.pk)]) for each in obstacles]
        return effects, obstacles
    valid = validate_launch(child_request(step, run), Planning(on_difference, previews_records=False))
    return valid.findings.effects, valid.findings.obstacles
