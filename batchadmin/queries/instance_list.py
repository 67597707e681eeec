"""Lists of instances. Each query follows an index and stops at a limit, however long the history is."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Q, QuerySet

from batchadmin.engine.leases.recovery import evidence_of_loss
from batchadmin.repository import external_calls, leases
from batchadmin.repository.models import ChildLink, InstanceSummary, Manifest, Status
from batchadmin.repository.models.spring import FINISHED, RESUMABLE, RUNNING
from batchadmin.repository.purging import HISTORY
from batchadmin.text import quoted, searchable

WORKER_LOST = "WORKER_LOST"
INPUT_CHANGED = "INPUT_CHANGED"
SUPERSEDED = "SUPERSEDED"
OUTCOME_UNKNOWN = "OUTCOME_UNKNOWN"
QUEUED = "QUEUED"
UNKNOWN = "UNKNOWN"  # a status that only Spring Batch gives
COUNT_LIMIT = 100

_MOST_WORDS = 8
_MOST_DIGITS = 18  # a longer number may not fit in an id column


@dataclass(frozen=True)
class InstanceRow:
    id: int
    job: str
    label: str
    status: str
    state: str  # the status, or what matters more: one of those above
    attempts: int
    error: str
    created_at: datetime
    updated_at: datetime
    records: int  # these three are as of the last attempt that has ended
    rejected: int
    seconds: float
    parents: list[int]
    superseded_by: int | None
    is_purged: bool = False  # of its steps

    @property
    def name(self) -> str:
        return self.label or self.job

    @property
    def live(self) -> bool:
        return self.state in (*RUNNING, QUEUED)

    @property
    def unfinished(self) -> bool:
        return self.status not in FINISHED

    @property
    def duration(self) -> timedelta:
        return timedelta(seconds=self.seconds)


@dataclass(frozen=True)
class Search:
    job: str = ""
    text: str = ""  # every word must be found, in an id, a parameter, a digest or an error
    since: datetime | None = None  # of the first launch
    until: datetime | None = None

    @property
    def words(self) -> list[tuple[str, int | None]]:
        """Each word as text to find, and as an id if it can be one. A word such as #47 is only an id."""
        words: list[tuple[str, int | None]] = []
        for word in self.text.split()[:_MOST_WORDS]:
            digits = word.removeprefix("#")
            if not digits.isdecimal() or len(digits) > _MOST_DIGITS:
                words.append((word, None))
            elif word.startswith("#"):
                words.append(("", int(digits)))
            else:
                words.append((word, int(digits)))
        return words

    def summaries(self) -> QuerySet[InstanceSummary]:
        found = InstanceSummary.objects.order_by("-pk")
        if self.job:
            found = found.filter(job_name=self.job)
        for word, instance_id in self.words:
            matches = Q()
            if instance_id is not None:
                matches |= Q(pk=instance_id)
            if word:
                matches |= Q(search_text__contains=searchable(word))
            found = found.filter(matches)
        # Ids rise with time, so a range of ids finds the place without a sort.
        ids = InstanceSummary.objects.values("pk")
        if self.since:
            found = found.filter(pk__gte=ids.filter(created_at__gte=self.since).order_by("created_at")[:1])
        if self.until:
            found = found.filter(pk__lte=ids.filter(created_at__lt=self.until).order_by("-created_at")[:1])
        return found


def list_instances(
    statuses: Sequence[str] = (), search: Search = Search(), before: int | None = None, limit: int = 25
) -> list[InstanceRow]:
    """Newest first. `before` is the last id of the previous page."""
    summaries = search.summaries()
    if before:
        summaries = summaries.filter(pk__lt=before)
    if statuses:
        summaries = summaries.filter(status__in=statuses)
    return rows_of(summaries[:limit])


def count_by_status(search: Search, statuses: Sequence[str]) -> int:
    """It stops counting once it has passed COUNT_LIMIT."""
    summaries = search.summaries()
    if statuses:
        summaries = summaries.filter(status__in=statuses)
    return len(summaries.values_list("pk")[: COUNT_LIMIT + 1])


def instance_rows(ids: Iterable[int]) -> dict[int, InstanceRow]:
    return {row.id: row for row in rows_of(InstanceSummary.objects.filter(pk__in=list(ids)).order_by("pk"))}


def rows_of(found: QuerySet[InstanceSummary]) -> list[InstanceRow]:
    summaries = list(found.defer("search_text", "step_names"))
    ids = [summary.pk for summary in summaries]
    holders = leases.holders([summary.lease_id for summary in summaries])
    links = ChildLink.objects.values_list("step__job_execution__job_instance", "instance").distinct()
    links_to_children = list(links.filter(step__job_execution__job_instance__in=ids))
    links_to_parents = sorted(links.filter(instance__in=ids))
    changed = Manifest.objects.filter(
        pk__in=[*ids, *(child for _, child in links_to_children)], instance__summary__status__in=RESUMABLE
    )
    with_changed_input = set(changed.exclude(changed_sha256="").values_list("pk", flat=True))
    with_changed_input |= {parent for parent, child in links_to_children if child in with_changed_input}
    doubts = {
        each.instance_id: each for each in external_calls.in_doubt([*ids, *(child for _, child in links_to_children)])
    }
    doubts |= {parent: doubts[child] for parent, child in links_to_children if child in doubts}

    def state_and_error(summary: InstanceSummary) -> tuple[str, str]:
        holder = holders.get(summary.lease_id)
        loss = evidence_of_loss(holder) if summary.status in RUNNING else None
        is_live = summary.status in RUNNING and not loss
        if summary.pk in doubts and not is_live:
            return OUTCOME_UNKNOWN, f"The call for {quoted(doubts[summary.pk].key)} may or may not have had its effect."
        if loss:
            return WORKER_LOST, loss
        if summary.status == Status.STARTING and holder and holder.queued:
            return QUEUED, "No worker has picked it up; start one, or stop the run." if holder.expired else ""
        if summary.pk in with_changed_input and summary.status in RESUMABLE:
            return INPUT_CHANGED, "The input is no longer the one that was pinned."
        return summary.status, summary.error

    def row(summary: InstanceSummary) -> InstanceRow:
        state, error = state_and_error(summary)
        if summary.superseded_by_id and state != OUTCOME_UNKNOWN:
            state = SUPERSEDED
        return InstanceRow(
            id=summary.pk,
            job=summary.job_name,
            label=summary.label,
            status=summary.status,
            state=state,
            attempts=summary.attempts,
            error=error,
            created_at=summary.created_at,
            updated_at=summary.updated_at,
            records=summary.records,
            rejected=summary.rejected,
            seconds=summary.seconds,
            parents=[parent for parent, child in links_to_parents if child == summary.pk],
            superseded_by=summary.superseded_by_id,
            is_purged=HISTORY in summary.purged,
        )

    return list(map(row, summaries))
