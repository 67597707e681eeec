"""Starts executions, in this process or in another."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from batchadmin import conf, db
from batchadmin.definition.job import Job
from batchadmin.engine.dispatch import queue
from batchadmin.engine.dispatch.processes import start_worker
from batchadmin.engine.execution.worker import Worker
from batchadmin.engine.launch.admit import admit, logging_refusals
from batchadmin.engine.request import LaunchRequest, tag_team
from batchadmin.errors import InsideTransaction
from batchadmin.operations.forms import checked_note
from batchadmin.processes import Process
from batchadmin.repository import instances
from batchadmin.repository.actions import Actor
from batchadmin.repository.results import Result
from batchadmin.storages import local_copies


@local_copies.reusing()
def launch(
    job: Job | str,
    /,
    *,
    corrects: str | None = None,
    mends: str | None = None,
    amend: bool = False,
    missing: str | None = None,
    accept_changes: bool = False,
    **parameters: Any,
) -> Result:
    """Starts or restarts the instance with these parameters in this process, and waits for its end.

    A failed or stopped run is returned. A refusal, such as JobInstanceAlreadyComplete, is raised.
    """
    request = LaunchRequest.from_python(
        job, corrects=corrects, mends=mends, amend=amend, missing=missing, accept_changes=accept_changes, **parameters
    )
    return Worker(admit_here(request, Actor.system_user("python"))).run()


def _refuse_inside_transaction() -> None:
    if db.in_outer_transaction():
        raise InsideTransaction(
            "A job commits as it goes, so it cannot start inside a transaction. Use enqueue(), "
            "transaction.on_commit(), a JobStep, or in a test, batchadmin.testing.run_job()."
        )


def refuse_if_broker_is_down() -> None:
    if conf.broker_url():
        queue.check_broker()


def admit_here(request: LaunchRequest, actor: Actor, action: str = "launch") -> int:
    """Creates an execution that this process must then run."""
    with logging_refusals(action, actor, request.note, str(request)), tag_team(request.team):
        _refuse_inside_transaction()
        return admit(request, actor, Process.current())


def admit_for_worker(request: LaunchRequest, actor: Actor, action: str, subject: str = "") -> int:
    """Creates an execution, for which the caller must then start a worker."""
    with logging_refusals(action, actor, request.note, subject), tag_team(request.team):
        refuse_if_broker_is_down()
        return admit(request, actor, None)


def hand_over(request: LaunchRequest, actor: Actor, action: str, subject: str = "") -> int:
    """Creates an execution that another process will run."""
    _refuse_inside_transaction()
    execution_id = admit_for_worker(request, actor, action, subject)
    start_worker(execution_id)
    return execution_id


def launch_in_background(request: LaunchRequest, actor: Actor) -> int:
    """Starts a new instance and returns its id. It never restarts one, so a second click does no harm."""
    request = replace(request, must_be_new=True, note=checked_note(request.note))
    return instances.of_execution(hand_over(request, actor, "launch", str(request))).pk


def restart_in_background(
    instance_id: int,
    options: Mapping[str, Any],
    actor: Actor,
    after_attempt: int | None = None,
    note: str = "",
    accepted_changes: Sequence[str] = (),
    *,
    amend: bool = False,
    missing: str = "",
    accept_changes: bool = False,
) -> str:
    note = checked_note(note)
    with logging_refusals("restart", actor, note):
        request = LaunchRequest.to_restart(instance_id, options, after_attempt, amend=amend, missing=missing)
    request = replace(request, note=note, accepted_changes=accepted_changes, accept_changes=accept_changes)
    hand_over(request, actor, "restart")
    return f"Instance {instance_id} was restarted."
