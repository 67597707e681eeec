"""The `Backend` for PostgreSQL. Every setting that it changes ends with the transaction, so poolers are safe."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from django.db import models, transaction

from batchadmin.db import (
    postgresql_copy,
    postgresql_errors,
    postgresql_fetch,
    postgresql_sequences,
    postgresql_serializable,
    postgresql_tables,
    postgresql_update,
    postgresql_values,
)
from batchadmin.db.columns import as_columns
from batchadmin.db.protocol import Column, Connection

CAN_HOLD_REPOSITORY = True
HAS_ONE_WRITER = False
CAN_DEFER_CONSTRAINTS = True
CHECKS_FOREIGN_KEYS_ONLY_AT_COMMIT = False
EXACT_DIGITS: int | None = None

error_kind = postgresql_errors.error_kind
advice_for = postgresql_errors.advice_for
table_exists = postgresql_tables.table_exists
sql_table_name = postgresql_tables.sql_table_name
foreign_keys_to = postgresql_tables.foreign_keys_to
table_traits = postgresql_tables.table_traits
has_search_index = postgresql_tables.has_search_index
move_sequence_past = postgresql_sequences.move_sequence_past
prepare_column = postgresql_values.prepare_column

# SERIALIZABLE takes a scan of a small table for a read of all its rows, so without `_BY_INDEX` any two steps that run
# side by side would conflict over their own checkpoints.
_SET_PLANNER = "SELECT set_config('enable_seqscan', %s, true), set_config('plan_cache_mode', %s, true)"
_BY_INDEX = ("off", "force_custom_plan")
# A foreign key is checked for each row, and PostgreSQL would scan a parent table of a few hundred rows each time, which
# takes three times as long as its index. A scan that cannot be avoided then seems so costly that it would be compiled.
_CHECK_DEFERRED = """
    SELECT set_config('batchadmin.' || name, current_setting(name), true), set_config(name, 'off', true)
    FROM unnest(ARRAY['enable_seqscan', 'jit']) AS name;
    SET CONSTRAINTS {names} IMMEDIATE;
    SET CONSTRAINTS ALL DEFERRED;
    SELECT set_config(name, current_setting('batchadmin.' || name), true)
    FROM unnest(ARRAY['enable_seqscan', 'jit']) AS name
"""


def has_unsupported_driver(connection: Connection) -> bool:
    return bool(connection.Database.__name__ != "psycopg")


def fails_instead_of_waiting(connection: Connection) -> bool:
    return False


@contextmanager
def durable(connection: Connection, *, keeps_isolation: bool, settings: Mapping[str, str]) -> Iterator[None]:
    with transaction.atomic(connection.alias):
        # SHOW and SET take no snapshot, as a SELECT would. That is left to the job's own first statement.
        statements = ["SHOW synchronous_commit"]
        if not keeps_isolation:
            statements.append("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        for name, value in settings.items():
            statements.append(connection.ops.compose_sql(f"SET LOCAL {name} = %s", [value]))
        with connection.cursor() as cursor:
            cursor.execute("; ".join(statements))  # one round trip
            if cursor.fetchone()[0] == "off":
                cursor.execute("SET LOCAL synchronous_commit = on")
        yield


def write_turn(begin: Callable[[], AbstractContextManager[None]], *, patient: bool) -> AbstractContextManager[None]:
    """Writers lock rows, and need not take turns."""
    return begin()


def let_others_write() -> None:
    pass


def uses_snapshots(connection: Connection) -> bool:
    with transaction.atomic(connection.alias):
        return _isolation_level(connection) in ("repeatable read", "serializable")


def _isolation_level(connection: Connection) -> str:
    """That of the open transaction."""
    with connection.cursor() as cursor:
        cursor.execute("SHOW transaction_isolation")
        return str(cursor.fetchone()[0])


def take_turn_to_commit(connection: Connection) -> None:
    if _isolation_level(connection) == "serializable":
        postgresql_serializable.take_turn_to_commit(connection)


def lock_against_deletion(connection: Connection, model: type[models.Model], pk: int) -> bool:
    """It also has the rest of the transaction find rows by index."""
    with connection.cursor() as cursor:
        cursor.execute(
            f"{_SET_PLANNER} FROM {model._meta.db_table} WHERE {model._meta.pk.column} = %s FOR KEY SHARE",
            [*_BY_INDEX, pk],
        )
        return cursor.fetchone() is not None


@contextmanager
def _finding_rows_by_index(connection: Connection) -> Iterator[None]:
    with connection.cursor() as cursor:
        cursor.execute("SELECT current_setting('enable_seqscan'), current_setting('plan_cache_mode')")
        usual = cursor.fetchone()
        cursor.execute(_SET_PLANNER, _BY_INDEX)
        yield
        cursor.execute(_SET_PLANNER, usual)


def check_deferred_constraints(connection: Connection, tables: Collection[str]) -> None:
    connection.validate_no_broken_transaction()
    names = ["ALL"]
    if _isolation_level(connection) == "serializable":
        names = postgresql_serializable.constraints_to_check_early(connection)
    if names:
        with connection.cursor() as cursor:
            cursor.execute(_CHECK_DEFERRED.format(names=", ".join(names)))


def end_transactions(connection: Connection, application_name: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = %s"
            " AND pg_has_role(usesysid, 'USAGE')",
            [application_name],
        )


@contextmanager
def lock_timeout(connection: Connection, seconds: float) -> Iterator[None]:
    with connection.cursor() as cursor:
        cursor.execute(f"SHOW lock_timeout; SET LOCAL lock_timeout = {seconds * 1000:.0f}")
        (usual,) = cursor.fetchone()
    yield
    check_deferred_constraints(connection, ())  # they can wait for locks too
    with connection.cursor() as cursor:
        cursor.execute("SELECT set_config('lock_timeout', %s, true)", [usual])


def brief_lock_wait(connection: Connection) -> AbstractContextManager[None]:
    """A chunk does not lock the whole database."""
    return nullcontext()


@contextmanager
def time_limit(connection: Connection, seconds: float | None) -> Iterator[None]:
    with transaction.atomic(connection.alias):
        if seconds is not None:
            with connection.cursor() as cursor:
                cursor.execute(f"SET LOCAL statement_timeout = {max(seconds * 1000, 1):.0f}")
        yield
        transaction.set_rollback(True, connection.alias)  # which ends the setting, even inside another transaction


def key_list_sql(sql_type: str) -> str | None:
    """Not IN (SELECT ...), which a stale estimate of the table's size can turn into a scan for each key."""
    return f"= ANY(ARRAY(SELECT json_array_elements_text(%s::json)::{sql_type}))"


def fetch_columns(connection: Connection, cursor: Any) -> list[Column]:
    columns = None if has_unsupported_driver(connection) else postgresql_fetch.fetch_with_texts(connection, cursor)
    return columns or as_columns(cursor.fetchall(), len(cursor.description))


def insert_many(
    connection: Connection, table: str, columns: Mapping[models.Field, Column], meanwhile: Callable[[], None]
) -> int:
    prepared = {field: prepare_column(connection, field, values) for field, values in columns.items()}
    return postgresql_copy.copy_columns(connection, table, prepared, meanwhile)


def update_at_once(
    connection: Connection, table: str, changes: Mapping[models.Field, Column], keys: Mapping[models.Field, Column]
) -> int | None:
    statement = postgresql_update.statement_for(connection, table, changes, keys)
    if statement is None or not table_traits(connection, table).is_plain:
        return None
    with _finding_rows_by_index(connection), connection.cursor() as cursor:
        cursor.execute(*statement)
        return int(cursor.rowcount)
