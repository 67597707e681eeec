"""Looks up what a table already holds, in queries small enough for any database."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, repeat
from operator import itemgetter
from typing import Any, TypeVar

from django.db import connections, models, router
from django.db.models.expressions import RawSQL

from batchadmin import db
from batchadmin.items.tables.row_pages import Key as Key
from batchadmin.items.tables.row_pages import fetch_values
from batchadmin.items.values.columns import Columns, joined_columns, picked
from batchadmin.items.values.custom_fields import column_value, column_value_of_stored, converts_values

_KEYS_PER_QUERY = 900
_FEWEST_KEYS_FOR_A_LIST = 90
_SQL_TYPES: dict[type, str] = {
    models.CharField: "text",
    models.TextField: "text",
    models.IntegerField: "bigint",
    models.BigIntegerField: "bigint",
    models.AutoField: "bigint",
    models.BigAutoField: "bigint",
}

Row = dict[str, Any]
Found = TypeVar("Found")


def stored_rows(
    model: type[models.Model], key: Sequence[str], keys: Iterable[Key], names: Iterable[str] = (), *, lock: bool = False
) -> dict[Key, Row]:
    """The named values of each row that has one of these keys, as the model's fields give them."""
    names = list(dict.fromkeys([*key, *names]))
    return _as_dicts(names, _by_key(_table(model, lock=lock).values_list(*names), key, keys))


def stored_columns(
    model: type[models.Model], key: Sequence[str], keys: Iterable[Key], names: Iterable[str], *, lock: bool
) -> tuple[Columns, dict[Key, int]]:
    """Like `stored_rows`, but by column, which is quicker. It also returns the position of each key's row."""
    names = list(dict.fromkeys([*key, *names]))
    sought = list(dict.fromkeys(keys))
    table = _table(model, lock=lock).values(*names)
    fetched = [fetch_values(table.filter(condition)) for condition in filters_for(model, key, sought)]
    columns = {name: joined_columns([rows.columns[name] for rows in fetched if rows]) for name in names}
    positions = dict(zip(zip(*(columns[name] for name in key), strict=True), count()))
    return columns, _by_key_as_sought(model, key, sought, positions)


def _as_dicts(names: Sequence[str], found: Mapping[Key, Sequence[Any]]) -> dict[Key, Row]:
    rows = map(dict, map(zip, repeat(names), found.values()))
    return dict(zip(found, rows, strict=True))


def rows_for_history(
    model: type[models.Model], key: Sequence[str], keys: Iterable[Key], names: Sequence[str]
) -> dict[Key, Row]:
    """Like `stored_rows`, but with what the columns hold, so that encrypted values stay encrypted in our tables."""
    quote = connections[router.db_for_write(model)].ops.quote_name
    converting = {field.attname: field for field in model._meta.concrete_fields if converts_values(field)}
    aliases = {name: f"batchadmin_column_{number}" for number, name in enumerate(names) if name in converting}
    raw_columns = {
        alias: RawSQL(f"{quote(model._meta.db_table)}.{quote(str(converting[name].column))}", [])
        for name, alias in aliases.items()
    }
    wanted = [aliases.get(name, name) for name in names]
    selected = list(dict.fromkeys([*key, *wanted]))
    found = _by_key(_table(model).annotate(**raw_columns).values_list(*selected), key, keys)
    positions = [selected.index(name) for name in wanted]
    return _as_dicts(names, {each: picked(row, positions) for each, row in found.items()})


def _table(model: type[models.Model], *, lock: bool = False) -> models.QuerySet:
    table = model._base_manager.using(router.db_for_write(model)).order_by()
    return table.select_for_update(no_key=True) if lock else table


def _by_key(table: models.QuerySet, key: Sequence[str], keys: Iterable[Key]) -> dict[Key, tuple[Any, ...]]:
    """Each row of `table` begins with its key."""
    sought = list(dict.fromkeys(keys))
    found: dict[Key, tuple[Any, ...]] = {}
    for condition in filters_for(table.model, key, sought):
        rows = list(table.filter(condition))
        found.update(zip(map(itemgetter(slice(len(key))), rows), rows, strict=True))
    return _by_key_as_sought(table.model, key, sought, found)


def _by_key_as_sought(
    model: type[models.Model], key: Sequence[str], sought: list[Key], found: dict[Key, Found]
) -> dict[Key, Found]:
    """Files each row under the key that was asked for: "ABC" may have found a row whose key is "abc"."""
    fields: list[Any] = [model._meta.get_field(name) for name in key]
    if not any(map(converts_values, fields)):
        return found
    by_column = {tuple(map(column_value_of_stored, fields, stored)): row for stored, row in found.items()}
    matches = {each: by_column.get(tuple(map(column_value, fields, each))) for each in sought}
    return {each: row for each, row in matches.items() if row is not None}


def filters_for(model: type[models.Model], key: Sequence[str], keys: list[Key]) -> list[models.Q]:
    """As few filters as possible that find these keys between them."""
    return _as_one_parameter(model, key, keys) or list(conditions(key, keys))


def any_of(model: type[models.Model], key: Sequence[str], keys: list[Key]) -> models.Q:
    """One filter for all of these keys."""
    return models.Q(*filters_for(model, key, keys), _connector=models.Q.OR)


def _as_one_parameter(model: type[models.Model], key: Sequence[str], keys: list[Key]) -> list[models.Q]:
    """One filter that passes all the keys as a JSON array, or none if they are few or not plain.

    The ORM would take longer to prepare each key than the database takes to find it.
    """
    sql_type = _SQL_TYPES.get(type(model._meta.get_field(key[0])))
    if len(key) > 1 or sql_type is None or len(keys) < _FEWEST_KEYS_FOR_A_LIST:
        return []
    sql = db.backend(router.db_for_write(model)).key_list_sql(sql_type)
    if sql is None:
        return []
    array = json.dumps([value for (value,) in keys], ensure_ascii=False)
    return [models.Q(_InList(key[0], sql, array))]


class _InList(models.Lookup):
    prepare_rhs = False

    def __init__(self, name: str, sql: str, array: str) -> None:
        super().__init__(models.F(name), array)
        self._sql = sql

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        column, parameters = self.process_lhs(compiler, connection)
        return f"{column} {self._sql}", (*parameters, self.rhs)


def conditions(key: Sequence[str], keys: list[Key]) -> Iterator[models.Q]:
    """Filters that find these keys between them. Keys that differ only in their last field share one IN."""
    step = _KEYS_PER_QUERY // len(key)
    for start in range(0, len(keys), step):
        endings = defaultdict(list)
        for *prefix, ending in keys[start : start + step]:
            endings[tuple(prefix)].append(ending)
        alternatives = [
            models.Q(*zip(key, prefix, strict=False), (f"{key[-1]}__in", values)) for prefix, values in endings.items()
        ]
        yield models.Q(*alternatives, _connector=models.Q.OR)
