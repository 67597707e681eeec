"""Looks quickly for signs that a file has totals, without adding its rows up exactly."""

from itertools import compress
from operator import not_

from batchadmin.items.files.detect.labels import ANY_LABEL_WORD, STEMS, label_of
from batchadmin.items.files.detect.row_check import RowCheck
from batchadmin.items.files.detect.sums import number_in, rough_sum
from batchadmin.items.files.layout import Line
from batchadmin.items.files.records import Records


class FirstLook:
    """Watches the survey's first pass. If it sees no sign of totals, a long file needs no pass to add it up."""

    def __init__(self, check: RowCheck) -> None:
        self._check = check
        self._has_a_sign_of_totals = False
        self._sums = dict.fromkeys(check.quantities, 0.0)
        self._marks: set[str | None] = set()  # the decimal marks with which the sums were made
        self._count = 0

    def add(self, records: Records, mark: str | None) -> None:
        begins_with_a_label = not self._count and label_of(records.rows[0])
        has_a_sign = self._has_a_sign_of_totals or begins_with_a_label
        if has_a_sign or rows_with_label_words(records) or rows_lacking_a_value(records, self._check):
            self._has_a_sign_of_totals = True
            return
        self._marks.add(mark)
        self._count += len(records)
        for position in self._sums:
            self._sums[position] += rough_sum(records.column(position), mark)

    def may_have_totals(self, last: Line, mark: str | None) -> bool:
        if self._has_a_sign_of_totals or self._marks != {mark} or label_of(last.cells):
            return True
        for position, total in self._sums.items():
            value = number_in("".join(last.cells[position : position + 1]), mark)
            if value is None:
                continue
            # The sum is rough, and in this pass some formats give only the whole part of each number.
            difference = abs(abs(float(value)) - abs(total - float(value)))
            is_not_the_sum = difference > self._count + abs(total) / 1e9  # false for NaN too
            if not is_not_the_sum or abs(value - self._count) <= 1:
                return True
        return False


def rows_with_label_words(records: Records) -> list[int]:
    text = records.letters
    stems = [stem for stem in STEMS if stem in text]
    if not stems:
        return []
    texts = list(map(str.lower, map("\n".join, records.rows)))
    with_a_stem = {index for stem in stems for index, each in enumerate(texts) if stem in each}
    return [index for index in with_a_stem if ANY_LABEL_WORD.search(texts[index])]


def rows_lacking_a_value(records: Records, check: RowCheck) -> set[int]:
    """The rows that have no date, or no value for a required field."""
    if check.has_children or not check.amounts:
        return set()
    lacking: set[int] = set()
    for position, column in check.columns.items():
        if position in check.amounts or not (column.required or position in check.dates):
            continue
        cells = records.column(position)
        if not all(cells):
            lacking.update(compress(range(len(cells)), map(not_, cells)))
    return lacking
