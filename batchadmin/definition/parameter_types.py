"""The one spelling of each parameter value. It is stored, and job keys are made from it."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from django import forms

from batchadmin.items.values.dates import as_instant
from batchadmin.items.values.rules import parse_boolean

_DAY = r"\d{4}-\d\d-\d\d"
_CLOCK = r"\d\d:\d\d(:\d\d(\.\d{1,6})?)?"


@dataclass(frozen=True)
class ParameterType:
    field: type[forms.Field] | tuple[type[forms.Field], ...]
    python: type
    java: str
    expected: str
    pattern: str
    convert: Callable[[str], Any]
    format: Callable[[Any], str] = str

    def parse(self, text: str) -> Any:
        try:
            if re.fullmatch(self.pattern, text, re.ASCII | re.DOTALL):
                return self.convert(text)
        except (ValueError, OverflowError):
            pass
        raise forms.ValidationError(f"Enter {self.expected}.")


def _format_decimal(value: Decimal) -> str:
    if value.is_zero():
        return "0"
    # Decimal.normalize() would round to the context's precision.
    text = format(value, "f")
    if "." in text:
        return text.rstrip("0").rstrip(".")
    return text


def _parse_long(text: str) -> int:
    if not -(2**63) <= int(text) < 2**63:
        raise ValueError(text)
    return int(text)


# Subclasses come first: Django's decimal and float fields are integer fields, a bool is an int.
TYPES = (
    ParameterType(
        forms.BooleanField,
        bool,
        "java.lang.Boolean",
        "true or false",
        r".+",
        parse_boolean,
        lambda value: str(value).lower(),
    ),
    ParameterType(
        forms.DecimalField,
        Decimal,
        "java.math.BigDecimal",
        "a number such as 1234.50",
        r"[-+]?\d+(\.\d+)?",
        lambda text: Decimal(_format_decimal(Decimal(text))),
        _format_decimal,
    ),
    ParameterType(
        forms.FloatField,
        float,
        "java.lang.Double",
        "a number such as 0.5",
        r"[-+]?\d+(\.\d+)?([eE][-+]?\d+)?",
        lambda text: float(text) + 0.0,  # -0.0 becomes 0.0
    ),
    ParameterType(forms.IntegerField, int, "java.lang.Long", "a whole number", r"[-+]?\d+", _parse_long),
    ParameterType(
        forms.DateTimeField,
        datetime,
        "java.time.OffsetDateTime",
        "one moment, such as 2026-01-31T03:00:00Z",
        rf"{_DAY}[T ]{_CLOCK}(Z|[-+]\d\d(:?\d\d)?)?",
        lambda text: as_instant(datetime.fromisoformat(text)),
        lambda value: (value.astimezone(UTC) if value.tzinfo else value).isoformat(),
    ),
    ParameterType(forms.DateField, date, "java.time.LocalDate", "a date such as 2026-01-31", _DAY, date.fromisoformat),
    ParameterType(forms.TimeField, time, "java.time.LocalTime", "a time such as 03:00", _CLOCK, time.fromisoformat),
    ParameterType(forms.UUIDField, UUID, "java.util.UUID", "a UUID", r".+", UUID),
    ParameterType((forms.CharField, forms.ChoiceField), str, "java.lang.String", "text", r"[^\0\ud800-\udfff]*", str),
)
BY_JAVA_NAME = {kind.java: kind for kind in TYPES}

_FIELDS_WITHOUT_ONE_PLAIN_VALUE = (forms.JSONField, forms.MultipleChoiceField, forms.ModelChoiceField)


def type_of_field(field: Any) -> ParameterType | None:
    if isinstance(field, _FIELDS_WITHOUT_ONE_PLAIN_VALUE):
        return None
    return next((kind for kind in TYPES if isinstance(field, kind.field)), None)


def _type_of(value: Any) -> ParameterType:
    for kind in TYPES:
        if isinstance(value, kind.python):
            return kind
    raise forms.ValidationError(f"A {type(value).__name__} cannot be a parameter.")


def java_type(value: Any) -> str:
    return _type_of(value).java


def to_text(value: Any) -> str:
    return _type_of(value).format(value)


def job_key(identity: Mapping[str, Any]) -> str:
    parameters = [[name, java_type(value), to_text(value)] for name, value in sorted(identity.items())]
    canonical = json.dumps(parameters, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()[:32]


def describe(identity: Mapping[str, Any]) -> str:
    """One piece of text, such as a manifest's id, speaks for itself."""
    values = list(identity.values())
    if len(values) == 1 and isinstance(values[0], str):
        return values[0]
    return " ".join(f"{name}={to_text(value)}" for name, value in identity.items())
