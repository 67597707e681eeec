"""The text that a field gets from a workbook's cell, or the reason why the cell cannot be trusted."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime, time
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.detect import sign_words
from batchadmin.items.files.formats.xlsx_limits import MAX_DIGITS
from batchadmin.items.files.formats.xlsx_number_formats import (
    GENERAL,
    changes_text,
    label_of,
    labels_only_negatives,
    shown_number,
    shown_text,
)
from batchadmin.items.files.formats.xlsx_numbers import number_in, significant_digits
from batchadmin.items.files.layout import Layout
from batchadmin.items.values.numbers import currencies_of
from batchadmin.text import quoted

_PADDED = re.compile("0+")
_CURRENCY_SIGN = re.compile(r"\[\$([^-\]]+)|(?<!\[)([$£€¥₹])")
_UNITS = ("h", "s", "d", "c", "in", "dB")  # in capitals, they would be markers
_CURRENCY_CODE = re.compile("[A-Z]{3}")
_ZERO = re.compile(r"0(\.0*)?")
_FIRST_RULES_ESCAPE = re.compile("_x(00[01][0-9A-F])_")

_NO_RESULT = "its formula has no saved result; open the workbook and save it again"


class Cell(NamedTuple):
    value: Any
    data_type: str  # openpyxl's: "n" for a number or nothing, "e" for an error, and so on
    number_format: str = GENERAL
    is_formula: bool = False
    saved_result: str | None = None  # of a formula, as the file has it

    @property
    def is_number(self) -> bool:
        return self.data_type == "n" and self.value is not None

    @property
    def has_result_of_zero(self) -> bool:
        return self.saved_result is not None and bool(_ZERO.fullmatch(self.saved_result))


Cells = dict[int, Cell]  # those of one row, by position and in that order


class FirstCellRules:
    """The rules for layouts of version 1. They must not change, because manifests are pinned with them."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def text(self, cell: Cell, position: int) -> str:
        value = cell.value
        if cell.is_number:
            return self._number_text(cell, position)
        if isinstance(value, datetime):
            return str(value.date() if value.time() == time() else value)
        return "" if value is None else self._other_text(cell, position)

    def fault(self, cell: Cell, position: int, line: int, currency: Cell | None) -> str | None:
        """Why the cell cannot be trusted, if there is a reason. `currency` is the row's cell for that field."""
        if cell.data_type == "e":
            return f"the cell holds the error {cell.value}"
        if cell.is_formula and cell.data_type == "n" and cell.value is None:
            return _NO_RESULT
        if cell.is_number and abs(cell.value) >= 10**MAX_DIGITS:
            return f"a spreadsheet keeps {MAX_DIGITS} digits of a number; store it as text"
        return None

    def _other_text(self, cell: Cell, position: int) -> str:
        return _FIRST_RULES_ESCAPE.sub(lambda found: chr(int(found[1], 16)), str(cell.value))

    def _number_text(self, cell: Cell, position: int) -> str:
        text = self._layout.number_text(self._number(cell, position), position)
        if self._layout.kinds[position] == "amount" and (sign := self._currency_sign(cell.number_format)):
            priced = f"{text} {sign}"
            return priced if currencies_of(priced) else text
        if _PADDED.fullmatch(cell.number_format):
            return text.zfill(len(cell.number_format))
        return text

    def _number(self, cell: Cell, position: int) -> Decimal:
        return Decimal(f"{cell.value:.{MAX_DIGITS}g}")

    def _currency_sign(self, number_format: str) -> str:
        found = _CURRENCY_SIGN.search(number_format)
        return (found[1] or found[2]) if found else ""


