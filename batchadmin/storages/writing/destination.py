"""The place of an export. Its bytes are first uploaded out of sight, and then published in one move."""

import hashlib
import secrets
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from enum import Enum, auto
from typing import Any

from batchadmin.errors import StorageUnavailable

# Plain JSON that names an upload, so that a worker on another machine can publish or discard it.
Upload = dict[str, Any]
Write = Callable[[bytes], object]


class UploadStatus(Enum):
    WAITING = auto()
    PUBLISHED = auto()
    LOST = auto()  # with its disk, which would also have held the published file
    GONE = auto()  # it was either published or removed


class NotPublished(Exception):
    """The storage answered, and declined. Someone else may have published the same upload just before."""

    def __init__(self, reason: str, *, is_taken: bool = False) -> None:
        super().__init__(reason)
        self.is_taken = is_taken


class UploadAgain(Exception):
    """A new upload may succeed. `outage` is the error to raise if there is to be none."""

    def __init__(self, outage: StorageUnavailable) -> None:
        self.outage = outage


class Destination:
    """Nothing connects until it is needed. An outage raises StorageUnavailable."""

    def __init__(self, location: str) -> None:
        self.location = location

    def missing_folder(self) -> str | None:
        """The folder that someone must make first. A storage makes its own."""
        return None

    def check_writable(self) -> None:
        """Before any record is read. A server is not asked, since its outage need not hold up the work."""

    def exists(self) -> bool:
        """Whether the target exists. Also False if we may write there, but not look."""
        raise NotImplementedError

    def holds(self, size: int, sha256: str) -> bool:
        raise NotImplementedError

    def begin(self) -> Upload:
        return {"name": f".batchadmin-{secrets.token_hex(16)}.partial"}

    def writing(self, upload: Upload) -> AbstractContextManager[Write]:
        """It may add to `upload` what `publish` needs to know."""
        raise NotImplementedError

    def status(self, upload: Upload) -> UploadStatus:
        raise NotImplementedError

    def publish(self, upload: Upload, size: int, sha256: str) -> None:
        """It never replaces a file, and it uses the upload up, so that two workers cannot both publish it."""
        raise NotImplementedError

    def discard(self, upload: Upload) -> None:
        """Removes whatever is left of an upload, but never the published file."""
        raise NotImplementedError


def sha256_of(blocks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()
