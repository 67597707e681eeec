"""Columns of decimals, dates or date-times that are held as text. Databases and files take and give that."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any


class ExactTexts(Sequence[Any]):
    """It has the exact text of each value, or None. `parse` reads one, and only if some code asks for the value."""

    def __init__(self, texts: Sequence[str | None], parse: Callable[[str], Any]) -> None:
        self.texts = texts
        self.parse = parse

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return ExactTexts(self.texts[index], self.parse)
        text = self.texts[index]
        return None if text is None else self.parse(text)

    def __iter__(self) -> Iterator[Any]:
        parse = self.parse
        if all(self.texts):
            return map(parse, self.texts)  # type: ignore[arg-type]
        return iter([None if text is None else parse(text) for text in self.texts])


def texts_or_values(column: Sequence[Any]) -> Sequence[Any]:
    """The texts of an `ExactTexts` column, which need no parsing, or else the column as it is."""
    return column.texts if isinstance(column, ExactTexts) else column
