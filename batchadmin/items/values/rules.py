"""Decides whether a value fits a model field exactly, the same way for every database."""

import re
from base64 import b64decode
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Context, Decimal, Inexact, InvalidOperation
from enum import Enum
from functools import cached_property
from inspect import isfunction
from typing import Any

from django.conf import settings
from django.core import validators
from django.core.exceptions import ValidationError
from django.db import models
from django.db.backends.base.operations import BaseDatabaseOperations
from django.utils import timezone, translation

from batchadmin.errors import BadValue
from batchadmin.items.values.custom_fields import hides_values, overrides, without_value
from batchadmin.items.values.dates import as_instant, parse_date, parse_datetime, parse_time
from batchadmin.items.values.numbers import currencies_of, number_readings, parse_number
from batchadmin.text import quoted

_TRUE_WORDS = {"true", "t", "yes", "y", "on", "1"}
_FALSE_WORDS = {"false", "f", "no", "n", "off", "0"}
_PLAIN_TYPES = (str, int, float, Decimal, date, time, timedelta, bytes, list, dict)

_UUID = re.compile(r"(urn:)?(uuid:)?[-{}0-9a-fA-F]+")
_PART_OF_A_MICROSECOND = re.compile(r"[.,]\d{6}0*[1-9]")
_LONGEST_DURATION = timedelta(microseconds=2**63 - 1)  # SQLite stores a count of microseconds
UNSTORABLE = re.compile(r"[\0\ud800-\udfff]")
HAS_UNSTORABLE = "has a NUL or another character that cannot be stored"


def parse_boolean(text: str) -> bool:
    word = text.lower()
    if word in _TRUE_WORDS:
        return True
    if word in _FALSE_WORDS:
        return False
    raise ValueError("is not true or false")


@dataclass(frozen=True)
class InputFormat:
    """How a source writes dates and numbers. While one is None, only values with one reading pass."""

    date_order: str | None = None
    decimal_mark: str | None = None
    latest_year: int | None = None  # that a two-digit year can stand for
    signs_are_checked: bool = False  # whether the caller checks currency signs, so that they may be dropped
    keeps_padding: bool = False  # around text
    has_hex_bytes: bool = False  # rather than base64
    reads_labels: bool = False  # whether a choice may be given by its label


class ValueRule:
    """The rule for one field. This base class leaves conversion to the field; subclasses are stricter."""

    takes_text_as_it_is = False  # whether text from a program is the value, rather than something to parse
    is_nested = False  # whether values are lists or objects, which a file writes as JSON

    def __init__(self, field: models.Field, typed_by: models.Field) -> None:
        self.field = field
        self.typed_by: Any = typed_by  # for a foreign key, the field that it points at
        self.has_own_to_python = overrides(typed_by, "to_python")

    def from_text(self, text: str, input_format: InputFormat) -> Any:
        try:
            return self._read(text, input_format)
        except BadValue:
            label = text.strip().casefold()
            if not (input_format.reads_labels and self.choices) or label not in self._choices_by_label:
                raise
            return self.from_value(self._choices_by_label[label])

    def value_or_text(self, text: str, input_format: InputFormat) -> Any:
        """For comparing cells by their values. A cell that cannot be read stands for itself."""
        try:
            return self.from_text(text, input_format)
        except BadValue:
            return text

    def _read(self, text: str, input_format: InputFormat) -> Any:
        text = text.strip()
        if not text:
            return self._empty(text)
        return self._validated(text, lambda: self._converted(self._parse(text, input_format)))

    def from_value(self, value: Any) -> Any:
        if isinstance(value, Enum):
            value = value.value
        if isinstance(value, str) and not self.takes_text_as_it_is:
            # Programs write decimal points. Only a comma leaves room for doubt.
            return self.from_text(value, InputFormat(decimal_mark=None if "," in value else "."))
        if self._is_empty(value):
            return self._empty(value)
        return self._validated(value, lambda: self._converted(value))

    def _converted(self, value: Any) -> Any:
        if not self.has_own_to_python:
            return self._fit(value)
        if isinstance(value, _PLAIN_TYPES):  # anything else is one of the field's own objects
            value = self._fit(value)
        return self.typed_by.to_python(value)

    def _validated(self, given: Any, convert: Callable[[], Any]) -> Any:
        try:
            value = convert()
            if self.choices and value not in self.choices:
                raise ValueError(f"is not one of {', '.join(map(str, self.choices[:20]))}")
            for validator in self.validators:
                validator(value)
        except ValidationError as error:
            raise self._bad_value(given, f"is not valid: {' '.join(error.messages).rstrip('.')}") from None
        except (ValueError, OverflowError) as error:
            raise self._bad_value(given, str(error)) from None
        return value

    def _bad_value(self, given: Any, problem: str) -> BadValue:
        if hides_values(self.typed_by):
            return BadValue(f"the value {without_value(problem, given)}")
        return BadValue(f"{quoted(given)} {problem}")

    def _is_empty(self, value: Any) -> bool:
        return value is None or value == ""

    def _empty(self, given: Any) -> Any:
        if self.field.null:
            return None
        raise BadValue("a value is required")

    @cached_property
    def choices(self) -> list[Any]:
        return [value for value, _ in self.field.flatchoices]

    @cached_property
    def _choices_by_label(self) -> dict[str, Any]:
        """The choices by their labels, both untranslated and in the site's language. A shared label is left out."""
        values = defaultdict(list)
        for language in (settings.LANGUAGE_CODE, None):
            with translation.override(language):
                for value, label in self.field.flatchoices:
                    values[str(label).strip().casefold()].append(value)
        return {label: found[0] for label, found in values.items() if label and found.count(found[0]) == len(found)}

    @cached_property
    def validators(self) -> list[Callable[[Any], Any]]:
        return list(self.field.validators)

    @property
    def checks_only_the_type(self) -> bool:
        return not (self.validators or self.choices or self.has_own_to_python)

    @property
    def gives_immutable_values(self) -> bool:
        """If so, equal cells can share one value."""
        return not (self.is_nested or self.has_own_to_python)

    @property
    def is_pure(self) -> bool:
        """Whether only Django's own code judges a value, so that it asks no database and always says the same."""
        parts = [type(self.typed_by), *(each if isfunction(each) else type(each) for each in self.validators)]
        has_moving_limit = any(callable(getattr(each, "limit_value", None)) for each in self.validators)
        return all(each.__module__.startswith("django.") for each in parts) and not has_moving_limit

    def _parse(self, text: str, input_format: InputFormat) -> Any:
        return text

    def _fit(self, value: Any) -> Any:
        return value if self.has_own_to_python else self.typed_by.to_python(value)


