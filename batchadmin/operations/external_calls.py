"""Records what an operator found out about a call whose outcome is unknown."""

from batchadmin import typed_json
from batchadmin.engine.launch.admit import logging_refusals
from batchadmin.engine.leases.recovery import recover_if_lost, refuse_if_live
from batchadmin.engine.request import tag_refusals
from batchadmin.errors import StaleRequest
from batchadmin.repository import actions, external_calls, instance_state, instances
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import Intent
from batchadmin.repository.models.spring import RUNNING
from batchadmin.text import quoted, storable


def settle(instance_id: int, key: str, actor: Actor, *, happened: bool, result: str, reason: str) -> str:
    """`key` is the call's idempotency key, or the key of its record."""
    summary = instances.get(instance_id)
    key = storable(key.strip())
    if happened:
        state = Intent.State.DONE
        stored_result = typed_json.dumps(result.strip() or None)
        effect = "happened, so a restart records it"
    else:
        state = Intent.State.NOT_DONE
        stored_result = typed_json.dumps(None)
        effect = "did not happen, so a restart makes it"

    recover_if_lost(summary, actor)
    with logging_refusals("settle", actor, reason), tag_refusals(summary):
        refuse_if_live(instances.get(instance_id))
        with instance_state.locked(instance_id):
            unknown = external_calls.pending([instance_id]).exclude(step__status__in=RUNNING)
            calls = [call for call in unknown if key in (call.key, call.idempotency_key)]
            if len(calls) > 1:
                raise StaleRequest(
                    f"Instance {instance_id} has several calls for {quoted(key)} whose outcome is unknown. "
                    "Give the idempotency key of the one that you mean."
                )
            if not calls or not external_calls.resolve(calls[0].idempotency_key, state, stored_result):
                raise StaleRequest(
                    f"Instance {instance_id} has no call for {quoted(key)} whose outcome is unknown. "
                    "Check the key; the call may have been settled already."
                )
            outcome = f"The call for {quoted(calls[0].key)} {effect}."
            actions.record(summary, "settle", actor, outcome, reason)
    return outcome
