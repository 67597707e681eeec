"""Inserts and updates checked values without building model instances."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime
from itertools import repeat
from typing import Any

from django.db import connections, models, router
from django.utils import timezone

from batchadmin.items.columns import Decimals
from batchadmin.items.copy_text import copy_text
from batchadmin.items.model_fields import field_named, is_filled_by_database, is_stamped, storable_fields
from batchadmin.items.verbatim import Columns, VerbatimColumn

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

# So that the ids which PostgreSQL hands out later do not meet the ones that were supplied.
_ADVANCE_SEQUENCE = """
    SELECT setval(name, highest) FROM (SELECT %s::bigint, pg_get_serial_sequence(%s, %s)) AS t (highest, name)
    WHERE highest > coalesce(pg_sequence_last_value(name::regclass), 0)
"""


def bulk_insert(
    model: type[models.Model],
    columns: Mapping[str, Sequence[Any]],
    length: int,
    using: str,
    meanwhile: Callable[[], None] = lambda: None,
) -> None:
    """Fields that `columns` lacks get what `Model.save` would give them. `meanwhile` must not use the database."""
    connection = connections[using]
    quote = connection.ops.quote_name
    fields = [each for each in storable_fields(model) if each.attname in columns or not is_filled_by_database(each)]
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            fields, options, data = _verbatim(connection, fields, columns, length) or _spelled(
                connection, fields, columns, length
            )
            statement = f"COPY {_target(quote, model, fields)} FROM STDIN {options}"
            # Django does not translate the errors of COPY by itself.
            with connection.wrap_database_errors, cursor.cursor.copy(statement) as copy:
                if isinstance(data, str):
                    copy.write(data)
                else:
                    for row in data:
                        copy.write_row(row)
                meanwhile()
            if (automatic := model._meta.auto_field) and automatic.attname in columns:
                sequence_of = [quote(model._meta.db_table), automatic.column]
                cursor.execute(_ADVANCE_SEQUENCE, [max(columns[automatic.attname]), *sequence_of])
        else:
            cursor.executemany(
                f"INSERT INTO {_target(quote, model, fields)} VALUES ({', '.join(['%s'] * len(fields))})",
                zip(*_values(connection, fields, columns, length), strict=True),  # type: ignore[arg-type]
            )


def _target(quote: Callable[[str], str], model: type[models.Model], fields: Sequence[models.Field]) -> str:
    return f"{quote(model._meta.db_table)} ({', '.join(quote(str(field.column)) for field in fields)})"


def _spelled(connection: Any, fields: list[models.Field], columns: Columns, length: int) -> _CopyData:
    values = _values(connection, fields, columns, length)
    return fields, "", copy_text(values) or zip(*values, strict=True)


def _verbatim(connection: Any, fields: list[models.Field], columns: Columns, length: int) -> _CopyData | None:
    """None unless the rows are at hand as CSV text, and every other field has one value for them all."""
    rows = next((column.rows for column in columns.values() if isinstance(column, VerbatimColumn)), None)
    if rows is None or not all(isinstance(columns[name], VerbatimColumn) for name in rows.names):
        return None
    own = [field for name in rows.names for field in fields if field.attname == name]
    others, ending = [field for field in fields if field not in own], ""
    if any(callable(field.default) for field in others if field.attname not in columns):
        return None
    for values in _values(connection, others, columns, length):
        value = int(values[0]) if isinstance(values[0], int) else values[0]  # the driver wraps them
        if type(value) not in (str, int, datetime, date, type(None)) or values.count(value) < length:
            return None
        ending += rows.separator + ("" if value is None else '"' + str(value).replace('"', '""') + '"')
    if re.search(r"[\\\r\n]", ending):
        return None
    options = [f"FORMAT csv, DELIMITER '{rows.separator}'"]
    for option, is_null in (("FORCE_NULL", True), ("FORCE_NOT_NULL", False)):
        if names := [connection.ops.quote_name(field.column) for field in own if bool(field.null) is is_null]:
            options.append(f"{option} ({', '.join(names)})")
    return own + others, f"({', '.join(options)})", f"{ending}\n".join([*rows.texts, ""])


def bulk_update(model: type[models.Model], key: Sequence[str], columns: Mapping[str, Sequence[Any]]) -> None:
    """Sets the other columns of the rows that have these keys, and their `auto_now` fields."""
    connection, length = connections[router.db_for_write(model)], len(columns[key[0]])
    changed = [
        field
        for field in storable_fields(model)
        if field.attname not in key and (field.attname in columns or getattr(field, "auto_now", False))
    ]
    keys = [field_named(model, name) for name in key]
    quote = connection.ops.quote_name
    settings, conditions = ([f"{quote(str(field.column))} = %s" for field in fields] for fields in (changed, keys))
    with connection.cursor() as cursor:
        cursor.executemany(
            f"UPDATE {quote(model._meta.db_table)} SET {', '.join(settings)} WHERE {' AND '.join(conditions)}",
            list(zip(*_values(connection, [*changed, *keys], columns, length), strict=True)),
        )


def _values(
    connection: Any, fields: Sequence[models.Field], columns: Mapping[str, Sequence[Any]], length: int
) -> list[Sequence[Any]]:
    return [
        _prepared(connection, field, columns[field.attname])
        if field.attname in columns
        else [field.get_db_prep_save(value, connection) for value in _defaults(field, length)]
        for field in fields
    ]


def _defaults(field: models.Field, length: int) -> Iterable[Any]:
    if is_stamped(field):
        if isinstance(field, models.DateTimeField):
            return repeat(timezone.now(), length)
        now = datetime.now()
        return repeat(now.date() if isinstance(field, models.DateField) else now.time(), length)
    if callable(field.default):
        return [field.get_default() for _ in range(length)]
    return repeat(field.get_default(), length)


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
