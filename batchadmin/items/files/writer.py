"""Writers of files. They only turn items into bytes: `draft.py` makes those restartable."""

import csv
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from batchadmin import plain_json
from batchadmin.errors import BatchError, InvalidJobDefinition
from batchadmin.text import spreadsheet_text

if TYPE_CHECKING:
    from batchadmin.engine.steps.run import Run

Target = str | Callable[["Run"], Any]


class FileWriter:
    """`target` names the parameter that holds the path, or is a function `fn(run)` that gives it."""

    def __init__(self, fields: Sequence[str], *, target: Target = "target") -> None:
        if isinstance(fields, str) or not fields or not all(isinstance(name, str) for name in fields):
            raise InvalidJobDefinition(f"Give {type(self).__name__} a list of the fields to write.")
        self.fields, self.target = list(fields), target

    @property
    def preamble(self) -> bytes:
        return b""

    def encode(self, items: Iterable[Any]) -> bytes:
        raise NotImplementedError

    def __call__(self, items: Sequence[Any], run: "Run") -> None:
        run._chunk().output.append(self.encode(items))

    def _values(self, item: Any) -> list[Any]:
        try:
            return [item[name] if isinstance(item, Mapping) else getattr(item, name) for name in self.fields]
        except (KeyError, AttributeError) as error:
            raise BatchError(f"An item lacks one of {type(self).__name__}'s fields: {error}.") from None


class CsvWriter(FileWriter):
    """`bom` makes Excel read the file as UTF-8. With `escape_formulas` off, text is written exactly."""

    def __init__(
        self, fields: Sequence[str], *, target: Target = "target", bom: bool = False, escape_formulas: bool = True
    ) -> None:
        super().__init__(fields, target=target)
        self._bom, self.escape_formulas = bom, escape_formulas

    @property
    def preamble(self) -> bytes:
        return (("\ufeff" if self._bom else "") + csv_text([self.fields], self.escape_formulas)).encode()

    def encode(self, items: Iterable[Any]) -> bytes:
        return csv_text(map(self._values, items), self.escape_formulas).encode()


class JsonLinesWriter(FileWriter):
    def encode(self, items: Iterable[Any]) -> bytes:
        objects = (dict(zip(self.fields, self._values(item), strict=True)) for item in items)
        return "".join(plain_json.dumps(each) + "\n" for each in objects).encode()


def csv_text(rows: Iterable[Sequence[Any]], escape_formulas: bool = True) -> str:
    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return spreadsheet_text(value) if escape_formulas else value
        if isinstance(value, bool | dict | list):
            return plain_json.dumps(value)
        return value if value is None or isinstance(value, int | float) else plain_json.spell(value)

    text = io.StringIO(newline="")
    csv.writer(text).writerows(map(cell, row) for row in rows)
    return text.getvalue()
