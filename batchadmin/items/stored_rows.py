"""Looks up what a table already holds, in queries small enough for any database."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from django.db import connections, models, router
from django.db.models.expressions import RawSQL

_KEYS_PER_QUERY = 900
_PLAIN_KEYS: dict[type, str] = {
    **dict.fromkeys([models.CharField, models.TextField], "text"),
    **dict.fromkeys([models.IntegerField, models.BigIntegerField, models.AutoField, models.BigAutoField], "bigint"),
}


def stored_rows(
    model: type[models.Model],
    key: Sequence[str],
    keys: Iterable[tuple[Any, ...]],
    names: Iterable[str] = (),
    lock: bool = False,
) -> dict[tuple[Any, ...], dict[str, Any]]:
    """The named values of each row that has one of these keys."""
    table = model._base_manager.using(router.db_for_write(model)).order_by().values(*dict.fromkeys([*key, *names]))
    sought = list(dict.fromkeys(keys))
    table = table.select_for_update(no_key=True) if lock else table
    return {
        tuple(row[name] for name in key): row
        for condition in _as_one_parameter(model, key, sought) or conditions(key, sought)
        for row in table.filter(condition)
    }


def _as_one_parameter(model: type[models.Model], key: Sequence[str], keys: list[tuple[Any, ...]]) -> list[models.Q]:
    """For many plain keys: the ORM would take longer to prepare each than the database takes to find it."""
    kind = _PLAIN_KEYS.get(type(model._meta.get_field(key[0])))
    if len(key) > 1 or kind is None or len(keys) < _KEYS_PER_QUERY // 10:
        return []
    on_postgres = connections[router.db_for_write(model)].vendor == "postgresql"
    sql = f"SELECT json_array_elements_text(%s::json)::{kind}" if on_postgres else "SELECT value FROM json_each(%s)"
    return [models.Q((f"{key[0]}__in", RawSQL(sql, [json.dumps([each for (each,) in keys], ensure_ascii=False)])))]


def conditions(key: Sequence[str], keys: list[tuple[Any, ...]]) -> Iterator[models.Q]:
    step = _KEYS_PER_QUERY // len(key)
    for start in range(0, len(keys), step):
        endings = defaultdict(list)
        for *prefix, ending in keys[start : start + step]:
            endings[tuple(prefix)].append(ending)
        alternatives = [
            models.Q(*zip(key, prefix, strict=False), (f"{key[-1]}__in", values)) for prefix, values in endings.items()
        ]
        yield models.Q(*alternatives, _connector=models.Q.OR)
