"""Gives an amount the sign that a file writes as a marker, or by the choice of one of two columns."""

from collections.abc import Iterable, Mapping

from batchadmin.items.files.layout import Layout
from batchadmin.items.files.option_fields import BLANK
from batchadmin.items.values.numbers import number_readings
from batchadmin.text import quoted


def is_negative(text: str) -> bool:
    if text[:1].isdigit() and text[-1:].isdigit():  # the usual case, which need not be parsed
        return False
    return any(value < 0 for value in number_readings(text).values())


def is_zero_or_empty(text: str) -> bool:
    return not text.strip("0., ")


def split_marker(text: str, markers: Iterable[str]) -> tuple[str, str]:
    """The amount, and the marker that stands before or after it. `markers` are in lower case."""
    for marker in markers:
        size = len(marker)
        for amount, beside in ((text[:-size], text[-size:]), (text[size:], text[:size])):
            if beside.casefold() == marker and number_readings(amount.strip()):
                return amount.strip(), beside
    return text, ""


class Markers:
    def __init__(self, signs: Mapping[str, str]) -> None:
        self._signs = signs
        self._written = [marker for marker in signs if marker]

    def signed_by_its_own(self, cell: str) -> str:
        return self.signed(*split_marker(cell.strip(), self._written))

    def signed(self, cell: str, marker_cell: str) -> str:
        amount = cell.strip()
        marker = marker_cell.strip()
        if is_zero_or_empty(amount):
            return amount
        sign = self._signs.get(marker.casefold())
        if sign is None and not number_readings(amount):
            return amount  # which its rule will reject in its own words
        if sign is None:
            has = f"the marker {quoted(marker)}" if marker else "no marker"
            raise ValueError(f"has {has}, and the option signs has no sign for {quoted(marker or BLANK)}")
        if not marker and sign == "+":
            return amount
        if is_negative(amount):
            raise ValueError(f"has a sign of its own, as well as the marker {quoted(marker or BLANK)}")
        return amount if sign == "+" else f"-{amount.removeprefix('+')}"


def combined(layout: Layout, operator: str, position: int, cell: str, second_cell: str) -> str:
    """The sum or difference of two columns. Where it can, it keeps a cell's own text, with its currency sign."""
    first = cell.strip()
    second = second_cell.strip()
    if is_zero_or_empty(second):
        return first or second
    if is_zero_or_empty(first) and operator == "+":
        return second
    if is_zero_or_empty(first) and not is_negative(second):
        return f"-{second.removeprefix('+')}"
    if layout.decimal_mark is None:  # the survey has yet to find it, and looks at both cells as they are
        return first or second
    one = number_readings(first or "0").get(layout.decimal_mark)
    other = number_readings(second).get(layout.decimal_mark)
    if one is None or other is None:
        raise ValueError(f"{operator} {quoted(second)} cannot be worked out, because both must be numbers")
    return layout.number_text(one + other if operator == "+" else one - other, position)
