"""Inserts and updates checked values without building model instances."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from django.db import connections, models, router
from django.utils import timezone

from batchadmin import db
from batchadmin.db.exact_texts import ExactTexts
from batchadmin.items.tables.compiled_insert import insert_returning_keys, insert_through_django
from batchadmin.items.values.columns import Columns
from batchadmin.items.values.custom_fields import converts_values
from batchadmin.items.values.model_fields import (
    default_of,
    field_named,
    is_expression,
    is_filled_by_database,
    is_stamped,
    storable_fields,
)

_PLAIN_TABLE = db.TableTraits()


def bulk_insert(
    model: type[models.Model],
    columns: Columns,
    length: int,
    using: str,
    meanwhile: Callable[[], None] = lambda: None,
    table: db.TableTraits = _PLAIN_TABLE,
) -> int:
    """Returns how many rows the table took. Fields that `columns` lacks get what `Model.save` would give them.

    `meanwhile` may be called while the database is busy, and must not use it.
    """
    fields, columns = _with_defaults(model, columns, length)
    if table.has_rules or table.has_insert_triggers or any(_needs_sql(each, columns[each.attname]) for each in fields):
        return insert_through_django(model, fields, columns, using, looks_for_rows=table.has_insert_triggers)

    by_field = {field: columns[field.attname] for field in fields}
    return db.backend(using).insert_many(connections[using], model._meta.db_table, by_field, meanwhile)


def bulk_insert_for_keys(model: type[models.Model], columns: Columns, length: int, using: str) -> list[tuple[Any, ...]]:
    """Slower than `bulk_insert`, but returns the primary keys of the rows that the table took, in order."""
    fields, columns = _with_defaults(model, columns, length)
    return insert_returning_keys(model, fields, columns, using)


def _with_defaults(model: type[models.Model], columns: Columns, length: int) -> tuple[list[models.Field], Columns]:
    fields = [each for each in storable_fields(model) if each.attname in columns or not is_filled_by_database(each)]
    defaults = {field.attname: defaults_for(field, length) for field in fields if field.attname not in columns}
    return fields, {**columns, **defaults}


def bulk_update(model: type[models.Model], key: Sequence[str], columns: Columns) -> int:
    """Sets the other columns of the rows that have these keys, and their `auto_now` fields. Returns how many."""
    alias = router.db_for_write(model)
    length = len(columns[key[0]])
    stamps = {name: [now] * length for name, now in stamps_for_now(model).items()}
    columns = {**stamps, **columns}
    key_fields = [field_named(model, name) for name in key]
    changed_fields = [field_named(model, name) for name in columns if name not in key]
    if any(_needs_sql(field, columns[field.attname]) for field in [*changed_fields, *key_fields]):
        return _update_through_django(model, alias, key, columns)
    changes = {field: columns[field.attname] for field in changed_fields}
    keys = {field: columns[field.attname] for field in key_fields}
    return db.update_many(alias, model._meta.db_table, changes, keys)


def stamps_for_now(model: type[models.Model]) -> dict[str, Any]:
    """The values that a save would give to the `auto_now` fields."""
    return {field.attname: _now_for(field) for field in storable_fields(model) if getattr(field, "auto_now", False)}


def _update_through_django(model: type[models.Model], alias: str, key: Sequence[str], columns: Columns) -> int:
    updated = 0
    for values in zip(*columns.values(), strict=True):
        row = dict(zip(columns, values, strict=True))
        where = {name: row.pop(name) for name in key}
        updated += model._base_manager.using(alias).filter(**where).update(**row)
    return updated


def _needs_sql(field: models.Field, values: Sequence[Any]) -> bool:
    """Whether only a statement that Django compiles can store these values, as for an expression such as Now()."""
    if converts_values(field):
        return True
    if isinstance(values, ExactTexts):
        return False
    with suppress(TypeError):  # trying to join them is the quickest test that all are text
        "".join(values)
        return False
    return any(map(is_expression, set(map(type, values))))


def defaults_for(field: models.Field, length: int) -> list[Any]:
    if is_stamped(field):
        return [_now_for(field)] * length
    if callable(field.default):
        return [default_of(field) for _ in range(length)]
    return [default_of(field)] * length


def _now_for(field: models.Field) -> Any:
    """What `auto_now` would store in this field."""
    if isinstance(field, models.DateTimeField):
        return timezone.now()
    if isinstance(field, models.DateField):
        return datetime.now().date()
    return datetime.now().time()
