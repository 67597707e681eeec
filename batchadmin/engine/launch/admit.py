"""From a request to a new execution, or to a refusal."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from django.db import IntegrityError, OperationalError

from batchadmin import db
from batchadmin.definition.manifests import KEEP_SOURCE
from batchadmin.engine.corrections.rules import corrected_by
from batchadmin.engine.launch import restart_rules, serial
from batchadmin.engine.launch.validation import ValidLaunch, validate_launch
from batchadmin.engine.leases.ownership import Ownership
from batchadmin.engine.leases.recovery import recover_if_lost
from batchadmin.engine.request import LaunchRequest, about
from batchadmin.errors import InvalidJobParameters, JobExecutionAlreadyRunning, ManifestMismatch, Refusal
from batchadmin.manifests.files import keep_file
from batchadmin.processes import Process
from batchadmin.repository import actions, instances, leases, manifests, parameters, steps
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import InstanceSummary
from batchadmin.repository.models.spring import RESUMABLE, RUNNING


@dataclass(frozen=True)
class ParentStep:
    """The JobStep that will run a child, under its own worker's lease."""

    owner: Ownership
    step_id: int


@contextmanager
def logging_refusals(action: str, actor: Actor, reason: str = "", subject: str = "") -> Iterator[None]:
    """A refusal that concerns no instance is logged only if it has a `subject`, and is more than bad usage."""
    try:
        yield
    except Refusal as refusal:
        if refusal.instance_id or (subject and refusal.exit_code != InvalidJobParameters.exit_code):
            # The refusal matters more than its record, which a busy SQLite may not take in time.
            with suppress(OperationalError), db.brief_lock_wait():
                concerns = instances.get(refusal.instance_id) if refusal.instance_id else subject
                actions.record(concerns, action, actor, str(refusal), reason, refused=True)
                note_change(refusal)
        raise


def note_change(error: BaseException) -> None:
    if isinstance(error, ManifestMismatch) and error.changed:
        manifests.note_changed(*error.changed)


def admit(request: LaunchRequest, actor: Actor, worker: Process | ParentStep | None) -> int:
    """Creates the execution. With no `worker`, its lease goes to whichever process claims it."""
    existing = instances.find(request.job, request.identity)
    for summary in [existing] if existing else corrected_by(request).instances:
        recover_if_lost(summary, actor)
    if request.job.serial and (holder := instances.holding_turn(request.job.name)):
        recover_if_lost(holder, actor)
    valid = validate_launch(request)
    if valid.manifest and valid.options.get(KEEP_SOURCE):
        with about(existing):
            keep_file(valid.manifest)
    try:
        if execution_id := _create_execution(request, valid, actor, worker):
            return execution_id
    except IntegrityError:
        pass
    except OperationalError:  # on SQLite, perhaps the winner's first chunk held the lock
        validate_launch(request)
        raise
    validate_launch(request)  # the winner's state usually gives a more exact refusal
    with about(instances.find(request.job, request.identity)):
        raise JobExecutionAlreadyRunning("Another launch of this instance came first; look at its result.")


def _create_execution(
    request: LaunchRequest, valid: ValidLaunch, actor: Actor, worker: Process | ParentStep | None
) -> int | None:
    """None if the instance, or one that it corrects, has changed since it was valid."""
    job, seen, manifest = request.job, valid.summary, valid.manifest
    parent = worker if isinstance(worker, ParentStep) else None
    with parent.owner.fenced() if parent else instances.bookkeeping():
        corrected = [instances.lock(each.pk) for each in valid.corrected]
        if [(each.attempts, each.status) for each in corrected] != [(e.attempts, e.status) for e in valid.corrected]:
            return None
        if any(each.status in RUNNING for each in corrected):
            return None
        summary = instances.lock(seen.pk) if seen else instances.create(job, request.identity, manifest)
        if seen and (summary.attempts != seen.attempts or summary.status not in RESUMABLE):
            return None
        if seen and manifest:
            manifests.note_verified(manifest)
        if not seen:
            summary.corrects, summary.replaces_id = request.corrects, valid.replaces
        restart_rules.refuse_if_not_to_resume(summary, request.resume_limit)
        summary.amend |= request.amend
        if accepted := [
            *(summary.accepted_changes or []),
            *(request.accepted_changes if parent else []),
            *valid.changes,
        ]:
            summary.accepted_changes = list(dict.fromkeys(accepted))
        summary.resumes = 0 if request.resume_limit is None else summary.resumes + 1
        lease_id = parent.owner.lease_id if parent else None
        execution_id = instances.add_execution(summary, job, request.identity, valid.options, lease_id)
        serial.refuse_if_overtaken(job, summary.pk)  # again, now that no other instance can run
        if isinstance(worker, ParentStep):
            steps.link_child(worker.step_id, summary.pk, execution_id)
        else:
            leases.grant(execution_id, worker)
        for each in corrected:
            if each.status in RESUMABLE:
                instances.supersede(each, summary, actor)
        actions.record(summary, "restart" if seen else "launch", actor, _outcome(summary, valid), request.note)
    return execution_id


def _outcome(summary: InstanceSummary, valid: ValidLaunch) -> str:
    before = parameters.load(valid.summary.last_execution_id)[1] if valid.summary else valid.options
    changed = [name for name in {**before, **valid.options} if before.get(name) != valid.options.get(name)]
    options = " with " + " ".join(f"{name}={valid.options.get(name, '')}" for name in changed) if changed else ""
    correcting = f" It corrects {summary.corrects}{', and may amend' * summary.amend}." if summary.corrects else ""
    accepting = f" These changes were accepted: {' '.join(valid.changes)}" if valid.changes else ""
    return f"Attempt {summary.attempts} began{options}.{correcting}{accepting}"
