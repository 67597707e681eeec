"""The rules for launching a correction. Nothing is changed here."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from batchadmin.definition.job import Job
from batchadmin.definition.registry import all_jobs
from batchadmin.engine.corrections import mends
from batchadmin.engine.leases.recovery import refuse_if_live
from batchadmin.engine.request import KEEP, REMOVE, UNASKED, LaunchRequest
from batchadmin.errors import CorrectionRefused, InvalidJobParameters
from batchadmin.repository import external_calls, instances, manifests, parameters, permitted, preparations, relatives
from batchadmin.repository.models import InstanceSummary, Manifest
from batchadmin.text import quoted
from batchadmin.ways_forward import (
    ByHand,
    Correct,
    ListInstances,
    OpenInstance,
    Restart,
    Undo,
)


@dataclass(frozen=True)
class Corrected:
    """What a correction takes over from."""

    manifest: Manifest | None = None  # of the job itself, not of a child
    instances: list[InstanceSummary] = field(default_factory=list)  # with those of children, and their parents
    replaces: int | None = None  # the latest of them that is of the job itself
    mended: Manifest | None = None  # whose rejects it has, if it is not a correction


def corrected_by(request: LaunchRequest) -> Corrected:
    job = request.job
    old_id = request.corrects
    if old_id is None:
        return Corrected()
    owners = manifests.with_id(job.family if request.replaces is None else [job], old_id)
    own = next((each for each in owners if each.job_name == job.name), None)
    mended = own if request.is_mend else None
    if request.is_mend and owners and not own:
        if not permitted.may_see(owners[0].instance.summary):
            raise no_such_manifest(request)
        raise InvalidJobParameters(
            f"Manifest {owners[0]} belongs to {owners[0].job_name}, so launch that job with its mended rejects.",
            [OpenInstance(owners[0].pk)],
        )
    if own:  # a chain has no branches, so a new correction follows even those that were undone
        own = manifests.chain(own)[-1]
    is_unknown = not owners and not request.replaces
    lacks_its_own = job.manifest and not own
    if is_unknown or lacks_its_own:
        raise no_such_manifest(request)
    names = [member.name for member in job.family]
    chains = [each.pk for owner in owners for each in manifests.chain(owner)]
    # A parent that set out to correct the same manifest, but has not reached its child, is replaced too.
    ids = {*chains, *relatives.above(chains, names), *instances.correcting(job.name, old_id)}
    if request.replaces:
        ids.add(request.replaces)
    related = [instances.get(each) for each in sorted(ids)]
    replaces: int | None
    if own:
        replaces = own.pk
    elif request.replaces:
        replaces = request.replaces
    else:
        replaces = max((each.pk for each in related if each.job_name == job.name), default=None)
    return Corrected(own, related, replaces, mended)


def no_such_manifest(request: LaunchRequest) -> InvalidJobParameters:
    job = request.job
    return InvalidJobParameters(
        f"{job.name} has no manifest {quoted(request.corrects)} to {'mend' if request.is_mend else 'correct'}.",
        [ListInstances(job.name, wording="{flag} shows the ids")],
    )


def check_first_launch(request: LaunchRequest, corrected: Corrected, team: str) -> None:
    _check_missing(request, is_correction=request.corrects is not None)
    if request.corrects is None:
        if request.amend:
            raise InvalidJobParameters(
                "Only a correction can amend; name the manifest that it corrects.",
                command_line_cause="--amend belongs to a correction; add --corrects MANIFEST_ID.",
            )
        return
    if corrected.mended:
        mends.check_first_launch(request, corrected.mended)
    # A child that is no manifest's owner passes the question on to its own children.
    asked = request.job.family if request.replaces is None else [request.job]
    owners = [owner for job in asked for owner in manifests.with_id([job], request.corrects)]
    for owner in owners:
        if owner.same_as:
            raise _was_skipped(owner, owner.same_as, team)
        if owner.mends:
            raise CorrectionRefused(
                f"Manifest {owner} holds only the mended rejects of {owner.mends}.",
                [
                    Undo(owner.pk, wording="take it back with {flag}, and load them again"),
                    Correct(owner.mends.manifest_id, owner.mends.pk, wording="give a whole file with {flag}"),
                ],
            )
        latest = manifests.last_standing(owner)
        # The id means the first job's input. A later child, such as an export, goes on from its own last correction.
        if latest != owner and owner is owners[0]:
            raise CorrectionRefused(
                f"Manifest {owner} has a correction already, and can have only one.",
                [
                    Restart(latest.pk, wording="restart instance {instance} or its parent"),
                    Correct(latest.manifest_id, latest.pk, wording="give {flag}"),
                ],
            )
    for summary in corrected.instances:
        refuse_if_live(summary)
        if summary.undo_id and not summary.is_undone:
            raise CorrectionRefused(
                f"Instance {summary.pk} ({summary}) is partly undone.",
                [Undo(summary.pk, wording="finish that first, with {flag}")],
            )
        _refuse_renamed_calls(request.job, summary)
    for job in request.job.family:
        _refuse_unsafe_writers(job, is_mend=request.is_mend and job is request.job)
    writers = [
        step.chunk_writer for job in request.job.family for step in job.chunk_steps if step.chunk_writer.can_preview
    ]
    can_find_rows = any(writer.manifest_rows for writer in writers)
    if request.amend and request.replaces is None and writers and not can_find_rows:
        raise CorrectionRefused(
            "There is no way to tell which rows the earlier manifests wrote; amending needs a ModelWriter with "
            "provenance=."
        )
    _refuse_amending_elsewhere(request)
    if corrected.manifest:
        _refuse_shared_provenance(request.job, team, [each.manifest_id for each in manifests.chain(corrected.manifest)])


def _was_skipped(skipped: Manifest, twin: Manifest, team: str) -> CorrectionRefused:
    cause = (
        f"Manifest {skipped} was skipped, because it has the same bytes as {permitted.manifest_name_for(team, twin)}."
    )
    if permitted.team_of(twin.instance.summary) != team:
        return CorrectionRefused(cause, [ByHand("launch the new file under a new id")])
    return CorrectionRefused(cause, [Correct(twin.manifest_id, twin.pk, wording="correct that one instead")])


def inherited_max_rejects(request: LaunchRequest, corrected: Corrected, options: Mapping[str, Any]) -> int | None:
    """A mended file often keeps the bad records that were set aside before. None if nothing is inherited."""
    if corrected.replaces is None or "max_rejects" not in options or request.given.get("max_rejects") not in (None, ""):
        return None
    whole_input = (corrected.manifest and corrected.manifest.mends_id) or corrected.replaces
    old: int | None = parameters.load_all(instances.get(whole_input).last_execution_id).get("max_rejects")
    return None if old == options["max_rejects"] else old


def check_restart(request: LaunchRequest, summary: InstanceSummary) -> None:
    if request.is_mend and request.corrects != summary.corrects:
        raise InvalidJobParameters(f"Instance {summary.pk} ({summary}) has that id; give the mended rejects a new one.")
    if request.corrects not in (None, summary.corrects):
        began = f"as a correction of {summary.corrects}" if summary.corrects else "and not as a correction"
        raise InvalidJobParameters(
            f"Instance {summary.pk} ({summary}) has begun already, {began}; a correction needs a new id. "
            "If this is a parent job whose identity cannot change, correct the child, then restart the parent."
        )
    if request.amend and not summary.corrects:
        raise InvalidJobParameters(
            f"Instance {summary.pk} ({summary}) is not a correction, so it cannot amend.",
            command_line_cause=f"Instance {summary.pk} ({summary}) is not a correction, so leave out --amend.",
        )
    _check_missing(request, is_correction=bool(summary.corrects))
    if request.missing not in ("", summary.missing) and summary.missing in (KEEP, REMOVE):
        family = [summary.pk, *relatives.below(summary.pk)]
        if any(map(preparations.exists_for, family)):
            raise InvalidJobParameters(
                f"Instance {summary.pk} ({summary}) has dealt with the missing rows already, as it was told to "
                f"{summary.missing} them; restart it as it is, and then correct or undo it."
            )
    _refuse_amending_elsewhere(request)


def _check_missing(request: LaunchRequest, *, is_correction: bool) -> None:
    if request.missing not in ("", KEEP, REMOVE, UNASKED):
        raise InvalidJobParameters(f"`missing` must be {REMOVE!r} or {KEEP!r}, not {quoted(request.missing)}.")
    if request.missing and not is_correction and not (request.missing == KEEP and request.job.syncs):
        raise InvalidJobParameters(
            "Only a correction takes that answer about missing rows; name the manifest that it corrects.",
            command_line_cause="--missing belongs to a correction; add --corrects MANIFEST_ID.",
        )


def _refuse_amending_elsewhere(request: LaunchRequest) -> None:
    if not request.amend and request.missing != REMOVE:
        return
    for job in request.job.family:
        for step in job.chunk_steps:
            if len(step.databases) > 1:
                raise CorrectionRefused(
                    f"Step {step.name} writes to another database, where a crash could lose the values that are "
                    "replaced or removed; change those rows there, then launch a correction that only adds rows."
                )


def _refuse_renamed_calls(job: Job, corrected: InstanceSummary) -> None:
    """A step's name is part of its idempotency keys."""
    known = {name for member in job.family if member.name == corrected.job_name for name in member.step_names}
    gone = sorted(external_calls.steps_that_called(corrected.pk) - known)
    if gone:
        raise CorrectionRefused(
            f"Instance {corrected.pk} made calls in step {gone[0]}, which the job no longer has, so a correction "
            "could make them again; give the step its old name until the correction has run."
        )


