"""Gives an amount the sign that a file writes as a marker, or by the choice of one of two columns."""

from collections.abc import Iterable, Mapping
from decimal import MAX_PREC, Context

from batchadmin.items.files.layout import Layout
from batchadmin.items.files.option_fields import BLANK
from batchadmin.items.values.numbers import currencies_of, currency_sign_of, number_readings, parse_number
from batchadmin.text import quoted

_WITHOUT_ROUNDING = Context(prec=MAX_PREC)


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
    """The sum or difference of two columns. It keeps their currency sign, which is checked like any other."""
    first = cell.strip()
    second = second_cell.strip()
    if is_zero_or_empty(second):
        return first or second
    if is_zero_or_empty(first) and operator == "+":
        return second
    if is_zero_or_empty(first) and not is_negative(second):
        return f"-{second.removeprefix('+')}"
    sign = _shared_currency_sign(first, second)
    if sign is None:
        raise ValueError(f"and {_shown(second, layout, position)} are in different currencies")
    if layout.decimal_mark is None:  # the survey has yet to find it, and looks at both cells as they are
        return _with_currency_sign(first or second, sign)
    try:
        one = parse_number(first or "0", layout.decimal_mark)
        other = parse_number(second, layout.decimal_mark)
    except ValueError as error:
        shown = _shown(second, layout, position)
        raise ValueError(f"{operator} {shown} cannot be worked out, because one of them {error}") from None
    if operator == "+":
        result = _WITHOUT_ROUNDING.add(one, other)
    else:
        result = _WITHOUT_ROUNDING.subtract(one, other)
    return _with_currency_sign(layout.number_text(result, position), sign)


def _shown(second: str, layout: Layout, position: int) -> str:
    return "the other value" if position in layout.hidden else quoted(second)


def _shared_currency_sign(first: str, second: str) -> str | None:
    """Of two signs that agree, such as $ and USD, this returns the more exact one. None if they disagree."""
    with_a_sign = [amount for amount in (first, second) if currencies_of(amount)]
    if not with_a_sign:
        return ""
    if len(with_a_sign) == 2 and currencies_of(first).isdisjoint(currencies_of(second)):
        return None
    return currency_sign_of(min(with_a_sign, key=lambda amount: len(currencies_of(amount))))


def _with_currency_sign(amount: str, sign: str) -> str:
    """The amount with that sign, in place of any that it has."""
    if not sign:
        return amount
    own_sign = currency_sign_of(amount)
    if own_sign:
        return amount.replace(own_sign, sign)
    return f"{amount} {sign}"
