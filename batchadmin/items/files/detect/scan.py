"""One pass over a whole file settles how it is to be read, before anything is written."""

import io
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import date

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.detect.currencies import CurrencySurvey
from batchadmin.items.files.detect.date_and_decimal import SpellingSurvey
from batchadmin.items.files.detect.header import ExpectedColumn, named_width
from batchadmin.items.files.detect.totals import may_have_totals, totals_records
from batchadmin.items.files.formats import csv_format
from batchadmin.items.files.formats.registry import FORMATS
from batchadmin.items.files.layout import Layout, OpenFile, Records, RecordStream
from batchadmin.items.values.rules import DecimalRule, InputFormat, NumberRule, ValueRule

_BATCH = 1000  # few enough to stay in the processor's cache
_MOST_MARKS = 64


def survey(open_file: OpenFile, located: Layout, wanted: Mapping[str, ExpectedColumn]) -> Layout:
    """`located` has the date order and decimal mark that were given, if any."""
    rules = [(position, wanted[name].rule) for name, position in located.positions.items()]
    kinds = {position: _kind_of(rule) for position, rule in rules}
    located = replace(located, kinds=[kinds.get(position, "") for position in range(len(located.header))])
    # Rows may leave out the unnamed columns that end a header, and no others.
    allowed = range(named_width(located.header), len(located.header) + 1)
    given = InputFormat(
        located.date_order, located.decimal_mark, latest_year=date.today().year + 1, signs_are_checked=True
    )
    spellings, currencies, has_labels = SpellingSurvey(rules, given), CurrencySurvey(located, wanted), False
    widths: Counter[int] = Counter()
    marks: list[dict[str, int]] = []
    for records, place in _batches(open_file, located):
        widths += records.widths
        marks.append({**place, "records": widths.total()})
        has_labels = has_labels or may_have_totals(records)
        if not set(records.widths).issubset(allowed):
            records = records.only([index for index, row in enumerate(records.rows) if len(row) in allowed])
        spellings.weigh(records)
        currencies.weigh(records)
    spelling = spellings.verdict()
    layout = replace(
        located,
        date_order=spelling.date_order,
        decimal_mark=spelling.decimal_mark or (None if located.format == csv_format.NAME else "."),
        latest_year=given.latest_year,
        count=widths.total(),
        marks=marks[: -1 : len(marks) // _MOST_MARKS + 1],
        width=max(allowed, key=widths.__getitem__),
    )
    numbers = [position for position, rule in rules if isinstance(rule, NumberRule)]
    if not has_labels or not numbers:
        return layout
    rows = (row for records, _ in _batches(open_file, layout) for row in records.rows)
    return replace(layout, totals=totals_records(rows, numbers, layout.decimal_mark, layout.count))


def _kind_of(rule: ValueRule) -> str:
    if isinstance(rule, DecimalRule):
        return "amount"
    if isinstance(rule, NumberRule):
        return "number"
    return "json" if rule.is_nested else ""


def _batches(open_file: OpenFile, layout: Layout) -> Iterator[tuple[Records, dict[str, int]]]:
    with open_file() as binary:
        size = binary.seek(0, io.SEEK_END)
        stream: RecordStream = FORMATS[layout.format].Stream(binary, layout, layout.start)
        while records := stream.take(_BATCH):
            yield records, stream.place
    if stream.place.get("offset", size) != size:
        raise UnreadableInput(f"Reading cannot resume in the middle of {layout.encoding} text; save it as UTF-8.")
