"""Inserts rows with COPY. Text is built for whole columns, several times quicker than the driver does by value."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from django.db.models import Field

from batchadmin.db.columns import dates_as_text, table_and_columns
from batchadmin.db.protocol import Column, ColumnWithTexts, Connection

# These stand in for COPY's own marks until the text has been escaped as a whole.
_CELL_END = "\x1f"
_ROW_END = "\x1e"
_NULL = "\0"
# In this order, so that no replacement is escaped again.
_REPLACEMENTS = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r", _CELL_END: "\t", _ROW_END: "\n", _NULL: "\\N"}
# PostgreSQL reads the `str()` of these types' values correctly.
TEXT_FORMAT_TYPES = {str, int, bool, Decimal, date, datetime, type(None)}


def copy_columns(
    connection: Connection, table: str, columns: Mapping[Field, Column], meanwhile: Callable[[], None]
) -> int:
    statement = f"COPY {table_and_columns(connection, table, columns)} FROM STDIN"
    text = _as_text(list(columns.values()))
    if text is None:
        return _copy(connection, statement, zip(*columns.values(), strict=True), meanwhile)
    return _copy(connection, statement, text, meanwhile)


def _copy(
    connection: Connection, statement: str, data: str | Iterable[Sequence[Any]], meanwhile: Callable[[], None]
) -> int:
    with connection.cursor() as cursor:
        # Django does not translate the errors of COPY by itself.
        with connection.wrap_database_errors, cursor.cursor.copy(statement) as copy:
            if isinstance(data, str):
                copy.write(data)
            else:
                for row in data:
                    copy.write_row(row)
            meanwhile()
        return int(cursor.rowcount)


def _as_text(columns: Sequence[Column]) -> str | None:
    """Returns the rows in COPY's text format, or None if there is a value that only the driver can write."""
    text_columns: list[Column] = []
    nulls = 0
    for values in columns:
        column = values.texts if isinstance(values, ColumnWithTexts) else values
        types = set(map(type, column))
        if types == {str}:
            text_columns.append(column)
        elif types == {date}:
            text_columns.append(dates_as_text(column))
        elif types <= TEXT_FORMAT_TYPES:
            text_columns.append([_NULL if value is None else str(value) for value in column])
            nulls += column.count(None)
        else:
            return None

    text = _ROW_END.join(map(_CELL_END.join, zip(*text_columns, strict=True))) + _ROW_END
    rows = len(text_columns[0])
    expected_marks = {_CELL_END: rows * (len(text_columns) - 1), _ROW_END: rows, _NULL: nulls}
    if any(text.count(mark) != count for mark, count in expected_marks.items()):
        return None  # a value contains one of the marks
    for character, replacement in _REPLACEMENTS.items():
        text = text.replace(character, replacement)
    return text
