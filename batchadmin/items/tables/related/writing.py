"""Makes the changes to records' lists, in bulk or through the models' own code."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from django.db import models, router

from batchadmin import db
from batchadmin.errors import ConstraintViolation, RecordError
from batchadmin.items.tables.batch import attempt, check_deferred, not_stored
from batchadmin.items.tables.bulk_write import bulk_insert
from batchadmin.items.tables.fetch import Row
from batchadmin.items.tables.related.changes import ListChange, by_list, problems_with, unmatched
from batchadmin.items.tables.related.lists import RelatedList
from batchadmin.items.tables.row_saver import RowSaver
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.items.values.model_fields import is_stamped, unique_sets


def depends_on_order(changes: Iterable[ListChange]) -> bool:
    """Whether one record's rows may need what another adds, or a unique value that another gives up."""
    for related, alike in by_list(changes).items():
        rows = [row for change in alike for row in change.added.values()]
        given = {name for row in rows for name, value in row.items() if value is not None}
        if any(field.attname in given for field in related.references_to_own_tables):
            return True
        across_parents = [fields for fields in unique_sets(related.model) if related.foreign_key not in fields]
        gives_unique_values = any(field.attname in given for fields in across_parents for field in fields)
        if gives_unique_values and any(change.removed for change in alike):
            return True
    return False


def move_sequences(changes: Iterable[ListChange]) -> None:
    """Call it once the records are accepted, because a sequence cannot be rolled back."""
    for related, alike in by_list(changes).items():
        id_field = related.model._meta.auto_field
        rows = [row for change in alike for row in change.added.values()]
        ids = [row[id_field.attname] for row in rows if id_field and id_field.attname in row]
        if ids:
            db.move_sequence_past(related.model, max(ids))


def _remove(related: RelatedList, changes: Sequence[ListChange], *, save: bool) -> None:
    primary_keys = [related.primary_key_of(row) for change in changes for row in change.removed]
    if primary_keys:
        TableRows.of_list(related, save).delete_by_primary_key(primary_keys)


def _blamed_on(related: RelatedList, index: int, error: RecordError) -> RecordError:
    blamed = type(error)(f"{related.place_of(index)}: {error}")
    blamed.lacks_parent = error.lacks_parent
    return blamed


# In bulk


def write_in_bulk(changes: Sequence[ListChange]) -> None:
    """The parents are stored. If the table refuses a row, the caller must roll all of the records back."""
    tables = {}
    for related, alike in by_list(changes).items():
        table = db.table_traits(related.model)
        tables[related] = table
        _remove(related, alike, save=False)
        refusal = _insert(related, table, [change.row_at(index) for change in alike for index in change.added])
        if refusal and len(alike) == 1:
            _find_refused_row(table, alike[0])
        if refusal:
            raise refusal
    for related, table in tables.items():
        check_deferred(related.model, table)


def _find_refused_row(table: db.TableTraits, change: ListChange) -> None:
    for index in change.added:
        refusal = _insert(change.related, table, [change.row_at(index)])
        if refusal:
            raise _blamed_on(change.related, index, refusal)


def _insert(related: RelatedList, table: db.TableTraits, rows: Sequence[Row]) -> ConstraintViolation | None:
    alias = router.db_for_write(related.model)

    def insert() -> None:
        for names, group in groupby(rows, key=frozenset):
            alike = list(group)
            columns: dict[str, Sequence[Any]] = {name: [row[name] for row in alike] for name in names}
            if bulk_insert(related.model, columns, len(alike), alias, table=table) < len(alike):
                raise not_stored()

    return attempt(alias, insert)


# Through the models' own code


class ListSaver:
    """Child rows go through `full_clean()` and `save()`, and links through `add()` and `remove()`."""

    def __init__(self, lists: Iterable[RelatedList], *, is_preview: bool) -> None:
        self._is_preview = is_preview
        self._savers = {
            related: RowSaver(related.model, db.table_traits(related.model), is_preview=is_preview) for related in lists
        }

    def as_save_would_make(self, changes: Iterable[ListChange]) -> list[ListChange]:
        """Leaves out the changes that are not needed, because `save()` would turn the given row into the stored one."""
        left = []
        for change in changes:
            related = change.related
            if change.removed and not related.link:
                stamped = [field.attname for field in related.other_fields if is_stamped(field)]
                as_saved = {}
                for index, row in change.added.items():
                    values = self._savers[related].try_inserting(change.row_at(index))
                    as_saved[index] = {name: values[name] for name in row if name not in stamped}
                change.removed, added = unmatched(related, change.removed, as_saved)
                change.added = {index: change.added[index] for index in added}
            if change:
                left.append(change)
        return left

    def save(self, parent: models.Model, changes: Sequence[ListChange]) -> None:
        """Inside the parent's savepoint. A preview writes nothing, and raises only the errors that it can foresee."""
        problems = problems_with(changes)
        if problems:
            raise next(iter(problems.values()))
        for change in changes:
            if not change.related.link:
                self._save_children(parent, change)
            elif not self._is_preview:
                self._save_links(parent, change)
        if not self._is_preview:
            for change in changes:
                self._savers[change.related].check_deferred()

    def _save_children(self, parent: models.Model, change: ListChange) -> None:
        related = change.related
        saver = self._savers[related]
        if not self._is_preview:
            _remove(related, [change], save=True)
        for index, row in change.added.items():
            child = related.model(**row, **{related.foreign_key.name: parent})
            try:
                with saver.blaming(child):
                    if not self._is_preview:
                        saver.insert(child)
                    else:  # its clean() may look at a parent or siblings that a preview has not stored
                        not_given = {field.name for field in child._meta.fields if field.attname not in row}
                        child.clean_fields(exclude=not_given)
            except RecordError as error:
                raise _blamed_on(related, index, error) from error.__cause__

    def _save_links(self, parent: models.Model, change: ListChange) -> None:
        related = change.related
        manager = getattr(parent, related.name)
        if change.removed:
            manager.remove(*(row[related.link.attname] for row in change.removed))
            # remove() leaves the links to rows that the other model's default manager hides.
            _remove(related, [change], save=False)
        if change.added:
            manager.add(*(row[related.link.attname] for row in change.added.values()))
            value = getattr(parent, related.parent_field)
            _, lacking = unmatched(related, related.stored([value]).get(value, []), change.added)
            if lacking:
                raise _blamed_on(related, 0, not_stored())
