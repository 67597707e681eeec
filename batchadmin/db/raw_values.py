"""Columns as the driver reads and writes them, without the code of the field that owns them."""

import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.db import DataError, OperationalError, connections, models, transaction
from django.db.models.sql import Query

_FUNCTION_FAILED = "39000"  # how pgcrypto refuses a value, which the driver takes for an outage
# By the first word of a column's type. Every other type is read as text.
_VALUE_TYPES: dict[str, type] = {
    **dict.fromkeys(["bytea", "blob"], bytes),
    **dict.fromkeys(["smallint", "int", "integer", "bigint", "int2", "int4", "int8"], int),
    **dict.fromkeys(["real", "float", "double", "float4", "float8"], float),
    **dict.fromkeys(["numeric", "decimal"], Decimal),
    **dict.fromkeys(["bool", "boolean"], bool),
    **dict.fromkeys(["timestamp", "timestamptz", "datetime"], datetime),
    **dict.fromkeys(["time", "timetz"], time),
    "date": date,
    "interval": timedelta,
    "uuid": UUID,
    "hstore": dict,
}
_BOUND_TYPES: dict[str, type] = {
    **dict.fromkeys(["int4range", "int8range"], int),
    **dict.fromkeys(["tsrange", "tstzrange"], datetime),
    "numrange": Decimal,
    "daterange": date,
}


class ColumnType:
    """What the driver gives for a field's column. For an array, the other attributes describe its elements."""

    def __init__(self, alias: str, field: models.Field) -> None:
        declared = (field.db_type(connections[alias]) or "").lower()
        name = re.split(r"\W", declared)[0]
        self.is_array = declared.endswith("]")
        self.is_range = name in _BOUND_TYPES
        self.value_type = _BOUND_TYPES.get(name) or _VALUE_TYPES.get(name, str)  # of a range, that of its bounds
        self.holds_any_type = connections[alias].vendor == "sqlite"  # as it may bytes in a column for text
        limits = [int(digits) for digits in re.findall(r"(?<=[(,]) *(\d+)", declared)]
        self.max_length = limits[0] if limits and name in ("char", "varchar", "character") else None
        self.digits_and_places = limits if len(limits) == 2 and self.value_type is Decimal else None


class RawField(models.Field):
    """Takes a field's place in a statement, so that values reach its column as they are."""

    def __init__(self, field: models.Field) -> None:
        super().__init__(db_column=field.column)
        self.set_attributes_from_name(field.attname)

    def get_db_prep_save(self, value: Any, connection: Any) -> Any:
        return str(value) if isinstance(value, time) else value  # SQLite's driver takes no times


def read_through_sql(alias: str, field: models.Field, column_value: Any) -> Any:
    """What the field's own SQL, which may decrypt, selects from a column that holds this value."""
    connection = connections[alias]
    quote = connection.ops.quote_name
    table = "batchadmin_value"
    compiler = Query(field.model).get_compiler(alias)
    column = field.get_col(table)
    selected, parameters = column.select_format(compiler, *compiler.compile(column))
    source = f"SELECT CAST(%s AS {field.db_type(connection)}) AS {quote(str(field.column))}"
    return _select(alias, f"SELECT {selected} FROM ({source}) AS {table}", [*parameters, column_value])


def written_through_sql(alias: str, field: Any, value: Any) -> Any:
    """What the field's own SQL, which may encrypt, puts into its column for this value."""
    connection = connections[alias]
    compiler = Query(field.model).get_compiler(alias)
    prepared = field.get_db_prep_save(value, connection)
    if hasattr(field, "get_placeholder_sql"):
        placeholder, parameters = field.get_placeholder_sql(prepared, compiler, connection)
    else:
        placeholder, parameters = field.get_placeholder(prepared, compiler, connection), [prepared]
    return _select(alias, f"SELECT {placeholder}", parameters)


def _select(alias: str, query: str, parameters: list[Any]) -> Any:
    """A failure must not break the caller's transaction."""
    try:
        with transaction.atomic(alias), connections[alias].cursor() as cursor:
            cursor.execute(query, parameters)
            return cursor.fetchone()[0]
    except OperationalError as error:
        if getattr(error.__cause__, "sqlstate", None) == _FUNCTION_FAILED:
            raise DataError(str(error)) from error
        raise
