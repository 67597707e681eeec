"""Publishes on a disk: a hidden file beside the target, and then a hard link."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from batchadmin.errors import BatchError
from batchadmin.storages.addresses import Address
from batchadmin.storages.local import LocalStore
from batchadmin.storages.writing.destination import Destination, NotPublished, Upload, UploadStatus, Write


class LocalDestination(Destination):
    def __init__(self, location: str, path: Path) -> None:
        super().__init__(location)
        self._path = path
        self._folder = path.parent

    def missing_folder(self) -> str | None:
        return None if self._folder.is_dir() else str(self._folder)

    def check_writable(self) -> None:
        with self._explaining_errors():
            if self._path.is_dir():
                raise BatchError(f"{self.location} is a folder; restart with the path of a file as the target.")
            self._make_folder()
            tempfile.TemporaryFile(dir=self._folder, prefix=".batchadmin-", suffix=".partial").close()

    def exists(self) -> bool:
        return os.path.lexists(self._path)

    def holds(self, size: int, sha256: str) -> bool:
        with self._explaining_errors():
            return has_content(self._path, size, sha256)

    @contextmanager
    def writing(self, upload: Upload) -> Iterator[Write]:
        with self._explaining_errors():
            self._make_folder()
            with self._hidden(upload).open("xb") as file:
                self._set_permissions(self._hidden(upload))
                yield file.write
                file.flush()
                os.fsync(file.fileno())
            self._sync_folder()
            written = self._hidden(upload).stat()
            upload |= {"size": written.st_size, "changed_ns": written.st_ctime_ns}

    def status(self, upload: Upload) -> UploadStatus:
        if self.missing_folder() or not self._folder.is_dir():  # it may be unmounted, or collected with the file
            return UploadStatus.GONE
        with self._explaining_errors():
            hidden = None
            with suppress(FileNotFoundError):
                hidden = self._hidden(upload).stat()
            if self._receipt(upload).exists():
                return UploadStatus.PUBLISHED
        if hidden is None:
            return UploadStatus.LOST
        # A link moves the change time, and that stays so when the published file is collected.
        has_had_a_link = hidden.st_size == upload["size"] and hidden.st_ctime_ns != upload["changed_ns"]
        return UploadStatus.GONE if hidden.st_nlink > 1 or has_had_a_link else UploadStatus.WAITING

    def publish(self, upload: Upload, size: int, sha256: str) -> None:
        hidden = self._hidden(upload)
        with self._explaining_errors():
            if not has_content(hidden, size, sha256):
                raise NotPublished("its temporary file was changed or removed")
            try:
                os.link(hidden, self._path)  # unlike a rename, this never replaces a file
            except (FileExistsError, FileNotFoundError) as error:
                raise NotPublished(str(error.strerror), is_taken=isinstance(error, FileExistsError)) from None
            self._receipt(upload).touch()
            hidden.unlink(missing_ok=True)
            self._sync_folder()

    def discard(self, upload: Upload) -> None:
        with self._explaining_errors():
            self._hidden(upload).unlink(missing_ok=True)
            self._receipt(upload).unlink(missing_ok=True)

    def _hidden(self, upload: Upload) -> Path:
        return self._folder / str(upload["name"])

    def _receipt(self, upload: Upload) -> Path:
        """An empty file, by which a restart tells an export that has been collected from a disk that was lost."""
        return self._hidden(upload).with_suffix(".published")

    def _make_folder(self) -> None:
        """A path's folder is never made, since a mistyped one would hide the export."""

    def _set_permissions(self, path: Path) -> None:
        pass

    def _sync_folder(self) -> None:
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BatchError(
                f"No file can be written as {self.location} ({error.strerror or error}); "
                "fix that, or restart with another target."
            ) from None


class FileSystemDestination(LocalDestination):
    """Makes folders and sets modes as the storage's own `save` does."""

    def __init__(self, address: Address, store: LocalStore) -> None:
        super().__init__(str(address), Path(store.local_path(address.name)))
        self._store = store
        self._storage: Any = store.storage

    def missing_folder(self) -> str | None:
        self._store.require_root()
        return None

    def _make_folder(self) -> None:
        self._store.require_root()
        mode = self._storage.directory_permissions_mode
        for folder in reversed(self._path.parents):
            if not folder.is_dir():
                folder.mkdir(0o777 if mode is None else mode, exist_ok=True)
                if mode is not None:
                    folder.chmod(mode)  # the umask has taken bits away

    def _set_permissions(self, path: Path) -> None:
        with suppress(PermissionError):
            os.chown(path, -1, os.stat(self._storage.location).st_gid)
        if self._storage.file_permissions_mode is not None:
            path.chmod(self._storage.file_permissions_mode)


def has_content(path: Path, size: int, sha256: str) -> bool:
    with suppress(FileNotFoundError):
        if path.is_file() and path.stat().st_size == size:
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == sha256
    return False
