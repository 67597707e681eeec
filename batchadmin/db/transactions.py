"""Transactions and their locks. What takes no alias is for the default database."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import partial

from django.db import DEFAULT_DB_ALIAS, connection, connections, transaction
from django.db.models import Model

from batchadmin import conf
from batchadmin.db.backends import backend

_SHORTEST_IDLE_LIMIT = timedelta(seconds=5)  # however short the lease, a busy machine must not pass for a frozen one
_tag: ContextVar[str | None] = ContextVar("transaction_tag", default=None)


def has_one_writer() -> bool:
    """On SQLite, one open transaction makes every other writer wait, heartbeats included."""
    return backend().HAS_ONE_WRITER


def let_others_write() -> None:
    backend().let_others_write()


def in_outer_transaction(alias: str = DEFAULT_DB_ALIAS) -> bool:
    """Whether a transaction is open. Between chunks, that means the whole run is inside one, as in a test."""
    target = connections[alias]
    return target.in_atomic_block or not target.get_autocommit()


@contextmanager
def writing(*, patient: bool = False) -> Iterator[None]:
    """A short, durable transaction. PostgreSQL ends it if its process freezes, so that its locks pass on.

    On SQLite this process's threads take turns and leave gaps, and a patient one never times out.
    """
    idle_limit = max(conf.lease_duration(), _SHORTEST_IDLE_LIMIT)
    settings = {"idle_in_transaction_session_timeout": f"{idle_limit.total_seconds() * 1000:.0f}"}
    with _in_write_turn(patient=patient, keeps_isolation=False, settings=settings):
        yield


@contextmanager
def long_transaction(*, patient: bool = False, keeps_isolation: bool = False) -> Iterator[None]:
    """As `writing`, for work that may pause for any length of time. `keeps_isolation` is that of `durable`."""
    with _in_write_turn(patient=patient, keeps_isolation=keeps_isolation, settings={}):
        yield


@contextmanager
def tagging_transactions(tag: str) -> Iterator[None]:
    """Marks this thread's durable transactions, in any database, so that `end_transactions` finds them."""
    token = _tag.set(tag)
    try:
        yield
    finally:
        _tag.reset(token)


@contextmanager
def _in_write_turn(*, patient: bool, keeps_isolation: bool, settings: Mapping[str, str]) -> Iterator[None]:
    begin = partial(durable, DEFAULT_DB_ALIAS, keeps_isolation=keeps_isolation, settings=settings)
    if in_outer_transaction():  # it may hold the lock for which the thread that has the turn is waiting
        with begin():
            yield
    else:
        with backend().write_turn(begin, patient=patient):
            yield


@contextmanager
def durable(alias: str, *, keeps_isolation: bool = False, settings: Mapping[str, str] | None = None) -> Iterator[None]:
    """A transaction whose commit waits for the disk, even where the project's own commits do not.

    Calls are made, files are published and mail is sent on the strength of a commit, so a crash must not undo one.

    On PostgreSQL, `settings` hold until the transaction ends. It is READ COMMITTED, which our row locks rely on,
    unless it `keeps_isolation` because a job's own code runs in it.
    """
    settings = dict(settings or {})
    if tag := _tag.get():
        settings["application_name"] = tag
    if in_outer_transaction(alias):
        with transaction.atomic(alias):
            yield
    else:
        with backend(alias).durable(connections[alias], keeps_isolation=keeps_isolation, settings=settings):
            yield


@contextmanager
def read_committed() -> Iterator[None]:
    """For statements that may run outside any transaction, on rows that others write too.

    PostgreSQL would run them at the server's default level, where the loser of a race gets an error.
    """
    if has_one_writer() or in_outer_transaction():
        yield
        return
    with writing():
        yield


def uses_snapshots() -> bool:
    """Whether the project's transactions are REPEATABLE READ or SERIALIZABLE, through Django or the server.

    Such a transaction does not see what others commit after it has begun, and cannot update a row that they have.
    """
    if in_outer_transaction():  # nobody else can see the run's rows, so nobody writes them meanwhile
        return False
    return backend().uses_snapshots(connection)


def take_turn_to_commit() -> None:
    """Call it before using a step's row, so that SERIALIZABLE cancels nobody for updating a neighbouring one.

    The turn lasts until the commit. If it does not come soon, the transaction goes on without it, so it guards no data.
    """
    backend().take_turn_to_commit(connection)


def lock_against_deletion(model: type[Model], pk: int) -> bool:
    """False if the row is gone. Others may update it, before and after, even if this transaction has a snapshot."""
    return backend().lock_against_deletion(connection, model, pk)


@contextmanager
def without_open_cursors() -> Iterator[None]:
    """On SQLite, makes `QuerySet.iterator()` fetch all its rows at once.

    A cursor that is still open would make our next write fail, once anyone else has written.
    """
    features = connection.features
    usual = features.can_use_chunked_reads
    if has_one_writer():
        features.can_use_chunked_reads = False
    try:
        yield
    finally:
        features.can_use_chunked_reads = usual


def check_deferred_constraints(sqlite_tables: Collection[str] = ()) -> None:
    """Checks them now. At the commit the lease is locked, and a check there could wait for other transactions.

    SQLite checks only `sqlite_tables`, because it has to read them whole. At SERIALIZABLE, foreign keys to a step are
    left for the commit.
    """
    connection.validate_no_broken_transaction()
    backend().check_deferred_constraints(connection, sqlite_tables)


def end_transactions(tag: str, alias: str = DEFAULT_DB_ALIAS) -> None:
    """Ends the transactions of a frozen worker, so that its locks pass on."""
    backend(alias).end_transactions(connections[alias], tag)
