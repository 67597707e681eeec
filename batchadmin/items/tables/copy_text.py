"""Spells whole columns for PostgreSQL's COPY, several times quicker than the driver does value by value."""

from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Any

from batchadmin.items.values.columns import Decimals

_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}
_CELL_END, _ROW_END, _NULL = "\x1f", "\x1e", "\0"  # until the text has been escaped as a whole
_SPELLED_BY_STR = {str, int, Decimal, date, type(None)}


def copy_text(columns: Sequence[Sequence[Any]]) -> str | None:
    """None if there is a value that only the driver can spell."""
    spelled, nulls = [], 0
    for column in columns:
        if isinstance(column, Decimals):
            spelled.append(column.texts)
        elif (kinds := set(map(type, column))) == {str}:
            spelled.append(column)
        elif kinds == {date}:
            spelled.append(list(map({day: str(day) for day in set(column)}.__getitem__, column)))
        elif kinds <= _SPELLED_BY_STR:
            spelled.append([_NULL if value is None else str(value) for value in column])
            nulls += column.count(None)
        else:
            return None
    rows = len(spelled[0])
    text = _ROW_END.join(map(_CELL_END.join, zip(*spelled, strict=True))) + _ROW_END
    if (text.count(_CELL_END), text.count(_ROW_END), text.count(_NULL)) != (rows * (len(spelled) - 1), rows, nulls):
        return None
    for character, escape in {**_ESCAPES, _CELL_END: "\t", _ROW_END: "\n", _NULL: "\\N"}.items():
        text = text.replace(character, escape)
    return text
