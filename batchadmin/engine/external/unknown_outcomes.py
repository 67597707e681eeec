"""A call that may or may not have had its effect holds up its instance until a person has settled it."""

from collections.abc import Sequence

from batchadmin.errors import OutcomeUnknown
from batchadmin.repository import external_calls
from batchadmin.repository.models import Intent
from batchadmin.text import quoted
from batchadmin.ways_forward import Settle


def outcome_unknown(intent: Intent) -> OutcomeUnknown:
    settle = Settle(
        intent.instance_id,
        intent.idempotency_key,
        wording=(
            "look for the idempotency key {idempotency_key} at the other end, "
            "then settle it in the console or with {flag}"
        ),
    )
    return OutcomeUnknown(
        f"The call for {quoted(intent.key)} in instance {intent.instance_id} may or may not have had its effect.",
        [settle],
    )


def refuse_if_outcome_unknown(instance_ids: Sequence[int]) -> None:
    """For instances that are not live."""
    if intent := external_calls.in_doubt(instance_ids).first():
        raise outcome_unknown(intent)
