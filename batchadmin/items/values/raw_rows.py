"""Records that are held as their CSV text, which PostgreSQL is known to read as we would."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

Columns = Mapping[str, Sequence[Any]]


@dataclass
class RawRows:
    texts: Sequence[str]
    names: Sequence[str]  # of the fields, in the order of the cells
    separator: str
    convert: Callable[[Sequence[str]], Columns]
    known: Columns  # the columns that have been converted already
    _last_pick: tuple[Sequence[int], "RawRows"] | None = field(default=None, init=False)

    @property
    def columns(self) -> dict[str, Sequence[Any]]:
        return {name: RawColumn(self, name) for name in self.names}

    @cached_property
    def converted(self) -> Columns:
        return self.convert(self.texts)

    def only(self, positions: Sequence[int]) -> "RawRows":
        """Each column asks in turn, and they must all get the same rows."""
        if self._last_pick:
            last_positions, last_rows = self._last_pick
            if last_positions is positions:
                return last_rows
        # `map` picks the values without running Python code for each row.
        texts = list(map(self.texts.__getitem__, positions))
        known = {name: list(map(values.__getitem__, positions)) for name, values in self.known.items()}
        rows = replace(self, texts=texts, known=known)
        self._last_pick = positions, rows
        return rows


class RawColumn(Sequence[Any]):
    """Looking at a value converts all the rows."""

    def __init__(self, rows: RawRows, name: str) -> None:
        self.rows = rows
        self.name = name

    @property
    def _values(self) -> Sequence[Any]:
        if not self.rows.texts:
            return ()
        if self.name in self.rows.known:
            return self.rows.known[self.name]
        return self.rows.converted[self.name]

    def __len__(self) -> int:
        return len(self.rows.texts)

    def __getitem__(self, index: Any) -> Any:
        return self._values[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)
