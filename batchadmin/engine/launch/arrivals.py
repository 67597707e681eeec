"""Tells whether a file that someone else delivers has arrived whole."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from batchadmin.storages.base import FileState
from batchadmin.storages.stores import local_path_of, state_of

_WORST_CLOCK_SECONDS = 24 * 3600  # a supplier's server may give its local time as UTC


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
    may_wait: bool = True  # if not, the caller asks again later, with the same sighting

    def first_missing(self, files: Sequence[Sighting]) -> str | None:
        """The path of a file that has not come, or of a marker that has not."""
        for file in files:
            if file.state is None:
                return file.path
            if self.marker and not self.is_whole(file):
                return file.path + self.marker
        return None

    def is_whole(self, first: Sighting) -> bool:
        """Whether the file has arrived whole.

        With `may_wait`, it sleeps until a fresh file has been quiet long enough.
        """
        state = state_of(first.path)
        if state is None:
            return False
        if self.marker:
            marker = state_of(first.path + self.marker)
            return marker is not None and marker.modified_ns >= state.modified_ns
        if state.etag:  # an object appears only when it is whole
            return True
        quiet_for = max(_known_age(first.path, state), time.monotonic() - first.at)
        if state == first.state and quiet_for < self.quiet_seconds:
            if not self.may_wait:
                return False
            sleep = self.sleep or time.sleep
            sleep(self.quiet_seconds - quiet_for)
        return state_of(first.path) == first.state


def _known_age(path: str, state: FileState) -> float:
    """The least that the file's age can be. By another machine's clock, a file being written can seem hours old."""
    if local_path_of(path):
        return state.age_in_seconds
    return state.age_in_seconds - _WORST_CLOCK_SECONDS if state.modified_ns else 0
