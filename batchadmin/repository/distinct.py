from django.db import connection
from django.db.models import Model

_DISTINCT = """
    WITH RECURSIVE found (value) AS (
        SELECT min({column}) FROM {table} WHERE {condition} UNION ALL
        SELECT (SELECT min({column}) FROM {table} WHERE {condition} AND {column} > found.value)
        FROM found WHERE found.value IS NOT NULL
    ) SELECT value FROM found WHERE value IS NOT NULL
"""


def distinct_values(model: type[Model], column: str, **equal: str) -> list[str]:
    """It skips from value to value in an index on the columns of `equal` and then `column`. DISTINCT would read all."""
    condition = " AND ".join(f"{name} = %s" for name in equal) or "TRUE"
    statement = _DISTINCT.format(table=model._meta.db_table, column=column, condition=condition)
    with connection.cursor() as cursor:
        cursor.execute(statement, [*equal.values(), *equal.values()])
        return [value for (value,) in cursor.fetchall()]
