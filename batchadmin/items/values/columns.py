"""Converts a column of text at a time, which is several times quicker than a value at a time.

That is why this file uses `map` and `join` where a loop would read better: they run in C.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cached_property
from itertools import compress, count, repeat
from operator import attrgetter, itemgetter, ne
from types import NoneType
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator

from batchadmin.db.exact_texts import ExactTexts, texts_or_values
from batchadmin.errors import BadValue
from batchadmin.items.values.rules import (
    UNSTORABLE,
    DateTimeRule,
    DecimalRule,
    InputFormat,
    IntegerRule,
    NumberRule,
    TextRule,
    ValueRule,
)
from batchadmin.items.values.usual_values import Usual, read_usual
from batchadmin.plain_json import exact_text

Columns = Mapping[str, Sequence[Any]]  # by the name of each field
Converted = tuple[Sequence[Any], dict[int, BadValue]]  # where there is an error, the value means nothing

# Two equal values of one of these types are alike in every way.
_SHAREABLE_TYPES = ({str, date, NoneType}, {int, NoneType}, {bool, NoneType})


def picked(values: Sequence[Any], positions: Sequence[int]) -> Sequence[Any]:
    if isinstance(values, ExactTexts):
        return ExactTexts(picked(values.texts, positions), values.parse)
    if isinstance(positions, range) and positions.step == 1:
        return list(values[positions.start : positions.stop])
    if len(positions) < 2:  # itemgetter is quicker, but gives a tuple only for several
        return [values[position] for position in positions]
    return list(itemgetter(*positions)(values))


def as_range_if_consecutive(positions: list[int]) -> Sequence[int]:
    """Values are picked much more quickly by a range."""
    consecutive = range(positions[0], positions[0] + len(positions)) if positions else range(0)
    return consecutive if positions == list(consecutive) else positions


def joined_columns(parts: Sequence[Sequence[Any]]) -> Sequence[Any]:
    """The parts, one after another. The result stays `ExactTexts` only if all are, with the same parser."""
    parsers = {part.parse if isinstance(part, ExactTexts) else None for part in parts}
    parse = parsers.pop() if len(parsers) == 1 else None
    joined: list[Any] = []
    for part in parts:
        joined += texts_or_values(part) if parse else part
    return ExactTexts(joined, parse) if parse else joined


def differing_positions(one: Sequence[Any], other: Sequence[Any]) -> list[int]:
    """Where the values of two columns are not equal."""
    if isinstance(one, ExactTexts) and isinstance(other, ExactTexts) and one.parse == other.parse:
        # Equal values may be written in different ways, such as 7.50 and 07.50.
        return [at for at in differing_positions(one.texts, other.texts) if one[at] != other[at]]
    if one == other:  # much quicker, and usual
        return []
    return list(compress(count(), map(ne, one, other)))


def as_dicts(columns: Columns) -> list[dict[str, Any]]:
    rows = zip(*columns.values(), strict=True)
    return list(map(dict, map(zip, repeat(list(columns)), rows)))


class DictsByColumn(Sequence[dict[str, Any]]):
    """Dicts with the same keys, which are made only if some code asks for them."""

    def __init__(self, columns: dict[str, Sequence[Any]], length: int) -> None:
        self.columns = columns
        self._length = length

    @cached_property
    def _dicts(self) -> list[dict[str, Any]]:
        return as_dicts(self.columns)

    @property
    def may_be_edited(self) -> bool:
        """Whether the dicts have been made.

        Code may have edited them since, so the columns can no longer be trusted.
        """
        return "_dicts" in vars(self)

    def row_in_columns(self, position: int) -> dict[str, Any]:
        """A new dict for one row, which spares making all of them."""
        return {name: values[position] for name, values in self.columns.items()}

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        return self._dicts[index]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self._dicts)


def convert_column(rule: ValueRule, cells: Sequence[str], input_format: InputFormat) -> Converted:
    """The same values as `rule.from_text` gives for each cell, and the errors by position."""
    usual = None
    if rule.checks_only_the_type and isinstance(rule, TextRule):
        usual = _fitting_texts(rule, list(cells if input_format.keeps_padding else map(str.strip, cells)))
    elif _checks_only_type_and_limits(rule):
        usual = read_usual(rule, cells, input_format)
    return _completed(
        rule, usual, cells, lambda cell: rule.from_text(cell, input_format), may_share=rule.gives_immutable_values
    )


def check_column(rule: ValueRule, values: Sequence[Any]) -> Converted:
    """The same for `rule.from_value`."""
    kinds = set(map(type, values))
    usual = None
    if rule.checks_only_the_type and isinstance(rule, TextRule) and kinds == {str}:
        usual = _fitting_texts(rule, values)
    elif _checks_only_type_and_limits(rule):
        usual = _usual_objects(rule, values, kinds)
    may_share = rule.gives_immutable_values and any(kinds <= each for each in _SHAREABLE_TYPES)
    return _completed(rule, usual, values, rule.from_value, may_share=may_share)


def _usual_objects(rule: ValueRule, values: Sequence[Any], kinds: set[type]) -> Usual | None:
    if isinstance(rule, DecimalRule) and kinds <= {Decimal, NoneType}:
        return read_usual(rule, list(map(str, values)), InputFormat(decimal_mark="."))
    if isinstance(rule, IntegerRule) and kinds == {int} and rule.has_room_for(values):
        return Usual(values, ())
    is_all_moments = isinstance(rule, DateTimeRule) and kinds == {datetime} and settings.USE_TZ
    if is_all_moments and set(map(attrgetter("tzinfo"), values)) == {UTC}:
        return Usual(values, ())
    return None


def _checks_only_type_and_limits(rule: ValueRule) -> bool:
    if rule.checks_only_the_type:
        return True
    are_limits = all(type(each) in (MinValueValidator, MaxValueValidator) for each in rule.validators)
    return isinstance(rule, NumberRule) and are_limits and rule.is_pure and not rule.choices


def _are_within_limits(rule: ValueRule, values: Sequence[Any]) -> bool:
    if not rule.validators:
        return True
    numbers = list(values)
    try:
        for validator in rule.validators:
            validator(min(numbers))
            validator(max(numbers))
    except ValidationError:
        return False
    return True


def _completed(
    rule: ValueRule, usual: Usual | None, given: Sequence[Any], convert: Callable[[Any], Any], *, may_share: bool
) -> Converted:
    """Calls `convert` for the values that are not usual."""
    if usual is None or not _are_within_limits(rule, usual.values):
        return _each_once(convert, given, may_share=may_share)
    if not usual.others:
        return usual.values, {}
    converted, bad = _each_once(convert, picked(given, usual.others), may_share=may_share)
    errors = {usual.others[at]: error for at, error in bad.items()}
    if isinstance(usual.values, ExactTexts):
        texts = [None if value is None or isinstance(value, BadValue) else exact_text(value) for value in converted]
        return ExactTexts(_replaced(usual.values.texts, usual.others, texts), usual.values.parse), errors
    return _replaced(usual.values, usual.others, converted), errors


def _replaced(values: Sequence[Any], positions: Sequence[int], replacements: Sequence[Any]) -> list[Any]:
    result = list(values)
    for position, replacement in zip(positions, replacements, strict=True):
        result[position] = replacement
    return result


def _each_once(convert: Callable[[Any], Any], given: Sequence[Any], *, may_share: bool) -> Converted:
    def attempt(value: Any) -> Any:
        try:
            return convert(value)
        except BadValue as error:
            return BadValue(*error.args)  # without the frames, which hold the whole chunk

    if may_share:
        known = {value: attempt(value) for value in set(given)}
        distinct = list(known.values())
        values = list(map(known.__getitem__, given))
    else:
        values = list(map(attempt, given))
        distinct = values
    if not any(isinstance(value, BadValue) for value in distinct):
        return values, {}
    return values, {position: value for position, value in enumerate(values) if isinstance(value, BadValue)}


def _fitting_texts(rule: TextRule, texts: Sequence[str]) -> Usual | None:
    joined = "".join(texts)
    if joined.isascii():  # then only a NUL can be unstorable, and `in` is quicker than the pattern
        if "\0" in joined:
            return None
    elif UNSTORABLE.search(joined):
        return None
    limit = rule.typed_by.max_length or len(joined)
    keeps_empty_text = rule.field.blank and not rule.field.null
    if (keeps_empty_text or all(texts)) and (limit >= len(joined) or max(map(len, texts)) <= limit):
        return Usual(texts, ())
    shortest = 0 if keeps_empty_text else 1
    return Usual(texts, [position for position, text in enumerate(texts) if not shortest <= len(text) <= limit])
