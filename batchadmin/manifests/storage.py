"""Inputs that are kept in a Django storage, under their digest."""

import hashlib
import os
from contextlib import suppress
from datetime import datetime
from typing import IO, BinaryIO, cast

from django.core.files import File

from batchadmin import conf
from batchadmin.definition.parameters import KEPT
from batchadmin.errors import Refusal, SourceMissing, UnreadableInput


def _touch(name: str) -> None:
    """So that a purge leaves it to the launch that is under way."""
    with suppress(NotImplementedError, OSError):
        os.utime(conf.storage().path(name))


def open_kept(source: str) -> BinaryIO:
    try:
        _touch(source.removeprefix(KEPT))
        return cast(BinaryIO, conf.storage().open(source.removeprefix(KEPT)))
    except FileNotFoundError:
        raise SourceMissing(f"The storage no longer has {source}; give the file's path as the source.") from None
    except Exception as error:  # each storage has errors of its own
        raise UnreadableInput(f"The storage could not open {source}: {error}") from None


def keep(file: IO[bytes], sha256: str) -> str:
    """Returns the source that names the copy. Nothing stored is ever replaced."""
    storage = conf.storage()
    try:
        if storage.exists(sha256):
            with storage.open(sha256) as stored:
                if digest_of(stored) == sha256:  # else an earlier save was cut short, and this one gets a suffix
                    _touch(sha256)
                    return KEPT + sha256
        return KEPT + storage.save(sha256, File(file))
    except Refusal:
        raise
    except Exception as error:
        raise UnreadableInput(f"The storage could not keep the file: {error}") from None


def exists(source: str) -> bool:
    return conf.storage().exists(source.removeprefix(KEPT))


def was_used_since(source: str, moment: datetime) -> bool:
    with suppress(NotImplementedError):
        return exists(source) and conf.storage().get_modified_time(source.removeprefix(KEPT)) >= moment
    return False


def remove(source: str) -> None:
    conf.storage().delete(source.removeprefix(KEPT))


def digest_of(file: IO[bytes]) -> str:
    digest = hashlib.sha256()
    for block in File(file).chunks():
        digest.update(block)
    return digest.hexdigest()
