"""Inserts rows with the SQL that Django compiles for `save()`. It is slower than COPY, but suits any table."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from django.db import connections, models
from django.db.models.sql import InsertQuery
from django.db.models.sql.compiler import SQLInsertCompiler

from batchadmin.items.values.raw_rows import Columns

_MOST_VALUES = 10_000  # in one statement


def insert_through_django(
    model: type[models.Model], fields: list[models.Field], columns: Columns, using: str, *, looks_for_rows: bool
) -> int:
    """Returns how many rows the table took. With `looks_for_rows`, how many it still has once its triggers have run."""
    connection = connections[using]
    rows: list[Any] = [
        SimpleNamespace(**dict(zip(columns, values, strict=True))) for values in zip(*columns.values(), strict=True)
    ]
    most_rows = min(connection.ops.bulk_batch_size(fields, rows), _MOST_VALUES // len(fields))
    batch_size = max(most_rows, 1)
    stored = 0
    with connection.cursor() as cursor:
        for start in range(0, len(rows), batch_size):
            query = InsertQuery(model)
            query.insert_values(fields, rows[start : start + batch_size], raw=True)
            # Not PostgreSQL's own compiler, which casts whole columns, and so cuts a char(3) to one character.
            ((sql, parameters),) = SQLInsertCompiler(query, connection, using).as_sql()
            if looks_for_rows:
                stored += _insert_and_count(cursor, model, sql, parameters)
            else:
                cursor.execute(sql, parameters)
                stored += cursor.rowcount
    return stored


def _insert_and_count(cursor: Any, model: type[models.Model], insert: str, parameters: Sequence[Any]) -> int:
    quote = cursor.db.ops.quote_name
    primary_key = ", ".join(quote(field.column) for field in model._meta.pk_fields)
    cursor.execute(f"{insert} RETURNING {primary_key}", parameters)
    keys = cursor.fetchall()
    if not keys:
        return 0
    one_key = f"({', '.join(['%s'] * len(model._meta.pk_fields))})"
    cursor.execute(
        f"SELECT count(*) FROM {quote(model._meta.db_table)} "
        f"WHERE ({primary_key}) IN (VALUES {', '.join([one_key] * len(keys))})",
        [part for key in keys for part in key],
    )
    return int(cursor.fetchone()[0])
