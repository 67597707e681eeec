"""Looks up what a table already holds, in queries small enough for any database."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from django.db import models, router

_KEYS_PER_QUERY = 900


def stored_rows(
    model: type[models.Model],
    key: Sequence[str],
    keys: Iterable[tuple[Any, ...]],
    names: Iterable[str] = (),
    lock: bool = False,
) -> dict[tuple[Any, ...], dict[str, Any]]:
    """The named values of each row that has one of these keys."""
    table = model._base_manager.using(router.db_for_write(model)).order_by().values(*dict.fromkeys([*key, *names]))
    table = table.select_for_update(no_key=True) if lock else table
    return {
        tuple(row[name] for name in key): row
        for condition in conditions(key, list(dict.fromkeys(keys)))
        for row in table.filter(condition)
    }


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
