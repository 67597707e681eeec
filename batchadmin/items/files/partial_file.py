"""A file under construction.

Each start of the step has its own, since a worker that has been replaced may still be writing.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from batchadmin.errors import BatchError

_BLOCK = 1 << 20


class PartialFile:
    """Its state commits with each chunk, and a later start copies the bytes that it describes."""

    def __init__(self, target: Path, series: str, order: tuple[int, int], stage: str = "") -> None:
        """`series` is shared by the starts and tries of one step, and a later one has a higher `order`."""
        self.target = target
        self._series = series
        self._order = order
        self._path = target.parent / ".".join(filter(None, [self._prefix, stage, f"{order[0]}-{order[1]}", "partial"]))
        self._digest = hashlib.sha256()
        self._size = 0
        self._earlier: Path | None = None
        self._may_be_committed = False
        try:
            if target.is_dir():
                raise BatchError(f"{target} is a folder; restart with the path of a file as the target.")
            self._file = self._path.open("xb+", buffering=0)
        except OSError as error:
            raise BatchError(
                f"No file can be written as {target} ({error.strerror}); mend that, or restart with another target."
            ) from None

    @property
    def _prefix(self) -> str:
        return f".batchadmin-{self._series}"

    def next_stage(self, name: str) -> "PartialFile":
        """An empty file that is to be made from this one, and published in its place."""
        file = PartialFile(self.target, self._series, self._order, name)
        file._earlier = self._earlier
        return file

    def lines(self) -> Iterator[bytes]:
        """It reads the open file, since a worker that has replaced ours may have removed its name."""
        with open(self._file.fileno(), "rb", closefd=False) as file:
            file.seek(0)
            yield from file

    def resume(self, state: dict[str, Any]) -> None:
        self._earlier = Path(state["path"])
        # An earlier start may have published the file, and removed its partial file, before it was cut off.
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
        view = memoryview(data)
        written = 0
        while written < len(data):  # one call may write only a part
            written += os.pwrite(self._file.fileno(), view[written:], self._size + written)
        self._digest.update(data)
        self._size += len(data)

    def add(self, data: bytes, *, whole: bool) -> dict[str, Any]:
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
        """Deletes the files of earlier starts. Call it only once this one's state has committed.

        The files of later starts stay, because they belong to a worker that has replaced ours.
        """
        for path in self._path.parent.glob(f"{self._prefix}.*.partial"):
            order = path.name.split(".")[-2].split("-")
            if tuple(map(int, order)) < self._order:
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
        self.remove()

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)

    def close(self) -> None:
        self._file.close()
        if not self._may_be_committed:
            self.remove()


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
