"""Finds the rows that add up other rows, which would double a sum if they were loaded.

A row is left out only if it has both a label and the arithmetic. With one of the two, and a shape or a place unlike
the records', it is asked about.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum, auto
from itertools import compress
from operator import not_

from batchadmin.items.files.detect.labels import ANY_LABEL_WORD, STEMS, Kind, Label, label_of
from batchadmin.items.files.detect.row_check import RowCheck
from batchadmin.items.files.detect.sums import number_in, numbers_in
from batchadmin.items.files.layout import Line
from batchadmin.items.files.records import Records
from batchadmin.items.values.dates import date_readings
from batchadmin.items.values.rules import TextRule

_UNLIKELY_DIGITS = 4  # a third amount with this many is unlikely to equal the sum of two by chance


class Verdict(Enum):
    RECORD = auto()
    TOTAL = auto()
    DOUBT = auto()
    DISAGREES = auto()


@dataclass(frozen=True)
class Match:
    """A number in a row that is the sum, or the count, of rows above it."""

    value: Decimal
    position: int | None  # the column that was added up, or None for a count
    rows: int
    is_of_all: bool


@dataclass(kw_only=True)
class Candidate:
    """A row that may be a total."""

    line: Line
    label: Label | None
    values: dict[int, Decimal]  # by column
    loose_values: list[Decimal]  # numbers that are not in a column of numbers, if it has no others
    match: Match | None
    sums: dict[int, Decimal]  # by column, of all the records above
    count: int  # of those
    sums_since_last_total: dict[int, Decimal]
    lacks: int  # how many values the record above has that this row has not
    is_last: bool  # nothing follows it but other totals and footers
    stands_out: bool  # in some lesser way
    is_valid: bool
    has_a_date: bool

    @property
    def kind(self) -> Kind | None:
        """A label counts for little in a row that also has a name of its own."""
        return self.label.kind if self.label and not self.label.has_words_of_its_own else None

    @property
    def is_about_a_count(self) -> bool:
        return self.kind is Kind.COUNT

    def verdict(self, *, file_has_totals: bool = False) -> Verdict:
        """`file_has_totals` says that another row closes the file with a total beyond doubt."""
        match self.kind:
            case Kind.BARE | Kind.SUBTOTAL:
                return self._with_a_label(file_has_totals=file_has_totals)
            case Kind.IN_A_NAME:
                return self._with_a_label_in_a_name(file_has_totals=file_has_totals)
            case Kind.COUNT if self.is_last and self._has_a_whole_number:
                return Verdict.TOTAL if self.match else Verdict.DISAGREES
            case Kind.BALANCE if self._has_a_number and (self.is_last or self.lacks or not self.is_valid):
                return Verdict.DOUBT
        return self._without_a_label()

    @property
    def _has_a_number(self) -> bool:
        return bool(self.values or self.loose_values)

    @property
    def _has_a_whole_number(self) -> bool:
        return any(value == int(value) for value in [*self.values.values(), *self.loose_values])

    def _with_a_label(self, *, file_has_totals: bool) -> Verdict:
        is_set_apart = bool(self.lacks) or self.is_last or self.kind is Kind.SUBTOTAL
        if not self._has_a_number:
            return Verdict.DOUBT if self.is_valid and (self.lacks or self.is_last) else Verdict.RECORD
        if not self.match:
            is_a_name = self.kind is Kind.SUBTOTAL and self.is_valid and not self.lacks and not self.is_last
            return Verdict.DISAGREES if is_set_apart and (file_has_totals or not is_a_name) else Verdict.RECORD
        # One amount can equal the one before it by chance, and a supplier can be called Total.
        is_certain = self.lacks or not self.is_valid or file_has_totals or (is_set_apart and self.match.rows > 1)
        return Verdict.TOTAL if is_certain else Verdict.DOUBT

    def _with_a_label_in_a_name(self, *, file_has_totals: bool) -> Verdict:
        if self.match and self.match.rows > 1:
            return Verdict.TOTAL if self.lacks and (self.is_last or file_has_totals) else Verdict.DOUBT
        if not self._has_a_number:
            return Verdict.RECORD
        could_close_the_file = self.is_last and self.stands_out and not self.has_a_date
        return Verdict.DOUBT if self.lacks or could_close_the_file else Verdict.RECORD

    def _without_a_label(self) -> Verdict:
        match = self.match
        if not match or match.rows < 2 or not match.value:
            return Verdict.RECORD
        if self.lacks > 1 and not self.is_valid and not self.has_a_date and not _has_words(self.line.cells):
            return Verdict.TOTAL  # it has nothing but numbers, so no record is lost
        if self.lacks or self.label or (self.is_last and self.stands_out):
            return Verdict.DOUBT
        return Verdict.RECORD


def _has_words(row: Sequence[str]) -> bool:
    return any(character.isalpha() for cell in row for character in cell)


def may_have_totals(records: Records, check: RowCheck) -> bool:
    """A quick look, which lets most files do without the pass that adds them up."""
    return bool(_with_label_words(records) or _lacking_a_value(records, check))


def _with_label_words(records: Records) -> list[int]:
    text = records.lower_text
    if not any(stem in text for stem in STEMS):
        return []
    rows = enumerate(records.rows)
    return [index for index, row in rows if ANY_LABEL_WORD.search("\n".join(row).lower())]


def _lacking_a_value(records: Records, check: RowCheck) -> set[int]:
    """The rows that have no date, or no value for a required field."""
    if check.has_children or not check.amounts:
        return set()
    lacking: set[int] = set()
    narrowest = min(records.widths)
    for position, column in check.columns.items():
        if position in check.amounts or not (column.required or position in check.dates):
            continue
        if position < narrowest:
            cells = records.column(position)
        else:
            cells = [row[position] if position < len(row) else "" for row in records.rows]
        if not all(cells):
            lacking.update(compress(range(len(cells)), map(not_, cells)))
    return lacking


@dataclass
class _RunningSum:
    """Of one column, over the records so far."""

    total: Decimal = Decimal(0)
    at_last_total: Decimal = Decimal(0)
    # By the sum at the start of the file and at each total, the number of records there.
    boundaries: dict[Decimal, int] = field(default_factory=lambda: {Decimal(0): 0})
    recent: list[Decimal] = field(default_factory=list)


class TotalsFinder:
    def __init__(self, check: RowCheck, mark: str | None, last_lines: Collection[int], kept: Collection[int]) -> None:
        """`last_lines` are those that no ordinary record follows. `kept` are known to be records."""
        self._check = check
        self._mark = mark
        self._last_lines = last_lines
        self._kept = kept
        self._sums = {position: _RunningSum() for position in check.quantities}
        self._previous: Line | None = None  # the last record
        self.count = 0
        self.first_unreadable: int | None = None  # the first line whose amount is missing from the sums
        self._candidates: list[Candidate] = []
        self._suspects: list[Candidate] = []  # labelled rows that pass for records, unless the file has totals

    def add(self, records: Records) -> None:
        numbers = {position: numbers_in(records.rows, position, self._mark) for position in self._sums}
        lines = records.lines
        to_look_at = {*_with_label_words(records), *_lacking_a_value(records, self._check)}
        to_look_at.update(index for index, line in enumerate(lines) if line in self._last_lines)
        if not self._previous:
            to_look_at.add(0)
        first = 0
        for index in sorted(to_look_at):
            if lines[index] in self._kept:
                continue
            self._add_records(records, numbers, first, index)
            first = index
            values = {position: value for position in numbers if (value := numbers[position][index]) is not None}
            if self._is_set_aside(self._candidate(records, index, values)):
                first += 1
        self._add_records(records, numbers, first, len(records))

    def last_row_stands_out(self, tail: Sequence[Line]) -> bool:
        """Judged only by the rows just above it, so the sum is not known."""
        *above, last = tail
        records = Records(str, [list(line.cells) for line in above], lambda: [line.number for line in above])
        numbers = {position: numbers_in(records.rows, position, self._mark) for position in self._sums}
        self._add_records(records, numbers, 0, len(above))
        values = {at: value for at in self._sums if (value := numbers_in([last.cells], at, self._mark)[0]) is not None}
        lacks_any = any(
            _is_filled(above[-1].cells, at) and not _is_filled(last.cells, at) for at in range(len(above[-1].cells))
        )
        return bool(label_of(last.cells, ())) or lacks_any or self._stands_out(last.cells, values, None, None)

    def _add_records(self, records: Records, numbers: Mapping[int, list[Decimal | None]], first: int, end: int) -> None:
        if first == end:
            return
        for position, running in self._sums.items():
            values = numbers[position][first:end]
            running.recent = [*running.recent[-20:], *filter(None, values)]
            running.total += sum(filter(None, values))
            if self.first_unreadable is None and position in self._check.amounts and None in values:
                self.first_unreadable = records.lines[first + values.index(None)]
        self.count += end - first
        self._previous = records.line(end - 1)

    def _is_set_aside(self, candidate: Candidate) -> bool:
        if candidate.verdict() is Verdict.RECORD:
            is_first = not self.count and candidate.kind is Kind.BARE
            if is_first or (candidate.kind is Kind.SUBTOTAL and len(self._suspects) < 2):
                self._suspects.append(candidate)
            return False
        self._candidates.append(candidate)
        for running in self._sums.values():
            running.boundaries[running.total] = self.count
            running.at_last_total = running.total
        return True

    def _candidate(self, records: Records, index: int, values: dict[int, Decimal]) -> Candidate:
        line = records.line(index)
        row = line.cells
        label = label_of(row, self._previous.cells if self._previous else ())
        is_last = line.number in self._last_lines
        loose_values = [] if values or not label else self._loose_values(row, label)
        match = self._match(values, loose_values, label, is_last=is_last)
        is_worth_checking = bool(label or match)
        return Candidate(
            line=line,
            label=label,
            values=values,
            loose_values=loose_values,
            match=match,
            sums={position: running.total for position, running in self._sums.items()},
            count=self.count,
            sums_since_last_total={
                position: running.total - running.at_last_total for position, running in self._sums.items()
            },
            lacks=self._lacks(row),
            is_last=is_last,
            stands_out=is_last and self._stands_out(row, values, match, label),
            is_valid=is_worth_checking and index not in records.faults and self._check.would_load(row),
            has_a_date=is_worth_checking and any(date_readings(cell.strip()) for cell in row),
        )

    def _loose_values(self, row: Sequence[str], label: Label) -> list[Decimal]:
        """In a row of the usual width, the other columns have numbers of their own."""
        cells = (
            [*label.numbers]
            if self._check.has_the_shape(row) and label.kind is not Kind.COUNT
            else [*label.numbers, *row]
        )
        numbers = (number_in(cell, self._mark) for cell in cells if not date_readings(cell.strip()))
        return [number for number in numbers if number is not None]

    def _match(
        self, values: Mapping[int, Decimal], loose_values: Sequence[Decimal], label: Label | None, *, is_last: bool
    ) -> Match | None:
        """If a row has amounts, one of those must be the sum. A whole number, such as a quantity, will not do."""
        amounts = {position: value for position, value in values.items() if position in self._check.amounts}
        tried = list((amounts or values).items()) if label else list(amounts.items())
        tried += [(position, value) for value in loose_values for position in self._sums]
        matches = []
        for position, value in tried:
            running = self._sums[position]
            if value == running.total and (value or is_last):
                matches.append(Match(value, position, self.count, is_of_all=True))
            elif value and (before := running.boundaries.get(running.total - value)) is not None:
                matches.append(Match(value, position, self.count - before, is_of_all=False))
        could_be_a_count = is_last and (loose_values or (label and label.kind is Kind.COUNT) or _has_no_places(values))
        if could_be_a_count and self.count in [*values.values(), *loose_values]:
            matches.append(Match(Decimal(self.count), None, self.count, is_of_all=True))
        return next(iter(matches), None)

    def _lacks(self, row: Sequence[str]) -> int:
        """An optional text, such as a note, does not count, and nor does a column of numbers."""
        check = self._check
        above = self._previous.cells if self._previous else None
        lacking = 0
        for position in check.in_every_row:
            column = check.columns[position]
            is_telling = column.required or not isinstance(column.rule, TextRule)
            is_usual = _is_filled(above, position) if above else column.required or position in check.dates
            if is_telling and is_usual and position not in check.quantities and not _is_filled(row, position):
                lacking += 1
        return lacking

    def _stands_out(
        self, row: Sequence[str], values: Mapping[int, Decimal], match: Match | None, label: Label | None
    ) -> bool:
        """Whether a last row differs from the records in a way that would mean little by itself."""
        if self._check.has_children or not self._previous:
            return False
        above = self._previous.cells
        if any(_is_a_code(cell) and _has_small_letters(other) for cell, other in zip(row, above, strict=False)):
            return True
        if match and match.position is None:
            return False
        is_largest = any(
            abs(value) > max(map(abs, self._sums[position].recent), default=0) for position, value in values.items()
        )
        if not match or label:
            return is_largest
        lacks_any = any(_is_filled(above, position) and not _is_filled(row, position) for position in range(len(above)))
        is_unlikely = match.rows > 2 or len(match.value.normalize().as_tuple().digits) >= _UNLIKELY_DIGITS
        return is_unlikely and (is_largest or lacks_any)

    def verdicts(self) -> Iterator[tuple[Candidate, Verdict]]:
        """For each row that may not be a record, in the file's order."""
        closing = [each for each in self._candidates if each.is_last and each.verdict() is Verdict.TOTAL]
        is_confirmed = any(each.match and each.match.is_of_all for each in closing)
        # A grand total that agrees has counted the suspects, which proves them to be records.
        suspects = [each for each in self._suspects if not is_confirmed or not each.count]
        for candidate in sorted([*self._candidates, *suspects], key=lambda each: each.line.number):
            verdict = candidate.verdict(file_has_totals=any(each is not candidate for each in closing))
            if not candidate.count and candidate.kind is Kind.BARE and not candidate.is_last:
                verdict = self._verdict_at_the_top(candidate, verdict)
            if verdict is not Verdict.RECORD:
                yield candidate, verdict

    def _verdict_at_the_top(self, candidate: Candidate, verdict: Verdict) -> Verdict:
        """A total may also stand above the rows that it adds up."""
        was_counted = verdict is Verdict.RECORD
        candidate.count = self.count - was_counted
        candidate.sums_since_last_total = candidate.sums
        for position, value in candidate.values.items():
            candidate.sums[position] = self._sums[position].total - (value if was_counted else 0)
            if value and value == candidate.sums[position]:
                candidate.match = Match(value, position, candidate.count, is_of_all=True)
                return Verdict.TOTAL if candidate.lacks or not candidate.is_valid else Verdict.DOUBT
        return verdict


def _is_filled(row: Sequence[str], position: int) -> bool:
    return position < len(row) and bool(row[position].strip())


def _has_no_places(values: Mapping[int, Decimal]) -> bool:
    return any(value.as_tuple().exponent == 0 for value in values.values())


def _has_small_letters(text: str) -> bool:
    return text != text.upper() and not date_readings(text.strip())


def _is_a_code(text: str) -> bool:
    """Such as T, EOF or 99."""
    return bool(text.strip()) and text == text.upper()
