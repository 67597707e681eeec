"""An export that is neither waiting nor at its target has been collected or lost, and only its recipient knows which.

That is an outside call whose outcome is unknown, and it is settled in the same way.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from batchadmin.engine.steps.runner import StepRunner
from batchadmin.errors import OutcomeUnknown
from batchadmin.repository import external_calls
from batchadmin.repository.models import Intent
from batchadmin.text import storable
from batchadmin.ways_forward import Settle


def ask(runner: StepRunner, state: Mapping[str, Any]) -> OutcomeUnknown:
    intent = Intent(
        idempotency_key=_key(state),
        instance_id=runner.run.instance_id,
        step_id=runner.row.pk,
        record=0,
        key=storable(state["target"]),
        text=f"Publishing an export of {state['size']:,} bytes, with the SHA-256 {state['sha256']}",
        sent="{}",
        repeatable=False,
        state=Intent.State.PENDING,
    )
    with runner.owner.fenced():
        external_calls.begin(intent)
    wording = "ask its recipient whether it arrived, then settle that in the console or with {flag}"
    return OutcomeUnknown(
        f"{intent.key} was about to be published, and is not there. It may have been collected already.",
        [Settle(intent.instance_id, intent.idempotency_key, wording=wording)],
    )


def answer(runner: StepRunner, state: Mapping[str, Any]) -> bool | None:
    """Whether the upload was published, if an operator has said."""
    intent = external_calls.find(_key(state))
    if intent is None or intent.state == Intent.State.PENDING:
        return None
    if intent.state == Intent.State.NOT_DONE:
        return False
    with runner.owner.fenced():
        external_calls.mark_recorded(intent)
    return True


def _key(state: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(state["upload"], sort_keys=True).encode()).hexdigest()[:32]
