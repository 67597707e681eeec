"""Adds a file's rows up, and finds those that may be totals. Loading one would double a sum."""

import sys
from bisect import bisect
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from batchadmin.items.files.detect.first_look import rows_lacking_a_value, rows_with_label_words
from batchadmin.items.files.detect.labels import Kind, Label, label_of, names_an_amount
from batchadmin.items.files.detect.row_check import RowCheck
from batchadmin.items.files.detect.sums import number_in, numbers_in
from batchadmin.items.files.detect.verdicts import Candidate, Match, Verdict
from batchadmin.items.files.layout import Line
from batchadmin.items.files.records import Records
from batchadmin.items.values.dates import date_readings
from batchadmin.items.values.rules import TextRule

_UNLIKELY_DIGITS = 4  # an amount with this many digits is unlikely to equal a sum by chance
_FEW_ROWS = 10  # any amount is unlikely to equal the sum of more rows than this by chance
_LONGEST_CODE = 4
_MOST_SUSPECTS = 200
_COUNTS = (Kind.COUNT, Kind.COUNT_OR_NAME)


@dataclass
class _RunningSum:
    """The sum of one column over the records so far."""

    total: Decimal = Decimal(0)
    at_last_total: Decimal = Decimal(0)
    # By the sum at the start of the file and at each total, the number of records there.
    boundaries: dict[Decimal, int] = field(default_factory=lambda: {Decimal(0): 0})
    recent: list[Decimal] = field(default_factory=list)


