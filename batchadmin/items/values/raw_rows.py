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
        if not self._last_pick or self._last_pick[0] is not positions:
            known = {name: list(map(values.__getitem__, positions)) for name, values in self.known.items()}
            self._last_pick = positions, replace(self, texts=list(map(self.texts.__getitem__, positions)), known=known)
        return self._last_pick[1]


class RawColumn(Sequence[Any]):
    """Looking at a value converts all the rows."""

    def __init__(self, rows: RawRows, name: str) -> None:
        self.rows, self.name = rows, name

    @property
    def _values(self) -> Sequence[Any]:
        return (self.rows.known if self.name in self.rows.known else self.rows.converted)[self.name] if self else ()

    def __len__(self) -> int:
        return len(self.rows.texts)

    def __getitem__(self, index: Any) -> Any:
        return self._values[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)
