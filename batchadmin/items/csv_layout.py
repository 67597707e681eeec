"""One pass over a whole CSV file settles how it is to be read, before anything is written."""

import io
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from typing import Any, BinaryIO

from batchadmin.errors import UnreadableInput
from batchadmin.items.csv_header import MAX_HEADER_LINE, Wanted, find_header
from batchadmin.items.csv_rows import Records, RecordStream, byte_length, read_lines
from batchadmin.items.dates import date_readings
from batchadmin.items.numbers import number_readings
from batchadmin.items.values import DateRule, NumberRule, Spelling
from batchadmin.text import quoted

_SURVEY_BATCH = 2000
_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """Stored with the manifest, so that every attempt reads the file the same way."""

    encoding: str
    separator: str
    header: list[str]
    positions: dict[str, int]
    offset: int  # of the row after the header
    line: int
    date_order: str | None
    decimal_mark: str | None
    count: int
    ends_with_totals: bool


class _Evidence:
    """What a file's values say about a choice between two spellings."""

    def __init__(self, readings: Callable[[str], Mapping[str, Any]], choices: str) -> None:
        self._readings, self._choices = readings, choices
        self.proofs: dict[str, str] = {}
        self._doubt: str | None = None

    def weigh(self, cells: list[str], records: Records, width: range) -> None:
        for cell in dict.fromkeys(cells):
            readings = self._readings(cell.strip())
            if len(readings) == 1 and (choice := next(iter(readings))) not in self.proofs:
                self.proofs[choice] = self._example(cell, records, width)
            elif not self._doubt and len(set(readings.values())) > 1:
                self._doubt = self._example(cell, records, width)

    def _example(self, cell: str, records: Records, width: range) -> str:
        index = next(i for i, row in enumerate(records.rows) if cell in row and len(row) in width)
        return f"{quoted(cell.strip())} at line {records.origin(index)[0]:,}"

    def verdict(self) -> str | None:
        if len(self.proofs) > 1:
            problem = f"{' and '.join(self.proofs.values())} are written in opposite ways"
        elif self._doubt and not self.proofs:
            problem = f"{self._doubt} can be read in two ways, and nothing in the file settles which"
        else:
            return next(iter(self.proofs), None)
        raise UnreadableInput(f"{problem}; add {self._choices}.")


def allowed_widths(header: list[str]) -> range:
    """A row may leave out the unnamed columns that end a header, and no others."""
    named = max(position for position, cell in enumerate(header) if cell.strip()) + 1
    return range(named, len(header) + 1)


def survey(open_file: Callable[[], BinaryIO], encoding: str, wanted: Mapping[str, Wanted], given: Spelling) -> Layout:
    with open_file() as binary:
        head = list(islice(read_lines(binary, encoding), MAX_HEADER_LINE))
    byte_length(head, encoding, 1)  # a wrong encoding would otherwise show as a missing column
    header = find_header([line.removeprefix("\ufeff") for line in head], wanted)
    offset, line = byte_length(head[: header.last_line], encoding, 1), header.last_line + 1

    def positions(kind: type, settled: str | None) -> list[int]:
        return [i for name, i in header.positions.items() if isinstance(wanted[name].rule, kind) and not settled]

    order = _Evidence(date_readings, "date_order=dmy (day first) or date_order=mdy")
    mark = _Evidence(number_readings, "decimal_mark=. (1,234.5) or decimal_mark=, (1.234,5)")
    date_columns, number_columns = (positions(DateRule, given.date_order), positions(NumberRule, given.decimal_mark))
    width, count = allowed_widths(header.cells), 0
    last_row: list[str] = []
    with open_file() as binary:
        size = binary.seek(0, io.SEEK_END)
        stream = RecordStream(binary, encoding, header.separator, offset, line)
        while (records := stream.take(_SURVEY_BATCH)).rows:
            count, last_row = count + len(records.rows), records.rows[-1]
            rows = [row for row in records.rows if len(row) in width]
            for position in date_columns:
                order.weigh(list(map(itemgetter(position), rows)), records, width)
            for position in number_columns:
                cells = list(map(itemgetter(position), rows))
                joined = "".join(cells)
                if "," in joined or ("." in joined and "." not in mark.proofs):
                    mark.weigh(cells, records, width)
        if stream.offset != size:
            raise UnreadableInput(f"Reading cannot resume in the middle of {encoding} text; save it as UTF-8.")
    return Layout(
        encoding=encoding,
        separator=header.separator,
        header=[cell.strip() for cell in header.cells],
        positions=header.positions,
        offset=offset,
        line=line,
        date_order=given.date_order or order.verdict(),
        decimal_mark=given.decimal_mark or mark.verdict(),
        count=count,
        ends_with_totals=count > 1 and _is_totals(last_row),
    )


def _is_totals(row: list[str]) -> bool:
    cells = [cell.strip() for cell in row if cell.strip()]
    words = [cell for cell in cells if not number_readings(cell)]
    return len(words) == 1 < len(cells) and bool(_TOTAL.fullmatch(words[0]))
