"""Finds the headers and titles that come again inside a file, as they do when several were joined."""

import re
from collections.abc import Sequence

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.detect.footers import reads_as_a_footer
from batchadmin.items.files.detect.row_check import RowCheck
from batchadmin.items.files.headings import plain_header
from batchadmin.items.files.layout import Layout, Line
from batchadmin.items.files.option_fields import lines_text
from batchadmin.items.files.questions import answer
from batchadmin.items.files.records import Records
from batchadmin.items.values.numbers import has_only_digits
from batchadmin.ways_forward import ByHand

_MOST_PAGE_FOOTERS = 5
_LETTERS = re.compile(r"[^\W\d_]+")


def _plain(row: Sequence[str]) -> list[str]:
    cells = [plain_header(cell) for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


class RepeatedHeaders:
    def __init__(self, layout: Layout, check: RowCheck, kept: set[int]) -> None:
        self._layout = layout
        self._check = check
        self._kept = kept
        # A column that was chosen by its number has no name in the file.
        names = ["" if name == f"#{number}" else name for number, name in enumerate(layout.header, 1)]
        self._header = _plain(names)
        aliases = [alias for column in check.columns.values() for group in column.names for alias in group]
        self._written = {name.lower() for name in [*names, *aliases] if name and not name.startswith("#")}
        self._names = {*self._header, *map(plain_header, self._written)} - {""}
        self._first_words = [next(iter(_LETTERS.findall(name)), "") for name in self._written]
        self._enough = min(2, sum(bool(names[position]) for position in layout.positions.values()))
        self._titles = [_plain(each["cells"]) for each in layout.left_out_examples if each["kind"] == "title"]
        self._recent: list[Line] = []
        self.found: list[Line] = []

    def add(self, records: Records) -> None:
        if self._enough and self._may_have_a_header(records):
            for index, row in enumerate(records.rows):
                is_named = sum(cell.strip('\ufeff" \t').lower() in self._written for cell in row) >= self._enough
                if is_named and records.lines[index] not in self._kept:
                    self._judge(records, index)
        self._recent = self._lines_before(records, len(records))

    def _may_have_a_header(self, records: Records) -> bool:
        """A quick test of the whole batch, so that a usual one needs no look at each row."""
        numbers = self._check.quantities
        # A header has a word where records have a number.
        if numbers and min(records.widths) > numbers[0] and has_only_digits(records.column(numbers[0])):
            return False
        return sum(word in records.letters for word in self._first_words) >= self._enough

    def _lines_before(self, records: Records, index: int) -> list[Line]:
        count = len(self._titles) + _MOST_PAGE_FOOTERS
        return [*self._recent, *map(records.line, range(max(index - count, 0), index))][-count:]

    def _between_pages(self, before: list[Line]) -> list[Line]:
        """The titles that come again with a header, and above them such lines as "Page 1 of 2"."""
        found: list[Line] = []
        for line in reversed(before):
            is_a_title = _plain(line.cells) in self._titles
            if line.number in self._kept or not (is_a_title or self._is_a_page_footer(line.cells)):
                break
            found.insert(0, line)
        return found

    def _is_a_page_footer(self, row: Sequence[str]) -> bool:
        is_one_cell = sum(bool(cell.strip()) for cell in row) == 1
        return is_one_cell and reads_as_a_footer(row) and not self._check.would_load(row)

    def _judge(self, records: Records, index: int) -> None:
        line = records.line(index)
        cells = _plain(line.cells)
        keep = answer("keep_lines", lines_text({*self._kept, line.number}), "if it is a record")
        if cells == self._header and len(cells) > 1:
            self.found += self._between_pages(self._lines_before(records, index))
            self.found.append(line)
        elif cells == self._header:
            skip = answer(
                "skip_lines", lines_text({*self._layout.left_out.get("skipped", ()), line.number}), "if it is a header"
            )
            raise UnreadableInput(f"{self._layout.describe(line)} could be a record or a second header.", [keep, skip])
        elif 2 * sum(cell in self._names for cell in cells) > sum(map(bool, cells)):
            raise UnreadableInput(
                f"{self._layout.describe(line)} is a second header, whose columns differ from those of the first.",
                [ByHand("split the file there and load each part by itself"), keep],
            )
