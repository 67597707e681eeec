"""The launch that a JobStep asks for."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from batchadmin.definition.chunk_step import CHUNK_OPTIONS
from batchadmin.definition.composites import JobStep
from batchadmin.engine.corrections.children import child_to_correct
from batchadmin.engine.launch.sibling_files import file_of_sibling
from batchadmin.engine.request import KEEP, LaunchRequest
from batchadmin.engine.steps.run import Run
from batchadmin.errors import InvalidJobParameters, JobNotRestartable
from batchadmin.repository import instances, relatives
from batchadmin.text import quoted
from batchadmin.ways_forward import Abandon, ByHand


def child_request(step: JobStep, run: Run, launched: int | None = None, *, is_fetched: bool = False) -> LaunchRequest:
    """`launched` is the child that the step began in an earlier attempt.

    `is_fetched` says that an earlier step may just have brought the file, so that a kept copy must match it.
    """
    given = step.parameters(run)
    if not isinstance(given, Mapping):
        raise InvalidJobParameters(
            f"The `parameters` function of step {step.name} gave {quoted(given)}; return a dict."
        )
    if launched is None:
        request = _to_launch(step, run, given)
    else:
        request = _to_restart(step, run, given, launched)
        request = replace(request, names_source=request.names_source and is_fetched)
    return replace(request, accepted_changes=run.state.accepted_changes, parent_job=run.job, parent_id=run.instance_id)


def _to_launch(step: JobStep, run: Run, given: Mapping[str, Any]) -> LaunchRequest:
    corrects, replaces = child_to_correct(step, run)
    given = {**given, **file_of_sibling(step, run)}
    request = LaunchRequest.to_launch(step.job, given, corrects=corrects, amend=run.may_amend and corrects is not None)
    missing = _missing_for(step, run, is_correction=corrects is not None)
    return replace(request, replaces=replaces, missing=missing, team=run.state.team)


def _to_restart(step: JobStep, run: Run, given: Mapping[str, Any], launched: int) -> LaunchRequest:
    """The child keeps its identity, and takes only its options afresh."""
    child = instances.get(launched)
    if child.job_name != step.job.name:
        raise JobNotRestartable(
            f"Step {step.name} began the child job {child.job_name} in an earlier attempt, but now runs "
            f"{step.job.name}.",
            [ByHand("put that job back until this instance ends"), Abandon(wording="abandon it")],
        )
    options = {name: value for name, value in given.items() if name not in step.job.identity_fields}
    # A correction that this parent did not launch has its own input, which ours must not replace.
    is_ours = child.corrects is None or relatives.was_begun_by(launched, run.instance_id)
    if not is_ours:
        options = {name: value for name, value in options.items() if name in CHUNK_OPTIONS}
    is_our_correction = is_ours and bool(child.corrects)
    missing = _missing_for(step, run, is_correction=is_our_correction) if is_ours else ""
    return LaunchRequest.to_restart(launched, options, amend=run.may_amend and is_our_correction, missing=missing)


def _missing_for(step: JobStep, run: Run, *, is_correction: bool) -> str:
    """The parent's answer about missing rows, if the child can take it. A sync takes only KEEP."""
    missing = run.state.missing
    if is_correction or (step.job.syncs and missing == KEEP):
        return missing
    return ""
