"""Where PostgreSQL and SQLite need different handling. Nothing here outlasts a PostgreSQL transaction."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection


def has_one_writer() -> bool:
    """On SQLite, one open transaction makes every other writer wait, heartbeats included."""
    return connection.vendor == "sqlite"


def set_for_transaction(setting: str, value: str) -> None:
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SELECT set_config(%s, %s, true)", [setting, value])


def end_transactions(application_name: str) -> None:
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = %s"
                " AND pg_has_role(usesysid, 'USAGE')",
                [application_name],
            )


@contextmanager
def brief_lock_wait() -> Iterator[None]:
    """For a write that is not worth waiting out another worker's chunk."""
    if not has_one_writer():
        yield
        return
    with connection.cursor() as cursor:
        (usual,) = cursor.execute("PRAGMA busy_timeout").fetchone()
        cursor.execute("PRAGMA busy_timeout = 2000")
        try:
            yield
        finally:
            cursor.execute(f"PRAGMA busy_timeout = {usual:d}")