class TextRule(ValueRule):
    takes_text_as_it_is = True

    @cached_property
    def validators(self) -> list[Callable[[Any], Any]]:
        if self.has_own_to_python:  # which may shorten the text, so the length is checked after it
            return list(self.field.validators)
        own_limit = validators.MaxLengthValidator(self.typed_by.max_length)
        return [validator for validator in self.field.validators if validator != own_limit]

    def _read(self, text: str, input_format: InputFormat) -> Any:
        return self.from_value((text if input_format.keeps_padding else text.strip()) or None)

    def _empty(self, given: Any) -> Any:
        if self.field.null:
            return None if self.field.is_relation else given
        if self.field.blank:
            return ""
        return super()._empty(given)

    def _fit(self, value: Any) -> Any:
        if not isinstance(value, str) and type(value) is not int:
            raise ValueError(f"is a {type(value).__name__}, not text")
        text = str(value)
        if UNSTORABLE.search(text):
            raise ValueError(HAS_UNSTORABLE)
        limit = self.typed_by.max_length
        if limit and len(text) > limit and not self.has_own_to_python:
            if self.choices and text not in self.choices:
                return text  # to be refused with the list of choices, which helps more than the limit does
            raise ValueError(f"has {len(text):,} characters, and the limit is {limit:,}")
        return text


class NumberRule(ValueRule):
    def _parse(self, text: str, input_format: InputFormat) -> Any:
        if not text.isdigit():  # plain digits have no sign, and need not be searched for one
            may_drop_sign = isinstance(self, DecimalRule) and input_format.signs_are_checked
            if not may_drop_sign and currencies_of(text):
                raise ValueError("has a currency sign, which this field would lose")
        return parse_number(text, input_format.decimal_mark)

    def _exact(self, value: Any) -> Decimal:
        if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
            number = Decimal(str(value) if isinstance(value, float) else value)
            if number.is_finite():
                return number
        raise ValueError("is not a number")


class DecimalRule(NumberRule):
    @cached_property
    def validators(self) -> list[Callable[[Any], Any]]:
        return [each for each in self.field.validators if not isinstance(each, validators.DecimalValidator)]

    def _fit(self, value: Any) -> Any:
        digits = self.typed_by.max_digits
        places = self.typed_by.decimal_places
        if digits is None:  # as for the bounds of a range
            return self._exact(value)
        exactly = Context(prec=digits, traps=[Inexact, InvalidOperation])
        try:
            return self._exact(value).quantize(Decimal(1).scaleb(-places), context=exactly)
        except Inexact:
            raise ValueError(f"has more than {places} decimal places") from None
        except InvalidOperation:
            raise ValueError(f"has more than {digits - places} digits before the decimal mark") from None


