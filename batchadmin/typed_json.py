"""JSON that gives values back with their type. Contexts and cursors are stored in this format."""

import json
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from batchadmin.errors import BatchError

# datetime comes before date, its base class.
_SCALARS: dict[str, tuple[type, Callable[[str], Any]]] = {
    "$datetime": (datetime, datetime.fromisoformat),
    "$date": (date, date.fromisoformat),
    "$time": (time, time.fromisoformat),
    "$decimal": (Decimal, Decimal),
    "$uuid": (UUID, UUID),
}


def dumps(value: Any) -> str:
    return json.dumps(_tag(value), separators=(",", ":"), allow_nan=False)


def loads(text: str) -> Any:
    return json.loads(text, object_hook=_untag)


def _tag(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [_tag(element) for element in value]
    if isinstance(value, tuple):
        return {"$tuple": [_tag(element) for element in value]}
    if isinstance(value, dict):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: _tag(element) for key, element in value.items()}
        return {"$dict": [[_tag(key), _tag(element)] for key, element in value.items()]}
    for tag, (kind, _) in _SCALARS.items():
        if isinstance(value, kind):
            return {tag: str(value)}
    raise BatchError(
        f"A {type(value).__name__} cannot be stored in a context or cursor; "
        "use JSON values, tuples, dates, times, decimals and UUIDs."
    )


def _untag(pairs: dict[str, Any]) -> Any:
    tag = next(iter(pairs), "")
    if tag == "$tuple":
        return tuple(pairs[tag])
    if tag == "$dict":
        return dict(pairs[tag])
    return _SCALARS[tag][1](pairs[tag]) if tag in _SCALARS else pairs
