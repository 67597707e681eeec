"""Pins a queryset's rows, and reads them later with proof that each is still the same.

The digest is a chain: each link is the SHA-256 of the one before and a row. So a cursor can hold its place in it.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from batchadmin import plain_json, typed_json
from batchadmin.db.routing import reading_from_primaries
from batchadmin.definition.manifests import QueryManifest
from batchadmin.errors import ManifestMismatch
from batchadmin.items.chunk import Chunk, PartitionRange, even_ranges
from batchadmin.items.keys import key_text
from batchadmin.items.protocols import Reader, ReadRequest, RunView
from batchadmin.items.tables.keyset import Key, KeyedRows
from batchadmin.items.tables.reader import chunk_of_rows
from batchadmin.manifests.expected import correction_of
from batchadmin.repository.models import Manifest
from batchadmin.text import quoted
from batchadmin.ways_forward import ByHand

_PAGE = 5000
# Part of the stored format: how far apart the stored links are, and how much of each is stored.
_WIDEST_GAP = 5000
_GAP_SHARE = 64
_MARK_SIZE = 16


class _Link(NamedTuple):
    item: Any
    key: Key | None
    position: int
    digest: bytes

    @property
    def cursor(self) -> dict[str, Any]:
        return {"after": self.key, "records": self.position, "digest": self.digest.hex()}


def _start(cursor: Mapping[str, Any] | None) -> _Link:
    if cursor is None:
        return _Link(None, None, 0, hashlib.sha256().digest())
    return _Link(None, cursor["after"], cursor["records"], bytes.fromhex(cursor["digest"]))


def _selected_values(item: Any) -> list[Any]:
    if isinstance(item, Mapping):
        return list(item.values())
    return [value for name, value in vars(item).items() if not name.startswith("_")]


@dataclass(frozen=True)
class Selection:
    """The rows, and what of them is pinned."""

    rows: KeyedRows
    membership_only: bool

    @classmethod
    def of(cls, declared: QueryManifest, run: Any) -> "Selection":
        with reading_from_primaries():  # the function that gives the queryset may read
            return cls(declared.rows.rows(run), declared.membership_only)


def _links(selection: Selection, bound: Key | None, start: _Link) -> Iterator[_Link]:
    _, _, position, digest = start
    for items, keys, _ in selection.rows.pages(start.key, bound, _PAGE):
        for item, key in zip(items, keys, strict=True):
            position += 1
            values = key if selection.membership_only else _selected_values(item)
            digest = hashlib.sha256(digest + plain_json.dumps(values).encode()).digest()
            yield _Link(item, key, position, digest)


def _marked_positions() -> Iterator[int]:
    """Every row at first, then ever further apart: a mismatch is located closely, and the manifest stays small."""
    position = 0
    while True:
        position += min(max(position // _GAP_SHARE, 1), _WIDEST_GAP)
        yield position


@reading_from_primaries()
def pin_rows(manifest: Manifest, selection: Selection, steps: list[str]) -> None:
    bound = selection.rows.last_key()
    link = _start(None)
    marks = bytearray()
    marked = _marked_positions()
    next_mark = next(marked)
    for link in _links(selection, bound, _start(None)):
        if link.position == next_mark:
            marks += link.digest[:_MARK_SIZE]
            next_mark = next(marked)
    manifest.record_count = link.position
    manifest.sha256 = link.digest.hex()
    manifest.block_digests = bytes(marks)
    manifest.bound = typed_json.dumps(bound)
    manifest.source = str(selection.rows)
    manifest.layouts = {step: {} for step in steps}


def _marks_after(manifest: Manifest, position: int) -> Iterator[tuple[int, bytes]]:
    """Each stored link with its position. From the last row on, it keeps giving the digest of all the rows."""
    stored = bytes(manifest.block_digests)
    count = manifest.record_count or 0
    for number, at in enumerate(_marked_positions()):
        if at <= position:
            continue
        if at < count:
            yield at, stored[number * _MARK_SIZE : (number + 1) * _MARK_SIZE]
        else:
            yield count, bytes.fromhex(manifest.sha256)


def _verified(manifest: Manifest, selection: Selection, start: _Link) -> Iterator[_Link]:
    """Holds each row back until a stored link vouches for it."""
    count = manifest.record_count or 0
    last_verified = start
    ahead = _marks_after(manifest, start.position)
    at, mark = next(ahead)
    held: list[_Link] = []
    links = _links(selection, typed_json.loads(manifest.bound), start)
    for link in links:
        held.append(link)
        if link.position < at:
            continue
        if link.position > count or not link.digest.startswith(mark):
            break
        yield from held
        last_verified = link
        held = []
        at, mark = next(ahead)
    if held or last_verified.position != count:
        found = held[-1] if held else last_verified
        for link in links:  # read to the end, so that the refusal can give the count and the digest
            found = link
        raise _mismatch(manifest, last_verified, max(at, last_verified.position + 1), found)


def _mismatch(manifest: Manifest, last_verified: _Link, last: int, found: _Link) -> ManifestMismatch:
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
    """Those after `cursor`, or all."""
    for _ in _verified(manifest, selection, _start(cursor)):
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
    ends = dict(even_ranges(manifest.record_count or 0, parts))
    return [
        PartitionRange(
            {**link.cursor, "until": ends[link.position]}, link.position, ends[link.position] - link.position
        )
        for link in chain([_start(None)], _verified(manifest, selection, _start(None)))
        if link.position in ends
    ]


def _pinned_chunks(
    manifest: Manifest, selection: Selection, cursor: Any, size: int, *, updates_rows: bool
) -> Iterator[Chunk]:
    end = _start(cursor)
    until = (cursor or {}).get("until", manifest.record_count or 0)
    links = _verified(manifest, selection, end)
    while True:
        start = end
        taken = list(islice(links, min(size, until - end.position)))
        if taken:
            end = taken[-1]
        last = end.position == until
        if end.position == manifest.record_count:
            # Before the last commit: the rows may have changed behind us, or beside what was fetched.
            verify_rows(manifest, selection, end.cursor if updates_rows else None)
        place = {**(cursor or {}), **end.cursor}
        chunk = chunk_of_rows([link.item for link in taken], [link.key or () for link in taken], place, last)
        if taken and (updates_rows or selection.membership_only):
            chunk = replace(chunk, lock_and_reread=partial(_lock_and_reread, manifest, selection, start, taken, chunk))
        yield chunk
        if last:
            return


def _lock_and_reread(manifest: Manifest, selection: Selection, start: _Link, taken: list[_Link], chunk: Chunk) -> Chunk:
    """The rows were fetched some time ago, and writing them back must not undo someone's edit."""
    locked = replace(selection, rows=selection.rows.locked([link.key or () for link in taken]))
    found = [start, *_links(locked, taken[-1].key, start)]
    if found[-1].digest != taken[-1].digest:
        verify_rows(manifest, locked, start.cursor)  # which says where
        raise _mismatch(manifest, start, taken[-1].position, found[-1])
    return replace(chunk, items=[link.item for link in found[1:]], lock_and_reread=None)
