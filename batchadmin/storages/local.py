"""A FileSystemStorage, whose files are read where they are."""

import os
import stat
from pathlib import Path, PurePath

from batchadmin.storages.base import FileState, Store


def state_of_path(path: str) -> FileState | None:
    """None if there is no such file. Any other OSError is raised."""
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return FileState(found.st_size, found.st_mtime_ns) if stat.S_ISREG(found.st_mode) else None


class LocalStore(Store):
    def place(self, name: str) -> PurePath:
        return Path(os.path.realpath(self.local_path(name)))

    def local_path(self, name: str) -> str:
        return self.storage.path(name)

    def _state(self, name: str) -> FileState | None:
        return state_of_path(self.local_path(name))

    def _missing_root(self) -> str | None:
        root = self.local_path("")
        return None if os.path.isdir(root) else root


class HomeStore(LocalStore):
    """The home folder's own `inputs/`, which appears only with its first file."""

    def _missing_root(self) -> None:
        return None
