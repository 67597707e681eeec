"""Reads a column as numbers, for adding it up."""

from collections.abc import Sequence
from decimal import Decimal

from batchadmin.items.values.numbers import parse_number
from batchadmin.items.values.usual_values import plain_numbers

PRECISION = 100  # digits, so that no real sum is rounded


def numbers_in(cells: Sequence[str], mark: str | None) -> list[Decimal | None]:
    """None for each cell that has no number."""
    usual = plain_numbers(cells, mark)
    if usual is None:
        return [number_in(cell, mark) for cell in cells]
    numbers: list[Decimal | None] = list(map(Decimal, usual.values))
    for index in usual.others:
        numbers[index] = number_in(cells[index], mark)
    return numbers


def rough_sum(cells: Sequence[str], mark: str | None) -> float:
    """A sum in floats, which is several times quicker than an exact one."""
    thousands = "." if mark == "," else ","
    joined = "|".join(cells)
    needs_rewriting = mark == "," or "," in joined
    texts = joined.replace(thousands, "").replace(",", ".").split("|") if needs_rewriting else cells
    try:
        return sum(map(float, texts))
    except ValueError:
        return float(sum(filter(None, numbers_in(cells, mark))))


def number_in(cell: str, mark: str | None) -> Decimal | None:
    try:
        return parse_number(cell.strip(), mark)
    except ValueError:
        return None
