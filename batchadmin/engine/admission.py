"""From a request to a new execution, or to a refusal."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from django.db import IntegrityError, OperationalError, connection

from batchadmin.definition.job import RUN_ID, Job
from batchadmin.definition.parameters import parse_parameters
from batchadmin.definition.registry import get_job
from batchadmin.engine import plan
from batchadmin.engine.recovery import recover_if_lost
from batchadmin.errors import (
    InvalidJobDefinition,
    InvalidJobParameters,
    JobExecutionAlreadyRunning,
    ManifestMismatch,
    Refusal,
    SourceMissing,
    StaleRequest,
)
from batchadmin.manifests.pinning import pin, verify
from batchadmin.processes import Process
from batchadmin.repository import actions, database, instances, leases, parameters, steps
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import InstanceSummary, Manifest, Status
from batchadmin.text import quoted


@dataclass(frozen=True)
class Request:
    job: Job
    identity: Mapping[str, Any]
    given: Mapping[str, Any]  # as typed: options are parsed once the last attempt's are known
    after_attempt: int | None = None  # the attempt that the operator was looking at

    @classmethod
    def to_launch(cls, job: Job, given: Mapping[str, Any], next_run: bool = False) -> "Request":
        _refuse_unknown(job, given, {**job.identity_fields, **job.option_fields})
        if next_run:
            if job.manifest or RUN_ID in given:
                named_by = job.manifest.id if job.manifest else RUN_ID
                raise InvalidJobParameters(f"This instance is named by {named_by}, so leave out --next.")
            given = {**given, RUN_ID: instances.next_run_id(job)}
        return cls(job, parse_parameters(job.identity_fields, given, {}), given)

    @classmethod
    def to_restart(cls, instance_id: int, given: Mapping[str, Any], after_attempt: int | None = None) -> "Request":
        summary = instances.get(instance_id)
        with about(summary):
            job = get_job(summary.job_name)
            _refuse_unknown(job, given, job.option_fields)
        return cls(job, parameters.load(summary.last_execution_id)[0], given, after_attempt)


def _refuse_unknown(job: Job, given: Mapping[str, Any], accepted: Mapping[str, Any]) -> None:
    for name in given:
        if name not in accepted:
            raise InvalidJobParameters(
                f"{job.name} takes no {quoted(name)} here; it takes {', '.join(accepted) or 'no parameters'}."
            )


@dataclass(frozen=True)
class Plan:
    summary: InstanceSummary | None  # None for a first launch
    options: Mapping[str, Any]
    manifest: Manifest | None
    steps: list[plan.StepPlan]


@contextmanager
def about(summary: InstanceSummary | None) -> Iterator[None]:
    """Notes on a refusal which instance it concerns."""
    try:
        yield
    except Refusal as refusal:
        refusal.instance_id = summary.pk if summary else refusal.instance_id
        raise


@contextmanager
def logging_refusals(action: str, actor: Actor, reason: str = "") -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        if refusal.instance_id:
            # The refusal matters more than its record, which a busy SQLite may not take in time.
            with suppress(OperationalError), database.brief_lock_wait():
                actions.record(refusal.instance_id, action, actor, str(refusal), reason, refused=True)
                if isinstance(refusal, ManifestMismatch) and refusal.changed_sha256:
                    instances.note_changed(refusal.instance_id, refusal.changed_sha256)
        raise


def refuse_if_stale(summary: InstanceSummary, after_attempt: int | None) -> None:
    if after_attempt not in (None, summary.attempts):
        raise StaleRequest(f"Attempt {summary.attempts} has started since this page was loaded; look at it first.")


def prepare(request: Request) -> Plan:
    """Applies every launch rule, and changes nothing."""
    job = request.job
    for message in job.check():
        if message.is_serious():
            raise InvalidJobDefinition(f"{message.msg} {message.hint}")
    summary = instances.find(job, request.identity)
    if summary is None:
        options = parse_parameters(job.option_fields, request.given, {})
        manifest = pin(job, {**request.identity, **options}) if job.manifest else None
        return Plan(None, options, manifest, plan.plan_steps(job, {}))
    with about(summary):
        options = parse_parameters(job.option_fields, request.given, parameters.load(summary.last_execution_id)[1])
        plan.refuse_if_live(summary)
        plan.refuse_if_abandoned(summary)
        manifest = _verified_manifest(request, summary, {**request.identity, **options})
        plan.refuse_if_complete(summary)
        refuse_if_stale(summary, request.after_attempt)
        history = steps.history(summary.pk)
        plan.refuse_if_not_restartable(job, summary, history)
        return Plan(summary, options, manifest, plan.plan_steps(job, history))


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


def admit(request: Request, actor: Actor, worker: Process | None) -> int:
    """Creates the execution, with a lease for `worker` or for whichever process claims it."""
    if connection.in_atomic_block or not connection.get_autocommit():
        raise RuntimeError(
            "A job commits as it goes, so it cannot start inside a transaction. Use transaction.on_commit(), "
            "or in a test, django_db(transaction=True)."
        )
    if existing := instances.find(request.job, request.identity):
        recover_if_lost(existing, actor)
    prepared = prepare(request)
    try:
        if execution_id := _create_execution(request, prepared, actor, worker):
            return execution_id
    except IntegrityError:
        pass
    except OperationalError:  # on SQLite, perhaps the winner's first chunk held the lock
        prepare(request)
        raise
    prepare(request)  # the winner's state usually gives a more exact refusal
    with about(instances.find(request.job, request.identity)):
        raise JobExecutionAlreadyRunning("Another launch of this instance came first; look at its result.")


def _create_execution(request: Request, prepared: Plan, actor: Actor, worker: Process | None) -> int | None:
    """None if the instance has changed since the plan was made."""
    job, seen, manifest = request.job, prepared.summary, prepared.manifest
    with instances.locked(seen.pk) if seen else instances.bookkeeping() as summary:
        if summary is None:
            summary = instances.create(job, request.identity, manifest)
        elif seen and summary.attempts == seen.attempts and summary.status in (Status.FAILED, Status.STOPPED):
            if manifest:
                instances.note_verified(summary.pk, manifest.source)
        else:
            return None
        execution_id = instances.add_execution(summary, job, request.identity, prepared.options)
        leases.grant(execution_id, worker)
        actions.record(summary.pk, "restart" if seen else "launch", actor, f"Attempt {summary.attempts} began.")
    return execution_id
