"""Finds a manifest's rows in a table by their provenance."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from django.db.models import QuerySet

from batchadmin import db, plain_json
from batchadmin.items.keys import key_text, key_texts
from batchadmin.items.protocols import ManifestRows, StoredRow
from batchadmin.items.tables.fetch import Row, conditions, rows_for_history
from batchadmin.items.tables.keyset import KeyedRows
from batchadmin.items.tables.target import TargetTable
from batchadmin.items.values.custom_fields import can_be_looked_up, column_value, column_value_of_stored

_PAGE = 5000


class StampedRows(ManifestRows):
    def __init__(self, table: TargetTable) -> None:
        assert table.provenance
        self._table = table
        self._provenance = table.provenance
        self._fields = [field.attname for field in table.model._meta.concrete_fields]
        self._primary_key = [field.attname for field in table.model._meta.pk_fields]
        self.has_natural_key = table.has_natural_key
        self.table = table.model._meta.db_table
        self.column = table.provenance.column

    @property
    def definition(self) -> Mapping[str, str]:
        return {"table": self._table.model._meta.db_table, "provenance": str(self._provenance.column)}

    def _all_rows(self) -> QuerySet:
        return self._table.model._base_manager.using(self._table.database).order_by()

    def _rows_of(self, manifest_ids: Sequence[str]) -> QuerySet:
        stamps = [self._table.stamp(manifest_id) for manifest_id in manifest_ids]
        return self._all_rows().filter(**{f"{self._provenance.attname}__in": stamps})

    def count(self, manifest_ids: Sequence[str]) -> int:
        return self._rows_of(manifest_ids).count()

    def exist(self, manifest_ids: Sequence[str]) -> bool:
        return self._rows_of(manifest_ids).exists()

    def remove(self, manifest_ids: Sequence[str], limit: int) -> list[StoredRow]:
        keys = list(self._rows_of(manifest_ids).select_for_update().values_list(*self._primary_key)[:limit])
        rows = rows_for_history(self._table.model, self._primary_key, keys, self._fields)
        for condition in conditions(self._primary_key, keys):
            # Not delete(), whose cascade would take other tables' rows with it, unarchived.
            self._all_rows().filter(condition)._raw_delete(self._table.database)
        return [self._stored_row(rows[key]) for key in keys]

    def missing(self, manifest_ids: Sequence[str], is_given: Callable[[str], bool]) -> Iterator[list[StoredRow]]:
        key_fields = self._table.key
        names = dict.fromkeys([*self._primary_key, *(field.attname for field in key_fields)])
        for manifest_id in manifest_ids:
            rows = KeyedRows(self._rows_of([manifest_id]).values(*names))
            for page, primary_keys, _ in rows.pages(None, rows.last_key(), _PAGE):
                columns = [[column_value_of_stored(field, row[field.attname]) for row in page] for field in key_fields]
                pairs = zip(key_texts(columns), primary_keys, strict=True)
                lacking = [primary_key for key, primary_key in pairs if not is_given(key)]
                whole = rows_for_history(self._table.model, self._primary_key, lacking, self._fields)
                yield [self._stored_row(whole[key]) for key in lacking if key in whole]

    def _stored_row(self, row: Row) -> StoredRow:
        names = [field.attname for field in self._table.record_key] or self._primary_key
        return StoredRow(key_text([row[name] for name in names]), row)

    def why_not_countable(self) -> str | None:
        if not can_be_looked_up(self._provenance):
            return "its provenance cannot be searched for"
        if db.table_traits(self._table.model).has_row_security:
            return "row-level security may hide some of its rows"
        return None

    def marks_in_history(self, manifest_id: str) -> list[str]:
        stamp = column_value(self._provenance, self._table.stamp(manifest_id))
        member = plain_json.dumps({self._provenance.attname: stamp}).strip("{}")
        return [member + ",", member + "}"]  # so that 1 is not found in 12
