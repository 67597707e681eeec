"""Digests a file, and reads it later with proof that every byte is still the same."""

import hashlib
import io
import os
import stat
from dataclasses import dataclass
from typing import Any, BinaryIO

from batchadmin.errors import ManifestMismatch, SourceMissing, UnreadableInput

# Part of the stored format: block digests mean nothing under another size.
BLOCK_SIZE = 1 << 20
_DIGEST_SIZE = hashlib.sha256().digest_size


def _open_regular_file(path: str) -> BinaryIO:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise UnreadableInput(f"{path} is not a regular file; give the path of a saved file.")
        return open(path, "rb")
    except FileNotFoundError:
        raise SourceMissing(f"There is no file at {path}; put it there, or give the path where it is.") from None
    except OSError as error:
        raise UnreadableInput(f"{path} cannot be opened: {error.strerror}.") from None


@dataclass(frozen=True)
class PinnedFile:
    path: str
    sha256: str
    size: int
    block_digests: bytes

    @classmethod
    def digest(cls, path: str) -> "PinnedFile":
        whole, blocks, size = hashlib.sha256(), bytearray(), 0
        with _open_regular_file(path) as file:
            while block := file.read(BLOCK_SIZE):
                whole.update(block)
                blocks += hashlib.sha256(block).digest()
                size += len(block)
        return cls(path, whole.hexdigest(), size, bytes(blocks))

    def open(self) -> BinaryIO:
        """A stream that raises ManifestMismatch instead of giving a changed byte."""
        return io.BufferedReader(_VerifiedStream(self, _open_regular_file(self.path)))


class _VerifiedStream(io.RawIOBase):
    def __init__(self, pinned: PinnedFile, file: BinaryIO) -> None:
        self._pinned, self._file = pinned, file
        self._position = 0
        self._loaded: tuple[int, bytes] | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._pinned.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        number, start = divmod(self._position, BLOCK_SIZE)
        if self._loaded is None or self._loaded[0] != number:
            self._loaded = number, self._read_block(number)
        data = memoryview(self._loaded[1])[start : start + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _read_block(self, number: int) -> bytes:
        self._file.seek(number * BLOCK_SIZE)
        block = self._file.read(BLOCK_SIZE)
        pinned = self._pinned.block_digests[number * _DIGEST_SIZE : (number + 1) * _DIGEST_SIZE]
        if (hashlib.sha256(block).digest() if block else b"") != pinned:
            raise ManifestMismatch(
                f"{self._pinned.path} changed while it was being read, within 1 MiB after byte "
                f"{number * BLOCK_SIZE:,}; restore the file with SHA-256 {self._pinned.sha256}."
            )
        return block

    def close(self) -> None:
        self._file.close()
        super().close()
