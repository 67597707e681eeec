"""A spreadsheet calculates in binary, so =100.10-100 is saved as 0.09999999999999432. This takes that noise off."""

from decimal import Decimal

from batchadmin.items.files.formats.xlsx_limits import MAX_DIGITS

_FEWEST_NOISY_DIGITS = 13  # of a formula's result. Some spreadsheets save only 15, and the last may be zeros.
_MONEY_PLACES = 4
_NOISE_IN_MONEY = 5e-9  # what subtracting amounts of tens of millions can leave


def significant_digits(number: Decimal) -> int:
    return len(f"{number:e}".partition("e")[0].replace(".", "").strip("-0"))


def short_number_text(value: int | float) -> str | None:
    """The text of a number that is too short to have noise, or else None.

    Zero gives None too, because it may stand for a formula's missing result.
    """
    text = repr(value)
    if value and len(text) < _FEWEST_NOISY_DIGITS and "e" not in text and "inf" not in text:
        return text.removesuffix(".0")
    return None


def number_in(value: int | float, *, is_formula: bool, is_amount: bool) -> Decimal:
    """The number that a cell stands for. One that a person could have typed is never changed."""
    if text := short_number_text(value):
        return Decimal(text)
    number = Decimal(repr(value))
    if abs(value) >= 10**MAX_DIGITS:
        return number
    digits = significant_digits(number)
    if digits > MAX_DIGITS or (is_formula and digits >= _FEWEST_NOISY_DIGITS):
        number = _without_noise(value, is_amount=is_amount)
    if number == int(number):
        return Decimal(int(number))
    return Decimal(f"{number:f}".rstrip("0"))


def _without_noise(value: float, *, is_amount: bool) -> Decimal:
    number = Decimal(repr(value))
    # A small difference between large amounts has their noise, which comes early among its own digits.
    as_money = Decimal(f"{value:.{_MONEY_PLACES}f}")
    if is_amount and abs(value - float(as_money)) < _NOISE_IN_MONEY:
        return as_money
    # Other arithmetic leaves its noise after the 15th digit. Two zeros before that place tell it from a long number.
    kept = Decimal(f"{value:.{MAX_DIGITS - 1}e}")
    places = -int(kept.as_tuple().exponent)
    if places >= _MONEY_PLACES and significant_digits(kept) <= MAX_DIGITS - 2:
        return kept
    return number
