"""Where PostgreSQL and SQLite need different handling. Nothing here outlasts a PostgreSQL transaction."""

import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from django.db import DEFAULT_DB_ALIAS, OperationalError, connection, connections, transaction
from django.db.models import Model

# SQLite's waiting writers poll about every 0.1 s, and starve unless the lock is sometimes free.
_FREE_SHARE = 0.1
_LONGEST_PAUSE = 0.12

_SQLITE_FULL_SYNC = 2
_SQLITE_STEPS_BETWEEN_LOOKS = 1000
_READ_COMMITTED = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED"

_turn = threading.RLock()
_next_turn = 0.0


def has_one_writer() -> bool:
    """On SQLite, one open transaction makes every other writer wait, heartbeats included."""
    return connection.vendor == "sqlite"


def let_others_write() -> None:
    if (pause := _next_turn - time.monotonic()) > 0:
        time.sleep(pause)


@contextmanager
def writing(
    patient: bool = False, *, keeps_isolation: bool = False, settings: Mapping[str, str] | None = None
) -> Iterator[None]:
    """A durable transaction. `keeps_isolation` and `settings` are those of `durable`.

    On SQLite this process's threads take turns and leave gaps, and a patient one never times out.
    """
    global _next_turn
    if not has_one_writer():
        with durable(DEFAULT_DB_ALIAS, keeps_isolation=keeps_isolation, settings=settings):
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
        stack.enter_context(durable(DEFAULT_DB_ALIAS))
    except OperationalError as error:
        if patient and getattr(error.__cause__, "sqlite_errorname", None) == "SQLITE_BUSY":
            return False
        raise
    return True


@contextmanager
def durable(alias: str, *, keeps_isolation: bool = False, settings: Mapping[str, str] | None = None) -> Iterator[None]:
    """A transaction whose commit waits for the disk, even where the project's own commits do not.

    Calls are made, files are published and mail is sent on the strength of a commit, so a crash must not undo one.

    On PostgreSQL, `settings` hold until the transaction ends. It is READ COMMITTED, which our row locks rely on,
    unless it `keeps_isolation` because a job's own code runs in it.
    """
    target: Any = connections[alias]
    is_outermost = not target.in_atomic_block and target.get_autocommit()
    with ExitStack() as stack:
        if is_outermost and target.vendor == "sqlite":
            stack.enter_context(_syncing_fully(target))
        stack.enter_context(transaction.atomic(alias))
        if is_outermost and target.vendor == "postgresql":
            # SHOW and SET take no snapshot, as a SELECT would. That is left to the job's own first statement.
            statements = ["SHOW synchronous_commit", *([] if keeps_isolation else [_READ_COMMITTED])]
            for name, value in (settings or {}).items():
                statements.append(target.ops.compose_sql(f"SET LOCAL {name} = %s", [value]))
            with target.cursor() as cursor:
                cursor.execute("; ".join(statements))  # one round trip
                if cursor.fetchone()[0] == "off":
                    cursor.execute("SET LOCAL synchronous_commit = on")
        yield


@contextmanager
def _syncing_fully(sqlite: Any) -> Iterator[None]:
    """SQLite refuses to change this inside a transaction."""
    with sqlite.wrap_database_errors:
        (usual,) = sqlite.connection.execute("PRAGMA synchronous").fetchone()
    if usual >= _SQLITE_FULL_SYNC:
        yield
        return
    sqlite.connection.execute(f"PRAGMA synchronous = {_SQLITE_FULL_SYNC}")
    try:
        yield
    finally:
        if sqlite.connection:  # Django closes one that cannot roll back
            sqlite.connection.execute(f"PRAGMA synchronous = {usual:d}")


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
    if has_one_writer() or in_outer_transaction():  # nobody else writes meanwhile
        return False
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SHOW transaction_isolation")
        return cursor.fetchone()[0] in ("repeatable read", "serializable")


def lock_against_deletion(model: type[Model], pk: int) -> bool:
    """False if the row is gone. Others may update it, before and after, even if this transaction has a snapshot.

    The rest of the transaction finds rows by index. SERIALIZABLE takes a scan of a small table for a read of
    all its rows, so any two steps that run side by side would conflict over their own checkpoints.
    """
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT set_config('enable_seqscan', 'off', true), set_config('plan_cache_mode', 'force_custom_plan', true)"
            f" FROM {model._meta.db_table} WHERE {model._meta.pk.column} = %s FOR KEY SHARE",
            [pk],
        )
        return cursor.fetchone() is not None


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


