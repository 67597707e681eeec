"""Inserts rows with COPY. Text is built for whole columns, several times quicker than the driver does by value."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from itertools import islice
from types import NoneType

from django.db.models import Field

from batchadmin.db.columns import dates_as_text, table_and_columns
from batchadmin.db.exact_texts import texts_or_values
from batchadmin.db.protocol import Column, Connection

_NULL = "\\N"
_END = "\0"  # of a value, while a column is escaped as a whole. No text that can be stored has it.
# In this order, so that no replacement is escaped again.
_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}
_BOOLEANS: dict[object, str] = {True: "t", False: "f", None: _NULL}
_ROWS_AT_ONCE = 1000
# PostgreSQL reads the `str()` of these types' values correctly.
TEXT_FORMAT_TYPES = {str, int, bool, Decimal, date, datetime, NoneType}


def copy_columns(
    connection: Connection, table: str, columns: Mapping[Field, Column], meanwhile: Callable[[], None]
) -> int:
    statement = f"COPY {table_and_columns(connection, table, columns)} FROM STDIN"
    texts = [texts for texts in map(_as_texts, columns.values()) if texts is not None]
    with connection.cursor() as cursor:
        # Django does not translate the errors of COPY by itself.
        with connection.wrap_database_errors, cursor.cursor.copy(statement) as copy:
            if len(texts) == len(columns):
                lines = map("\t".join, zip(*texts, strict=True))
                # In parts, so that the database can begin while the rest is joined.
                while part := list(islice(lines, _ROWS_AT_ONCE)):
                    copy.write("\n".join(part) + "\n")
            else:
                for row in zip(*columns.values(), strict=True):
                    copy.write_row(row)
            meanwhile()
        return int(cursor.rowcount)


def _as_texts(column: Column) -> Column | None:
    """The values in COPY's text format, or None if there is one that only the driver can write."""
    values = texts_or_values(column)
    with suppress(TypeError):  # trying to join them is the quickest test that all are text
        return _escaped(values)
    types = set(map(type, values))
    if not types <= TEXT_FORMAT_TYPES:
        return None
    if types == {date}:
        return dates_as_text(values)
    if bool in types:
        return list(map(_BOOLEANS.__getitem__, values)) if types <= {bool, NoneType} else None
    texts = _escaped(list(map(str, values)))
    if texts is None or NoneType not in types:
        return texts
    return [_NULL if value is None else text for value, text in zip(values, texts, strict=True)]


def _escaped(texts: Column) -> Column | None:
    whole = "".join(texts)
    if _END in whole:
        return None
    found = [character for character in _ESCAPES if character in whole]
    if not found:
        return texts
    joined = _END.join(texts)
    for character in found:
        joined = joined.replace(character, _ESCAPES[character])
    return joined.split(_END)