class CellRules(FirstCellRules):
    """Today's rules. `uncalculated_rows` gives all the sheet's rows if the workbook asks to be calculated."""

    def __init__(self, layout: Layout, uncalculated_rows: Callable[[], Iterable[Cells]]) -> None:
        super().__init__(layout)
        self._uncalculated_rows = uncalculated_rows
        self._labels: dict[int, dict[str, int]] = {}  # by column, the first line with each label, or with "" for none
        self._labels_for_minus: dict[int, dict[str, int]] = {}  # the same, of those that only negative amounts show

    def fault(self, cell: Cell, position: int, line: int, currency: Cell | None) -> str | None:
        if fault := super().fault(cell, position, line, currency):
            return fault
        if cell.is_formula and cell.value is None and cell.saved_result is None:
            return _NO_RESULT
        if cell.has_result_of_zero and position in self._columns_of_placeholders:
            return _NO_RESULT
        kind = self._layout.kinds[position]
        if not cell.is_number or kind not in ("amount", "text"):
            return None
        number = self._number(cell, position)
        if significant_digits(number) > MAX_DIGITS:
            return f"a spreadsheet keeps {MAX_DIGITS} digits of a number; round {number:f}, or store it as text"
        if kind == "amount":
            return self._label_fault(cell, position, line, currency)
        if shown_number(number, cell.number_format) is None:
            return (
                f"the cell holds the number {number:f} but shows it in the format {quoted(cell.number_format)}, "
                "so its text is in doubt; store it as text"
            )
        return None

    def leaves_alone(self, cell: Cell, position: int) -> bool:
        """Whether the column's further cells with this type and format need no rule, now that this one has passed.

        For numbers, that holds only of those that have a `short_number_text`.
        """
        kind = self._layout.kinds[position]
        number_format = cell.number_format
        if not cell.is_number:
            if cell.is_formula or not cell.value:
                return False
            return cell.data_type == "d" or (cell.data_type == "s" and not changes_text(number_format))
        if kind == "text":
            return number_format == GENERAL
        if kind == "amount" and (label_of(number_format) or self._currency_sign(number_format)):
            return False
        # A zero does not count among a column's labels, so the rules have yet to see a plain amount.
        return cell.value != 0 and not _PADDED.fullmatch(number_format)

    @cached_property
    def _columns_of_placeholders(self) -> set[int]:
        """A program that cannot calculate saves 0 as each result, and asks the spreadsheet to calculate on opening.

        Programs that do calculate may ask for that too. Their columns are known by having mostly other results.
        """
        formulas: Counter[int] = Counter()
        zeros: Counter[int] = Counter()
        for cells in self._uncalculated_rows():
            formulas.update(position for position, cell in cells.items() if cell.saved_result)
            zeros.update(position for position, cell in cells.items() if cell.has_result_of_zero)
        return {position for position, count in zeros.items() if 2 * count >= formulas[position]}

    def _other_text(self, cell: Cell, position: int) -> str:
        if self._layout.kinds[position] == "text" and isinstance(cell.value, str) and cell.value.strip():
            return shown_text(cell.value, cell.number_format)
        return str(cell.value)

    def _number_text(self, cell: Cell, position: int) -> str:
        if self._layout.kinds[position] != "text":
            return super()._number_text(cell, position)
        number = self._number(cell, position)
        return shown_number(number, cell.number_format) or format(number, "f")

    def _number(self, cell: Cell, position: int) -> Decimal:
        return number_in(cell.value, is_formula=cell.is_formula, is_amount=self._layout.kinds[position] == "amount")

    def _currency_sign(self, number_format: str) -> str:
        return _as_currency(label_of(number_format)) or super()._currency_sign(number_format)

    def _label_fault(self, cell: Cell, position: int, line: int, currency: Cell | None) -> str | None:
        """A currency that we know is added to the amount's text, and checked with it. This checks the other labels."""
        label = label_of(cell.number_format)
        if _marks_debit_or_credit(label) and labels_only_negatives(cell.number_format):
            if cell.value < 0:
                self._note_label(self._labels_for_minus.setdefault(position, {}), label.upper(), position, line)
            label = ""
        if not label and not cell.value:  # zero is on neither side, so it needs no marker
            return None
        if currency and _CURRENCY_CODE.fullmatch(label) and not _as_currency(label):
            if str(currency.value).strip().upper() != label:
                return f"the amount is shown in {label}, which is not the record's currency, {quoted(currency.value)}"
            label = ""  # it has been checked, and the amount now counts as a plain one
        self._note_label(self._labels.setdefault(position, {}), label, position, line)
        return None

    def _note_label(self, labels: dict[str, int], label: str, position: int, line: int) -> None:
        if label not in labels:
            for other, other_line in labels.items():
                if not _may_share_a_column(label, other):
                    raise UnreadableInput(
                        f"Column {quoted(self._layout.header[position])} shows {_named(other)} beside its number at "
                        f"line {other_line:,} and {_named(label)} at line {line:,}, and only the numbers would be "
                        "stored; move those labels out of the number formats, into a column of their own."
                    )
            labels[label] = line


def _may_share_a_column(label: str, other: str) -> bool:
    if label and other:
        return bool(_as_currency(label) and _as_currency(other))
    return not _marks_debit_or_credit(label or other)


def _marks_debit_or_credit(label: str) -> bool:
    if label in _UNITS:
        return False
    if label.casefold() in sign_words.ALL:
        return True
    # It may stand beside a currency, as in "$ Dr". One letter is not enough there, because of signs like "S/".
    return any(len(word) > 1 and word in sign_words.WORDS_BESIDE_AN_AMOUNT for word in sign_words.words_of(label))


def _named(label: str) -> str:
    return quoted(label) if label else "no label"


@lru_cache(maxsize=1024)
def _as_currency(label: str) -> str:
    """The label as the sign or code of a currency that we know, or else nothing."""
    for sign in (label, label.rstrip("."), label.upper()):
        if currencies_of(f"1 {sign}"):
            return sign
    return ""
