"""Puts archived values back exactly.

An archived row is what `rows_for_history` gave, as JSON. For a field that converts its values it has what the column
held, which must reach the column again without being converted a second time.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from typing import Any

from django.db import models, router

from batchadmin import db
from batchadmin.errors import BatchError
from batchadmin.items.tables.archived_column import ArchivedColumn, UnfitValue, are_equal
from batchadmin.items.tables.batch import not_changed, not_stored
from batchadmin.items.tables.bulk_write import bulk_insert, defaults_for
from batchadmin.items.tables.compiled_insert import insert_through_django
from batchadmin.items.tables.converted_column import ConvertedColumn
from batchadmin.items.tables.fetch import Key, Row, rows_for_history, stored_rows
from batchadmin.items.values.custom_fields import can_be_looked_up, converts_values, shown
from batchadmin.items.values.model_fields import is_filled_by_database, primary_key_names, storable_fields

_FIELDS_REMEMBERED = 1000


class NotRestorable(BatchError):
    """Its message completes "cannot be restored, because ..."."""


def decoded(model: type[models.Model], archived: Mapping[str, Any]) -> Row:
    """The values as `rows_for_history` gave them. Those of generated fields are dropped, and unknown names are kept."""
    row = dict(archived)
    for field in model._meta.concrete_fields:
        if field.attname not in row:
            continue
        if getattr(field, "generated", False):
            del row[field.attname]
            continue
        try:
            row[field.attname] = _column_of(field).decoded(archived[field.attname])
        except UnfitValue as reason:
            value = shown(field, archived[field.attname])
            raise NotRestorable(f"the old value of {field.name}, {value}, {reason}") from None
    return row


def unknown_names(model: type[models.Model], archived: Mapping[str, Any]) -> list[str]:
    """The archived names of fields that have since been removed or renamed. Their values are not restored."""
    known = {field.attname for field in model._meta.concrete_fields}
    return [name for name in archived if name not in known]


def whole_row(model: type[models.Model], archived: Mapping[str, Any]) -> Row:
    """A decoded row without the fields that have since been dropped. It raises if one may only have been renamed."""
    values = decoded(model, archived)
    unknown = unknown_names(model, values)
    has_new_fields = any(field.attname not in archived for field in model._meta.concrete_fields)
    if unknown and has_new_fields:
        raise field_is_gone(model, unknown[0])
    return {name: value for name, value in values.items() if name not in unknown}


def field_is_gone(model: type[models.Model], name: str) -> NotRestorable:
    return NotRestorable(f"{model.__name__} no longer has the field {name}")


def same_value(field: models.Field, one: Any, other: Any) -> bool:
    """Whether two decoded values mean the same."""
    if are_equal(one, other):
        return True
    if one is None or other is None or not converts_values(field):
        return False
    # Encryption that adds random bytes changes the column at every save(), and JSON can be written in several ways.
    with suppress(NotRestorable):
        if isinstance(_column_of(field).typed, models.JSONField) or not can_be_looked_up(field):
            return are_equal(model_value(field, one), model_value(field, other))
    return False


def model_value(field: models.Field, value: Any) -> Any:
    """A decoded value as an instance of the model would have it."""
    try:
        return _column_of(field).read(value)
    except UnfitValue as reason:
        raise NotRestorable(f"the old value of {field.name} {reason}") from None


def insert_rows(model: type[models.Model], rows: Sequence[Row]) -> None:
    """Fields that a row lacks get their defaults. No sequence is moved, since it has handed these ids out before."""
    alias = router.db_for_write(model)
    table = db.table_traits(model)
    by_names = defaultdict(list)
    for row in rows:
        by_names[frozenset(row)].append(row)
    for alike in by_names.values():
        given = _as_written(storable_fields(model), alike)
        columns = {field.attname: values for field, values in given.items()}
        if any(isinstance(field, db.RawField) for field in given):
            lacking = [each for each in storable_fields(model) if each.attname not in columns]
            added = [each for each in lacking if not is_filled_by_database(each)]
            columns.update({field.attname: defaults_for(field, len(alike)) for field in added})
            fields = [*given, *added]
            inserted = insert_through_django(model, fields, columns, alias, looks_for_rows=table.has_insert_triggers)
        else:
            inserted = bulk_insert(model, columns, len(alike), alias, table=table)
        # A trigger that sends rows to child tables counts none of them, but they can be found.
        if inserted < len(alike) and not _are_stored(model, alike):
            raise not_stored()


def update_rows(model: type[models.Model], changes: Sequence[tuple[Key, Row]]) -> None:
    """In order, since one row may take the unique value that another has just given up.

    Raises ConstraintViolation if a row is gone, or the table dropped its change.
    """
    key_fields = model._meta.pk_fields
    fields = [field for field in storable_fields(model) if field not in key_fields]
    for _, group in groupby(changes, key=lambda change: change[1].keys()):
        keys, rows = zip(*group, strict=True)
        given = _as_written(fields, rows)
        stamped = [each for each in fields if getattr(each, "auto_now", False) and each.attname not in rows[0]]
        columns = {**given, **{field: defaults_for(field, len(rows)) for field in stamped}}
        if not columns:
            continue
        key_columns = dict(zip(key_fields, zip(*keys, strict=True), strict=True))
        updated = db.update_many(router.db_for_write(model), model._meta.db_table, columns, key_columns)
        if updated < len(rows) and not _have_values(model, dict(zip(keys, rows, strict=True))):
            raise not_changed()


def _as_written(fields: Sequence[models.Field], rows: Sequence[Row]) -> dict[models.Field, Sequence[Any]]:
    """The columns of rows that all have the same names, each under the field that writes it unchanged."""
    given = [field for field in fields if field.attname in rows[0]]
    return dict(_column_of(field).as_written([row[field.attname] for row in rows]) for field in given)


def _are_stored(model: type[models.Model], rows: Sequence[Row]) -> bool:
    key_fields = model._meta.pk_fields
    if any(field.attname not in rows[0] for field in key_fields):
        return False
    keys = [tuple(model_value(field, row[field.attname]) for field in key_fields) for row in rows]
    return len(stored_rows(model, primary_key_names(model), keys)) == len(keys)


def _have_values(model: type[models.Model], changes: Mapping[Key, Row]) -> bool:
    first = next(iter(changes.values()))
    fields = [field for field in storable_fields(model) if field.attname in first]
    stored = rows_for_history(model, primary_key_names(model), changes, [field.attname for field in fields])
    return all(
        key in stored and all(same_value(field, stored[key][field.attname], row[field.attname]) for field in fields)
        for key, row in changes.items()
    )


@lru_cache(_FIELDS_REMEMBERED)
def _column_in(alias: str, field: models.Field, model: type[models.Model]) -> ArchivedColumn:
    """`model` only tells fields apart, which are equal if their models have the same label."""
    return ConvertedColumn(alias, field) if converts_values(field) else ArchivedColumn(alias, field)


def _column_of(field: models.Field) -> ArchivedColumn:
    return _column_in(router.db_for_write(field.model), field, field.model)
