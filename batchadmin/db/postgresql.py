"""The `Backend` for PostgreSQL. Every setting that it changes ends with the transaction, so poolers are safe."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime, tzinfo
from types import NoneType
from typing import Any

from django.db import models, transaction

from batchadmin.db import postgresql_copy, postgresql_fetch, postgresql_serializable, postgresql_update
from batchadmin.db.columns import PLAIN_FIELDS, as_columns, is_plain_reference
from batchadmin.db.exact_texts import ExactTexts
from batchadmin.db.protocol import Column, Connection, ErrorKind, ForeignKeyColumns, TableTraits
from batchadmin.errors import BatchError

CAN_HOLD_REPOSITORY = True
HAS_ONE_WRITER = False
CAN_DEFER_CONSTRAINTS = True
CHECKS_FOREIGN_KEYS_ONLY_AT_COMMIT = False
EXACT_DIGITS: int | None = None

_PLAIN_FIELDS = (*PLAIN_FIELDS, models.DecimalField, models.DateField)
_ERROR_KINDS = {
    "40001": ErrorKind.LOST_RACE,  # serialization_failure
    "40P01": ErrorKind.LOST_RACE,  # deadlock_detected
    "55P03": ErrorKind.LOST_RACE,  # lock_not_available
    "23505": ErrorKind.DUPLICATE,  # unique_violation
    "23P01": ErrorKind.DUPLICATE,  # exclusion_violation
    "23503": ErrorKind.BROKEN_REFERENCE,  # foreign_key_violation
    "57014": ErrorKind.CANCELLED,
    "57P05": ErrorKind.IDLE_TOO_LONG,
}
_SHORTEN = "Lower chunk_size or have the task return AGAIN sooner, or raise the setting for the role that runs jobs."
_ADVICE = {
    "25P03": f"The step spent longer between two queries than idle_in_transaction_session_timeout allows. {_SHORTEN}",
    "25P04": f"The step's transaction took longer than transaction_timeout allows. {_SHORTEN}",
    "57P05": "The connection was idle for longer than idle_session_timeout allows. A restart goes on from here. "
    "Raise the setting for the role that runs jobs.",
    "57014": f"A query took longer than statement_timeout allows, unless someone cancelled it. {_SHORTEN}",
    "55P03": "A lock was not free within lock_timeout, or at once for NOWAIT. Give the step a Retry with more tries.",
    "40001": "Above the isolation level READ COMMITTED, PostgreSQL cancels a transaction that conflicts with another. "
    "Give the step a Retry with more tries.",
}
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
_DESCRIBE_TABLE = """
    WITH triggers AS (
        SELECT tgtype FROM pg_trigger WHERE tgrelid = %(table)s::regclass AND NOT tgisinternal AND tgenabled <> 'D'
    )
    SELECT
        relhasrules OR row_security_active(oid),
        row_security_active(oid),
        EXISTS (SELECT FROM triggers),
        EXISTS (SELECT FROM triggers WHERE tgtype & 4 <> 0),  -- the bit for INSERT
        (
            SELECT json_agg(ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY(indkey)))
            FROM pg_index WHERE indrelid = pg_class.oid AND indisunique AND indisvalid AND indimmediate
            AND indexprs IS NULL AND indpred IS NULL
            AND (relkind = 'p' OR NOT relhassubclass)  -- an index does not cover the tables that inherit
        )::text
    FROM pg_class WHERE oid = %(table)s::regclass
"""
_SQL_TABLE_NAME = "SELECT oid::regclass::text FROM pg_class WHERE oid = to_regclass(%s) AND relkind NOT IN ('v', 'm')"
_FOREIGN_KEYS_TO = """
    SELECT
        conrelid::regclass::text,
        array_agg(referring.attname::text ORDER BY pair.place),
        array_agg(target.attname::text ORDER BY pair.place)
    FROM pg_constraint
    CROSS JOIN unnest(conkey, confkey) WITH ORDINALITY AS pair (referring_number, target_number, place)
    JOIN pg_attribute AS referring ON referring.attrelid = conrelid AND referring.attnum = pair.referring_number
    JOIN pg_attribute AS target ON target.attrelid = confrelid AND target.attnum = pair.target_number
    WHERE contype = 'f' AND conparentid = 0  -- not the copy that each partition has
    AND confrelid IN (
        SELECT %(table)s::regclass
        UNION SELECT relid FROM pg_partition_tree(%(table)s::regclass)
        UNION SELECT relid FROM pg_partition_ancestors(%(table)s::regclass)
    )
    GROUP BY pg_constraint.oid, conrelid ORDER BY 1, 2
"""
_DESCRIBE_SEQUENCE = """
    SELECT
        name,
        has_sequence_privilege(name, 'SELECT'),
        has_sequence_privilege(name, 'USAGE, UPDATE'),
        has_sequence_privilege(name, 'UPDATE')
    FROM pg_get_serial_sequence(%s, %s) AS name JOIN pg_sequence ON seqrelid = name::regclass
    WHERE seqincrement > 0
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


def error_kind(error: BaseException | None) -> ErrorKind | None:
    return _ERROR_KINDS.get(_sqlstate(error))


