"""Searches the errors that a list works out as it is shown, such as a lost worker's. No index can have those."""

from dataclasses import replace

from batchadmin.queries.attention import MOST_RUNNING, SHOWN
from batchadmin.queries.instance_list import instance_rows
from batchadmin.queries.search import Search
from batchadmin.repository import external_calls, relatives, visible
from batchadmin.repository.models import InstanceSummary, Manifest
from batchadmin.repository.models.spring import RESUMABLE, RUNNING
from batchadmin.text import searchable

_LATEST = 500  # of each status, among which changed input is sought


def with_shown_errors(search: Search) -> Search:
    """The same search, which also finds the instances that have all its words in such an error."""
    words = [searchable(word) for word, _ in search.words]
    if not words or not all(words):  # a word such as #47 is only an id
        return search
    rows = instance_rows(_candidates()).values()
    return replace(search, also=tuple(row.id for row in rows if all(word in searchable(row.error) for word in words)))


def _candidates() -> set[int]:
    """Those that are running, are under Attention, or have a call in doubt or changed input, and their parents."""
    running = InstanceSummary.objects.filter(visible.condition(InstanceSummary), status__in=RUNNING)
    found = {*running.order_by("pk").values_list("pk", flat=True)[:MOST_RUNNING]}
    found.update(
        external_calls.unknown()
        .filter(visible.by_instance("instance"))
        .values_list("instance", flat=True)[:MOST_RUNNING]
    )
    for status in RESUMABLE:
        waiting = InstanceSummary.objects.filter(status=status).order_by("-updated_at")
        latest = visible.first(waiting, _LATEST).values_list("pk", flat=True)
        found.update(latest[:SHOWN])
        changed = Manifest.objects.filter(pk__in=latest).exclude(changed_sha256="")
        found.update(changed.values_list("pk", flat=True))
    return found.union(*relatives.parent_ids(found).values())
