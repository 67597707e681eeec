"""django-storages' SFTP backend, which by itself has no time-outs, and shares one connection between threads."""

import logging
import os
import posixpath
import socket
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy
from pathlib import PurePath, PurePosixPath
from typing import IO, Any, NamedTuple

import paramiko
from django.core.files import File
from django.core.files.storage import Storage

from batchadmin.storages import base
from batchadmin.storages.base import (
    BLOCK_SIZE,
    Denied,
    DownloadSink,
    FileDenied,
    FileState,
    Interrupted,
    Listing,
    Store,
)

_IDLE_SECONDS = 30  # after which a firewall may have dropped the connection without a word

# Without any handler, Python would print paramiko's traceback for each try.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class _Idle(NamedTuple):
    storage: Any
    process: int
    since: float


def _next_block(file: Any, size: int) -> bytes:
    """Ask for a whole block at once, because a round trip for each 32 KiB would be slow."""
    file.prefetch(min(file.tell() + BLOCK_SIZE, size))
    block: bytes = file.read(BLOCK_SIZE)
    # When the answers catch up with its requests, paramiko gives up the prefetch and reads the bytes again. It keeps
    # the answers that it did not use, which could add up to the whole file.
    file._prefetch_data.clear()
    return block


class SftpStore(Store):
    def __init__(self, alias: str, storage: Storage) -> None:
        super().__init__(alias, storage)
        self._settings: Any = storage
        self._idle: _Idle | None = None
        self._lock = threading.Lock()

    def place(self, name: str) -> PurePath:
        params = self._settings.params
        server = f"{params.get('username', '')}@{self._settings.host}:{params.get('port', 22)}"
        return PurePosixPath("sftp", server, posixpath.normpath(self._path(name)).lstrip("/"))

    def has_link_between(self, folder: str, name: str) -> bool:
        steps = PurePosixPath(name).relative_to(folder).parts
        return self.attempt(
            lambda: any(self._is_link(posixpath.join(folder, *steps[: at + 1])) for at in range(len(steps)))
        )

    def _is_link(self, name: str) -> bool:
        with self.connected() as storage:
            try:
                return stat.S_ISLNK(storage._sftp.lstat(self._path(name)).st_mode or 0)
            except FileNotFoundError:
                return False

    def _path(self, name: str) -> str:
        return posixpath.join(self._settings.root_path, name) or "."

    @contextmanager
    def connected(self) -> Iterator[Any]:
        """A copy of the storage, with a connection that no other thread uses. One is kept for the next request."""
        storage = self._take_idle() or self._connect()
        try:
            yield storage
        except BaseException:
            storage.close()
            raise
        with self._lock:
            spare, self._idle = self._idle, _Idle(storage, os.getpid(), time.monotonic())
        if spare:
            spare.storage.close()

    def _take_idle(self) -> Any:
        with self._lock:
            idle, self._idle = self._idle, None
        if idle is None or idle.process != os.getpid():
            return None
        if time.monotonic() - idle.since < _IDLE_SECONDS and not idle.storage._sftp.get_channel().closed:
            return idle.storage
        idle.storage.close()
        return None

    def _connect(self) -> Any:
        storage = copy(self._settings)
        storage._ssh = storage._sftp = None
        storage.params = {"timeout": base.CONNECT_SECONDS, **storage.params}
        # paramiko has no time-out for a server that takes the login, but never starts SFTP.
        watchdog = threading.Timer(storage.params["timeout"] + base.SILENCE_SECONDS, storage.close)
        watchdog.daemon = True
        watchdog.start()
        try:
            storage.sftp.get_channel().settimeout(base.SILENCE_SECONDS)
        except BaseException:
            storage.close()
            raise
        finally:
            watchdog.cancel()
        return storage

    def _stat(self, name: str) -> Any:
        with self.connected() as storage:
            try:
                return storage._sftp.stat(self._path(name))
            except FileNotFoundError:
                return None

    def _missing_root(self) -> str | None:
        return self._path("").rstrip("/") if self._stat("") is None else None

    def _state(self, name: str) -> FileState | None:
        found = self._stat(name)
        if found is None or not stat.S_ISREG(found.st_mode or stat.S_IFREG):
            return None
        return FileState(found.st_size, (found.st_mtime or 0) * 10**9)

    def _copy(self, name: str, sink: DownloadSink) -> None:
        with self.connected() as storage, self._open(storage, name) as file:
            size = file.stat().st_size
            while block := _next_block(file, size):
                sink.write(block)
            if file.tell() != size:  # paramiko can take a connection that was cut for the end of the file
                raise Interrupted(f"the download of {name} was cut short")

    def _open(self, storage: Any, name: str) -> Any:
        try:
            return storage._sftp.open(self._path(name), "rb")
        except PermissionError:
            raise FileDenied(name, "the server denies access to it") from None

    def _listing(self, folder: str) -> Listing | None:
        found = self._stat(folder)
        if found is None or not stat.S_ISDIR(found.st_mode or stat.S_IFDIR):
            return None
        with self.connected() as storage:
            try:
                return Listing(*storage.listdir(folder))
            except UnicodeDecodeError:
                raise Denied(f"its folder {folder or '.'} cannot be listed, as a name in it is not UTF-8") from None

    def _save(self, name: str, file: IO[bytes]) -> str:
        with self.connected() as storage:
            return str(storage.save(name, File(file)))

    def _delete(self, name: str) -> None:
        with self.connected() as storage, suppress(FileNotFoundError):  # the storage's own delete() hides an outage
            storage._sftp.remove(self._path(name))

    def explain(self, error: Exception) -> Denied | Interrupted:
        if isinstance(error, paramiko.BadHostKeyException):
            return Denied("its host key is not the known one")
        if isinstance(error, paramiko.AuthenticationException):
            return Denied("it did not accept the login")
        if isinstance(error, paramiko.ssh_exception.NoValidConnectionsError | socket.gaierror):
            return Interrupted("its server cannot be reached")
        if isinstance(error, paramiko.SSHException | EOFError):
            return Interrupted("the connection failed")
        return super().explain(error)
