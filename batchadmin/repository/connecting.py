"""How a run uses the project's connections, and the ones that it opens beside them."""

import selectors
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from batchadmin.repository import database
from batchadmin.routing import reading_from_primaries


@contextmanager
def for_a_run() -> Iterator[None]:
    """In this thread, reads go to primaries, and a connection that the server closed while it was idle is replaced."""
    with reading_from_primaries(), ExitStack() as stack:
        for each in connections.all():
            if each.vendor == "postgresql":
                stack.enter_context(_reconnecting(each))
        yield


@contextmanager
def _reconnecting(postgres: Any) -> Iterator[None]:
    """A connection can be idle for longer than idle_session_timeout during an outside call, a throttle or a Split.

    Django calls this method before each query and transaction. By itself it checks only once for each request.
    """
    check_as_usual = postgres.close_if_health_check_failed

    def check() -> None:
        if _was_closed_while_idle(postgres):
            postgres.close()
        check_as_usual()

    postgres.close_if_health_check_failed = check
    try:
        yield
    finally:
        postgres.close_if_health_check_failed = check_as_usual


def _was_closed_while_idle(postgres: Any) -> bool:
    """A server that closes a connection says so first. So while it has sent nothing, there is no need to ask."""
    raw = postgres.connection
    if raw is None or raw.closed or postgres.in_atomic_block or not raw.autocommit:
        return False
    with selectors.DefaultSelector() as selector:
        selector.register(raw.fileno(), selectors.EVENT_READ)
        has_sent_something = bool(selector.select(timeout=0))
    return has_sent_something and not postgres.is_usable()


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
        with for_a_run():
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
        with database.read_committed():
            yield
    finally:
        connections[DEFAULT_DB_ALIAS] = usual
        second.close()
