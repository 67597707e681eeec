"""Follows which unique values the rows of one operation will have, and which stored rows have them now."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from django.db import connections, models, router

from batchadmin.errors import InvalidJobDefinition
from batchadmin.items.tables.fetch import Key, Row, rows_for_history, stored_rows
from batchadmin.items.tables.planned_write import Claim, PlannedWrite, UniqueSet
from batchadmin.items.tables.searchable import can_be_searched, searchable_value
from batchadmin.items.values.custom_fields import column_value
from batchadmin.items.values.model_fields import (
    is_expression,
    is_stamped,
    known_default,
    primary_key_names,
    unique_sets,
)
from batchadmin.spill import DiskDict


class UniqueClaims:
    def __init__(self, model: type[models.Model], *, rehearses: bool, is_archived: bool) -> None:
        self._model = model
        self._rehearses = rehearses
        self._is_archived = is_archived
        self._key_names = primary_key_names(model)
        self._unique_sets = _checkable_sets(model)
        self._other_sets = [each for each in self._unique_sets if set(each) != set(model._meta.pk_fields)]
        self._claimed: DiskDict[None] = DiskDict()
        self._claims_by_row: DiskDict[list[str]] = DiskDict()

    def close(self) -> None:
        self._claimed.close()
        self._claims_by_row.close()

    def add_to(self, writes: list[PlannedWrite]) -> None:
        for fields in self._unique_sets:
            self._add_claims(fields, writes)

    def taken_among(self, claims: Iterable[Claim]) -> set[str]:
        """The texts of the claims that an earlier, accepted write has made too."""
        return set(self._claimed.among(claim.text for claim in claims))

    def remember(self, writes: list[PlannedWrite]) -> None:
        self._claimed.update({claim.text: None for write in writes for claim in write.claims})
        if not self._follows_rows():
            return
        by_row = {}
        for write in writes:
            name = self._name_of(write)
            if name:
                by_row[name] = [claim.text for claim in write.claims if claim.fields in self._other_sets]
        self._claims_by_row.update(by_row)

    def without_second_writes(self, writes: list[PlannedWrite]) -> list[PlannedWrite]:
        """Leaves out the rows that are written twice, and forgets their claims.

        The table cannot show what a second change to a row would meet, and that change may free its values.
        """
        if not self._follows_rows() or all(write.key is None for write in writes):
            return writes
        names = [self._name_of(write) for write in writes]
        earlier = self._claims_by_row.among(name for name in names if name)
        seen = set(earlier)
        repeated = set()
        for write, name in zip(writes, names, strict=True):
            if name and write.key is not None and name in seen:
                repeated.add(name)
            elif name:
                seen.add(name)
        self._claimed.discard(text for name in repeated for text in earlier.get(name, ()))
        self._claims_by_row.update({name: [] for name in repeated})
        return [write for write, name in zip(writes, names, strict=True) if name not in repeated]

    def _follows_rows(self) -> bool:
        return self._rehearses or bool(self._other_sets)

    def _name_of(self, write: PlannedWrite) -> str | None:
        """Its primary key as text, if that is known."""
        key_fields = self._model._meta.pk_fields
        key = write.key or self._values(key_fields, write, {})
        return _text(key_fields, key) if key else None

    def _add_claims(self, fields: UniqueSet, writes: list[PlannedWrite]) -> None:
        names = [each.attname for each in fields]
        may_change = fields in self._other_sets
        touching = [
            write for write in writes if write.key is None or (may_change and not write.row.keys().isdisjoint(names))
        ]
        partial = [write.key for write in touching if write.key and not all(name in write.row for name in names)]
        stored = rows_for_history(self._model, self._key_names, partial, names) if partial else {}

        claims = []
        for write in touching:
            values = self._values(fields, write, stored)
            if values:
                claims.append((write, Claim(fields, values, _text(fields, values))))
        if not claims:
            return
        holders = stored_rows(self._model, names, [claim.values for _, claim in claims], self._key_names)
        for write, claim in claims:
            write.claims.append(claim)
            if claim.values in holders:
                holder = tuple(holders[claim.values][name] for name in self._key_names)
                if write.key is None or self._name_of(write) != _text(self._model._meta.pk_fields, holder):
                    claim.holder = holder

    def _values(self, fields: Sequence[models.Field], write: PlannedWrite, stored: dict[Key, Row]) -> Key | None:
        """The values that the row will have in these fields. None if any is unknown or NULL, which never clashes."""
        values = []
        for each in fields:
            if each.attname in write.row:
                value = write.row[each.attname]
                if self._is_archived:
                    value = searchable_value(each, value)
            elif write.key is None:
                value = self._certain_default(each)
            elif write.key in stored and not getattr(each, "auto_now", False):
                value = searchable_value(each, stored[write.key][each.attname])
            else:
                return None
            if value is None or is_expression(value) or isinstance(value, list | dict):
                return None
            values.append(bytes(value) if isinstance(value, memoryview | bytearray) else value)
        return tuple(values)

    def _certain_default(self, absent: models.Field) -> Any:
        """Rows that are not rehearsed may go through the model's save(), which can fill in anything."""
        if not self._rehearses or callable(absent.default) or is_stamped(absent):
            return None
        default = known_default(absent)
        return None if default is models.NOT_PROVIDED else default


def _checkable_sets(model: type[models.Model]) -> list[UniqueSet]:
    meta = (model._meta.concrete_model or model)._meta
    try:
        declared = unique_sets(model)
    except InvalidJobDefinition:  # a constraint names a generated field
        declared = [set(meta.pk_fields), *({each} for each in meta.concrete_fields if each.unique)]
    # Django does not create a constraint that has an option which the database lacks.
    features = connections[router.db_for_write(model)].features
    for constraint in meta.total_unique_constraints:
        options: Any = constraint
        lacks_include = options.include and not features.supports_covering_indexes
        lacks_nulls = options.nulls_distinct is not None and not features.supports_nulls_distinct_unique_constraints
        fields = {meta.get_field(name) for name in constraint.fields}
        if (lacks_include or lacks_nulls) and not constraint.deferrable and fields in declared:
            declared.remove(fields)  # type: ignore[arg-type]
    in_order = (tuple(sorted(fields)) for fields in declared if all(map(can_be_searched, fields)))
    return list(dict.fromkeys(in_order))


def _text(fields: Sequence[models.Field], values: Key) -> str:
    pairs = zip(fields, values, strict=True)
    return repr([(each.attname, _canonical_text(column_value(each, value))) for each, value in pairs])


def _canonical_text(value: Any) -> str:
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).isoformat()
    if isinstance(value, Decimal) and value.is_finite():
        numerator, denominator = value.as_integer_ratio()  # normalize() would round a long one
        return f"{numerator}/{denominator}"
    if isinstance(value, bytes | memoryview):
        return value.hex()
    return str(value)
