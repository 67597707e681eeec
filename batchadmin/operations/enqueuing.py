"""Launches a job as a part of the caller's own transaction."""

import logging
from dataclasses import replace
from typing import Any

from django.db import transaction

from batchadmin import db
from batchadmin.definition.job import Job
from batchadmin.definition.registry import all_jobs
from batchadmin.engine.dispatch.processes import start_worker
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import InvalidJobParameters
from batchadmin.operations.launching import admit_for_worker
from batchadmin.repository import instances, leases
from batchadmin.repository.actions import Actor

logger = logging.getLogger("batchadmin")


def enqueue(
    job: Job | str,
    /,
    *,
    actor: Any = None,
    corrects: str | None = None,
    mends: str | None = None,
    amend: bool = False,
    missing: str | None = None,
    **parameters: Any,
) -> int:
    """Creates a new instance and returns its id. Another process runs it once the current transaction has committed.

    The instance commits or rolls back with the caller's own rows, so no crash can leave one without the other.
    Every refusal is raised here. `actor` is a Django user or a name, who then cannot approve the run.
    No permission is checked.
    """
    request = LaunchRequest.from_python(job, corrects=corrects, mends=mends, amend=amend, missing=missing, **parameters)
    if "actor" in request.job.parameter_fields:
        raise InvalidJobParameters(
            f"{request.job.name} has a parameter named actor, but enqueue() uses that name for the user who launches; "
            "rename the parameter, or use launch()."
        )
    if actor is None and _may_need_approval(request.job):
        raise InvalidJobParameters(
            f"{request.job.name} can ask for approval, and nobody may approve a run that they launched. "
            "Tell enqueue() who is launching it, as in actor=request.user."
        )
    execution_id = admit_for_worker(replace(request, must_be_new=True), _as_actor(actor), "launch", str(request))
    if db.in_outer_transaction():
        leases.clear_expiry(execution_id)
    transaction.on_commit(lambda: _start(execution_id))
    return instances.of_execution(execution_id).pk


def _may_need_approval(job: Job) -> bool:
    """Whoever launches a child cannot approve its parent either."""
    return any(each.uses_approvals for each in all_jobs() if job in each.family)


def _as_actor(actor: Any) -> Actor:
    if actor is None:
        return Actor.system_user("python")
    name = actor.get_username() if hasattr(actor, "get_username") else actor
    if not isinstance(name, str) or not name.strip():
        raise InvalidJobParameters(f"Make actor a user who has logged in, or a name, not {actor!r}.")
    return Actor(name, "python")


def _start(execution_id: int) -> None:
    """It raises nothing, since that would cancel the caller's later on_commit hooks."""
    try:
        if leases.renew(execution_id):  # its time counts from the commit
            start_worker(execution_id)
    except Exception:
        logger.exception("Execution %s was not handed to a worker. `batch resume` will restart it.", execution_id)
