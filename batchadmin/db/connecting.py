"""How a run uses the project's connections, and the ones that it opens beside them."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import DEFAULT_DB_ALIAS, connection, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from batchadmin.db.routing import reading_from_primaries
from batchadmin.db.transactions import long_transaction


def current_session() -> object:
    """The driver's connection, which is another object once Django has connected again."""
    return connection.connection


def drop_broken_connection() -> None:
    """Call it after an error, so that the next query connects again."""
    if connection.connection and not connection.in_atomic_block and not connection.is_usable():
        connection.close()
        if pool := getattr(connection, "pool", None):
            pool.check()  # whatever closed this one may have closed those that wait in the pool


def _outside_the_pool(usual: BaseDatabaseWrapper) -> BaseDatabaseWrapper:
    """Another connection to the same database, with the same settings. It opens at its first query."""
    options = {name: value for name, value in usual.settings_dict["OPTIONS"].items() if name != "pool"}
    return type(usual)({**usual.settings_dict, "OPTIONS": options}, usual.alias)


@contextmanager
def in_own_thread() -> Iterator[None]:
    """For a thread that a run starts. Its connections come from no pool, and are closed at the end.

    A pool is sized for requests. Branches would keep its connections for hours, and leave none for the heartbeat.
    """
    for usual in connections.all():
        if usual.settings_dict["OPTIONS"].get("pool"):
            connections[usual.alias] = _outside_the_pool(usual)
    try:
        with reading_from_primaries():
            yield
    finally:
        connections.close_all()


@contextmanager
def past_the_snapshot() -> Iterator[None]:
    """Within a REPEATABLE READ transaction, reads what others have committed since it began.

    The queries go to a second connection, which sees nothing of this transaction's own work.
    """
    usual = connections[DEFAULT_DB_ALIAS]
    second = _outside_the_pool(usual)
    connections[DEFAULT_DB_ALIAS] = second
    try:
        with long_transaction():
            yield
    finally:
        connections[DEFAULT_DB_ALIAS] = usual
        second.close()
