"""From a request to a new execution, or to a refusal."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from django.db import IntegrityError, OperationalError

from batchadmin import check_progress, db
from batchadmin.definition.job import Job
from batchadmin.definition.manifests import KEEP_SOURCE
from batchadmin.definition.parameters import options_in_words
from batchadmin.definition.undo import INSTANCE, UNDO_JOB
from batchadmin.engine.corrections.rules import corrected_by
from batchadmin.engine.launch import given_files, restart_refusals, serial, slots
from batchadmin.engine.launch.team_rules import team_of_launch
from batchadmin.engine.launch.validation import ValidLaunch, validate_launch
from batchadmin.engine.leases.ownership import Ownership
from batchadmin.engine.leases.recovery import recover_if_lost
from batchadmin.engine.request import KEEP, REMOVE, LaunchRequest, tag_refusals
from batchadmin.engine.undo.family import Family
from batchadmin.errors import InvalidJobParameters, JobExecutionAlreadyRunning, ManifestMismatch, Refusal
from batchadmin.manifests.files import keep_file
from batchadmin.processes import Process
from batchadmin.repository import (
    actions,
    instance_state,
    instances,
    keyed_requests,
    leases,
    manifests,
    parameters,
    steps,
)
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import InstanceSummary
from batchadmin.repository.models.spring import RESUMABLE, RUNNING
from batchadmin.repository.team_changes import move_history_if_left
from batchadmin.storages import local_copies
from batchadmin.text import counted


@dataclass(frozen=True)
class ParentStep:
    """The JobStep that will run a child, under its own worker's lease."""

    owner: Ownership
    step_id: int
    instance_id: int


@contextmanager
def logging_refusals(action: str, actor: Actor, reason: str = "", subject: str = "") -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        log_refusal(refusal, action, actor, reason, subject)
        raise


def log_refusal(refusal: Refusal, action: str, actor: Actor, reason: str = "", subject: str = "") -> None:
    """A refusal that concerns no instance is logged only if it has a `subject`, and is more than bad usage."""
    is_bad_usage = refusal.exit_code == InvalidJobParameters.exit_code
    if refusal.instance_id or (subject and not is_bad_usage):
        # The refusal matters more than its record, which a busy SQLite may not take in time.
        with suppress(OperationalError), db.brief_lock_wait():
            concerns = instances.get(refusal.instance_id) if refusal.instance_id else subject
            actions.record(concerns, action, actor, refusal.in_words, reason, refused=True, team=refusal.team)
            note_change(refusal)


def note_change(error: BaseException) -> None:
    if isinstance(error, ManifestMismatch) and error.changed:
        manifests.note_changed(*error.changed)


@local_copies.reusing()
def admit(request: LaunchRequest, actor: Actor, worker: Process | ParentStep | None) -> int:
    """Creates the execution. With no `worker`, its lease goes to whichever process claims it."""
    move_history_if_left()
    slots.adopt_earlier_instances(request.job)
    existing = instances.find(request.job, request.identity)
    team_of_launch(request, existing)  # first, so that a launch that may not touch an instance does not recover it
    _recover_lost_workers(request, existing, actor)
    valid = validate_launch(request)
    if existing and not isinstance(worker, ParentStep):
        with tag_refusals(existing):
            restart_refusals.refuse_if_a_parent_awaits_approval(existing)
    digests = given_files.digests_of(request.job, {**request.identity, **valid.options}, valid.child_manifest)
    check_progress.end()
    if valid.manifest and valid.options.get(KEEP_SOURCE):
        with tag_refusals(existing):
            keep_file(valid.manifest)
    try:
        if execution_id := _create_execution(request, valid, digests, actor, worker):
            return execution_id
    except IntegrityError:
        pass
    except OperationalError:  # on SQLite, perhaps the winner's first chunk held the lock
        validate_launch(request)
        raise
    validate_launch(request)  # the winner's state usually gives a more exact refusal
    winner = instances.find(request.job, request.identity)
    with tag_refusals(winner):
        raise JobExecutionAlreadyRunning("Another launch of this instance came first; look at its result.")


def _recover_lost_workers(request: LaunchRequest, existing: InstanceSummary | None, actor: Actor) -> None:
    """An instance whose worker is lost still counts as running, and would hold up this launch."""
    if existing:
        recover_if_lost(existing, actor)
    else:
        for corrected in corrected_by(request).instances:
            recover_if_lost(corrected, actor)
    if request.job is UNDO_JOB:
        for member in Family(request.identity[INSTANCE]).members:
            recover_if_lost(member, actor)
    if request.job.is_serial:
        holder = instances.holding_turn(request.job.name)
        if holder:
            recover_if_lost(holder, actor)


