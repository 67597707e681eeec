"""Reads the numbers and date-times of a column that are written in the usual ways, without a Python call for each.

A value is usual only if its rule is certain to give the same result. Any other is left to the rule, which alone can
reject one. This file uses `map`, `join` and regular expressions where a loop would read better, since they run in C.
"""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, time, timedelta, tzinfo
from decimal import Decimal
from functools import cache, lru_cache
from itertools import compress
from operator import not_
from typing import Any, NamedTuple

from django.conf import settings
from django.utils import timezone

from batchadmin.db.exact_texts import ExactTexts
from batchadmin.items.values.dates import as_instant, parse_datetime
from batchadmin.items.values.rules import DateTimeRule, DecimalRule, FloatRule, InputFormat, IntegerRule, ValueRule

_END = "\0"  # of a cell, in the text of a whole column
_THOUSANDS_MARKS = {".": ",", ",": "."}
_MOST_DIGITS = 18
_DIGITS_OF_A_FLOAT = 15
_USUAL_MOMENT = re.compile(
    r"(?:([0-9][-0-9/.]{7,9})[T ]((?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]{1,6})?)?)"
    rf"(Z|[-+](?:0[0-9]|1[0-4]):[0-5][0-9]|)|[^{_END}]*){_END}"
)


class Usual(NamedTuple):
    values: Sequence[Any]
    others: Sequence[int]  # the positions of the cells that are not usual, where the values mean nothing


def read_usual(rule: ValueRule, cells: Sequence[str], input_format: InputFormat) -> Usual | None:
    """None if the rule is to read every cell. It does not apply the field's validators."""
    if isinstance(rule, DecimalRule):
        return _decimals(rule, cells, input_format.decimal_mark)
    if isinstance(rule, IntegerRule):
        return _integers(rule, cells, input_format.decimal_mark)
    if isinstance(rule, FloatRule):
        return _floats(cells, input_format.decimal_mark)
    if isinstance(rule, DateTimeRule) and settings.USE_TZ:
        return _moments(cells, input_format)
    return None


def unusual_numbers(cells: Sequence[str], mark: str) -> list[str]:
    """The cells that may not be numbers when they are read with that decimal mark."""
    texts = list(map(str.strip, cells))
    return [cells[position] for position in _unusual(texts, _number_pattern(mark, _MOST_DIGITS, _MOST_DIGITS))]


@cache
def _number_pattern(mark: str | None, digits: int, places: int) -> str:
    """`digits` is the most that may stand before the mark, and `places` the most after it."""
    whole = f"[0-9]{{1,{digits}}}"
    if mark is None:
        return f"-?{whole}"
    if groups := max(digits - 3, 0) // 3:
        whole = f"(?:{whole}|[1-9][0-9]{{0,2}}(?:[{_THOUSANDS_MARKS[mark]}][0-9]{{3}}){{1,{groups}}})"
    return f"-?{whole}(?:[{mark}][0-9]{{1,{places}}})?" if places else f"-?{whole}"


def _joined(texts: Sequence[str]) -> str | None:
    """None if it could not be split into the same cells again."""
    joined = _END.join(texts) + _END
    return joined if joined.count(_END) == len(texts) else None


def _unusual(texts: Sequence[str], pattern: str) -> list[int]:
    joined = _joined(texts)
    if joined and re.fullmatch(f"(?:{pattern}{_END})*+", joined):  # one match usually clears the whole column
        return []
    are_unusual = map(not_, map(re.compile(pattern).fullmatch, texts))
    return list(compress(range(len(texts)), are_unusual))


def plain_numbers(
    cells: Sequence[str], mark: str | None, digits: int = _MOST_DIGITS, places: int = _MOST_DIGITS
) -> Usual | None:
    """Its values are texts without thousands marks, and with decimal points."""
    texts = list(map(str.strip, cells))
    others = _unusual(texts, _number_pattern(mark, digits, places))
    if len(others) == len(texts):
        return None
    if others:
        stand_in = texts[min(set(range(len(texts))).difference(others))]
        for position in others:
            texts[position] = stand_in
    joined = _END.join(texts)
    if mark and (mark == "," or "," in joined):
        texts = joined.replace(_THOUSANDS_MARKS[mark], "").replace(mark, ".").split(_END)
    return Usual(texts, others)


def _decimals(rule: DecimalRule, cells: Sequence[str], mark: str | None) -> Usual | None:
    digits = rule.typed_by.max_digits
    places = rule.typed_by.decimal_places
    if digits is None or digits == places:
        return None
    found = plain_numbers(cells, mark, digits - places, places)
    if found is None:
        return None
    texts = found.values
    lacks_places = rf"{_END}(?<!\.[0-9]{{{places}}}{_END})"
    if places and re.search(lacks_places, _END.join(texts) + _END):
        parts = (text.partition(".") for text in texts)
        texts = [f"{whole}.{fraction.ljust(places, '0')}" for whole, _, fraction in parts]
    return Usual(ExactTexts(texts, Decimal), found.others)


def _integers(rule: IntegerRule, cells: Sequence[str], mark: str | None) -> Usual | None:
    found = plain_numbers(cells, mark, places=0)
    if found is None:
        return None
    values = list(map(int, found.values))
    return Usual(values, found.others) if rule.has_room_for(values) else None


def _floats(cells: Sequence[str], mark: str | None) -> Usual | None:
    found = plain_numbers(cells, mark, _DIGITS_OF_A_FLOAT, _DIGITS_OF_A_FLOAT)
    if found is None:
        return None
    too_long = [position for position, text in enumerate(found.values) if len(text) > _DIGITS_OF_A_FLOAT]
    return Usual(list(map(float, found.values)), sorted({*found.others, *too_long}))


def _moments(cells: Sequence[str], input_format: InputFormat) -> Usual | None:
    joined = _joined(list(map(str.strip, cells)))
    if joined is None:
        return None
    days, clocks, offsets = zip(*_USUAL_MOMENT.findall(joined), strict=True)
    zone = timezone.get_default_timezone()
    known = {
        (day, offset): _day_and_offset(day, offset, zone, input_format.date_order, input_format.latest_year)
        for day, offset in set(zip(days, offsets, strict=True))
    }
    parts = map(known.__getitem__, zip(days, offsets, strict=True))
    texts = [None if each is None else f"{each[0]} {clock}{each[1]}" for each, clock in zip(parts, clocks, strict=True)]
    # A column without a time zone would drop any other offset.
    texts = [text if text is None or text.endswith("+00:00") else str(_instant(text)) for text in texts]
    others = list(compress(range(len(texts)), map(not_, texts)))
    return Usual(ExactTexts(texts, _instant), others) if len(others) < len(texts) else None


def _instant(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone(UTC)


@lru_cache(maxsize=4096)
def _day_and_offset(
    day: str, offset: str, zone: tzinfo, order: str | None, latest_year: int | None
) -> tuple[str, str] | None:
    """Both as ISO text. None unless it is a day without a clock change."""
    try:
        midnight = parse_datetime(f"{day} 00:00{offset}", order, latest_year)
        last_moment = datetime.combine(midnight, time.max, midnight.tzinfo)
        length = as_instant(last_moment) - as_instant(midnight)
    except (ValueError, OverflowError):
        return None
    if length != timedelta(days=1, microseconds=-1):
        return None
    iso_day, _, iso_offset = midnight.replace(tzinfo=midnight.tzinfo or zone).isoformat().partition("T00:00:00")
    return iso_day, iso_offset