class StaleSnapshot(OperationalError):
    """A serialization failure that we noticed, and PostgreSQL did not."""


def lost_a_race(error: BaseException) -> bool:
    """A deadlock, a serialization failure or a lock timeout: the same transaction may well succeed next time."""
    return isinstance(error, StaleSnapshot) or getattr(error.__cause__, "sqlstate", None) in ("40001", "40P01", "55P03")


def is_duplicate(error: BaseException | None) -> bool:
    """Whether a row was refused because of another row."""
    code = getattr(error, "sqlstate", None) or getattr(error, "sqlite_errorname", None)
    found = code in ("23505", "23P01", "SQLITE_CONSTRAINT_UNIQUE", "SQLITE_CONSTRAINT_PRIMARYKEY")
    return found or (error is not None and is_duplicate(error.__cause__))


def in_outer_transaction() -> bool:
    """Between chunks: whether the whole run is inside someone's transaction, as in a test."""
    return connection.in_atomic_block or not connection.get_autocommit()


def drop_broken_connection() -> None:
    """After an error, so that the next query connects again."""
    if connection.connection and not connection.in_atomic_block and not connection.is_usable():
        connection.close()
        if pool := getattr(connection, "pool", None):
            pool.check()  # whatever closed this one may have closed those that wait in the pool


def current_session() -> object:
    """It is another object once Django has connected again."""
    return connection.connection


@contextmanager
def lock_timeout(seconds: float | None) -> Iterator[None]:
    """For the job's own work in a transaction. After it, the project's own lock_timeout holds again."""
    if not seconds or connection.vendor != "postgresql":
        yield
        return
    with connection.cursor() as cursor:
        cursor.execute(f"SHOW lock_timeout; SET LOCAL lock_timeout = {seconds * 1000:.0f}")
        (usual,) = cursor.fetchone()
    yield
    check_deferred_constraints()
    with connection.cursor() as cursor:
        cursor.execute("SELECT set_config('lock_timeout', %s, true)", [usual])


class TookTooLong(Exception):
    pass


@contextmanager
def time_limit(aliases: Collection[str], seconds: float | None) -> Iterator[None]:
    """For queries that only read. One that takes longer is cancelled, and raises TookTooLong."""
    try:
        with ExitStack() as stack:
            for alias in set(aliases):
                stack.enter_context(_limiting_time(connections[alias], seconds))
            yield
    except OperationalError as error:
        cause = error.__cause__
        code = getattr(cause, "sqlstate", None) or getattr(cause, "sqlite_errorname", None)
        if seconds is not None and code in ("57014", "SQLITE_INTERRUPT"):
            raise TookTooLong from error
        raise


@contextmanager
def _limiting_time(target: Any, seconds: float | None) -> Iterator[None]:
    if target.vendor == "postgresql":
        with transaction.atomic(target.alias):
            if seconds is not None:
                with target.cursor() as cursor:
                    cursor.execute(f"SET LOCAL statement_timeout = {max(seconds * 1000, 1):.0f}")
            yield
            transaction.set_rollback(True, target.alias)  # which ends the setting, even inside another transaction
    elif target.vendor == "sqlite" and seconds is not None:
        deadline = time.monotonic() + seconds
        target.ensure_connection()
        target.connection.set_progress_handler(lambda: time.monotonic() > deadline, _SQLITE_STEPS_BETWEEN_LOOKS)
        try:
            yield
        finally:
            target.connection.set_progress_handler(None, 0)
    else:
        yield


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


def update_without_search(row: Model, unique: str, where: Mapping[str, Any], **values: Any) -> bool:
    """Updates the stored row that has this one's `unique` field. False if it does not match `where`.

    SERIALIZABLE takes a search of an index for a read of a whole page, and so cancels transactions that update
    neighbouring rows. An INSERT finds the row that it conflicts with by no such search.
    """
    model, table = type(row), row._meta.db_table
    fields = [field for field in row._meta.concrete_fields if not field.primary_key]
    stored = [field.get_db_prep_save(getattr(row, field.attname), connection) for field in fields]
    (changes, given), (conditions, sought) = _equations(model, values), _equations(model, where)
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} ({', '.join(connection.ops.quote_name(str(field.column)) for field in fields)})"
            f" VALUES ({', '.join(['%s'] * len(fields))}) ON CONFLICT ({unique})"
            f" DO UPDATE SET {', '.join(changes)} WHERE {' AND '.join(f'{table}.{each}' for each in conditions)}",
            [*stored, *given, *sought],
        )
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
