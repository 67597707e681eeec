"""Keeps an export's bytes in the database until it is published.

They commit with their chunk, so any machine can carry on, and no record is ever read or processed twice.
"""

import zlib
from collections.abc import Iterator, Sequence

from batchadmin.engine.chunks.exports import draft_encryption
from batchadmin.errors import BatchError
from batchadmin.repository import drafts

_LARGEST_PIECE = 1 << 20
_FASTEST = 1


class StoredDraft:
    """`series` has the ids of the step's executions since it last started from zero. The last is this one."""

    def __init__(self, series: Sequence[int]) -> None:
        self._series = series
        self._encrypts = draft_encryption.is_needed()

    def append(self, start: int, data: bytes) -> None:
        for offset in range(0, len(data), _LARGEST_PIECE):
            piece = zlib.compress(data[offset : offset + _LARGEST_PIECE], _FASTEST)
            if self._encrypts:
                piece = draft_encryption.encrypt(piece)
            drafts.add(self._series[-1], start + offset, piece, is_encrypted=self._encrypts)

    def read(self, size: int) -> Iterator[bytes]:
        position = 0
        for piece in drafts.pieces(self._series):
            if piece.start != position:
                raise _damaged(position, size)
            data = draft_encryption.decrypt(bytes(piece.data)) if piece.is_encrypted else piece.data
            try:
                block = zlib.decompress(data)  # which checks its checksum
            except zlib.error:
                raise _damaged(position, size) from None
            position += len(block)
            yield block
        if position != size:
            raise _damaged(position, size)


def _damaged(position: int, size: int) -> BatchError:
    return BatchError(
        f"The export's draft should have the {size:,} bytes that were committed, but is damaged after {position:,}; "
        "restore its rows in the table batchadmin_draft_piece from a backup, and restart."
    )
