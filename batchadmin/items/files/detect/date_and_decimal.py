"""Works out a file's date order and decimal mark from its own values, and refuses it if they leave doubt."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from batchadmin.errors import BadValue, UnreadableInput
from batchadmin.items.files.records import Records
from batchadmin.items.values.dates import DATE_ORDERS, date_readings, may_begin_with_its_year
from batchadmin.items.values.numbers import DECIMAL_MARKS, number_readings
from batchadmin.items.values.rules import DateRule, DecimalRule, InputFormat, IntegerRule, NumberRule, ValueRule

# This many proofs decide a choice beyond argument, and no more are looked for.
_ENOUGH = 20
_REMEMBERED = 20_000


class _Evidence:
    """What values say about one choice between two ways of writing them, each as an example for a message."""

    def __init__(self, option: str, readings: Callable[[str], Mapping[str, Any]], advice: str) -> None:
        self.option = option
        self.readings = readings
        self.advice = advice
        self.proofs: dict[str, list[str]] = defaultdict(list)  # by choice, values that no other choice can read
        self.objections: dict[str, list[str]] = defaultdict(list)  # by choice, values that it makes unlikely
        self.doubt: str | None = None  # the first value that the choices read differently

    def is_proven(self, choice: str) -> bool:
        return len(self.proofs[choice]) >= _ENOUGH

    def decide(self) -> str | None:
        proven = [choice for choice, proofs in self.proofs.items() if proofs]
        if len(proven) > 1:
            examples = " and ".join(self.proofs[choice][0] for choice in proven)
            raise self._refusal(f"{examples} are written in opposite ways")
        if not proven:
            if self.doubt:
                raise self._refusal(f"{self.doubt} can be read in two ways, and nothing in the file settles which")
            return None
        (choice,) = proven
        proofs = self.proofs[choice]
        objections = self.objections[choice]
        if not self.is_proven(choice) and len(proofs) <= len(objections):
            raise self._refusal(f"{objections[0]} looks like thousands, but {proofs[0]} does not")
        return choice

    def _refusal(self, problem: str) -> UnreadableInput:
        return UnreadableInput(f"{problem}; add {self.advice}.")


class DateAndDecimalSurvey:
    def __init__(self, rules: Sequence[tuple[int, ValueRule]], given: InputFormat) -> None:
        """`rules` has the position and rule of each column that is read."""
        self._rules = rules
        self._given = given
        self._plain_dates: set[str] = set()  # those that were found to say nothing
        self._order = _Evidence("date_order", date_readings, "date_order=dmy (day first) or date_order=mdy")
        self._mark = _Evidence("decimal_mark", number_readings, "decimal_mark=. (1,234.5) or decimal_mark=, (1.234,5)")

    def add(self, records: Records) -> None:
        for position, rule in self._rules:
            if isinstance(rule, DateRule) and not self._given.date_order:
                if dates := set(records.column(position)) - self._plain_dates:
                    self._refuse_short_years(position, dates, records)
                    telling = self._add_column(self._order, position, rule, dates, records)
                    if len(self._plain_dates) < _REMEMBERED:
                        self._plain_dates |= dates - telling
            elif isinstance(rule, NumberRule) and not self._given.decimal_mark:
                cells = records.column(position)
                joined = "".join(cells)
                # Once the point is proven only a comma can tell us more, so a usual column needs no loop.
                if "," in joined or ("." in joined and not self._mark.is_proven(".")):
                    self._add_column(self._mark, position, rule, set(cells), records)

    def decide(self) -> InputFormat:
        return InputFormat(
            self._given.date_order or self._order.decide(), self._given.decimal_mark or self._mark.decide()
        )

    def _refuse_short_years(self, position: int, cells: set[str], records: Records) -> None:
        if short := {cell for cell in cells if may_begin_with_its_year(cell.strip())}:
            index = next(index for index, row in enumerate(records.rows) if row[position] in short)
            raise UnreadableInput(
                f"{records.example(index, position)} has a two-digit year, which could come first or last; "
                f"if it comes last, add {self._order.advice}."
            )

    def _add_column(
        self, evidence: _Evidence, position: int, rule: ValueRule, cells: set[str], records: Records
    ) -> set[str]:
        """Returns the cells that had something to say."""
        telling = {}
        for cell in cells:
            readings = evidence.readings(cell.strip())
            if len(readings) == 1 or len(set(readings.values())) > 1:
                telling[cell] = readings
        if not telling:
            return set()
        for index, cell in enumerate(records.column(position)):
            if cell not in telling:
                continue
            readings = telling[cell]
            if len(readings) > 1 and not evidence.doubt:
                evidence.doubt = records.example(index, position)
            for choice, value in readings.items():
                if len(readings) == 1:
                    examples = evidence.proofs[choice]
                elif _has_thousandths_it_cannot_keep(rule, value):
                    examples = evidence.objections[choice]
                else:
                    continue
                # A record that will be rejected says nothing about how the others are meant.
                if len(examples) < _ENOUGH and self._would_load(records.rows[index], evidence.option, choice):
                    examples.append(records.example(index, position))
        return set(telling)

    def _would_load(self, row: list[str], option: str, choice: str) -> bool:
        """Whether the row is valid under that choice, with any value for an option that is still open."""
        fixed: dict[str, Any] = {name: value for name, value in vars(self._given).items() if value}
        fixed[option] = choice
        candidates = {replace(InputFormat(order, mark), **fixed) for order in DATE_ORDERS for mark in DECIMAL_MARKS}
        return any(self._fits(row, candidate) for candidate in candidates)

    def _fits(self, row: list[str], input_format: InputFormat) -> bool:
        try:
            for position, rule in self._rules:
                rule.from_text(row[position], input_format)
        except BadValue:
            return False
        return True


def _has_thousandths_it_cannot_keep(rule: ValueRule, value: Any) -> bool:
    """As 1.200 has for a field of two places: it would fit as 1.20, but was more likely meant as 1200."""
    too_few = isinstance(rule, IntegerRule) or (isinstance(rule, DecimalRule) and rule.typed_by.decimal_places < 3)
    return too_few and value.as_tuple().exponent == -3
