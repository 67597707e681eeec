"""The audit log: who asked for what, and what came of it."""

from dataclasses import dataclass

import psutil

from batchadmin.repository import permitted
from batchadmin.repository.models import Action, InstanceSummary
from batchadmin.text import storable

BACKFILL_CHANNEL = "backfill"  # of a launch that the scheduler makes because a person has asked for its slot
SCHEDULER_CHANNEL = "scheduler"
CHANNELS_OF_PEOPLE = ("console", "admin", "command line", "python", "api", BACKFILL_CHANNEL)
APPROVAL_CHANNEL = "approval"  # of what follows from an approver's answer
CHANNELS = (*CHANNELS_OF_PEOPLE, APPROVAL_CHANNEL, SCHEDULER_CHANNEL, "parent job", "waiting job", "transition")


@dataclass(frozen=True)
class Actor:
    name: str
    channel: str
    parent: str = ""  # the instance that acts for this person

    @classmethod
    def system_user(cls, channel: str) -> "Actor":
        name = psutil.Process().username()  # unlike getpass, it does not trust the environment
        if name.isdecimal():  # containers often run under a number that has no name
            name = f"user {name}"
        return cls(name, channel)

    @classmethod
    def behind_parent(cls, job_name: str, instance_id: int) -> "Actor":
        """The actor for what a parent does to its children: the person who last launched or restarted the parent."""
        parent = f"{job_name} instance {instance_id}"
        beginnings = Action.objects.filter(instance_id=instance_id, name__in=["launch", "restart"], refused=False)
        # Sorted here, or the database might walk the whole log backwards for the first that matches.
        _, name = max(beginnings.values_list("pk", "actor"), default=(0, parent))
        return cls(name, "parent job", parent)


def spring_subject(repository: str) -> str:
    """How the subjects of an attached repository's entries begin."""
    return f"Spring Batch {repository}: "


def record(
    about: InstanceSummary | str,
    name: str,
    actor: Actor,
    outcome: str,
    reason: str = "",
    *,
    refused: bool = False,
    team: str | None = None,
) -> None:
    """Adds an entry to the audit log.

    If there is no instance, `about` is text. The entry then has `team`, or the team of the job that the text names.
    """
    if actor.parent:
        outcome = f"{outcome} Its parent, {actor.parent}, asked for this.".strip()
    Action.objects.create(
        instance_id=None if isinstance(about, str) else about.pk,
        subject=storable(str(about)),
        team=_team_of(about, team),
        name=name,
        actor=storable(actor.name),
        channel=actor.channel,
        reason=storable(reason),
        refused=refused,
        outcome=storable(outcome),
    )


def _team_of(about: InstanceSummary | str, given: str | None) -> str:
    if isinstance(about, InstanceSummary):
        return permitted.team_of(about)
    if given is not None:
        return given
    return permitted.team_of_job(about.partition(" ")[0])


def last_accepted(instance_id: int) -> Action | None:
    changes = Action.objects.filter(instance_id=instance_id, refused=False).exclude(name__in=["note", "verify"])
    return changes.order_by("pk").last()


def last_is_same_note(instance_id: int, actor: Actor, note: str) -> bool:
    last = Action.objects.filter(instance_id=instance_id).order_by("pk").last()
    if last is None or last.name != "note":
        return False
    return last.actor == storable(actor.name) and last.reason == storable(note)
