"""Asks about an unused column whose values fit a field that the file has no column for."""

from collections.abc import Mapping, Sequence

from batchadmin.errors import BadValue
from batchadmin.items.files.detect.header import ExpectedColumn, could_be_the_column
from batchadmin.items.files.layout import Layout
from batchadmin.items.files.records import Records
from batchadmin.items.values.dates import date_readings
from batchadmin.items.values.numbers import number_readings
from batchadmin.items.values.rules import BooleanRule, DateRule, DecimalRule, ValueRule
from batchadmin.text import quoted

_SAMPLE_SIZE = 20


def unused_columns(layout: Layout) -> dict[int, str]:
    """The headers of the columns that are not read, by position."""
    if layout.record_types.get("columns"):
        return {}
    used = {*layout.used_positions, layout.record_types.get("type_position")}
    return {position: name for position, name in enumerate(layout.header) if name and position not in used}


class UnusedColumnSurvey:
    """Any column would fit a text or a whole number, so only fields of more particular types are looked for."""

    def __init__(self, layout: Layout, expected: Mapping[str, ExpectedColumn]) -> None:
        self._layout = layout
        self._absent = {
            name: column.rule
            for name, column in expected.items()
            if name not in layout.positions and _is_particular(column.rule)
        }
        self._samples: dict[int, list[str]] = {position: [] for position in unused_columns(layout) if self._absent}

    def add(self, records: Records) -> None:
        for position, sample in self._samples.items():
            if len(sample) < _SAMPLE_SIZE:
                sample += list(filter(None, map(str.strip, records.column(position))))[:_SAMPLE_SIZE]

    def refuse_doubt(self) -> None:
        for name, rule in self._absent.items():
            for position, sample in self._samples.items():
                if fitting := self._fitting(rule, sample):
                    header = self._layout.header[position]
                    column = header if self._layout.header.count(header) == 1 else f"#{position + 1}"
                    raise could_be_the_column(name, column, f", since it has values such as {quoted(fitting[0])}")

    def _fitting(self, rule: ValueRule, sample: Sequence[str]) -> list[str]:
        """The cells that fit the rule, if most of the sample does. Otherwise none."""
        fitting = [cell for cell in sample if self._fits(rule, cell)]
        return fitting if 2 * len(fitting) > len(sample) else []

    def _fits(self, rule: ValueRule, cell: str) -> bool:
        if cell.isdigit():  # it could be any kind of number or code
            return isinstance(rule, DateRule) and bool(date_readings(cell))
        if isinstance(rule, DateRule):
            return bool(date_readings(cell))
        if isinstance(rule, DecimalRule):
            return bool(number_readings(cell))
        try:
            rule.from_text(cell, self._layout.input_format)
        except BadValue:
            return False
        return True


def _is_particular(rule: ValueRule) -> bool:
    return isinstance(rule, DateRule | DecimalRule | BooleanRule) or bool(rule.choices)
