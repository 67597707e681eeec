"""The lists of manifests and of actions, newest first."""

from typing import Any

from django.db.models import Exists, OuterRef

from batchadmin.queries.instance_list import InstanceRow, Search, rows_of
from batchadmin.repository import manifests
from batchadmin.repository.models import Action, Manifest


def list_manifests(search: Search, before: int | None, limit: int) -> list[tuple[Manifest, InstanceRow]]:
    summaries = search.summaries().filter(Exists(Manifest.objects.filter(pk=OuterRef("pk"))))
    if before:
        summaries = summaries.filter(pk__lt=before)
    rows = rows_of(summaries[:limit])
    found = manifests.light().prefetch_related("corrects").in_bulk([row.id for row in rows])
    return [(found[row.id], row) for row in rows]


def list_actions(before: int | None, limit: int, **filters: Any) -> list[Action]:
    """`filters` are values of name, actor, channel or refused. Empty ones are left out."""
    actions = Action.objects.filter(**{name: value for name, value in filters.items() if value}).order_by("-pk")
    if before:
        actions = actions.filter(pk__lt=before)
    return list(actions[:limit])
