"""Inputs that are kept in a Django storage, under their digest."""

import hashlib
import io
import os
from contextlib import suppress
from datetime import UTC, datetime
from typing import IO, BinaryIO

from django.core.files import File

from batchadmin.definition.parameters import KEPT, kept_copy_of, shown_source
from batchadmin.errors import SourceMissing, StorageUnavailable
from batchadmin.storages import local_copies
from batchadmin.storages.base import Store
from batchadmin.storages.reading import open_in
from batchadmin.storages.stores import store_of_kept_inputs

_LAST_USES = "used/"  # a remote file's time cannot be set, so an empty file of the same name here stands for it


def _stored_name(source: str) -> str:
    return kept_copy_of(source).removeprefix(KEPT)


def _touch(store: Store, name: str) -> None:
    """Marks the copy as just used, so that a purge does not delete it under a launch."""
    path = store.local_path(name)
    if path is not None:
        with suppress(OSError):
            os.utime(path)
        return
    mark = _LAST_USES + name
    saved_as = store.save(mark, io.BytesIO())
    if saved_as != mark:  # this storage replaces no file
        store.delete(saved_as)
        store.delete(mark)
        store.save(mark, io.BytesIO())


def open_kept(source: str, sha256: str = "") -> BinaryIO:
    """Opens a kept copy. With `sha256` it is a manifest's, which keeps it from a purge, so it needs no `_touch`."""
    store = store_of_kept_inputs()
    name = _stored_name(source)
    if not sha256 and not local_copies.has_copy_of(store, name) and store.state(name):
        with suppress(StorageUnavailable):  # a worker may be allowed only to read
            _touch(store, name)
    found = open_in(store, name, sha256)
    if found is None:
        raise SourceMissing(f"The storage no longer has {shown_source(source)}; give that file again as the source.")
    return found.stream


def keep(file: IO[bytes], sha256: str, suffix: str = "") -> str:
    """Returns the source that names the copy. A copy that is whole is never replaced."""
    store = store_of_kept_inputs()
    name = sha256 + suffix
    if store.state(name, needs_root=False):  # the first save creates that folder
        _touch(store, name)  # first, since a purge may be about to delete it
        if found := open_in(store, name):
            with found.stream:
                if digest_of(found.stream) == sha256:  # else an earlier save was cut short
                    return KEPT + name
    return KEPT + store.save(name, file)


def exists(source: str) -> bool:
    return store_of_kept_inputs().state(_stored_name(source)) is not None


def refuse_if_unavailable(*, should_have_copies: bool) -> None:
    """The storage's own folder appears only with the first copy."""
    store_of_kept_inputs().state(_LAST_USES + "none", needs_root=should_have_copies)


def last_use(source: str) -> datetime | None:
    """None if there is no such copy, or the storage keeps no times."""
    store = store_of_kept_inputs()
    name = _stored_name(source)
    state = store.state(name)
    if state is None or not state.modified_ns:
        return None
    mark = store.state(_LAST_USES + name)
    marked_ns = mark.modified_ns if mark else 0
    return datetime.fromtimestamp(max(state.modified_ns, marked_ns) / 1e9, UTC)


def remove(source: str) -> None:
    store = store_of_kept_inputs()
    name = _stored_name(source)
    store.delete(name)
    store.delete(_LAST_USES + name)


def digest_of(file: IO[bytes]) -> str:
    digest = hashlib.sha256()
    for block in File(file).chunks():
        digest.update(block)
    return digest.hexdigest()
