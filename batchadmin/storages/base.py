"""What batchadmin asks of a storage, beyond Django's API: a missing file is told apart from an outage."""

import errno
import logging
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath, PurePosixPath
from typing import IO, NamedTuple, Protocol, TypeVar

from django.core.files import File
from django.core.files.storage import Storage

from batchadmin import check_progress
from batchadmin.conf import KEPT_INPUTS_ALIAS
from batchadmin.errors import Refusal, StorageUnavailable, UnreadableInput
from batchadmin.storages.addresses import Address

CONNECT_SECONDS = 10
SILENCE_SECONDS = 30
PAUSES = (1, 3)  # in seconds, between the tries of one request
BLOCK_SIZE = 1 << 20

logger = logging.getLogger("batchadmin")

_Result = TypeVar("_Result")


class FileState(NamedTuple):
    size: int
    modified_ns: int  # 0 if the storage does not know
    etag: str = ""  # only S3 has one, and there a file appears whole

    @property
    def age_in_seconds(self) -> float:
        return time.time() - self.modified_ns / 1e9


class Listing(NamedTuple):
    folders: list[str]
    files: list[str]


class DownloadSink(Protocol):
    def write(self, data: bytes, /) -> object: ...

    def start_again(self) -> None: ...


class Denied(Exception):
    """The storage has answered, and would answer another try in the same way. Its text is safe to show."""


class FileDenied(Denied):
    """The storage works, but keeps this one file back."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(reason)
        self.name = name


class Interrupted(Exception):
    """Another try may succeed. Its text is safe to show."""


class Store:
    """Works with any Django storage. Subclasses replace the methods with an underscore where they know better.

    The public methods try a few times, and then raise StorageUnavailable.
    """

    def __init__(self, alias: str, storage: Storage) -> None:
        self.alias = alias
        self.storage = storage

    def place(self, name: str) -> PurePath:
        """Where the file really is, so that two aliases for one bucket or folder can be compared."""
        return PurePosixPath("storage", self.alias, name)

    def has_link_between(self, folder: str, name: str) -> bool:
        """Whether there is a symbolic link between the folder and the file that `place` does not follow."""
        return False

    def local_path(self, name: str) -> str | None:
        """The file's path on this machine, if it can be read without a download."""
        return None

    def state(self, name: str, *, needs_root: bool = True) -> FileState | None:
        """None if there is no such file. Without its own folder the storage counts as not mounted, if it needs one."""
        state = self.attempt(lambda: self._state(name))
        if state is None and needs_root:
            self.require_root()
        return state

    def require_root(self) -> None:
        if root := self.attempt(self._missing_root):
            raise self.unavailable(f"its folder, {root}, does not exist or is not mounted")

    def download(self, name: str, sink: DownloadSink) -> FileState | None:
        """Returns the state of what was downloaded, or None if there is no such file."""

        def from_the_start() -> FileState | None:
            sink.start_again()
            return self._download(name, sink)

        state = self.attempt(from_the_start)
        if state is None:
            self.require_root()
        return state

    def listing(self, folder: str) -> Listing | None:
        """None if there is no such folder, even if that is the storage's own."""
        return self.attempt(lambda: self._listing(folder))

    def save(self, name: str, file: IO[bytes]) -> str:
        """Returns the name that it got, which is a longer one if the storage replaces no files."""
        return self.attempt(lambda: self._save(name, file))

    def delete(self, name: str) -> None:
        self.attempt(lambda: self._delete(name))

    def attempt(self, request: Callable[[], _Result]) -> _Result:
        pauses = list(PAUSES)
        while True:
            try:
                return request()
            except Refusal:
                raise
            except Exception as error:  # each storage has errors of its own
                problem = self.explain(error)
            # A kept copy that counted as unreadable would be dropped.
            if isinstance(problem, FileDenied) and self.alias != KEPT_INPUTS_ALIAS:
                raise UnreadableInput(f"{Address(self.alias, problem.name)} cannot be read: {problem}.")
            if isinstance(problem, Denied) or not pauses:
                raise self.unavailable(str(problem))
            logger.info("The storage %s failed, and is tried again: %s.", self.alias, problem)
            check_progress.go_on()
            time.sleep(pauses.pop(0))

    def unavailable(self, reason: str) -> StorageUnavailable:
        return StorageUnavailable(f"The storage {self.alias} is unavailable: {reason}. Try again once that is fixed.")

    def explain(self, error: Exception) -> Denied | Interrupted:
        """Never in the error's own words, which may hold a signed URL or a password."""
        if isinstance(error, Denied | Interrupted):
            return error
        if isinstance(error, PermissionError):
            return Denied("it denies access")
        if isinstance(error, TimeoutError):
            return Interrupted("it did not answer in time")
        if isinstance(error, OSError) and error.errno and error.errno > 0:
            kind = Denied if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS) else Interrupted
            return kind(os.strerror(error.errno).lower())
        return Interrupted(f"it raised {type(error).__name__}")

    def _missing_root(self) -> str | None:
        return None

    def _state(self, name: str) -> FileState | None:
        if not self.storage.exists(name):
            return None
        modified_ns = 0
        with suppress(NotImplementedError):
            modified_ns = int(self.storage.get_modified_time(name).timestamp() * 1e9)
        return FileState(self.storage.size(name), modified_ns)

    def _download(self, name: str, sink: DownloadSink) -> FileState | None:
        before = self._state(name)
        if before is None:
            return None
        self._copy(name, sink)
        if self._state(name) != before:
            raise Interrupted(f"{name} changed while it was being downloaded")
        return before

    def _copy(self, name: str, sink: DownloadSink) -> None:
        with self.storage.open(name) as file:
            shutil.copyfileobj(file, sink, BLOCK_SIZE)

    def _listing(self, folder: str) -> Listing | None:
        try:
            return Listing(*self.storage.listdir(folder))
        except (FileNotFoundError, NotADirectoryError, NotImplementedError):
            return None

    def _save(self, name: str, file: IO[bytes]) -> str:
        return self.storage.save(name, File(file))

    def _delete(self, name: str) -> None:
        self.storage.delete(name)
