"""What a number format makes a cell show, such as 02035-1234 for 20351234, or the USD of 7.00 USD."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

GENERAL = "General"

_TOKEN = re.compile(
    r"""
      "(?P<quoted>[^"]*)"
    | \\(?P<escaped>.)
    | \[\$(?P<currency>[^-\]]*)[^\]]*\]
    | \[(?P<comparison><=|>=|<>|<|>|=)(?P<bound>-?\d+(?:\.\d+)?)\]
    | (?P<ignored>[_*].|\[(?:black|blue|cyan|green|magenta|red|white|yellow|color\ ?\d+)\])  # padding and colours
    | (?P<code>general|e[-+]|\[[^\]]*\]|[0\#?.,%@;])
    | (?P<plain>.)
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "<>": operator.ne,
}
_MISSING_DIGIT = {"0": "0", "#": "", "?": " "}  # what each placeholder shows where the number has no digit
_WHOLE_VALUE = ("general", "@")
_DIGIT_CODES = re.compile(r"(?P<whole>[0#?]+(?:,[0#?]+)*)?(?:\.(?P<fraction>[0#?]*))?")
_AROUND_A_LABEL = " ()+-\u00a0\u200e\u200f\u202f\u2212"


class _Token(NamedTuple):
    text: str
    is_code: bool


@dataclass
class _Section:
    """A format has up to four: for positive numbers, negative numbers, zero and text."""

    tokens: list[_Token] = field(default_factory=list)
    comparison: Callable[[Any, Any], bool] | None = None
    bound: Decimal = Decimal(0)

    @property
    def codes(self) -> str:
        return "".join(token.text for token in self.tokens if token.is_code)

    def around(self, value: str) -> str:
        return "".join(value if token.is_code else token.text for token in self.tokens)


@lru_cache(maxsize=1024)
def _sections(number_format: str) -> list[_Section]:
    sections = [_Section()]
    for found in _TOKEN.finditer(number_format or GENERAL):
        section = sections[-1]
        if found["code"] == ";":
            sections.append(_Section())
        elif found["code"]:
            section.tokens.append(_Token(found["code"].lower(), is_code=True))
        elif found["comparison"]:
            section.comparison = _COMPARISONS[found["comparison"]]
            section.bound = Decimal(found["bound"])
        elif not found["ignored"]:
            text = found["quoted"] or found["escaped"] or found["currency"] or found["plain"] or ""
            section.tokens.append(_Token(text, is_code=False))
    return sections


@lru_cache(maxsize=1024)
def label_of(number_format: str) -> str:
    """The currency or unit that the format puts beside a number, if any."""
    for section in _sections(number_format):
        label = section.around("").strip(_AROUND_A_LABEL)
        if section.codes and label:
            return label
    return ""


def labels_only_negatives(number_format: str) -> bool:
    """Whether only negative numbers show a label. That label then stands for the minus, which the number has."""
    first, *others = _sections(number_format)
    if not others or first.around("").strip(_AROUND_A_LABEL):
        return False
    # Any other condition could send a positive number to the label.
    is_for_positives = first.comparison in (None, operator.ge) and not first.bound
    are_for_negatives = all(each.comparison in (None, operator.lt) and not each.bound for each in others)
    return is_for_positives and are_for_negatives


def shown_text(text: str, number_format: str) -> str:
    section = _sections(number_format)[-1]
    return section.around(text) if section.codes == "@" else text


def changes_text(number_format: str) -> bool:
    return shown_text("text", number_format) != "text"


def shown_number(number: Decimal, number_format: str) -> str | None:
    """None if the format rounds or hides the number, or is one that we do not follow, such as a percentage."""
    chosen = _section_for(number, _sections(number_format))
    if chosen is None:
        return None
    section, sign = chosen
    digits = format(abs(number), "f")
    if section.codes in _WHOLE_VALUE:
        return sign + section.around(digits)
    shown = _in_placeholders(digits, section)
    return sign + shown if shown and shown.strip() else None


def _section_for(number: Decimal, sections: list[_Section]) -> tuple[_Section, str] | None:
    """The section that shows the number, and the sign that goes before it."""
    if len(sections) > 1 and sections[-1].codes == "@":
        sections = sections[:-1]
    if any(section.comparison for section in sections):
        if number < 0:  # spreadsheets differ on whether the sign is then shown
            return None
        for section in sections:
            if section.comparison is None or section.comparison(number, section.bound):
                return section, ""
        return None
    if number < 0 and len(sections) > 1:
        return sections[1], ""
    if number == 0 and len(sections) > 2:
        return sections[2], ""
    return sections[0], "-" if number < 0 else ""


def _in_placeholders(digits: str, section: _Section) -> str | None:
    codes = _DIGIT_CODES.fullmatch(section.codes)
    is_fraction = "?" in section.codes and _Token("/", is_code=False) in section.tokens
    if not codes or not codes["whole"] or is_fraction:
        return None
    whole, _, fraction = digits.partition(".")
    if len(fraction) > len(codes["fraction"] or ""):
        return None
    placeholders = codes["whole"].replace(",", "")
    whole_parts = _right_aligned(whole.lstrip("0"), placeholders)
    if "," in codes["whole"]:
        grouped = re.sub(r"(?<=\d)(?=(?:\d{3})+$)", ",", "".join(whole_parts))
        whole_parts = [grouped] + [""] * (len(codes["whole"]) - 1)
    fraction_parts = [*fraction, *(_MISSING_DIGIT[code] for code in (codes["fraction"] or "")[len(fraction) :])]
    if "." in section.codes and not "".join(fraction_parts).strip():  # Excel shows 7. where LibreOffice shows 7
        return None
    parts = iter([*whole_parts, ".", *fraction_parts])  # one for each of the section's codes
    return "".join(next(parts) if token.is_code else token.text for token in section.tokens)


def _right_aligned(digits: str, placeholders: str) -> list[str]:
    """What each placeholder shows. The first takes the digits for which there are too few."""
    spare = len(placeholders) - len(digits)
    if spare >= 0:
        return [*(_MISSING_DIGIT[code] for code in placeholders[:spare]), *digits]
    return [digits[: 1 - spare], *digits[1 - spare :]]
