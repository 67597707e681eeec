"""`batch approve` and `batch decline`, which act for a Django user."""

from typing import Any

from batchadmin.errors import InvalidJobParameters, Refusal
from batchadmin.management.base import BatchCommand
from batchadmin.operations import admit_here, approving
from batchadmin.operations.table import OPERATIONS
from batchadmin.queries import instance_detail
from batchadmin.repository import permitted
from batchadmin.repository.actions import Actor
from batchadmin.repository.team_changes import serving
from batchadmin.repository.users import user_named
from batchadmin.storages import local_copies
from batchadmin.teams import Right
from batchadmin.text import quoted, storable


@local_copies.reusing()
def answer(command: BatchCommand, name: str, options: dict[str, Any]) -> int:
    """What follows from the answer runs in the foreground, as a restart does."""
    user = user_named(storable(options["user"]))
    if user is None:
        raise InvalidJobParameters(f"There is no user named {quoted(options['user'])}.")
    with serving(user):
        permitted.instance(options["id"], Right.APPROVE)
    reason = OPERATIONS[name].form(options).arguments()["reason"]
    actor = Actor(user.get_username(), "command line")
    if options["queue"]:
        outcome = approving.answer_in_background(name, options["id"], reason, actor, options["attempt"])
        command.emit(instance_detail(options["id"]).as_data(), outcome.message)
        return _exit_code(outcome.follow_up_refusal)
    answered = approving.ANSWERS[name](options["id"], reason, actor, options["attempt"])
    if answered.follow_up is None:
        command.emit(instance_detail(options["id"]).as_data(), answered.message)
        return _exit_code(answered.refusal)
    command.stderr.write(answered.message, style_func=str)
    return command.run_execution(admit_here(answered.follow_up, answered.actor, answered.action))


def _exit_code(follow_up_refusal: Refusal | None) -> int:
    """The answer has been stored either way, but a script must learn that what should follow it was refused."""
    return follow_up_refusal.exit_code if follow_up_refusal else 0
