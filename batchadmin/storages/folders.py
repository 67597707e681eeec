"""The folders that the settings open to the console, on this machine and in storages."""

from dataclasses import dataclass, field
from pathlib import PurePath

from batchadmin.storages.addresses import Address, is_url
from batchadmin.storages.stores import place_of


@dataclass(frozen=True)
class Folder:
    """Two are equal if they are one place, however they are named."""

    text: str = field(compare=False)  # a path or an address, without a last slash
    alias: str | None = field(compare=False)
    place: PurePath

    def __str__(self) -> str:
        return self.text

    @classmethod
    def named(cls, given: str | PurePath) -> "Folder":
        text = str(given)
        if not is_url(text):
            place = place_of(text)
            return cls(str(place), None, place)
        address = Address.parse_folder(text)
        return cls(str(address).removesuffix("/"), address.alias, place_of(text))
