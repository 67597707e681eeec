"""Pages through a queryset by a unique key."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import attrgetter, eq
from typing import Any

from django.db import DEFAULT_DB_ALIAS, router
from django.db.models import Field, Q, QuerySet
from django.db.models.query import ModelIterable, ValuesIterable

from batchadmin.db.routing import primary_of
from batchadmin.errors import BatchError, InvalidJobDefinition
from batchadmin.items.keys import key_text
from batchadmin.items.tables.fetch import conditions, stored_rows
from batchadmin.items.tables.row_pages import Key, RowPage, fetch_values
from batchadmin.items.values.model_fields import field_named, primary_key_names, unique_sets
from batchadmin.text import quoted


class KeyedRows:
    """Pages by key, never by offset: rows that leave the queryset cannot shift the rest. It holds no cursor open."""

    def __init__(self, queryset: Any, key: Sequence[str] | None = None) -> None:
        if not isinstance(queryset, QuerySet) or queryset._iterable_class not in (ModelIterable, ValuesIterable):
            raise InvalidJobDefinition(
                "Give QuerySetReader a queryset of instances or of values(), such as Model.objects.all()."
            )
        model = queryset.model
        query = queryset.query
        if key and key != ["pk"]:
            fields = [field_named(model, name) for name in key]
        else:
            fields = list(model._meta.pk_fields)
        if any(field.null for field in fields) or not any(unique <= set(fields) for unique in unique_sets(model)):
            raise InvalidJobDefinition(
                f"Reading {model.__name__} in the order of {key} could miss rows; "
                "give QuerySetReader a key that is unique and never null."
            )
        self.key_fields = fields
        self._columns = [field.attname for field in fields]
        ordering = [model._meta.pk.attname if name == "pk" else name for name in query.order_by]
        if query.is_sliced or query.combinator or ordering not in ([], self._columns, [each.name for each in fields]):
            raise InvalidJobDefinition(
                f"{model.__name__} is read in the order of its key, so leave out order_by(), slices and unions; "
                "for another order, give key=[FIELD, ..., 'id']."
            )
        self._queryset = queryset.order_by(*self._columns)
        self.model = model
        self._names = [self._selected_name(field) for field in fields]

    def __str__(self) -> str:
        return f"{self._queryset.model._meta.label} by {', '.join(self._columns)}"

    @property
    def database(self) -> str:
        return self._queryset.db

    def _selected_name(self, field: Field) -> str:
        selected = self._queryset._fields or [field.attname]  # type: ignore[attr-defined]
        names = [field.attname, field.name]
        if field.primary_key:
            names.append("pk")
        for name in names:
            if name in selected:
                return name
        raise InvalidJobDefinition(f"Add the key, {field.name}, to the queryset's values().")

    def last_key(self) -> Key | None:
        row = self._queryset.reverse()[:1]
        return next(map(self._key_of, row), None)

    def nth_key(self, after: Key | None, bound: Key | None, index: int) -> Key | None:
        return next(map(self._key_of, self.between(after, bound)[index : index + 1]), None)

    def pages(self, after: Key | None, bound: Key | None, size: int) -> Iterator[tuple[Any, list[Key], bool]]:
        """Each page's rows and keys, and whether it is the last."""
        while True:
            page, is_last = self.page(after, bound, size)
            yield page.items, page.keys, is_last
            if is_last:
                return
            after = page.last_key

    def page(self, after: Key | None, bound: Key | None, size: int) -> tuple[RowPage, bool]:
        """The next rows, and whether they are the last. No row lies within a bound of None."""
        page = self._fetch(self.between(after, bound)[: size + 1])  # one more shows whether any follow
        keys = page.key_columns[0] if len(self._names) == 1 else page.keys
        repeats = list(map(eq, keys, keys[1:]))
        if any(repeats):
            repeated = key_text(page.keys[repeats.index(True)])
            raise BatchError(f"The queryset gives the key {quoted(repeated)} twice; add distinct().")
        if len(page) <= size:
            return page, True
        return page.part(0, size), False

    def _fetch(self, queryset: QuerySet) -> RowPage:
        if queryset._iterable_class is ModelIterable:
            instances = list(queryset)
            return RowPage(instances, [list(map(attrgetter(name), instances)) for name in self._names])
        rows = fetch_values(queryset)
        return RowPage(rows, [list(rows.columns[name]) if rows else [] for name in self._names])

    def between(self, after: Key | None, bound: Key | None) -> QuerySet:
        if not bound:
            return self._queryset.none()
        within = self._queryset.filter(**{f"{self._columns[0]}__lte": bound[0]})
        if len(bound) > 1:
            within = within.exclude(self._beyond(bound))
        if after:
            within = within.filter(self._beyond(after))
        return within

    def only_keys(self) -> "KeyedRows":
        return KeyedRows(self._queryset.values(*self._columns), self._columns)

    def locked(self, keys: Sequence[Key]) -> "KeyedRows":
        """In a chunk's transaction, locks these rows. Returns all the rows as that transaction sees them."""
        model = self._queryset.model
        if self._queryset.db != DEFAULT_DB_ALIAS or router.db_for_write(model) != DEFAULT_DB_ALIAS:
            return self
        stored_rows(model, self._columns, keys, lock=True)  # apart, since joins or distinct() may not allow a lock
        return KeyedRows(self._queryset.using(DEFAULT_DB_ALIAS), self._columns)

    def watch(self, keys: Sequence[Key], bound: Key | None) -> Callable[[], None] | None:
        """Returns a check to run after the chunk's work, or None if the key is the primary key.

        The check fails if one of these rows has taken another key within the bound, where it could be read again.
        """
        names = primary_key_names(self.model)
        if set(self._columns) <= set(names):
            return None
        primary = primary_of(self.model, self._queryset.db)
        table = self.model._base_manager.using(primary).order_by().values_list(*names)
        own = [row for condition in conditions(self._columns, list(keys)) for row in table.filter(condition)]

        def check() -> None:
            within = self.between(None, bound).using(primary).values_list(*self._columns)
            keys_now = {key for condition in conditions(names, own) for key in within.filter(condition)}
            if not keys_now <= set(keys):
                raise BatchError(
                    f"A row of {self} changed its key while it was worked on, so it could be read again; "
                    "give a key that does not change."
                )

        return check

    def _key_of(self, row: Any) -> Key:
        return tuple(row[name] if isinstance(row, Mapping) else getattr(row, name) for name in self._names)

    def _beyond(self, key: Key) -> Q:
        pairs = list(zip(self._columns, key, strict=True))
        later = [Q(*pairs[:at], (f"{name}__gt", value)) for at, (name, value) in enumerate(pairs)]
        if len(key) == 1:
            return later[0]
        # The first condition adds nothing, but lets an index find the place.
        return Q((f"{self._columns[0]}__gte", key[0])) & Q(*later, _connector=Q.OR)
