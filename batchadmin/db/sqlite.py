"""The `Backend` for SQLite, where one transaction at a time may write."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from itertools import groupby
from typing import Any

from django.db import OperationalError, models, transaction

from batchadmin.db.columns import PLAIN_FIELDS, as_columns, dates_as_text, is_plain_reference, table_and_columns
from batchadmin.db.exact_texts import ExactTexts
from batchadmin.db.protocol import Column, Connection, ErrorKind, ForeignKeyColumns, TableTraits

CAN_HOLD_REPOSITORY = True
HAS_ONE_WRITER = True
CAN_DEFER_CONSTRAINTS = False
CHECKS_FOREIGN_KEYS_ONLY_AT_COMMIT = True
EXACT_DIGITS: int | None = 15

# Waiting writers poll about every 0.1 s, and starve unless the lock is sometimes free.
_FREE_SHARE = 0.1
_LONGEST_PAUSE = 0.12

_FULL_SYNC = 2
_BRIEF_WAIT_MILLISECONDS = 2000
_STEPS_BETWEEN_CLOCK_CHECKS = 1000
_UNIQUE_COLUMNS = """
    SELECT NULL, name FROM pragma_table_info(%s) WHERE pk
    UNION ALL SELECT list.name, info.name FROM pragma_index_list(%s) AS list, pragma_index_info(list.name) AS info
    WHERE list."unique" AND NOT list.partial
"""
_TRIGGERS = "SELECT sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = %s COLLATE NOCASE"
# A constraint that names no target columns refers to the primary key.
_FOREIGN_KEYS_TO = """
    SELECT referring.name, pair.id, pair."from",
        coalesce(pair."to", (SELECT name FROM pragma_table_info(pair."table") WHERE pk = pair.seq + 1))
    FROM sqlite_master AS referring, pragma_foreign_key_list(referring.name) AS pair
    WHERE referring.type = 'table' AND pair."table" = %s COLLATE NOCASE
    ORDER BY referring.name, pair.id, pair.seq
"""
_ERROR_KINDS = {
    "SQLITE_CONSTRAINT_UNIQUE": ErrorKind.DUPLICATE,
    "SQLITE_CONSTRAINT_PRIMARYKEY": ErrorKind.DUPLICATE,
    "SQLITE_CONSTRAINT_FOREIGNKEY": ErrorKind.BROKEN_REFERENCE,
    "SQLITE_INTERRUPT": ErrorKind.CANCELLED,
}

_turn = threading.RLock()
_next_turn = 0.0


def has_unsupported_driver(connection: Connection) -> bool:
    return False


def fails_instead_of_waiting(connection: Connection) -> bool:
    mode = connection.settings_dict["OPTIONS"].get("transaction_mode") or ""
    return mode.upper() != "IMMEDIATE"


@contextmanager
def durable(connection: Connection, *, keeps_isolation: bool, settings: Mapping[str, str]) -> Iterator[None]:
    with _syncing_fully(connection), transaction.atomic(connection.alias):
        yield


@contextmanager
def _syncing_fully(connection: Connection) -> Iterator[None]:
    """SQLite refuses to change this setting inside a transaction."""
    with connection.wrap_database_errors:
        (usual,) = connection.connection.execute("PRAGMA synchronous").fetchone()
    if usual >= _FULL_SYNC:
        yield
        return
    connection.connection.execute(f"PRAGMA synchronous = {_FULL_SYNC}")
    try:
        yield
    finally:
        if connection.connection:  # Django closes one that cannot roll back
            connection.connection.execute(f"PRAGMA synchronous = {usual:d}")


@contextmanager
def write_turn(begin: Callable[[], AbstractContextManager[None]], *, patient: bool) -> Iterator[None]:
    """This process's threads take turns, and leave gaps for other processes. A patient one never times out."""
    global _next_turn
    with _turn:
        let_others_write()
        with ExitStack() as stack:
            while True:
                try:
                    stack.enter_context(begin())
                    break
                except OperationalError as error:
                    if not patient or _error_name(error.__cause__) != "SQLITE_BUSY":
                        raise
                time.sleep(_LONGEST_PAUSE)
            began = time.monotonic()
            yield
        ended = time.monotonic()
        _next_turn = ended + min((ended - began) * _FREE_SHARE, _LONGEST_PAUSE)


def let_others_write() -> None:
    pause = _next_turn - time.monotonic()
    if pause > 0:
        time.sleep(pause)


def uses_snapshots(connection: Connection) -> bool:
    """Nobody else can commit while a transaction of ours is open."""
    return False


def take_turn_to_commit(connection: Connection) -> None:
    """The transaction has had the only turn since it began."""


def lock_against_deletion(connection: Connection, model: type[models.Model], pk: int) -> bool:
    """The transaction has locked the whole database already."""
    return model._base_manager.using(connection.alias).filter(pk=pk).exists()


