"""Checks a feed's record types, and finds its header and trailer records."""

from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, replace

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.declarations import Feed
from batchadmin.items.files.layout import Layout, Line
from batchadmin.items.files.options import Column, column_text
from batchadmin.items.files.record_rows import Source
from batchadmin.items.files.record_types import ANY_TYPE, RecordTypes, span_of
from batchadmin.text import quoted

HEADER = "header record"
TRAILER = "trailer record"


@dataclass(frozen=True)
class ControlLines:
    types: RecordTypes
    lines: dict[str, Line]  # by HEADER and TRAILER
    rows_between: int

    def cell(self, kind: str, column: Column) -> str:
        span = span_of(column_text(column))
        assert span, "ControlRecord checks that"
        return self.types.cell(self.lines[kind].cells, span).strip()


def with_record_types(source: Source, layout: Layout, feed: Feed) -> tuple[Layout, ControlLines]:
    types = RecordTypes(**layout.record_types)
    kinds = {record.record_type: kind for kind, record in feed.control_records.items()}
    found = _header_above_the_columns(layout, types, kinds)
    widths: dict[str, Counter[int]] = defaultdict(Counter)
    rows_between = 0
    for records in source.rows_as_written(layout):
        for index, row in enumerate(records.rows):
            record_type = types.type_of(row)
            kind = kinds.get(record_type)
            is_first = not found and not rows_between
            problem = None
            if TRAILER in found:
                problem = f"comes after the trailer record at line {found[TRAILER].number:,}"
            elif feed.header_record and is_first and kind != HEADER:
                problem = f"is not the header record, of type {quoted(feed.header_record.record_type)}"
            elif kind == HEADER and not is_first:
                problem = "is a header record, which may only come first"
            elif record_type == ANY_TYPE and feed.record_type:
                problem = f"is of none of the record types {', '.join(map(quoted, types.known))}"
            elif record_type == feed.child_type and not widths[feed.record_type or ANY_TYPE]:
                problem = f"comes before any record of type {quoted(feed.record_type)} that it could belong to"
            if problem:
                raise UnreadableInput(
                    f"{layout.describe(records.line(index))} {problem}; check that this is the right file, "
                    "and that it is one file rather than several."
                )
            if kind:
                found[kind] = records.line(index)
            else:
                rows_between += 1
                widths[record_type][types.width_of(row)] += 1
    for kind, record in feed.control_records.items():
        if kind not in found:
            raise UnreadableInput(
                f"The file has no {kind}, of type {quoted(record.record_type)}; check that all of it arrived."
            )
        if found[kind].number not in layout.left_out.get("title", ()):
            layout = layout.leaving_out(kind, [found[kind]])

    control_lines = ControlLines(types, found, rows_between)
    constants = {
        str(position): control_lines.cell(kind, column)
        for kind, record in feed.control_records.items()
        for name, column in record.columns.items()
        for known_as, position in layout.positions.items()
        if known_as in (name, f"{name}_id")
    }
    usual = {each: _usual_width(widths[each], types.needed_width(each), feed) for each in types.read}
    return replace(layout, record_types=asdict(replace(types, constants=constants, widths=usual))), control_lines


def _header_above_the_columns(layout: Layout, types: RecordTypes, kinds: dict[str, str]) -> dict[str, Line]:
    """In a file that also has a row of column names, the header record was taken for a title."""
    titles = [Line(each["line"], each["cells"]) for each in layout.left_out_examples if each["kind"] == "title"]
    for title in titles:
        if title.cells and kinds.get(types.type_of(title.cells)) == HEADER:
            return {HEADER: title}
    return {}


def _usual_width(widths: Counter[int], needed: int, feed: Feed) -> int:
    """Of widths that are equally common, the narrowest."""
    if feed.record_length:
        return feed.record_length
    enough = sorted(width for width in widths if width >= needed)
    if feed.pad_short_lines:  # the lines that were not trimmed may be few
        return needed
    return max(enough, key=widths.__getitem__, default=needed)
