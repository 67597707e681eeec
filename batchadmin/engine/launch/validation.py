"""Applies every launch rule to a request, its children's included, and changes nothing."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from batchadmin.definition.composites import Forward, JobStep
from batchadmin.definition.job import Job
from batchadmin.definition.registry import get_job
from batchadmin.definition.undo import ACCEPT_UNCHECKED, INSTANCE, UNDO_JOB
from batchadmin.engine.chunks.step_definitions import refuse_unless_accepted
from batchadmin.engine.corrections import rules, sync
from batchadmin.engine.corrections.before_launch import Findings, Planning, judge_steps
from batchadmin.engine.external.unknown_outcomes import refuse_if_outcome_unknown
from batchadmin.engine.launch import given_files, job_changes, pinning, restart_refusals, serial, slots
from batchadmin.engine.launch.child_request import child_request
from batchadmin.engine.launch.targets import refuse_unusable_targets, target_in_the_way
from batchadmin.engine.launch.team_rules import team_of_launch
from batchadmin.engine.leases.recovery import already_running, is_live
from batchadmin.engine.request import LaunchRequest, refusing_errors, tag_refusals, tag_team
from batchadmin.engine.steps.run import Run, RunState
from batchadmin.engine.undo import rules as undo_rules
from batchadmin.errors import (
    InvalidJobDefinition,
    InvalidJobParameters,
    JobInstanceAlreadyComplete,
    JobNotRestartable,
    ManifestUndone,
    SourceMissing,
    WriterChanged,
)
from batchadmin.items.tables.writer_checks import blocks_launch
from batchadmin.repository import instances, manifests, parameters, step_history
from batchadmin.repository.models import InstanceSummary, Manifest, Status
from batchadmin.repository.models.spring import FINISHED
from batchadmin.repository.purging import INPUTS
from batchadmin.repository.step_history import StepHistory
from batchadmin.storages import local_copies
from batchadmin.ways_forward import Correct


@dataclass(frozen=True)
class ValidLaunch:
    summary: InstanceSummary | None  # None for a first launch
    options: Mapping[str, Any]
    manifest: Manifest | None
    team: str
    corrected: list[InstanceSummary] = field(default_factory=list)
    findings: Findings = field(default_factory=Findings)  # its children's included
    inherited_max_rejects: int | None = None
    to_undo: list[InstanceSummary] = field(default_factory=list)
    child_manifest: Manifest | None = None  # what its first child would pin
    replaces: int | None = None
    slot: str | None = None  # the key of the one that a new instance takes
    changes: list[str] = field(default_factory=list)  # to the job or its children, which this launch must accept

    @property
    def superseded(self) -> list[InstanceSummary]:
        return [each for each in self.corrected if each.status not in FINISHED]


@local_copies.reusing()
def validate_launch(
    request: LaunchRequest, planning: Planning | None = None, *, after_other_rows: bool = False
) -> ValidLaunch:
    """`after_other_rows` says that a parent's earlier steps have yet to store theirs."""
    valid = _validate(request, planning, after_other_rows=after_other_rows)
    if request.job is UNDO_JOB:
        return replace(valid, to_undo=_validate_undo(request, valid))
    if not planning and not request.accept_changes:
        with tag_refusals(valid.summary):
            refuse_unless_accepted(valid.changes, request.accepted_changes)
    return valid


def _validate_undo(request: LaunchRequest, valid: ValidLaunch) -> list[InstanceSummary]:
    instance_id = request.identity[INSTANCE]
    with tag_refusals(instances.get(instance_id)):
        if valid.summary is None:
            undo_rules.check_first_launch(instance_id, request.note)
        plan = undo_rules.plan_undo(instance_id)
        is_accepted = bool(valid.options.get(ACCEPT_UNCHECKED))
        undo_rules.refuse_unless_accepted(instance_id, plan.unchecked, is_accepted=is_accepted)
    return plan.members


