"""Decides how many fields a file's records have."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.detect.row_check import RowCheck
from batchadmin.items.files.layout import Layout, Line
from batchadmin.items.files.questions import answer
from batchadmin.items.files.records import MAX_COLUMNS, Records, too_many_columns
from batchadmin.ways_forward import ByHand

_BEFORE_A_COMMA = re.compile(r"\D*\d+")
_AFTER_A_COMMA = re.compile(r"\d{1,2}|\d{3}(\.\d+)?")


class WidthSurvey:
    """Rows may end with more empty cells than the header does, or with fewer, as long as they agree."""

    def __init__(self, layout: Layout, check: RowCheck, options: Mapping[str, Any]) -> None:
        self._layout = layout
        self._check = check
        self._is_declared = bool(options.get("trailing_separator"))
        self._widths: Counter[int] = Counter()
        self._first_wide: Line | None = None
        self._wide_rows_may_have_slipped = True

    def well_shaped(self, records: Records) -> Records:
        """Counts the rows, and returns those whose cells can be taken for what the header says."""
        if max(records.widths) > MAX_COLUMNS:
            raise too_many_columns(
                records.lines[next(i for i, row in enumerate(records.rows) if len(row) > MAX_COLUMNS)]
            )
        if set(records.widths) != {self._check.named_width}:
            records = records.only([index for index, row in enumerate(records.rows) if self._check.has_the_shape(row)])
        self._widths += records.widths
        if self._wide_rows_may_have_slipped and max(records.widths, default=0) > len(self._layout.header):
            self._look_at_wide_rows(records)
        if records.faults:
            return records.only([index for index in range(len(records)) if index not in records.faults])
        return records

    def _look_at_wide_rows(self, records: Records) -> None:
        for index, row in enumerate(records.rows):
            if len(row) > len(self._layout.header):
                self._first_wide = self._first_wide or records.line(index)
                if not self._may_have_slipped(row):
                    self._wide_rows_may_have_slipped = False
                    return

    def _may_have_slipped(self, row: list[str]) -> bool:
        """An unquoted 1,234.50 also makes a row too wide, and its last cell is empty if the last column was."""
        last = self._check.columns.get(self._check.named_width - 1)
        if self._layout.separator != "," or (last and last.required):
            return False
        return any(
            _BEFORE_A_COMMA.fullmatch(row[position]) and _AFTER_A_COMMA.fullmatch(row[position + 1])
            for position in self._check.quantities
        )

    def decide(self) -> int:
        """Of widths that are equally common, the narrowest."""
        width = max(sorted(self._widths), key=self._widths.__getitem__, default=self._check.named_width)
        is_wider = width > len(self._layout.header)
        if is_wider and self._wide_rows_may_have_slipped and self._first_wide and not self._is_declared:
            raise UnreadableInput(
                f"{self._layout.describe(self._first_wide)} has more fields than the header, as most rows do, "
                "and a comma may have split its number.",
                [
                    ByHand("put quotes around such numbers"),
                    answer("trailing_separator", "true", "if each row only ends with a comma"),
                ],
            )
        return width
