from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS, router
from django.db.models import Field, Q, QuerySet
from django.db.models.query import ModelIterable, ValuesIterable

from batchadmin.db.routing import primary_of
from batchadmin.errors import BatchError, InvalidJobDefinition
from batchadmin.items.chunk import Chunk, PartitionRange, even_ranges
from batchadmin.items.keys import key_text, key_texts
from batchadmin.items.tables.fetch import conditions, stored_rows
from batchadmin.items.values.model_fields import field_named, unique_sets
from batchadmin.text import quoted

if TYPE_CHECKING:
    from batchadmin.engine.steps.run import Run

Key = tuple[Any, ...]


class QuerySetReader:
    """Reads a queryset, or the one that `queryset(run)` gives, in the order of a unique key.

    It gives model instances, or dicts if the queryset has `values()`. `key` is the primary key by default.
    With `ranges`, the writer is given a queryset for each range of keys. `lock=False` leaves rows unlocked.
    """

    def __init__(
        self,
        queryset: QuerySet | Callable[["Run"], QuerySet],
        *,
        key: str | Sequence[str] | None = None,
        ranges: bool = False,
        lock: bool = True,
    ) -> None:
        self._queryset, self._key = queryset, [key] if isinstance(key, str) else key
        self.ranges, self.lock = ranges, lock
        if not callable(queryset):
            KeyedRows(queryset, self._key)

    def rows(self, run: "Run") -> "KeyedRows":
        return KeyedRows(self._queryset(run) if callable(self._queryset) else self._queryset, self._key)

    @property
    def depends_on_run(self) -> bool:
        return callable(self._queryset)

    def shares(self, run: "Run", parts: int) -> Iterator[PartitionRange]:
        keys = self.rows(run).only_keys()
        after, end = None, keys.last_key()
        ranges = even_ranges(keys.between(None, end).count(), parts)
        for before, until in ranges:
            is_last = until == ranges[-1][1]
            bound = end if is_last else keys.nth_key(after, end, until - before - 1) or end
            yield PartitionRange({"first": None, "after": after, "bound": bound, "end": end})
            after = bound

    def chunks(self, run: "Run", cursor: Any, size: int, may_rewrite: bool) -> Iterator[Chunk]:
        """The bound is fixed at the start, so that a step which adds rows to what it reads still ends."""
        rows = self.rows(run)
        pages = rows.only_keys() if self.ranges else rows
        cursor = cursor or {"first": None, "after": None, **dict.fromkeys(["bound", "end"], pages.last_key())}
        first, after, bound, end = (cursor[name] for name in ("first", "after", "bound", "end"))
        for items, keys, last in pages.pages(after, bound, size):
            first, before, after = first or next(iter(keys), None), after, keys[-1] if keys else after
            chunk = chunk_of_rows(items, keys, {"first": first, "after": after, "bound": bound, "end": end}, last)
            chunk = replace(chunk, share=1 if last else _share(first, after, bound))
            if keys and may_rewrite:
                chunk = replace(chunk, check=rows.watch(keys, end))
            if keys and self.ranges:
                chunk = replace(chunk, whole=rows.between(before, keys[-1]))
            elif keys and self.lock and may_rewrite:
                chunk = replace(chunk, hold=partial(_held, rows, before, keys, chunk))
            yield chunk


def _held(rows: "KeyedRows", after: Key | None, keys: list[Key], chunk: Chunk) -> Chunk:
    """A row that has left the queryset since it was fetched is no longer part of the work."""
    locked = set(keys)
    found = [
        (item, key)
        for items, got, _ in rows.locked(keys).pages(after, keys[-1], len(keys))
        for item, key in zip(items, got, strict=True)
        if key in locked
    ]
    fresh = chunk_of_rows([item for item, _ in found], [key for _, key in found], chunk.cursor, chunk.last)
    return replace(fresh, share=chunk.share)


def _share(*keys: Any) -> float | None:
    """Of the range of keys, if they are numbers. Counting the rows would read them all."""
    if not all(isinstance(key[0], int | UUID) for key in keys):
        return None
    first, after, bound = (int(key[0]) for key in keys)
    return (after - first + 1) / (bound - first + 1)


