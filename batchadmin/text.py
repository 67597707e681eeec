"""Values and outside text on their way into messages and tables."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any

from django.utils import timezone

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PUNCTUATION_AS_LETTERS = str.maketrans("-_./:=,@+#", "QZXJKVWYGH")
_FORMULA_STARTS = r"=+\-@\t\r"
_FORMULA = re.compile(rf"'*+(?!-\d+\Z)[{_FORMULA_STARTS}]")  # with any apostrophes before it
_POSSIBLE_FORMULA = re.compile(rf"\0['{_FORMULA_STARTS}]")
_PARTICULARS = re.compile(r"'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\"|\d+")

MAX_ID = 2**63 - 1  # the database refuses to compare an id column with a larger number
_MOST_DIGITS = 18  # a longer number may be above MAX_ID


def quoted(value: Any, limit: int = 60) -> str:
    """A short form of a value that is safe to print."""
    if value is None:
        return "no value"
    text = str(value)
    return repr(text if len(text) <= limit else text[:limit] + "...")


def cause_in(reason: str) -> str:
    """A reject's reason without its values and numbers, so that it is the same for each record with that fault."""
    return _PARTICULARS.sub("", reason)


def text_of(value: Any, limit: int, convert: Callable[[Any], str] = str) -> str:
    """Storable text of any error or item, even one whose own method for that fails."""
    try:
        return storable(convert(value)[:limit])
    except Exception:
        return "(it could not be shown)"


def storable(text: str) -> str:
    """Escapes what a database would refuse: NUL and lone surrogates."""
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """Escapes what a terminal would obey."""
    return _CONTROL_CHARACTERS.sub(lambda found: f"\\x{ord(found[0]):02x}", storable(text))


def spreadsheet_text(text: str) -> str:
    """A spreadsheet would run text that starts like a formula, so that gets a leading apostrophe.

    Text that looks as if it had been escaped gets one more, which is what makes the escape reversible.
    """
    return f"'{text}" if _FORMULA.match(text) else text


def may_have_formula(texts: Sequence[str]) -> bool:
    """False if `spreadsheet_text` would change none of them. It is one search for a whole column."""
    return _POSSIBLE_FORMULA.search("\0" + "\0".join(texts)) is not None


def from_spreadsheet_text(text: str) -> str:
    """The inverse of `spreadsheet_text`. Give it the cell as the file has it, before any padding is stripped."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def searchable(text: str) -> str:
    """A trigram index ignores punctuation, which would make day-1-23 look like day-23-1. Capitals stand in for it."""
    return text.lower().translate(_PUNCTUATION_AS_LETTERS)


def as_id(text: str) -> int | None:
    """None if no row could have it as its id."""
    return int(text) if text.isdecimal() and len(text) <= _MOST_DIGITS else None


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def local_time(moment: datetime) -> str:
    """With the name of its zone, since the reader may be in another."""
    if timezone.is_naive(moment):
        moment = timezone.make_aware(moment, timezone.get_default_timezone())
    return f"{timezone.localtime(moment):%Y-%m-%d %H:%M:%S %Z}"


def duration(length: timedelta) -> str:
    seconds = length.total_seconds()
    if seconds < 0.1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days = 0
    if hours >= 48:
        days, hours = divmod(hours, 24)
    parts = [(days, "days"), (hours, "h"), (minutes, "min"), (seconds, "s")]
    first = next(at for at, (amount, _) in enumerate(parts) if amount)
    return " ".join(f"{amount} {unit}" for amount, unit in parts[first : first + 2] if amount)
