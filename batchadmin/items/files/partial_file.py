"""A file under construction. Each start of the step has its own, since no fence protects a file."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from batchadmin.errors import BatchError

_BLOCK = 1 << 20


class PartialFile:
    """Its state commits with each chunk, and a later start copies the bytes that it describes."""

    def __init__(self, target: Path, family: str, start: tuple[int, int]) -> None:
        """`family` is shared by the starts and tries of one step, which `start` puts in order."""
        self.target, self._family, self._start = target, f".batchadmin-{family}", start
        self._path = target.parent / (f"{self._family}.{start[0]}-{start[1]}.partial")
        self._digest, self._size = hashlib.sha256(), 0
        self._earlier: Path | None = None
        self._may_be_committed = False
        try:
            if target.is_dir():
                raise BatchError(f"{target} is a folder; restart with the path of a file as the target.")
            self._file = self._path.open("xb", buffering=0)
        except OSError as error:
            raise BatchError(
                f"No file can be written as {target} ({error.strerror}); mend that, or restart with another target."
            ) from None

    def resume(self, state: dict[str, Any]) -> None:
        self._earlier = Path(state["path"])
        # An earlier start may have published the file, and removed its draft, before it was cut off.
        source = self.target if state["whole"] and _has_digest(self.target, state["sha256"]) else self._earlier
        with suppress(FileNotFoundError), source.open("rb") as file:
            while block := file.read(min(_BLOCK, state["size"] - self._size)):
                self.append(block)
        if self._digest.hexdigest() != state["sha256"]:
            found = f"{self._size:,}" if self._size < state["size"] else "other bytes"
            raise BatchError(
                f"{source} should begin with the {state['size']:,} bytes that were committed, but has {found}; "
                "restore it, restart where it is, or abandon this instance and export under a new identity."
            )

    def append(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.pwrite(self._file.fileno(), rest, self._size + len(data) - len(rest)) :]
        self._digest.update(data)
        self._size += len(data)

    def add(self, data: bytes, whole: bool) -> dict[str, Any]:
        """Returns the state to commit, once what it describes is on the disk."""
        self._before = self._digest.copy(), self._size
        self.append(data)
        os.fsync(self._file.fileno())
        if not self._may_be_committed:
            _sync_folder(self._path.parent)
        self._may_be_committed = True
        return {
            "path": str(self._path),
            "size": self._size,
            "sha256": self._digest.hexdigest(),
            "whole": whole,
        }

    def take_back(self) -> None:
        """Undoes the last `add`, whose transaction was refused."""
        self._digest, self._size = self._before
        self._file.truncate(self._size)

    def remove_earlier(self) -> None:
        """Once this one's state has committed. Those of later starts belong to a worker that replaced ours."""
        for path in self._path.parent.glob(f"{self._family}.*.partial"):
            if tuple(map(int, path.name.split(".")[-2].split("-"))) < self._start:
                path.unlink(missing_ok=True)
        if self._earlier:
            self._earlier.unlink(missing_ok=True)

    def publish(self) -> None:
        try:
            os.link(self._path, self.target)  # unlike a rename, this never replaces a file
        except FileExistsError:
            if not _has_digest(self.target, self._digest.hexdigest()):
                raise BatchError(
                    f"{self.target} holds something else; move it, or restart with another target."
                ) from None
        _sync_folder(self.target.parent)
        self._path.unlink(missing_ok=True)

    def close(self) -> None:
        self._file.close()
        if not self._may_be_committed:
            self._path.unlink(missing_ok=True)


def _has_digest(path: Path, sha256: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == sha256


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
