"""Looks up a table, its constraints and its indexes in PostgreSQL's catalog."""

import json
from dataclasses import replace

from batchadmin.db.protocol import Connection, ForeignKeyColumns, TableTraits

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
