"""What became of each record, packed into one row for each chunk: a row for each record would halve the load rate."""

import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import add, sub
from os.path import commonprefix

from django.db.models import Max, QuerySet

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
_LONGEST_PREFIX = 64


@dataclass(frozen=True)
class Entry:
    first_record: int
    outcomes: str  # a letter for each record
    keys: Sequence[str] | None
    lines: Sequence[int] | None

    def packed(self, step_id: int) -> LedgerPage:
        # Less its index, a line number hardly changes, which compresses well.
        shifts = self.lines and list(map(sub, self.lines, range(len(self.lines))))
        keys = {}
        if self.keys:
            lowest, highest = _sortable(min(self.keys)), _sortable(max(self.keys))
            prefix = commonprefix([lowest, highest])[:_LONGEST_PREFIX]  # noqa: RUF071 (these are not paths)
            keys = {"key_prefix": prefix, "lowest_key": lowest, "highest_key": highest}
        return LedgerPage(
            step_id=step_id,
            first_record=self.first_record,
            **keys,
            data=zlib.compress(json.dumps([self.outcomes, self.keys, shifts], separators=(",", ":")).encode(), 1),
        )


def _sortable(key: str) -> bytes:
    """Bytes compare as Python's text does, whatever the database's collation."""
    return key.encode(errors="surrogatepass")


def _unpacked(pages: QuerySet[LedgerPage], containing: bytes = b"") -> Iterator[tuple[int, Entry]]:
    ids = sorted(pages.values_list("pk", flat=True))
    for start in range(0, len(ids), _PAGES_PER_QUERY):
        for page in LedgerPage.objects.filter(pk__in=ids[start : start + _PAGES_PER_QUERY]).order_by("pk"):
            if containing in (data := zlib.decompress(page.data)):
                outcomes, keys, shifts = json.loads(data)
                lines = shifts and list(map(add, shifts, range(len(shifts))))
                yield page.step_id, Entry(page.first_record, outcomes, keys, lines)


def entries(step_id: int) -> Iterator[Entry]:
    return (entry for _, entry in _unpacked(LedgerPage.objects.filter(step_id=step_id)))


def entries_after(page_id: int, step_ids: Sequence[int]) -> tuple[int, Iterator[Entry]]:
    """Also gives the id to go on from."""
    pages = LedgerPage.objects.filter(step__in=step_ids, pk__gt=page_id)
    last = pages.aggregate(last=Max("pk"))["last"] or page_id
    return last, (entry for _, entry in _unpacked(pages.filter(pk__lte=last)))


def find(key: str, job: str = "") -> Iterator[tuple[int, Entry, int]]:
    """Each record with this key: its step execution, its entry and its index there."""
    sought = _sortable(key)
    prefixes = [sought[:length] for length in range(min(len(sought), _LONGEST_PREFIX) + 1)]
    pages = LedgerPage.objects.filter(key_prefix__in=prefixes, lowest_key__lte=sought, highest_key__gte=sought)
    pages = pages.filter(step__job_execution__job_instance__job_name=job) if job else pages
    for step_id, entry in _unpacked(pages, json.dumps(key).encode()):
        yield from ((step_id, entry, index) for index, each in enumerate(entry.keys or ()) if each == key)
