"""JSON for other programs and for people: what JSON lacks is written as exact text. Digests depend on it."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from operator import methodcaller
from typing import Any
from uuid import UUID

from django.db.models.fields.files import FieldFile
from django.utils.duration import duration_iso_string

from batchadmin.errors import BatchError

# The usual types, each with a function that can be mapped over a column without running any Python code.
EXACT_TEXT_BY_TYPE: Mapping[type, Callable[[Any], str]] = {
    Decimal: methodcaller("__format__", "f"),
    date: date.isoformat,
    datetime: datetime.isoformat,
}
_JSON_TYPES = (str, int, float, bool, type(None), dict, list, tuple)


def exact_text(value: Any) -> str:
    if isinstance(value, Decimal):
        return EXACT_TEXT_BY_TYPE[Decimal](value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return duration_iso_string(value)
    if isinstance(value, bytes | memoryview):
        return value.hex()
    if isinstance(value, UUID | FieldFile | Enum):
        return str(value.value if isinstance(value, Enum) else value)
    if hasattr(value, "isempty"):  # one of PostgreSQL's ranges
        return str(value)
    raise BatchError(
        f"A {type(value).__name__} cannot be written exactly as text; turn it into text or a number first."
    )


def with_exact_texts(values: Sequence[Any]) -> Sequence[Any]:
    """The column, with text for each value of a type that JSON lacks."""
    types = set(map(type, values))
    if types.issubset(_JSON_TYPES):
        return values
    if len(types) == 1 and (to_text := EXACT_TEXT_BY_TYPE.get(types.pop())):
        return list(map(to_text, values))
    return [value if isinstance(value, _JSON_TYPES) else exact_text(value) for value in values]


dumps = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False, default=exact_text).encode


def as_json_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """As they would be read back from the history."""
    return dict(json.loads(dumps(values)))
