"""Lists of instances. Each query follows an index and stops at a limit, however long the history is."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import QuerySet

from batchadmin import teams
from batchadmin.definition.undo import UNDO_JOB
from batchadmin.engine.external.unknown_outcomes import calls_in_doubt, is_settled
from batchadmin.engine.leases.recovery import evidence_of_loss
from batchadmin.queries.later_work import LaterWork, later_work
from batchadmin.queries.search import EVERYTHING, UNDONE, Search, count_among, find_ids
from batchadmin.repository import approvals, instances, leases, permitted, relatives
from batchadmin.repository.models import Failure, InstanceSummary, Manifest, Status
from batchadmin.repository.models.spring import FINISHED, RESUMABLE, RUNNING
from batchadmin.repository.purging import HISTORY
from batchadmin.repository.read_once import reading_once
from batchadmin.teams import NO_TEAM, Right
from batchadmin.text import quoted

WORKER_LOST = "WORKER_LOST"
INPUT_CHANGED = "INPUT_CHANGED"
SUPERSEDED = "SUPERSEDED"
OUTCOME_UNKNOWN = "OUTCOME_UNKNOWN"
AWAITING_APPROVAL = "AWAITING_APPROVAL"
QUEUED = "QUEUED"
BEING_UNDONE = "BEING_UNDONE"
UNKNOWN = "UNKNOWN"  # a status that only Spring Batch gives
COUNT_LIMIT = 100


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
    undo: int | None = None  # the instance that takes it back, once that has begun
    is_undone: bool = False  # whether that has completed
    undoes: int | None = None  # if it is an undo, the instance that it was asked to take back
    team: str = NO_TEAM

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


class Listing(NamedTuple):
    rows: list[InstanceRow]
    searched: range | None = None  # the only ids among which words were sought, if older instances may match too


class TabCount(NamedTuple):
    number: int
    is_partial: bool = False  # older instances may match too


def list_instances(
    statuses: Sequence[str] = (), search: Search = EVERYTHING, before: int | None = None, limit: int = 25
) -> list[InstanceRow]:
    """Newest first. `before` is the last id of the previous page."""
    ids = find_ids(search, limit, statuses, before)
    return rows_of(InstanceSummary.objects.filter(pk__in=ids).order_by("-pk"))


def count_by_status(search: Search, groups: Sequence[Sequence[str]]) -> list[int]:
    """A count for each group of statuses. Each stops once it has passed COUNT_LIMIT."""
    of_any_status = find_ids(search, COUNT_LIMIT + 1)
    if len(of_any_status) <= COUNT_LIMIT:  # these are all, so there is no need to search again
        return [count_among(of_any_status, statuses) for statuses in groups]
    return [len(find_ids(search, COUNT_LIMIT + 1, statuses) if statuses else of_any_status) for statuses in groups]


def successes() -> QuerySet[InstanceSummary]:
    """The instances that completed and whose work stands, the latest first."""
    return InstanceSummary.objects.filter(status=Status.COMPLETED, undo=None).order_by("-updated_at")


def instance_rows(ids: Iterable[int]) -> dict[int, InstanceRow]:
    """Without those that the acting user may not see."""
    return {each: row for each, row in rows_of_relatives(ids).items() if teams.may(Right.VIEW, row.team)}


def rows_of_relatives(ids: Iterable[int]) -> dict[int, InstanceRow]:
    """For the children, corrections and undos of an instance that the user may see.

    None is left out, although a child that parents of two teams had both run has only one of those teams.
    """
    return {row.id: row for row in rows_of(InstanceSummary.objects.filter(pk__in=list(ids)).order_by("pk"))}


def rows_of(found: QuerySet[InstanceSummary]) -> list[InstanceRow]:
    return rows_from(list(found.defer("search_text", "step_names")))


@reading_once()
def rows_from(summaries: Sequence[InstanceSummary]) -> list[InstanceRow]:
    if not summaries:
        return []
    ids = [summary.pk for summary in summaries]
    lease_ids = [summary.lease_id for summary in summaries if summary.status in RUNNING]
    holders = leases.holders(lease_ids) if lease_ids else {}
    links_to_children = [(parent, child) for parent, found in relatives.child_ids(ids).items() for child in found]
    parents = relatives.parent_ids(ids)
    with_changed_input = _with_changed_input(summaries, links_to_children)
    errors = {summary.pk: summary.error for summary in summaries}
    later = later_work(summaries)
    errors |= {parent: work.error for parent, work in later.items()}
    doubtful = _doubtful_instances(summaries, later)
    calls = calls_in_doubt({*ids, *(child for _, child in links_to_children), *doubtful.values()})
    doubts = {instance_id: in_doubt[-1] for instance_id, in_doubt in calls.items() if in_doubt}
    doubts |= {parent: doubts[child] for parent, child in links_to_children if child in doubts}
    targets = _targets_of_undos(summaries)
    asked = approvals.waiting([summary.pk for summary in summaries if summary.status in RESUMABLE])

    def state_and_error(summary: InstanceSummary) -> tuple[str, str]:
        holder = holders.get(summary.lease_id)
        loss = evidence_of_loss(holder) if summary.status in RUNNING else None
        is_live = summary.status in RUNNING and not loss
        if summary.pk in doubts and not is_live:
            return OUTCOME_UNKNOWN, f"The call for {quoted(doubts[summary.pk].key)} may or may not have had its effect."
        if summary.is_undone:
            return UNDONE, ""
        if summary.undo_id:
            return BEING_UNDONE, ""
        if loss:
            return WORKER_LOST, loss
        if summary.status == Status.STARTING and holder and holder.queued:
            return QUEUED, "No worker has picked it up; start one, or stop the run." if holder.expired else ""
        if asked.get(summary.pk):
            return AWAITING_APPROVAL, asked[summary.pk][0].question
        if summary.pk in with_changed_input:
            return INPUT_CHANGED, "The input is no longer the one that was pinned."
        if is_settled(doubtful.get(summary.pk)):
            return summary.status, "The call whose outcome was unknown has been settled."
        return summary.status, errors[summary.pk]

    def row(summary: InstanceSummary) -> InstanceRow:
        state, error = state_and_error(summary)
        if summary.superseded_by_id and state not in (OUTCOME_UNKNOWN, BEING_UNDONE, UNDONE):
            state = SUPERSEDED
        target = targets.get(summary.pk)
        return InstanceRow(
            id=summary.pk,
            job=summary.job_name,
            label=f"Undo of {target}" if target else summary.label,
            status=summary.status,
            state=state,
            attempts=summary.attempts,
            error=error,
            created_at=summary.created_at,
            updated_at=summary.updated_at,
            records=summary.records,
            rejected=summary.rejected,
            seconds=summary.seconds,
            parents=parents[summary.pk],
            superseded_by=summary.superseded_by_id,
            is_purged=HISTORY in summary.purged,
            undo=summary.undo_id,
            is_undone=summary.is_undone,
            undoes=target.pk if target else None,
            team=permitted.team_of(target or summary),
        )

    return list(map(row, summaries))


def _doubtful_instances(summaries: Sequence[InstanceSummary], later: Mapping[int, LaterWork]) -> dict[int, int]:
    """For each row that shows a failure over an unknown outcome, the instance that made the call."""
    shown = {each.pk: each.last_execution_id for each in summaries if each.error and each.pk not in later}
    shown |= {parent: work.failed.summary.last_execution_id for parent, work in later.items() if work.failed}
    stored = dict(Failure.objects.filter(pk__in=shown.values()).values_list("pk", "doubtful_instance_id"))
    return {row: doubtful for row, execution in shown.items() if (doubtful := stored.get(execution))}


def _with_changed_input(summaries: Sequence[InstanceSummary], links_to_children: Sequence[tuple[int, int]]) -> set[int]:
    """Those that wait for a restart, and whose own input or a waiting child's has changed."""
    waiting = {summary.pk for summary in summaries if summary.status in RESUMABLE}
    if not waiting:
        return set()
    links = [(parent, child) for parent, child in links_to_children if parent in waiting]
    marked = Manifest.objects.filter(pk__in=[*waiting, *(child for _, child in links)]).exclude(changed_sha256="")
    marked_summaries = instances.get_many(list(marked.values_list("pk", flat=True))).values()
    changed = {summary.pk for summary in marked_summaries if summary.status in RESUMABLE}
    return (changed & waiting) | {parent for parent, child in links if child in changed}


def _targets_of_undos(summaries: Sequence[InstanceSummary]) -> dict[int, InstanceSummary]:
    """By the id of each undo among them."""
    undos = [each for each in summaries if each.job_name == UNDO_JOB.name]
    if not undos:
        return {}
    target_ids = relatives.undo_target_ids(undos)
    targets = InstanceSummary.objects.in_bulk(target_ids.values())
    return {undo_id: targets[target_id] for undo_id, target_id in target_ids.items()}
