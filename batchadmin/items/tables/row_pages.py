"""Consecutive rows of a queryset. Those of values() are held by column, and become dicts only if code asks for them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db import connections
from django.db.models import QuerySet

from batchadmin import db
from batchadmin.db.columns import as_columns
from batchadmin.db.protocol import FetchedColumn
from batchadmin.errors import BatchError
from batchadmin.items.values.columns import as_dicts

Key = tuple[Any, ...]


class ValueRows(Sequence[dict[str, Any]]):
    """The dicts that a queryset with values() gives."""

    def __init__(self, columns: dict[str, FetchedColumn]) -> None:
        self.columns = columns
        self._dicts: list[dict[str, Any]] | None = None

    @property
    def may_be_edited(self) -> bool:
        """Whether some code has had the dicts. If so they count, and not the columns."""
        return self._dicts is not None

    def __len__(self) -> int:
        return next((len(column.values) for column in self.columns.values()), 0)

    def __getitem__(self, index: Any) -> Any:
        return self._as_dicts()[index]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self._as_dicts())

    def _as_dicts(self) -> list[dict[str, Any]]:
        if self._dicts is None:
            self._dicts = as_dicts({name: column.parsed() for name, column in self.columns.items()})
        return self._dicts


@dataclass
class RowPage:
    items: Any  # a list of instances, or ValueRows
    key_columns: list[list[Any]]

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
        whole = self.items.columns
        columns = {name: FetchedColumn(values[start:stop], parse) for name, (values, parse) in whole.items()}
        return RowPage(ValueRows(columns), key_columns)

    def drop_last_row(self) -> None:
        """In place, since a copy would touch every value."""
        for keys in self.key_columns:
            keys.pop()
        if isinstance(self.items, ValueRows):
            for column in self.items.columns.values():
                column.values.pop()
        else:
            self.items.pop()


def fetch_values(queryset: QuerySet) -> ValueRows:
    """The same as iterating over a queryset with values(), without a dict for each row."""
    if _iterates_in_its_own_way(queryset):
        dicts = list(queryset)
        if any(each.keys() != dicts[0].keys() for each in dicts):
            raise BatchError("The queryset gives rows with different keys; have it give the same keys for every row.")
        columns = {name: FetchedColumn([each[name] for each in dicts]) for name in (dicts[0] if dicts else ())}
        return ValueRows(columns)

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
    return any(getattr(type(queryset), name) is not getattr(QuerySet, name) for name in ("__iter__", "_fetch_all"))


def joined_pages(pages: Sequence[RowPage]) -> RowPage:
    if not pages:
        return RowPage([], [])
    if len(pages) == 1:
        return pages[0]
    key_columns = [_joined(parts) for parts in zip(*(page.key_columns for page in pages), strict=True)]
    if not isinstance(pages[0].items, ValueRows):
        return RowPage(_joined(page.items for page in pages), key_columns)
    columns = {name: _joined_column([page.items.columns[name] for page in pages]) for name in pages[0].items.columns}
    return RowPage(ValueRows(columns), key_columns)


def _joined_column(parts: Sequence[FetchedColumn]) -> FetchedColumn:
    parse = parts[0].parse
    if all(part.parse == parse for part in parts):
        return FetchedColumn(_joined(part.values for part in parts), parse)
    return FetchedColumn(_joined(part.parsed() for part in parts))  # a setting changed between two queries


def _joined(lists: Iterable[list[Any]]) -> list[Any]:
    joined = []
    for each in lists:
        joined += each
    return joined
