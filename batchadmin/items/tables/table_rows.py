"""Finds and changes the rows that a ModelWriter's table holds already."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property
from itertools import compress, groupby, repeat
from operator import itemgetter
from typing import Any

from django.db import models, transaction
from django.db.models import QuerySet
from django.db.models.signals import post_save

from batchadmin import db, plain_json
from batchadmin.errors import BatchError
from batchadmin.items.stored_rows import ManifestRows, StoredRow
from batchadmin.items.tables.bulk_write import stamps_for_now
from batchadmin.items.tables.comparable import RowKeys
from batchadmin.items.tables.fetch import Key, Row, filters_for, rows_for_history, stored_rows
from batchadmin.items.tables.related.lists import RelatedList, is_list_label, list_labelled
from batchadmin.items.tables.target import TargetTable
from batchadmin.items.values.columns import Columns
from batchadmin.items.values.custom_fields import can_be_looked_up, column_value, converts_values
from batchadmin.items.values.model_fields import primary_key_names
from batchadmin.spill import PAGE_SIZE, DiskList, in_pages
from batchadmin.text import quoted


class TableRows(ManifestRows):
    """A row's key is its natural key, or else its primary key. Its values are what the columns hold.

    `lists` are the child rows and links that count as part of a row. Its values have each under its label.
    """

    def __init__(self, target: TargetTable, save: bool | None, lists: Sequence[RelatedList] = ()) -> None:
        self.target = target
        self.lists = lists
        self.model = target.model
        self.save = save
        self.has_natural_key = target.has_natural_key
        self.table: str = target.model._meta.db_table
        self.column = target.provenance.column if target.provenance else None
        self.primary_key = primary_key_names(self.model)
        self._stamps: dict[str, str] = {}
        self._names = [field.attname for field in self.model._meta.concrete_fields]

    @classmethod
    def of_list(cls, related: RelatedList, save: bool | None) -> "TableRows":
        """The rows of a list's own table. Links never go through `save()`, since they have no code of their own."""
        return cls(TargetTable.of(related.model, None, None, ()), False if related.link else save)

    def including(self, names: Iterable[str]) -> "TableRows":
        """With the lists whose labels are among these names, if the model still has them."""
        lists = (list_labelled(self.model, label) for label in sorted(set(filter(is_list_label, names))))
        return TableRows(self.target, self.save, list(filter(None, lists)))

    @cached_property
    def keys(self) -> RowKeys:
        return RowKeys(self.target.key if self.has_natural_key else self.model._meta.pk_fields)

    @cached_property
    def _labels(self) -> RowKeys:
        return RowKeys(self.target.record_key or self.model._meta.pk_fields)

    def canonical(self, keys: Sequence[str]) -> Sequence[str]:
        return self._labels.canonical(keys)

    # Finding

    def all_rows(self) -> QuerySet:
        return self.model._base_manager.using(self.target.database).order_by()

    def stamped_by(self, manifest_ids: Sequence[str]) -> models.Q:
        assert self.target.provenance
        stamps = [self.target.stamp(manifest_id) for manifest_id in manifest_ids]
        return models.Q((f"{self.target.provenance.attname}__in", stamps))

    def is_stamped_by(self, values: Mapping[str, Any], manifest_ids: Sequence[str]) -> bool:
        """`values` are some of a row's, as its columns or the archive hold them."""
        provenance = self.target.provenance
        if provenance is None or provenance.attname not in values:
            return False
        return plain_json.dumps(values[provenance.attname]) in map(self._stamp_as_json, manifest_ids)

    def _stamp_as_json(self, manifest_id: str) -> str:
        assert self.target.provenance
        if manifest_id not in self._stamps:
            stamp = column_value(self.target.provenance, self.target.stamp(manifest_id))
            self._stamps[manifest_id] = plain_json.dumps(stamp)
        return self._stamps[manifest_id]

    def count(self, manifest_ids: Sequence[str]) -> int:
        return self.all_rows().filter(self.stamped_by(manifest_ids)).count()

    def has_rows_without_provenance(self) -> bool:
        """Those that were there before the field was added have its default."""
        provenance = self.target.provenance
        assert provenance
        is_null = models.Q((f"{provenance.attname}__isnull", True))
        return self.all_rows().filter(is_null | models.Q((provenance.attname, provenance.get_default()))).exists()

    def pages(self, manifest_ids: Sequence[str]) -> Iterator[list[StoredRow]]:
        """In the order of the primary key."""
        return self.pages_of(self.all_rows().filter(self.stamped_by(manifest_ids)))

    def pages_of(self, queryset: QuerySet) -> Iterator[list[StoredRow]]:
        return self.pages_chosen(queryset, (), lambda keys, columns: repeat(True))

    def pages_chosen(
        self, queryset: QuerySet, names: Sequence[str], choose: Callable[[list[str], Columns], Iterable[bool]]
    ) -> Iterator[list[StoredRow]]:
        """`choose` gets the keys of some rows and their named values, as the fields give them, and says which it wants.

        One query lists the rows. Paging by key would sort them again for each page, unless an index happened to fit.
        """
        alias = self.target.database
        names = list(dict.fromkeys([*self.primary_key, *self.keys.names, *names]))
        listed = queryset.using(alias).order_by(*self.primary_key).values_list(*names)
        primary_key_of = itemgetter(slice(len(self.primary_key)))
        # PgBouncer keeps a cursor only for the length of a transaction, and on SQLite one would hold up all writers.
        around_cursor = nullcontext() if db.backend(alias).HAS_ONE_WRITER else transaction.atomic(alias)
        with DiskList[Key]() as primary_keys:
            with around_cursor:
                # iterator() would fetch all the keys at once where the project has turned server-side cursors off.
                rows = listed._iterator(use_chunked_fetch=True, chunk_size=PAGE_SIZE)  # type: ignore[attr-defined]
                # A join may repeat a row, and distinct() cannot compare columns of every type.
                distinct_rows = (next(repeats) for _, repeats in groupby(rows, primary_key_of))
                for page in in_pages(distinct_rows):
                    columns = dict(zip(names, zip(*page, strict=True), strict=True))
                    chosen = compress(page, choose(self.keys.of_columns(columns), columns))
                    primary_keys.extend(list(map(primary_key_of, chosen)))
            for page in in_pages(primary_keys):
                yield self.with_primary_keys(page)

    def with_primary_keys(self, primary_keys: Sequence[Key]) -> list[StoredRow]:
        found = rows_for_history(self.model, self.primary_key, primary_keys, self._names)
        present = [each for each in primary_keys if each in found]
        rows = [found[each] for each in present]
        for_keys = rows
        if self.keys.are_converted or self._labels.are_converted:
            for_keys = self.field_values(present, [*self.keys.names, *self._labels.names])
        keys = self.keys.of_rows(for_keys)
        labels = keys if self.has_natural_key else self._labels.of_rows(for_keys)
        stored = list(map(StoredRow, keys, rows, present, labels))
        for related in self.lists:
            parents = self.parent_values(related, stored)
            by_parent = related.for_history(parents)
            for row, parent in zip(rows, parents, strict=True):
                row[related.label] = by_parent.get(parent, [])
        return stored

    def parent_values(self, related: RelatedList, rows: Sequence[StoredRow]) -> list[Any]:
        """For each row, the value by which the rows of that list refer to it."""
        return [values[related.parent_field] for values in self.as_fields_give(rows, [related.parent_field])]

    def parents_of(self, related: RelatedList, primary_keys: Sequence[Key]) -> dict[Key, Key]:
        """For these rows of a list's table, the primary keys of the rows that they belong to."""
        name = related.foreign_key.attname
        listed = stored_rows(related.model, primary_key_names(related.model), primary_keys, [name])
        values = {key: (row[name],) for key, row in listed.items()}
        parents = stored_rows(self.model, [related.parent_field], values.values(), self.primary_key)
        return {
            key: tuple(parents[value][each] for each in self.primary_key)
            for key, value in values.items()
            if value in parents
        }

    def listed_keys(self, related: RelatedList, rows: Sequence[StoredRow]) -> dict[Key, StoredRow]:
        """The primary keys of the rows in that list of these rows, each with the row that it belongs to."""
        owners = dict(zip(self.parent_values(related, rows), rows, strict=True))
        by_parent = related.stored(owners)
        return {related.primary_key_of(row): owners[parent] for parent, listed in by_parent.items() for row in listed}

    def field_values(self, primary_keys: Sequence[Key], names: Sequence[str]) -> list[Row]:
        """The named values of these rows, as the model's fields give them, in the same order."""
        found = stored_rows(self.model, self.primary_key, primary_keys, names)
        return [found[each] for each in primary_keys]

    def instances(self, primary_keys: Sequence[Key]) -> Iterator[models.Model]:
        for condition in filters_for(self.model, self.primary_key, list(primary_keys)):
            yield from self.all_rows().filter(condition)

    def as_fields_give(self, rows: Sequence[StoredRow], names: Sequence[str]) -> Sequence[Mapping[str, Any]]:
        if any(converts_values(field) for field in self.model._meta.concrete_fields if field.attname in names):
            return self.field_values([row.primary_key for row in rows], names)
        return [row.values for row in rows]

    def primary_keys_of(self, keys: Iterable[str], *, lock: bool = False) -> list[Key]:
        """The primary keys of the rows that have these keys."""
        return list(self.primary_keys_by_key(keys, lock=lock).values())

    def primary_keys_by_key(self, keys: Iterable[str], *, lock: bool = False) -> dict[str, Key]:
        """The same, by each row's key. A key is written as `RowKeys` writes it: 1.5, and not 1.50."""
        sought = [values for values in map(self.keys.values_of, keys) if values is not None]
        found = list(stored_rows(self.model, self.keys.names, sought, self.primary_key, lock=lock).values())
        primary_keys = [tuple(row[name] for name in self.primary_key) for row in found]
        return dict(zip(self.keys.of_rows(found), primary_keys, strict=True))

    def find(self, keys: Iterable[str], *, lock: bool = False) -> dict[str, StoredRow]:
        return {row.key: row for row in self.with_primary_keys(self.primary_keys_of(keys, lock=lock))}

    # Changing

    def lock_to_remove(self, keys: Sequence[str]) -> list[StoredRow]:
        """From here on, no other transaction can come to refer to these rows through a constraint."""
        primary_keys = self.primary_keys_of(keys)
        self.lock(primary_keys)
        for related in self.lists:
            parents = stored_rows(self.model, self.primary_key, primary_keys, [related.parent_field])
            related.stored((row[related.parent_field] for row in parents.values()), lock=True)
        return self.with_primary_keys(primary_keys)

    def lock(self, primary_keys: list[Key]) -> None:
        for condition in filters_for(self.model, self.primary_key, primary_keys):
            list(self.all_rows().filter(condition).select_for_update().values_list(*self.primary_key))

    def delete(self, rows: Sequence[StoredRow]) -> None:
        """Deletes the rows and their lists.

        Nothing else may refer to them, or a cascade would delete unarchived rows.
        """
        for related in self.lists:
            TableRows.of_list(related, self.save).delete_by_primary_key(list(self.listed_keys(related, rows)))
        primary_keys = [row.primary_key for row in rows]
        if self.save:
            for instance in self.instances(primary_keys):
                instance.delete(using=self.target.database)
        else:
            for condition in filters_for(self.model, self.primary_key, primary_keys):
                self.all_rows().filter(condition)._raw_delete(self.target.database)
        left = stored_rows(self.model, self.primary_key, primary_keys)
        for row in rows:
            if row.primary_key in left:
                raise BatchError(
                    f"Row {quoted(row.label)} of {self.table} could not be removed: a trigger, a policy or the "
                    "model's delete() kept it."
                )

    def delete_by_primary_key(self, primary_keys: Sequence[Key]) -> None:
        self.delete(self.with_primary_keys(primary_keys))

    def set_values(self, rows: Sequence[StoredRow], values: Mapping[str, Any]) -> None:
        """Gives the same values to all these rows. They are values as a model instance has them."""
        primary_keys = [row.primary_key for row in rows]
        if not self.save:
            for condition in filters_for(self.model, self.primary_key, primary_keys):
                self.all_rows().filter(condition).update(**{**stamps_for_now(self.model), **values})
            return
        for instance in self.instances(primary_keys):
            for name, value in values.items():
                setattr(instance, name, value)
            instance.save(using=self.target.database)

    def announce_restored(self, primary_keys: Sequence[Key], *, created: bool) -> None:
        """Sends post_save with raw=True, as loading a fixture does, for rows whose archived values were put back."""
        if not self.save:
            return
        details = {"created": created, "raw": True, "using": self.target.database, "update_fields": None}
        for instance in self.instances(primary_keys):
            post_save.send(self.model, instance=instance, **details)

    # For reports

    @property
    def definition(self) -> Mapping[str, str]:
        return {"table": self.table, "provenance": self.column or ""}

    def why_not_countable(self) -> str | None:
        assert self.target.provenance
        if not can_be_looked_up(self.target.provenance):
            return "its provenance cannot be searched for"
        if db.table_traits(self.model).has_row_security:
            return "row-level security may hide some of its rows"
        return None

    def stamps_in_history(self, manifest_id: str) -> list[str]:
        provenance = self.target.provenance
        if provenance is None:
            return []
        member = f"{plain_json.dumps(provenance.attname)}:{self._stamp_as_json(manifest_id)}"
        return [member + ",", member + "}"]  # so that 1 is not found in 12
