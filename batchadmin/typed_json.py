"""JSON that gives values back with their type. Contexts and cursors are stored in this format."""

import json
from collections.abc import Callable, Collection, Iterable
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
_PLAIN_TYPES = {str, int, float, bool, type(None)}


def dumps(value: Any) -> str:
    return json.dumps(_tag(value), separators=(",", ":"), allow_nan=False)


def loads(text: str) -> Any:
    return json.loads(text, object_hook=_untag)


def _tag(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return value if _are_plain(value) else [_tag(element) for element in value]
    if isinstance(value, tuple):
        return {"$tuple": [_tag(element) for element in value]}
    if isinstance(value, dict):
        if _are_plain_keys(value):
            return value if _are_plain(value.values()) else {key: _tag(element) for key, element in value.items()}
        return {"$dict": [[_tag(key), _tag(element)] for key, element in value.items()]}
    for tag, (kind, _) in _SCALARS.items():
        if isinstance(value, kind):
            return {tag: str(value)}
    raise BatchError(
        f"A {type(value).__name__} cannot be stored in a context or cursor; "
        "use JSON values, tuples, dates, times, decimals and UUIDs."
    )


def _are_plain(values: Iterable[Any]) -> bool:
    """Whether no value needs a tag. For a large context, that is much quicker than calling `_tag` on each."""
    return _PLAIN_TYPES.issuperset(map(type, values))


def _are_plain_keys(keys: Collection[Any]) -> bool:
    try:
        may_have_a_tag = "$" in "".join(keys)
    except TypeError:  # a key is not text
        return False
    return not may_have_a_tag or not any(key.startswith("$") for key in keys)


def _untag(pairs: dict[str, Any]) -> Any:
    tag = next(iter(pairs), "")
    if tag == "$tuple":
        return tuple(pairs[tag])
    if tag == "$dict":
        return dict(pairs[tag])
    return _SCALARS[tag][1](pairs[tag]) if tag in _SCALARS else pairs
