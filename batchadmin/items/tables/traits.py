"""What a table does with rows besides storing them. Only the database knows, since a model does not say."""

from dataclasses import dataclass

from django.db import connections, models, router

_ON_POSTGRESQL = """
    WITH triggers AS (
        SELECT tgtype FROM pg_trigger WHERE tgrelid = %(table)s::regclass AND NOT tgisinternal AND tgenabled <> 'D'
    )
    SELECT
        relhasrules OR row_security_active(oid),
        row_security_active(oid),
        EXISTS (SELECT FROM triggers),
        EXISTS (SELECT FROM triggers WHERE tgtype & 4 <> 0)  -- the bit for INSERT
    FROM pg_class WHERE oid = %(table)s::regclass
"""
_ON_SQLITE = "SELECT sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = %s COLLATE NOCASE"


@dataclass(frozen=True)
class TableTraits:
    has_rules: bool  # or row-level security, or is a view. COPY would pass those by, or be refused.
    has_row_security: bool
    has_triggers: bool
    has_insert_triggers: bool

    @classmethod
    def of(cls, model: type[models.Model]) -> "TableTraits":
        connection = connections[router.db_for_write(model)]
        with connection.cursor() as cursor:
            if connection.vendor == "postgresql":
                cursor.execute(_ON_POSTGRESQL, {"table": connection.ops.quote_name(model._meta.db_table)})
                return cls(*cursor.fetchone())
            cursor.execute(_ON_SQLITE, [model._meta.db_table.strip('"')])
            triggers = [sql.upper() for (sql,) in cursor.fetchall()]
        return cls(False, False, bool(triggers), any("INSERT" in sql for sql in triggers))

    @property
    def is_plain(self) -> bool:
        return not (self.has_rules or self.has_triggers)


def table_exists(alias: str, name: str) -> bool:
    """`name` is a model's db_table, which may be quoted, or have a schema."""
    connection = connections[alias]
    if connection.vendor != "postgresql":
        tables = connection.introspection.table_names(include_views=True)
        return name.strip('"`').casefold() in {table.casefold() for table in tables}
    with connection.cursor() as cursor:
        cursor.execute("SELECT to_regclass(%s) IS NOT NULL", [connection.ops.quote_name(name)])
        return bool(cursor.fetchone()[0])
