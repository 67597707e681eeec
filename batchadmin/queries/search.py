"""Which instances a list shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db import connection
from django.db.models import Exists, OuterRef, Q, QuerySet, Value
from django.db.models.functions import StrIndex
from django.db.models.lookups import GreaterThan

from batchadmin import db
from batchadmin.queries import search_index
from batchadmin.repository import visible
from batchadmin.repository.distinct import distinct_values
from batchadmin.repository.models import Action, InstanceSummary, Manifest
from batchadmin.teams import Right
from batchadmin.text import as_id, searchable

UNDONE = "UNDONE"

_MOST_WORDS = 8
_NEWEST = 500  # instances, among which a common word is found sooner than through the index


@dataclass(frozen=True)
class Search:
    job: str = ""
    text: str = ""  # every word must be found, in an id, a parameter, a digest or an error
    since: datetime | None = None  # of the first launch
    until: datetime | None = None
    may_scan: bool = False  # whether an attached repository may be scanned for words that its indexes cannot find
    also: tuple[int, ...] = ()  # instances that match whatever their search text says
    right: Right = Right.VIEW  # only instances to which the acting user has this right are found

    @property
    def words(self) -> list[tuple[str, int | None]]:
        """Each word as text to find, and as an id if it can be one. A word such as #47 is only an id."""
        words: list[tuple[str, int | None]] = []
        for word in self.text.split()[:_MOST_WORDS]:
            number = as_id(word.removeprefix("#"))
            if number is None:
                words.append((word, None))
            elif word.startswith("#"):
                words.append(("", number))
            else:
                words.append((word, number))
        return words


EVERYTHING = Search()


def find_ids(
    search: Search, limit: int, statuses: Sequence[str] = (), before: int | None = None, *, with_manifest: bool = False
) -> list[int]:
    """Newest first. `before` is the last id of the previous page."""
    filters = _job_and_dates(search) & _has_status(statuses)
    if before:
        filters &= Q(pk__lt=before)
    if with_manifest:
        filters &= Q(Exists(Manifest.objects.filter(pk=OuterRef("pk"))))
    has_words = _has_words(search)
    filtered = InstanceSummary.objects.filter(filters).order_by("-pk")
    if not _needs_search_index(search, statuses):
        return list(_first(filtered.filter(has_words), search, limit).values_list("pk", flat=True))

    newest = list(search_index.with_answer(_first(filtered, search, _NEWEST), has_words))
    found = [instance_id for instance_id, is_match in newest if is_match]
    if len(found) >= limit or len(newest) < _NEWEST:
        return found[:limit]

    filters &= visible.condition(InstanceSummary, search.right)
    last_seen = newest[-1][0]
    first_id = InstanceSummary.objects.filter(_job_and_dates(Search(since=search.since))).earliest("pk").pk
    found += search_index.newest_matches(
        filters & has_words & Q(pk__lt=last_seen),
        range(first_id, last_seen),
        limit - len(found),
        words=[searchable(word) for word, _ in search.words],
        statuses=statuses,
        jobs=_jobs_to_look_in(search, with_manifest=with_manifest),
    )
    numbers = [*search.also, *(instance_id for _, instance_id in search.words if instance_id is not None)]
    if numbers:  # the index has only the text
        by_id = search_index.with_answer(InstanceSummary.objects.filter(pk__in=numbers), filters & has_words)
        found += [instance_id for instance_id, is_match in by_id if is_match]
    return sorted(set(found), reverse=True)[:limit]


def _first(found: QuerySet[InstanceSummary], search: Search, limit: int) -> QuerySet[InstanceSummary]:
    return visible.first(found, limit, job=search.job, right=search.right)


def _jobs_to_look_in(search: Search, *, with_manifest: bool) -> list[str]:
    """Empty means all. The search index has no teams, but a team's jobs narrow it as well."""
    if search.job:
        return [search.job]
    return visible.job_names() or (distinct_values(Manifest, "job_name") if with_manifest else [])


def count_among(ids: Sequence[int], statuses: Sequence[str]) -> int:
    return InstanceSummary.objects.filter(_has_status(statuses), pk__in=ids).count()


def _needs_search_index(search: Search, statuses: Sequence[str]) -> bool:
    """The index is not needed for a word such as #47, which names one instance, or for the few undone instances."""
    if not search.words or UNDONE in statuses or not all(word for word, _ in search.words):
        return False
    return db.backend().has_search_index(connection)


def _job_and_dates(search: Search) -> Q:
    wanted = Q(job_name=search.job) if search.job else Q()
    return wanted & made_between(InstanceSummary, "created_at", search.since, search.until)


def made_between(
    model: type[InstanceSummary | Action], column: str, since: datetime | None, until: datetime | None
) -> Q:
    """Ids rise with time, so a range of ids finds the place without a sort."""
    ids = model.objects.values("pk")
    wanted = Q()
    if since:
        wanted &= Q(pk__gte=ids.filter(**{f"{column}__gte": since}).order_by(column)[:1])
    if until:
        wanted &= Q(pk__lte=ids.filter(**{f"{column}__lt": until}).order_by(f"-{column}")[:1])
    return wanted


def _has_status(statuses: Sequence[str]) -> Q:
    """Once its undo has begun, an instance is found under UNDONE, and no longer under its status."""
    if not statuses:
        return Q()
    wanted = Q(status__in=[each for each in statuses if each != UNDONE], undo=None)
    if UNDONE in statuses:
        # A range in a subquery makes both databases start from the index of the few that have an undo.
        wanted |= Q(pk__in=InstanceSummary.objects.filter(undo__gt=0).values("pk"))
    return wanted


def _has_words(search: Search) -> Q:
    wanted = Q()
    for word, instance_id in search.words:
        matches = Q()
        if instance_id is not None:
            matches |= Q(pk=instance_id)
        if word:
            # Not `contains`, which ignores letter case on SQLite. Capitals stand for punctuation here.
            matches |= Q(GreaterThan(StrIndex("search_text", Value(searchable(word))), 0))
        wanted &= matches
    if search.also:
        wanted |= Q(pk__in=search.also)
    return wanted
