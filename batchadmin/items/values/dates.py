"""Dates and times as people write them. A value that cannot be read exactly raises ValueError."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import lru_cache

from django.conf import settings
from django.utils import timezone

DATE_ORDERS = ("dmy", "mdy")

_MONTH_NAMES = "january february march april may june july august september october november december"
_FULL_MONTHS = {name: number for number, name in enumerate(_MONTH_NAMES.split(), 1)}
_SHORT_MONTHS = {name[:3]: number for name, number in _FULL_MONTHS.items()}
MONTHS = {**_FULL_MONTHS, **_SHORT_MONTHS, "sept": 9}

_REMEMBERED = 4096  # a file repeats few dates, many times
_FLAGS = re.ASCII | re.IGNORECASE
_NTH = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_ONE_READING = [
    re.compile(r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)", _FLAGS),
    re.compile(r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)", _FLAGS),
    re.compile(rf"{_NTH}[-/. ]{{0,2}}(?P<month>[a-z]+)[-/., ]{{0,2}}(?P<year>\d{{4}})", _FLAGS),
    re.compile(rf"(?P<month>[a-z]+)[-/. ]{{1,2}}{_NTH}[-/., ]{{1,2}}(?P<year>\d{{4}})", _FLAGS),
]
_DAY_OR_MONTH_FIRST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})", _FLAGS)
_SHORT_YEAR = re.compile(r"(?P<rest>\d\d?[-/. ](?:(?P<number>\d\d?)|[a-z]+)[-/. ])(?P<year>\d\d)", _FLAGS)
_CLOCK = re.compile(
    r"(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:\.\d{1,6})?)?)(?:(?<=\.\d{6})0+)?"
    r" ?(?P<half>[ap]m)? ?(?P<zone>Z|[-+]\d\d(?::?[0-5]\d)?)?",
    _FLAGS,
)
_BEFORE_CLOCK = re.compile(r"[T ](?=\d\d?:)")
_CLOCK_IN_A_COLUMN = re.compile(rf"{_BEFORE_CLOCK.pattern}[^\0]*")


@lru_cache(maxsize=_REMEMBERED)
def date_readings(text: str) -> dict[str, date]:
    """The day under each date order that makes `text` a date. A time after it is not looked at."""
    return _day_readings(_split(text)[0])


@lru_cache(maxsize=_REMEMBERED)
def _day_readings(text: str) -> dict[str, date]:
    candidates: dict[str, tuple[str, str, str]] = {}
    if found := _DAY_OR_MONTH_FIRST.fullmatch(text):
        first, _, second, year = found.groups()
        candidates = {"dmy": (year, second, first), "mdy": (year, first, second)}
    else:
        for pattern in _ONE_READING:
            if found := pattern.fullmatch(text):
                candidates = dict.fromkeys(DATE_ORDERS, (found["year"], found["month"], found["day"]))
                break
    readings = {}
    for order, (year, month, day) in candidates.items():
        with suppress(ValueError):
            readings[order] = date(int(year), MONTHS.get(month.lower()) or int(month), int(day))
    return readings


@lru_cache(maxsize=_REMEMBERED)
def may_begin_with_its_year(text: str) -> bool:
    found = _SHORT_YEAR.fullmatch(_split(text)[0])
    return bool(found and found["number"])


def _with_century(day: str, latest_year: int | None) -> str:
    """Writes a two-digit year in full.

    Up to `latest_year` it means this century, since the other reading is about a century ago. A later one is refused.
    """
    found = _SHORT_YEAR.fullmatch(day)
    if not found:
        return day
    if latest_year is None or 2000 + int(found["year"]) > latest_year:
        raise ValueError("has a two-digit year that could be in either century")
    return f"{found['rest']}20{found['year']}"


def _split(text: str) -> tuple[str, str]:
    day, *clock = _BEFORE_CLOCK.split(text, maxsplit=1)
    return day.rstrip(", "), "".join(clock)


def without_clocks(texts: Sequence[str]) -> Sequence[str]:
    """The texts without their times of day. Many then become equal, and need be looked at only once."""
    joined = "\0".join(texts)
    if ":" not in joined or joined.count("\0") >= len(texts):
        return texts
    return _CLOCK_IN_A_COLUMN.sub("", joined).split("\0")


def parse_time(text: str) -> time:
    found = _CLOCK.fullmatch(text)
    if found and not (found["half"] and int(found["hour"]) > 12):
        hour = int(found["hour"])
        if found["half"]:
            hour %= 12
            if found["half"].lower() == "pm":
                hour += 12
        with suppress(ValueError):
            return time.fromisoformat(f"{hour:02}{found['rest']}{(found['zone'] or '').upper()}")
    raise ValueError("is not a time of day that can be stored exactly")


def parse_datetime(text: str, order: str | None, latest_year: int | None) -> datetime:
    day, clock = _split(text)
    readings = _day_readings(_with_century(day, latest_year))
    if not readings:
        raise ValueError("is not a date")
    if order is None and len(set(readings.values())) > 1:
        raise ValueError("could have its day or its month first")
    if order is not None and order not in readings:
        raise ValueError(f"is not a date when the date order is {order}")
    found = readings[order] if order else next(iter(readings.values()))
    return datetime.combine(found, parse_time(clock) if clock else time())


@lru_cache(maxsize=_REMEMBERED)
def parse_date(text: str, order: str | None, latest_year: int | None) -> date:
    moment = parse_datetime(text, order, latest_year)
    if moment.time() != time():
        raise ValueError("has a time of day, which a date would lose")
    return moment.date()


def as_instant(moment: datetime) -> datetime:
    """The moment in UTC. One without a zone is taken in the site's TIME_ZONE."""
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=timezone.get_default_timezone())
        if moment.replace(fold=0).utcoffset() != moment.replace(fold=1).utcoffset():
            raise ValueError(f"falls in a clock change in {settings.TIME_ZONE}, so it needs a UTC offset")
    return moment.astimezone(UTC)
