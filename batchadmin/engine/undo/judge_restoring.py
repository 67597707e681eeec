"""Judges the changed and removed rows that an undo would put back."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

from django.db import models

from batchadmin import plain_json
from batchadmin.engine.undo import related_rows
from batchadmin.engine.undo.edits import Differing
from batchadmin.engine.undo.old_values import is_back, row_to_put_back, values_to_restore
from batchadmin.engine.undo.related_rows import Restored
from batchadmin.engine.undo.reversals import Reversal
from batchadmin.engine.undo.table_undo import TableUndo
from batchadmin.errors import UndoRefused
from batchadmin.items.stored_rows import StoredRow
from batchadmin.items.tables.fetch import Key, Row
from batchadmin.items.tables.foresight import Foresight, missing_parents
from batchadmin.items.tables.related.lists import RelatedList, without_lists
from batchadmin.spill import DiskDict
from batchadmin.text import quoted
from batchadmin.ways_forward import ByHand

Orphan = tuple[str, str]  # a row's label, and the name of its foreign key
Write = tuple[Key | None, Row]  # the primary key and old values of a changed row, or None and a whole removed one


def judge_restoring(undo: TableUndo, so_far: Sequence[TableUndo], raise_if_stopping: Callable[[], None]) -> Differing:
    """Returns the rows that were edited since. `so_far` are the tables that are taken back up to and with this one."""
    edited = Differing()
    if not undo.table.has_changes:
        return edited
    unique_names = undo.rows.target.unique_names
    giving_way = undo.losing_any_of(unique_names if _is_in_order(undo, unique_names) else ())
    with (
        Foresight(undo.rows.model, giving_way, rehearses=True, is_archived=True) as foresight,
        DiskDict[Orphan]() as orphans,  # by the parent that each needs
        ExitStack() as stack,
    ):
        of_lists = {related: stack.enter_context(_foresight_of(undo, related)) for related in undo.rows.lists}
        for page in undo.reversals.pages():
            reversals = {key: each for key, each in page.items() if each.before is not None}
            stored = undo.rows.find(key for key, each in reversals.items() if not each.inserted)
            undo.effect.add_standing([row.values for row in stored.values()])
            writes = {}
            for key, reversal in reversals.items():
                write = _plan_write(undo, reversal, stored.get(key), edited)
                if write:
                    writes[key] = write
            if writes:
                labels = [reversals[key].label for key in writes]
                own_writes = [(primary_key, without_lists(row)) for primary_key, row in writes.values()]
                _refuse_first(undo, labels, foresight.problems(own_writes))
                orphans.update(_orphans(undo, labels, [row for _, row in own_writes]))
                restored = [(stored.get(key), row) for key, (_, row) in writes.items()]
                for related, of_list in of_lists.items():
                    orphans.update(_judge_list(undo, related, of_list, labels, restored))
            raise_if_stopping()
        _refuse_orphans(undo, so_far, orphans)
    return edited


def _foresight_of(undo: TableUndo, related: RelatedList) -> Foresight:
    is_in_order = related.link is not None or _is_in_order(undo, {related.label})
    giving_way = related_rows.giving_way(undo, related, is_in_order=is_in_order)
    return Foresight(related.model, giving_way, rehearses=True, is_archived=True)


def _judge_list(
    undo: TableUndo, related: RelatedList, foresight: Foresight, labels: Sequence[str], restored: Sequence[Restored]
) -> Mapping[str, Orphan]:
    """Returns the rows that lack something that they refer to, other than their parent."""
    _refuse_first(undo, labels, related_rows.referred_to(related, restored))
    to_insert = [
        (labels[position], row)
        for position, _, lacking in related_rows.list_differences(related, restored)
        for row in lacking
    ]
    problems = foresight.problems([(None, row) for _, row in to_insert])
    in_list = {position: f"in its {related.name}, {problem}" for position, problem in problems.items()}
    _refuse_first(undo, [label for label, _ in to_insert], in_list)
    return {
        _parent_named(foreign_key.target_field, value): (to_insert[position][0], f"list of {related.name}")
        for position, foreign_key, value in missing_parents(related.model, [row for _, row in to_insert])
        if foreign_key != related.foreign_key
    }


def _refuse_first(undo: TableUndo, labels: Sequence[str], problems: Mapping[int, str]) -> None:
    if problems:
        position = min(problems)
        raise _not_restorable(undo, labels[position], problems[position])


def _is_in_order(undo: TableUndo, unique_names: set[str]) -> bool:
    """A unique value can pass back from row to row only in order, which a row that changed twice no longer has."""
    return not any(
        each.changes > 1 and not unique_names.isdisjoint(each.changed_names)
        for page in undo.reversals.pages()
        for each in page.values()
    )


def _plan_write(undo: TableUndo, reversal: Reversal, row: StoredRow | None, edited: Differing) -> Write | None:
    effect = undo.effect
    label = quoted(reversal.label)
    if reversal.is_removed and row is None:
        values = row_to_put_back(undo.rows, reversal)
        effect.add("restored", reversal.label, effect.example_of("restored", reversal.label, values), after=values)
        return None, values
    if row is None:  # someone has deleted it, and that stands
        return None
    if reversal.is_removed:
        if not is_back(undo.rows, reversal, row):
            edited.add([f"{label} (stored again)"])
        return None
    values, names = values_to_restore(undo.rows, reversal, row)
    if names:
        edited.add([f"{label} ({', '.join(names)})"])
    if not values:
        return None
    before = {name: row.values[name] for name in values}
    example = f"{label} ({effect.describe(before, values)})" if effect.wants_example("restored") else None
    effect.add("restored", reversal.label, example, before=before, after=values)
    return row.primary_key, values


def _parent_named(field: models.Field, value: object) -> str:
    return plain_json.dumps([field.model._meta.db_table, field.attname, value])


def _orphans(undo: TableUndo, labels: Sequence[str], rows: Sequence[Row]) -> Mapping[str, Orphan]:
    return {
        _parent_named(foreign_key.target_field, value): (labels[position], foreign_key.name)
        for position, foreign_key, value in missing_parents(undo.rows.model, rows)
    }


def _refuse_orphans(undo: TableUndo, so_far: Sequence[TableUndo], orphans: DiskDict[Orphan]) -> None:
    """Refuses rows whose parents are gone, unless the same undo puts those parents back."""
    if not orphans:
        return
    of_lists = [field for related in undo.rows.lists for field in related.other_foreign_keys]
    targets = {field.target_field for field in [*undo.rows.target.foreign_keys, *of_lists]}
    for parents in so_far:
        own_targets = [field for field in targets if field.model._meta.db_table == parents.rows.table]
        for page in parents.reversals.pages():
            removed = [each.before for each in page.values() if each.is_removed and each.before]
            orphans.discard(_parent_named(field, row.get(field.attname)) for row in removed for field in own_targets)
    first = next(orphans.pages(1), None)
    if first:
        ((label, foreign_key),) = first.values()
        raise _not_restorable(undo, label, f"the row that its {foreign_key} refers to is gone")


def _not_restorable(undo: TableUndo, label: str, problem: str) -> UndoRefused:
    ways = [ByHand("change that first")]
    if len(undo.table.summaries) > 1:
        ways.append(ByHand("undo each child alone, beginning with the last"))
    return UndoRefused(f"Row {quoted(label)} of {undo.rows.table} cannot be restored: {problem.rstrip('.')}.", ways)
