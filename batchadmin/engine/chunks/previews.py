"""In a dry run, the checked values of each record of a chunk that reached the writer."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from batchadmin.items.values.columns import DictsByColumn

Values = Mapping[str, Any]


class Previews:
    """Most records equal their rows, and then nobody asks for their values, so the values are kept in columns."""

    def __init__(self) -> None:
        self._columns: DictsByColumn | None = None  # of the first batch, which is usually the only one
        self._positions: dict[int, int] = {}  # by record, its place in those columns
        self._rows: dict[int, Values] = {}  # by record, for the rest
        self.names: set[str] = set()  # of the fields that any of them gives

    def add(self, indexes: Sequence[int], rows: Sequence[Values]) -> None:
        """A row for each of these records. A second row for a record adds to the first."""
        if isinstance(rows, DictsByColumn) and self._columns is None and not self._rows:
            self._columns = rows
            self._positions = dict(zip(indexes, range(len(rows)), strict=True))
            self.names.update(rows.columns)
            return
        for index, row in zip(indexes, rows, strict=True):
            self._rows[index] = {**self.of(index), **row}
            self.names.update(row)

    def among(self, indexes: Iterable[int]) -> list[int]:
        """Those of these records that reached the writer."""
        return [index for index in indexes if index in self._positions or index in self._rows]

    def __contains__(self, index: int) -> bool:
        return bool(self.among([index]))

    def of(self, index: int) -> Values:
        """A record's values, which are empty if it did not reach the writer."""
        if index in self._rows:
            return self._rows[index]
        if self._columns is not None and index in self._positions:
            return self._columns.row_in_columns(self._positions[index])
        return {}
