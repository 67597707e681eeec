"""Chooses how to publish at a target. Django's storage API has no rename or conditional write to do it with."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from django.utils.module_loading import import_string

from batchadmin.errors import InvalidJobParameters
from batchadmin.storages.addresses import PREFIX, Address, is_address, is_url
from batchadmin.storages.stores import store_named
from batchadmin.storages.writing.destination import Destination
from batchadmin.storages.writing.local import LocalDestination

# The storage's class and ours, by the kind of store. They are named, so that boto3 and paramiko need not be imported.
_SUPPORTED = {
    "LocalStore": ("django.core.files.storage.FileSystemStorage", "local.FileSystemDestination"),
    "S3Store": ("storages.backends.s3.S3Storage", "s3.S3Destination"),
    "SftpStore": ("storages.backends.sftpstorage.SFTPStorage", "sftp.SftpDestination"),
}


def location_of(target: str | os.PathLike[str]) -> str:
    """An address, or an absolute path."""
    text = os.fspath(target)
    if isinstance(target, os.PathLike) and text.startswith("storage:/"):
        text = PREFIX + text.removeprefix("storage:/")  # pathlib has made one slash of the two
    return str(Address.parse(text)) if is_url(text) else os.path.abspath(text)


def destination_at(location: str) -> Destination:
    """Raises InvalidJobParameters for a storage that cannot be a target."""
    if not is_address(location):
        return LocalDestination(location, Path(location))
    address = Address.parse(location)
    store = store_named(address.alias)
    backend: Any = type(store.storage)
    problem = "cannot publish a file safely"
    if names := _SUPPORTED.get(type(store).__name__):
        base = import_string(names[0])
        if backend.save is base.save and backend._save is base._save:
            destination: Callable[..., Destination] = import_string(f"{__package__}.{names[1]}")
            return destination(address, store)
        problem = "saves files in a way of its own, which an export would bypass"  # it may encrypt them
    raise InvalidJobParameters(
        f"{address} cannot be a target, because its storage, {backend.__name__}, {problem}; "
        "give a path, or a name in a FileSystemStorage, an S3Storage or an SFTPStorage."
    )
