"""Inserts and updates checked values without building model instances."""

import re
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime
from typing import Any

from django.db import connections, models, router
from django.utils import timezone

from batchadmin.items.tables.compiled_insert import insert_through_django
from batchadmin.items.tables.copy_text import copy_text
from batchadmin.items.tables.traits import TableTraits
from batchadmin.items.values.columns import Decimals
from batchadmin.items.values.custom_fields import converts_values
from batchadmin.items.values.model_fields import (
    default_of,
    field_named,
    is_filled_by_database,
    is_stamped,
    storable_fields,
)
from batchadmin.items.values.raw_rows import Columns, RawColumn

_CopyData = tuple[list[models.Field], str, str | Iterable[Sequence[Any]]]  # the fields, the options and the rows

# Both drivers take these fields' values as they are. A subclass may prepare its own, so types are exact.
_UNPREPARED = (
    models.CharField,
    models.TextField,
    models.IntegerField,
    models.BigIntegerField,
    models.PositiveIntegerField,
    models.PositiveBigIntegerField,
)
_TEXT_ON_SQLITE = (models.DecimalField, models.DateField)
_PLAIN_TABLE = TableTraits(has_rules=False, has_row_security=False, has_triggers=False, has_insert_triggers=False)


def bulk_insert(
    model: type[models.Model],
    columns: Columns,
    length: int,
    using: str,
    meanwhile: Callable[[], None] = lambda: None,
    table: TableTraits = _PLAIN_TABLE,
) -> int:
    """Returns how many rows the table took. Fields that `columns` lacks get what `Model.save` would give them.

    `meanwhile` is called while the database is busy, and must not use it.
    """
    connection = connections[using]
    fields = [each for each in storable_fields(model) if each.attname in columns or not is_filled_by_database(each)]
    defaults = {field.attname: _defaults(field, length) for field in fields if field.attname not in columns}
    columns = {**columns, **defaults}
    if table.has_rules or table.has_insert_triggers or any(_needs_sql(each, columns[each.attname]) for each in fields):
        return insert_through_django(model, fields, columns, using, looks_for_rows=table.has_insert_triggers)
    if connection.vendor == "postgresql":
        return _copy(connection, model, fields, columns, meanwhile)
    with connection.cursor() as cursor:
        cursor.executemany(
            f"INSERT INTO {_target(connection, model, fields)} VALUES ({', '.join(['%s'] * len(fields))})",
            zip(*_values(connection, fields, columns), strict=True),  # type: ignore[arg-type]
        )
        return int(cursor.rowcount)


def _needs_sql(field: models.Field, values: Sequence[Any]) -> bool:
    """Whether only a statement that Django compiles can store these values, as for an expression such as Now()."""
    if converts_values(field):
        return True
    if isinstance(values, RawColumn | Decimals):
        return False
    return any(hasattr(kind, "resolve_expression") for kind in set(map(type, values)))


def _copy(
    connection: Any,
    model: type[models.Model],
    fields: list[models.Field],
    columns: Columns,
    meanwhile: Callable[[], None],
) -> int:
    fields, options, data = _verbatim(connection, fields, columns) or _spelled(connection, fields, columns)
    statement = f"COPY {_target(connection, model, fields)} FROM STDIN {options}"
    with connection.cursor() as cursor:
        # Django does not translate the errors of COPY by itself.
        with connection.wrap_database_errors, cursor.cursor.copy(statement) as copy:
            if isinstance(data, str):
                copy.write(data)
            else:
                for row in data:
                    copy.write_row(row)
            meanwhile()
        return int(cursor.rowcount)


def _target(connection: Any, model: type[models.Model], fields: Sequence[models.Field]) -> str:
    quote = connection.ops.quote_name
    return f"{quote(model._meta.db_table)} ({', '.join(quote(str(field.column)) for field in fields)})"


def _spelled(connection: Any, fields: list[models.Field], columns: Columns) -> _CopyData:
    values = _values(connection, fields, columns)
    return fields, "", copy_text(values) or zip(*values, strict=True)


