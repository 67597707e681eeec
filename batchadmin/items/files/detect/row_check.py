"""Tells whether a row would be a valid record, while the survey has yet to decide how the file is written."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from batchadmin.errors import BadValue
from batchadmin.items.files.detect.currencies import CURRENCY_FIELD, contradictions
from batchadmin.items.files.detect.header import ExpectedColumn
from batchadmin.items.files.headings import named_width
from batchadmin.items.files.layout import Layout
from batchadmin.items.values.dates import DATE_ORDERS
from batchadmin.items.values.numbers import DECIMAL_MARKS
from batchadmin.items.values.rules import DateRule, DecimalRule, InputFormat, NumberRule, ValueRule


class RowCheck:
    """It also knows what each column holds. Its lists, such as `dates` and `amounts`, have column positions."""

    def __init__(self, layout: Layout, expected: Mapping[str, ExpectedColumn]) -> None:
        self._layout = layout
        self.named_width = named_width(layout.header)
        self.columns = {position: expected[name] for name, position in layout.positions.items()}
        self.rules = {position: column.rule for position, column in self.columns.items()}
        self.dates = self._of_type(DateRule)
        self.typed = self._of_type(DateRule) + self._of_type(NumberRule)
        children = [position for name, position in layout.positions.items() if "." in name]
        self.has_children = bool(layout.children)
        # In a record of several lines, a line may leave out the record's own values, or have no child.
        if self.has_children:
            self._may_be_empty = list(self.rules)
            self.in_every_row = children
        else:
            self._may_be_empty = [layout.positions[name] for name in layout.optional]
            self.in_every_row = list(self.rules)
        self.quantities = [
            position
            for position in self._of_type(NumberRule)
            if position in self.in_every_row and self._adds_up(position)
        ]
        self.amounts = [position for position in self.quantities if isinstance(self.rules[position], DecimalRule)]

    def _of_type(self, kind: type[ValueRule]) -> list[int]:
        return [position for position, rule in self.rules.items() if isinstance(rule, kind)]

    def _adds_up(self, position: int) -> bool:
        """Whether a total of this column would mean anything. Keys and codes are numbers too."""
        rule = self.rules[position]
        return not (self.columns[position].is_key or rule.choices or rule.field.is_relation)

    def has_the_shape(self, row: Sequence[str]) -> bool:
        """Rows may differ in the empty cells that follow the last named column, and in nothing else."""
        return len(row) >= self.named_width and not "".join(row[self.named_width :]).strip()

    def would_load(self, row: Sequence[str], choices: Mapping[str, Any] | None = None) -> bool:
        """Whether the row is valid under those choices, with any value for an option that is still open."""
        if not self.has_the_shape(row) or self._contradicts_its_currency(row):
            return False
        given = replace(self._layout.input_format, **(choices or {}))
        candidates = {
            replace(given, date_order=given.date_order or order, decimal_mark=given.decimal_mark or mark)
            for order in DATE_ORDERS
            for mark in DECIMAL_MARKS
        }
        return any(self._fits(row, candidate) for candidate in candidates)

    def _contradicts_its_currency(self, row: Sequence[str]) -> bool:
        currency = self._layout.positions.get(CURRENCY_FIELD)
        if currency is None or not row[currency].strip():
            return False
        return any(contradictions([row[position]], [row[currency]]) for position in self.amounts)

    def _fits(self, row: Sequence[str], input_format: InputFormat) -> bool:
        try:
            for position, rule in self.rules.items():
                if row[position].strip() or position not in self._may_be_empty:
                    rule.from_text(row[position], input_format)
        except BadValue:
            return False
        return True
