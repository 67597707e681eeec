"""Updates many rows in one statement, which is several times quicker than a statement for each."""

import json
from collections.abc import Mapping

from django.db.models import Field

from batchadmin.db.exact_texts import texts_or_values
from batchadmin.db.postgresql_copy import TEXT_FORMAT_TYPES
from batchadmin.db.protocol import Column, Connection

_FEWEST_ROWS = 20
# Each column's type without its length, since a cast to varchar(3) would cut text off where an assignment refuses it.
# A domain may have a length too. An index on an expression, or with a condition, may depend on any column.
_DESCRIBE_COLUMNS = """
    SELECT attname, format_type(atttypid, -1), EXISTS (
        SELECT FROM pg_index WHERE (indisunique OR indisexclusion)
        AND indrelid IN (SELECT attrelid UNION SELECT relid FROM pg_partition_tree(attrelid))
        AND (indrelid <> attrelid OR attnum = ANY(indkey) OR indexprs IS NOT NULL OR indpred IS NOT NULL)
    )
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid JOIN pg_class ON pg_class.oid = attrelid
    WHERE attrelid = %s::regclass AND attnum > 0 AND typtype <> 'd' AND relkind IN ('r', 'p')
    AND has_schema_privilege(typnamespace, 'USAGE')
    AND NOT EXISTS (SELECT FROM pg_attribute AS other WHERE other.attrelid = pg_class.oid AND other.attgenerated <> '')
"""


def statement_for(
    connection: Connection, table: str, changes: Mapping[Field, Column], keys: Mapping[Field, Column]
) -> tuple[str, list[str]] | None:
    """The SQL and its parameters. None if the order of the rows could matter, or a value is not plain."""
    columns = [texts_or_values(each) for each in (*changes.values(), *keys.values())]
    count = len(columns[0])
    if count < _FEWEST_ROWS or not all(TEXT_FORMAT_TYPES.issuperset(map(type, each)) for each in columns):
        return None
    if len(set(zip(*keys.values(), strict=True))) < count:
        return None
    quote = connection.ops.quote_name
    with connection.cursor() as cursor:
        cursor.execute(_DESCRIBE_COLUMNS, [quote(table)])
        described = cursor.fetchall()
    types = {name: sql_type for name, sql_type, _ in described}
    unique = {name for name, _, is_unique in described if is_unique}
    names = [str(field.column) for field in (*changes, *keys)]
    if not types.keys() >= set(names) or any(field.column in unique for field in changes):
        return None

    values = [f"(cells ->> {number})::{types[name]}" for number, name in enumerate(names)]
    given = ", ".join(f"{value} AS value_{number}" for number, value in enumerate(values))
    assignments = [f"{quote(name)} = given.value_{number}" for number, name in enumerate(names[: len(changes)])]
    conditions = []
    for number, name in enumerate(names[len(changes) :], len(changes)):
        conditions.append(f"stored.{quote(name)} = given.value_{number}")
        # This adds nothing, but keeps a stale estimate of the table's size from turning the join into a scan.
        conditions.append(f"stored.{quote(name)} = ANY(ARRAY(SELECT value_{number} FROM given))")
    sql = f"UPDATE {quote(table)} AS stored SET {', '.join(assignments)} FROM given WHERE {' AND '.join(conditions)}"
    rows = json.dumps(list(zip(*columns, strict=True)), default=str, ensure_ascii=False)
    return f"WITH given AS (SELECT {given} FROM jsonb_array_elements(%s::jsonb) AS cells) {sql}", [rows]
