"""Opens a file in a storage, wherever that is."""

from typing import BinaryIO, NamedTuple

from batchadmin.storages import local_copies
from batchadmin.storages.base import FileState, Store


class OpenFile(NamedTuple):
    stream: BinaryIO
    version: str = ""  # as `version_of` gives it for these bytes, if that can be relied on


def open_in(store: Store, name: str, sha256: str = "") -> OpenFile | None:
    """None if there is no such file. With `sha256`, a copy that has those bytes serves in its place."""
    path = store.local_path(name)
    if path is not None:
        return store.attempt(lambda: OpenFile(open(path, "rb"))) if store.state(name) else None
    copy = local_copies.copy_of(store, name, sha256)
    if copy is None:
        return None
    return OpenFile(copy.open(), version_of(*copy.origin, copy.state) if copy.has_telling_state else "")


def version_of(store: Store, name: str, state: FileState) -> str:
    """It is stored, and tells without a download that a remote file is unchanged."""
    return f"{state.size} {state.modified_ns} {state.etag or '-'} {store.alias}/{name}"
