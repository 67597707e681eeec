"""Finds the rows that refer to rows which are about to be deleted, whatever the deletion would do to them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import connections, models, router
from django.db.models.expressions import RawSQL

from batchadmin import db
from batchadmin.items.tables.fetch import Key, conditions, stored_rows
from batchadmin.items.values.model_fields import primary_key_names
from batchadmin.spill import PAGE_SIZE

Model = type[models.Model]


@dataclass(frozen=True)
class Reference:
    row: Key  # the primary key of the row that is referred to
    table: str  # the table that refers to it
    referrer: Key | None  # the primary key of the referring row, or None if that table has no model


class References:
    """The references to one model's rows. Views do not count: one that reports on the table refers to every row."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._alias = router.db_for_write(model)
        self._sql_names: dict[tuple[str, Model], str | None] = {}

    def to(self, primary_keys: Sequence[Key]) -> Iterator[Reference]:
        """It includes references among these rows. No cursor is open between two results."""
        keys = list(dict.fromkeys(primary_keys))
        for link in self._links:
            yield from link.to(keys)

    @property
    def refers_to_itself(self) -> bool:
        return any(link.referring and self._is_our_table(link.referring) for link in self._links)

    @cached_property
    def _links(self) -> list["_Link"]:
        joins: dict[db.ForeignKeyColumns, Model | None] = {}
        elsewhere: list[_Link] = []
        for field in self._relations():
            alias = self._database_of(field.model)
            if alias == self._alias:
                joins.setdefault(self._columns_of(field), field.model)
            elif alias:
                elsewhere.append(_LinkFromAnotherDatabase(self._model, field, alias))
        for columns in db.foreign_keys_to(self._model):
            if columns not in joins:
                joins[columns] = self._model_of(columns.table)
        joined = [_JoinedLink(self._model, columns, referring) for columns, referring in joins.items()]
        return [*joined, *elsewhere, *self._generic_links()]

    @cached_property
    def _models(self) -> list[Model]:
        """All models, through models included. Ours comes first, so that it is preferred to another of its table."""
        by_app = self._model._meta.apps.all_models.values()
        others = [each for app in by_app for each in app.values() if not each._meta.swapped]
        return list(dict.fromkeys([_concrete(self._model), *others]))

    def _relations(self) -> Iterator[Any]:
        """The fields that refer to our table. Starting from the referring side also finds hidden ones and proxies."""
        for model in self._models:
            for field in model._meta.local_fields:
                if not isinstance(field, models.ForeignObject) or isinstance(field.remote_field.model, str):
                    continue
                if all(self._is_our_table(target.model) for target in field.foreign_related_fields):
                    yield field

    def _generic_links(self) -> Iterator["_GenericLink"]:
        if self._model._meta.is_composite_pk:  # a GenericForeignKey cannot lead to one
            return
        pairs: dict[tuple[Any, Any], None] = {}  # proxies and children have copies of their parents' keys
        for model in self._models:
            private_fields: list[Any] = model._meta.private_fields
            for field in private_fields:
                if hasattr(field, "ct_field"):  # the class cannot be imported unless contenttypes is installed
                    pairs[model._meta.get_field(field.ct_field), model._meta.get_field(field.fk_field)] = None
        for type_field, id_field in pairs:
            # With multi-table inheritance, only the child has both.
            referring = id_field.model if issubclass(id_field.model, type_field.model) else type_field.model
            alias = self._database_of(referring)
            if alias is None:
                continue
            content_types = self._content_types(type_field.related_model, alias)
            if content_types:
                rows = referring._base_manager.using(alias).filter(
                    models.Q((f"{type_field.attname}__in", content_types))
                )
                yield _GenericLink(rows, id_field)

    def _content_types(self, content_type: Model, referring_alias: str) -> list[int]:
        """The ids of the content types of the model and its proxies. `get_for_model` would create missing ones."""
        alias = referring_alias if self._sql_name(referring_alias, content_type) else self._database_of(content_type)
        if alias is None:
            return []
        ours = [each._meta for each in self._models if self._is_our_table(each)]
        names = [models.Q(app_label=meta.app_label, model=meta.model_name) for meta in ours]
        found = content_type._base_manager.using(alias).filter(models.Q(*names, _connector=models.Q.OR))
        return list(found.values_list("pk", flat=True))

    def _columns_of(self, field: Any) -> db.ForeignKeyColumns:
        return db.ForeignKeyColumns(
            str(self._sql_name(self._alias, field.model)),
            tuple(each.column for each in field.local_related_fields),
            tuple(each.column for each in field.foreign_related_fields),
        )

    def _model_of(self, sql_name: str) -> Model | None:
        for model in self._models:
            if not model._meta.proxy and self._sql_name(self._alias, model) == sql_name:
                return model
        return None

    def _is_our_table(self, model: Model) -> bool:
        if _concrete(model) is _concrete(self._model):
            return True
        return model._meta.db_table == self._model._meta.db_table and self._database_of(model) == self._alias

    def _database_of(self, model: Model) -> str | None:
        """None if it has no table."""
        for choose in (router.db_for_write, router.db_for_read):
            try:
                alias = choose(model)
            except Exception:  # a router's way to say that the model is read-only
                continue
            if alias in connections and self._sql_name(alias, model):
                return alias
        return None

    def _sql_name(self, alias: str, model: Model) -> str | None:
        if (alias, model) not in self._sql_names:
            self._sql_names[alias, model] = db.sql_table_name(alias, model._meta.db_table)
        return self._sql_names[alias, model]


