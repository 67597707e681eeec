"""Notes on an instance's timeline."""

from batchadmin.repository import actions, instance_state
from batchadmin.repository.actions import Actor


def add_note(instance_id: int, note: str, actor: Actor) -> str:
    with instance_state.locked(instance_id) as summary:
        if not actions.last_is_same_note(instance_id, actor, note):  # a second click adds nothing
            actions.record(summary, "note", actor, outcome="", reason=note)
    return "The note was added."
