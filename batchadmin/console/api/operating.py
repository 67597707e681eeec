"""The operations on one instance.

An Idempotency-Key is tied to the instance's attempt before the operation begins. So even a retry that comes before the
first request has been answered, or after it has crashed, is refused once another attempt has begun.
"""

from typing import Any

from django.http import HttpRequest, JsonResponse

from batchadmin import operations
from batchadmin.console.access import POST
from batchadmin.console.api.access import actor_of, api_view
from batchadmin.console.api.addresses import outcome_response
from batchadmin.console.api.body import Body, reading_body
from batchadmin.console.api.errors import BadRequest, error_data
from batchadmin.console.api.fields import fields_of
from batchadmin.console.api.parameters import checked_form
from batchadmin.console.api.plans import plan_response
from batchadmin.console.api.request_keys import HEADER, key_of
from batchadmin.definition.registry import get_job
from batchadmin.engine.launch.admit import logging_refusals
from batchadmin.engine.launch.restart_refusals import refuse_if_stale
from batchadmin.engine.leases.recovery import refuse_if_live
from batchadmin.engine.request import LaunchRequest, tag_refusals
from batchadmin.errors import PathNotAllowed, StaleRequest
from batchadmin.operations.outcome import Outcome
from batchadmin.operations.table import Operation, OperationRequest
from batchadmin.repository import instances, keyed_requests, parameters, permitted
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import InstanceSummary
from batchadmin.repository.models.spring import FINISHED
from batchadmin.ways_forward import Restart


def success_status(operation: Operation) -> int:
    return 202 if operation.goes_on_in_background else 200


@api_view(POST)
def perform(request: HttpRequest, instance_id: int, operation: Operation) -> JsonResponse:
    summary = permitted.instance(instance_id, operation.right)
    actor = actor_of(request)
    with tag_refusals(summary), reading_body(request, fields_of(operation)) as body:
        if body.fields.get("plan"):
            return _plan(operation, summary, body, actor)
        arguments = operation.form(body.fields).arguments()  # first, so that a mistake does not use the key up
        attempt = body.fields.get("attempt")
        keyed = None
        if key := key_of(request, f"{operation.name} {instance_id}", body):
            keyed = keyed_requests.begin_operation(key, instance_id, attempt or summary.attempts)
            if keyed.outcome:
                return outcome_response(instance_id, keyed.outcome, success_status(operation), keyed.follow_up_refusal)
            attempt = keyed.attempt
        elif attempt is None and operation.begins_an_attempt:
            raise BadRequest(
                f"Give the field attempt or an {HEADER} header, so that a retry cannot begin another attempt."
            )
        outcome = _carry_out(operation, OperationRequest(instance_id, actor, attempt), arguments, body)
        refusal = error_data(outcome.follow_up_refusal) if outcome.follow_up_refusal else None
        if keyed:
            keyed_requests.end_operation(keyed, outcome.message, refusal)
    return outcome_response(instance_id, outcome.message, success_status(operation), refusal)


def _carry_out(operation: Operation, wanted: OperationRequest, arguments: dict[str, Any], body: Body) -> Outcome:
    summary = instances.get(wanted.instance_id)
    reason = arguments.get("reason", "")
    with logging_refusals(operation.name, wanted.actor, reason), tag_refusals(summary):
        refuse_if_stale(summary, wanted.after_attempt)  # those that change a status check again, under their lock
        if operation.name == "undo":
            _refuse_to_resume_undo(summary)
    if operation.name != "restart":
        return operation.carry_out(wanted, arguments)
    message = operations.restart_in_background(
        summary.pk,
        _changed_options(summary, body, wanted.actor),
        wanted.actor,
        wanted.after_attempt,
        note=reason,
        amend=body.fields.get("amend", False),
        missing=body.fields.get("missing", ""),
        accept_changes=body.fields.get("accept_changes", False),
    )
    return Outcome(message)


def _refuse_to_resume_undo(summary: InstanceSummary) -> None:
    """Elsewhere a second undo restarts the first. Here it may be a retry, which must not begin another attempt."""
    if summary.undo_id is None:
        return
    undo = instances.get(summary.undo_id)
    refuse_if_live(undo)
    if undo.status not in FINISHED:
        raise StaleRequest(
            f"The undo of instance {summary.pk} has begun already, as instance {summary.undo_id}.",
            [Restart(summary.undo_id)],
        )


def _changed_options(summary: InstanceSummary, body: Body, actor: Actor) -> dict[str, str]:
    job = get_job(summary.job_name)
    stored = parameters.options_as_text(summary.last_execution_id)
    try:
        return checked_form(body, job.restart_options, permitted.team_of(summary), stored).changed
    except PathNotAllowed:
        with logging_refusals("restart", actor), tag_refusals(summary):
            raise


def _plan(operation: Operation, summary: InstanceSummary, body: Body, actor: Actor) -> JsonResponse:
    if operation.name == "undo":
        return JsonResponse({"status": "PLANNED", **operations.preview_undo(summary.pk).as_data()})
    fields = body.fields
    options = _changed_options(summary, body, actor)
    wanted = LaunchRequest.to_restart(
        summary.pk, options, fields.get("attempt"), amend=fields.get("amend", False), missing=fields.get("missing")
    )
    return plan_response(wanted, fields)
