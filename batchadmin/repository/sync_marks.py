"""Which rows a sync has marked, and what they held before."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence

from batchadmin.items.tables.keyset import KeyedRows
from batchadmin.repository.models import SyncMark
from batchadmin.spill import PAGE_SIZE, in_pages

_KEYS_PER_QUERY = 900


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def pages(table: str) -> Iterator[list[SyncMark]]:
    keyed = KeyedRows(SyncMark.objects.filter(table=table), ["table", "key_sha256"])
    return (page for page, _, _ in keyed.pages(None, keyed.last_key(), PAGE_SIZE))


def put(table: str, marks: Sequence[tuple[str, str, str]]) -> None:
    """Each is a row's key, and the JSON of its marked fields before and after."""
    SyncMark.objects.bulk_create(
        [
            SyncMark(table=table, key_sha256=_digest(key), key=key, before=before, after=after)
            for key, before, after in marks
        ],
        update_conflicts=True,
        unique_fields=["table", "key_sha256"],
        update_fields=["before", "after"],
    )


def forget(table: str, keys: Iterable[str]) -> None:
    for page in in_pages(map(_digest, keys), _KEYS_PER_QUERY):
        SyncMark.objects.filter(table=table, key_sha256__in=page).delete()
