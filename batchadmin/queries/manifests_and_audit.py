"""The lists of manifests and of actions, newest first."""

from dataclasses import dataclass
from datetime import datetime

from batchadmin.queries.instance_list import InstanceRow, rows_from
from batchadmin.queries.search import Search, find_ids, made_between
from batchadmin.repository import manifests, relatives, visible
from batchadmin.repository.actions import CHANNELS_OF_PEOPLE
from batchadmin.repository.distinct import distinct_values
from batchadmin.repository.models import Action, Manifest
from batchadmin.repository.models.state import JOB_OF_ACTION


@dataclass(frozen=True, kw_only=True)
class ActionSearch:
    name: str = ""
    actor: str = ""  # any part of a person's name, in any letter case
    channel: str = ""
    refused: bool = False  # only refusals
    job: str = ""
    instance: int | None = None  # with its children
    since: datetime | None = None
    until: datetime | None = None


def list_manifests(search: Search, before: int | None, limit: int) -> list[tuple[Manifest, InstanceRow]]:
    ids = find_ids(search, limit, before=before, with_manifest=True)
    found = list(manifests.light().filter(pk__in=ids).prefetch_related("corrects__mends", "mends").order_by("-pk"))
    return list(zip(found, rows_from([each.instance.summary for each in found]), strict=True))


def list_actions(search: ActionSearch, before: int | None, limit: int) -> list[Action]:
    actions = Action.objects.alias(job=JOB_OF_ACTION).filter(made_between(Action, "at", search.since, search.until))
    equal = {"name": search.name, "channel": search.channel, "refused": search.refused, "job": search.job}
    actions = actions.filter(**{name: value for name, value in equal.items() if value})
    if search.instance:
        actions = actions.filter(instance__in=[search.instance, *relatives.below(search.instance)])
    if before:
        actions = actions.filter(pk__lt=before)
    actions = actions.order_by("-pk")
    if not search.actor:
        return list(visible.first(actions, limit, job=search.job))
    # One person at a time, since only then does an index give the entries in order.
    found: list[Action] = []
    for name in _actors_called(search.actor):
        found += visible.first(actions.filter(actor=name), limit, job=search.job)
    if not found:  # it may be the exact name of something else, such as a job
        found += visible.first(actions.filter(actor=search.actor), limit, job=search.job)
    return sorted(found, key=lambda action: -action.pk)[:limit]


def _actors_called(text: str) -> list[str]:
    """The people whose name has it.

    There are few people, so their names are compared here, where letter case is folded in every alphabet.
    """
    people = {name for channel in CHANNELS_OF_PEOPLE for name in distinct_values(Action, "actor", channel=channel)}
    return sorted(name for name in people if text.casefold() in name.casefold())
