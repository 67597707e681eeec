"""Finds the rows that a whole-file sync lacks, and those that it has again."""

import json
import math

from django.db import transaction
from django.db.models import QuerySet

from batchadmin import db, plain_json
from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.engine.corrections.comparison import Comparison
from batchadmin.engine.corrections.lacking_rows import LackingRows
from batchadmin.engine.corrections.new_parents import keys_that_may_be_accepted
from batchadmin.engine.request import KEEP
from batchadmin.engine.steps.run import Run
from batchadmin.engine.stored_rows.descriptions import describe_values, some_of
from batchadmin.engine.stored_rows.other_loads import OtherLoads, describe_later_sync
from batchadmin.errors import InvalidJobDefinition, SyncRefused
from batchadmin.items.keys import key_text
from batchadmin.items.stored_rows import StoredRow
from batchadmin.items.sync import MAX_MISSING, Sync
from batchadmin.items.tables import restoring
from batchadmin.items.tables.fetch import any_of
from batchadmin.items.tables.marking import Marking
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.repository import instances, ledger, loads, order, relatives, sync_marks
from batchadmin.repository.models import Amendment, SyncMark
from batchadmin.repository.permitted import name_for
from batchadmin.text import quoted
from batchadmin.ways_forward import ByHand, GiveOption, Undo


def compare(comparison: Comparison, sync: Sync) -> None:
    table = comparison.table
    assert table
    given = sync.rows(comparison.run)
    table.target.require_own_rows(given)
    # No record can stand for a row without a key.
    with_key = {f"{name}__isnull": False for name in table.keys.names}
    # It is not made a subquery, which PostgreSQL runs for each row if it believes that the table is still empty.
    scope = given.using(table.target.database).order_by().filter(**with_key)
    marking = Marking(table.target, sync.mark)
    for name in marking.names:
        if name in comparison.scan.names and name not in [field.attname for field in table.target.update]:
            raise InvalidJobDefinition(
                f"The records of step {comparison.step.name} give {name}, which its sync marks, so a row that comes "
                f"back would be a conflict; add {name} to the writer's update=, or leave it out of the reader's fields."
            )
    _find_lacking_rows(comparison, sync, scope, marking)
    _find_returning_rows(comparison, table, scope, marking)
    _refuse_returning_to_new_parents(comparison, table, marking)
    if sync.delete:
        _refuse_adding_deleted_rows(comparison, table)


def _find_lacking_rows(comparison: Comparison, sync: Sync, scope: QuerySet, marking: Marking) -> None:
    walk = LackingRows(comparison, marking if sync.mark else None, adds_to_totals=True)
    answered = 0  # a correction removes those anyway
    lacking = 0
    for page in walk.among(scope):
        going = comparison.to_remove.among(row.key for row in page)
        answered += len(going)
        rows = [row for row in page if row.key not in going]
        if comparison.run.state.missing != KEEP:
            lacking += len(rows)
            _mark_or_remove(comparison, sync, rows)
    standing = walk.standing - answered
    if lacking and lacking / standing > sync.limit(comparison.run):
        _refuse_short_input(comparison, sync, lacking, standing)


def _mark_or_remove(comparison: Comparison, sync: Sync, rows: list[StoredRow]) -> None:
    if sync.delete:
        comparison.remove(rows)
    else:
        comparison.to_mark.extend([row.key for row in rows])
        comparison.note("marked", rows, changes_table=True)


def _refuse_short_input(comparison: Comparison, sync: Sync, lacking: int, standing: int) -> None:
    examples = some_of(comparison.effect.examples["removed" if sync.delete else "marked"], lacking)
    percent = math.ceil(100 * lacking / standing)  # rounded up, so that it is enough as a limit
    raise_it = GiveOption(
        MAX_MISSING, f"{percent / 100:g}", condition="if they really were withdrawn", wording="{condition}, add {flag}"
    )
    comparison.obstacles.append(
        SyncRefused(
            f"The input lacks {lacking:,} of the {standing:,} rows that it syncs, which is more than the "
            f"{100 * sync.limit(comparison.run):g}% that it may lack: {examples}.",
            [ByHand("check that it is whole"), raise_it],
        )
    )