class TotalsFinder:
    def __init__(
        self,
        check: RowCheck,
        mark: str | None,
        last_lines: Collection[int],
        kept: Collection[int],
        skipped: Sequence[int],
    ) -> None:
        """`last_lines` are those that no ordinary record follows. `kept` are known to be records.

        The lines in `skipped` do not come here, but each may be a subtotal, after which the sums begin again.
        """
        self._check = check
        self._mark = mark
        self._last_lines = last_lines
        self._kept = kept
        self._skipped = deque(sorted(skipped))
        self._sums = {position: _RunningSum() for position in check.quantities}
        self._previous: Line | None = None  # the last record
        self.count = 0
        self._count_at_last_total = 0
        self.first_unreadable: int | None = None  # the first line whose amount is missing from the sums
        self._candidates: list[Candidate] = []
        self._suspects: list[Candidate] = []  # labelled rows that pass for records, unless the file has totals

    def add(self, records: Records) -> None:
        numbers = {position: numbers_in(records.column(position), self._mark) for position in self._sums}
        lines = records.lines
        to_look_at = {*rows_with_label_words(records), *rows_lacking_a_value(records, self._check)}
        to_look_at.update(index for index, line in enumerate(lines) if line in self._last_lines)
        if not self._previous:
            to_look_at.add(0)
        after_skipped = set()
        while self._skipped and self._skipped[0] < lines[-1]:
            after_skipped.add(bisect(lines, self._skipped.popleft()))
        first = 0
        for index in sorted(to_look_at | after_skipped):
            self._add_records(records, numbers, first, index)
            first = index
            if index in after_skipped:
                self._begin_a_section()
            if lines[index] in self._kept or index not in to_look_at:
                continue
            values = {position: value for position in numbers if (value := numbers[position][index]) is not None}
            if self._is_set_aside(self._candidate(records, index, values)):
                first += 1
        self._add_records(records, numbers, first, len(records))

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
            is_suspect = candidate.kind in (Kind.TOTAL, Kind.AFTER_ITS_ROWS, Kind.FIGURE_OR_NAME)
            is_a_matching_name = candidate.kind is Kind.IN_A_NAME and candidate.match is not None
            if (is_suspect or is_a_matching_name) and len(self._suspects) < _MOST_SUSPECTS:
                self._suspects.append(candidate)
            return False
        self._candidates.append(candidate)
        self._begin_a_section()
        return True

    def _begin_a_section(self) -> None:
        self._count_at_last_total = self.count
        for running in self._sums.values():
            running.boundaries[running.total] = self.count
            running.at_last_total = running.total

    def _candidate(self, records: Records, index: int, values: dict[int, Decimal]) -> Candidate:
        line = records.line(index)
        row = line.cells
        below = records.rows[index + 1] if index + 1 < len(records) else ()
        label = label_of(row, self._previous.cells if self._previous else (), below)
        is_last = line.number in self._last_lines
        loose_values = [] if values or not label else self._loose_values(row, label)
        match = self._match(values, loose_values, label, is_last=is_last)
        if is_last and not match and not label:
            match = self._match_of_a_trailer(row, values)
        is_worth_checking = bool(label or match)
        last_total = self._candidates[-1] if self._candidates else None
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
            follows_a_total=last_total is not None and last_total.count == self.count and _is_of_all(last_total),
            has_its_own_key=label is not None and self._has_its_own_key(row, label),
            has_label_as_a_note=label is not None and not self._is_required(label.position),
            may_be_a_child=self._check.has_children,
            stands_out=is_last and self._stands_out(row, values, match, label),
            is_valid=is_worth_checking and index not in records.faults and self._check.would_load(row),
            has_a_date=is_worth_checking and any(date_readings(cell.strip()) for cell in row),
        )

    def _loose_values(self, row: Sequence[str], label: Label) -> list[Decimal]:
        """The numbers in a labelled row that has none in the columns of numbers.

        In a row of the usual width only the label's cell counts, since the other columns have numbers of their own.
        """
        cells = list(label.numbers)
        if label.kind in _COUNTS or not self._check.has_the_shape(row):
            cells += row
        numbers = (number_in(cell, self._mark) for cell in cells if not date_readings(cell.strip()))
        return [number for number in numbers if number is not None]

    def _match(
        self, values: Mapping[int, Decimal], loose_values: Sequence[Decimal], label: Label | None, *, is_last: bool
    ) -> Match | None:
        """The number in the row that is the sum or the count of the rows above, if there is one.

        If the row has amounts, the sum must be one of those. A whole number, such as a quantity, will not do.
        """
        amounts = {position: value for position, value in values.items() if position in self._check.amounts}
        is_a_count = label is not None and label.kind in _COUNTS
        possible_sums: list[tuple[int, Decimal]] = []
        if not is_a_count:
            possible_sums += values.items() if label and not amounts else amounts.items()
            possible_sums += [(position, value) for value in loose_values for position in self._sums]
        must_be_of_all = label is not None and is_last and self._closes_the_file(label)
        for position, value in possible_sums:
            running = self._sums[position]
            if value == running.total and (value or is_last):
                return Match(value, position, self.count, is_of_all=True)
            before = running.boundaries.get(running.total - value)
            if not value and label and running.total == running.at_last_total:  # its rows cancel each other out
                before = self._count_at_last_total
            elif not value:
                before = None
            if before is not None and before < self.count and not must_be_of_all:
                return Match(value, position, self.count - before, is_of_all=False)
        could_be_a_count = is_last and (loose_values or is_a_count or any(map(_is_written_whole, amounts.values())))
        if could_be_a_count and self.count in [*values.values(), *loose_values]:
            return Match(Decimal(self.count), None, self.count, is_of_all=True)
        return None

    def _closes_the_file(self, label: Label) -> bool:
        """For a last row, whether it must add up all the rows, and not only those since the last total."""
        has_subtotals = any(each.kind in (Kind.SUBTOTAL, Kind.AFTER_ITS_ROWS) for each in self._candidates)
        return label.kind is Kind.TOTAL and (label.is_grand or has_subtotals)

    def _match_of_a_trailer(self, row: Sequence[str], values: Mapping[int, Decimal]) -> Match | None:
        """The same for a last row that has a code instead of a label.

        A trailer's count may include the header and itself, and its sum may have no sign.
        """
        has_a_date = any(date_readings(cell.strip()) for cell in row)  # then EDF is more likely a name
        if not self._has_a_code(row, 1 if has_a_date else _LONGEST_CODE):
            return None
        for position in self._check.amounts:
            value = values.get(position)
            if value and value == -self._sums[position].total:
                return Match(value, position, self.count, is_of_all=True)
            recent = self._sums[position].recent  # it has no zeros
            others_are_whole = bool(recent) and all(map(_is_written_whole, recent))
            if value and not others_are_whole and _is_written_whole(value) and value - self.count in (1, 2):
                return Match(value, None, self.count, is_of_all=True)
        return None

    def _has_a_code(self, row: Sequence[str], longest: int = sys.maxsize) -> bool:
        """Whether the row has a code such as T, EOF or 99, where the record above has a name."""
        above = self._previous.cells if self._previous else ()
        return any(
            0 < len(cell.strip()) <= longest and cell == cell.upper() and _has_small_letters(other)
            for cell, other in zip(row, above, strict=False)
        )

    def _is_required(self, position: int) -> bool:
        return position in self._check.columns and self._check.columns[position].required

    def _has_its_own_key(self, row: Sequence[str], label: Label) -> bool:
        above = self._previous.cells if self._previous else ()
        keys = [at for at, column in self._check.columns.items() if column.is_key and at not in self._check.dates]
        if label.position in keys:
            return False
        return any(
            _is_filled(row, at) and row[at : at + 1] != above[at : at + 1] and not label_of([row[at]]) for at in keys
        )

    def _lacks(self, row: Sequence[str]) -> int:
        """How many values the record above has that this row lacks. Optional texts and quantities do not count."""
        check = self._check
        above = self._previous.cells if self._previous else None
        lacking = 0
        for position in check.in_every_row:
            column = check.columns[position]
            is_telling = column.required or not isinstance(column.rule, TextRule)
            if above:
                is_usual = _is_filled(above, position)
            else:
                is_usual = column.required or position in check.dates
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
        if self._has_a_code(row) or (match and any(map(names_an_amount, row))):
            return True
        if match and match.position is None:
            return False
        is_largest = any(
            abs(value) > max(map(abs, self._sums[position].recent), default=0) for position, value in values.items()
        )
        if not match or label:
            return is_largest
        lacks_any = any(_is_filled(above, position) and not _is_filled(row, position) for position in range(len(above)))
        has_many_digits = len(match.value.normalize().as_tuple().digits) >= _UNLIKELY_DIGITS
        if match.rows > _FEW_ROWS or (match.rows > 2 and has_many_digits):
            return True
        return (match.rows > 2 or has_many_digits) and (is_largest or lacks_any)

    def verdicts(self) -> Iterator[tuple[Candidate, Verdict]]:
        """Yields each row that may not be a record with its verdict, in the file's order."""
        closing = [each for each in self._candidates if each.is_last and each.verdict() is Verdict.NOT_A_RECORD]
        is_confirmed = any(map(_is_of_all, closing))
        kinds_set_aside = {each.kind for each in self._candidates}
        # A grand total that agrees has counted the suspects, which proves them to be records.
        suspects = [each for each in self._suspects if not is_confirmed or not each.count]
        if is_confirmed:
            kinds_set_aside.clear()
        for candidate in sorted([*self._candidates, *suspects], key=lambda each: each.line.number):
            verdict = candidate.verdict(file_has_totals=any(each is not candidate for each in closing))
            if not candidate.count and candidate.kind is Kind.TOTAL and not candidate.is_last:
                verdict = self._verdict_at_the_top(candidate, verdict)
            if verdict is Verdict.RECORD and candidate.kind in kinds_set_aside:
                verdict = Verdict.DOUBT  # other rows with such a label are not ordinary records
            if verdict is not Verdict.RECORD:
                yield candidate, verdict

    def _verdict_at_the_top(self, candidate: Candidate, verdict: Verdict) -> Verdict:
        """A total may also stand above the rows that it adds up."""
        was_counted = verdict is Verdict.RECORD
        candidate.count = self.count - 1 if was_counted else self.count
        candidate.sums_since_last_total = candidate.sums
        for position, value in candidate.values.items():
            candidate.sums[position] = self._sums[position].total - (value if was_counted else 0)
            if value and value == candidate.sums[position]:
                candidate.match = Match(value, position, candidate.count, is_of_all=True)
                return Verdict.NOT_A_RECORD if candidate.lacks or not candidate.is_valid else Verdict.DOUBT
        return verdict


def _is_filled(row: Sequence[str], position: int) -> bool:
    return position < len(row) and bool(row[position].strip())


def _is_written_whole(value: Decimal) -> bool:
    return value.as_tuple().exponent == 0


def _has_small_letters(text: str) -> bool:
    return text != text.upper() and not date_readings(text.strip())


def _is_of_all(candidate: Candidate) -> bool:
    return candidate.match is not None and candidate.match.is_of_all and candidate.kind in (Kind.TOTAL, Kind.COUNT)
