"""Spells whole columns for PostgreSQL's COPY, several times quicker than the driver does value by value."""

from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Any

from batchadmin.items.columns import Decimals

_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}
_SPELLED_BY_STR = {int, Decimal, date, type(None)}
_NULL = "\\N"


def copy_text(columns: Sequence[Sequence[Any]]) -> str | None:
    """None if a column holds a kind of value that only the driver can spell."""
    spelled = []
    for column in columns:
        if (texts := _spelled(column)) is None:
            return None
        spelled.append(texts)
    return "\n".join(map("\t".join, zip(*spelled, strict=True))) + "\n"


def _spelled(column: Sequence[Any]) -> Sequence[str] | None:
    if isinstance(column, Decimals):
        return column.texts
    kinds = set(map(type, column))
    if kinds == {date}:
        return list(map({day: str(day) for day in set(column)}.__getitem__, column))
    if kinds <= _SPELLED_BY_STR:
        return [_NULL if value is None else str(value) for value in column]
    if kinds == {str}:
        return _escaped(column)
    if kinds == {str, type(None)} and (texts := _escaped([value or "" for value in column])):
        return [_NULL if value is None else text for value, text in zip(column, texts, strict=True)]
    return None


def _escaped(texts: Sequence[str]) -> Sequence[str] | None:
    joined = escaped = "\0".join(texts)
    for character, escape in _ESCAPES.items():
        escaped = escaped.replace(character, escape)
    if len(escaped) == len(joined):
        return texts
    return parts if len(parts := escaped.split("\0")) == len(texts) else None
