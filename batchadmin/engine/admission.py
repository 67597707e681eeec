"""From a request to a new execution, or to a refusal."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from django.db import IntegrityError, OperationalError, connection

from batchadmin.engine.ownership import Ownership
from batchadmin.engine.preparation import Prepared, prepare
from batchadmin.engine.recovery import recover_if_lost
from batchadmin.engine.requests import Request, about
from batchadmin.errors import JobExecutionAlreadyRunning, ManifestMismatch, Refusal
from batchadmin.processes import Process
from batchadmin.repository import actions, database, instances, leases, steps
from batchadmin.repository.actions import Actor
from batchadmin.repository.models.spring import RESUMABLE


@dataclass(frozen=True)
class ParentStep:
    """The JobStep that will run a child, under its own worker's lease."""

    owner: Ownership
    step_id: int


@contextmanager
def logging_refusals(action: str, actor: Actor, reason: str = "") -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        if refusal.instance_id:
            # The refusal matters more than its record, which a busy SQLite may not take in time.
            with suppress(OperationalError), database.brief_lock_wait():
                actions.record(refusal.instance_id, action, actor, str(refusal), reason, refused=True)
                if isinstance(refusal, ManifestMismatch) and refusal.changed:
                    instances.note_changed(*refusal.changed)
        raise


def admit(request: Request, actor: Actor, worker: Process | ParentStep | None) -> int:
    """Creates the execution. With no `worker`, its lease goes to whichever process claims it."""
    if connection.in_atomic_block or not connection.get_autocommit():
        raise RuntimeError(
            "A job commits as it goes, so it cannot start inside a transaction. Use transaction.on_commit(), "
            "a JobStep, or in a test, django_db(transaction=True)."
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


def _create_execution(
    request: Request, prepared: Prepared, actor: Actor, worker: Process | ParentStep | None
) -> int | None:
    """None if the instance has changed since it was prepared."""
    job, seen, manifest = request.job, prepared.summary, prepared.manifest
    parent = worker if isinstance(worker, ParentStep) else None
    with parent.owner.fenced() if parent else instances.bookkeeping():
        summary = instances.lock(seen.pk) if seen else instances.create(job, request.identity, manifest)
        if seen and (summary.attempts != seen.attempts or summary.status not in RESUMABLE):
            return None
        if seen and manifest:
            instances.note_verified(summary.pk, manifest.source)
        lease_id = parent.owner.lease_id if parent else None
        execution_id = instances.add_execution(summary, job, request.identity, prepared.options, lease_id)
        if isinstance(worker, ParentStep):
            steps.link_child(worker.step_id, summary.pk, execution_id)
        else:
            leases.grant(execution_id, worker)
        actions.record(summary.pk, "restart" if seen else "launch", actor, f"Attempt {summary.attempts} began.")
    return execution_id
