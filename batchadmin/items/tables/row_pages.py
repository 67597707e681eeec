"""Consecutive rows of a queryset. Those of values() are held by column, and become dicts only if code asks for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db import connections
from django.db.models import QuerySet
from django.db.models.query import ValuesIterable

from batchadmin import db
from batchadmin.db.columns import as_columns
from batchadmin.errors import BatchError
from batchadmin.items.values.columns import DictsByColumn, joined_columns

Key = tuple[Any, ...]


class ValueRows(DictsByColumn):
    """The dicts that a queryset with values() gives."""

    def __init__(self, columns: dict[str, Sequence[Any]]) -> None:
        super().__init__(columns, max(map(len, columns.values()), default=0))


@dataclass
class RowPage:
    items: Any  # a list of instances, or ValueRows
    key_columns: list[Sequence[Any]]

    def __len__(self) -> int:
        return len(self.items)

    @property
    def keys(self) -> list[Key]:
        return list(zip(*self.key_columns, strict=True))

    @property
    def last_key(self) -> Key:
        return tuple(column[-1] for column in self.key_columns)

    def part(self, start: int, stop: int) -> "RowPage":
        key_columns = [column[start:stop] for column in self.key_columns]
        if not isinstance(self.items, ValueRows):
            return RowPage(self.items[start:stop], key_columns)
        columns = {name: values[start:stop] for name, values in self.items.columns.items()}
        return RowPage(ValueRows(columns), key_columns)


def fetch_values(queryset: QuerySet) -> ValueRows:
    """The same as iterating over a queryset with values(), without a dict for each row."""
    if _iterates_in_its_own_way(queryset):
        dicts = list(queryset)
        if not dicts:
            return ValueRows({})
        if any(each.keys() != dicts[0].keys() for each in dicts):
            raise BatchError("The queryset gives rows with different keys; have it give the same keys for every row.")
        return ValueRows({name: [each[name] for each in dicts] for name in dicts[0]})

    query: Any = queryset.query
    names = list(query.selected or [*query.extra_select, *query.values_select, *query.annotation_select])
    compiler = query.get_compiler(queryset.db)
    try:
        sql, parameters = compiler.as_sql()
    except EmptyResultSet:
        return ValueRows({})
    connection = connections[queryset.db]
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        has_converters = compiler.get_converters([expression for expression, _, _ in compiler.select])
        # A composite primary key takes several columns for one name, and distinct() may add some.
        if has_converters or len(cursor.description) != len(names):
            fetched = as_columns(list(compiler.results_iter([cursor.fetchall()])), len(names))
        else:
            fetched = db.backend(queryset.db).fetch_columns(connection, cursor)
    return ValueRows(dict(zip(names, fetched, strict=True)))


def _iterates_in_its_own_way(queryset: QuerySet) -> bool:
    if queryset._iterable_class is not ValuesIterable:
        return True
    return any(getattr(type(queryset), name) is not getattr(QuerySet, name) for name in ("__iter__", "_fetch_all"))


def joined_pages(pages: Sequence[RowPage]) -> RowPage:
    if not pages:
        return RowPage([], [])
    if len(pages) == 1:
        return pages[0]
    key_columns = [joined_columns(parts) for parts in zip(*(page.key_columns for page in pages), strict=True)]
    if not isinstance(pages[0].items, ValueRows):
        return RowPage(joined_columns([page.items for page in pages]), key_columns)
    columns = {name: joined_columns([page.items.columns[name] for page in pages]) for name in pages[0].items.columns}
    return RowPage(ValueRows(columns), key_columns)
