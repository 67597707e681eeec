"""Finds the files that a pattern matches, as `glob` does, on this machine or in a storage."""

import glob
import os
import posixpath
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import takewhile

from batchadmin.errors import InvalidJobParameters
from batchadmin.storages.addresses import Address, is_url
from batchadmin.storages.base import Listing, Store
from batchadmin.storages.stores import locate


def check_pattern(pattern: str) -> None:
    """It does not turn to a storage's server."""
    if is_url(pattern):
        locate(pattern)
        return
    folder = os.path.dirname(pattern) or "."
    if not glob.has_magic(folder) and not os.path.isdir(folder):
        raise _no_folder(folder)


def files_matching(pattern: str) -> list[str]:
    """Their absolute paths, or their addresses. A wildcard passes over names that begin with a dot."""
    if not is_url(pattern):
        return [os.path.abspath(each) for each in glob.glob(pattern, recursive=True) if os.path.isfile(each)]
    store, name = locate(pattern)
    parts = name.split("/")
    fixed = list(takewhile(lambda part: not glob.has_magic(part), parts[:-1]))
    folder = "/".join(fixed)
    listing = store.listing(folder)
    if listing is None:
        store.require_root()
        raise _no_folder(str(Address(store.alias, folder)))
    names = _matching(store, folder, listing, parts[len(fixed) :])
    return [str(Address(store.alias, each)) for each in dict.fromkeys(names)]


def _matching(store: Store, folder: str, listing: Listing, parts: list[str]) -> Iterator[str]:
    part, *rest = parts
    if part == "**":
        yield from _matching(store, folder, listing, rest or ["*"])
        rest = parts
    elif not rest:
        yield from (posixpath.join(folder, each) for each in listing.files if _matches(each, part))
        return
    for each in listing.folders:
        if _matches(each, part):
            inner = posixpath.join(folder, each)
            yield from _matching(store, inner, store.listing(inner) or Listing([], []), rest)


def _matches(name: str, part: str) -> bool:
    return fnmatchcase(name, part) and (part.startswith(".") or not name.startswith("."))


def _no_folder(folder: str) -> InvalidJobParameters:
    return InvalidJobParameters(f"There is no folder {folder}; check the pattern, and that it is mounted.")
