"""Picks the module for a database by its vendor."""

from django.db import DEFAULT_DB_ALIAS, connections

from batchadmin.db import other_vendors, postgresql, sqlite
from batchadmin.db.protocol import Backend

BY_VENDOR: dict[str, Backend] = {"postgresql": postgresql, "sqlite": sqlite}


def backend(alias: str = DEFAULT_DB_ALIAS) -> Backend:
    vendor = connections[alias].vendor
    if vendor in BY_VENDOR:
        return BY_VENDOR[vendor]
    return other_vendors
