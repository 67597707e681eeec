"""The work of an undo. It judges the rows as they are now, so after an interruption it finds what is left to do."""

from collections.abc import Mapping

from django.db import IntegrityError, transaction

from batchadmin import plain_json
from batchadmin.definition.undo import ACCEPT_UNCHECKED, INSTANCE
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.engine.stored_rows.archiving import Archiver, change_of, removal_of
from batchadmin.engine.stored_rows.removing import Removal
from batchadmin.engine.stored_rows.table_lock import lock_tables
from batchadmin.engine.undo import rules
from batchadmin.engine.undo.family import Family
from batchadmin.engine.undo.judging import UndoJudgement
from batchadmin.engine.undo.old_values import row_to_put_back, values_to_restore
from batchadmin.engine.undo.related_rows import restore_lists
from batchadmin.engine.undo.reversals import Reversal
from batchadmin.engine.undo.table_undo import TableUndo
from batchadmin.errors import UndoRefused
from batchadmin.items.stored_rows import StoredRow
from batchadmin.items.tables import restoring
from batchadmin.items.tables.comparable import digest_of
from batchadmin.items.tables.fetch import Key, Row
from batchadmin.items.tables.related.lists import without_lists
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.repository import instance_state, sync_marks
from batchadmin.repository.models import Amendment
from batchadmin.spill import PAGE_SIZE
from batchadmin.text import quoted
from batchadmin.ways_forward import ByHand

Reversals = Mapping[str, Reversal]


def run_undo(runner: StepRunner) -> None:
    run = runner.run
    family = Family(run.params[INSTANCE])
    lock_tables(runner, [table.rows.table for table in family.tables()], exclusive=True)
    rules.refuse_by_status(family)
    with UndoJudgement(family, raise_if_stopping=runner.raise_if_stopping) as judgement:
        judgement.judge()
        rules.refuse_unless_accepted(
            family.root.pk, judgement.unchecked, is_accepted=bool(run.params[ACCEPT_UNCHECKED])
        )
        for table in judgement.tables:
            _take_back(table, Archiver(runner, table.rows.table), run.params["chunk_size"] or PAGE_SIZE)
    with runner.transaction():
        runner.record(None, last=True)
        for member_id in sorted(family.ids):
            instance_state.mark_undone(instance_state.lock(member_id))


def _take_back(undo: TableUndo, archiver: Archiver, size: int) -> None:
    """Rows go first, so that the unique values of the old ones are free."""
    removal = Removal(undo.rows)
    is_atomic = any(step.atomic for _, step in undo.table.steps)
    with archiver.together(is_wanted=is_atomic or removal.is_all_or_nothing):
        for page in undo.reversals.pages(removal.page_size(size, len(undo.reversals))):
            inserted = {key: each for key, each in page.items() if each.inserted}
            if inserted:
                with archiver.chunk() as archive:
                    archive += _remove(undo.rows, removal, inserted)
        if not undo.table.has_changes:
            return
        for page in undo.reversals.pages(size):
            changed = {key: each for key, each in page.items() if each.is_changed}
            if changed:
                with archiver.chunk() as archive:
                    archive += _change_back(undo.rows, changed)
        for page in undo.reversals.pages(size):
            removed = {key: each for key, each in page.items() if each.is_removed}
            if removed:
                with archiver.chunk() as archive:
                    archive += _put_back(undo.rows, removed)


def _changed_meanwhile(rows: TableRows, label: str) -> UndoRefused:
    return UndoRefused(
        f"Row {quoted(label)} of {rows.table} was edited while the undo was running.",
        [ByHand("change it back, then restart the undo")],
    )


def _remove(rows: TableRows, removal: Removal, reversals: Reversals) -> list[Amendment]:
    removed = removal.remove(list(reversals))
    for row in removed:
        insertion = reversals[row.key].inserted
        if insertion is None or digest_of(row.values) != insertion.digest:
            raise _changed_meanwhile(rows, row.label)
    sync_marks.forget(
        rows.table, [(key, each.mark_change.after) for key, each in reversals.items() if each.mark_change]
    )
    return list(map(removal_of, removed))


def _change_back(rows: TableRows, reversals: Reversals) -> list[Amendment]:
    stored = rows.find(reversals, lock=True)
    changes: dict[Key, Row] = {}
    for key, reversal in reversals.items():
        if key not in stored:
            continue
        values, edited = values_to_restore(rows, reversal, stored[key])
        if edited:
            raise _changed_meanwhile(rows, reversal.label)
        if values:
            changes[stored[key].primary_key] = values
    by_primary_key = {row.primary_key: row for row in stored.values()}
    restore_lists(rows, [(by_primary_key[key], values) for key, values in changes.items()])
    if rows.lists and rows.save:
        _add_fields_changed_by_children(rows, by_primary_key, changes)
    _update(rows, [(key, without_lists(values)) for key, values in changes.items()])
    rows.announce_restored(list(changes), created=False)
    _restore_marks(rows, reversals, stored)

    archive = []
    for row in rows.with_primary_keys(list(changes)):
        if values_to_restore(rows, reversals[row.key], row) != ({}, []):
            raise UndoRefused(
                f"Row {quoted(row.label)} of {rows.table} did not take its old values: a trigger changed them."
            )
        archive.append(change_of(Amendment.Kind.RESTORED, list(changes[row.primary_key]), stored[row.key], row))
    return archive


def _add_fields_changed_by_children(rows: TableRows, before: Mapping[Key, StoredRow], changes: dict[Key, Row]) -> None:
    """A child's delete() may have changed its parent, as one that keeps a total does, and no save() answers that."""
    for row in rows.with_primary_keys(list(changes)):
        old = without_lists(before[row.primary_key].values)
        changed = {name: value for name, value in old.items() if row.values[name] != value}
        changes[row.primary_key] = changed | changes[row.primary_key]


def _update(rows: TableRows, changes: list[tuple[Key, Row]]) -> None:
    """A unique value that passed from one row to the next can go back only in order."""
    try:
        with transaction.atomic():
            restoring.update_rows(rows.model, changes)
    except IntegrityError:
        for change in changes:
            restoring.update_rows(rows.model, [change])


def _restore_marks(rows: TableRows, reversals: Reversals, stored: Mapping[str, StoredRow]) -> None:
    to_forget = []
    to_put_back = []
    for key, reversal in reversals.items():
        change = reversal.mark_change
        if change and change.kind == Amendment.Kind.MARKED:
            to_forget.append((key, change.after))
        elif change and key in stored:
            to_put_back.append((stored[key], change.after, change.before))
    sync_marks.forget(rows.table, to_forget)
    sync_marks.put(rows.table, to_put_back)


def _put_back(rows: TableRows, reversals: Reversals) -> list[Amendment]:
    stored = rows.find(reversals)
    absent = [each for key, each in reversals.items() if key not in stored]
    values = [row_to_put_back(rows, each) for each in absent]
    restoring.insert_rows(rows.model, list(map(without_lists, values)))
    restore_lists(rows, [(None, row) for row in values])
    rows.announce_restored([tuple(row[name] for name in rows.primary_key) for row in values], created=True)
    return [
        Amendment(kind=Amendment.Kind.RESTORED, key=each.label, after=plain_json.dumps(row))
        for each, row in zip(absent, values, strict=True)
    ]
