"""A call that may or may not have had its effect holds up its instance until a person has settled it."""

from collections.abc import Collection, Sequence

from batchadmin.errors import OutcomeUnknown
from batchadmin.repository import external_calls
from batchadmin.repository.models import Intent
from batchadmin.repository.read_once import remembered_by_id
from batchadmin.text import quoted
from batchadmin.ways_forward import Settle


def outcome_unknown(intent: Intent, hint: str = "") -> OutcomeUnknown:
    settle = Settle(
        intent.instance_id,
        intent.idempotency_key,
        wording=(
            "look for the idempotency key {idempotency_key} in the service that was called, "
            "then settle it in the console or with {flag}"
        ),
    )
    return OutcomeUnknown(
        f"The call for {quoted(intent.key)} in instance {intent.instance_id} may or may not have had its effect.",
        [settle],
        hint=hint,
    )


@remembered_by_id
def calls_in_doubt(instance_ids: Collection[int]) -> dict[int, list[Intent]]:
    """The calls whose outcome is unknown, for each instance, oldest first."""
    found: dict[int, list[Intent]] = {each: [] for each in instance_ids}
    for intent in external_calls.in_doubt(instance_ids):
        found[intent.instance_id].append(intent)
    return found


def is_settled(doubtful_instance_id: int | None) -> bool:
    """Whether a failure with this `doubtful_instance_id` is about a call that has since been settled."""
    return doubtful_instance_id is not None and not calls_in_doubt([doubtful_instance_id])[doubtful_instance_id]


def refuse_if_outcome_unknown(instance_ids: Sequence[int]) -> None:
    """Give it only instances that are not running, since a running one may be in the middle of a call."""
    for in_doubt in calls_in_doubt(instance_ids).values():
        if in_doubt:
            raise outcome_unknown(in_doubt[0])
