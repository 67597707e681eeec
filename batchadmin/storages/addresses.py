"""`storage://ALIAS/NAME`, which names a file in one of Django's STORAGES."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from django.conf import settings
from django.core.exceptions import ValidationError

from batchadmin.conf import KEPT_INPUTS_ALIAS
from batchadmin.errors import InvalidJobParameters
from batchadmin.text import quoted

PREFIX = "storage://"

# pathlib makes one slash of the two, and the result must not pass for a relative path.
_URL = re.compile(r"(?P<scheme>[a-z][a-z0-9+.-]+(?=://)|storage(?=:/))", re.IGNORECASE)


@dataclass(frozen=True)
class Address:
    alias: str
    name: str  # empty only for the top folder of a storage

    def __str__(self) -> str:
        return f"{PREFIX}{self.alias}/{self.name}"

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Parses a file's address. Raises InvalidJobParameters."""
        with _refusing(text):
            return file_address(text)

    @classmethod
    def parse_folder(cls, text: str) -> "Address":
        with _refusing(text):
            return folder_address(text)


@contextmanager
def _refusing(text: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise InvalidJobParameters(f"{quoted(without_secrets(text), 200)} is not valid: {error.message}") from None


def is_address(text: str) -> bool:
    return text.startswith(PREFIX)


def is_url(text: str) -> bool:
    """Whether it is an address or a mistaken one, such as s3://bank/x, and so is no path."""
    return bool(_URL.match(text))


def without_secrets(text: str) -> str:
    """For a message. A URL may hold a password or a signature."""
    found = _URL.match(text)
    if found is None or (found["scheme"] == "storage" and not _has_login(text)):
        return text
    return f"{found['scheme']}://…"


def _has_login(text: str) -> bool:
    return "@" in text.removeprefix(PREFIX).partition("/")[0]


def file_address(text: str) -> Address:
    """Raises ValidationError, as a form field does."""
    address = _split(text)
    if not address.name or address.name.endswith("/"):
        raise ValidationError(f"Add the file's name, as in {PREFIX}{address.alias}/folder/file.csv.")
    _check_name(address.name)
    return address


def folder_address(text: str) -> Address:
    """Like `file_address`, but it may be the whole storage, and may end with a slash."""
    address = _split(text)
    if not address.name:
        return address
    name = address.name.removesuffix("/")
    _check_name(name)
    return Address(address.alias, name)


def _split(text: str) -> Address:
    if not is_address(text) or _has_login(text):
        raise ValidationError(
            f"Give a path or {PREFIX}ALIAS/NAME, where ALIAS is a key of the STORAGES setting. "
            "That setting holds the bucket or the server, and the credentials."
        )
    alias, _, name = text.removeprefix(PREFIX).partition("/")
    if alias == KEPT_INPUTS_ALIAS:
        raise ValidationError(f"The storage {alias} is only for kept inputs, which are named as kept:DIGEST.")
    if alias not in settings.STORAGES:
        raise ValidationError(f"The STORAGES setting has no storage named {quoted(alias)}.")
    return Address(alias, name)


def _check_name(name: str) -> None:
    """Each file has one spelling, so that an address can be compared with a folder's as text."""
    if name.startswith("/"):
        raise ValidationError("The name is relative to the storage, so it cannot begin with a slash.")
    if {"", ".", ".."} & set(name.split("/")):
        raise ValidationError("The name cannot have '.', '..' or nothing between two slashes.")
    if re.search(r"[\\\x00-\x1f]", name):  # django-storages reads a backslash as a slash
        raise ValidationError("The name cannot have a backslash or a control character.")
