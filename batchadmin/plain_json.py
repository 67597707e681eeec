"""JSON for other programs and for people: what JSON lacks is written as exact text. Digests depend on it."""

import json
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from django.db.models.fields.files import FieldFile
from django.utils.duration import duration_iso_string

from batchadmin.errors import BatchError


def exact_text(value: Any) -> str:
    if isinstance(value, Decimal):
        return format(value, "f")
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
    raise BatchError(f"A {type(value).__name__} has no exact spelling; turn it into text or a number first.")


dumps = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False, default=exact_text).encode


def as_json_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """As they would be read back from the history."""
    return dict(json.loads(dumps(values)))
