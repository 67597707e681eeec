"""Checks a feed's record types, and finds its header and trailer records."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.declarations import HEADER, TRAILER, Feed
from batchadmin.items.files.detect.header import ExpectedColumn
from batchadmin.items.files.detect.widths import FIELD_COUNT, may_be_a_split_number, split_by_a_comma
from batchadmin.items.files.layout import Layout, Line
from batchadmin.items.files.options import Column, column_text
from batchadmin.items.files.record_rows import Source
from batchadmin.items.files.record_types import ANY_TYPE, CutColumn, RecordTypes, span_of
from batchadmin.items.files.records import Records
from batchadmin.items.values.rules import DecimalRule
from batchadmin.text import quoted

_CHECK_THE_FILE = "check that this is the right file, and that it is one file rather than several"


@dataclass(frozen=True)
class ControlLines:
    types: RecordTypes
    lines: dict[str, Line]  # by HEADER and TRAILER
    rows_between: int

    def cell(self, kind: str, column: Column) -> str:
        span = span_of(column_text(column))
        assert span, "ControlRecord checks that"
        return self.types.cell(self.lines[kind].cells, span).strip()


class _Order:
    """Checks that each row's type may stand where it does."""

    def __init__(self, layout: Layout, types: RecordTypes, feed: Feed) -> None:
        self._layout = layout
        self._types = types
        self._feed = feed
        self._kinds = {record.record_type: kind for kind, record in feed.control_records.items()}
        self.found = _header_above_the_columns(layout, types, self._kinds)
        self.rows_between = 0
        self._owner: str | None = None  # the type of the last row to which a child could belong

    def add(self, records: Records, types: list[str]) -> None:
        is_in_the_middle = self.rows_between and TRAILER not in self.found and not self._feed.child_type
        if is_in_the_middle and set(types) <= {*self._types.read, *self._feed.other_types}:
            self.rows_between += len(types)
            return
        for index, record_type in enumerate(types):
            if problem := self._problem(record_type):
                raise UnreadableInput(f"{self._layout.describe(records.line(index))} {problem}.")
            if record_type in self._kinds:
                self.found[self._kinds[record_type]] = records.line(index)
            else:
                self.rows_between += 1
                if record_type != self._feed.child_type and record_type not in self._feed.types_among_children:
                    self._owner = record_type

    def _problem(self, record_type: str) -> str | None:
        feed = self._feed
        kind = self._kinds.get(record_type)
        is_first = not self.found and not self.rows_between
        if TRAILER in self.found:
            return f"comes after the trailer record at line {self.found[TRAILER].number:,}; {_CHECK_THE_FILE}"
        if feed.header_record and is_first and kind != HEADER:
            return f"is not the header record, of type {quoted(feed.header_record.record_type)}; {_CHECK_THE_FILE}"
        if kind == HEADER and not is_first:
            return f"is a header record, which may only come first; {_CHECK_THE_FILE}"
        if record_type == ANY_TYPE and feed.record_type:
            return f"is of none of the record types {', '.join(map(quoted, self._types.known))}; {_CHECK_THE_FILE}"
        if record_type != feed.child_type or self._owner == feed.record_type:
            return None
        if self._owner is None:
            return (
                f"comes before any record of type {quoted(feed.record_type)} that it could belong to; {_CHECK_THE_FILE}"
            )
        return (
            f"follows a row of type {quoted(self._owner)}, so it may not belong to the record above that; if it does, "
            f"give Children among={[self._owner]}"
        )


class _Widths:
    """Decides how wide the rows of each type are. Only in CSV may that be found out from the rows."""

    def __init__(self, layout: Layout, types: RecordTypes, feed: Feed, expected: Mapping[str, ExpectedColumn]) -> None:
        self._layout = layout
        self._types = types
        self._feed = feed
        self._counts: Counter[tuple[str, int]] = Counter()  # by type and width, as are the next two
        self._split_rows: Counter[tuple[str, int]] = Counter()
        self._first_split: dict[tuple[str, int], Line] = {}
        self._amounts: list[CutColumn] = []
        if types.columns and layout.separator == ",":
            amounts = [at for name, at in layout.positions.items() if isinstance(expected[name].rule, DecimalRule)]
            implied = [layout.positions[name] for name in layout.implied_decimals]
            self._amounts = [types.columns[position] for position in amounts if position not in implied]

    def add(self, records: Records, types: list[str]) -> None:
        self._counts.update(zip(types, self._types.widths_of(records), strict=True))
        if not self._amounts:
            return
        for index, row in enumerate(records.rows):
            spans = [each.span for each in self._amounts if each.span and each.record_type == types[index]]
            if any(may_be_a_split_number(row, span[0] - 1) for span in spans):
                self._split_rows[types[index], len(row)] += 1
                self._first_split.setdefault((types[index], len(row)), records.line(index))

    def of(self, record_type: str, field_count: int | None) -> int:
        """The usual width of that type's rows. Of widths that are equally common, it takes the narrowest."""
        needed = self._types.needed_width(record_type)
        if self._feed.is_fixed_width:
            return self._feed.length_of(record_type) or needed
        if field_count and field_count >= needed and (record_type, field_count) in self._counts:
            return field_count
        enough = sorted(each for each in self._counts if each[0] == record_type and each[1] >= needed)
        usual = max(enough, key=self._counts.__getitem__, default=(record_type, needed))
        if usual[1] > needed and not field_count and 2 * self._split_rows[usual] >= self._counts[usual]:
            raise split_by_a_comma(self._layout, self._first_split[usual], "has fields that are not read")
        return usual[1]


def with_record_types(
    source: Source, layout: Layout, feed: Feed, options: Mapping[str, Any], expected: Mapping[str, ExpectedColumn]
) -> tuple[Layout, ControlLines]:
    types = RecordTypes.of(layout.record_types)
    order = _Order(layout, types, feed)
    widths = _Widths(layout, types, feed, expected)
    if feed.all_types or not feed.is_fixed_width:
        for records in source.rows_as_written(layout):
            types_of_rows = types.types_of(records)
            order.add(records, types_of_rows)
            widths.add(records, types_of_rows)
    found = order.found
    for kind, record in feed.control_records.items():
        if kind not in found:
            raise UnreadableInput(
                f"The file has no {kind}, of type {quoted(record.record_type)}; check that all of it arrived."
            )
        if found[kind].number not in layout.left_out.get("title", ()):
            layout = layout.leaving_out(kind, [found[kind]])

    control_lines = ControlLines(types, found, order.rows_between)
    constants = {
        str(position): control_lines.cell(kind, column)
        for kind, record in feed.control_records.items()
        for name, column in record.columns.items()
        for known_as, position in layout.positions.items()
        if known_as in (name, f"{name}_id")
    }
    usual = {each: widths.of(each, options.get(FIELD_COUNT)) for each in types.read}
    return replace(layout, record_types=asdict(replace(types, constants=constants, widths=usual))), control_lines


def _header_above_the_columns(layout: Layout, types: RecordTypes, kinds: dict[str, str]) -> dict[str, Line]:
    """In a file that also has a row of column names, the header record was taken for a title."""
    titles = [Line(each["line"], each["cells"]) for each in layout.left_out_examples if each["kind"] == "title"]
    for title in titles:
        if title.cells and kinds.get(types.type_of(title.cells)) == HEADER:
            return {HEADER: title}
    return {}