class IntegerRule(NumberRule):
    @property
    def _range(self) -> tuple[int, int]:
        """Django's standard range for the field. SQLite's own is wider, but a value must fit on every database."""
        return BaseDatabaseOperations.integer_field_ranges[self.typed_by.get_internal_type()]

    def has_room_for(self, numbers: Sequence[int]) -> bool:
        low, high = self._range
        return low <= min(numbers) and max(numbers) <= high

    def _fit(self, value: Any) -> Any:
        number = self._exact(value)
        low, high = self._range
        if not low <= number <= high:
            raise ValueError(f"is not between {low:,} and {high:,}")
        if number != int(number):
            raise ValueError("is not a whole number")
        return int(number)


class FloatRule(NumberRule):
    def _fit(self, value: Any) -> Any:
        return exact_float(self._exact(value))


def exact_float(given: Decimal) -> float:
    number = float(given)
    shortest = Decimal(repr(number))
    to_as_many_digits = Context(prec=len(given.as_tuple().digits)).create_decimal_from_float(number)
    if given not in (shortest, to_as_many_digits):
        raise ValueError("has more digits than a float can keep")
    return number


class BooleanRule(ValueRule):
    def _parse(self, text: str, input_format: InputFormat) -> Any:
        return parse_boolean(text)

    def _fit(self, value: Any) -> Any:
        if isinstance(value, list | tuple | dict):  # Django would take an empty one for None
            raise ValueError("is not true or false")
        return super()._fit(value)


class UuidRule(ValueRule):
    def _fit(self, value: Any) -> Any:
        # Python reads the digits as it does any number, so it would take True, a leading 0x, or _ in place of a digit.
        is_garbled = isinstance(value, bool) or (isinstance(value, str) and not _UUID.fullmatch(value))
        if is_garbled and not self.has_own_to_python:
            raise ValueError("is not a valid UUID")
        return super()._fit(value)


class DateRule(ValueRule):
    def _parse(self, text: str, input_format: InputFormat) -> Any:
        return parse_date(text, input_format.date_order, input_format.latest_year)

    def _fit(self, value: Any) -> Any:
        if isinstance(value, datetime) or not isinstance(value, date):
            raise ValueError(f"is a {type(value).__name__}, not a date")
        return value


class DateTimeRule(DateRule):
    def _parse(self, text: str, input_format: InputFormat) -> Any:
        return parse_datetime(text, input_format.date_order, input_format.latest_year)

    def _fit(self, value: Any) -> Any:
        if not isinstance(value, datetime):
            raise ValueError(f"is a {type(value).__name__}, not a datetime")
        moment = as_instant(value)
        return moment if settings.USE_TZ else timezone.make_naive(moment, timezone.get_default_timezone())


class TimeRule(ValueRule):
    def _parse(self, text: str, input_format: InputFormat) -> Any:
        return parse_time(text)

    def _fit(self, value: Any) -> Any:
        if not isinstance(value, time) or value.tzinfo:
            raise ValueError("is not a time of day without a zone")
        return value


class DurationRule(ValueRule):
    def _parse(self, text: str, input_format: InputFormat) -> Any:
        if text.count(":") == 1:
            raise ValueError("could be hours or minutes; write it as H:MM:SS")
        if text.lstrip("-+") in ("P", "PT"):  # Django would read these as zero
            raise ValueError("is not a duration")
        if _PART_OF_A_MICROSECOND.search(text):
            raise ValueError("has more than 6 decimal places")
        # Django takes either mark for a decimal mark, and would read 1,234 seconds as little more than one.
        if len(set(number_readings(text).values())) > 1 and (input_format.decimal_mark or ".") not in text:
            raise ValueError("could have a thousands mark or a decimal mark; write it as H:MM:SS")
        return text

    def _fit(self, value: Any) -> Any:
        if not isinstance(value, str | timedelta):
            raise ValueError(f"is a {type(value).__name__}, not a duration")
        length = super()._fit(value)
        if isinstance(length, timedelta) and abs(length) > _LONGEST_DURATION:
            raise ValueError(f"is longer than {_LONGEST_DURATION.days:,} days")
        return length


class BinaryRule(ValueRule):
    def _parse(self, text: str, input_format: InputFormat) -> Any:
        if input_format.has_hex_bytes:
            return bytes.fromhex(text)
        try:
            return b64decode(text, validate=True)  # Django would pass over the characters that do not belong
        except ValueError:
            raise ValueError("is not base64") from None

    def _fit(self, value: Any) -> Any:
        if not isinstance(value, bytes | bytearray | memoryview):
            raise ValueError(f"is a {type(value).__name__}, not bytes")
        return bytes(value)

    def _empty(self, given: Any) -> Any:
        if self.field.blank and not self.field.null:
            return b""
        return super()._empty(given)
