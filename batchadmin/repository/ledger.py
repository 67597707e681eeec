"""What became of each record, packed into one row for each chunk: a row for each record would halve the load rate."""

import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import add, sub

from django.db.models import QuerySet

from batchadmin.items.queryset_reader import KeyedRows
from batchadmin.repository.models import LedgerPage

WRITTEN, PRESENT, AMENDED, FILTERED, REJECTED = "wpafr"
ACCEPTED = WRITTEN + PRESENT + AMENDED
OUTCOME_NAMES = {
    WRITTEN: "written",
    PRESENT: "already present",
    AMENDED: "amended",
    FILTERED: "filtered",
    REJECTED: "rejected",
}

_PAGES_PER_QUERY = 20


@dataclass(frozen=True)
class Entry:
    first_record: int
    outcomes: str  # a letter for each record
    keys: Sequence[str] | None
    lines: Sequence[int] | None

    def packed(self, step_id: int) -> LedgerPage:
        # Less its index, a line number hardly changes, which compresses well.
        shifts = self.lines and list(map(sub, self.lines, range(len(self.lines))))
        return LedgerPage(
            step_id=step_id,
            first_record=self.first_record,
            lowest_key=_sortable(min(self.keys)) if self.keys else None,
            highest_key=_sortable(max(self.keys)) if self.keys else None,
            data=zlib.compress(json.dumps([self.outcomes, self.keys, shifts], separators=(",", ":")).encode(), 1),
        )


def _sortable(key: str) -> bytes:
    """Bytes compare as Python's text does, whatever the database's collation."""
    return key.encode(errors="surrogatepass")


def _unpacked(pages: QuerySet[LedgerPage], containing: bytes = b"") -> Iterator[tuple[int, Entry]]:
    rows = KeyedRows(pages)
    for found, _, _ in rows.pages(None, rows.last_key(), _PAGES_PER_QUERY):
        for page in found:
            if containing in (data := zlib.decompress(page.data)):
                outcomes, keys, shifts = json.loads(data)
                lines = shifts and list(map(add, shifts, range(len(shifts))))
                yield page.step_id, Entry(page.first_record, outcomes, keys, lines)


def entries(step_id: int) -> Iterator[Entry]:
    return (entry for _, entry in _unpacked(LedgerPage.objects.filter(step_id=step_id)))


def find(key: str, job: str = "") -> Iterator[tuple[int, Entry, int]]:
    """Each record with this key: its step execution, its entry and its index there."""
    pages = LedgerPage.objects.filter(lowest_key__lte=_sortable(key), highest_key__gte=_sortable(key))
    pages = pages.filter(step__job_execution__job_instance__job_name=job) if job else pages
    for step_id, entry in _unpacked(pages, json.dumps(key).encode()):
        yield from ((step_id, entry, index) for index, each in enumerate(entry.keys or ()) if each == key)
