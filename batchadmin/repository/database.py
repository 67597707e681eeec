"""Where PostgreSQL and SQLite need different handling. Nothing here outlasts a PostgreSQL transaction."""

import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from django.db import OperationalError, connection, transaction
from django.db.models import Model

# SQLite's waiting writers poll about every 0.1 s, and starve unless the lock is sometimes free.
_FREE_SHARE = 0.1
_LONGEST_PAUSE = 0.12

_turn = threading.RLock()
_next_turn = 0.0


def has_one_writer() -> bool:
    """On SQLite, one open transaction makes every other writer wait, heartbeats included."""
    return connection.vendor == "sqlite"


def let_others_write() -> None:
    if (pause := _next_turn - time.monotonic()) > 0:
        time.sleep(pause)


@contextmanager
def writing(patient: bool = False) -> Iterator[None]:
    """A transaction. On SQLite this process's threads take turns and leave gaps, and a patient one never times out."""
    global _next_turn
    if not has_one_writer():
        with transaction.atomic():
            yield
        return
    with _turn:
        let_others_write()
        with ExitStack() as stack:
            while not _begin(stack, patient):
                time.sleep(_LONGEST_PAUSE)
            began = time.monotonic()
            yield
        now = time.monotonic()
        _next_turn = now + min((now - began) * _FREE_SHARE, _LONGEST_PAUSE)


def _begin(stack: ExitStack, patient: bool) -> bool:
    try:
        stack.enter_context(transaction.atomic())
    except OperationalError as error:
        if patient and getattr(error.__cause__, "sqlite_errorname", None) == "SQLITE_BUSY":
            return False
        raise
    return True


@contextmanager
def without_open_cursors() -> Iterator[None]:
    """On SQLite, a `QuerySet.iterator()` in mid-read would make our next write fail once anyone else has written."""
    features = connection.features
    usual = features.can_use_chunked_reads
    features.can_use_chunked_reads = usual and not has_one_writer()
    try:
        yield
    finally:
        features.can_use_chunked_reads = usual


def check_deferred_constraints(sqlite_tables: Collection[str] = ()) -> None:
    """They can wait for other transactions, which must not happen at the commit, while the lease is locked.

    Before its commit, SQLite can check only by reading whole tables.
    """
    connection.validate_no_broken_transaction()
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED")
    elif sqlite_tables:
        connection.check_constraints(list(sqlite_tables))


def lost_a_race(error: BaseException) -> bool:
    """A deadlock, a serialization failure or a lock timeout: the same transaction may well succeed next time."""
    return getattr(error.__cause__, "sqlstate", None) in ("40001", "40P01", "55P03")


def is_duplicate(error: BaseException | None) -> bool:
    """Whether a row was refused because of another row."""
    code = getattr(error, "sqlstate", None) or getattr(error, "sqlite_errorname", None)
    found = code in ("23505", "23P01", "SQLITE_CONSTRAINT_UNIQUE", "SQLITE_CONSTRAINT_PRIMARYKEY")
    return found or (error is not None and is_duplicate(error.__cause__))


def is_nested() -> bool:
    """Between chunks: whether the whole run is inside someone's transaction, as in a test."""
    return connection.in_atomic_block or not connection.get_autocommit()


def drop_broken_connection() -> None:
    """After an error, so that the next query connects again."""
    if connection.connection and not connection.in_atomic_block and not connection.is_usable():
        connection.close()


def set_for_transaction(setting: str, value: str) -> None:
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SELECT set_config(%s, %s, true)", [setting, value])


@contextmanager
def lock_timeout(seconds: float | None) -> Iterator[None]:
    """For the job's own work in a transaction. Its records then wait as long as they must."""
    if seconds:
        set_for_transaction("lock_timeout", f"{seconds * 1000:.0f}")
    yield
    if seconds:
        check_deferred_constraints()
        set_for_transaction("lock_timeout", "0")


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


# For what every chunk does: the ORM takes longer to build these statements than the database to run them.


def insert(model: type[Model], **values: Any) -> None:
    with connection.cursor() as cursor:
        marks = ", ".join(["%s"] * len(values))
        cursor.execute(f"INSERT INTO {model._meta.db_table} ({', '.join(values)}) VALUES ({marks})", [*values.values()])


def update(model: type[Model], where: Mapping[str, Any], add: Mapping[str, int], **values: Any) -> bool:
    """False if no row matches."""
    (changes, given), (conditions, sought) = _equations(model, values), _equations(model, where)
    changes += (f"{name} = {name} + %s" for name in add)
    with connection.cursor() as cursor:
        statement = f"UPDATE {model._meta.db_table} SET {', '.join(changes)} WHERE {' AND '.join(conditions)}"
        cursor.execute(statement, [*given, *add.values(), *sought])
        return bool(cursor.rowcount)


def exists(model: type[Model], **where: Any) -> bool:
    conditions, sought = _equations(model, where)
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT 1 FROM {model._meta.db_table} WHERE {' AND '.join(conditions)}", sought)
        return cursor.fetchone() is not None


def _equations(model: type[Model], values: Mapping[str, Any]) -> tuple[list[str], list[Any]]:
    fields: list[Any] = [model._meta.pk if name == "pk" else model._meta.get_field(name) for name in values]
    prepared = [field.get_db_prep_save(value, connection) for field, value in zip(fields, values.values(), strict=True)]
    return [f"{field.column} = %s" for field in fields], prepared
