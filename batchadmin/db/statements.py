"""SQL that both databases take, for what every chunk does. The ORM takes longer to build it than they do to run it."""

from collections.abc import Mapping
from typing import Any

from django.db import connection, connections
from django.db.models import Field, Model

from batchadmin.db.backends import backend
from batchadmin.db.protocol import Column


def insert(model: type[Model], **values: Any) -> None:
    placeholders = ", ".join(["%s"] * len(values))
    statement = f"INSERT INTO {model._meta.db_table} ({', '.join(values)}) VALUES ({placeholders})"
    with connection.cursor() as cursor:
        cursor.execute(statement, list(values.values()))


def update(model: type[Model], where: Mapping[str, Any], add: Mapping[str, int], **values: Any) -> bool:
    """Sets `values`, and increases the columns in `add`. Returns False if no row matches."""
    assignments, new_values = _equations(model, values)
    assignments += [f"{name} = {name} + %s" for name in add]
    conditions, sought = _equations(model, where)
    statement = f"UPDATE {model._meta.db_table} SET {', '.join(assignments)} WHERE {' AND '.join(conditions)}"
    with connection.cursor() as cursor:
        cursor.execute(statement, [*new_values, *add.values(), *sought])
        return bool(cursor.rowcount)


def update_without_search(row: Model, unique: str, where: Mapping[str, Any], **values: Any) -> bool:
    """Updates the stored row that has this one's `unique` field. False if it does not match `where`.

    SERIALIZABLE takes a search of an index for a read of a whole page, and so cancels transactions that update
    neighbouring rows. An INSERT finds the row that it conflicts with by no such search.
    """
    table = row._meta.db_table
    fields = [field for field in row._meta.concrete_fields if not field.primary_key]
    names = ", ".join(connection.ops.quote_name(str(field.column)) for field in fields)
    placeholders = ", ".join(["%s"] * len(fields))
    row_values = [field.get_db_prep_save(getattr(row, field.attname), connection) for field in fields]
    assignments, new_values = _equations(type(row), values)
    conditions, sought = _equations(type(row), where)
    conditions = [f"{table}.{condition}" for condition in conditions]
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} ({names}) VALUES ({placeholders}) ON CONFLICT ({unique})"
            f" DO UPDATE SET {', '.join(assignments)} WHERE {' AND '.join(conditions)}",
            [*row_values, *new_values, *sought],
        )
        return bool(cursor.rowcount)


def update_many(alias: str, table: str, changes: Mapping[Field, Column], keys: Mapping[Field, Column]) -> int:
    """Gives the row with each key the values at the same position in `changes`. Returns how many rows that was."""
    target = connections[alias]
    prepare = backend(alias).prepare_column
    changes = {field: prepare(target, field, values) for field, values in changes.items()}
    keys = {field: prepare(target, field, values) for field, values in keys.items()}
    updated = backend(alias).update_at_once(target, table, changes, keys)
    if updated is not None:
        return updated
    quote = target.ops.quote_name
    assignments = ", ".join(f"{quote(str(field.column))} = %s" for field in changes)
    conditions = " AND ".join(f"{quote(str(field.column))} = %s" for field in keys)
    rows = list(zip(*changes.values(), *keys.values(), strict=True))
    with target.cursor() as cursor:
        cursor.executemany(f"UPDATE {quote(table)} SET {assignments} WHERE {conditions}", rows)
        return int(cursor.rowcount)


def exists(model: type[Model], **where: Any) -> bool:
    conditions, sought = _equations(model, where)
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT 1 FROM {model._meta.db_table} WHERE {' AND '.join(conditions)}", sought)
        return cursor.fetchone() is not None


def _equations(model: type[Model], values: Mapping[str, Any]) -> tuple[list[str], list[Any]]:
    """Returns "column = %s" for each value, and the parameters for them."""
    equations = []
    parameters = []
    for name, value in values.items():
        field: Any = model._meta.pk if name == "pk" else model._meta.get_field(name)
        equations.append(f"{field.column} = %s")
        parameters.append(field.get_db_prep_save(value, connection))
    return equations, parameters
