"""Recognises the CSV rows that need no converting, without splitting them into cells.

A row is plain only if that is certain. Any other goes the ordinary way, which alone can accept or reject a value.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from datetime import date
from itertools import compress
from typing import Any, NamedTuple

from django.db import models

from batchadmin.items.files.formats.csv_dialect import SEPARATORS
from batchadmin.items.files.layout import Layout
from batchadmin.items.values.columns import convert_column, exact_decimal_pattern
from batchadmin.items.values.rules import DecimalRule, InputFormat, TextRule, ValueRule

# A subclass may prepare its values for the database, so types are exact.
_FIELDS = {
    *(models.CharField, models.TextField, models.DecimalField, models.DateField),
    *(models.IntegerField, models.BigIntegerField, models.PositiveIntegerField, models.PositiveBigIntegerField),
}
_REMEMBERED = 20_000
_NEVER = r'"\r\\\0'  # some versions of COPY take a backslash for the end of the data


class ClassifiedRows(NamedTuple):
    texts: list[str]  # of all the rows
    doubtful: list[int]
    known: dict[str, Sequence[Any]]  # by field of the key, values that mean nothing in the doubtful rows


class PlainRows:
    @staticmethod
    def can_read(layout: Layout, rules: Mapping[str, ValueRule]) -> bool:
        if layout.totals or layout.width != len(layout.header):
            return False
        if layout.quote_char != '"' or layout.escape_char or layout.separator not in SEPARATORS:
            return False
        if layout.exact_text:
            return False
        reads_every_column = sorted(layout.positions.values()) == list(range(len(layout.header)))
        return reads_every_column and all(type(rule.field) in _FIELDS and rule.is_pure for rule in rules.values())

    def __init__(
        self, layout: Layout, rules: Mapping[str, ValueRule], key: Collection[str], input_format: InputFormat
    ) -> None:
        self.names = sorted(rules, key=layout.positions.__getitem__)
        self._input_format = input_format
        self._separator = re.escape(layout.separator)
        self._key = key
        self._plain_cells: dict[str, set[str]] = {}  # by field, the cells that earlier batches showed to be plain
        self._captured: dict[str, ValueRule] = {}  # the fields whose cells a pattern alone cannot judge

        # One regular expression checks a whole batch, so that no Python code runs for each row or cell.
        bare = f"[^{self._separator}{_NEVER}\\n]*+"
        patterns = []
        for name in self.names:
            pattern = None if name in key else self._pattern(rules[name])
            if pattern is None:
                self._captured[name] = rules[name]
                pattern = f'("{bare}"|{bare})'
            patterns.append(pattern)
        cells = self._separator.join(patterns)
        is_a_record = rf'(?!"?(?:[\s\ufeff"{self._separator}]|{re.escape(layout.header[0])}))'  # not empty, no header
        any_cell = rf'(?:"[^"\r]*+(?:(?:""|\r\n)[^"\r]*+)*"|[^{self._separator}"\r\n]*+)'
        any_row = f"{any_cell}(?:{self._separator}{any_cell})*"
        # The first group has a plain row, and the last has any other. What is not a row at all fills neither.
        self._row = re.compile(rf"{is_a_record}({cells})\r?\n|({any_row}\r?\n)|(?s:.+)")

    def _pattern(self, rule: ValueRule) -> str | None:
        """None if each value has to be looked at."""
        if rule.validators or rule.choices:
            return None
        if isinstance(rule, TextRule):
            times = f"{{1,{rule.typed_by.max_length or ''}}}"
            bare = rf"(?!\s)[^{self._separator}{_NEVER}\n]{times}+(?<!\s)"
            quoted = rf'(?!\s)(?:[^{_NEVER}]|""){times}(?<!\s)'
        elif isinstance(rule, DecimalRule) and self._input_format.decimal_mark == ".":
            bare = quoted = exact_decimal_pattern(rule)
        else:
            return None
        may_be_empty = rule.field.null or (isinstance(rule, TextRule) and rule.field.blank)
        if may_be_empty:
            return f'(?:{bare}|"{quoted}"|""|)'
        return f'(?:{bare}|"{quoted}")'

    def match(self, text: str) -> list[tuple[str, ...]] | None:
        """One tuple for each row of these lines. None if they are not regular CSV."""
        found = self._row.findall(text if text.endswith("\n") else text + "\n")
        last = found[-1]
        if not last[0] and not last[-1]:
            return None
        return found

    def classify(self, matches: Sequence[tuple[str, ...]]) -> ClassifiedRows:
        """`compress` and sets pick out the few rows that need a look, without a Python loop over the rest."""
        plain, *captured, others = zip(*matches, strict=True)
        texts = list(plain)
        doubtful: set[int] = set()
        known: dict[str, Sequence[Any]] = {}
        if any(others):
            for position in compress(range(len(plain)), others):
                texts[position] = others[position].removesuffix("\n").removesuffix("\r")
                doubtful.add(position)
        for (name, rule), given in zip(self._captured.items(), captured, strict=True):
            cells = [cell.strip('"') for cell in given] if '"' in "".join(given) else list(given)
            for position in doubtful:  # so that they do not send the column the slow way
                cells[position] = cells[position - 1]
            if name in self._key:
                known[name], changed = self._convert(rule, cells)
            else:
                plain_cells = self._plain_cells.setdefault(name, set())
                new = set(cells) - plain_cells
                _, changed = self._convert(rule, list(new))
                if len(plain_cells) < _REMEMBERED:
                    plain_cells.update(new - changed)
            if changed:
                doubtful.update(compress(range(len(cells)), map(changed.__contains__, cells)))
        return ClassifiedRows(texts, sorted(doubtful), known)

    def _convert(self, rule: ValueRule, cells: list[str]) -> tuple[Sequence[Any], set[str]]:
        """The cells' values, and the cells that are not written exactly as their values would be."""
        if not cells:
            return [], set()
        values, _ = convert_column(rule, cells, self._input_format)
        if values == cells:
            return values, set()
        return values, {cell for cell, value in zip(cells, values, strict=True) if not _is_text_of(cell, value)}


def _is_text_of(cell: str, value: Any) -> bool:
    if value is None:
        return cell == ""
    return type(value) in (str, int, date) and str(value) == cell
