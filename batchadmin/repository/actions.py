import os
import pwd
from contextlib import suppress
from dataclasses import dataclass

from batchadmin.repository.models import Action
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


def record(instance_id: int, name: str, actor: Actor, outcome: str, reason: str = "", refused: bool = False) -> None:
    Action.objects.create(
        instance_id=instance_id,
        name=name,
        actor=storable(actor.name),
        channel=actor.channel,
        reason=storable(reason),
        refused=refused,
        outcome=storable(outcome),
    )
