import os
import pwd
from contextlib import suppress
from dataclasses import dataclass

from batchadmin.repository.models import Action, InstanceSummary
from batchadmin.text import storable


@dataclass(frozen=True)
class Actor:
    name: str
    channel: str

    @classmethod
    def system_user(cls, channel: str) -> "Actor":
        with suppress(KeyError):  # containers often run under a number that has no name
            return cls(pwd.getpwuid(os.getuid()).pw_name, channel)
        return cls(f"user {os.getuid()}", channel)


def record(
    about: InstanceSummary | str, name: str, actor: Actor, outcome: str, reason: str = "", refused: bool = False
) -> None:
    """`about` is text if there is no instance."""
    Action.objects.create(
        instance_id=None if isinstance(about, str) else about.pk,
        subject=storable(str(about)),
        name=name,
        actor=storable(actor.name),
        channel=actor.channel,
        reason=storable(reason),
        refused=refused,
        outcome=storable(outcome),
    )


def last_accepted(instance_id: int) -> Action | None:
    changes = Action.objects.filter(instance_id=instance_id, refused=False).exclude(name__in=["note", "verify"])
    return changes.order_by("pk").last()


def repeats_last(instance_id: int, actor: Actor, reason: str) -> bool:
    last = Action.objects.filter(instance_id=instance_id).order_by("pk").last()
    return last is not None and (last.actor, last.reason) == (actor.name, reason)
