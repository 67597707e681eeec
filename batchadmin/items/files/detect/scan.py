"""One pass over a whole file decides how it is to be read, before anything is written."""

import io
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import date
from typing import Any

from batchadmin.items.files.detect.currencies import CurrencySurvey
from batchadmin.items.files.detect.date_and_decimal import DateAndDecimalSurvey
from batchadmin.items.files.detect.header import ExpectedColumn, named_width
from batchadmin.items.files.detect.totals import may_have_totals, totals_records
from batchadmin.items.files.formats.base import Format
from batchadmin.items.files.layout import LAYOUT_VERSION, Layout, OpenFile
from batchadmin.items.files.records import Records
from batchadmin.items.values.rules import DecimalRule, InputFormat, NumberRule, TextRule, ValueRule

_BATCH = 1000  # few enough to stay in the processor's cache
_MOST_MARKS = 64


def survey(file_format: Format, open_file: OpenFile, located: Layout, expected: Mapping[str, ExpectedColumn]) -> Layout:
    """`located` has the date order and decimal mark that were given, if any."""
    rules = [(position, expected[name].rule) for name, position in located.positions.items()]
    kinds = {position: _kind_of(rule) for position, rule in rules}
    located = replace(located, version=LAYOUT_VERSION)
    located = replace(located, kinds=[kinds.get(position, "") for position in range(len(located.header))])
    # Rows may leave out the unnamed columns that end a header, and no others.
    allowed = range(named_width(located.header), len(located.header) + 1)
    given = InputFormat(
        located.date_order, located.decimal_mark, latest_year=date.today().year + 1, signs_are_checked=True
    )
    dates_and_decimals = DateAndDecimalSurvey(rules, given)
    currencies = CurrencySurvey(located, expected)
    has_labels = False
    widths: Counter[int] = Counter()
    marks: list[dict[str, Any]] = []
    for records, place in _batches(file_format, open_file, located):
        widths += records.widths
        marks.append({**place, "records": widths.total()})
        has_labels = has_labels or may_have_totals(records)
        if not set(records.widths).issubset(allowed):
            records = records.only([index for index, row in enumerate(records.rows) if len(row) in allowed])
        dates_and_decimals.add(records)
        currencies.add(records)
    input_format = dates_and_decimals.decide()
    layout = replace(
        located,
        date_order=input_format.date_order,
        decimal_mark=input_format.decimal_mark or file_format.default_decimal_mark,
        latest_year=given.latest_year,
        count=widths.total(),
        marks=_thinned(marks),
        width=max(allowed, key=widths.__getitem__),
    )
    numbers = [position for position, rule in rules if isinstance(rule, NumberRule)]
    if not has_labels or not numbers:
        return layout
    rows = (row for records, _ in _batches(file_format, open_file, layout) for row in records.rows)
    return replace(layout, totals=totals_records(rows, numbers, layout.decimal_mark, layout.count))


def _thinned(marks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A few of the marks, evenly spread. The last is left out, because it is the end of the file."""
    step = len(marks) // _MOST_MARKS + 1
    return marks[:-1:step]


def _kind_of(rule: ValueRule) -> str:
    if isinstance(rule, DecimalRule):
        return "amount"
    if isinstance(rule, NumberRule):
        return "number"
    if isinstance(rule, TextRule):
        return "text"
    return "json" if rule.is_nested else ""


def _batches(file_format: Format, open_file: OpenFile, layout: Layout) -> Iterator[tuple[Records, dict[str, Any]]]:
    with open_file() as binary:
        size = binary.seek(0, io.SEEK_END)
        binary.seek(0)
        stream = file_format.stream(binary, layout, layout.start)
        while records := stream.take(_BATCH):
            yield records, stream.place
    stream.check_end(size)