def check_deferred_constraints(connection: Connection, tables: Collection[str]) -> None:
    """Before its commit, SQLite can check only by reading whole tables."""
    if tables:
        connection.check_constraints(list(tables))


def end_transactions(connection: Connection, application_name: str) -> None:
    """There is no server to ask. Only the end of its process ends another's transaction."""


def lock_timeout(connection: Connection, seconds: float) -> AbstractContextManager[None]:
    """A transaction that has begun waits for no further lock."""
    return nullcontext()


@contextmanager
def brief_lock_wait(connection: Connection) -> Iterator[None]:
    with connection.cursor() as cursor:
        (usual,) = cursor.execute("PRAGMA busy_timeout").fetchone()
        cursor.execute(f"PRAGMA busy_timeout = {_BRIEF_WAIT_MILLISECONDS}")
        try:
            yield
        finally:
            cursor.execute(f"PRAGMA busy_timeout = {usual:d}")


@contextmanager
def time_limit(connection: Connection, seconds: float | None) -> Iterator[None]:
    if seconds is None:
        yield
        return
    deadline = time.monotonic() + seconds
    connection.ensure_connection()
    connection.connection.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_BETWEEN_CLOCK_CHECKS)
    try:
        yield
    finally:
        connection.connection.set_progress_handler(None, 0)


def error_kind(error: BaseException | None) -> ErrorKind | None:
    return _ERROR_KINDS.get(_error_name(error))


def advice_for(error: BaseException) -> str | None:
    return None


def _error_name(error: BaseException | None) -> str:
    return getattr(error, "sqlite_errorname", None) or ""


def table_exists(connection: Connection, name: str) -> bool:
    tables = connection.introspection.table_names(include_views=True)
    return name.strip('"`').casefold() in {table.casefold() for table in tables}


def sql_table_name(connection: Connection, name: str) -> str | None:
    for table in connection.introspection.table_names(include_views=False):
        if table.casefold() == name.strip('"`').casefold():
            return str(connection.ops.quote_name(table))
    return None


def foreign_keys_to(connection: Connection, name: str) -> list[ForeignKeyColumns]:
    with connection.cursor() as cursor:
        cursor.execute(_FOREIGN_KEYS_TO, [name.strip('"')])
        pairs = cursor.fetchall()
    found = []
    for (table, _), of_one_key in groupby(pairs, key=lambda pair: pair[:2]):
        _, _, columns, targets = zip(*of_one_key, strict=True)
        found.append(ForeignKeyColumns(connection.ops.quote_name(table), columns, targets))
    return found


def table_traits(connection: Connection, name: str) -> TableTraits:
    with connection.cursor() as cursor:
        cursor.execute(_TRIGGERS, [name.strip('"')])
        triggers = [sql.upper() for (sql,) in cursor.fetchall()]
        cursor.execute(_UNIQUE_COLUMNS, [name.strip('"')] * 2)
        indexes = defaultdict(list)
        for index, column in cursor.fetchall():
            indexes[index].append(column)  # None for an expression, so that it matches no key
    return TableTraits(
        has_triggers=bool(triggers),
        has_insert_triggers=any("INSERT" in sql for sql in triggers),
        unique_columns=list(indexes.values()),
    )


def has_search_index(connection: Connection) -> bool:
    return False


def move_sequence_past(connection: Connection, model: type[models.Model], highest_id: int) -> None:
    """SQLite does this by itself."""


def key_list_sql(sql_type: str) -> str | None:
    return "IN (SELECT value FROM json_each(%s))"


def fetch_columns(connection: Connection, cursor: Any) -> list[Column]:
    return as_columns(cursor.fetchall(), len(cursor.description))


def prepare_column(connection: Connection, field: models.Field, values: Column) -> Column:
    if type(field) in PLAIN_FIELDS or is_plain_reference(field, values):
        return values
    if type(field) is models.DateField:
        return dates_as_text(values)
    if type(field) is models.DecimalField:
        if isinstance(values, ExactTexts):
            return values.texts
        return [None if value is None else str(value) for value in values]
    return [field.get_db_prep_save(value, connection) for value in values]


def insert_many(
    connection: Connection, table: str, columns: Mapping[models.Field, Column], meanwhile: Callable[[], None]
) -> int:
    prepared = [prepare_column(connection, field, values) for field, values in columns.items()]
    placeholders = ", ".join(["%s"] * len(columns))
    statement = f"INSERT INTO {table_and_columns(connection, table, columns)} VALUES ({placeholders})"
    with connection.cursor() as cursor:
        cursor.executemany(statement, zip(*prepared, strict=True))
        return int(cursor.rowcount)


def update_at_once(
    connection: Connection, table: str, changes: Mapping[models.Field, Column], keys: Mapping[models.Field, Column]
) -> int | None:
    return None
