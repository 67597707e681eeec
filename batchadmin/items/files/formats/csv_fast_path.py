"""Recognises the CSV rows that need no converting, without splitting them into cells.

A row is plain only if that is certain. Any other goes the ordinary way, which alone can accept or reject a value.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from datetime import date
from itertools import compress
from typing import Any, NamedTuple

from django.db import models

from batchadmin.items.files.layout import Layout
from batchadmin.items.values.columns import convert_column, exact_spelling
from batchadmin.items.values.rules import DecimalRule, InputFormat, TextRule, ValueRule

# A subclass may prepare its values for the database, so types are exact.
_FIELDS = {
    *(models.CharField, models.TextField, models.DecimalField, models.DateField),
    *(models.IntegerField, models.BigIntegerField, models.PositiveIntegerField, models.PositiveBigIntegerField),
}
_REMEMBERED = 20_000
_NEVER = r'"\r\\\0'  # some versions of COPY take a backslash for the end of the data


class Sorted(NamedTuple):
    texts: list[str]  # of all the rows
    doubtful: list[int]
    known: dict[str, Sequence[Any]]  # by field of the key, values that mean nothing in the doubtful rows


class PlainRows:
    @classmethod
    def of(
        cls, layout: Layout, rules: Mapping[str, ValueRule], key: Collection[str], spelling: InputFormat
    ) -> "PlainRows | None":
        is_all_read = sorted(layout.positions.values()) == list(range(len(layout.header)))
        is_simple = all(type(rule.field) in _FIELDS and rule.is_pure for rule in rules.values())
        if not (layout.separator and is_all_read and is_simple) or layout.totals or layout.width != len(layout.header):
            return None
        return cls(
            layout, {name: rules[name] for name in sorted(rules, key=layout.positions.__getitem__)}, key, spelling
        )

    def __init__(
        self, layout: Layout, rules: Mapping[str, ValueRule], key: Collection[str], spelling: InputFormat
    ) -> None:
        self.names, self._spelling, self._separator = list(rules), spelling, re.escape(layout.separator)
        self._key, self._proven = key, dict[str, set[str]]()  # by field, cells that were found plain
        patterns = {name: None if name in key else self._pattern(rule) for name, rule in rules.items()}
        self._captured = {name: rules[name] for name, pattern in patterns.items() if pattern is None}
        bare = f"[^{self._separator}{_NEVER}\\n]*+"
        cells = self._separator.join(pattern or f'("{bare}"|{bare})' for pattern in patterns.values())
        is_a_record = rf'(?!"?(?:[\s\ufeff"{self._separator}]|{re.escape(layout.header[0])}))'  # not empty, no header
        any_cell = rf'(?:"[^"\r]*+(?:(?:""|\r\n)[^"\r]*+)*"|[^{self._separator}"\r\n]*+)'
        any_row = f"{any_cell}(?:{self._separator}{any_cell})*"
        self._row = re.compile(rf"{is_a_record}({cells})\r?\n|({any_row}\r?\n)|(?s:.+)")

    def _pattern(self, rule: ValueRule) -> str | None:
        """None if each value has to be looked at."""
        if rule.validators or rule.choices:
            return None
        if isinstance(rule, TextRule):
            times = f"{{1,{rule.typed_by.max_length or ''}}}"
            bare = rf"(?!\s)[^{self._separator}{_NEVER}\n]{times}+(?<!\s)"
            quoted = rf'(?!\s)(?:[^{_NEVER}]|""){times}(?<!\s)'
        elif isinstance(rule, DecimalRule) and self._spelling.decimal_mark == ".":
            bare = quoted = exact_spelling(rule)
        else:
            return None
        may_be_empty = rule.field.null or (isinstance(rule, TextRule) and rule.field.blank)
        return f'(?:{bare}|"{quoted}"' + ('|""|)' if may_be_empty else ")")

    def match(self, text: str) -> list[tuple[str, ...]] | None:
        """One tuple for each row of these lines. None if they are not regular CSV."""
        found = self._row.findall(text if text.endswith("\n") else text + "\n")
        return found if found[-1][0] or found[-1][-1] else None

    def sort(self, matches: Sequence[tuple[str, ...]]) -> Sorted:
        plain, *captured, others = zip(*matches, strict=True)
        texts, doubtful, known = list(plain), set[int](), {}
        for position in compress(range(len(plain)), others) if any(others) else ():
            texts[position] = others[position].removesuffix("\n").removesuffix("\r")
            doubtful.add(position)
        for (name, rule), given in zip(self._captured.items(), captured, strict=True):
            cells = [cell.strip('"') for cell in given] if '"' in "".join(given) else list(given)
            for position in doubtful:  # so that they do not send the column the slow way
                cells[position] = cells[position - 1]
            proven = self._proven.setdefault(name, set())
            new = cells if name in self._key else list(set(cells) - proven)
            values = convert_column(rule, new, self._spelling)[0] if new else []
            pairs = zip(new, values, strict=True) if values != new else ()
            if odd := {cell for cell, value in pairs if not _spells(cell, value)}:
                doubtful.update(compress(range(len(cells)), map(odd.__contains__, cells)))
            if name in self._key:
                known[name] = values
            elif len(proven) < _REMEMBERED:
                proven.update(set(new) - odd)
        return Sorted(texts, sorted(doubtful), known)


def _spells(cell: str, value: Any) -> bool:
    return cell == "" if value is None else type(value) in (str, int, date) and str(value) == cell
