"""The form fields of the file options, and the small notations that they use."""

import codecs
import io
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

from django import forms
from django.forms.utils import pretty_name

from batchadmin.text import quoted

NONE = "none"  # as an option's value, says that the file has no such thing
BLANK = "blank"  # stands for no marker, in `signs`

# Offsets need codecs that add no byte-order mark of their own. Windows writes little-endian.
_WITHOUT_BOM = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}
_LINE_RANGE = re.compile(r"([0-9]{1,12})(?:-([0-9]{1,12}))?")
_MAX_LISTED_LINES = 100_000
_MAX_IMPLIED_DECIMALS = 20


class EncodingField(forms.CharField):
    def to_python(self, value: Any) -> str:
        try:
            # Python also has codecs that cannot read a file, such as idna.
            io.TextIOWrapper(io.BytesIO("a\n".encode(value)), value, errors="surrogateescape").read()
        except (LookupError, ValueError):
            raise forms.ValidationError("Enter a text encoding, such as utf-8, cp1252 or utf-16.") from None
        name = codecs.lookup(value).name
        return _WITHOUT_BOM.get(name, name)


class OneOfField(forms.ChoiceField):
    def __init__(self, choices: Mapping[str, str], label: str, help_text: str) -> None:
        super().__init__(
            choices=list(choices.items()),
            required=False,
            label=label,
            help_text=help_text,
            error_messages={"invalid_choice": f"Enter {' or '.join(map(repr, choices))}."},
        )
        self.labels = choices

    def to_python(self, value: Any) -> str:
        return str(value).strip().lower()


class CharacterField(forms.CharField):
    """One punctuation character, or a word that stands for what cannot be typed."""

    def __init__(self, words: tuple[str, ...], label: str, help_text: str) -> None:
        super().__init__(required=False, strip=False, label=label, help_text=help_text)
        self.words = words

    def to_python(self, value: Any) -> str:
        text = "tab" if value in ("\t", "\\t") else str(value).strip(" ").lower()
        is_a_character = len(text) == 1 and not text.isalnum() and text not in "\r\n\0"
        if not is_a_character and text not in self.words:
            raise forms.ValidationError(f"Enter one punctuation character, or {' or '.join(self.words)}.")
        return text


def character_of(text: str) -> str:
    return {"tab": "\t", NONE: ""}.get(text, text)


def text_field(parse: Callable[[str], Any], label: str, help_text: str) -> forms.CharField:
    """An optional text, which `parse` must accept."""
    return forms.CharField(required=False, validators=[parse], label=label, help_text=help_text)


def _pairs(text: str | None, notation: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for part in (text or "").split(";"):
        if not part.strip():
            continue
        name, equals, value = part.partition("=")
        if not equals or name.strip() in pairs:
            raise forms.ValidationError(f"Enter {notation}, with ';' between them.")
        pairs[name.strip()] = value.strip()
    return pairs


def parse_columns(text: str | None) -> dict[str, str]:
    """`amount=Line Value;paid_on=` names the header of amount, and says that paid_on has none."""
    return _pairs(text, "FIELD=HEADER once for each field")


class ColumnsField(forms.CharField):
    def validate(self, value: str) -> None:
        super().validate(value)
        parse_columns(value)


def columns_in_words(text: str) -> str:
    """A value that has a mistake stays as it was typed."""
    try:
        pairs = parse_columns(text)
    except forms.ValidationError:
        return text
    return ", ".join(
        f"{pretty_name(name.replace('.', ' '))} from {_column_in_words(column)}" for name, column in pairs.items()
    )


def _column_in_words(column: str) -> str:
    if not column:
        return "no column"
    if re.fullmatch(r"#[0-9]+", column):
        return f"column {column.removeprefix('#')}"
    return quoted(column)


def merged_columns(earlier: str, later: str) -> str:
    """Both values of `columns` as one. A mistake in either stays, for the option's field to refuse."""
    try:
        pairs = parse_columns(earlier) | parse_columns(later)
    except forms.ValidationError:
        return f"{earlier};{later}"
    return ";".join(f"{name}={column}" for name, column in pairs.items())


def parse_signs(text: str | None) -> dict[str, str]:
    """`Dr=-;Cr=+` gives each marker its sign. The result has the markers in lower case."""
    if not text or text.lower() == NONE:
        return {}
    notation = "MARKER=- or MARKER=+ once for each marker"
    given = _pairs(text, notation)
    signs = {"" if marker.lower() == BLANK else marker.casefold(): sign for marker, sign in given.items()}
    if not signs or len(signs) != len(given) or not set(signs.values()) <= {"+", "-"}:
        raise forms.ValidationError(f"Enter {notation}, such as Dr=-;Cr=+, or {NONE}.")
    return signs


def _by_field(text: str | None) -> dict[str, str]:
    """A value without a field's name has the name ""."""
    if text and "=" not in text:
        return {"": text}
    return _pairs(text, "FIELD=NUMBER once for each field")


def parse_sums(text: str | None) -> dict[str, Decimal]:
    sums = _by_field(text)
    if not all(re.fullmatch(r"-?[0-9]{1,60}(\.[0-9]{1,30})?", value) for value in sums.values()):
        raise forms.ValidationError("Enter a number such as -1234.50, or FIELD=NUMBER with ';' between several.")
    return {name: Decimal(value) for name, value in sums.items()}


def parse_places(text: str | None) -> dict[str, int]:
    places = {} if text == NONE else _by_field(text)
    if not set(places.values()) <= set(map(str, range(_MAX_IMPLIED_DECIMALS + 1))):
        raise forms.ValidationError("Enter a number of places, such as 2, or FIELD=PLACES with ';' between several.")
    return {name: int(value) for name, value in places.items()}


def parse_lines(text: str | None) -> set[int]:
    lines: set[int] = set()
    for part in (text or "").replace(",", " ").split():
        found = _LINE_RANGE.fullmatch(part)
        numbers = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
        if not numbers or len(lines) + len(numbers) > _MAX_LISTED_LINES:
            raise forms.ValidationError(f"Enter up to {_MAX_LISTED_LINES:,} line numbers, such as 4,7,20-22.")
        lines.update(numbers)
    return lines


def lines_text(lines: Iterable[int]) -> str:
    return ",".join(map(str, sorted(lines)))


def check_date_format(text: str) -> None:
    sample = datetime(2003, 11, 25)
    another_year = datetime(2014, 11, 25)  # which has the same weekdays
    try:
        written = sample.strftime(text)
        has_a_year = written != another_year.strftime(text)  # without one, strptime is deprecated
        is_a_whole_date = has_a_year and datetime.strptime(written, text).date() == sample.date()
    except (ValueError, re.error):
        is_a_whole_date = False
    if not is_a_whole_date:
        raise forms.ValidationError("Enter a format with a day, a month and a year, such as %d%m%Y.")