def _verbatim(connection: Any, fields: list[models.Field], columns: Columns) -> _CopyData | None:
    """None unless the rows are at hand as CSV text, and every other field has one value for them all."""
    rows = next((column.rows for column in columns.values() if isinstance(column, RawColumn)), None)
    if rows is None or not all(isinstance(columns[name], RawColumn) for name in rows.names):
        return None
    own = [field for name in rows.names for field in fields if field.attname == name]
    others, ending = [field for field in fields if field not in own], ""
    for values in _values(connection, others, columns):
        value = int(values[0]) if isinstance(values[0], int) else values[0]  # the driver wraps them
        if type(value) not in (str, int, datetime, date, type(None)) or values.count(value) < len(values):
            return None
        ending += rows.separator + ("" if value is None else '"' + str(value).replace('"', '""') + '"')
    if re.search(r"[\\\r\n]", ending):
        return None
    options = [f"FORMAT csv, DELIMITER '{rows.separator}'"]
    for option, is_null in (("FORCE_NULL", True), ("FORCE_NOT_NULL", False)):
        if names := [connection.ops.quote_name(field.column) for field in own if bool(field.null) is is_null]:
            options.append(f"{option} ({', '.join(names)})")
    return own + others, f"({', '.join(options)})", f"{ending}\n".join([*rows.texts, ""])


def bulk_update(model: type[models.Model], key: Sequence[str], columns: Columns) -> int:
    """Sets the other columns of the rows that have these keys, and their `auto_now` fields. Returns how many."""
    alias, length = router.db_for_write(model), len(columns[key[0]])
    stamps = {
        each.attname: _defaults(each, length) for each in storable_fields(model) if getattr(each, "auto_now", False)
    }
    columns = {**stamps, **columns}
    key_fields = [field_named(model, name) for name in key]
    changed = [field_named(model, name) for name in columns if name not in key]
    if any(_needs_sql(field, columns[field.attname]) for field in [*changed, *key_fields]):
        updated = 0
        for values in zip(*columns.values(), strict=True):
            row = dict(zip(columns, values, strict=True))
            where = {name: row.pop(name) for name in key}
            updated += model._base_manager.using(alias).filter(**where).update(**row)
        return updated

    connection = connections[alias]
    quote = connection.ops.quote_name
    assignments = ", ".join(f"{quote(str(field.column))} = %s" for field in changed)
    conditions = " AND ".join(f"{quote(str(field.column))} = %s" for field in key_fields)
    with connection.cursor() as cursor:
        cursor.executemany(
            f"UPDATE {quote(model._meta.db_table)} SET {assignments} WHERE {conditions}",
            list(zip(*_values(connection, [*changed, *key_fields], columns), strict=True)),
        )
        return int(cursor.rowcount)


def _values(connection: Any, fields: Sequence[models.Field], columns: Columns) -> list[Sequence[Any]]:
    return [_prepared(connection, field, columns[field.attname]) for field in fields]


def _defaults(field: models.Field, length: int) -> list[Any]:
    if is_stamped(field):
        if isinstance(field, models.DateTimeField):
            return [timezone.now()] * length
        now = datetime.now()
        return [now.date() if isinstance(field, models.DateField) else now.time()] * length
    if callable(field.default):
        return [default_of(field) for _ in range(length)]
    return [default_of(field)] * length


def _prepared(connection: Any, field: models.Field, values: Sequence[Any]) -> Sequence[Any]:
    if type(field) in _UNPREPARED or (type(field) in _TEXT_ON_SQLITE and connection.vendor == "postgresql"):
        return values
    if isinstance(values, Decimals) and type(field) is models.DecimalField:
        return values.texts
    if type(field) is models.DateField:
        return list(map({day: day and str(day) for day in set(values)}.__getitem__, values))
    if type(field) in _TEXT_ON_SQLITE:
        return [None if value is None else str(value) for value in values]
    return [field.get_db_prep_save(value, connection) for value in values]
