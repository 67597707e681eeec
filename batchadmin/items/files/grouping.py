"""Finds where each record begins, in a file whose records have several lines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from django.db import models

from batchadmin.errors import BadValue, UnreadableInput
from batchadmin.items.files.layout import Layout
from batchadmin.items.files.record_queue import RecordQueue
from batchadmin.items.files.records import MAX_RECORD_LENGTH, Records, too_long
from batchadmin.items.values.field_rules import rule_for
from batchadmin.items.values.rules import ValueRule

MAX_LINES_IN_A_RECORD = 10_000

_FEWEST_ROWS_TO_PEEK = 16
_MOST_ROWS_TO_PEEK = 50_000  # so a chunk of records with many lines ends early


@dataclass(frozen=True)
class Groups:
    """Whole records. `rows` has all their lines."""

    rows: Records
    spans: Sequence[range]  # for each record, the indexes of its rows

    def __len__(self) -> int:
        return len(self.spans)

    def first(self, count: int) -> "Groups":
        spans = self.spans[:count]
        return Groups(self.rows.only(range(spans[-1].stop if spans else 0)), spans)


class Grouping:
    def __init__(self, layout: Layout, rules: Mapping[str, ValueRule]) -> None:
        self._input_format = layout.input_format
        self._key = [(layout.positions[name], rules[name]) for name in layout.group_by]
        if layout.number_heading:  # a mended reject's lines share its number, whatever its key is
            self._key = [(0, rule_for(models.BigIntegerField()))]
        self._child_type = layout.child_type

    def peek(self, queue: RecordQueue, count: int) -> Groups:
        """Up to `count` records, and none only at the end of the file."""
        wanted = min(max(2 * count, _FEWEST_ROWS_TO_PEEK), _MOST_ROWS_TO_PEEK)
        while True:
            rows = queue.peek(wanted)
            rows = rows.with_rows(list(rows.rows), {})  # they are looked at one by one, several times
            starts = self._starts(rows, count + 1)
            is_at_end = queue.ends_with(rows)
            if is_at_end and len(starts) <= count:
                starts.append(len(rows))
            if is_at_end or len(starts) > count or len(rows) < wanted or wanted >= _MOST_ROWS_TO_PEEK:
                break
            wanted = min(2 * wanted, _MOST_ROWS_TO_PEEK)
        spans = [range(start, end) for start, end in pairwise(starts)]
        for span in spans or [range(len(rows))]:
            _refuse_if_too_long(rows, span)
        return Groups(rows, spans).first(count)

    def key_of(self, row: Sequence[str]) -> tuple[Any, ...] | None:
        """The values, so that 007 and 7 are one number. None if the row leaves them all empty."""
        cells = self._key_cells(row)
        if not any(cells):
            return None
        rules = (rule for _, rule in self._key)
        return tuple(rule.value_or_text(cell, self._input_format) for rule, cell in zip(rules, cells, strict=True))

    def fault_in_key(self, row: Sequence[str]) -> BadValue | None:
        try:
            for (_, rule), cell in zip(self._key, self._key_cells(row), strict=True):
                if cell:
                    rule.from_text(cell, self._input_format)
        except BadValue as error:
            return error
        return None

    def _key_cells(self, row: Sequence[str]) -> list[str]:
        return [row[position].strip() if position < len(row) else "" for position, _ in self._key]

    def _starts(self, rows: Records, most: int) -> list[int]:
        """The first row always begins a record. A later row without a key continues the one before it."""
        starts: list[int] = []
        key = None
        previous_cells = None
        for index, row in enumerate(rows.rows):
            if self._child_type is not None:
                begins = row[-1] != self._child_type
            else:
                cells = self._key_cells(row)
                own_key = None if cells == previous_cells else self.key_of(row)
                begins = own_key is not None and own_key != key
                key = own_key or key
                previous_cells = cells
            if begins or not index:
                starts.append(index)
                if len(starts) == most:
                    break
        return starts


def _refuse_if_too_long(rows: Records, span: range) -> None:
    if len(span) > MAX_LINES_IN_A_RECORD:
        raise UnreadableInput(
            f"The record at line {rows.lines[span.start]:,} has more than {MAX_LINES_IN_A_RECORD:,} lines, the limit; "
            "check that this is the right file."
        )
    if sum(len("".join(rows.rows[index])) + len(rows.rows[index]) for index in span) > MAX_RECORD_LENGTH:
        raise too_long(f"The record at line {rows.lines[span.start]:,}")
