"""Works out a file's date order and decimal mark from its own values, and refuses it if they leave doubt."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any

from django.utils import translation
from django.utils.dates import MONTHS

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.detect.row_check import RowCheck
from batchadmin.items.files.layout import Layout
from batchadmin.items.files.options import quoted_label
from batchadmin.items.files.questions import answer
from batchadmin.items.files.records import Records
from batchadmin.items.values.dates import date_readings, may_begin_with_its_year, without_clocks
from batchadmin.items.values.numbers import number_readings
from batchadmin.items.values.rules import DateRule, DecimalRule, IntegerRule, NumberRule, ValueRule
from batchadmin.items.values.usual_values import unusual_numbers

# A proof is a value that only one choice can read, such as 31/01/2026. A doubtful value, such as 01/02/2026, fits both.
_ENOUGH = 20  # this many different proofs decide a choice, and no more are looked for
_FEW = 3  # evidence is thin with fewer proofs than this, or with this many doubtful values for each proof
_OUTNUMBERED = 8  # proofs are outnumbered by more doubtful dates each than this, unless there are this many proofs
_REMEMBERED = 20_000


@dataclass(frozen=True)
class _Proof:
    """A value that only one choice can read, in a record that will be accepted."""

    example: str
    line: int
    value: Any
    position: int


class _Evidence:
    """What values say about one choice between two ways of writing them."""

    conditions: Mapping[str, str]  # for each choice, when it is right

    def __init__(self, option: str, readings: Callable[[str], Mapping[str, Any]]) -> None:
        self.option = option
        self.readings = readings
        self.proofs: dict[str, dict[str, _Proof]] = defaultdict(dict)  # by choice and text
        self.proof_rows: Counter[str] = Counter()  # by choice
        self.doubt: str | None = None  # the first value that the choices read differently
        self.doubtful_text = ""  # that value without its place
        self.doubtful_rows: Counter[int] = Counter()  # by column

    def is_proven(self, choice: str) -> bool:
        return len(self.proofs[choice]) >= _ENOUGH

    @property
    def proven_choice(self) -> str | None:
        return next(filter(self.is_proven, list(self.proofs)), None)

    def add_doubt(self, readings: Mapping[str, Any], position: int, rule: ValueRule) -> None:
        self.doubtful_rows[position] += 1

    def why_too_thin(self, choice: str) -> str | None:
        raise NotImplementedError

    @property
    def likeliest(self) -> str | None:
        return max(self.proof_rows, key=self.proof_rows.__getitem__, default=None)

    def first_proof(self, choice: str) -> _Proof:
        return next(iter(self.proofs[choice].values()))

    def decide(self) -> str | None:
        proven = [choice for choice, proofs in self.proofs.items() if proofs]
        if len(proven) > 1:
            first, second = sorted(map(self.first_proof, proven), key=lambda proof: (proof.line, proof.position))
            raise self.refusal(f"{first.example} and {second.example} are written in opposite ways")
        if not proven:
            if self.doubt:
                raise self.refusal(f"{self.doubt} can be read in two ways, and nothing in the file settles which")
            return None
        (choice,) = proven
        if self.doubt and not self.is_proven(choice) and (problem := self.why_too_thin(choice)):
            raise self.refusal(problem)
        return choice

    def refusal(self, problem: str) -> UnreadableInput:
        """If a value can be read in both ways, each answer says what that value would be."""
        readings = self.readings(self.doubtful_text) if self.doubtful_text else {}
        answers = []
        for choice, condition in self.conditions.items():
            if choice in readings:
                condition = f"if {self.doubtful_text} is {self.in_words(readings[choice])}"
            answers.append(answer(self.option, choice, condition))
        return UnreadableInput(f"{problem}.", answers)

    def in_words(self, value: Any) -> str:
        raise NotImplementedError


class _DateEvidence(_Evidence):
    conditions = {"dmy": "if the day comes first", "mdy": "if the month comes first"}

    def __init__(self) -> None:
        super().__init__("date_order", date_readings)
        self._extremes: dict[str, tuple[date, date]] = {}  # by order, of the doubtful dates

    def in_words(self, value: Any) -> str:
        with translation.override(None):
            return f"{value.day} {MONTHS[value.month]} {value.year}"

    def add_doubt(self, readings: Mapping[str, Any], position: int, rule: ValueRule) -> None:
        super().add_doubt(readings, position, rule)
        for order, day in readings.items():
            first, last = self._extremes.get(order, (day, day))
            self._extremes[order] = min(first, day), max(last, day)

    def why_too_thin(self, choice: str) -> str | None:
        """Why the proofs of that order are too few to decide, or None if they are enough.

        A few proofs may be mistyped dates. They still decide, unless the other order puts the doubtful dates much
        closer together. If the proofs are far outnumbered, their own order must be the one that does that.
        """
        proofs = [proof.value for proof in self.proofs[choice].values()]
        doubtful = self.doubtful_rows.total()
        is_outnumbered = self.proof_rows[choice] * _OUTNUMBERED < doubtful and len(proofs) < _OUTNUMBERED
        if not is_outnumbered and (len(proofs) >= _FEW or self.proof_rows[choice] >= doubtful):
            return None
        (other,) = self._extremes.keys() - {choice}
        own_span = _days_spanned(self._extremes[choice])
        other_span = _days_spanned(self._extremes[other])
        if own_span or other_span:
            if is_outnumbered:
                other_fits_better = other_span < 2 * own_span
            else:
                other_fits_better = 2 * other_span <= own_span
        else:  # they are all one day, so only their distance from the proofs can tell
            own_span = _days_spanned([*self._extremes[choice], *proofs])
            other_span = _days_spanned([*self._extremes[other], *proofs])
            other_fits_better = is_outnumbered or (doubtful >= _FEW and other_span < own_span)
        if not other_fits_better:
            return None
        first = "day" if choice == "dmy" else "month"
        return (
            f"{self.first_proof(choice).example} has its {first} first, but may be mistyped: the other dates, such as "
            f"{self.doubt}, fit the other order at least as well"
        )


def _days_spanned(days: Iterable[date]) -> int:
    ordered = sorted(days)
    return (ordered[-1] - ordered[0]).days


class _MarkEvidence(_Evidence):
    conditions = {".": "if numbers are written like 1,234.5", ",": "if numbers are written like 1.234,5"}

    def __init__(self) -> None:
        super().__init__("decimal_mark", number_readings)
        # By mark and column, how many values it reads as thousandths, which were more likely meant as thousands.
        self._thousandths: dict[str, Counter[int]] = defaultdict(Counter)
        self._cannot_keep_them: set[int] = set()
        self._may_round_unnoticed: set[int] = set()  # the columns with one such as 1.200, which passes for 1.20

    def in_words(self, value: Any) -> str:
        """The number without a mark, which could again be read in two ways."""
        whole, _, fraction = format(value, "f").partition(".")
        return f"{whole} and {int(fraction)} thousandths" if fraction else whole

    def add_doubt(self, readings: Mapping[str, Any], position: int, rule: ValueRule) -> None:
        super().add_doubt(readings, position, rule)
        for mark, value in readings.items():
            if _has_three_places(value):
                self._thousandths[mark][position] += 1
                if value.as_tuple().digits[-1] == 0:
                    self._may_round_unnoticed.add(position)
        if isinstance(rule, IntegerRule) or (isinstance(rule, DecimalRule) and rule.typed_by.decimal_places < 3):
            self._cannot_keep_them.add(position)

    def why_too_thin(self, choice: str) -> str | None:
        """Why the proofs of that mark are too few to decide, or None if they are enough.

        A few proofs must not turn many values such as 1,200 into fractions, unless the proofs have three places too.
        """
        proofs = self.proof_rows[choice]
        with_three = {proof.position for proof in self.proofs[choice].values() if _has_three_places(proof.value)}
        for position, count in self._thousandths[choice].items():
            if position in self._cannot_keep_them:
                is_thin = proofs < count or (proofs == count and position in self._may_round_unnoticed)
            else:
                is_thin = proofs * _FEW <= count and position not in with_three
            if is_thin:
                return f"{self.doubt} looks like thousands, but {self.first_proof(choice).example} does not"
        return None


def _has_three_places(value: Decimal) -> bool:
    return value.as_tuple().exponent == -3


class DateAndDecimalSurvey:
    def __init__(self, layout: Layout, check: RowCheck) -> None:
        self._layout = layout
        self._check = check
        self._plain_dates: set[str] = set()  # those that were found to say nothing
        self._short_year: str | None = None
        self._order = _DateEvidence()
        self._mark = _MarkEvidence()
        second_columns = {at: check.rules[layout.positions[name]] for name, (_, at) in layout.second_columns.items()}
        self._rules = check.rules | second_columns

    def add(self, records: Records) -> None:
        for position, rule in self._rules.items():
            if isinstance(rule, DateRule) and not self._layout.date_order:
                self._add_dates(position, records)
            elif isinstance(rule, NumberRule) and not self._layout.decimal_mark:
                self._add_numbers(position, records)

    def _add_dates(self, position: int, records: Records) -> None:
        column = without_clocks(records.column(position))
        if dates := set(column) - self._plain_dates:
            self._note_short_years(position, dates, column, records)
            telling = self._add_column(self._order, position, dates, column, records)
            if len(self._plain_dates) < _REMEMBERED:
                self._plain_dates |= dates - telling

    def _add_numbers(self, position: int, records: Records) -> None:
        column = records.column(position)
        joined = "".join(column)
        if "," not in joined and ("." not in joined or self._mark.is_proven(".")):
            return
        # Once a mark is proven, only a number that it cannot read can tell us more.
        proven = self._mark.proven_choice
        cells = unusual_numbers(column, proven) if proven else column
        self._add_column(self._mark, position, set(cells), column, records)

    @property
    def likeliest_mark(self) -> str | None:
        return self._layout.decimal_mark or self._mark.likeliest

    def date_order(self) -> str | None:
        if self._short_year:
            raise UnreadableInput(
                f"{self._short_year} has a two-digit year, which could come first or last.",
                [
                    answer("date_order", "dmy", "if it is day, month, year"),
                    answer("date_order", "mdy", "if it is month, day, year"),
                ],
                hint=f"If the year comes first, fill in {quoted_label('date_format')}, as with %y/%m/%d.",
                command_line_hint="If the year comes first, give a date_format, such as %y/%m/%d.",
            )
        return self._layout.date_order or self._order.decide()

    def decimal_mark(self) -> str | None:
        return self._layout.decimal_mark or self._mark.decide()

    def _note_short_years(self, position: int, cells: set[str], column: Sequence[str], records: Records) -> None:
        if self._short_year:
            return
        short = {cell for cell in cells if may_begin_with_its_year(cell.strip())}
        if short:
            index = next(index for index, cell in enumerate(column) if cell in short)
            self._short_year = records.example(index, position)

    def _add_column(
        self, evidence: _Evidence, position: int, cells: set[str], column: Sequence[str], records: Records
    ) -> set[str]:
        """Adds these cells of the column to the evidence. Returns those that were proofs or doubtful."""
        is_decided = evidence.proven_choice is not None
        telling = {}
        for cell in cells:
            readings = evidence.readings(cell.strip())
            if len(readings) == 1:
                if not evidence.is_proven(*readings):
                    telling[cell] = readings
            elif not is_decided and len(set(readings.values())) > 1:
                telling[cell] = readings
        if not telling:
            return set()
        for index, cell in enumerate(column):
            readings = telling.get(cell, {})
            if len(readings) > 1:
                evidence.doubtful_text = evidence.doubtful_text or cell.strip()
                evidence.doubt = evidence.doubt or records.example(index, position)
                evidence.add_doubt(readings, position, self._rules[position])
            elif readings:
                self._add_proof(evidence, cell, records, index, position)
        return set(telling)

    def _add_proof(self, evidence: _Evidence, cell: str, records: Records, index: int, position: int) -> None:
        ((choice, value),) = evidence.readings(cell.strip()).items()
        proofs = evidence.proofs[choice]
        if cell not in proofs:
            # A record that will be rejected says nothing about how the others are meant.
            if evidence.is_proven(choice) or not self._check.would_load(records.rows[index], {evidence.option: choice}):
                return
            proofs[cell] = _Proof(records.example(index, position), records.lines[index], value, position)
        evidence.proof_rows[choice] += 1
