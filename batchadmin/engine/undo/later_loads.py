"""Refuses an undo that a later load builds on, or whose history is gone."""

from collections.abc import Iterator

from django.utils.text import capfirst

from batchadmin.engine.stored_rows.descriptions import EXAMPLES_IN_A_REFUSAL
from batchadmin.engine.stored_rows.other_loads import OtherLoads, Use, describe_later_sync, other_writer_of, run_of
from batchadmin.engine.undo.family import Family, WrittenTable
from batchadmin.engine.undo.reversals import Reversal
from batchadmin.errors import UndoRefused
from batchadmin.repository import loads
from batchadmin.repository.loads import Moment
from batchadmin.repository.models import Amendment, InstanceSummary
from batchadmin.repository.purging import HISTORY
from batchadmin.spill import DiskDict
from batchadmin.text import quoted
from batchadmin.ways_forward import ByHand, Undo, WayForward

Kind = Amendment.Kind


def built_upon(cause: str, later: InstanceSummary, *other_ways: WayForward) -> UndoRefused:
    ways = [Undo(later.pk, wording="undo that first, with {flag}"), *other_ways]
    return UndoRefused(cause, ways, caused_by_instance=later.pk)


def refuse_if_rows_cannot_be_told(table: WrittenTable) -> None:
    """Without a ledger, the provenance is enough for an instance that only inserted rows, if no other job uses it."""
    namesake = table.namesake(table.manifests_without_ledger)
    if namesake:
        raise UndoRefused(
            f"The rows of {table.name_of(namesake)} have the same provenance in {table.rows.table}, so there is no "
            "way to tell which instance wrote each row.",
            [ByHand("give each job a provenance field of its own")],
        )
    for summary in table.summaries:
        if HISTORY not in summary.purged:
            continue
        if summary.kept_facts is None:
            may_have_changed_rows = bool(summary.corrects) or (
                bool(summary.records) and loads.needs_written_keys(table.rows)
            )
        else:
            may_have_changed_rows = summary.kept_facts["changed_rows"]
        if may_have_changed_rows or (summary.records and table.rows.target.provenance is None):
            raise UndoRefused(
                f"The history of {table.name_of(summary)} was purged, so there is no way to tell what it did to "
                f"{table.rows.table}."
            )


def refuse_if_built_upon(family: Family, table: WrittenTable, reversals: DiskDict[Reversal]) -> None:
    rows = table.rows
    others = OtherLoads(rows, family.ids, table.summaries[0].created_at)
    if rows.has_natural_key:
        _refuse_if_released_rows_are_gone(table, reversals)
    user = others.with_rows_in_lists()
    if user:
        raise built_upon(
            f"{capfirst(table.name_of(user))} has since matched rows of {rows.table} as child rows or links of its "
            "own records.",
            user,
        )
    if not others.may_exist:
        return
    with DiskDict[Moment]() as touched, DiskDict[Moment]() as restored:
        for page in reversals.pages():
            touched.update({key: each.moment for key, each in page.items()})
            restored.update({key: each.moment for key, each in page.items() if each.before is not None})

        changes = others.changing(touched, table.manifests_without_ledger, Amendment.CHANGING_A_ROW)
        _refuse_first(table, changes, "has since changed or removed")
        if not rows.has_natural_key:
            return
        purged = others.with_purged_updates() if table.manifests_without_ledger else None
        if touched:
            _refuse_first(
                table, others.bringing(touched), "also brought", ByHand("correct it so that it no longer has them")
            )
            purged = purged or others.with_purged_keys()
        if purged:
            raise UndoRefused(
                f"The history of {table.name_of(purged)} was purged, so there is no way to tell whether it brought "
                "the same rows."
            )
        if restored:
            _refuse_first(table, others.changing(restored, [], [Kind.RELEASED]), "has since withdrawn")
            _refuse_if_synced_since(table, others)


def refuse_if_lists_are_shared(family: Family, table: WrittenTable) -> None:
    """The history of a list's own table does not say which record a row of it belongs to."""
    for related in table.rows.lists:
        other = other_writer_of(related, table.summaries[0].created_at)
        if other is None:
            continue
        name = capfirst(table.name_of(other))
        cause = f"{name} has also loaded rows straight into {related.table}, beside the {related.name}."
        if other.pk in family.ids:
            raise UndoRefused(cause, [ByHand("take their work back in your own code, or undo each child alone")])
        raise built_upon(cause, other)


def _refuse_first(table: WrittenTable, uses: Iterator[Use], what_it_did: str, *other_ways: WayForward) -> None:
    use = next(uses, None)
    if use:
        examples = ", ".join(map(quoted, use.keys[:EXAMPLES_IN_A_REFUSAL]))
        cause = f"{capfirst(table.name_of(use.summary))} {what_it_did} some of the same rows, such as {examples}."
        raise built_upon(cause, use.summary, *other_ways)


def _refuse_if_synced_since(table: WrittenTable, others: OtherLoads) -> None:
    """A later sync that lacks a row would have taken it away too, if it had been there."""
    took_rows = [load for load in table.loads if load.changes().filter(kind__in=[Kind.REMOVED, Kind.MARKED]).exists()]
    summaries = {summary.pk: summary for summary in table.summaries}
    for load in took_rows:
        assert load.step
        sync = load.step.chunk_writer.sync
        scope = sync.rows(run_of(summaries[load.instance_id], load.step.name, for_undo=True)) if sync else None
        for summary, later in others.syncing(scope, for_undo=True):
            came_after = later.came_after(load.began) if later else summary.updated_at.timestamp() >= load.began.at
            if came_after:
                raise built_upon(f"{describe_later_sync(summary, table.name_of(summary))}.", summary)


def _refuse_if_released_rows_are_gone(table: WrittenTable, reversals: DiskDict[Reversal]) -> None:
    """The manifests that it corrects would bring them again, unless the same undo takes those rows back."""
    for load in table.loads:
        for page in loads.in_order(load.changes().filter(kind=Kind.RELEASED)):
            found = table.rows.find(change.key for change in page)
            own = reversals.among(change.key for change in page)
            for change in page:
                if change.key not in found and change.key not in own:
                    raise UndoRefused(
                        f"The correction withdrew row {quoted(change.key)}, which has since been removed, so the "
                        "manifest that it corrects would not be whole."
                    )
