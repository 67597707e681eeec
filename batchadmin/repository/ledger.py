"""What became of each record, packed into one row for each chunk: a row for each record would halve the load rate."""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import add, sub
from os.path import commonprefix
from typing import Any

from django.db.models import Max, Q, QuerySet

from batchadmin import db
from batchadmin.repository.models import LedgerPage

WRITTEN = "w"
PRESENT = "p"
AMENDED = "a"
FILTERED = "f"
REJECTED = "r"
ACCEPTED = WRITTEN + PRESENT + AMENDED
OUTCOME_NAMES = {
    WRITTEN: "written",
    PRESENT: "already present",
    AMENDED: "amended",
    FILTERED: "filtered",
    REJECTED: "rejected",
}

_PAGES_PER_QUERY = 20
_LONGEST_PREFIX = 64


@dataclass(frozen=True)
class Entry:
    first_record: int
    outcomes: str  # a letter for each record
    keys: Sequence[str] | None
    lines: Sequence[int] | None
    packed_places: Mapping[str, bytes] | None = None

    def save(self, step_id: int) -> None:
        page = self.packed_places or pack_places(self.keys, self.lines)
        outcomes = zlib.compress(self.outcomes.encode(), 1)
        db.insert(LedgerPage, step_id=step_id, first_record=self.first_record, outcomes=outcomes, **page)


def pack_places(keys: Sequence[str] | None, lines: Sequence[int] | None) -> dict[str, bytes]:
    # Each line number is stored minus its index in the chunk, so 101, 102, 103 become 101, 101, 101 and compress well.
    shifts = None if lines is None else list(map(sub, lines, range(len(lines))))
    places = json.dumps([keys, shifts], separators=(",", ":"))
    columns: dict[str, Any] = {"places": zlib.compress(places.encode(), 1)}
    if keys:
        lowest = _sortable(min(keys))
        highest = _sortable(max(keys))
        prefix = commonprefix([lowest, highest])[:_LONGEST_PREFIX]  # noqa: RUF071 (these are not paths)
        columns |= {"key_prefix": prefix, "lowest_key": lowest, "highest_key": highest}
    return columns


def _sortable(key: str) -> bytes:
    """Bytes compare as Python's text does, whatever the database's collation."""
    return key.encode(errors="surrogatepass")


def _unpacked(pages: QuerySet[LedgerPage], containing: bytes = b"") -> Iterator[tuple[int, Entry]]:
    ids = sorted(pages.values_list("pk", flat=True))
    for start in range(0, len(ids), _PAGES_PER_QUERY):
        for page in LedgerPage.objects.filter(pk__in=ids[start : start + _PAGES_PER_QUERY]).order_by("pk"):
            places = zlib.decompress(page.places)
            if containing not in places:
                continue
            keys, shifts = json.loads(places)
            lines = None if shifts is None else list(map(add, shifts, range(len(shifts))))
            outcomes = zlib.decompress(page.outcomes).decode()
            yield page.step_id, Entry(page.first_record, outcomes, keys, lines)


def entries(step_id: int) -> Iterator[Entry]:
    return (entry for _, entry in _unpacked(LedgerPage.objects.filter(step_id=step_id)))


def entries_after(page_id: int, step_ids: Sequence[int]) -> tuple[int, Iterator[Entry]]:
    """Returns the id of the last page, to pass to the next call, and the entries up to it."""
    pages = LedgerPage.objects.filter(step__in=step_ids, pk__gt=page_id)
    last = pages.aggregate(last=Max("pk"))["last"] or page_id
    return last, (entry for _, entry in _unpacked(pages.filter(pk__lte=last)))


def find(key: str, job: str = "", among: Q | None = None) -> Iterator[tuple[int, Entry, int]]:
    """Each record with this key: its step execution, its entry and its index there."""
    sought = _sortable(key)
    prefixes = [sought[:length] for length in range(min(len(sought), _LONGEST_PREFIX) + 1)]
    pages = LedgerPage.objects.filter(key_prefix__in=prefixes, lowest_key__lte=sought, highest_key__gte=sought)
    if among:
        pages = pages.filter(among)
    if job:
        pages = pages.filter(step__job_execution__job_instance__job_name=job)
    for step_id, entry in _unpacked(pages, json.dumps(key).encode()):
        for index, each in enumerate(entry.keys or ()):
            if each == key:
                yield step_id, entry, index
