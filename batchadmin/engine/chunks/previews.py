"""In a dry run, the checked values of each record of a chunk that reached the writer."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

from batchadmin.items.values.columns import DictsByColumn

Values = Mapping[str, Any]


class Previews:
    """Most records equal their rows, and then nobody asks for their values. So those stay in their columns."""

    def __init__(self) -> None:
        self._places: dict[int, tuple[Sequence[Values], int]] = {}  # by record, some rows and a position among them
        self.names: set[str] = set()  # of the fields that any of them gives

    def add(self, rows: Sequence[Values], indexes: Sequence[int], positions: Iterable[int]) -> None:
        """The record at each index has the row at that position. A second row for a record adds to the first."""
        if isinstance(rows, DictsByColumn):
            self.names.update(rows.columns)
        else:
            self.names.update(*rows)
        if not self._places and len(set(indexes)) == len(indexes):
            self._places.update(zip(indexes, zip(repeat(rows), positions), strict=True))
            return
        for index, position in zip(indexes, positions, strict=True):
            self._places[index] = [{**self.of(index), **rows[position]}], 0

    def among(self, indexes: Iterable[int]) -> list[int]:
        """Those of these records that reached the writer."""
        return list(filter(self._places.__contains__, indexes))

    def __contains__(self, index: int) -> bool:
        return index in self._places

    def of(self, index: int) -> Values:
        """They are empty for a record that did not reach the writer."""
        if index not in self._places:
            return {}
        rows, position = self._places[index]
        return rows.copy_of(position) if isinstance(rows, DictsByColumn) else rows[position]