def advice_for(error: BaseException) -> str | None:
    return _ADVICE.get(_sqlstate(error))


def _sqlstate(error: BaseException | None) -> str:
    return getattr(error, "sqlstate", None) or ""


def table_exists(connection: Connection, name: str) -> bool:
    with connection.cursor() as cursor:
        cursor.execute("SELECT to_regclass(%s) IS NOT NULL", [connection.ops.quote_name(name)])
        return bool(cursor.fetchone()[0])


def sql_table_name(connection: Connection, name: str) -> str | None:
    with connection.cursor() as cursor:
        cursor.execute(_SQL_TABLE_NAME, [connection.ops.quote_name(name)])
        found = cursor.fetchone()
    return str(found[0]) if found else None


def foreign_keys_to(connection: Connection, name: str) -> list[ForeignKeyColumns]:
    with connection.cursor() as cursor:
        cursor.execute(_FOREIGN_KEYS_TO, {"table": connection.ops.quote_name(name)})
        return [ForeignKeyColumns(table, tuple(columns), tuple(targets)) for table, columns, targets in cursor]


def table_traits(connection: Connection, name: str) -> TableTraits:
    with connection.cursor() as cursor:
        cursor.execute(_DESCRIBE_TABLE, {"table": connection.ops.quote_name(name)})
        *flags, unique_columns = cursor.fetchone()
    return replace(TableTraits(*flags), unique_columns=json.loads(unique_columns or "[]"))


def has_search_index(connection: Connection) -> bool:
    with connection.cursor() as cursor:
        cursor.execute("SELECT to_regprocedure('batchadmin_short_pieces(text)') IS NOT NULL")
        return bool(cursor.fetchone()[0])


def move_sequence_past(connection: Connection, model: type[models.Model], highest_id: int) -> None:
    id_field = model._meta.auto_field
    if id_field is None:
        return
    with transaction.atomic(connection.alias), connection.cursor() as cursor:
        cursor.execute(_DESCRIBE_SEQUENCE, [connection.ops.quote_name(model._meta.db_table), id_field.column])
        description = cursor.fetchone()
        if description is None:
            return
        name, may_read, may_draw, may_set = description
        # Two partitions could both find it too low, and the one with the lower ids could set it last.
        cursor.execute("SELECT pg_advisory_xact_lock('pg_sequence'::regclass::int, %s::regclass::int)", [name])
        if may_read or may_draw:
            is_past = _next_id(cursor, name, may_read=may_read) > highest_id
        else:
            rows = model._base_manager.using(connection.alias)
            is_past = rows.filter(**{f"{id_field.attname}__gt": highest_id}).exists()
        if not is_past:
            if not may_set:
                raise BatchError(
                    f"A record has the id {highest_id}, and this database role cannot make sure that {name} will not "
                    f"hand it out again; run GRANT SELECT, UPDATE ON SEQUENCE {name} TO the role, then restart."
                )
            # Others may have drawn ids since it was read.
            cursor.execute("SELECT setval(%s, greatest(%s, nextval(%s)))", [name, highest_id, name])
        # This frees the lock now. A sequence is never rolled back.
        transaction.set_rollback(True, connection.alias)


def _next_id(cursor: Any, sequence: str, *, may_read: bool) -> int:
    """For a sequence that counts in steps wider than 1, the result can be lower than the next id."""
    if may_read:
        cursor.execute(f"SELECT last_value + is_called::int::numeric FROM {sequence}")
    else:
        cursor.execute("SELECT nextval(%s) + 1", [sequence])
    return int(cursor.fetchone()[0])


def key_list_sql(sql_type: str) -> str | None:
    """Not IN (SELECT ...), which a stale estimate of the table's size can turn into a scan for each key."""
    return f"= ANY(ARRAY(SELECT json_array_elements_text(%s::json)::{sql_type}))"


def fetch_columns(connection: Connection, cursor: Any) -> list[Column]:
    columns = None if has_unsupported_driver(connection) else postgresql_fetch.fetch_with_texts(connection, cursor)
    return columns or as_columns(cursor.fetchall(), len(cursor.description))


def prepare_column(connection: Connection, field: models.Field, values: Column) -> Column:
    if type(field) in _PLAIN_FIELDS:
        return values
    if not _are_stored_as_they_are(field, values):
        values = [field.get_db_prep_save(value, connection) for value in values]
    if isinstance(field, models.DateTimeField) and connection.timezone not in (None, UTC):
        # A column without a time zone drops the offset of a text, and Django keeps the connection's time there.
        return [value and _in_zone(value, connection.timezone) for value in values]
    return values


def _in_zone(moment: datetime, zone: tzinfo) -> datetime:
    try:
        return moment.astimezone(zone)
    except OverflowError:  # the first or last day that Python has, which stands for "always"
        return moment


def _are_stored_as_they_are(field: models.Field, values: Column) -> bool:
    if type(field) is models.BooleanField:
        return set(map(type, values)) <= {bool, NoneType}
    if type(field) is models.DateTimeField and isinstance(values, ExactTexts):
        return True
    if type(field) is models.DateTimeField:
        return all(value is None or (type(value) is datetime and value.tzinfo is UTC) for value in values)
    return is_plain_reference(field, values)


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
