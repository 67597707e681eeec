"""Turns one field's archived JSON into its value again, if the field can still hold that unchanged."""

import json
import re
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import connections, models
from django.utils.dateparse import parse_duration

from batchadmin import db, plain_json
from batchadmin.items.values.custom_fields import overrides

_FIELD_TYPES: dict[type, type] = {
    models.BinaryField: bytes,
    models.BooleanField: bool,
    models.DateTimeField: datetime,
    models.DateField: date,
    models.DecimalField: Decimal,
    models.DurationField: timedelta,
    models.FloatField: float,
    models.IntegerField: int,
    models.TimeField: time,
    models.UUIDField: UUID,
}
_PARSERS: dict[type, Callable[[str], Any]] = {
    bytes: bytes.fromhex,
    date: date.fromisoformat,
    datetime: datetime.fromisoformat,
    Decimal: Decimal,
    time: time.fromisoformat,
    timedelta: parse_duration,
    UUID: UUID,
}
_RANGE = re.compile(r"([\[(])(.+), (.+)([\])])")
_NUMBER_AS_TEXT = re.compile(r'"-?\d+(\.\d+)?"(?!:)')


class UnfitValue(Exception):
    """Its message completes "the old value ..."."""


class ArchivedColumn:
    """For an ordinary field, whose archived values are those that a model instance has."""

    def __init__(self, alias: str, field: models.Field) -> None:
        self._alias = alias
        self._field = field
        self.typed: Any = field  # the field that gives each value, or each element of an array, its type
        while isinstance(self.typed, models.ForeignKey):
            self.typed = self.typed.target_field
        self._column = db.ColumnType(alias, self.typed)
        while self._column.is_array and hasattr(self.typed, "size") and not overrides(self.typed, "from_db_value"):
            self.typed = self.typed.base_field
        known = (_FIELD_TYPES[kind] for kind in type(self.typed).__mro__ if kind in _FIELD_TYPES)
        self._value_type = next(known, self._column.value_type)
        self._is_json = isinstance(self.typed, models.JSONField)
        # Django passes text through to_python() as it saves it.
        self._is_raw = self._value_type is str and not self._is_json and overrides(self.typed, "to_python")

    def decoded(self, archived: Any) -> Any:
        if archived is None and not self._field.null and not self._means_json_null():
            raise UnfitValue("is no longer allowed")
        if archived is None:
            return None
        if not self._column.is_array:
            return self._element(archived)
        if not isinstance(archived, list):
            raise UnfitValue("is not a list")
        return self._each_element(self._element, archived)

    def read(self, value: Any) -> Any:
        return value

    def as_written(self, values: list[Any]) -> tuple[models.Field, Sequence[Any]]:
        if self._is_raw:
            return db.RawField(self._field), values
        if self._means_json_null() and None in values:
            return db.RawField(self._field), [json.dumps(value, cls=self.typed.encoder) for value in values]
        return self._field, values

    def _means_json_null(self) -> bool:
        """Django reads both JSON's null and SQL's NULL as None. Where both are allowed, it saves None as NULL."""
        return self._is_json and not self._column.is_array and not self._field.null

    def _each_element(self, convert: Callable[[Any], Any], value: Any) -> Any:
        if not self._column.is_array:
            return convert(value)
        if self._is_json:  # an inner list is JSON, and not another dimension
            return [None if each is None else convert(each) for each in value]
        elements = []
        for each in value:
            if isinstance(each, list):
                elements.append(self._each_element(convert, each))
            else:
                elements.append(None if each is None else convert(each))
        return elements

    def _element(self, archived: Any) -> Any:
        try:
            if self._is_json:
                return self._json(archived)
            value = self._range(archived) if self._column.is_range else self._single(archived)
        except (ValueError, TypeError, ArithmeticError):
            raise UnfitValue("is not of the type that the field has now") from None
        self._check_size(value)
        if not self._is_raw and not self._is_saved_unchanged(value):
            raise UnfitValue("would not be saved as it was")
        return value

    def _is_saved_unchanged(self, value: Any) -> bool:
        if isinstance(value, datetime) and bool(value.tzinfo) != settings.USE_TZ:
            return False
        if type(self.typed) is models.DecimalField:
            return True  # even NaN, which the field's own code refuses
        try:
            self.typed.get_db_prep_save(value, connections[self._alias])
            return are_equal(self.typed.get_prep_value(value), value)
        except Exception:  # the field's own code may raise anything
            return False

    def _single(self, archived: Any) -> Any:
        if type(archived) is self._value_type:
            return archived
        if type(archived) is int and self._value_type in (Decimal, float) and self._value_type(archived) == archived:
            return self._value_type(archived)
        if not isinstance(archived, str) or self._value_type not in _PARSERS:
            raise TypeError
        value = _PARSERS[self._value_type](archived)
        # A parser takes more than we write: it would make midnight of a date.
        if value is None or plain_json.exact_text(value) != archived:
            raise ValueError
        return value

    def _range(self, archived: Any) -> Any:
        from psycopg.types.range import Range  # only a project on PostgreSQL has the driver

        if archived == "empty":
            return Range(empty=True)
        parts = _RANGE.fullmatch(archived)
        if parts is None:
            raise ValueError
        opening, lower, upper, closing = parts.groups()
        parse = _PARSERS.get(self._value_type, int)
        bounds = [None if text == "None" else parse(text) for text in (lower, upper)]
        value = Range(bounds[0], bounds[1], opening + closing)
        if plain_json.exact_text(value) != archived:
            raise ValueError
        return value

    def _json(self, archived: Any) -> Any:
        decoder = self.typed.decoder
        if decoder is None:
            return archived
        text = json.dumps(archived)
        reads_decimals = any(isinstance(each, Decimal) for each in json.loads("[1, 1.5]", cls=decoder))
        if reads_decimals and _NUMBER_AS_TEXT.search(text):
            raise UnfitValue("has digits that may have been a number or text")
        value = json.loads(text, cls=decoder)
        if not are_equal(json.loads(json.dumps(value, cls=self.typed.encoder)), archived):
            raise UnfitValue("would be changed by the field's encoder")
        return value

    def _check_size(self, value: Any) -> None:
        max_length = self._column.max_length
        if isinstance(value, str) and max_length and len(value) > max_length:
            raise UnfitValue(f"is longer than the {max_length} characters that the field holds now")
        if isinstance(value, Decimal) and value.is_finite() and value:
            self._check_digits(value)
        if type(value) is int and isinstance(self.typed, models.IntegerField):
            lowest, highest = connections[self._alias].ops.integer_field_range(self.typed.get_internal_type())
            if not lowest <= value <= highest:
                raise UnfitValue("is outside the range that the field has now")

    def _check_digits(self, value: Decimal) -> None:
        if self._column.digits_and_places:
            digits, places = self._column.digits_and_places
        elif isinstance(self.typed, models.DecimalField) and self.typed.max_digits:
            digits, places = self.typed.max_digits, self.typed.decimal_places
        else:
            return
        whole, _, fraction = format(value, "f").lstrip("-0").partition(".")
        if len(whole) > digits - places or len(fraction.rstrip("0")) > places:
            raise UnfitValue(f"does not fit the {digits} digits and {places} decimal places that the field has now")


def are_equal(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(are_equal(value, other[key]) for key, value in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(are_equal, one, other))
    if isinstance(one, bool) != isinstance(other, bool):
        return False
    return bool(_comparable(one) == _comparable(other))


def _comparable(value: Any) -> Any:
    if isinstance(value, memoryview):
        return bytes(value)
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC)  # in the hour that the clocks repeat, == goes by the wall clock
    if isinstance(value, Decimal) and value.is_nan():
        return Decimal  # which, unlike NaN, equals itself
    return value
