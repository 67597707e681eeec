"""Counts the records of a file whose records have several lines, and makes sure that none of them is in pieces."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.conversion import faulty_rows
from batchadmin.items.files.grouping import Grouping, Groups
from batchadmin.items.files.layout import Layout
from batchadmin.items.files.options import quoted_label
from batchadmin.items.files.record_queue import RecordQueue
from batchadmin.items.files.record_rows import BATCH_SIZE, RecordRows, Source
from batchadmin.items.keys import key_text
from batchadmin.items.values.rules import ValueRule
from batchadmin.spill import DiskDict


def batches_of_groups(
    source: Source, layout: Layout, rules: Mapping[str, ValueRule]
) -> Iterator[tuple[Groups, dict[str, Any]]]:
    """Each batch, with the place that follows it."""
    grouping = Grouping(layout, rules)
    with source.open() as binary, DiskDict[int]() as first_lines:
        queue = RecordQueue(RecordRows(source.format, binary, layout, layout.start), layout.start)
        while groups := grouping.peek(queue, BATCH_SIZE):
            if layout.child_type is None:
                _refuse_stray_lines(groups, grouping, layout)
                _refuse_returning_keys(groups, grouping, layout, first_lines)
            queue.advance(len(groups.rows))
            yield groups, queue.place


def refuse_lines_of_skipped_records(source: Source, layout: Layout, rules: Mapping[str, ValueRule]) -> None:
    """Refuses a record that is only partly in `skip_lines`. Its other lines would join the record before it."""
    skipped = set(layout.left_out["skipped"])
    whole = replace(layout, left_out={**layout.left_out, "skipped": []})
    grouping = Grouping(whole, rules)
    with source.open() as binary:
        queue = RecordQueue(RecordRows(source.format, binary, whole, whole.start), whole.start)
        while groups := grouping.peek(queue, BATCH_SIZE):
            lines = groups.rows.lines
            for span in groups.spans:
                first = next((index for index in span if lines[index] not in skipped), span.start)
                if first != span.start and (layout.child_type or grouping.key_of(groups.rows.rows[first]) is None):
                    problem = f"Line {lines[first]:,} belongs to the record at line {lines[span.start]:,}"
                    advice = "list all the lines of that record, or none."
                    raise UnreadableInput(
                        f"{problem}, which is in {quoted_label('skip_lines')}; {advice}",
                        command_line_cause=f"{problem}, which skip_lines leaves out; {advice}",
                    )
            queue.advance(len(groups.rows))


def _refuse_stray_lines(groups: Groups, grouping: Grouping, layout: Layout) -> None:
    """Refuses a line whose key is mistyped or has slipped. Its record would be stored without it."""
    key_comes_first = [layout.positions[name] for name in layout.group_by] == list(range(len(layout.group_by)))
    faulty = faulty_rows(groups.rows, layout)
    single_lines = [span.start for span in groups.spans if len(span) == 1]
    for index in single_lines:
        row = groups.rows.rows[index]
        may_have_slipped = len(row) < layout.width or (len(row) > layout.width and not key_comes_first)
        fault = faulty[index] if may_have_slipped else grouping.fault_in_key(row)
        if fault:
            problem = (
                f"{layout.describe(groups.rows.line(index))} cannot be read ({fault}), so nothing shows which record "
                "it belongs to; mend that line"
            )
            raise UnreadableInput(
                f"{problem}, or list it in {quoted_label('skip_lines')} if it belongs to none.",
                command_line_cause=f"{problem}, or list it in skip_lines if it belongs to none.",
            )


def _refuse_returning_keys(groups: Groups, grouping: Grouping, layout: Layout, first_lines: DiskDict[int]) -> None:
    """Refuses a key that comes again after other records. Its record would be stored with only some of its lines."""
    keys = [(grouping.key_of(groups.rows.rows[span.start]), groups.rows.lines[span.start]) for span in groups.spans]
    texts = [(key_text(key), line) for key, line in keys if key is not None]
    seen = first_lines.among(text for text, _ in texts)
    for text, line in texts:
        if text in seen:
            names = " and ".join(layout.group_by)
            raise UnreadableInput(
                f"Line {line:,} has the same {names} as line {seen[text]:,}, with other records between them; "
                f"sort the file by {names}, so that the lines of each record stand together."
            )
        seen[text] = line
    first_lines.update(seen)
