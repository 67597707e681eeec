"""Refuses an undo that a later load builds on, or whose history is gone."""

from django.utils.text import capfirst

from batchadmin.engine.stored_rows.descriptions import EXAMPLES_IN_A_REFUSAL, name_of
from batchadmin.engine.stored_rows.other_loads import OtherLoads, Use, run_of
from batchadmin.engine.undo.family import Family, WrittenTable
from batchadmin.engine.undo.reversals import Reversal
from batchadmin.errors import UndoRefused
from batchadmin.repository import loads
from batchadmin.repository.loads import Moment
from batchadmin.repository.models import Amendment, InstanceSummary
from batchadmin.repository.purging import HISTORY
from batchadmin.spill import DiskDict
from batchadmin.text import quoted
from batchadmin.ways_forward import Undo

Kind = Amendment.Kind


def built_upon(cause: str, later: InstanceSummary) -> UndoRefused:
    return UndoRefused(cause, [Undo(later.pk, wording="undo that first, with {flag}")], caused_by_instance=later.pk)


def refuse_if_history_is_gone(table: WrittenTable) -> None:
    """The provenance is enough for an instance that only inserted rows."""
    for summary in table.summaries:
        if HISTORY not in summary.purged or not (summary.records or summary.corrects):
            continue
        if summary.kept_facts is None:
            may_have_changed_rows = bool(summary.corrects) or loads.needs_written_keys(table.rows)
        else:
            may_have_changed_rows = summary.kept_facts["changed_rows"]
        if may_have_changed_rows or table.rows.target.provenance is None:
            raise UndoRefused(
                f"The history of {name_of(summary)} was purged, so nothing tells what it did to {table.rows.table}."
            )


def refuse_if_built_upon(family: Family, table: WrittenTable, reversals: DiskDict[Reversal]) -> None:
    rows = table.rows
    others = OtherLoads(rows, family.ids, table.summaries[0].created_at)
    marks = [mark for manifest_id in table.manifest_ids for mark in rows.marks_in_history(manifest_id)]
    with DiskDict[Moment]() as touched, DiskDict[Moment]() as restored:
        for page in reversals.pages():
            touched.update({key: each.moment for key, each in page.items()})
            restored.update({key: each.moment for key, each in page.items() if not each.is_inserted})

        for use in others.changing(touched, marks, [Kind.AMENDED, Kind.REMOVED, Kind.MARKED, Kind.UNMARKED]):
            raise _relied_on(use, "has since changed or removed")
        if not rows.has_natural_key:
            return
        _refuse_if_released_rows_are_gone(table)
        if not touched:
            return
        for use in others.bringing(touched):
            raise _relied_on(use, "also brought")
        for use in others.changing(restored, [], [Kind.RELEASED]):
            raise _relied_on(use, "has since withdrawn")
        purged = others.with_purged_keys()
        if purged:
            raise UndoRefused(
                f"The history of {name_of(purged)} was purged, so nothing tells whether it brought the same rows."
            )
        if restored:
            _refuse_if_synced_since(table, others)


def _relied_on(use: Use, what_it_did: str) -> UndoRefused:
    examples = ", ".join(map(quoted, use.keys[:EXAMPLES_IN_A_REFUSAL]))
    later = capfirst(name_of(use.summary))
    return built_upon(f"{later} {what_it_did} some of the same rows, such as {examples}.", use.summary)


def _refuse_if_synced_since(table: WrittenTable, others: OtherLoads) -> None:
    """A later sync that lacks a row would have taken it away too, if it had been there."""
    took_rows = [load for load in table.loads if load.changes().filter(kind__in=[Kind.REMOVED, Kind.MARKED]).exists()]
    summaries = {summary.pk: summary for summary in table.summaries}
    for load in took_rows:
        assert load.step
        sync = load.step.chunk_writer.sync
        scope = sync.rows(run_of(summaries[load.instance_id], load.step.name)) if sync else None
        for summary, later in others.syncing(scope):
            if later.came_after(load.began):
                raise built_upon(f"The same rows have since been synced by {name_of(summary)}.", summary)


def _refuse_if_released_rows_are_gone(table: WrittenTable) -> None:
    """The manifests that it corrects would bring them again."""
    for load in table.loads:
        for page in loads.in_order(load.changes().filter(kind=Kind.RELEASED)):
            found = table.rows.find(change.key for change in page)
            for change in page:
                if change.key not in found:
                    raise UndoRefused(
                        f"The correction withdrew row {quoted(change.key)}, which has since been removed, so the "
                        "manifest that it corrects would not be whole."
                    )
