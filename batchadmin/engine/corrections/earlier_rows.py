"""The rows that a correction's ancestors wrote through one ModelWriter."""

from collections.abc import Iterator, Sequence
from typing import Any

from django.db.models import QuerySet

from batchadmin import plain_json
from batchadmin.engine.chunks.seen_keys import SeenKeys
from batchadmin.items.keys import key_text, key_texts
from batchadmin.items.tables.fetch import conditions, rows_for_history
from batchadmin.items.tables.matching import Amending
from batchadmin.items.tables.reader import KeyedRows
from batchadmin.items.tables.writer import ModelWriter
from batchadmin.items.values.custom_fields import column_value_of_stored
from batchadmin.repository.models import Amendment

_PAGE = 5000


def amending(writer: ModelWriter, seen: SeenKeys, inheritance: "EarlierRows | None") -> Amending:
    return Amending(
        fields={field.attname for field in writer.update},
        ancestors=inheritance.stamps if inheritance else (),
        was_accepted=lambda key: seen.was_accepted(key_text(key)),
    )


class EarlierRows:
    def __init__(self, writer: ModelWriter, ancestors: Sequence[str]) -> None:
        assert writer.provenance
        self._writer, self._provenance = writer, writer.provenance.attname
        self.stamps = [writer.stamp(ancestor) for ancestor in ancestors]
        self._table = writer.model._base_manager.using(writer.database).order_by()
        self._fields = [field.attname for field in writer.model._meta.concrete_fields]
        self._primary_key = [field.attname for field in writer.model._meta.pk_fields]

    @property
    def is_replaced_whole(self) -> bool:
        """Without a natural key, no record can be matched with a row, so adding to them would double them."""
        return not self._writer.has_natural_key

    @property
    def rows(self) -> QuerySet:
        return self._table.filter(**{f"{self._provenance}__in": self.stamps})

    def remove_some(self, count: int) -> list[Amendment]:
        """In a transaction, deletes rows and returns their archive."""
        keys = list(self.rows.select_for_update().values_list(*self._primary_key)[:count])
        rows = rows_for_history(self._writer.model, self._primary_key, keys, self._fields)
        for condition in conditions(self._primary_key, keys):
            # Not delete(), whose cascade would take other tables' rows with it, unarchived.
            self._table.filter(condition)._raw_delete(self._writer.database)
        return [self._archived(Amendment.Kind.REMOVED, rows[key]) for key in keys]

    def missing(self, seen: SeenKeys) -> Iterator[list[Amendment]]:
        """In pages, the rows whose keys the correction has not given."""
        names = [field.attname for field in self._writer.key]
        for stamp in self.stamps:
            own = self._table.filter(**{self._provenance: stamp})
            rows = KeyedRows(own.values(*dict.fromkeys([*self._primary_key, *names])))
            for page, primary_keys, _ in rows.pages(None, rows.last_key(), _PAGE):
                key_columns = [
                    [column_value_of_stored(field, row[field.attname]) for row in page] for field in self._writer.key
                ]
                by_key = dict(zip(key_texts(key_columns), primary_keys, strict=True))
                lacking = [by_key[key] for key in seen.lacking(by_key)]
                whole = rows_for_history(self._writer.model, self._primary_key, lacking, self._fields)
                yield [self._archived(Amendment.Kind.MISSING, whole[key]) for key in lacking if key in whole]

    def _archived(self, kind: Amendment.Kind, row: dict[str, Any]) -> Amendment:
        names = [field.attname for field in self._writer.record_key] or self._primary_key
        return Amendment(kind=kind, key=key_text([row[name] for name in names]), before=plain_json.dumps(row))
