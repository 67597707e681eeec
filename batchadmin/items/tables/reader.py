from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import UUID

from django.db.models import Model, QuerySet

from batchadmin.items.chunk import Chunk, PartitionRange, even_ranges
from batchadmin.items.keys import key_texts
from batchadmin.items.protocols import Fact, Reader, ReadRequest, RunView
from batchadmin.items.tables.facts import columns_fact, table_fact
from batchadmin.items.tables.keyset import KeyedRows
from batchadmin.items.tables.row_pages import Key, RowPage


class QuerySetReader(Reader):
    """Reads a queryset, or the one that `queryset(run)` gives, in the order of a unique key.

    It gives model instances, or dicts if the queryset has `values()`. `key` is the primary key by default.
    With `ranges`, the writer is given a queryset for each range of keys. `lock=False` leaves rows unlocked.
    """

    kind = "a queryset"
    runs_own_code = False
    can_split = True
    reads_rows = True

    def __init__(
        self,
        queryset: QuerySet | Callable[[Any], QuerySet],
        *,
        key: str | Sequence[str] | None = None,
        ranges: bool = False,
        lock: bool = True,
    ) -> None:
        self._queryset = queryset
        self._key = [key] if isinstance(key, str) else key
        self._locks_rows = lock
        self.gives_querysets = ranges
        self.reads_partition_value = callable(queryset)
        if not callable(queryset):
            KeyedRows(queryset, self._key)  # so that a mistake shows when the job is defined

    def rows(self, run: RunView) -> KeyedRows:
        return KeyedRows(self.queryset(run), self._key)

    def queryset(self, run: RunView) -> QuerySet:
        return self._queryset(run) if callable(self._queryset) else self._queryset

    def definition(self, run: RunView) -> Mapping[str, Fact]:
        rows = self.rows(run)
        return {"table": table_fact(rows.model, rows.database), "key": columns_fact(rows.model, rows.key_fields)}

    def models_read(self, run: RunView) -> list[type[Model]]:
        return [self.rows(run).model]

    def primary_key_of(self, run: RunView, item: Any) -> Key | None:
        values = []
        for field in self.rows(run).model._meta.pk_fields:
            if not isinstance(item, Mapping):
                values.append(getattr(item, field.attname))
                continue
            selected = {field.attname, field.name, "pk"} & item.keys()
            if not selected:
                return None
            values.append(item[min(selected)])
        return tuple(values)

    def partitions(self, run: RunView, count: int, pinned_layout: Callable[[], Any]) -> list[PartitionRange]:
        keys = self.rows(run).only_keys()
        end = keys.last_key()
        ranges = even_ranges(keys.between(None, end).count(), count)
        found = []
        after = None
        for before, until in ranges:
            bound = end
            if until != ranges[-1][1]:
                bound = keys.nth_key(after, end, until - before - 1) or end
            found.append(PartitionRange({"first": None, "after": after, "bound": bound, "end": end}))
            after = bound
        return found

    @contextmanager
    def open(self, run: RunView, request: ReadRequest) -> Iterator[Iterator[Chunk]]:
        yield self._chunks(run, request)

    def _chunks(self, run: RunView, request: ReadRequest) -> Iterator[Chunk]:
        rows = self.rows(run)
        paged = rows.only_keys() if self.gives_querysets else rows
        cursor = request.cursor
        if not cursor:
            # The bound is fixed at the start, so that a step which adds rows to what it reads still ends.
            last_key = paged.last_key()
            cursor = {"first": None, "after": None, "bound": last_key, "end": last_key}

        is_last = False
        while not is_last:
            before = cursor["after"]
            page, is_last = paged.page(before, cursor["bound"], request.size)
            keys = page.keys
            if keys:
                cursor = {**cursor, "first": cursor["first"] or keys[0], "after": keys[-1]}
            chunk = chunk_of_rows(page, cursor, is_last)
            chunk = replace(chunk, fraction_read=1 if is_last else _fraction_read(cursor))
            if keys and request.may_rewrite:
                chunk = replace(chunk, check=rows.watch(keys, cursor["end"]))
            if keys and self.gives_querysets:
                chunk = replace(chunk, queryset=rows.between(before, keys[-1]))
            elif keys and self._locks_rows and request.may_rewrite:
                chunk = replace(chunk, lock_and_reread=partial(_lock_and_reread, rows, before, keys, chunk))
            yield chunk


def _lock_and_reread(rows: KeyedRows, after: Key | None, keys: list[Key], chunk: Chunk) -> Chunk:
    """A row that has left the queryset since it was fetched is no longer part of the work."""
    locked = set(keys)
    fresh_items = []
    fresh_keys = []
    for items, page_keys, _ in rows.locked(keys).pages(after, keys[-1], len(keys)):
        for item, key in zip(items, page_keys, strict=True):
            if key in locked:
                fresh_items.append(item)
                fresh_keys.append(key)
    page = RowPage(fresh_items, [list(column) for column in zip(*fresh_keys, strict=True)])
    fresh = chunk_of_rows(page, chunk.cursor, chunk.last)
    return replace(fresh, fraction_read=chunk.fraction_read)


def _fraction_read(cursor: Mapping[str, Any]) -> float | None:
    """An estimate from the range of keys, if they are numbers. Counting the rows would read them all."""
    leading_values = [cursor[name][0] for name in ("first", "after", "bound")]
    if not all(isinstance(value, int | UUID) for value in leading_values):
        return None
    first, after, bound = map(int, leading_values)
    return (after - first + 1) / (bound - first + 1)


def chunk_of_rows(page: RowPage, cursor: Any, last: bool) -> Chunk:
    items = page.items
    texts = key_texts(page.key_columns)
    return Chunk(items, range(len(items)), cursor, last, lambda index: repr(items[index]), keys=texts)