def _refuse_unsafe_writers(job: Job, *, is_mend: bool) -> None:
    for step in job.chunk_steps:
        gets_only_rejects = is_mend and step.name in job.file_readers
        if not step.can_be_replayed and not gets_only_rejects:
            raise CorrectionRefused(
                f"Step {step.name} of {job.name} could store the same records twice, so it takes no correction; "
                "give its ModelWriter a key or a provenance, or make its writer safe and declare replay_safe=True."
            )


def _refuse_shared_provenance(job: Job, team: str, ancestors: list[str]) -> None:
    """Ids are unique within a job, so in a table that two jobs fill, one id can mean two manifests."""
    rivals = [each for each in all_jobs() if each is not job and _may_share_rows(each, job)]
    for manifest_id in ancestors:
        twins = manifests.with_id(rivals, manifest_id)
        if twins:
            is_own = permitted.team_of(twins[0].instance.summary) == team
            rival = twins[0].job_name if is_own else "A job of another team"
            raise CorrectionRefused(
                f"{rival} may also mark rows of that table as {quoted(manifest_id)}, so there is no way to tell "
                f"which of them {job.name} wrote; give each job a provenance field of its own, and set `table` "
                "and `column` on any ManifestRows of yours."
            )


def _may_share_rows(one: Job, other: Job) -> bool:
    pairs = product(one.manifest_rows.values(), other.manifest_rows.values())
    return any(ours.may_share_rows_with(theirs) for ours, theirs in pairs)
