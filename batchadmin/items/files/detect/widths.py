"""Decides how many fields a file's records have."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.detect.row_check import RowCheck
from batchadmin.items.files.layout import Layout, Line
from batchadmin.items.files.questions import answer
from batchadmin.items.files.records import MAX_COLUMNS, Records, too_many_columns
from batchadmin.ways_forward import ByHand

FIELD_COUNT = "field_count"

_ROWS_TO_LOOK_AT = 1000
_BEFORE_A_COMMA = re.compile(r"\D*\d{1,3}")
_BEFORE_A_DECIMAL_COMMA = re.compile(r"\D*\d[\d. ]*")
_THOUSANDS = re.compile(r"\d{3}(\.\d+)?\D{0,5}")
_DECIMALS = re.compile(r"\d{1,4}\D{0,5}")
_QUOTED = re.compile(r'"[^"]*"')


def may_be_a_split_number(row: Sequence[str], position: int) -> bool:
    """Whether that cell and the next could be the two halves of an unquoted 1,234.50 or 12,50."""
    if position + 1 >= len(row):
        return False
    before, after = row[position].strip(), row[position + 1].strip()
    if _BEFORE_A_COMMA.fullmatch(before) and _THOUSANDS.fullmatch(after):
        return True
    return bool(_BEFORE_A_DECIMAL_COMMA.fullmatch(before) and "." not in before[-3:] and _DECIMALS.fullmatch(after))


def split_by_a_comma(layout: Layout, line: Line, problem: str) -> UnreadableInput:
    count = len(line.cells)
    return UnreadableInput(
        f"{layout.describe(line)} {problem}, as most rows do, and a comma may have split one of its values.",
        [
            ByHand("put quotes around such values"),
            answer(FIELD_COUNT, str(count), f"if each record has {count} fields"),
        ],
    )


class WidthSurvey:
    """Rows may end with more empty cells than the header does, or with fewer, as long as they agree."""

    def __init__(self, layout: Layout, check: RowCheck, options: Mapping[str, Any]) -> None:
        self._layout = layout
        self._check = check
        self._declared: int | None = options.get(FIELD_COUNT)
        self._widths: Counter[int] = Counter()
        # A comma in an unquoted value also makes a row wider. Without a header, only the columns that are read show it.
        self._needed = len(layout.header) if layout.has_header else max(layout.used_positions) + 1
        self._may_be_split = layout.separator == "," and not self._declared and not layout.record_types.get("columns")
        self._with_marks = set(check.amounts) - {layout.positions[name] for name in layout.implied_decimals}
        self._wide_rows = 0
        self._split_rows = 0
        self._first_split: Line | None = None

    def well_shaped(self, records: Records) -> Records:
        """Counts the rows, and returns those whose cells can be taken for what the header says."""
        if max(records.widths) > MAX_COLUMNS:
            too_wide = next(index for index, row in enumerate(records.rows) if len(row) > MAX_COLUMNS)
            raise too_many_columns(records.lines[too_wide])
        if set(records.widths) != {self._check.named_width}:
            records = records.only([index for index, row in enumerate(records.rows) if self._check.has_the_shape(row)])
        self._widths += records.widths
        if self._may_be_split and self._wide_rows < _ROWS_TO_LOOK_AT and max(records.widths, default=0) > self._needed:
            self._look_at_wide_rows(records)
        if records.faults:
            return records.only([index for index in range(len(records)) if index not in records.faults])
        return records

    def _look_at_wide_rows(self, records: Records) -> None:
        for index, row in enumerate(records.rows):
            if len(row) > self._needed:
                self._wide_rows += 1
                if self._could_be_split(row, records.text(index)):
                    self._split_rows += 1
                    self._first_split = self._first_split or records.line(index)

    def _could_be_split(self, row: list[str], text: str) -> bool:
        """Whether an unquoted comma may have made this row too wide.

        Under a header, such a row ends with an empty cell only if its last column was empty.
        """
        if not self._layout.has_header:
            return any(may_be_a_split_number(row, position) for position in self._with_marks)
        last = self._check.columns.get(self._check.named_width - 1)
        if last and last.required:
            return False
        spaces_after_commas = _QUOTED.sub("", text).rstrip().count(", ")  # as in Acme, Inc
        if 0 < spaces_after_commas < self._needed - 1:
            return True
        return any(may_be_a_split_number(row, position) for position in self._check.quantities)

    def decide(self) -> int:
        """The number of fields in a record. Of widths that are equally common, it takes the narrowest."""
        if self._declared and not self._layout.record_types.get("columns"):
            return max(self._declared, self._check.named_width)
        width = max(sorted(self._widths), key=self._widths.__getitem__, default=self._check.named_width)
        if width > self._needed and self._first_split and 2 * self._split_rows >= self._wide_rows:
            problem = "has more fields than the header" if self._layout.has_header else "has fields that are not read"
            raise split_by_a_comma(self._layout, self._first_split, problem)
        return width