def chunk_of_rows(items: Sequence[Any], keys: Sequence[Key], cursor: Any, last: bool) -> Chunk:
    texts = key_texts(list(zip(*keys, strict=True)))
    return Chunk(items, range(len(items)), cursor, last, lambda index: repr(items[index]), keys=texts)


class KeyedRows:
    """Pages by key, never by offset: rows that leave the queryset cannot shift the rest. It holds no cursor open."""

    def __init__(self, queryset: Any, key: Sequence[str] | None = None) -> None:
        if not isinstance(queryset, QuerySet) or queryset._iterable_class not in (ModelIterable, ValuesIterable):
            raise InvalidJobDefinition(
                "Give QuerySetReader a queryset of instances or of values(), such as Model.objects.all()."
            )
        model, query = queryset.model, queryset.query
        fields = [field_named(model, name) for name in key] if key and key != ["pk"] else list(model._meta.pk_fields)
        if any(field.null for field in fields) or not any(unique <= set(fields) for unique in unique_sets(model)):
            raise InvalidJobDefinition(
                f"Paging {model.__name__} by {key} could pass over rows; give a key that is unique and never null."
            )
        self.key_fields, self._columns = fields, [field.attname for field in fields]
        ordering = [model._meta.pk.attname if name == "pk" else name for name in query.order_by]
        if query.is_sliced or query.combinator or ordering not in ([], self._columns, [each.name for each in fields]):
            raise InvalidJobDefinition(
                f"{model.__name__} is read in the order of its key, so leave out order_by(), slices and unions; "
                "for another order, give key=[FIELD, ..., 'id']."
            )
        self._queryset, self.model = queryset.order_by(*self._columns), model
        self._names = [self._selected_name(field) for field in fields]

    def __str__(self) -> str:
        return f"{self._queryset.model._meta.label} by {', '.join(self._columns)}"

    @property
    def database(self) -> str:
        return self._queryset.db

    def _selected_name(self, field: Field) -> str:
        selected = self._queryset._fields or [field.attname]  # type: ignore[attr-defined]
        for name in (field.attname, field.name, *(["pk"] if field.primary_key else [])):
            if name in selected:
                return name
        raise InvalidJobDefinition(f"Add the key, {field.name}, to the queryset's values().")

    def last_key(self) -> Key | None:
        row = self._queryset.reverse()[:1]
        return next(map(self._key_of, row), None)

    def nth_key(self, after: Key | None, bound: Key | None, index: int) -> Key | None:
        return next(map(self._key_of, self.between(after, bound)[index : index + 1]), None)

    def pages(self, after: Key | None, bound: Key | None, size: int) -> Iterator[tuple[list[Any], list[Key], bool]]:
        """Each page's rows and keys, and whether it is the last. No row lies within a bound of None."""
        while True:
            rows = list(self.between(after, bound)[: size + 1])
            keys = list(map(self._key_of, rows))
            for one, following in pairwise(keys):
                if one == following:
                    raise BatchError(f"The queryset gives the key {quoted(key_text(one))} twice; add distinct().")
            yield rows[:size], keys[:size], len(rows) <= size
            if len(rows) <= size:
                return
            after = keys[size - 1]

    def between(self, after: Key | None, bound: Key | None) -> QuerySet:
        if not bound:
            return self._queryset.none()
        within = self._queryset.filter(**{f"{self._columns[0]}__lte": bound[0]})
        within = within.exclude(self._beyond(bound)) if len(bound) > 1 else within
        return within.filter(self._beyond(after)) if after else within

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
        """A check that none of these rows has taken another key within the bound, where it could be read again."""
        names = [field.attname for field in self.model._meta.pk_fields]
        if set(self._columns) <= set(names):
            return None
        primary = primary_of(self.model, self._queryset.db)
        table = self.model._base_manager.using(primary).order_by().values_list(*names)
        own = [row for condition in conditions(self._columns, list(keys)) for row in table.filter(condition)]

        def check() -> None:
            within = self.between(None, bound).using(primary).values_list(*self._columns)
            if {key for condition in conditions(names, own) for key in within.filter(condition)} - set(keys):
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
        # The first condition adds nothing, but lets an index find the place.
        return Q((f"{pairs[0][0]}__gte", key[0])) & Q(*later, _connector=Q.OR) if len(key) > 1 else later[0]
