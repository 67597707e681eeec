"""Gives the texts of a row's cells, and the reason why the row cannot be trusted, if there is one.

The rules in `xlsx_cells` take many steps for each cell, though most columns hold one kind of cell that no rule changes.
So once the rules have accepted such a cell, the others of its kind in that column take a shortcut.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial

from batchadmin.items.files.detect.currencies import CURRENCY_FIELD
from batchadmin.items.files.formats.xlsx_cells import Cell, CellRules, Cells, FirstCellRules
from batchadmin.items.files.formats.xlsx_numbers import short_number_text
from batchadmin.items.files.formats.xlsx_usual_rows import StoredCell
from batchadmin.items.files.formats.xlsx_values import CellValues, stored_number
from batchadmin.items.files.layout import Layout

_Shortcut = Callable[[str], str | None]  # from a stored value to its text, or to None if the rules must see the cell

_MOST_SHORTCUTS = 20_000
_DATES_REMEMBERED = 4096


class RowTexts:
    def __init__(self, layout: Layout, values: CellValues, rules: FirstCellRules) -> None:
        self._layout = layout
        self._values = values
        self._rules = rules
        self._width = len(layout.header)
        self._used_positions = layout.used_positions
        self._currency_position = layout.positions.get(CURRENCY_FIELD, -1)
        self._shortcuts: dict[tuple[int, str, str, str, str], _Shortcut] = {}

        @lru_cache(maxsize=_DATES_REMEMBERED)
        def date_text(position: int, style: str, number: str) -> str | None:
            plain_number: StoredCell = ("", style, "n", "", "v", number)
            cell = values.cell(plain_number)
            return rules.text(cell, position) if cell.data_type == "d" else None

        self._date_text = date_text

    def read(self, row: Mapping[int, StoredCell], line: int) -> tuple[list[str], str | None]:
        texts = [""] * self._width
        for_the_rules = {}
        for position, stored in row.items():
            _, style, data_type, formula_tag, value_tag, value = stored
            if value:
                shortcut = self._shortcuts.get((position, style, data_type, formula_tag, value_tag))
                if shortcut and (text := shortcut(value)) is not None:
                    texts[position] = text
                    continue
            elif not formula_tag and data_type != "e":  # the cell is empty
                continue
            for_the_rules[position] = stored
        if not for_the_rules:
            return texts, None

        cells = self._values.cells(for_the_rules, line)
        self._add_texts(texts, cells)
        fault = self._fault(cells, row.get(self._currency_position), line)
        if not fault:
            self._add_shortcuts(for_the_rules, cells)
        return texts, fault

    def _add_texts(self, texts: list[str], cells: Cells) -> None:
        for position, cell in cells.items():
            if position < self._width:
                texts[position] = self._rules.text(cell, position)
            elif cell.value is not None and str(cell.value).strip():
                texts.append(str(cell.value).strip())  # text beyond the header makes the row too wide, which rejects it

    def _fault(self, cells: Cells, stored_currency: StoredCell | None, line: int) -> str | None:
        currency = self._values.cell(stored_currency) if stored_currency else None
        for position in self._used_positions:
            if position in cells and (fault := self._rules.fault(cells[position], position, line, currency)):
                return f"column {self._layout.header[position]}: {fault}"
        return None

    def _add_shortcuts(self, row: Mapping[int, StoredCell], cells: Cells) -> None:
        for position, (_, style, data_type, formula_tag, value_tag, _) in row.items():
            kind = (position, style, data_type, formula_tag, value_tag)
            if kind in self._shortcuts or position >= self._width or len(self._shortcuts) >= _MOST_SHORTCUTS:
                continue
            if shortcut := self._shortcut(cells[position], position, style, data_type):
                self._shortcuts[kind] = shortcut

    def _shortcut(self, cell: Cell, position: int, style: str, stored_type: str) -> _Shortcut | None:
        if not isinstance(self._rules, CellRules) or not self._rules.leaves_alone(cell, position):
            return None
        if cell.data_type == "s":
            return self._values.shared_text if stored_type == "s" else self._values.own_text
        if cell.data_type == "n":
            return _number_shortcut(self._layout, position)
        return None if stored_type == "d" else partial(self._date_text, position, style)


def _number_shortcut(layout: Layout, position: int) -> _Shortcut:
    def number_text(stored: str) -> str | None:
        text = short_number_text(stored_number(stored))
        return layout.number_texts([text], position)[0] if text else None

    return number_text
