"""Turns a value into a cell that holds it exactly. A value that no cell can hold raises ValueError with the cause."""

from base64 import b64encode
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple

from django.utils import timezone

from batchadmin import plain_json
from batchadmin.items.files.formats.xlsx_limits import MAX_CELL_LENGTH, MAX_DIGITS
from batchadmin.items.files.formats.xlsx_number_formats import GENERAL
from batchadmin.items.files.formats.xlsx_numbers import significant_digits
from batchadmin.items.values.dates import as_instant

TEXT = "inlineStr"
NUMBER = "n"
BOOLEAN = "b"

_MAX_PLACES = 30  # that a number format can show
_DAY_ZERO = datetime(1899, 12, 30)
_FIRST_DAY = date(1900, 3, 1)  # Excel takes 1900 for a leap year, so spreadsheets disagree about earlier days
_LONGEST_DURATION = datetime.max - _DAY_ZERO


class WrittenCell(NamedTuple):
    data_type: str
    content: str
    number_format: str
    width: int  # in characters, as it is shown


def cell_for(value: Any) -> WrittenCell | None:
    """None for an empty cell."""
    if isinstance(value, Enum):
        value = value.value
    if value is None:
        return None
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, bool):
        return WrittenCell(BOOLEAN, str(int(value)), GENERAL, len("FALSE"))
    if isinstance(value, int | float | Decimal):
        return _number(value)
    if isinstance(value, datetime):
        return _moment(value)
    if isinstance(value, date):
        return _days(_since_day_zero(datetime.combine(value, time())), "yyyy-mm-dd")
    if isinstance(value, time):
        return _time_of_day(value)
    if isinstance(value, timedelta):
        return _duration(value)
    if isinstance(value, dict | list):
        return _text(plain_json.dumps(value))
    if isinstance(value, bytes | memoryview):
        return _text(b64encode(value).decode())  # as a reader expects it
    return _text(plain_json.exact_text(value))


def _text(text: str) -> WrittenCell | None:
    try:
        length = len(text.encode("utf-16-le")) // 2  # as a spreadsheet counts
    except UnicodeEncodeError:
        raise ValueError("it has half of a character") from None
    if length > MAX_CELL_LENGTH:
        raise ValueError(f"it has {length:,} characters, and a cell holds {MAX_CELL_LENGTH:,}")
    return WrittenCell(TEXT, text, "@", len(text)) if text else None


def _number(value: int | float | Decimal) -> WrittenCell:
    number = Decimal(str(value) if isinstance(value, float) else value)
    if not number.is_finite():
        raise ValueError(f"a cell cannot hold {number}")
    if number.copy_abs() >= 10**MAX_DIGITS or significant_digits(number) > MAX_DIGITS:
        raise ValueError(f"it has more than {MAX_DIGITS} digits, which is all that a spreadsheet keeps")
    if number and significant_digits(number) - number.adjusted() - 1 > _MAX_PLACES:
        raise ValueError(f"it has more than {_MAX_PLACES} decimal places, which is all that a spreadsheet shows")
    places = min(max(-int(number.as_tuple().exponent), 0), _MAX_PLACES)
    if isinstance(value, float):
        number_format = GENERAL
    elif places:
        number_format = "#,##0." + "0" * places
    else:
        number_format = "0"  # it may be an id, which General would show as 1.23E+11
    return WrittenCell(NUMBER, f"{number:.{places}f}", number_format, len(f"{number:,.{places}f}"))


def _moment(moment: datetime) -> WrittenCell:
    """A cell has no time zone, so it holds the local time, which is also what a reader takes it for."""
    try:
        if timezone.is_aware(moment):
            moment = timezone.make_naive(moment, timezone.get_default_timezone())
        as_instant(moment)
    except OverflowError:
        raise ValueError("it is outside the years 1900 to 9999") from None
    except ValueError:
        raise ValueError("a clock change makes its local time ambiguous, and a cell has no UTC offset") from None
    return _days(_since_day_zero(moment), "yyyy-mm-dd hh:mm:ss")


def _since_day_zero(moment: datetime) -> timedelta:
    if moment.date() < _FIRST_DAY:
        raise ValueError("it is before 1 March 1900, where a spreadsheet's dates begin")
    return moment - _DAY_ZERO


def _time_of_day(clock: time) -> WrittenCell:
    if clock.tzinfo:
        raise ValueError("it has a time zone, and a cell has none")
    return _days(datetime.combine(_DAY_ZERO, clock) - _DAY_ZERO, "hh:mm:ss")


def _duration(span: timedelta) -> WrittenCell:
    if not timedelta() <= span <= _LONGEST_DURATION:
        raise ValueError(f"a spreadsheet shows only durations from 0 to {_LONGEST_DURATION.days:,} days")
    cell = _days(span, "[h]:mm:ss")
    return cell._replace(width=cell.width + len(str(span.days)))


def _days(span: timedelta, number_format: str) -> WrittenCell:
    """Dates, times and durations are all numbers of days."""
    if span.microseconds % 1000:
        raise ValueError("it has microseconds, and a spreadsheet keeps only milliseconds")
    if span.microseconds:
        number_format += ".000"
    return WrittenCell(NUMBER, str(span / timedelta(days=1)).removesuffix(".0"), number_format, len(number_format))
