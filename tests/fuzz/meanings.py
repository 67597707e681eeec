"""Checks that an accepted value is the one that its cell gave.

None of this uses the product's parsers. It need not decide whether a cell is valid, so it can be simple: it picks the
digits out of the cell and does exact arithmetic with them.
"""

import base64
import calendar
import json
import re
from datetime import UTC, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction

from django.db import models
from django.utils.timezone import get_default_timezone

_CLOCK = re.compile(r"(\d+):(\d+)(?::([\d.]+))? ?([ap]m)? ?(z|[-+][\d:]+)?$", re.IGNORECASE)
_SECONDS = {"W": 604_800, "D": 86_400, "H": 3600, "M": 60, "S": 1}


def assert_same_meaning(field, cell, value, input_format):
    text = cell.strip()
    if isinstance(field, models.CharField | models.TextField):
        assert (value or "") == (cell if input_format.keeps_padding else text)
    elif not text:
        assert value is None
    elif field.choices and text.casefold() == dict(field.choices)[value].casefold():
        return
    elif isinstance(field, models.DecimalField | models.IntegerField):
        assert value in _numbers(text, input_format), (text, value)
    elif isinstance(field, models.FloatField):
        assert value in map(float, _numbers(text, input_format)), (text, value)
    elif isinstance(field, models.DateTimeField):
        day, clock, zone = _split_moment(text)
        local = value.astimezone(zone or get_default_timezone())
        assert local.time() == clock, (text, value)
        _assert_same_day(day, local.date(), input_format)
    elif isinstance(field, models.DateField):
        day, clock, _ = _split_moment(text)
        assert clock == time(), (text, value)
        _assert_same_day(day, value, input_format)
    elif isinstance(field, models.TimeField):
        assert _split_moment(text) == ("", value, None), (text, value)
    elif isinstance(field, models.DurationField):
        assert Fraction(value // timedelta(microseconds=1), 10**6) == _seconds(text), (text, value)
    elif isinstance(field, models.BooleanField):
        assert value is (text.lower() in ("true", "t", "yes", "y", "on", "1"))
    elif isinstance(field, models.UUIDField):
        assert value.hex == re.sub("urn:|uuid:|[-{}]", "", text).lower(), (text, value)
    elif isinstance(field, models.BinaryField):
        _assert_same_bytes(text, value, input_format)
    elif isinstance(field, models.JSONField):
        assert value == json.loads(text), (text, value)


def _numbers(text, input_format):
    """The number under each decimal mark that the file may have."""
    power = 0
    if found := re.search(r"(?<=\d)[eE]([-+]?\d+)", text):
        power = int(found[1])
        text = text.replace(found[0], "")
    text = text.replace("Fr.", "")
    sign = -1 if re.search("[-(\u2212]", text) else 1
    digits = int(re.sub(r"\D", "", text))
    for mark in input_format.decimal_mark or ".,":
        places = len(re.sub(r"\D", "", text.partition(mark)[2]))
        yield sign * digits * Fraction(10) ** (power - places)


def _split_moment(text):
    found = _CLOCK.search(text)
    if not found:
        return text, time(), None
    hour, minute, second, half, offset = found.groups()
    hour = int(hour)
    if half:
        hour = hour % 12 + (12 if half.lower() == "pm" else 0)
    microseconds = Fraction(second or 0) * 10**6
    assert microseconds.denominator == 1, text
    clock = time(hour, int(minute), *divmod(int(microseconds), 10**6))
    return text[: found.start()], clock, offset and _zone(offset)


def _zone(offset):
    if offset in "zZ":
        return UTC
    minutes = int(offset[3:].lstrip(":") or 0)
    assert minutes < 60, offset
    length = timedelta(hours=int(offset[1:3]), minutes=minutes)
    return timezone(-length if offset[0] == "-" else length)


def _assert_same_day(text, day, input_format):
    runs = re.findall(r"\d+", text)
    numbers = tuple(map(int, runs))
    year = day.year if len(runs[-1]) != 2 else day.year - 2000
    if len(runs) == 1:
        assert day == datetime.strptime(runs[0], "%Y%m%d").date(), (text, day)
    elif len(runs) == 2:
        assert calendar.month_abbr[day.month].lower() in text.lower(), (text, day)
        assert numbers == (day.day, year), (text, day)
    elif len(runs[0]) == 4:
        assert numbers == (day.year, day.month, day.day), (text, day)
    else:
        orders = {"dmy": (day.day, day.month, year), "mdy": (day.month, day.day, year)}
        if input_format.date_order:
            assert numbers == orders[input_format.date_order], (text, day)
        else:
            assert numbers in orders.values(), (text, day)
            assert day.day > 12 or day.day == day.month, (text, day)


def _seconds(text):
    text = text.replace(",", ".")
    if "P" in text:
        parts = re.findall(r"([\d.]+)([WDHMS])", text)
        total = sum(Fraction(Decimal(number)) * _SECONDS[unit] for number, unit in parts)
        return -total if text.startswith("-") else total
    days, clock = re.fullmatch(r"(?:(-?\d+) (?:days?\.? ?)?)?(.*)", text).groups()
    total = 0
    for part in clock.lstrip("-+").split(":"):
        total = total * 60 + Fraction(Decimal(part or 0))
    return int(days or 0) * _SECONDS["D"] + (-total if clock.startswith("-") else total)


def _assert_same_bytes(text, value, input_format):
    if input_format.has_hex_bytes:
        assert value.hex() == "".join(text.lower().split()), (text, value)
    else:
        written = base64.b64encode(value).decode().rstrip("=")
        assert written[:-1] == text.rstrip("=")[:-1], (text, value)  # the last character has bits to spare
