"""The part of an undo that concerns the child rows and links of the rows that it takes back."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

from batchadmin.engine.stored_rows.other_loads import recorded_names
from batchadmin.engine.undo.table_undo import TableUndo
from batchadmin.errors import BatchError
from batchadmin.items.stored_rows import StoredRow
from batchadmin.items.tables import restoring
from batchadmin.items.tables.fetch import Key, Row
from batchadmin.items.tables.references import References
from batchadmin.items.tables.related import archived
from batchadmin.items.tables.related.lists import RelatedList, is_list_label
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.repository.purging import HISTORY

# A row with old values, and the stored row that is to get them. That is None if it has been removed.
Restored = tuple[StoredRow | None, Row]


def labels_of_lists(undo: TableUndo, names_in_input: Callable[[], Collection[str]]) -> set[str]:
    """The labels of the lists that the instances stored or removed.

    Any other list is someone else's, and keeps its row from being removed.
    """
    table = undo.table
    names = recorded_names(table.loads)
    for summary, step in table.steps:
        rows = step.chunk_writer.table_rows
        if HISTORY in summary.purged and rows and rows.target.children:
            names.add(rows.target.children.label)
        if HISTORY in summary.purged and table.rows.model._meta.many_to_many:
            names.update(names_in_input())
    if table.has_changes:
        for page in undo.reversals.pages():
            names.update(name for reversal in page.values() for name in reversal.before or ())
    return set(filter(is_list_label, names))


def list_differences(related: RelatedList, restored: Sequence[Restored]) -> Iterator[tuple[int, list[Key], list[Row]]]:
    """For each row that has that list: its position, the primary keys to delete from the list, and the rows to add."""
    for position, (row, values) in enumerate(restored):
        if related.label in values:
            stored = row.values[related.label] if row else []
            surplus, lacking = archived.differences(related, stored, values[related.label])
            yield position, [_primary_key(related, each) for each in surplus], lacking


def _primary_key(related: RelatedList, row: Mapping[str, object]) -> Key:
    return tuple(restoring.model_value(field, row[field.attname]) for field in related.model._meta.pk_fields)


def referred_to(related: RelatedList, restored: Sequence[Restored]) -> dict[int, str]:
    """By position, why rows of that list cannot be deleted."""
    positions = {key: position for position, keys, _ in list_differences(related, restored) for key in keys}
    if not positions:
        return {}
    references = References(related.model).to(list(positions))
    return {
        positions[reference.row]: f"a row of {reference.table} refers to one of its {related.name}"
        for reference in references
    }


def giving_way(undo: TableUndo, related: RelatedList, *, is_in_order: bool) -> Callable[[Sequence[Key]], set[Key]]:
    """A function that picks the rows of that list whose parents will go, or will get their old list back."""
    return partial(_with_parents_among, undo.rows, related, undo.losing_any_of([related.label] if is_in_order else ()))


def _with_parents_among(
    rows: TableRows, related: RelatedList, pick: Callable[[Sequence[Key]], set[Key]], primary_keys: Sequence[Key]
) -> set[Key]:
    parents = rows.parents_of(related, primary_keys)
    picked = pick(list(set(parents.values())))
    return {key for key, parent in parents.items() if parent in picked}


def restore_lists(rows: TableRows, restored: Sequence[Restored]) -> None:
    """In a transaction in which their parents are stored."""
    for related in rows.lists:
        listed = TableRows.of_list(related, rows.save)
        found = list(list_differences(related, restored))
        surplus = [key for _, keys, _ in found for key in keys]
        listed.lock(surplus)
        problems = referred_to(related, restored)
        if problems:
            problem = next(iter(problems.values()))
            raise BatchError(
                f"A row of {rows.table} cannot be restored: {problem}; remove that reference, then restart."
            )
        listed.delete_by_primary_key(surplus)
        lacking = [row for _, _, to_insert in found for row in to_insert]
        restoring.insert_rows(related.model, lacking)
        listed.announce_restored([_primary_key(related, row) for row in lacking], created=True)
