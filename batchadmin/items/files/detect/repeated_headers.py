"""Finds the headers and titles that come again inside a file, as they do when several were joined."""

from collections.abc import Sequence

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.detect.header import plain_header
from batchadmin.items.files.layout import Layout, Line
from batchadmin.items.files.option_fields import lines_text
from batchadmin.items.files.questions import answer
from batchadmin.items.files.records import Records
from batchadmin.ways_forward import ByHand


def _plain(row: Sequence[str]) -> list[str]:
    cells = [plain_header(cell) for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


class RepeatedHeaders:
    def __init__(self, layout: Layout, kept: set[int]) -> None:
        self._layout = layout
        self._kept = kept
        # A column that was chosen by its number has no name in the file.
        names = ["" if name == f"#{number}" else name for number, name in enumerate(layout.header, 1)]
        self._header = _plain(names)
        self._names = set(self._header) - {""}
        self._written = {names[position].lower() for position in layout.positions.values()} - {""}
        self._titles = [_plain(each["cells"]) for each in layout.left_out_examples if each["kind"] == "title"]
        self._recent: list[Line] = []
        self.found: list[Line] = []

    def add(self, records: Records) -> None:
        enough = min(2, len(self._written))
        text = records.lower_text
        if enough and sum(name in text for name in self._written) >= enough:  # spares a usual batch the loop
            for index, row in enumerate(records.rows):
                is_named = sum(cell.strip('\ufeff" \t').lower() in self._written for cell in row) >= enough
                if is_named and records.lines[index] not in self._kept:
                    self._judge(records, index)
        if self._titles:
            self._recent = self._lines_before(records, len(records))

    def _lines_before(self, records: Records, index: int) -> list[Line]:
        count = len(self._titles)
        return [*self._recent, *map(records.line, range(max(index - count, 0), index))][-count:]

    def _judge(self, records: Records, index: int) -> None:
        line = records.line(index)
        cells = _plain(line.cells)
        keep = answer("keep_lines", lines_text({*self._kept, line.number}), "if it is a record")
        if cells == self._header and len(cells) > 1:
            if self._titles:
                before = self._lines_before(records, index)
                self.found += [each for each in before if _plain(each.cells) in self._titles]
            self.found.append(line)
        elif cells == self._header:
            skip = answer("skip_lines", lines_text({*self._layout.left_out.get("skipped", ()), line.number}), "if not")
            raise UnreadableInput(f"{self._layout.describe(line)} could be a record or a second header.", [keep, skip])
        elif 2 * sum(cell in self._names for cell in cells) > sum(map(bool, cells)):
            raise UnreadableInput(
                f"{self._layout.describe(line)} is a second header, whose columns differ from those of the first.",
                [ByHand("split the file there and load each part by itself"), keep],
            )
