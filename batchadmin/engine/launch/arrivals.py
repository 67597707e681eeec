"""Tells whether a file that someone else delivers has arrived whole."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple


class FileState(NamedTuple):
    size: int
    modified_ns: int

    @property
    def age_in_seconds(self) -> float:
        return time.time() - self.modified_ns / 1e9


class Sighting(NamedTuple):
    """The state that a file had when it was first looked at."""

    path: str
    state: FileState | None  # None if it was not there
    at: float

    @classmethod
    def of(cls, path: str) -> "Sighting":
        return cls(path, state_of(path), time.monotonic())


@dataclass(frozen=True)
class Readiness:
    """A file is whole once its marker is there. Without a marker, it must have lain unchanged for some seconds."""

    quiet_seconds: float
    marker: str | None = None
    sleep: Callable[[float], object] | None = None  # in place of time.sleep

    def first_missing(self, files: Sequence[Sighting]) -> str | None:
        """The path of a file that has not come, or of a marker that has not."""
        for file in files:
            if file.state is None:
                return file.path
            if self.marker and not self.is_whole(file):
                return file.path + self.marker
        return None

    def is_whole(self, first: Sighting) -> bool:
        """It waits out the quiet time of a fresh file."""
        state = state_of(first.path)
        if state is None:
            return False
        if self.marker:
            marker = state_of(first.path + self.marker)
            return marker is not None and marker.modified_ns >= state.modified_ns
        quiet_for = max(state.age_in_seconds, time.monotonic() - first.at)
        if state == first.state and quiet_for < self.quiet_seconds:
            sleep = self.sleep or time.sleep
            sleep(self.quiet_seconds - quiet_for)
        return state_of(first.path) == first.state


def state_of(path: str) -> FileState | None:
    """None if there is no such file."""
    with suppress(OSError):
        found = os.stat(path)
        return FileState(found.st_size, found.st_mtime_ns)
    return None
