"""Reads a whole file to decide how it is to be read, before anything is written.

One pass is enough for most files. Another follows only if some rows turn out not to be records, or if there are
records of several lines to count, or sums to check.
"""

from collections.abc import Mapping
from dataclasses import replace
from decimal import localcontext
from typing import Any

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.cells import WRAPPER_START
from batchadmin.items.files.declarations import Feed
from batchadmin.items.files.detect import controls
from batchadmin.items.files.detect.control_records import ControlLines, with_record_types
from batchadmin.items.files.detect.currencies import CurrencySurvey
from batchadmin.items.files.detect.date_and_decimal import DateAndDecimalSurvey
from batchadmin.items.files.detect.declared import with_options
from batchadmin.items.files.detect.groups import batches_of_groups, refuse_lines_of_skipped_records
from batchadmin.items.files.detect.header import ExpectedColumn
from batchadmin.items.files.detect.non_records import NonRecords
from batchadmin.items.files.detect.quotes import refuse_swallowed_records
from batchadmin.items.files.detect.row_check import RowCheck
from batchadmin.items.files.detect.signs import SignSurvey
from batchadmin.items.files.detect.sums import PRECISION
from batchadmin.items.files.detect.unused_columns import UnusedColumnSurvey, unused_columns
from batchadmin.items.files.detect.widths import WidthSurvey
from batchadmin.items.files.layout import Layout
from batchadmin.items.files.option_fields import NONE, parse_sums
from batchadmin.items.files.options import EXPECTED_SUM
from batchadmin.items.files.questions import answer
from batchadmin.items.files.record_rows import Source
from batchadmin.items.files.records import Records
from batchadmin.items.values.rules import DecimalRule

_MOST_MARKS = 64
_DATABASE_NULL = "\\N"  # as PostgreSQL and MySQL write it


def survey(
    source: Source, located: Layout, options: Mapping[str, Any], expected: Mapping[str, ExpectedColumn], feed: Feed
) -> Layout:
    with localcontext(prec=PRECISION):
        layout = with_options(source, located, options, expected)
        control_lines = None
        if layout.record_types:
            layout, control_lines = with_record_types(source, layout, feed, options, expected)
        if layout.children and "skipped" in layout.left_out:
            refuse_lines_of_skipped_records(source, layout, {name: expected[name].rule for name in layout.positions})

        scan = _Scan(source, layout, options, expected)
        non_records = NonRecords(source, layout, scan.check, options)
        scan.run(non_records)
        only_records = non_records.left_out(scan.likeliest_mark)
        if only_records is not layout:  # what was left out is no evidence, and does not count
            scan = _Scan(source, only_records, options, expected)
            scan.run(None)
        return _counted_and_checked(source, scan.decide(), options, expected, feed, control_lines)


class _Scan:
    """One pass, in which each survey gathers its evidence."""

    def __init__(
        self, source: Source, layout: Layout, options: Mapping[str, Any], expected: Mapping[str, ExpectedColumn]
    ) -> None:
        self._source = source
        self._layout = layout
        self._options = options
        self.check = RowCheck(layout, expected)
        self._dates_and_decimals = DateAndDecimalSurvey(layout, self.check)
        self._widths = WidthSurvey(layout, self.check, options)
        self._currencies = CurrencySurvey(layout, expected)
        self._unused_columns = UnusedColumnSurvey(layout, expected)
        amounts = {name: at for name, at in layout.positions.items() if isinstance(expected[name].rule, DecimalRule)}
        # Where an amount without a marker has a sign, a column of markers that is not read would go unnoticed.
        may_miss_markers = not options.get("signs") or (
            "" in layout.signs and not options.get("sign_column") and layout.sign_column is None
        )
        self._signs = SignSurvey(layout, amounts) if may_miss_markers else None
        self._has_wrapped_text = False
        self._count = 0
        self._marks: list[dict[str, Any]] = []

    def run(self, non_records: NonRecords | None) -> None:
        layout = self._layout
        may_swallow = layout.separator and layout.quote_char and not self._options.get("multiline_fields")
        for records, place in self._source.batches(layout):
            self._count += len(records)
            self._marks.append({**place, "records": self._count})
            self._has_wrapped_text = self._has_wrapped_text or WRAPPER_START in records.source
            well_shaped = self._widths.well_shaped(records)
            if may_swallow and layout.quote_char in records.source:
                refuse_swallowed_records(records, layout, self.check)
            if _DATABASE_NULL in records.source and not self._options.get("null_marker"):
                self._refuse_database_nulls(well_shaped)
            for each in (self._dates_and_decimals, self._currencies, self._unused_columns, self._signs):
                if each:
                    each.add(well_shaped)
            if non_records:
                non_records.add(records, self.likeliest_mark)

    @property
    def likeliest_mark(self) -> str | None:
        return self._dates_and_decimals.likeliest_mark or self._source.format.default_decimal_mark

    def _refuse_database_nulls(self, records: Records) -> None:
        for position in self.check.rules:
            cells = list(map(str.strip, records.column(position)))
            if _DATABASE_NULL in cells:
                raise UnreadableInput(
                    f"Line {records.lines[cells.index(_DATABASE_NULL)]:,} has {_DATABASE_NULL}, "
                    "which databases write for no value.",
                    [
                        answer("null_marker", _DATABASE_NULL, "if it means no value"),
                        answer("null_marker", NONE, "if it is ordinary text"),
                    ],
                )

    def decide(self) -> Layout:
        layout = self._layout
        width = self._widths.decide()
        if self._signs:
            self._signs.refuse_doubt()
        self._unused_columns.refuse_doubt()
        self._currencies.refuse_a_mixture()
        layout = replace(
            layout,
            date_order=self._dates_and_decimals.date_order(),
            count=self._count,
            marks=_thinned(self._marks),
            width=width,
            currencies=self._currencies.seen,
            unwraps_text=layout.unwraps_text and self._has_wrapped_text,
            unused_columns=list(unused_columns(layout).values()),
        )
        return layout.with_decimal_mark(
            self._dates_and_decimals.decimal_mark() or self._source.format.default_decimal_mark
        )


def _counted_and_checked(
    source: Source,
    layout: Layout,
    options: Mapping[str, Any],
    expected: Mapping[str, ExpectedColumn],
    feed: Feed,
    control_lines: ControlLines | None,
) -> Layout:
    rules = {name: expected[name].rule for name in layout.positions}
    to_check = controls.controls_of_launch(parse_sums(options.get(EXPECTED_SUM)), rules)
    if control_lines:
        to_check += controls.controls_of_feed(feed, control_lines, layout, rules)
    sums = controls.Sums(layout, {control.field for control in to_check if control.field})
    if layout.children:
        count = 0
        marks = []
        for groups, place in batches_of_groups(source, layout, rules):
            count += len(groups)
            marks.append({**place, "records": count})
            sums.add(groups.rows, first_lines=groups.rows.only([span.start for span in groups.spans]))
        layout = replace(layout, count=count, marks=_thinned(marks))
    elif any(control.field for control in to_check):
        for records, _ in source.batches(layout):
            sums.add(records, first_lines=records)
    for control in to_check:
        layout = controls.checked(layout, control, sums, control_lines)
    return layout


def _thinned(marks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A few of the marks, evenly spread. The last is left out, because it is the end of the file."""
    step = len(marks) // _MOST_MARKS + 1
    return marks[:-1:step]