class _Link:
    """One way in which a table refers to ours."""

    referring: Model | None

    def to(self, keys: list[Key]) -> Iterator[Reference]:
        raise NotImplementedError


class _JoinedLink(_Link):
    """A reference within one database, found by a join, so that columns compare as they do for a constraint."""

    def __init__(self, model: Model, columns: db.ForeignKeyColumns, referring: Model | None) -> None:
        self.referring = referring
        self._model = model
        self._columns = columns
        self._connection = connections[router.db_for_write(model)]
        self._table = referring._meta.db_table if referring else columns.table.replace('"', "")
        self._our_key = list(model._meta.pk_fields)
        self._their_key = list(referring._meta.pk_fields) if referring else []

    def to(self, keys: list[Key]) -> Iterator[Reference]:
        length = len(self._our_key)
        for condition in conditions(primary_key_names(self._model), keys):
            for found in self._joined(condition):
                values = tuple(map(self._converted, [*self._our_key, *self._their_key], found))
                yield Reference(values[:length], self._table, values[length:] or None)

    def _joined(self, condition: models.Q) -> Iterator[tuple[Any, ...]]:
        ours, parameters = self._our_rows(condition)
        selected = [f"ours.batchadmin_{number}" for number in range(len(self._our_key))]
        selected += [f"theirs.{self._quoted(field.column)}" for field in self._their_key]
        names = ", ".join(selected)
        matches = [
            f"ours.batchadmin_{number} = theirs.{self._quoted(column)}"
            for number, column in enumerate(self._columns.columns, len(self._our_key))
        ]
        table = self._columns.table.replace("%", "%%")
        distinct = "" if self._their_key else "DISTINCT"
        join = f"SELECT {distinct} {names} FROM ({ours}) AS ours JOIN {table} AS theirs ON {' AND '.join(matches)}"

        # An order can make the database walk a whole index, so ask for one only if there are several pages.
        page = self._page(join, parameters)
        if len(page) == PAGE_SIZE:
            page = self._page(f"{join} ORDER BY {names}", parameters)
        yield from page
        after = f"({names}) > ({', '.join(['%s'] * len(selected))})"
        while len(page) == PAGE_SIZE:
            page = self._page(f"{join} WHERE {after} ORDER BY {names}", [*parameters, *page[-1]])
            yield from page

    def _our_rows(self, condition: models.Q) -> tuple[str, Sequence[Any]]:
        """A subquery that gives their primary keys, and then the columns that are referred to."""
        table = self._quoted(self._model._meta.db_table)
        columns = [*(field.column for field in self._our_key), *self._columns.target_columns]
        selected = {
            f"batchadmin_{number}": RawSQL(f"{table}.{self._quoted(column)}", [])
            for number, column in enumerate(columns)
        }
        rows = self._model._base_manager.filter(condition).order_by().values(**selected)
        sql, parameters = rows.query.get_compiler(self._connection.alias).as_sql()
        return sql, parameters

    def _page(self, query: str, parameters: Sequence[Any]) -> list[tuple[Any, ...]]:
        with self._connection.cursor() as cursor:
            cursor.execute(f"{query} LIMIT {PAGE_SIZE}", parameters)
            return list(cursor.fetchall())

    def _quoted(self, name: str | None) -> str:
        return self._connection.ops.quote_name(str(name)).replace("%", "%%")

    def _converted(self, field: Any, value: Any) -> Any:
        column = field.cached_col
        for convert in [*self._connection.ops.get_db_converters(column), *column.get_db_converters(self._connection)]:
            value = convert(value, column, self._connection)
        return value


