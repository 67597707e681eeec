"""Launches a job as a part of the caller's own transaction."""

import logging
from dataclasses import replace
from typing import Any

from django.db import transaction

from batchadmin import conf
from batchadmin.definition.job import Job
from batchadmin.engine.dispatch import queue
from batchadmin.engine.dispatch.processes import start_worker
from batchadmin.engine.launch.admit import admit, logging_refusals
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import InvalidJobParameters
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
    Every refusal is raised here. `actor` is a Django user or a name, for the audit log. No permission is checked.
    """
    request = LaunchRequest.from_python(job, corrects=corrects, mends=mends, amend=amend, missing=missing, **parameters)
    if "actor" in {**request.job.identity_fields, **request.job.option_fields}:
        raise InvalidJobParameters(
            f"{request.job.name} has a parameter named actor, which enqueue() takes for who is asking; "
            "rename the parameter, or use launch()."
        )
    asker = _as_actor(actor)
    with logging_refusals("launch", asker, subject=str(request)):
        if conf.broker_url():
            queue.check_broker()
        execution_id = admit(replace(request, must_be_new=True), asker, None)
    transaction.on_commit(lambda: _start(execution_id))
    return instances.of_execution(execution_id).pk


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
        if leases.renew(execution_id):  # the transaction may have outlasted the lease
            start_worker(execution_id)
    except Exception:
        logger.exception("Execution %s was not handed to a worker. `batch resume` will restart it.", execution_id)
