"""One pass over a whole CSV file settles how it is to be read, before anything is written."""

import codecs
import io
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import BinaryIO

from batchadmin.errors import UnreadableInput
from batchadmin.items.csv_header import MAX_HEADER_LINE, Wanted, find_header, named_width
from batchadmin.items.csv_rows import Records, RecordStream, byte_length, read_lines
from batchadmin.items.csv_spelling import SpellingSurvey
from batchadmin.items.csv_totals import may_have_totals, totals_records
from batchadmin.items.values import NumberRule, Spelling

_SURVEY_BATCH = 2000
_MARKED_ENCODINGS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16-be"}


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
    width: int  # of a record, in fields
    totals: list[int]  # the records that only add up others


def survey(open_file: Callable[[], BinaryIO], encoding: str, wanted: Mapping[str, Wanted], given: Spelling) -> Layout:
    head = _first_lines(open_file, encoding)
    header = find_header([line.removeprefix("\ufeff") for line in head], wanted)
    offset, line = byte_length(head[: header.last_line], encoding, 1), header.last_line + 1

    def batches() -> Iterator[Records]:
        with open_file() as binary:
            size = binary.seek(0, io.SEEK_END)
            stream = RecordStream(binary, encoding, header.separator, offset, line)
            while (records := stream.take(_SURVEY_BATCH)).rows:
                yield records
        if stream.offset != size:
            raise UnreadableInput(f"Reading cannot resume in the middle of {encoding} text; save it as UTF-8.")

    rules = [(position, wanted[name].rule) for name, position in header.positions.items()]
    # Rows may leave out the unnamed columns that end a header, and no others.
    allowed = range(named_width(header.cells), len(header.cells) + 1)
    spellings, has_labels = SpellingSurvey(rules, given), False
    widths: Counter[int] = Counter()
    for records in batches():
        widths.update(map(len, records.rows))
        spellings.weigh(records, allowed)
        has_labels = has_labels or may_have_totals(records)
    spelling = spellings.verdict()
    numbers = [position for position, rule in rules if isinstance(rule, NumberRule)]
    rows = (row for records in batches() for row in records.rows)
    return Layout(
        encoding=encoding,
        separator=header.separator,
        header=[cell.strip() for cell in header.cells],
        positions=header.positions,
        offset=offset,
        line=line,
        date_order=spelling.date_order,
        decimal_mark=spelling.decimal_mark,
        count=widths.total(),
        width=max(allowed, key=widths.__getitem__),
        totals=totals_records(rows, numbers, spelling.decimal_mark, widths.total()) if has_labels and numbers else [],
    )


def _first_lines(open_file: Callable[[], BinaryIO], encoding: str) -> list[str]:
    """A wrong encoding is refused here, or it would show as a missing column or as garbled text."""
    with open_file() as binary:
        start = binary.read(4)
        for mark, name in _MARKED_ENCODINGS.items():
            if start.startswith(mark) and not start.decode(encoding, "replace").startswith("\ufeff"):
                raise UnreadableInput(f"The file says that it is {name} text, not {encoding}; add encoding={name}.")
        binary.seek(0)
        head = list(islice(read_lines(binary, encoding), MAX_HEADER_LINE))
    byte_length(head, encoding, 1)
    return head