def _find_returning_rows(comparison: Comparison, table: TableRows, scope: QuerySet, marking: Marking) -> None:
    """Another sync's mark stays: one of other fields, or on a row that is not among this one's."""
    for marks in sync_marks.pages(table.table):
        given = comparison.scan.accepted.among(mark.key for mark in marks)
        ours = [mark for mark in marks if mark.key in given and _shares_a_field(mark, marking)]
        marked = still_marked(table, ours)
        elsewhere = _outside(scope, table, marked)
        comparison.to_unmark.extend([mark for mark in ours if mark.key not in elsewhere])
        for mark, row in marked:
            if row.key not in elsewhere:
                before = json.loads(mark.before)
                example = f"{quoted(row.key)} ({describe_values(json.loads(mark.after), before)})"
                comparison.effect.add("unmarked", row.key, example, after={**row.values, **before})


def _refuse_returning_to_new_parents(comparison: Comparison, table: TableRows, marking: Marking) -> None:
    """Marks are taken off before any record is loaded, and only for records that are known to be good."""
    if not marking.names:
        return
    for keys in keys_that_may_be_accepted(comparison):
        sought = set(keys)
        for marks in sync_marks.pages(table.table):
            ours = [mark for mark in marks if mark.key in sought and _shares_a_field(mark, marking)]
            for _, row in still_marked(table, ours):
                comparison.refuse(
                    f"The marked row {quoted(row.key)} is back in the input, but refers to a row that is not stored "
                    "yet, so there is no way to tell whether to take its mark off.",
                    [ByHand("add the row that it refers to first")],
                )
                return


def _shares_a_field(mark: SyncMark, marking: Marking) -> bool:
    return any(name in marking.names for name in json.loads(mark.after))


def _outside(scope: QuerySet, table: TableRows, marked: list[tuple[SyncMark, StoredRow]]) -> set[str]:
    """The keys of the rows that would not be in the queryset even without their marks, which it may filter by."""

    def not_in_scope(pairs: list[tuple[SyncMark, StoredRow]]) -> list[tuple[SyncMark, StoredRow]]:
        if not pairs:
            return []
        chosen = scope.filter(any_of(table.model, table.primary_key, [row.primary_key for _, row in pairs]))
        inside = set(chosen.values_list(*table.primary_key))
        return [(mark, row) for mark, row in pairs if row.primary_key not in inside]

    doubtful = not_in_scope(marked)
    if not doubtful:
        return set()
    with db.long_transaction():
        unmarked = [
            (row.primary_key, restoring.decoded(table.model, json.loads(mark.before))) for mark, row in doubtful
        ]
        restoring.update_rows(table.model, unmarked)
        outside = {row.key for _, row in not_in_scope(doubtful)}
        transaction.set_rollback(True)
    return outside


def _refuse_adding_deleted_rows(comparison: Comparison, table: TableRows) -> None:
    """They would come back without their primary keys, and without the fields that the input does not give."""
    for load in loads.of_instances(table.table, [summary.pk for summary in comparison.ancestors]):
        for page in loads.in_order(load.changes().filter(kind=Amendment.Kind.REMOVED).only("key")):
            for key, first in comparison.scan.accepted.among(change.key for change in page).items():
                if first.outcome == ledger.WRITTEN:
                    last = comparison.ancestors[-1]
                    comparison.refuse(
                        f"Row {quoted(key)} was deleted by the sync that is being corrected, and would come back "
                        "as a new row.",
                        [Undo(last.pk, wording="restore it with {flag}, and launch again")],
                    )
                    return


def still_marked(table: TableRows, marks: list[SyncMark], *, lock: bool = False) -> list[tuple[SyncMark, StoredRow]]:
    """What a person has since put in a mark's place stays."""
    rows = table.find([mark.key for mark in marks], lock=lock)
    return [(mark, rows[mark.key]) for mark in marks if mark.key in rows and _is_on(rows[mark.key], mark)]


def _is_on(row: StoredRow, mark: SyncMark) -> bool:
    names = json.loads(mark.after).keys()
    if key_text(row.primary_key) != mark.primary_key or not names <= row.values.keys():
        return False
    return plain_json.dumps({name: row.values[name] for name in names}) == mark.after


def refuse_if_overtaken(step: ChunkStep, run: Run) -> None:
    """An older input would take away what a newer one has brought."""
    sync = step.chunk_writer.sync
    table = step.chunk_writer.table_rows
    newest = run.instance_id or run.state.replaces
    if not (sync and table and newest):
        return
    chain = relatives.lineage(newest)
    original = instances.get(chain[-1])
    for summary, _ in OtherLoads(table, chain, original.created_at).syncing(sync.rows(run)):
        if order.came_after(summary, original):
            raise SyncRefused(
                f"{describe_later_sync(summary, name_for(run.state.team, summary))}. Older input must not "
                "overwrite them.",
                [ByHand("correct or undo that instance instead")],
            )
