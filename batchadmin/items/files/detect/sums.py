"""Reads a column as numbers, for adding it up."""

import re
from collections.abc import Sequence
from decimal import Decimal

from batchadmin.items.values.numbers import parse_number

PRECISION = 100  # digits, so that no real sum is rounded

_PLAIN_COLUMN = re.compile(r"(?:-?[0-9]{1,40}(?:\.[0-9]{1,30})?\|)*")


def numbers_in(rows: Sequence[Sequence[str]], position: int, mark: str | None) -> list[Decimal | None]:
    """None for each row that has no number there."""
    cells = [row[position] if position < len(row) else "" for row in rows]
    joined = "|".join(cells) + "|"
    if mark != "," and joined.count("|") == len(cells) and _PLAIN_COLUMN.fullmatch(joined):
        return list(map(Decimal, cells))
    return [number_in(cell, mark) for cell in cells]


def number_in(cell: str, mark: str | None) -> Decimal | None:
    try:
        return parse_number(cell.strip(), mark)
    except ValueError:
        return None
