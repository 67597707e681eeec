"""Accounts for every record of an instance, over all its attempts."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.external import WITH_OUTSIDE_CALLS
from batchadmin.definition.undo import UndoStep
from batchadmin.reconciliation.instance_tree import InstanceTree
from batchadmin.reconciliation.stored_counts import StoredCounts
from batchadmin.reconciliation.table_counts import NotCounted, TableCount, count_table, writer_of
from batchadmin.repository import external_calls, permitted, step_history
from batchadmin.repository.counts import Counts
from batchadmin.repository.mends import Mending
from batchadmin.repository.models import Amendment, InstanceSummary, Manifest, Status
from batchadmin.repository.purging import HISTORY, REJECTS
from batchadmin.repository.results import ManifestResult


@dataclass(frozen=True)
class StepBalance:
    name: str
    status: str | None
    count: int  # the manifest's; without one, the records read so far
    written: int
    present: int
    amended: int
    filtered: int
    rejected: int
    pending: int
    removed: int  # these are rows that were stored before, and not records
    missing: int
    released: int
    marked: int
    unmarked: int
    restored: int
    gaps: list[str]
    mended: int = 0  # of the rejected
    table: TableCount | None = None
    table_not_counted: str | None = None  # why not, for a step that may have written rows

    @property
    def row_changes(self) -> list[tuple[str, int]]:
        """What it did about stored rows apart from amending them, each with its count."""
        counts = {
            "Rows archived and removed": self.removed,
            "Earlier rows that the correction lacks, and that stay": self.missing,
            "Rows that the correction lacks, and that stay as another manifest's": self.released,
            "Rows marked, because the input lacks them": self.marked,
            "Rows unmarked, because the input has them again": self.unmarked,
            "Rows restored": self.restored,
        }
        return [(what, count) for what, count in counts.items() if count]

    @property
    def running_totals(self) -> list[tuple[str, int, int]]:
        """Each term's name and count, and the sum so far."""
        names = ["written", "already present", "amended", "filtered", "rejected", "pending"]
        counts = [self.written, self.present, self.amended, self.filtered, self.rejected, self.pending]
        return list(zip(names, counts, accumulate(counts), strict=True))


@dataclass(frozen=True)
class ChainLink:
    id: str
    instance: int
    status: str
    undone: bool
    has_mended_rejects: bool


@dataclass(frozen=True)
class Balance:
    job: str
    instance: int
    status: str
    undo: int | None  # the instance that takes this one back
    undone: bool
    balanced: bool  # with its children
    manifest: ManifestResult | None
    same_as: str | None  # the manifest whose bytes made this one be skipped
    chain: list[ChainLink]
    chain_complete: bool
    purged: list[str]
    steps: list[StepBalance]
    children: list["Balance"]

    @property
    def has_uncounted_table(self) -> bool:
        return any(step.table_not_counted for each in self.with_descendants() for step in each.steps)

    @property
    def has_filtered(self) -> bool:
        return any(step.filtered for each in self.with_descendants() for step in each.steps)

    def with_descendants(self) -> list["Balance"]:
        return [self, *(each for child in self.children for each in child.with_descendants())]


def balance_of(instance_id: int) -> Balance:
    return balance_of_tree(InstanceTree(instance_id))


def balance_of_tree(tree: InstanceTree, seconds_to_count: float | None = None) -> Balance:
    """`seconds_to_count` limits the time that is spent on each of the user's tables."""
    stored = StoredCounts(past for history in tree.histories.values() for past in history.values())
    return _balance(tree, tree.root.pk, stored, seconds_to_count)


def _same_as(summary: InstanceSummary, manifest: Manifest | None) -> str | None:
    if manifest is None or manifest.same_as is None:
        return None
    return permitted.manifest_name_for(permitted.team_of(summary), manifest.same_as)


def _balance(tree: InstanceTree, instance_id: int, stored: StoredCounts, seconds_to_count: float | None) -> Balance:
    summary = tree.summaries[instance_id]
    history = tree.histories[instance_id]
    manifest = tree.manifests.get(instance_id)
    pinned = {}
    if manifest and not manifest.same_as_id:
        pinned = {step: manifest.count_in(step) for step in manifest.layouts}
    names = [
        name for name in dict.fromkeys([*summary.step_names, *history]) if name in pinned or _reads(history.get(name))
    ]
    balances = [
        _step_balance(summary, name, history.get(name), pinned.get(name), stored)
        for name in names
        if HISTORY not in summary.purged
    ]
    balances = [_with_table(each, summary, manifest, history, seconds_to_count) for each in balances]
    children = [_balance(tree, past.child, stored, seconds_to_count) for past in history.values() if past.child]
    members = tree.chain(instance_id)
    mends = [each for each in members if each.mends_id == instance_id]
    if manifest and mends:
        mending = Mending(manifest, mends)
        balances = [replace(each, mended=mending.count_mended(each.name)) for each in balances]
    chain = list(map(_link_of, members))
    standing = [link for link in chain if not link.undone]
    return Balance(
        job=summary.job_name,
        instance=instance_id,
        status=summary.status,
        undo=summary.undo_id,
        undone=summary.is_undone,
        balanced=not any(step.gaps for step in balances) and all(child.balanced for child in children),
        manifest=ManifestResult.of(manifest) if manifest else None,
        same_as=_same_as(summary, manifest),
        chain=chain,
        chain_complete=not standing or standing[-1].status == Status.COMPLETED,
        purged=summary.purged,
        steps=balances,
        children=children,
    )


