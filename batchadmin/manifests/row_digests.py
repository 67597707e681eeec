"""How rows become a digest. It is a stored format, so a manifest is always verified by the version that pinned it.

A digest is a chain: each link is the SHA-256 of the one before and some rows. So a cursor can hold its place in it.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from batchadmin import plain_json
from batchadmin.db.exact_texts import texts_or_values
from batchadmin.items.tables.row_pages import RowPage, ValueRows

VERSION = 2
NO_ROWS = hashlib.sha256().digest()
MARK_SIZE = 16  # how much is stored of a link that is marked

_WIDEST_GAP = 5000
_GAP_SHARE = 64
_LONGEST_BLOCK = 500


def marked_positions() -> Iterator[int]:
    """Every row at first, then ever further apart: a mismatch is located closely, and the manifest stays small."""
    position = 0
    while True:
        position += min(max(position // _GAP_SHARE, 1), _WIDEST_GAP)
        yield position


def block_ends(after: int) -> Iterator[int]:
    """A block of rows ends at each mark, and at each multiple of the longest block."""
    position = after
    for mark in marked_positions():
        while position < mark:
            position = min(mark, (position // _LONGEST_BLOCK + 1) * _LONGEST_BLOCK)
            yield position


@dataclass(frozen=True)
class RowDigests:
    version: int
    membership_only: bool

    @property
    def links_each_row(self) -> bool:
        """Version 1 has a link for each row, and version 2 has one for each block."""
        return self.version == 1

    def extended(self, digest: bytes, block: RowPage) -> bytes:
        if self.links_each_row:
            for row in self._rows(block):
                digest = hashlib.sha256(digest + plain_json.dumps(row).encode()).digest()
            return digest
        link = hashlib.sha256(digest)
        for column in self._columns(block):
            data = _column_text(column).encode()
            link.update(len(data).to_bytes(8))
            link.update(data)
        return link.digest()

    def _rows(self, block: RowPage) -> Sequence[Sequence[Any]]:
        if self.membership_only or isinstance(block.items, ValueRows):
            return list(zip(*self._columns(block), strict=True))
        return list(map(_selected_values, block.items))

    def _columns(self, block: RowPage) -> Sequence[Sequence[Any]]:
        if self.membership_only:
            return block.key_columns
        if isinstance(block.items, ValueRows):
            return list(map(texts_or_values, block.items.columns.values()))
        return [list(map(_selected_values, block.items))]  # as one column, since instances may differ in attributes


def _selected_values(instance: Any) -> list[Any]:
    return [value for name, value in vars(instance).items() if not name.startswith("_")]


def _column_text(values: Sequence[Any]) -> str:
    """NUL before each value, if all are text without one. Otherwise a JSON list, which is slower to make."""
    text = _as_separated_text(values)
    if text is None:
        values = plain_json.with_exact_texts(values)
        text = _as_separated_text(values)
    return plain_json.dumps(values) if text is None else text


def _as_separated_text(values: Sequence[Any]) -> str | None:
    with suppress(TypeError):  # a value is not text
        text = "\0" + "\0".join(values)
        if text.count("\0") == len(values):
            return text
    return None
