"""Sets the test database up as a host project might have, for this process and those that it starts."""

import os
import threading
from urllib.parse import urlencode

import pytest
from django.db import connection, connections


def query(sql, *parameters):
    """The first value that it gives, if any."""
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters or None)
        row = cursor.fetchone() if cursor.description else None
    return row[0] if row else None


def elsewhere(work):
    """Does the work on another connection, and waits for its result."""
    results = []

    def run():
        try:
            results.append(work())
        finally:
            connections.close_all()

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    return results[0]


class HostDatabase:
    def __init__(self, monkeypatch):
        self._monkeypatch = monkeypatch
        self.name = connection.ops.quote_name(connection.settings_dict["NAME"])

    def set_on_server(self, setting, value):
        query(f"ALTER DATABASE {self.name} SET {setting} = '{value}'")
        connection.close()

    def set_options(self, **options):
        """Django's OPTIONS."""
        connection.close()
        for name, value in options.items():
            self._monkeypatch.setitem(connection.settings_dict["OPTIONS"], name, value)
        url = os.environ["DATABASE_URL"]
        self._monkeypatch.setenv("DATABASE_URL", f"{url}{'&' if '?' in url else '?'}{urlencode(options)}")


@pytest.fixture
def host(child_environment, monkeypatch):
    host = HostDatabase(monkeypatch)
    yield host
    connection.close()
    if connection.vendor == "postgresql":
        connection.close_pool()
        connection.settings_dict["OPTIONS"].pop("pool", None)
        query(f"ALTER DATABASE {host.name} RESET ALL")
        connection.close()
