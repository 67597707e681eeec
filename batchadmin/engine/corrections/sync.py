"""Finds the rows that a whole-file sync lacks, and those that it has again."""

import json
from collections.abc import Mapping
from typing import Any

from batchadmin import plain_json
from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.engine.corrections.comparison import Comparison
from batchadmin.engine.request import KEEP
from batchadmin.engine.steps.run import Run
from batchadmin.engine.stored_rows.descriptions import describe_values, name_of, some_of
from batchadmin.engine.stored_rows.other_loads import OtherLoads
from batchadmin.errors import SyncRefused
from batchadmin.items.stored_rows import StoredRow
from batchadmin.items.sync import MAX_MISSING, Sync
from batchadmin.items.tables.marking import Marking
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.repository import instances, sync_marks
from batchadmin.repository.models import SyncMark
from batchadmin.text import quoted
from batchadmin.ways_forward import ByHand, GiveOption


def find_lacking_rows(comparison: Comparison, sync: Sync) -> None:
    table = comparison.table
    assert table
    scope = sync.rows(comparison.run)
    table.target.require_own_rows(scope)
    marking = Marking(table.target, sync.mark)
    standing = 0
    lacking = 0
    for page in table.pages_of(table.all_rows().filter(pk__in=scope.order_by().values("pk"))):
        if sync.mark:
            values = table.as_fields_give(page, marking.names)
            page = [row for row, given in zip(page, values, strict=True) if not marking.is_on(given)]
        comparison.effect.add_standing([row.values for row in page])
        keys = [row.key for row in page]
        given_keys = comparison.scan.given_among(keys)
        answered = comparison.to_remove.among(key for key in keys if key not in given_keys)
        rows = [row for row in page if row.key not in given_keys and row.key not in answered]
        standing += len(page) - len(answered)
        if not _keeps_rows(comparison):
            lacking += len(rows)
            _mark_or_remove(comparison, sync, rows)
    if lacking and lacking / standing > sync.limit(comparison.run):
        _refuse_short_input(comparison, sync, lacking, standing)


def _keeps_rows(comparison: Comparison) -> bool:
    """For a correction, `keep` is the answer about its own rows, which a sync then still marks."""
    state = comparison.run.state
    sync = comparison.step.chunk_writer.sync
    return state.missing == KEEP and (not comparison.ancestors or bool(sync and sync.delete))


def _mark_or_remove(comparison: Comparison, sync: Sync, rows: list[StoredRow]) -> None:
    if sync.delete:
        comparison.remove(rows)
    else:
        comparison.to_mark.extend([row.key for row in rows])
        comparison.note("marked", rows, changes_table=True)


def _refuse_short_input(comparison: Comparison, sync: Sync, lacking: int, standing: int) -> None:
    examples = some_of(comparison.effect.examples["removed" if sync.delete else "marked"], lacking)
    percent = -(-100 * lacking // standing)  # rounded up, so that it is enough as a limit
    raise_it = GiveOption(
        MAX_MISSING, f"{percent / 100:g}", condition="if they really were withdrawn", wording="{condition}, add {flag}"
    )
    comparison.obstacles.append(
        SyncRefused(
            f"The input lacks {lacking:,} of the {standing:,} rows that it syncs, which is more than "
            f"{MAX_MISSING}={sync.limit(comparison.run):g} allows: {examples}.",
            [ByHand("check that it is whole"), raise_it],
        )
    )


def find_returning_rows(comparison: Comparison) -> None:
    table = comparison.table
    assert table
    for marks in sync_marks.pages(table.table):
        given = comparison.scan.accepted.among(mark.key for mark in marks)
        returning = [mark for mark in marks if mark.key in given]
        comparison.to_unmark.extend(returning)
        for mark, row in still_marked(table, returning):
            before = json.loads(mark.before)
            example = f"{quoted(row.key)} ({describe_values(json.loads(mark.after), before)})"
            comparison.effect.add("unmarked", row.key, example, after={**row.values, **before})


def still_marked(table: TableRows, marks: list[SyncMark], *, lock: bool = False) -> list[tuple[SyncMark, StoredRow]]:
    """What a person has since put in a mark's place stays."""
    rows = table.find([mark.key for mark in marks], lock=lock)
    return [(mark, rows[mark.key]) for mark in marks if mark.key in rows and _holds(rows[mark.key].values, mark.after)]


def _holds(values: Mapping[str, Any], marked: str) -> bool:
    names = json.loads(marked).keys()
    return names <= values.keys() and plain_json.dumps({name: values[name] for name in names}) == marked


def refuse_if_overtaken(step: ChunkStep, run: Run) -> None:
    """An older input would take away what a newer one has brought."""
    sync = step.chunk_writer.sync
    table = step.chunk_writer.table_rows
    newest = run.instance_id or run.state.replaces
    if not (sync and table and newest):
        return
    chain = instances.lineage(newest)
    original = instances.get(chain[-1])
    for summary, _ in OtherLoads(table, chain, original.created_at).syncing(sync.rows(run)):
        if instances.lineage(summary.pk)[-1] > original.pk:
            raise SyncRefused(
                f"The same rows have since been synced by {name_of(summary)}, which older input must not overwrite.",
                [ByHand("correct or undo that instance instead")],
            )