def _create_execution(
    request: LaunchRequest,
    valid: ValidLaunch,
    digests: dict[str, str],
    actor: Actor,
    worker: Process | ParentStep | None,
) -> int | None:
    """Returns None if the instance, or one that it corrects, has changed since it was validated."""
    job = request.job
    parent = worker if isinstance(worker, ParentStep) else None
    transaction = parent.owner.fenced() if parent else db.writing()
    with transaction:
        team = valid.team
        if parent and not job.team:  # a deploy may have given the parent a team since its worker began
            team = instance_state.lock(parent.instance_id).team or team
        locked = instance_state.lock_all(each.pk for each in [*valid.corrected, *valid.to_undo])
        for seen in [*valid.corrected, *valid.to_undo]:
            now = locked[seen.pk]
            if (now.attempts, now.status, now.undo_id) != (seen.attempts, seen.status, seen.undo_id):
                return None
            if now.status in RUNNING:
                return None
        if valid.summary:
            action = "restart"
            summary = instance_state.lock(valid.summary.pk)
            if summary.attempts != valid.summary.attempts or summary.status not in RESUMABLE:
                return None
            summary.team = team
            if valid.manifest:
                manifests.note_verified(valid.manifest)
        else:
            action = "launch"
            summary = instance_state.create(job, request.identity, valid.manifest, team)
            summary.corrects = request.corrects
            summary.replaces_id = valid.replaces
            summary.slot = slots.key_of(job, request.identity)
            replaced = locked.get(valid.replaces or 0)
            summary.fills_slot = bool(valid.slot or (replaced and replaced.fills_slot))
            if valid.slot:
                slots.take_slot(request, valid.slot)
            if request.key:
                keyed_requests.add_launch(request.key, summary.pk)
        restart_refusals.refuse_if_not_to_resume(summary, request.resume_limit)
        if digests:
            summary.given_files = (summary.given_files or {}) | digests
        summary.amend |= request.amend
        summary.missing = request.missing or summary.missing
        if parent:  # what was accepted for the parent holds for its children
            _add_accepted_changes(summary, request.accepted_changes)
        _add_accepted_changes(summary, valid.changes)
        summary.resumes = 0 if request.resume_limit is None else summary.resumes + 1
        lease_id = parent.owner.lease_id if parent else None
        execution_id = instance_state.add_execution(summary, job, request.identity, valid.options, lease_id)
        serial.refuse_if_overtaken(job, summary.pk)  # again, now that no other instance can run
        serial.refuse_child_out_of_order(request, summary.pk if valid.summary else valid.replaces, team)
        if isinstance(worker, ParentStep):
            steps.link_child(worker.step_id, summary.pk, execution_id)
        else:
            leases.grant(execution_id, worker)
        for each in locked.values():
            if job is UNDO_JOB and each.undo_id is None:
                instance_state.begin_undo(each, summary, actor, request.note)
            elif each.status in RESUMABLE:
                instance_state.supersede(each, summary, actor)
        actions.record(summary, action, actor, _audit_text(job, summary, valid), request.note)
    return execution_id


def _add_accepted_changes(summary: InstanceSummary, changes: Sequence[str]) -> None:
    if changes:
        earlier = summary.accepted_changes or []
        summary.accepted_changes = list(dict.fromkeys([*earlier, *changes]))


def _audit_text(job: Job, summary: InstanceSummary, valid: ValidLaunch) -> str:
    text = f"Attempt {summary.attempts} began"
    if valid.summary:
        _, before = parameters.load(valid.summary.last_execution_id)
        changed = [name for name in {**before, **valid.options} if before.get(name) != valid.options.get(name)]
        if changed:
            text += " with " + options_in_words(job.option_fields, {name: valid.options.get(name) for name in changed})
    text += "."
    if valid.manifest and valid.manifest.mends_id:
        text += f" It loads mended rejects of {summary.corrects}."
    elif summary.corrects and summary.amend:
        text += f" It corrects {summary.corrects}, and may amend."
    elif summary.corrects:
        text += f" It corrects {summary.corrects}."
    if summary.missing in (KEEP, REMOVE):
        text += f" It is to {summary.missing} the rows that its input lacks."
    if valid.inherited_max_rejects is not None:
        text += f" Like the instance before it, it may set {counted(valid.inherited_max_rejects, 'bad record')} aside."
    if valid.changes:
        text += f" These changes were accepted: {' '.join(valid.changes)}"
    return text