def _validate(request: LaunchRequest, planning: Planning | None, *, after_other_rows: bool = False) -> ValidLaunch:
    job = request.job
    _refuse_if_checks_fail(job)
    summary = instances.find(job, request.identity)
    team = team_of_launch(request, summary)
    with tag_refusals(summary), tag_team(team):
        if summary is None:
            return _validate_first(request, team, planning, after_other_rows=after_other_rows)
        options = request.options(summary)
        params = {**request.identity, **options}
        rules.check_restart(request, summary)
        if is_live(summary):
            if request.must_be_new:
                given_files.refuse_another_file(request, summary, params)
            raise already_running(summary)
        restart_refusals.refuse_if_undone(summary)
        restart_refusals.refuse_if_abandoned(summary)
        if INPUTS in summary.purged and not request.names_source:  # its path may hold another file by now
            restart_refusals.refuse_if_complete(summary)
        history = step_history.history(summary.pk)
        changes = job_changes.changes_to_accept(job, summary, params, history)  # first, since verifying uses cursors
        try:
            manifest = pinning.verify(request, summary, params)
        except (SourceMissing, ManifestUndone, WriterChanged):
            if not request.names_source:  # a finished import's file is often archived, and an export's rows can go
                restart_refusals.refuse_if_complete(summary)
            raise
        changes += _verify_children(request, summary, params, history)
        if request.must_be_new and job.unpinned_sources:
            given_files.refuse_another_file(request, summary, params)
        restart_refusals.refuse_if_complete(summary)
        if request.must_be_new:
            raise restart_refusals.already_exists(summary)
        restart_refusals.refuse_if_stale(summary, request.after_attempt)
        restart_refusals.refuse_if_not_to_resume(summary, request.resume_limit)
        restart_refusals.refuse_if_not_restartable(job, summary, history)
        serial.refuse_if_busy(job, team)
        serial.refuse_child_out_of_order(request, summary.pk, team)
        _refuse_overtaken_syncs(job, summary, params, history)
        refuse_unusable_targets(Run.before_launch(job, "", params, RunState()), history)
        return ValidLaunch(summary, options, manifest, team, changes=changes)


def _refuse_if_checks_fail(job: Job) -> None:
    for member in job.family:
        for message in member.check():
            if blocks_launch(message):
                raise InvalidJobDefinition(f"{message.msg} {message.hint}")


def _refuse_overtaken_syncs(
    job: Job, summary: InstanceSummary, params: Mapping[str, Any], history: Mapping[str, StepHistory]
) -> None:
    for step in job.chunk_steps:
        past = history.get(step.name)
        if step.chunk_writer.sync and past and past.is_unfinished:
            with refusing_errors(f"The sync's queryset in step {step.name}"):
                sync.refuse_if_overtaken(step, Run.of(job, step.name, summary, params, {}))


def _validate_first(
    request: LaunchRequest, team: str, planning: Planning | None, *, after_other_rows: bool
) -> ValidLaunch:
    job = request.job
    options = request.first_options(team)
    corrected = rules.corrected_by(request)
    rules.check_first_launch(request, corrected, team)
    slot = slots.key_of(job, request.identity)
    slots.refuse_correction_of_another_slot(job, slot, corrected.replaces)
    inherited = rules.inherited_max_rejects(request, corrected, options)
    if inherited is not None:
        options = {**options, "max_rejects": inherited}
    params = {**request.identity, **options}
    refuse_unusable_targets(Run.before_launch(job, "", params, RunState()), {})
    refuse_if_outcome_unknown([each.pk for each in corrected.instances])
    serial.refuse_if_busy(job, team)
    serial.refuse_child_out_of_order(request, corrected.replaces, team)
    serial.refuse_if_one_awaits_approval(job, team, [each.pk for each in corrected.instances])
    serial.refuse_if_overtaken(job, corrected.replaces)
    serial.refuse_if_a_later_slot_has_worked(job, slot, team, [each.pk for each in corrected.instances])
    manifest = pinning.pin(job, team, params, corrected.manifest, corrected.mended) if job.manifest else None
    state = RunState(manifest, request.corrects, corrected.replaces, request.amend, request.missing, team=team)
    _refuse_first_child_of_another_team(request, params, state)

    findings = Findings()
    if manifest and not manifest.same_as:
        findings = judge_steps(job, params, state, planning, after_other_rows=after_other_rows)
    if findings.obstacles and not planning:
        raise findings.obstacles[0]
    child_manifest = None
    for child in _validate_new_children(request, params, state, planning, findings):
        findings.add(child.findings)
        child_manifest = child_manifest or child.manifest or child.child_manifest
    _check_targets(Run.before_launch(job, "", params, state), findings, is_plan=planning is not None)
    return ValidLaunch(
        None,
        options,
        manifest,
        team,
        corrected=corrected.instances,
        findings=findings,
        inherited_max_rejects=inherited,
        child_manifest=child_manifest,
        replaces=corrected.replaces,
        slot=slots.slot_to_take(request),
    )


def _check_targets(run: Run, findings: Findings, *, is_plan: bool) -> None:
    """A correction must not change rows and then fail there. Any other run can be restarted, so it is only warned."""
    is_refused = run.is_correction and any(effect.changes_rows for effect in findings.effects)
    in_the_way = target_in_the_way(run) if is_refused or is_plan else None
    if in_the_way is None:
        return
    if not is_plan:
        raise in_the_way
    if str(in_the_way) not in map(str, findings.obstacles):  # a child may have found it too
        findings.warnings = [each for each in findings.warnings if str(each) != str(in_the_way)]
        if is_refused:
            findings.obstacles.append(in_the_way)
        else:
            findings.warnings.append(in_the_way)