class _LinkFromAnotherDatabase(_Link):
    def __init__(self, model: Model, field: Any, alias: str) -> None:
        self.referring = field.model
        self._model = model
        self._rows = field.model._base_manager.using(alias)
        self._names = [each.attname for each in field.local_related_fields]
        attnames = {each.column: each.attname for each in model._meta.concrete_fields}
        self._targets = [attnames[each.column] for each in field.foreign_related_fields]

    def to(self, keys: list[Key]) -> Iterator[Reference]:
        keys_by_value = defaultdict(list)
        for key, row in stored_rows(self._model, primary_key_names(self._model), keys, self._targets).items():
            value = tuple(row[name] for name in self._targets)
            if None not in value:
                keys_by_value[value].append(key)
        return _references_by_value(self._rows, self._names, keys_by_value)


class _GenericLink(_Link):
    """`rows` are those that have one of our content types."""

    def __init__(self, rows: models.QuerySet, id_field: models.Field) -> None:
        self.referring = rows.model
        self._rows = rows
        self._id_field = id_field

    def to(self, keys: list[Key]) -> Iterator[Reference]:
        keys_by_value = defaultdict(list)
        for key in keys:
            for object_id in self._object_ids(key[0]):
                keys_by_value[(object_id,)].append(key)
        return _references_by_value(self._rows, [self._id_field.attname], keys_by_value)

    def _object_ids(self, primary_key: Any) -> set[Any]:
        """The values that the id field may hold for that key.

        There are none if, say, it holds numbers and not words.
        """
        texts = [str(primary_key)]
        if isinstance(primary_key, UUID):
            texts.append(primary_key.hex)  # as SQLite stores it
        try:
            object_ids = set(map(self._id_field.to_python, texts))
        except ValidationError:
            return set()
        return {each for each in object_ids if not isinstance(each, int) or each.bit_length() < 64}


def _references_by_value(
    rows: models.QuerySet, names: Sequence[str], keys_by_value: Mapping[Key, list[Key]]
) -> Iterator[Reference]:
    for condition in conditions(names, list(keys_by_value)):
        for found in _in_pages(rows.filter(condition), names):
            referrer = tuple(found[name] for name in primary_key_names(rows.model))
            for key in keys_by_value.get(tuple(found[name] for name in names), ()):
                yield Reference(key, rows.model._meta.db_table, referrer)


def _in_pages(rows: models.QuerySet, names: Sequence[str]) -> Iterator[dict[str, Any]]:
    values = rows.values(*dict.fromkeys(["pk", *primary_key_names(rows.model), *names]))
    page = list(values.order_by()[:PAGE_SIZE])
    in_order = values.order_by(*primary_key_names(rows.model))
    if len(page) == PAGE_SIZE:
        page = list(in_order[:PAGE_SIZE])
    yield from page
    while len(page) == PAGE_SIZE:
        page = list(in_order.filter(pk__gt=page[-1]["pk"])[:PAGE_SIZE])
        yield from page


def _concrete(model: Model) -> Model:
    return model._meta.concrete_model or model
