"""Pins a queryset's rows, and reads them later with proof that each is still the same."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from batchadmin import check_progress, typed_json
from batchadmin.db.routing import reading_from_primaries
from batchadmin.definition.manifests import QueryManifest
from batchadmin.errors import ManifestMismatch
from batchadmin.items.chunk import Chunk, PartitionRange, even_ranges
from batchadmin.items.keys import key_text
from batchadmin.items.protocols import Reader, ReadRequest, RunView
from batchadmin.items.tables.keyset import KeyedRows
from batchadmin.items.tables.reader import chunk_of_rows
from batchadmin.items.tables.row_pages import Key, RowPage, joined_pages
from batchadmin.manifests.expected import correction_of
from batchadmin.manifests.row_digests import MARK_SIZE, NO_ROWS, VERSION, RowDigests, block_ends, marked_positions
from batchadmin.repository.models import Manifest
from batchadmin.text import quoted
from batchadmin.ways_forward import ByHand

_PAGE = 5000


class _Place(NamedTuple):
    """The place just after a row.

    `digest` is a link in the chain that `row_digests.py` describes. Where a link covers a whole block, a place within
    the block has no link of its own. Its `digest` is then that of the block's end, and `rest` is a digest of the
    block's remaining rows, which were verified with it. So a restart need not read the rows behind it, which the job
    may have changed.
    """

    key: Key | None
    position: int
    digest: bytes
    rest: bytes | None = None

    @classmethod
    def of(cls, cursor: Mapping[str, Any] | None) -> "_Place":
        if cursor is None:
            return cls(None, 0, NO_ROWS)
        rest = bytes.fromhex(cursor["rest"]) if "rest" in cursor else None
        return cls(cursor["after"], cursor["records"], bytes.fromhex(cursor["digest"]), rest)

    @property
    def cursor(self) -> dict[str, Any]:
        cursor = {"after": self.key, "records": self.position, "digest": self.digest.hex()}
        if self.rest:
            cursor["rest"] = self.rest.hex()
        return cursor


class _Block(NamedTuple):
    rows: RowPage
    start: _Place
    end: _Place


@dataclass(frozen=True)
class Selection:
    """The rows, and what of them is pinned."""

    rows: KeyedRows
    membership_only: bool

    @classmethod
    def of(cls, declared: QueryManifest, run: Any) -> "Selection":
        with reading_from_primaries():  # the function that gives the queryset may read
            return cls(declared.rows.rows(run), declared.membership_only)


def _digests_of(manifest: Manifest, selection: Selection) -> RowDigests:
    """The first release stored no version."""
    layout: Mapping[str, Any] = next(iter(manifest.layouts.values()), {})
    return RowDigests(layout.get("version", 1), selection.membership_only)


def _blocks(rows: KeyedRows, digests: RowDigests, bound: Key | None, start: _Place) -> Iterator[_Block]:
    ends = block_ends(start.position)
    is_last = False
    while not is_last:
        # A page holds whole blocks.
        stops = [next(ends) - start.position]
        while stops[-1] < _PAGE:
            stops.append(next(ends) - start.position)
        page, is_last = rows.page(start.key, bound, stops[-1])
        for first, stop in pairwise([0, *stops]):
            if first >= len(page):
                break
            block = _block_after(start, page.part(first, stop), digests)
            yield block
            start = block.end


def _block_after(start: _Place, rows: RowPage, digests: RowDigests) -> _Block:
    if start.rest and digests.extended(NO_ROWS, rows) == start.rest:
        digest = start.digest
    else:  # if the rest of a block has changed, this makes a link that no mark will match
        digest = digests.extended(start.digest, rows)
    return _Block(rows, start, _Place(rows.last_key, start.position + len(rows), digest))


def _split(block: _Block, position: int, digests: RowDigests) -> tuple[_Block, _Block]:
    """Splits a verified block into the rows up to that position and those after it."""
    size = position - block.start.position
    head = block.rows.part(0, size)
    tail = block.rows.part(size, len(block.rows))
    if digests.links_each_row:
        middle = _Place(head.last_key, position, digests.extended(block.start.digest, head))
    else:
        middle = _Place(head.last_key, position, block.end.digest, digests.extended(NO_ROWS, tail))
    return _Block(head, block.start, middle), _Block(tail, middle, block.end)


@reading_from_primaries()
def pin_rows(manifest: Manifest, selection: Selection, steps: list[str]) -> None:
    manifest.layouts = {step: {"version": VERSION} for step in steps}
    check_progress.begin("Reading the rows")
    bound = selection.rows.last_key()
    end = _Place.of(None)
    marks = bytearray()
    marked = marked_positions()
    next_mark = next(marked)
    for block in _blocks(selection.rows, _digests_of(manifest, selection), bound, _Place.of(None)):
        check_progress.advance()
        end = block.end
        if end.position == next_mark:
            marks += end.digest[:MARK_SIZE]
            next_mark = next(marked)
    manifest.record_count = end.position
    manifest.sha256 = end.digest.hex()
    manifest.block_digests = bytes(marks)
    manifest.bound = typed_json.dumps(bound)
    manifest.source = str(selection.rows)


def _marks_after(manifest: Manifest, position: int) -> Iterator[tuple[int, bytes]]:
    """Each stored link with its position. From the last row on, it keeps giving the digest of all the rows."""
    stored = bytes(manifest.block_digests)
    count = manifest.record_count or 0
    for number, at in enumerate(marked_positions()):
        if at <= position:
            continue
        if at < count:
            yield at, stored[number * MARK_SIZE : (number + 1) * MARK_SIZE]
        else:
            yield count, bytes.fromhex(manifest.sha256)


def _verified(manifest: Manifest, selection: Selection, start: _Place) -> Iterator[_Block]:
    """Yields the blocks after `start`, each only once a stored link has shown that it is unchanged."""
    count = manifest.record_count or 0
    last_verified = start
    ahead = _marks_after(manifest, start.position)
    at, mark = next(ahead)
    held: list[_Block] = []
    blocks = _blocks(selection.rows, _digests_of(manifest, selection), typed_json.loads(manifest.bound), start)
    for block in blocks:
        held.append(block)
        if block.end.position < at:
            continue
        if block.end.position > count or not block.end.digest.startswith(mark):
            break
        yield from held
        last_verified = block.end
        held = []
        at, mark = next(ahead)
    if held or last_verified.position != count:
        found = held[-1].end if held else last_verified
        for block in blocks:  # read to the end, so that the refusal can give the count and the digest
            found = block.end
        raise _mismatch(manifest, last_verified, max(at, last_verified.position + 1), found)


def _mismatch(manifest: Manifest, last_verified: _Place, last: int, found: _Place) -> ManifestMismatch:
    first = last_verified.position + 1
    place = f"at row {first:,}" if first == last else f"within rows {first:,} to {last:,}"
    after = f", after the key {quoted(key_text(last_verified.key))}" if last_verified.key else ""
    return ManifestMismatch(
        f"{manifest.source} now has {found.position:,} rows with digest {found.digest.hex()}, but manifest "
        f"{manifest.manifest_id} pinned {manifest.record_count:,} with {manifest.sha256}, and the first difference "
        f"is {place}{after}.",
        [ByHand("restore the rows"), correction_of(manifest)],
        hint="If the job itself changed them, its manifest needs updates_rows=True.",
        changed=(manifest.pk, found.digest.hex()),
    )


@reading_from_primaries()
def verify_rows(manifest: Manifest, selection: Selection, cursor: Any = None) -> None:
    """Raises ManifestMismatch if the rows after `cursor` have changed. Without a cursor it checks all of them."""
    for _ in _verified(manifest, selection, _Place.of(cursor)):
        pass


class PinnedRowsReader(Reader):
    """Reads in place of the QuerySetReader that a manifest pins, and verifies each row before it gives it."""

    runs_own_code = False
    reads_partition_value = False

    def __init__(self, declared: QueryManifest, manifest: Manifest) -> None:
        self._declared = declared
        self._manifest = manifest

    @contextmanager
    def open(self, run: RunView, request: ReadRequest) -> Iterator[Iterator[Chunk]]:
        selection = Selection.of(self._declared, run)
        yield _pinned_chunks(
            self._manifest, selection, request.cursor, request.size, updates_rows=self._declared.updates_rows
        )

    def partitions(self, run: RunView, count: int, pinned_layout: Callable[[], Any]) -> list[PartitionRange]:
        return _pinned_ranges(self._manifest, Selection.of(self._declared, run), count)


def _pinned_ranges(manifest: Manifest, selection: Selection, parts: int) -> list[PartitionRange]:
    rows = _VerifiedRows(manifest, selection, _Place.of(None))
    ranges = []
    for before, until in even_ranges(manifest.record_count or 0, parts):
        ranges.append(PartitionRange({**rows.place.cursor, "until": until}, before, until - before))
        for _ in rows.take_until(until):
            pass
    rows.verify_the_rest()
    return ranges


class _VerifiedRows:
    """Gives the verified rows in runs of any length."""

    def __init__(self, manifest: Manifest, selection: Selection, start: _Place) -> None:
        self.place = start  # after the last row that was taken
        self._digests = _digests_of(manifest, selection)
        self._blocks = _verified(manifest, selection, start)
        self._left_over: _Block | None = None

    def take_until(self, position: int) -> Iterator[RowPage]:
        while self.place.position < position:
            block = self._left_over or next(self._blocks)
            self._left_over = None
            if block.end.position > position:
                block, self._left_over = _split(block, position, self._digests)
            self.place = block.end
            yield block.rows

    def verify_the_rest(self) -> None:
        for _ in self._blocks:
            pass


def _pinned_chunks(
    manifest: Manifest, selection: Selection, cursor: Any, size: int, *, updates_rows: bool
) -> Iterator[Chunk]:
    until = manifest.record_count or 0
    partition = {}
    if cursor and "until" in cursor:
        until = cursor["until"]
        partition = {"until": until}
    rows = _VerifiedRows(manifest, selection, _Place.of(cursor))
    while True:
        start = rows.place
        page = joined_pages(list(rows.take_until(min(start.position + size, until))))
        end = rows.place
        last = end.position == until
        if end.position == manifest.record_count:
            # Before the last commit: the rows may have changed behind us, or beside what was fetched.
            verify_rows(manifest, selection, end.cursor if updates_rows else None)
        chunk = chunk_of_rows(page, end.cursor | partition, last)
        if page and (updates_rows or selection.membership_only):
            # The digest is taken now, before the job's code can edit the items.
            digest = _digests_of(manifest, selection).extended(NO_ROWS, page)
            reread = partial(_lock_and_reread, manifest, selection, start, page.keys, digest, chunk)
            chunk = replace(chunk, lock_and_reread=reread)
        yield chunk
        if last:
            return


def _lock_and_reread(
    manifest: Manifest, selection: Selection, start: _Place, keys: list[Key], digest: bytes, chunk: Chunk
) -> Chunk:
    """The rows were fetched some time ago, and writing them back must not undo someone's edit."""
    locked = replace(selection, rows=selection.rows.locked(keys))
    page, is_last = locked.rows.page(start.key, keys[-1], len(keys))
    found = _digests_of(manifest, selection).extended(NO_ROWS, page)
    if found != digest or not is_last:
        verify_rows(manifest, locked, start.cursor)  # which says where
        end = _Place(keys[-1], start.position + len(page), found)
        raise _mismatch(manifest, start, start.position + len(keys), end)
    return replace(chunk, items=page.items, lock_and_reread=None)
