"""Fetches a result by column, and leaves decimals and dates as the text in which PostgreSQL sent them.

That is their exact text already. A digest or a file needs nothing else, and a round trip through a Decimal or a date
would take longer than the query.
"""

from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import Any

from batchadmin.db.exact_texts import ExactTexts
from batchadmin.db.protocol import Column, Connection

# The ids of PostgreSQL's types.
_TEXT = 25
_DATE = 1082
_NUMERIC = 1700
# Below the 700 new objects that start the garbage collector, so the rows' tuples are gone before it would run.
_ROWS_AT_ONCE = 500


def fetch_with_texts(connection: Connection, cursor: Any) -> list[Column] | None:
    """Returns None, with the cursor unread, if the driver has to judge a value."""
    from psycopg.adapt import Transformer  # an optional dependency

    result = cursor.pgresult
    types = [result.ftype(position) for position in range(result.nfields)]
    parsers = _parsers(cursor.cursor)
    loader = Transformer(cursor.cursor)
    loader.set_pgresult(result, set_loaders=False)
    loader.set_loader_types([_TEXT if each in parsers else each for each in types], cursor.format)

    columns: list[list[Any]] = [[] for _ in types]
    with connection.wrap_database_errors:
        for start in range(0, result.ntuples, _ROWS_AT_ONCE):
            stop = min(start + _ROWS_AT_ONCE, result.ntuples)
            for column, values in zip(columns, zip(*loader.load_rows(start, stop, tuple), strict=True), strict=True):
                column.extend(values)

    fetched: list[Column] = []
    for each, column in zip(types, columns, strict=True):
        if each not in parsers:
            fetched.append(column)
        elif each == _DATE and not _are_python_dates(column):
            return None
        else:
            fetched.append(ExactTexts(column, parsers[each]))
    return fetched


def _parsers(cursor: Any) -> dict[int, Callable[[str], Any]]:
    """By type, what makes of a value's text the same value as the driver would."""
    parsers: dict[int, Callable[[str], Any]] = {}
    if not _has_usual_loader(cursor, _TEXT, "TextLoader"):
        return parsers
    if _has_usual_loader(cursor, _NUMERIC, "NumericLoader"):
        parsers[_NUMERIC] = Decimal
    date_style = cursor.connection.info.parameter_status("DateStyle") or ""
    if _has_usual_loader(cursor, _DATE, "DateLoader") and date_style.startswith("ISO"):
        parsers[_DATE] = date.fromisoformat
    return parsers


def _has_usual_loader(cursor: Any, type_id: int, name: str) -> bool:
    """A project can register its own, as to read decimals as floats."""
    loader = cursor.adapters.get_loader(type_id, cursor.format)
    return bool(loader.__name__ == name and loader.__module__.startswith("psycopg"))


def _are_python_dates(texts: list[str | None]) -> bool:
    """PostgreSQL also has infinity, and years BC or beyond 9999, whose texts are longer."""
    days = list(filter(None, texts))
    whole = "".join(days)
    return len(whole) == len(days) * len("2026-01-31") and "infinity" not in whole
