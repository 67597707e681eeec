"""Checks an instance's input, and whether it could restart, without running anything."""

from collections.abc import Mapping
from contextlib import suppress

from django.db import OperationalError

from batchadmin import db
from batchadmin.engine.launch import pinning
from batchadmin.engine.launch.admit import logging_refusals, note_change
from batchadmin.engine.launch.validation import validate_launch
from batchadmin.engine.leases.recovery import refuse_if_live
from batchadmin.engine.request import LaunchRequest, tag_refusals
from batchadmin.errors import InvalidJobParameters, Refusal
from batchadmin.repository import actions, instances, manifests, step_history
from batchadmin.repository.actions import Actor
from batchadmin.storages import local_copies


def check_restart(instance_id: int, changed_options: Mapping[str, str] | None = None) -> Refusal | None:
    """Returns the refusal that a restart would meet. It reads the whole input."""
    try:
        validate_launch(LaunchRequest.to_restart(instance_id, changed_options or {}))
    except Refusal as refusal:
        with suppress(OperationalError), db.brief_lock_wait():
            note_change(refusal)
        return refusal
    if changed_options:  # they may name another copy, which says nothing of the input that was found changed
        return None
    with suppress(OperationalError), db.brief_lock_wait():
        children = [step.child for step in step_history.history(instance_id).values() if step.child]
        manifests.note_restored([instance_id, *children])
    return None


@local_copies.reusing()
def verify_input(instance_id: int, actor: Actor) -> str:
    summary = instances.get(instance_id)
    with logging_refusals("verify", actor), tag_refusals(summary):
        refuse_if_live(summary)  # a running job verifies its input as it reads
        request = LaunchRequest.to_restart(instance_id, {})
        manifest = pinning.verify(request, summary, {**request.identity, **request.options(summary)})
        if manifest is None or request.job.manifest is None:
            raise InvalidJobParameters(f"{request.job.name} has no manifest, so there is nothing to verify.")
    outcome = f"The input of manifest {manifest} is as it was pinned."
    with db.writing():
        manifests.note_verified(manifest)
        actions.record(summary, "verify", actor, outcome)
    return outcome
