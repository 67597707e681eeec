"""A call that may or may not have had its effect holds up its instance until a person has settled it."""

import re
from collections.abc import Collection, Mapping, Sequence

from batchadmin.errors import OutcomeUnknown
from batchadmin.repository import external_calls
from batchadmin.repository.models import Intent
from batchadmin.repository.read_once import remembered_by_id
from batchadmin.text import quoted
from batchadmin.ways_forward import Settle

_BLAMED_INSTANCE = re.compile(r" in instance (\d{1,18}) may or may not have had its effect")


def outcome_unknown(intent: Intent, hint: str = "") -> OutcomeUnknown:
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
        hint=hint,
    )


@remembered_by_id
def calls_in_doubt(instance_ids: Collection[int]) -> dict[int, list[Intent]]:
    """For each instance, oldest first."""
    found: dict[int, list[Intent]] = {each: [] for each in instance_ids}
    for intent in external_calls.in_doubt(instance_ids):
        found[intent.instance_id].append(intent)
    return found


def instances_blamed_in(error: str) -> set[int]:
    """Those whose calls a stored error says are in doubt. Its type would not tell, since a parent only quotes it."""
    return set(map(int, _BLAMED_INSTANCE.findall(error)))


def is_settled(error: str, in_doubt: Mapping[int, Sequence[Intent]]) -> bool:
    """Whether a stored error is about a call that has since been settled. `in_doubt` is by instance."""
    blamed = instances_blamed_in(error)
    return bool(blamed) and not any(in_doubt[each] for each in blamed)


def refuse_if_outcome_unknown(instance_ids: Sequence[int]) -> None:
    """For instances that are not live."""
    for in_doubt in calls_in_doubt(instance_ids).values():
        if in_doubt:
            raise outcome_unknown(in_doubt[0])