def _refuse_first_child_of_another_team(request: LaunchRequest, params: Mapping[str, Any], state: RunState) -> None:
    """Refuses now, or else the parent would be created, only to fail at that step on every attempt."""
    step = next(iter(request.job.flow.walk(handlers=False))).step
    if not isinstance(step, JobStep) or not isinstance(step.parameters, Forward):
        return
    with suppress(InvalidJobParameters):  # the child's own launch is refused for that
        child = _child_request(request, step, Run.before_launch(request.job, step.name, params, state), None)
        team_of_launch(child, instances.find(step.job, child.identity))


def _validate_new_children(
    request: LaunchRequest,
    params: Mapping[str, Any],
    state: RunState,
    planning: Planning | None,
    so_far: Findings,
) -> Iterator[ValidLaunch]:
    """Checks the children's files now, so that a refusal comes before the parent exists or supersedes anything."""
    for position, node in enumerate(request.job.flow.walk(handlers=False)):
        step = node.step
        is_first = position == 0
        if not isinstance(step, JobStep) or not step.job.pins_a_file:
            continue
        if not request.corrects and not (is_first and isinstance(step.parameters, Forward)):
            continue
        run = Run.before_launch(request.job, step.name, params, state)
        try:
            child = _child_request(request, step, run, None)
        except InvalidJobParameters:
            if is_first:
                raise
            continue  # an earlier step may work the parameters out
        if child.corrects or (is_first and not instances.find(step.job, child.identity)):
            try:
                after_other_rows = any(effect.changes_rows for effect in so_far.effects)
                yield validate_launch(child, planning, after_other_rows=after_other_rows)
            except SourceMissing:
                if is_first:  # otherwise an earlier step may fetch the file
                    raise


def _verify_children(
    request: LaunchRequest, summary: InstanceSummary, params: Mapping[str, Any], history: Mapping[str, StepHistory]
) -> Iterator[str]:
    """Verifies the children that a restart would meet, and yields the changes to their jobs that need acceptance."""
    may_fetch_again = False
    nodes = list(request.job.flow.walk(handlers=False))
    for position, node in enumerate(nodes):
        step = node.step
        past = history.get(node.step.name)
        if step.allow_start_if_complete and not isinstance(step, JobStep):
            may_fetch_again = True  # the child's own launch still verifies what this step brings
        if not isinstance(step, JobStep) or past is None or past.child is None:
            continue
        run = Run.of(request.job, step.name, summary, params, past.last.context.decode())
        child = manifests.latest_correction(past.child)
        if child != past.child and summary.status != Status.COMPLETED:
            _refuse_stale_work(summary, child, [history.get(later.step.name) for later in nodes[position + 1 :]])
        if instances.get(child).status == Status.COMPLETED:
            _verify_completed_child(request, step, run, child)
        elif past.last.status not in FINISHED:
            try:
                yield from _validate(_child_request(request, step, run, child), None).changes
            except SourceMissing:
                if not may_fetch_again:
                    raise
                yield from _changes_of_family(child)


def _changes_of_family(instance_id: int) -> Iterator[str]:
    """The changes to accept for an instance and its unfinished children, if its launch cannot be checked further."""
    summary = instances.get(instance_id)
    history = step_history.history(instance_id)
    params = parameters.load_all(summary.last_execution_id)
    yield from job_changes.changes_to_accept(get_job(summary.job_name), summary, params, history)
    for past in history.values():
        if past.child and past.is_unfinished:
            yield from _changes_of_family(manifests.latest_correction(past.child))


def _refuse_stale_work(summary: InstanceSummary, correction: int, later: list[StepHistory | None]) -> None:
    """Refuses if a later step has already worked on the input that the child's correction replaced."""
    worked = [past for past in later if past and past.has_work]
    if not worked:
        return
    manifest = manifests.light().get(pk=correction)
    # A job's name has no braces, so it is safe in the wording.
    wording = f"launch {summary.job_name} under a new id with {{flag}}, with the same file"
    raise JobNotRestartable(
        f"Step {worked[0].last.step_name} of instance {summary.pk} began before manifest {manifest} corrected its "
        "input.",
        [Correct(manifest.manifest_id, summary.pk, wording=wording)],
    )


def _verify_completed_child(parent: LaunchRequest, step: JobStep, run: Run, child: int) -> None:
    """The file need not be kept, but another one must not pass for the input that was imported."""
    if not step.job.pins_a_file:
        return
    # Later steps may have changed the context, so that it now describes another child or none.
    with suppress(InvalidJobParameters, SourceMissing, JobInstanceAlreadyComplete):
        request = _child_request(parent, step, run, None)
        summary = instances.find(step.job, request.identity)
        if summary and summary.pk == child:
            validate_launch(request)


def _child_request(parent: LaunchRequest, step: JobStep, run: Run, launched: int | None) -> LaunchRequest:
    with refusing_errors(f"The parameters of step {step.name}"):
        return replace(child_request(step, run, launched), names_source=parent.names_source)
