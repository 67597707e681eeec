"""Numbers as people write them. A value that cannot be read exactly raises ValueError with the cause."""

import re
from collections.abc import Iterable
from decimal import Decimal

DECIMAL_MARKS = (".", ",")

_SPACES = " '\u2019\u00a0\u202f"
_CURRENCY_SIGNS = {
    "$": "USD AUD CAD NZD HKD SGD TWD MXN ARS BRL CLP COP",
    "US$": "USD",
    "R$": "BRL",
    "£": "GBP EGP",
    "€": "EUR",
    "¥": "JPY CNY",
    "₹": "INR",
    "₩": "KRW",
    "₺": "TRY",
    "₪": "ILS",
    "₦": "NGN",
    "₴": "UAH",
    "₽": "RUB",
    "kr": "DKK NOK SEK ISK",
    "zł": "PLN",
    "Kč": "CZK",
    "Fr.": "CHF",
}
_CURRENCIES = {sign: frozenset(codes.split()) for sign, codes in _CURRENCY_SIGNS.items()}
_CURRENCIES |= {code: frozenset([code]) for codes in _CURRENCY_SIGNS.values() for code in codes.split()}
_SIGN = "|".join(map(re.escape, sorted(_CURRENCIES, key=len, reverse=True)))
_SIGN_BEFORE = re.compile(rf"(?P<before>[-+(\u2212]?)\s*+(?P<sign>{_SIGN})\s*+(?P<after>.+)")
_SIGN_AFTER = re.compile(rf"(?P<before>.*?[\d)\u2212-])\s?(?P<sign>{_SIGN})(?P<after>[-)]?)")
# A negative number in brackets, with a minus before it, or with one after it; or else a positive number.
_SIGNED = re.compile(r"\((.+)\)|[-\u2212](.+)|(.+)[-\u2212]|\+?(.+)")


def _pattern(mark: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<gap>[{thousands}{_SPACES}])\d{{3}}(?:(?P=gap)\d{{3}})*"
    lakhs = r"[1-9]\d?(?:,\d\d)+,\d{3}|" if thousands == "," else ""
    return re.compile(
        rf"(?=[{mark}]?\d)(?P<whole>{lakhs}{grouped}|\d*)(?:[{mark}](?P<part>\d+))?(?P<power>[eE][-+]?\d{{1,3}})?",
        re.ASCII,
    )


_UNSIGNED = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_DROP_GAPS = str.maketrans("", "", ".," + _SPACES)


def _currency_sign(text: str) -> re.Match[str] | None:
    return _SIGN_BEFORE.fullmatch(text) or _SIGN_AFTER.fullmatch(text)


def has_only_digits(cells: Iterable[str]) -> bool:
    """Whether the cells have only digits, marks, spaces and minus signs. It tests a whole column at once."""
    return not "".join(cells).encode(errors="replace").translate(None, b"0123456789-., ")


def currency_sign_of(text: str) -> str:
    """The amount's currency sign or code as it is written, or "" if it has none."""
    found = _currency_sign(text)
    return found["sign"] if found and number_readings(text) else ""


def currencies_of(text: str) -> frozenset[str]:
    """The currencies that the amount's sign or code can stand for, if it has one."""
    return _CURRENCIES.get(currency_sign_of(text), frozenset())


def number_readings(text: str) -> dict[str, Decimal]:
    """The value under each decimal mark that makes `text` a number."""
    if priced := _currency_sign(text):
        text = priced["before"] + priced["after"]
    signed = _SIGNED.fullmatch(text)
    if not signed:
        return {}
    positive = signed[4]
    sign = "" if positive else "-"
    digits = positive or signed[1] or signed[2] or signed[3]
    readings = {}
    for mark, pattern in _UNSIGNED.items():
        if found := pattern.fullmatch(digits):
            whole = found["whole"].translate(_DROP_GAPS)
            readings[mark] = Decimal(f"{sign}{whole}.{found['part'] or ''}{found['power'] or ''}")
    return readings


def parse_number(text: str, mark: str | None) -> Decimal:
    if text.isascii() and text.isdigit():
        return Decimal(text)
    readings = number_readings(text)
    if not readings:
        raise ValueError("is not a number")
    if mark is None and len(set(readings.values())) > 1:
        raise ValueError("could have a decimal point or a decimal comma")
    if mark is not None and mark not in readings:
        raise ValueError(f"is not a number when the decimal mark is '{mark}'")
    number = readings[mark] if mark else next(iter(readings.values()))
    if int(number.as_tuple().exponent) > 0:
        raise ValueError("has lost its last digits to exponent notation")
    return number