def _link_of(manifest: Manifest) -> ChainLink:
    summary = manifest.instance.summary
    return ChainLink(manifest.manifest_id, manifest.pk, summary.status, summary.is_undone, bool(manifest.mends_id))


def _with_table(
    step: StepBalance,
    summary: InstanceSummary,
    manifest: Manifest | None,
    history: Mapping[str, step_history.StepHistory],
    seconds: float | None,
) -> StepBalance:
    past = history.get(step.name)
    if past is None:
        return step
    writer = writer_of(summary.job_name, step.name)
    if writer is None or not writer.can_preview:
        may_have_written_rows = step.written and not past.last.checkpoint.output
        return replace(step, table_not_counted="the step has no ModelWriter") if may_have_written_rows else step
    try:
        table = count_table(summary, manifest, writer, history, step.name, seconds)
    except NotCounted as reason:
        return replace(step, table_not_counted=str(reason))
    return replace(step, table=table, gaps=[*step.gaps, table.gap] if table.is_gap else step.gaps)


def _reads(past: step_history.StepHistory | None) -> bool:
    return past is not None and past.last.checkpoint.kind.startswith((ChunkStep.stored_name, UndoStep.stored_name))


def _gaps(summary: InstanceSummary, past: step_history.StepHistory, count: int, stored: StoredCounts) -> Iterator[str]:
    """Compares the counters, the checkpoint and the stored records. They are kept apart, so a mistake shows."""
    totals = past.totals
    position = past.last.checkpoint.position
    pending = count - position
    has_completed = past.last.status == Status.COMPLETED

    accounted = totals.written + totals.present + totals.amended + totals.filtered + totals.rejected + pending
    if accounted != count:
        yield f"The input has {count:,} records, but {accounted:,} are accounted for."
    if pending < 0 or (pending and has_completed):
        yield f"The step ended at record {position:,} of {count:,}."
    read_by_partitions = sum(each.totals.read for each in past.partitions.values())
    if past.partitions and read_by_partitions != position:
        yield f"It counted {position:,} records, but its partitions counted {read_by_partitions:,}."
    rejects = stored.rejects(past)
    if rejects != totals.rejected and REJECTS not in summary.purged:
        yield f"It counted {totals.rejected:,} rejects, but {rejects:,} are stored."
    amendments = stored.changes(past)[Amendment.Kind.AMENDED]
    if amendments != totals.amended:
        yield f"It counted {totals.amended:,} amended rows, but {amendments:,} are stored."
    if has_completed and past.last.checkpoint.kind.endswith(WITH_OUTSIDE_CALLS):
        calls = external_calls.count_unrecorded(summary.pk, past.last.step_name)
        if calls:
            yield f"It began {calls:,} calls for records that are no longer in its input, so they are not recorded."


def _step_balance(
    summary: InstanceSummary, name: str, past: step_history.StepHistory | None, pinned: int | None, stored: StoredCounts
) -> StepBalance:
    totals = past.totals if past else Counts()
    position = past.last.checkpoint.position if past else 0
    count = position if pinned is None else pinned
    pending = count - position
    changes = stored.changes(past) if past else Counter()
    gaps = list(_gaps(summary, past, count, stored)) if past else []
    return StepBalance(
        name=name,
        status=past.last.status if past else None,
        count=count,
        written=totals.written,
        present=totals.present,
        amended=totals.amended,
        filtered=totals.filtered,
        rejected=totals.rejected,
        pending=pending,
        removed=changes[Amendment.Kind.REMOVED],
        missing=changes[Amendment.Kind.MISSING],
        released=changes[Amendment.Kind.RELEASED],
        marked=changes[Amendment.Kind.MARKED],
        unmarked=changes[Amendment.Kind.UNMARKED],
        restored=changes[Amendment.Kind.RESTORED],
        gaps=gaps,
    )
