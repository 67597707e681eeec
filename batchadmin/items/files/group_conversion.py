"""Turns the lines of each record into one item, which has a list of its children."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from batchadmin.errors import BadValue, RecordError
from batchadmin.items.chunk import Chunk
from batchadmin.items.files.conversion import Conversion, faulty_rows, weight_of
from batchadmin.items.files.grouping import Groups
from batchadmin.items.files.layout import Layout
from batchadmin.items.files.records import Records
from batchadmin.text import printable


class GroupConversion:
    def __init__(self, layout: Layout, own: Conversion, of_children: Conversion) -> None:
        self._layout = layout
        self._own = own
        self._of_children = of_children
        self._name = of_children.fields.prefix.removesuffix(".")
        self._child_type = layout.child_type

    def chunk(self, groups: Groups, done: int) -> Chunk:
        rows = groups.rows
        errors = faulty_rows(rows, self._layout)
        of_children = [index for index, row in enumerate(rows.rows) if index not in errors and self._has_a_child(row)]
        converted = self._of_children.convert(self._of_children.begin(rows.only(of_children), 0))
        children = {of_children[at]: child for at, child in zip(converted.indexes, converted.items, strict=True)}
        errors |= {of_children[at]: error for at, error in converted.errors.items()}

        lists = []
        record_errors = {}
        for number, span in enumerate(groups.spans):
            lists.append([children[index] for index in span if index in children])
            if error := self._error_of(rows, span, errors):
                record_errors[number] = error
        chunk = self._own.chunk(
            self._own.begin(_first_lines(groups), done), later_errors=record_errors, more={self._name: lists}
        )
        readable_keys = {
            number: key
            for number, key in chunk.readable_keys.items()
            if not any(self._may_begin_a_record(rows.rows[index]) for index in groups.spans[number][1:])
        }
        return replace(chunk, readable_keys=readable_keys)

    def _may_begin_a_record(self, row: Sequence[str]) -> bool:
        """Whether a later line of a reject could really be another record whose key is missing.

        If so, a correction must not conclude that the file lacks that record, and remove its row.
        """
        if self._child_type is not None:
            return False
        filled = [
            name for name, position in self._own.positions.items() if "".join(row[position : position + 1]).strip()
        ]
        is_misshapen = len(row) != self._layout.width
        return (bool(filled) or is_misshapen) and not any(name in filled for name in self._layout.group_by)

    def _has_a_child(self, row: Sequence[str]) -> bool:
        if self._child_type is not None:
            return bool(row[-1] == self._child_type)
        return any(row[position].strip() for position in self._of_children.positions.values())

    def _error_of(self, rows: Records, span: range, errors: dict[int, RecordError]) -> RecordError | None:
        found = []
        for index in span:
            error = errors.get(index)
            if error is None and index != span.start and span.start not in errors:
                error = self._disagreement(rows.rows[span.start], rows.rows[index])
            if error:
                with_line = type(error)(f"line {rows.lines[index]:,}: {error}")
                found.append(with_line.for_lack_of_parent(error.sought_parent) if error.lacks_parent else with_line)
        return max(found, key=weight_of, default=None)

    def _disagreement(self, first: Sequence[str], row: Sequence[str]) -> RecordError | None:
        """A later line repeats the record's own values, or leaves them empty."""
        layout = self._layout
        filled = {name: position for name, position in self._own.positions.items() if row[position].strip()}
        if filled and not any(name in filled for name in layout.group_by):
            return BadValue(f"it has no {' or '.join(layout.group_by)}, so it could belong to another record")
        for name, position in filled.items():
            if row[position] != first[position] and self._value(name, row) != self._value(name, first):
                return BadValue(f"column {printable(layout.header[position])} differs from the record's first line")
        return None

    def _value(self, name: str, row: Sequence[str]) -> Any:
        cell = row[self._own.positions[name]]
        return self._own.rules[name].value_or_text(cell, self._layout.input_format)


def _first_lines(groups: Groups) -> Records:
    """The row that has each record's own values. Its text is that of all the record's lines."""
    first_lines = groups.rows.only([span.start for span in groups.spans])
    first_lines.text = lambda number: "\n".join(map(groups.rows.text, groups.spans[number]))
    return first_lines
