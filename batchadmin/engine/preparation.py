"""Applies every launch rule to a request, its children's included, and changes nothing."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from batchadmin.definition.composites import JobStep
from batchadmin.engine import plan
from batchadmin.engine.requests import Request, about
from batchadmin.engine.run import Run
from batchadmin.errors import (
    InvalidJobDefinition,
    InvalidJobParameters,
    JobInstanceAlreadyComplete,
    ManifestMismatch,
    Refusal,
    SourceMissing,
)
from batchadmin.manifests.pinning import pin, verify
from batchadmin.repository import instances, steps
from batchadmin.repository.models import InstanceSummary, Manifest, Status
from batchadmin.repository.steps import StepHistory


@dataclass(frozen=True)
class Prepared:
    summary: InstanceSummary | None  # None for a first launch
    options: Mapping[str, Any]
    manifest: Manifest | None


def prepare(request: Request) -> Prepared:
    job = request.job
    for message in job.check():
        if message.is_serious():
            raise InvalidJobDefinition(f"{message.msg} {message.hint}")
    summary = instances.find(job, request.identity)
    with about(summary):
        options = request.options(summary)
        params = {**request.identity, **options}
        if summary is None:
            return Prepared(None, options, pin(job, params) if job.manifest else None)
        plan.refuse_if_live(summary)
        plan.refuse_if_abandoned(summary)
        manifest = _verified_manifest(request, summary, params)
        history = steps.history(summary.pk)
        _verify_children(request, summary, params, history)
        plan.refuse_if_complete(summary)
        plan.refuse_if_stale(summary, request.after_attempt)
        plan.refuse_if_not_restartable(job, summary, history)
        return Prepared(summary, options, manifest)


def _verified_manifest(request: Request, summary: InstanceSummary, params: Mapping[str, Any]) -> Manifest | None:
    job, manifest = request.job, instances.manifest_of(summary.pk)
    if job.manifest and manifest:
        try:
            verify(job, manifest, params)
        except SourceMissing:
            if job.manifest.source not in request.given:  # a finished import's file is often archived
                plan.refuse_if_complete(summary)
            raise
        manifest.source = params[job.manifest.source]
    elif (job.manifest or manifest) and summary.status != Status.COMPLETED:
        raise ManifestMismatch(
            f"The job's manifest was added or removed since instance {summary.pk} began; undo that, or abandon it."
        )
    return manifest


def _verify_children(
    request: Request, summary: InstanceSummary, params: Mapping[str, Any], history: Mapping[str, StepHistory]
) -> None:
    may_fetch_again: list[type[Refusal]] = []
    for node in request.job.flow.walk(handlers=False):
        step, past = node.step, history.get(node.step.name)
        if step.allow_start_if_complete and not isinstance(step, JobStep):
            may_fetch_again = [SourceMissing]  # the child's own launch still verifies what this step brings
        if not isinstance(step, JobStep) or past is None or past.child is None:
            continue
        run = Run.of(request.job, step.name, summary, params, past.last.context.decode())
        if instances.get(past.child).status == Status.COMPLETED:
            _verify_completed_child(step, run, past.child)
        elif past.last.status != Status.ABANDONED:
            with suppress(*may_fetch_again):
                prepare(_child_request(step, run, past.child))


def _verify_completed_child(step: JobStep, run: Run, child: int) -> None:
    """The file need not be kept, but another one must not pass for the input that was imported."""
    # Later steps may have changed the context, so that it now describes another child or none.
    with suppress(InvalidJobParameters, SourceMissing, JobInstanceAlreadyComplete):
        request = _child_request(step, run, None)
        if (summary := instances.find(step.job, request.identity)) and summary.pk == child:
            prepare(request)


def _child_request(step: JobStep, run: Run, launched: int | None) -> Request:
    try:
        return Request.for_child(step, run, launched)
    except Refusal:
        raise
    except Exception as error:
        raise InvalidJobParameters(f"The parameters of step {step.name} raised {error!r}; mend that first.") from error
