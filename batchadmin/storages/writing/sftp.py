"""Publishes on an SFTP server: a hidden file beside the target, and then the plain rename, which replaces nothing."""

import posixpath
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from batchadmin.storages.addresses import Address
from batchadmin.storages.base import BLOCK_SIZE, Denied
from batchadmin.storages.sftp import SftpStore
from batchadmin.storages.writing.destination import (
    Destination,
    NotPublished,
    Upload,
    UploadAgain,
    UploadStatus,
    Write,
    sha256_of,
)

_Result = TypeVar("_Result")


class SftpDestination(Destination):
    def __init__(self, address: Address, store: SftpStore) -> None:
        super().__init__(str(address))
        self._store = store
        settings: Any = store.storage
        self._settings = settings
        self._path: str = settings._remote_path(address.name)
        self._folder = posixpath.dirname(self._path)

    def missing_folder(self) -> str | None:
        self._store.require_root()
        return None

    def exists(self) -> bool:
        def look(sftp: Any) -> bool:
            with suppress(FileNotFoundError, PermissionError):
                sftp.lstat(self._path)
                return True
            return False

        return self._ask(look)

    def holds(self, size: int, sha256: str) -> bool:
        def compare(sftp: Any) -> bool:
            with suppress(FileNotFoundError, PermissionError):
                found = sftp.stat(self._path)
                if found.st_size == size and not stat.S_ISDIR(found.st_mode or 0):
                    with sftp.open(self._path, "rb") as file:
                        return sha256_of(iter(partial(file.read, BLOCK_SIZE), b"")) == sha256
            return False

        return self._ask(compare)

    @contextmanager
    def writing(self, upload: Upload) -> Iterator[Write]:
        """In one go, since some servers cannot add to a file that has been closed."""
        self._store.require_root()
        self._ask(partial(self._make_folder, self._folder))
        buffer = bytearray()

        def send() -> None:
            # paramiko drops the errors of pipelined writes, until one that is not pipelined collects them all.
            with self._breaking_off():
                file.set_pipelined(True)
                file.write(bytes(buffer[:-1]))
                file.set_pipelined(False)
                file.write(bytes(buffer[-1:]))
            buffer.clear()

        def write(data: bytes) -> None:
            buffer.extend(data)
            if len(buffer) >= BLOCK_SIZE:
                send()

        with ExitStack() as stack:
            with self._breaking_off():
                sftp = stack.enter_context(self._store.connected()).sftp
                file = sftp.open(self._hidden(upload), "wb")
                self._set_permissions(sftp, self._hidden(upload), self._settings.file_mode)
            yield write
            send()
            with self._breaking_off():
                file.close()

    def status(self, upload: Upload) -> UploadStatus:
        if self._ask(partial(_stat, self._hidden(upload))) is not None:
            return UploadStatus.WAITING
        self._store.require_root()
        return UploadStatus.GONE

    def publish(self, upload: Upload, size: int, sha256: str) -> None:
        def rename(sftp: Any) -> str | None:
            found = _stat(self._hidden(upload), sftp)
            if found is None or found.st_size != size:
                return "its temporary file was changed or removed"
            try:
                sftp.rename(self._hidden(upload), self._path)
            except OSError as error:
                if isinstance(error, TimeoutError | ConnectionError) or sftp.get_channel().closed:
                    raise  # there was no answer, so the server may yet do it
                return "the server would not rename its temporary file"
            return None

        if problem := self._ask(rename):
            raise NotPublished(problem)

    def discard(self, upload: Upload) -> None:
        def remove(sftp: Any) -> None:
            with suppress(FileNotFoundError):
                sftp.remove(self._hidden(upload))

        self._ask(remove)

    def _hidden(self, upload: Upload) -> str:
        return posixpath.join(self._folder, str(upload["name"]))

    def _make_folder(self, folder: str, sftp: Any) -> None:
        if folder in ("", "/") or _stat(folder, sftp) is not None:
            return
        self._make_folder(posixpath.dirname(folder), sftp)
        sftp.mkdir(folder)
        self._set_permissions(sftp, folder, self._settings.dir_mode)

    def _set_permissions(self, sftp: Any, path: str, mode: int | None) -> None:
        if mode is not None:
            sftp.chmod(path, mode)
        if self._settings.uid or self._settings.gid:
            found = sftp.stat(path)
            sftp.chown(path, self._settings.uid or found.st_uid, self._settings.gid or found.st_gid)

    def _ask(self, request: Callable[[Any], _Result]) -> _Result:
        def once() -> _Result:
            with self._store.connected() as storage:
                return request(storage.sftp)

        return self._store.attempt(once)

    @contextmanager
    def _breaking_off(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # paramiko has errors of many kinds
            problem = self._store.explain(error)
            if isinstance(problem, Denied):
                raise self._store.unavailable(str(problem)) from None
            reason = "the upload broke off, or the server has no room" if type(error) is OSError else str(problem)
            raise UploadAgain(self._store.unavailable(reason)) from None


def _stat(path: str, sftp: Any) -> Any:
    try:
        return sftp.stat(path)
    except FileNotFoundError:
        return None
