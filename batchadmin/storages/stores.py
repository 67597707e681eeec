"""Finds the Store for a storage. boto3 and paramiko are imported only for a storage that needs them."""

import os
import sys
from functools import lru_cache
from pathlib import Path, PurePath

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.files.storage import FileSystemStorage, Storage, storages

from batchadmin import conf
from batchadmin.conf import KEPT_INPUTS_ALIAS
from batchadmin.errors import StorageUnavailable
from batchadmin.storages.addresses import Address, is_url
from batchadmin.storages.base import FileState, Store
from batchadmin.storages.local import HomeStore, LocalStore, state_of_path


def store_named(alias: str) -> Store:
    try:
        return _store_for(alias, storages[alias])
    except (ImproperlyConfigured, ImportError, TypeError) as error:
        raise StorageUnavailable(
            f"The storage {alias} cannot be set up: {str(error).rstrip('.')}.",
            hint="S3 needs batchadmin[s3], and SFTP needs batchadmin[sftp].",
        ) from None


def store_of_kept_inputs() -> Store:
    if KEPT_INPUTS_ALIAS in settings.STORAGES:
        return store_named(KEPT_INPUTS_ALIAS)
    return HomeStore("of kept inputs", conf.storage())


@lru_cache(maxsize=64)
def _store_for(alias: str, storage: Storage) -> Store:
    if _reads_as(storage, "django.core.files.storage", FileSystemStorage.__name__):
        return LocalStore(alias, storage)
    if _reads_as(storage, "storages.backends.s3", "S3Storage"):
        from batchadmin.storages.s3 import S3Store

        return S3Store(alias, storage)
    if _reads_as(storage, "storages.backends.sftpstorage", "SFTPStorage"):
        from batchadmin.storages.sftp import SftpStore

        return SftpStore(alias, storage)
    return Store(alias, storage)


def _reads_as(storage: Storage, module: str, name: str) -> bool:
    """A subclass that opens files in its own way, as to decrypt them, must be read through Django's API."""
    backend = getattr(sys.modules.get(module), name, None)
    if backend is None or not isinstance(storage, backend):
        return False
    return all(getattr(type(storage), method) is getattr(backend, method) for method in ("open", "_open"))


def locate(address: str) -> tuple[Store, str]:
    """The file's store, and its name there."""
    parsed = Address.parse(address)
    return store_named(parsed.alias), parsed.name


def local_path_of(path: str) -> str | None:
    """The path on this machine of a path or an address. None if the file is remote."""
    if not is_url(path):
        return path
    store, name = locate(path)
    return store.local_path(name)


def state_of(path: str) -> FileState | None:
    """The state of a path or an address. None only if there is no such file: an outage raises StorageUnavailable."""
    if is_url(path):
        store, name = locate(path)
        return store.state(name)
    try:
        return state_of_path(path)
    except OSError as error:
        raise StorageUnavailable(f"{path} cannot be reached: {error.strerror}.") from None


def place_of(path: str) -> PurePath:
    """Where a file or a folder really is, whichever alias or link names it."""
    if not is_url(path):
        return Path(os.path.realpath(path))
    address = Address.parse_folder(path)
    return store_named(address.alias).place(address.name)


def leads_through_a_link(address: str, folder: str) -> bool:
    """Whether the way from that folder to the file has a symbolic link that `place_of` has not followed."""
    store, name = locate(address)
    return store.has_link_between(Address.parse_folder(folder).name, name)
