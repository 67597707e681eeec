"""Downloads a remote file once, to a temporary file that has no name and so cannot outlive the process.

A copy lasts while it is open, while the `reusing` block that asked for it goes on, and for a few minutes if it has an
ETag. Each of those holds only a few, so a process that runs for months does not fill the disk.
"""

import hashlib
import io
import os
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, BinaryIO
from weakref import WeakSet, WeakValueDictionary, finalize

from batchadmin import check_progress
from batchadmin.errors import StorageUnavailable
from batchadmin.storages.base import FileState, Store

_CLOCK_STEP_SECONDS = 2  # within which a file can change again and keep its modification time
_MOST_IN_A_BLOCK = 8
_MOST_RECENT = 2
_RECENT_SECONDS = 300  # from a preview to its confirmation


class LocalCopy:
    state: FileState  # of the remote file, once it has been downloaded

    def __init__(self, store: Store, name: str) -> None:
        self.origin = (store, name)
        self.began_at = time.time()
        self.may_be_stale = False  # then only its digest can vouch for it
        with _refusing_a_full_disk():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        finalize(self, self._file.close)
        self.start_again()

    def start_again(self) -> None:
        self._file.seek(0)
        self._file.truncate()
        self._digest = hashlib.sha256()
        self.size = 0

    def write(self, data: bytes) -> None:
        with _refusing_a_full_disk():
            self._file.write(data)
            self._file.flush()
        self._digest.update(data)
        self.size += len(data)
        check_progress.advance()

    @property
    def sha256(self) -> str:
        return self._digest.hexdigest()

    @property
    def has_telling_state(self) -> bool:
        """Whether a later change of the remote file would show in its state."""
        age = abs(self.began_at - self.state.modified_ns / 1e9)
        return bool(self.state.etag or (self.state.modified_ns and age > _CLOCK_STEP_SECONDS))

    def read_at(self, position: int, count: int) -> bytes:
        return os.pread(self._file.fileno(), count, position)

    def open(self) -> BinaryIO:
        return io.BufferedReader(_Reader(self))


@contextmanager
def _refusing_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageUnavailable(
            f"A remote file cannot be downloaded to this machine's temporary folder: {error.strerror}.",
            hint="Make room there, or name another folder in TMPDIR.",
        ) from None


class _Reader(io.RawIOBase):
    """Each has a position of its own, so that threads can share a copy."""

    def __init__(self, copy: LocalCopy) -> None:
        self._copy: LocalCopy | None = copy
        self._size = copy.size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence] + offset
        if position < 0:
            raise OSError("The file is too short for that.")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        assert self._copy
        data = self._copy.read_at(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._copy = None
        super().close()


Held = deque[LocalCopy]

_lock = threading.Lock()
_all: WeakSet[LocalCopy] = WeakSet()
_turns: WeakValueDictionary[tuple[Store, str], threading.Lock] = WeakValueDictionary()
_held: ContextVar[Held | None] = ContextVar("batchadmin_local_copies", default=None)
_recent: Held = deque(maxlen=_MOST_RECENT)
_expiry: threading.Timer | None = None


@contextmanager
def reusing(held: Held | None = None) -> Iterator[None]:
    """One launch, run or web request, within which a file is downloaded again only if its state has changed.

    Beyond it, only an ETag is trusted, since other bytes can have the same size and modification time.
    A block within another is part of that one. For a block in another thread, give it what `held_here` returned.
    """
    if held is None:
        held = held_here()
    token = _held.set(deque(maxlen=_MOST_IN_A_BLOCK) if held is None else held)
    try:
        yield
    finally:
        _held.reset(token)


def held_here() -> Held | None:
    return _held.get()


def copy_of(store: Store, name: str, sha256: str = "") -> LocalCopy | None:
    """A copy of the file as it is now, or None if there is no file. If a copy has that digest, nothing is fetched."""
    copy = _with_digest(sha256)
    if copy is None:
        with _turn_at(store, name):
            copy = _with_digest(sha256) or _unchanged(store, name) or _download(store, name)
            if copy:
                _hold(copy)
    else:
        _hold(copy)
    return copy


def note_possible_changes() -> None:
    """A job's own code may have rewritten a file so quickly that its size and modification time are the same."""
    for each in _held_copies():
        each.may_be_stale = not each.has_telling_state


def has_copy_of(store: Store, name: str) -> bool:
    return any(each.origin == (store, name) for each in _held_copies())


def _held_copies() -> list[LocalCopy]:
    with _lock:
        return list(held_here() or ())


def _all_copies() -> list[LocalCopy]:
    with _lock:
        return list(_all)


def _with_digest(sha256: str) -> LocalCopy | None:
    return next((each for each in _all_copies() if each.sha256 == sha256), None)


@contextmanager
def _turn_at(store: Store, name: str) -> Iterator[None]:
    """Of two threads that want one file, the second waits for the first one's copy."""
    with _lock:
        turn = _turns.setdefault((store, name), threading.Lock())
    while not turn.acquire(timeout=0.2):
        check_progress.go_on()
    try:
        yield
    finally:
        turn.release()


def _unchanged(store: Store, name: str) -> LocalCopy | None:
    trusted = [*_held_copies(), *(each for each in _all_copies() if each.state.etag)]
    copies = [each for each in trusted if each.origin == (store, name) and not each.may_be_stale]
    if not copies:
        return None
    state = store.state(name)
    return next((each for each in copies if each.state == state), None)


def _download(store: Store, name: str) -> LocalCopy | None:
    copy = LocalCopy(store, name)
    state = store.download(name, copy)
    if state is None:
        return None
    copy.state = state
    with _lock:
        _all.add(copy)
    return copy


def _hold(copy: LocalCopy) -> None:
    global _expiry
    with _lock:
        held = held_here()
        if held is not None:
            _put_last(copy, held)
        if copy.state.etag:
            _put_last(copy, _recent)
            if _expiry:
                _expiry.cancel()
            _expiry = threading.Timer(_RECENT_SECONDS, forget_recent)
            _expiry.name = "batchadmin-copies"
            _expiry.daemon = True
            _expiry.start()


def _put_last(copy: LocalCopy, held: Held) -> None:
    """So that it is the last to be dropped."""
    if copy in held:
        held.remove(copy)
    held.append(copy)


def forget_recent() -> None:
    with _lock:
        _recent.clear()
