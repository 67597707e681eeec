"""Which rows a sync has marked, and what they held before."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence

from batchadmin.items.keys import key_text
from batchadmin.items.stored_rows import StoredRow
from batchadmin.items.tables.keyset import KeyedRows
from batchadmin.repository.models import SyncMark
from batchadmin.spill import PAGE_SIZE, in_pages

_KEYS_PER_QUERY = 900


def _digest(key: str, values: str) -> str:
    """Syncs that mark different fields of one row have a mark each."""
    return hashlib.sha256(json.dumps([key, sorted(json.loads(values))]).encode()).hexdigest()


def pages(table: str) -> Iterator[list[SyncMark]]:
    keyed = KeyedRows(SyncMark.objects.filter(table=table), ["table", "digest"])
    return (page for page, _, _ in keyed.pages(None, keyed.last_key(), PAGE_SIZE))


def put(table: str, marks: Sequence[tuple[StoredRow, str, str]]) -> None:
    """Stores marks. Each is given as a row, and the JSON of its marked fields before and after."""
    new = [
        SyncMark(
            table=table,
            digest=_digest(row.key, after),
            key=row.key,
            primary_key=key_text(row.primary_key),
            before=before,
            after=after,
        )
        for row, before, after in marks
    ]
    SyncMark.objects.bulk_create(
        new, update_conflicts=True, unique_fields=["table", "digest"], update_fields=["primary_key", "before", "after"]
    )


def forget(table: str, marks: Iterable[tuple[str, str]]) -> None:
    """Deletes marks. Each is given as a row's key, and the JSON of its marked fields."""
    for page in in_pages((_digest(key, values) for key, values in marks), _KEYS_PER_QUERY):
        SyncMark.objects.filter(table=table, digest__in=page).delete()
