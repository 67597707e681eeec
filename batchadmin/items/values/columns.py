"""Converts a column of text at a time, which is several times quicker than a value at a time.

That is why this file uses `map`, `join` and regular expressions where a loop would read better: they run in C.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from decimal import Decimal
from itertools import compress
from operator import not_
from typing import Any

from batchadmin.errors import BadValue
from batchadmin.items.values.raw_rows import RawColumn
from batchadmin.items.values.rules import UNSTORABLE, DecimalRule, InputFormat, TextRule, ValueRule

Converted = tuple[Sequence[Any], dict[int, BadValue]]  # where there is an error, the value means nothing

_MATCHES_NOTHING = "(?!)"


class Decimals(Sequence[Decimal]):
    """Amounts whose text is already exact. Both databases take that, so most are never made into numbers."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = texts

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, index: Any) -> Any:
        return Decimal(self.texts[index])

    def __iter__(self) -> Iterator[Decimal]:
        return map(Decimal, self.texts)


def picked(values: Sequence[Any], positions: Sequence[int]) -> Sequence[Any]:
    if isinstance(values, RawColumn):
        return RawColumn(values.rows.only(positions), values.name)
    if isinstance(values, Decimals):
        return Decimals(picked(values.texts, positions))
    return list(map(values.__getitem__, positions))


def convert_column(rule: ValueRule, cells: Sequence[str], input_format: InputFormat) -> Converted:
    """The same values as `rule.from_text` gives for each cell, and the errors by position."""
    if rule.checks_only_the_type:
        if isinstance(rule, TextRule):
            texts = list(cells if input_format.keeps_padding else map(str.strip, cells))
            if _fit_as_they_are(rule, texts):
                return texts, {}
        if isinstance(rule, DecimalRule) and input_format.decimal_mark == ".":
            return _decimals(rule, cells, lambda position: rule.from_text(cells[position], input_format))
    return _each_once(lambda cell: rule.from_text(cell, input_format), cells, may_share=rule.gives_immutable_values)


def check_column(rule: ValueRule, values: Sequence[Any]) -> Converted:
    """The same for `rule.from_value`."""
    kinds = set(map(type, values))
    if rule.checks_only_the_type:
        if isinstance(rule, TextRule) and kinds == {str} and _fit_as_they_are(rule, values):
            return values, {}
        if isinstance(rule, DecimalRule) and kinds == {Decimal}:
            return _decimals(rule, list(map(str, values)), lambda position: rule.from_value(values[position]))
    # Of these kinds, equal values are alike in every way.
    may_share = kinds <= {str, date, type(None)} and rule.gives_immutable_values
    return _each_once(rule.from_value, values, may_share=may_share)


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
        distinct = values = list(map(attempt, given))
    if not any(isinstance(value, BadValue) for value in distinct):
        return values, {}
    return values, {position: value for position, value in enumerate(values) if isinstance(value, BadValue)}


def _fit_as_they_are(rule: TextRule, texts: Sequence[str]) -> bool:
    joined = "".join(texts)
    if joined.isascii():  # then only a NUL can be unstorable, and `in` is quicker than the pattern
        if "\0" in joined:
            return False
    elif UNSTORABLE.search(joined):
        return False
    limit = rule.typed_by.max_length
    if limit and max(map(len, texts)) > limit:
        return False
    return (rule.field.blank and not rule.field.null) or all(texts)


def exact_decimal_pattern(rule: DecimalRule) -> str:
    """Matches an amount that is written exactly as it will be stored."""
    if rule.typed_by.max_digits is None:
        return _MATCHES_NOTHING
    places = rule.typed_by.decimal_places
    whole = rule.typed_by.max_digits - places
    if not places or not whole:
        return _MATCHES_NOTHING
    return rf"-?[0-9]{{1,{whole}}}\.[0-9]{{{places}}}"


def _decimals(rule: DecimalRule, texts: Sequence[str], convert_at: Callable[[int], Any]) -> Converted:
    """Only those that are not written exactly as they will be stored need `convert_at`."""
    exact = exact_decimal_pattern(rule)
    # One match usually clears the whole column. The count rules out a "|" inside a cell.
    joined = "|".join(texts) + "|"
    if joined.count("|") == len(texts) and re.fullmatch(rf"(?:{exact}\|)*", joined):
        return Decimals(texts), {}
    are_inexact = map(not_, map(re.compile(exact).fullmatch, texts))
    others = list(compress(range(len(texts)), are_inexact))
    converted, bad = _each_once(convert_at, others, may_share=False)
    errors = {others[at]: error for at, error in bad.items()}
    exact_texts = list(texts)
    for position, value in zip(others, converted, strict=True):
        exact_texts[position] = "0" if position in errors or value is None else format(value, "f")
    if None not in converted:
        return Decimals(exact_texts), errors
    empty = {position for position, value in zip(others, converted, strict=True) if value is None}
    return [None if position in empty else Decimal(text) for position, text in enumerate(exact_texts)], errors
