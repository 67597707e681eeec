"""Digests a file, and reads it later with proof that every byte is still the same."""

import hashlib
import io
import os
import stat
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from batchadmin import check_progress
from batchadmin.definition.parameters import is_kept, shown_source
from batchadmin.errors import ManifestMismatch, SourceMissing, UnreadableInput
from batchadmin.manifests.storage import open_kept
from batchadmin.storages.addresses import is_address
from batchadmin.storages.reading import OpenFile, open_in
from batchadmin.storages.stores import locate
from batchadmin.ways_forward import ByHand

# Part of the stored format: digests and sums mean nothing under other sizes.
BLOCK_SIZE = 1 << 20
_PASSAGES = 1024
_LONGEST_LINE = 1 << 16

_DIGEST_SIZE = hashlib.sha256().digest_size
_SUM_SIZE = 4


def open_source(path: str, sha256: str = "") -> BinaryIO:
    """With `sha256`, a download that has those bytes serves, whatever has become of the remote file."""
    return _open(path, sha256).stream


def _open(path: str, sha256: str = "") -> OpenFile:
    if is_kept(path):
        return OpenFile(open_kept(path, sha256))
    if not is_address(path):
        return OpenFile(_open_path(path))
    found = open_in(*locate(path), sha256)
    if found is None:
        raise _missing(path)
    return found


def _missing(path: str) -> SourceMissing:
    return SourceMissing(f"There is no file at {path}; put it there, or give the path where it is.")


def _open_path(path: str) -> BinaryIO:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise UnreadableInput(f"{path} is not a regular file; give the path of a saved file.")
        return open(path, "rb")
    except FileNotFoundError:
        raise _missing(path) from None
    except OSError as error:
        raise UnreadableInput(f"{path} cannot be opened: {error.strerror}.") from None


@dataclass(frozen=True)
class PinnedFile:
    path: str
    sha256: str
    size: int
    block_digests: bytes
    passage_sums: bytes = b""  # a CRC of each run of whole lines, only to show where a change begins
    instance_id: int | None = None
    remote_version: str = ""

    @classmethod
    def digest(cls, path: str) -> "PinnedFile":
        whole = hashlib.sha256()
        blocks = bytearray()
        size = 0
        found = _open(path)
        with found.stream as file:
            while block := file.read(BLOCK_SIZE):
                whole.update(block)
                blocks += hashlib.sha256(block).digest()
                size += len(block)
                check_progress.advance()
        return cls(path, whole.hexdigest(), size, bytes(blocks), remote_version=found.version)

    def sum_passages(self) -> bytes:
        with open_source(self.path, self.sha256) as file:
            return b"".join(map(_sum, self._passages(file)))

    def _passages(self, file: BinaryIO) -> Iterator[bytes]:
        length = min(self.size // _PASSAGES, 16 * BLOCK_SIZE)
        while passage := file.read(length) + file.readline(_LONGEST_LINE):
            yield passage

    def first_difference(self) -> str:
        """Where the file that is now at `path` first differs from the pinned one."""
        offset = 0
        line = 1
        is_text = True
        with open_source(self.path) as file:
            for number, passage in enumerate(self._passages(file)):
                is_text = is_text and b"\0" not in passage
                lines = len(passage.splitlines())
                if _sum(passage) != self.passage_sums[number * _SUM_SIZE : (number + 1) * _SUM_SIZE]:
                    if not is_text:
                        return f"within bytes {offset:,} to {offset + len(passage):,}"
                    return f"at line {line:,}" if lines == 1 else f"within lines {line:,} to {line + lines - 1:,}"
                offset += len(passage)
                line += lines
        return f"after byte {offset:,}, where the file now ends"

    def open(self) -> BinaryIO:
        """A stream that raises ManifestMismatch instead of giving a changed byte."""
        return io.BufferedReader(_VerifiedStream(self, open_source(self.path, self.sha256)))


def _sum(passage: bytes) -> bytes:
    return zlib.crc32(passage).to_bytes(_SUM_SIZE)


class _VerifiedStream(io.RawIOBase):
    def __init__(self, pinned: PinnedFile, file: BinaryIO) -> None:
        self._pinned = pinned
        self._file = file
        self._position = 0
        self._loaded: tuple[int, bytes] | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._pinned.size}
        position = origins[whence] + offset
        if position < 0:
            raise OSError("The file is too short for that.")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        number, start = divmod(self._position, BLOCK_SIZE)
        if self._loaded is None or self._loaded[0] != number:
            self._loaded = number, self._read_block(number)
        data = memoryview(self._loaded[1])[start : start + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _read_block(self, number: int) -> bytes:
        check_progress.advance(number * BLOCK_SIZE, self._pinned.size)
        self._file.seek(number * BLOCK_SIZE)
        block = self._file.read(BLOCK_SIZE)
        pinned = self._pinned.block_digests[number * _DIGEST_SIZE : (number + 1) * _DIGEST_SIZE]
        found = hashlib.sha256(block).digest() if block else b""  # past the end, nothing was pinned either
        if found != pinned:
            raise self._mismatch()
        return block

    def _mismatch(self) -> ManifestMismatch:
        pinned = self._pinned
        changed = None
        if pinned.instance_id:
            changed = (pinned.instance_id, PinnedFile.digest(pinned.path).sha256)
        return ManifestMismatch(
            f"{shown_source(pinned.path)} changed while it was being read, first {pinned.first_difference()}.",
            [ByHand(f"restore the file with SHA-256 {pinned.sha256}")],
            changed=changed,
        )

    def close(self) -> None:
        self._file.close()
        super().close()
