"""Converts a column of text at a time, which is several times quicker than a value at a time."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from batchadmin.errors import BadValue
from batchadmin.items.values import UNSTORABLE, DecimalRule, JsonRule, Spelling, TextRule, ValueRule


def convert_column(rule: ValueRule, cells: Sequence[str], spelling: Spelling) -> tuple[list[Any], dict[int, BadValue]]:
    """The same values as `rule.from_text` gives for each cell, and the errors by position."""
    if not rule.validators and not rule.choices:
        if isinstance(rule, TextRule) and (texts := _plain_texts(rule, cells)):
            return texts, {}
        if isinstance(rule, DecimalRule) and _are_plain_decimals(rule, cells, spelling):
            return list(map(Decimal, cells)), {}

    def convert(cell: str) -> Any:
        try:
            return rule.from_text(cell, spelling)
        except BadValue as error:
            return error.with_traceback(None)

    if isinstance(rule, JsonRule):  # mutable, so equal cells must not share a value
        distinct = values = [convert(cell) for cell in cells]
    else:
        known = {cell: convert(cell) for cell in set(cells)}
        distinct, values = list(known.values()), list(map(known.__getitem__, cells))
    if not any(isinstance(value, BadValue) for value in distinct):
        return values, {}
    return values, {position: value for position, value in enumerate(values) if isinstance(value, BadValue)}


def _plain_texts(rule: TextRule, cells: Sequence[str]) -> list[str] | None:
    texts = list(map(str.strip, cells))
    limit = rule.typed_by.max_length
    joined = "".join(texts)
    if ("\0" in joined if joined.isascii() else UNSTORABLE.search(joined)) or (limit and max(map(len, texts)) > limit):
        return None
    return texts if (rule.field.blank and not rule.field.null) or all(texts) else None


def _are_plain_decimals(rule: DecimalRule, cells: Sequence[str], spelling: Spelling) -> bool:
    places = rule.typed_by.decimal_places
    whole = rule.typed_by.max_digits - places
    if spelling.decimal_mark != "." or not places or not whole:
        return False
    joined = "|".join(cells) + "|"
    pattern = rf"(?:-?[0-9]{{1,{whole}}}\.[0-9]{{{places}}}\|)*+"
    return joined.count("|") == len(cells) and bool(re.fullmatch(pattern, joined))
