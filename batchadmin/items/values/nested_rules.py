"""The rules of fields that hold several values: JSON, arrays, ranges and hstore. A file writes them as JSON."""

import json
from collections.abc import Callable
from datetime import date, timedelta
from decimal import Decimal, InvalidOperation
from typing import Any

from django.db import models

from batchadmin.errors import BadValue
from batchadmin.items.values.rules import HAS_UNSTORABLE, UNSTORABLE, InputFormat, IntegerRule, ValueRule, exact_float

MAX_DEPTH = 100

_TOO_DEEP = f"nests values more than {MAX_DEPTH} deep, the limit"


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) != len(pairs):
        raise ValueError("has a key twice")
    return dict(pairs)


def _parse_json(text: str, parse_float: Callable[[str], Any]) -> Any:
    try:
        return json.loads(text, parse_float=parse_float, object_pairs_hook=unique_keys)
    except json.JSONDecodeError:
        raise ValueError("is not JSON") from None
    except InvalidOperation:
        raise ValueError("has a number whose exponent is too large") from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def _refuse_deep_nesting(value: Any) -> None:
    """Python could store such a value, and then fail to read or compare it."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = {id(each): each for each in level if isinstance(each, dict | list | tuple)}
        if not containers:
            return
        level = []
        for container in containers.values():
            level.extend(container.values() if isinstance(container, dict) else container)
    raise ValueError(_TOO_DEEP)


class NestedRule(ValueRule):
    is_nested = True

    def _parse(self, text: str, input_format: InputFormat) -> Any:
        value = _parse_json(text, self._number_from)
        if isinstance(value, str):  # JSON Lines may hold the JSON inside a string
            return _parse_json(value, self._number_from)
        return value

    def _number_from(self, digits: str) -> Any:
        return Decimal(digits)


class JsonRule(NestedRule):
    takes_text_as_it_is = True

    def _parse(self, text: str, input_format: InputFormat) -> Any:
        return _parse_json(text, self._number_from)

    def _number_from(self, digits: str) -> Any:
        return exact_float(Decimal(digits))

    def _is_empty(self, value: Any) -> bool:
        return value is None

    def _empty(self, given: Any) -> Any:
        if self.field.blank and self.field.has_default() and not self.field.null:
            return self.field.get_default()
        return super()._empty(given)

    def _fit(self, value: Any) -> Any:
        """The value as it will be read back, so that a replay compares equal."""
        _refuse_deep_nesting(value)
        try:
            text = json.dumps(value, cls=self.typed_by.encoder, allow_nan=False, ensure_ascii=False)
        except (TypeError, ValueError, RecursionError):
            raise ValueError("cannot be stored as JSON") from None
        if UNSTORABLE.search(text) or "\\u0000" in text.replace("\\\\", ""):
            raise ValueError(HAS_UNSTORABLE)
        return json.loads(text, cls=self.typed_by.decoder)


class HStoreRule(NestedRule):
    def _empty(self, given: Any) -> Any:
        if self.field.blank and not self.field.null:
            return {}
        return super()._empty(given)

    def _fit(self, value: Any) -> Any:
        if not isinstance(value, dict):
            raise ValueError("is not a JSON object")
        texts = [*value, *(each for each in value.values() if each is not None)]
        if not all(isinstance(text, str) for text in texts):
            raise ValueError("has a key or a value that is not text")
        if UNSTORABLE.search("".join(texts)):
            raise ValueError(HAS_UNSTORABLE)
        return dict(value)


class ElementsRule(NestedRule):
    """For a field whose elements each follow the rule of a single value."""

    def __init__(self, field: models.Field, typed_by: models.Field, element_rule: ValueRule) -> None:
        super().__init__(field, typed_by)
        self._element_rule = element_rule

    @property
    def is_pure(self) -> bool:
        return super().is_pure and self._element_rule.is_pure

    def _number_from(self, digits: str) -> Any:
        if isinstance(self._element_rule, NestedRule):
            return self._element_rule._number_from(digits)
        return super()._number_from(digits)

    def _element(self, name: str, value: Any) -> Any:
        try:
            return self._element_rule.from_value(value)
        except BadValue as error:
            raise ValueError(f"has a bad {name}: {error}") from None


class ArrayRule(ElementsRule):
    def _empty(self, given: Any) -> Any:
        if self.field.blank and not self.field.null:
            return []
        return super()._empty(given)

    def _fit(self, value: Any) -> Any:
        if not isinstance(value, list | tuple):
            raise ValueError("is not a list, such as [1, 2]")
        _refuse_deep_nesting(value)
        elements = [self._element(f"element {number}", each) for number, each in enumerate(value, 1)]
        if isinstance(self._element_rule, ArrayRule):
            lengths = {len(each or ()) for each in elements}
            if len(lengths) > 1 or 0 in lengths:  # PostgreSQL would make [] of [[], []]
                raise ValueError("has inner lists that are empty, or not all of one length")
        return elements


class RangeRule(ElementsRule):
    def _fit(self, value: Any) -> Any:
        """The range as it will be read back, so that a replay compares equal."""
        make_range = self.typed_by.range_type
        given = self._as_range(value)
        if given.isempty:
            return make_range(empty=True)
        lower: Any = None if given.lower is None else self._element("lower bound", given.lower)
        upper: Any = None if given.upper is None else self._element("upper bound", given.upper)
        if lower is not None and upper is not None and lower > upper:
            raise ValueError("ends before it begins")

        opening = "[" if given.lower_inc else "("
        closing = "]" if given.upper_inc else ")"
        # PostgreSQL stores ranges of whole numbers and of days with the lower bound included, and the upper excluded.
        lower_step = _step_after(lower)
        if lower_step and opening == "(":
            lower += lower_step
            opening = "["
        upper_step = _step_after(upper)
        if upper_step and closing == "]":
            upper += upper_step
            closing = ")"
        if lower is not None and upper is not None and lower >= upper and opening + closing != "[]":
            return make_range(empty=True)
        bounds = [bound for bound in (lower, upper) if bound is not None]
        if bounds and isinstance(self._element_rule, IntegerRule) and not self._element_rule.has_room_for(bounds):
            raise ValueError("needs a bound past the largest number that the field can store")
        return make_range(lower, upper, opening + closing)

    def _as_range(self, value: Any) -> Any:
        make_range = self.typed_by.range_type
        if hasattr(value, "isempty"):
            return value
        if isinstance(value, list | tuple) and len(value) == 2:
            return make_range(*value)
        if isinstance(value, dict) and value and value.keys() <= {"lower", "upper", "bounds", "empty"}:
            if not isinstance(value.get("empty", False), bool):  # even "no" would make the range empty
                raise ValueError('has something other than true or false for "empty"')
            return make_range(**value)
        raise ValueError('is not a range, such as [1, 5] or {"lower": 1, "upper": 5, "bounds": "[]"}')


def _step_after(bound: Any) -> int | timedelta | None:
    if type(bound) is int:
        return 1
    if type(bound) is date:
        return timedelta(days=1)
    return None
