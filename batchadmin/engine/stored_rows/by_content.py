"""Matches records with rows that have no natural key: by their values, counting duplicates."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack

from django.db import models

from batchadmin.engine.stored_rows.scan import Record
from batchadmin.items.stored_rows import StoredRow
from batchadmin.items.tables.comparable import Contents
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.items.values.model_fields import fixed_defaults, is_stamped, storable_fields
from batchadmin.spill import DiskDict, DiskList


class ContentMatcher(ExitStack):
    """Call `count_rows` for all the rows, then `matched` for all the records, then `unmatched` for the rows again."""

    def __init__(self, rows: TableRows, names: Collection[str], record_number_field: str | None) -> None:
        super().__init__()
        self._rows = rows
        self._fields = content_fields(rows, names, record_number_field)
        self._contents = Contents(self._fields)
        self.names = self._contents.names
        self._defaults = fixed_defaults(rows.model)
        self._free = self.enter_context(DiskDict[int]())  # by digest, the rows that no record has taken yet
        self._taken = self.enter_context(DiskDict[int]())
        self._pages = self.enter_context(DiskList[tuple[str, StoredRow]]())

    def count_rows(self, page: Sequence[StoredRow]) -> None:
        digests = list(map(self._contents.of_row, self._rows.as_fields_give(page, self._contents.names)))
        counts = Counter(digests)
        counts.update(self._free.among(counts))
        self._free.update(counts)
        without_values = [StoredRow(row.key, {}, row.primary_key) for row in page]
        self._pages.extend(list(zip(digests, without_values, strict=True)))

    def matched(self, records: Sequence[Record]) -> list[bool]:
        digests = [self._digest_of(record) for record in records]
        matched = _take(self._free, digests)
        taken = Counter(digest for digest, is_matched in zip(digests, matched, strict=True) if is_matched)
        taken.update(self._taken.among(taken))
        self._taken.update(taken)
        return matched

    def unmatched(self) -> Iterator[list[StoredRow]]:
        """The rows that no record matched. Of equal rows, the oldest count as matched."""
        for page in self._pages.pages():
            matched = _take(self._taken, [digest for digest, _ in page])
            left = [row.primary_key for (_, row), is_matched in zip(page, matched, strict=True) if not is_matched]
            yield self._rows.with_primary_keys(left)

    def _digest_of(self, record: Record) -> str:
        values = {**self._defaults, **record.values}
        if any(name not in values for name in self._contents.names):  # a new row would get a value that no row has
            return ""
        return self._contents.of_record(values)


def content_fields(rows: TableRows, names: Collection[str], record_number_field: str | None) -> list[models.Field]:
    """Those of the named fields that make two records the same."""
    fields = [field for field in storable_fields(rows.model) if field.attname in names]
    return [field for field in fields if _is_content(field, rows, record_number_field)]


def _is_content(field: models.Field, rows: TableRows, record_number_field: str | None) -> bool:
    is_replaced_by_save = bool(rows.save) and is_stamped(field)
    return field != rows.target.provenance and field.attname != record_number_field and not is_replaced_by_save


def _take(stock: DiskDict[int], digests: Sequence[str]) -> list[bool]:
    """Takes one from the stock for each digest, and says for which there was one left."""
    left = stock.among(set(digests))
    taken = []
    for digest in digests:
        is_in_stock = left.get(digest, 0) > 0
        if is_in_stock:
            left[digest] -= 1
        taken.append(is_in_stock)
    stock.update(left)
    return taken
