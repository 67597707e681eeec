"""Finds the rows that add up other rows, which would double a sum if they were loaded."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal

from batchadmin.items.files.records import Records
from batchadmin.items.values.dates import date_readings
from batchadmin.items.values.numbers import number_readings, parse_number

_LABEL = re.compile(r"\s*(?:(?:grand |sub[- ]?)?totals?\b|sum\s*+:?\s*$)(?P<rest>.*)", re.IGNORECASE | re.DOTALL)


def may_have_totals(records: Records) -> bool:
    text = (records.source or "".join(map("".join, records.rows))).lower()
    if "total" not in text and "sum" not in text:  # two searches spare a usual batch the loop
        return False
    return any(_LABEL.match(cell) for row in records.rows for cell in row)


def totals_records(rows: Iterable[list[str]], columns: Sequence[int], mark: str | None, count: int) -> list[int]:
    """A supplier can be called Total, so the label alone proves nothing: the number must be a sum, or come last."""
    overall = dict.fromkeys(columns, Decimal(0))
    section = dict.fromkeys(columns, Decimal(0))  # since the last totals row
    found: list[int] = []
    for record, row in enumerate(rows, 1):
        numbers = {}
        for position in columns:
            with suppress(ValueError, IndexError):
                numbers[position] = parse_number(row[position].strip(), mark)
        label = next(filter(None, map(_LABEL.match, row)), None)  # the first match, without a Python loop over cells
        if label and record > 1:
            adds_up = any(value and value in (overall[at], section[at]) for at, value in numbers.items())
            only_a_label = not label["rest"].strip(" :") and _words_in(row) == 1
            if only_a_label:
                is_a_total = adds_up or record == count
            else:  # the second record may simply have the same amount as the first
                is_a_total = adds_up and record > 2
            if is_a_total:
                found.append(record)
                section = dict.fromkeys(columns, Decimal(0))
                continue
        for position, value in numbers.items():
            overall[position] += value
            section[position] += value
    return found


def _words_in(row: list[str]) -> int:
    return sum(1 for cell in map(str.strip, row) if cell and not number_readings(cell) and not date_readings(cell))
