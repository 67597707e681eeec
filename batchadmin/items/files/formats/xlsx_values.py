"""The value that a stored cell stands for, which is the one that openpyxl would give it."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

from openpyxl.styles.numbers import is_date_format, is_timedelta_format
from openpyxl.utils.datetime import from_excel, from_ISO8601

from batchadmin.items.files.formats.xlsx_cells import Cell, Cells
from batchadmin.items.files.formats.xlsx_number_formats import GENERAL
from batchadmin.items.files.formats.xlsx_text import unescaped
from batchadmin.items.files.formats.xlsx_usual_rows import StoredCell
from batchadmin.items.files.records import checked_length

_is_date_format = lru_cache(maxsize=1024)(is_date_format)


def stored_number(text: str) -> int | float:
    return float(text) if "." in text or "e" in text or "E" in text else int(text)


class CellValues:
    """`number_formats` has the format of each style. The escapes in `shared_text` have been undone already."""

    def __init__(
        self, shared_text: Sequence[str], number_formats: Sequence[str], epoch: datetime, *, undoes_escapes: bool
    ) -> None:
        self._shared_text = shared_text
        self._number_formats = dict(enumerate(number_formats))
        self._epoch = epoch
        self._undoes_escapes = undoes_escapes

    def cells(self, row: Mapping[int, StoredCell], line: int) -> Cells:
        cells = {position: self.cell(stored) for position, stored in row.items()}
        # Cells can share one long text, so the row is measured before any text is copied.
        checked_length([cell.value for cell in cells.values() if isinstance(cell.value, str)], line)
        return cells

    def cell(self, stored: StoredCell) -> Cell:
        _, style, data_type, formula_tag, value_tag, text = stored
        number_format = self._number_formats.get(int(style or 0), GENERAL)
        data_type = data_type or "n"
        value = None
        if data_type == "inlineStr":
            if value_tag == "is":
                value = self.own_text(text)
                data_type = "s"
        elif value_tag == "v" and text:
            value, data_type = self._value_and_type(text, data_type, number_format)
        saved_result = text if formula_tag and value_tag == "v" else None
        return Cell(value, data_type, number_format, bool(formula_tag), saved_result)

    def shared_text(self, index: str) -> str:
        if "-" in index:  # Python would count from the end, and give some other cell's text
            raise ValueError(f"there is no shared text {index}")
        return self._shared_text[int(index)]

    def own_text(self, text: str) -> str:
        return unescaped(text) if self._undoes_escapes else text

    def _value_and_type(self, text: str, data_type: str, number_format: str) -> tuple[Any, str]:
        if data_type == "n":
            number = stored_number(text)
            if _is_date_format(number_format):
                return self._date(number, number_format)
            return number, "n"
        if data_type == "s":
            return self.shared_text(text), "s"
        if data_type == "b":
            return bool(int(text)), "b"
        if data_type == "d":
            return from_ISO8601(text), "d"
        if data_type == "str":  # the result of a formula
            return self.own_text(text), "s"
        return self.own_text(text), data_type

    def _date(self, number: float, number_format: str) -> tuple[Any, str]:
        try:
            return from_excel(number, self._epoch, timedelta=is_timedelta_format(number_format)), "d"
        except (OverflowError, ValueError):
            return "#VALUE!", "e"
