"""Inputs that are kept in a Django storage, under their digest."""

import hashlib
import os
from contextlib import suppress
from datetime import datetime
from typing import IO, BinaryIO, cast

from django.core.files import File

from batchadmin import conf
from batchadmin.definition.parameters import KEPT, kept_copy_of, shown_source
from batchadmin.errors import Refusal, SourceMissing, UnreadableInput


def _stored_name(source: str) -> str:
    return kept_copy_of(source).removeprefix(KEPT)


def _touch(name: str) -> None:
    """So that a purge leaves it to the launch that is under way."""
    with suppress(NotImplementedError, OSError):
        os.utime(conf.storage().path(name))


def open_kept(source: str) -> BinaryIO:
    try:
        _touch(_stored_name(source))
        return cast(BinaryIO, conf.storage().open(_stored_name(source)))
    except FileNotFoundError:
        raise SourceMissing(
            f"The storage no longer has {shown_source(source)}; give that file again as the source."
        ) from None
    except Exception as error:  # each storage has errors of its own
        raise UnreadableInput(f"The storage could not open {shown_source(source)}: {error}") from None


def keep(file: IO[bytes], sha256: str, suffix: str = "") -> str:
    """Returns the source that names the copy. Nothing stored is ever replaced."""
    name = sha256 + suffix
    storage = conf.storage()
    try:
        if storage.exists(name):
            with storage.open(name) as stored:
                if digest_of(stored) == sha256:  # else an earlier save was cut short, and this one gets a longer name
                    _touch(name)
                    return KEPT + name
        return KEPT + storage.save(name, File(file))
    except Refusal:
        raise
    except Exception as error:
        raise UnreadableInput(f"The storage could not keep the file: {error}") from None


def exists(source: str) -> bool:
    return conf.storage().exists(_stored_name(source))


def was_used_since(source: str, moment: datetime) -> bool:
    with suppress(NotImplementedError):
        return exists(source) and conf.storage().get_modified_time(_stored_name(source)) >= moment
    return False


def remove(source: str) -> None:
    conf.storage().delete(_stored_name(source))


def digest_of(file: IO[bytes]) -> str:
    digest = hashlib.sha256()
    for block in File(file).chunks():
        digest.update(block)
    return digest.hexdigest()
