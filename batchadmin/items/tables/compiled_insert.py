"""Inserts rows with the SQL that Django compiles for `save()`. It is slower than COPY, but suits any table."""

from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from django.db import connections, models
from django.db.models.sql import InsertQuery
from django.db.models.sql.compiler import SQLInsertCompiler

from batchadmin.items.values.columns import Columns

_MOST_VALUES = 10_000  # in one statement


def insert_through_django(
    model: type[models.Model], fields: list[models.Field], columns: Columns, using: str, *, looks_for_rows: bool
) -> int:
    """Returns how many rows the table took. With `looks_for_rows`, how many it still has once its triggers have run."""
    stored = 0
    with connections[using].cursor() as cursor:
        for sql, parameters in _statements(model, fields, columns, using):
            if looks_for_rows:
                stored += _insert_and_count(cursor, model, sql, parameters)
            else:
                cursor.execute(sql, parameters)
                stored += cursor.rowcount
    return stored


def insert_returning_keys(
    model: type[models.Model], fields: list[models.Field], columns: Columns, using: str
) -> list[tuple[Any, ...]]:
    """The primary keys of the rows that the table took. Like `bulk_create`, it counts on getting them in order."""
    keys = []
    with connections[using].cursor() as cursor:
        for sql, parameters in _statements(model, fields, columns, using):
            keys += _insert_returning(cursor, model, sql, parameters)
    key_fields = model._meta.pk_fields
    return [tuple(field.to_python(part) for field, part in zip(key_fields, key, strict=True)) for key in keys]


def _statements(
    model: type[models.Model], fields: list[models.Field], columns: Columns, using: str
) -> Iterator[tuple[str, Sequence[Any]]]:
    connection = connections[using]
    rows: list[Any] = [
        SimpleNamespace(**dict(zip(columns, values, strict=True))) for values in zip(*columns.values(), strict=True)
    ]
    most_rows = min(connection.ops.bulk_batch_size(fields, rows), _MOST_VALUES // len(fields))
    batch_size = max(most_rows, 1)
    for start in range(0, len(rows), batch_size):
        query = InsertQuery(model)
        query.insert_values(fields, rows[start : start + batch_size], raw=True)
        # Not PostgreSQL's own compiler, which casts whole columns, and so cuts a char(3) to one character.
        yield from SQLInsertCompiler(query, connection, using).as_sql()


def _primary_key_columns(cursor: Any, model: type[models.Model]) -> str:
    return ", ".join(cursor.db.ops.quote_name(field.column) for field in model._meta.pk_fields)


def _insert_returning(
    cursor: Any, model: type[models.Model], insert: str, parameters: Sequence[Any]
) -> list[tuple[Any, ...]]:
    cursor.execute(f"{insert} RETURNING {_primary_key_columns(cursor, model)}", parameters)
    return list(cursor.fetchall())


def _insert_and_count(cursor: Any, model: type[models.Model], insert: str, parameters: Sequence[Any]) -> int:
    quote = cursor.db.ops.quote_name
    primary_key = _primary_key_columns(cursor, model)
    keys = _insert_returning(cursor, model, insert, parameters)
    if not keys:
        return 0
    one_key = f"({', '.join(['%s'] * len(model._meta.pk_fields))})"
    cursor.execute(
        f"SELECT count(*) FROM {quote(model._meta.db_table)} "
        f"WHERE ({primary_key}) IN (VALUES {', '.join([one_key] * len(keys))})",
        [part for key in keys for part in key],
    )
    return int(cursor.fetchone()[0])
