"""The lists of manifests and of actions, newest first."""

from typing import Any

from batchadmin.queries.instance_list import InstanceRow, rows_from
from batchadmin.queries.search import Search, find_ids
from batchadmin.repository import manifests
from batchadmin.repository.models import Action, Manifest


def list_manifests(search: Search, before: int | None, limit: int) -> list[tuple[Manifest, InstanceRow]]:
    ids = find_ids(search, limit, before=before, with_manifest=True)
    found = list(manifests.light().filter(pk__in=ids).prefetch_related("corrects").order_by("-pk"))
    return list(zip(found, rows_from([each.instance.summary for each in found]), strict=True))


def list_actions(before: int | None, limit: int, **filters: Any) -> list[Action]:
    """`filters` are values of name, actor, channel or refused. Empty ones are left out."""
    actions = Action.objects.filter(**{name: value for name, value in filters.items() if value}).order_by("-pk")
    if before:
        actions = actions.filter(pk__lt=before)
    return list(actions[:limit])
