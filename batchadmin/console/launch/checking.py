"""Previews or launches what a form asks for."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from batchadmin import operations
from batchadmin.console.background import Work, WorkResult
from batchadmin.console.launch import file_look
from batchadmin.console.launch.asked import Asked
from batchadmin.console.launch.downloads import Downloads
from batchadmin.console.launch.outcome import LaunchOutcome, Preview
from batchadmin.console.previews import asks_to_amend, fingerprint_of
from batchadmin.definition.job import Job
from batchadmin.definition.parameter_types import to_text
from batchadmin.definition.registry import get_job
from batchadmin.engine import named_layouts
from batchadmin.engine.corrections import rules
from batchadmin.engine.corrections.before_launch import Planning
from batchadmin.engine.launch.admit import logging_refusals
from batchadmin.engine.launch.validation import validate_launch
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import Refusal
from batchadmin.repository import instances, permitted
from batchadmin.repository.actions import Actor
from batchadmin.teams import Right
from batchadmin.ways_forward import OpenInstance


@dataclass(frozen=True, kw_only=True)
class LaunchWork(Work):
    kind = "launch"

    job_name: str
    asked: Asked

    def do(self, actor: Actor, *, is_in_request: bool) -> WorkResult:
        return outcome_of(get_job(self.job_name), self.asked, actor).as_data()

    def require_permission(self) -> None:
        permitted.require(Right.OPERATE, self.asked.team)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        return cls(job_name=fields["job_name"], asked=Asked(**fields["asked"]))


def outcome_of(job: Job, asked: Asked, actor: Actor) -> LaunchOutcome:
    outcome = LaunchOutcome()
    if asked.errors:
        return outcome
    try:
        if asked.launches and _is_as_confirmed(job, asked, actor):
            return LaunchOutcome(launched=operations.launch_in_background(asked.confirming_request(job), actor))
        outcome.has_changed_since = asked.launches
        _add_preview(outcome, job, asked.request(job), asked.team)
    except Refusal as refusal:
        outcome.refusal = _with_link_to_instance(refusal, job, asked)
    if not asked.mends:  # those have the columns of their import
        with suppress(Refusal):  # then the refusal above says why the file cannot be read
            file_look.add_columns(outcome, job, asked.request(job), asked.team)
    return outcome


def _is_as_confirmed(job: Job, asked: Asked, actor: Actor) -> bool:
    """Whether the layout, the input and what it would do to the stored rows are still as the operator saw them."""
    if asked.sha256 and asked.layout_options != named_layouts.saved_options(job, asked.team, asked.values):
        return False
    is_pinned_by_a_child = bool(asked.sha256) and job.manifest is None  # which may not be told the digest
    if not asked.fingerprint and not is_pinned_by_a_child:
        return True
    request = replace(asked.confirming_request(job), amend=False)
    with logging_refusals("launch", actor, request.note, str(request)):
        valid = validate_launch(request, Planning(previews_records=False))
    if valid.child_manifest and is_pinned_by_a_child and valid.child_manifest.sha256 != asked.sha256:
        return False
    return not asked.fingerprint or fingerprint_of(valid.findings.effects) == asked.fingerprint


def _add_preview(outcome: LaunchOutcome, job: Job, request: LaunchRequest, team: str) -> None:
    layout_options = named_layouts.saved_options(job, team, request.given)
    with Downloads() as downloads:
        # Every record of a plain load is a difference, and nobody needs that list.
        on_difference = downloads.add_difference if request.corrects or job.syncs else None
        valid = validate_launch(request, Planning(on_difference, downloads.add_bad_record))
        outcome.downloads = downloads.save()
    if any(map(asks_to_amend, valid.findings.obstacles)):
        try:
            rules.check_first_launch(replace(request, amend=True), rules.corrected_by(request), valid.team)
        except Refusal as refusal:
            valid.findings.obstacles.append(refusal)
    manifest = valid.manifest or valid.child_manifest
    outcome.preview = Preview(
        options={name: to_text(value) for name, value in valid.options.items()},
        manifest=manifest,
        findings=valid.findings,
        layout_options=layout_options,
        same_as=permitted.manifest_name_for(valid.team, manifest.same_as) if manifest and manifest.same_as else "",
        superseded=[(each.pk, str(each)) for each in valid.superseded],
        inherited_max_rejects=valid.inherited_max_rejects,
    )


def _with_link_to_instance(refusal: Refusal, job: Job, asked: Asked) -> Refusal:
    """Adds a link to the instance that has these identifying parameters already, if there is one."""
    with suppress(Refusal):
        existing = instances.find(job, asked.request(job).identity)
        if existing and permitted.may_see(existing) and OpenInstance(existing.pk) not in refusal.ways_forward:
            refusal.ways_forward += (OpenInstance(existing.pk),)
    return refusal
