"""How one file is read: its format, its header, and what the survey found out about it."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, BinaryIO

from batchadmin.items.values.custom_fields import HIDDEN
from batchadmin.items.values.rules import InputFormat
from batchadmin.text import quoted, storable

OpenFile = Callable[[], AbstractContextManager[BinaryIO]]

LAYOUT_VERSION = 2
OWN_COLUMNS = 2  # a file of mended rejects begins with the record's number and the reason

_MAX_EXAMPLES = 120  # more than a file can have titles
_MAX_EXAMPLE_CELLS = 50
_MAX_EXAMPLE_LENGTH = 200


@dataclass(frozen=True)
class Line:
    """A row of the file, with the number of the line on which it begins."""

    number: int
    cells: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Stored with the manifest, so that every attempt reads the file the same way.

    Each default reads a file as it was read before that field existed. Positions count from 0.
    """

    format: str
    header: list[str]
    positions: dict[str, int]  # by field. A child's field is named like "lines.amount".
    start: dict[str, Any]  # the place of the first record
    version: int = 1  # of the rules by which cells are read. A manifest keeps those that it was pinned with.
    compression: str = ""
    unpacked_size: int | None = None
    encoding: str = ""
    separator: str = ""
    quote_char: str = '"'
    escape_char: str = ""
    sheet: str = ""
    has_header: bool = True  # otherwise `header` has names that were made up for messages
    kinds: list[str] = field(default_factory=list)  # of each column: "amount", "number", "text", "json" or ""
    hidden: list[int] = field(default_factory=list)  # the columns whose values must not be shown
    optional: list[str] = field(default_factory=list)  # the fields that a single record may leave out
    number_heading: str = ""  # only a file of mended rejects has one, over the numbers of its records
    mends_a_workbook: bool = False

    # What the reader and the launch said, as text. Reading follows only the other fields.
    declared: dict[str, str] = field(default_factory=dict)
    given: dict[str, str] = field(default_factory=dict)

    # Which rows are records.
    left_out: dict[str, list[int]] = field(default_factory=dict)  # the lines, by kind: "title", "total" and so on
    left_out_examples: list[dict[str, Any]] = field(default_factory=list)  # each with its kind, line and cells
    record_types: dict[str, Any] = field(default_factory=dict)  # a RecordTypes, as a dict
    children: str = ""  # the related name under which a record's lines are given, if it can have several
    group_by: list[str] = field(default_factory=list)  # the fields that the lines of one record share

    # How cells are rewritten before they are converted.
    exact_text: bool = False
    has_hex_bytes: bool = False  # as our writers give them, rather than as base64
    unwraps_text: bool = False
    unescapes_formulas: bool = False
    null_marker: str = ""
    date_format: str = ""
    date_columns: list[int] = field(default_factory=list)
    implied_decimals: dict[str, int] = field(default_factory=dict)  # by field, the number of places
    second_columns: dict[str, list[Any]] = field(default_factory=dict)  # by field, "+" or "-" and a position
    signs: dict[str, str] = field(default_factory=dict)  # by marker in lower case, "+" or "-"
    sign_column: int | None = None  # None if the markers stand beside the amounts
    signed_fields: list[str] = field(default_factory=list)

    # The rest is decided by the survey.
    date_order: str | None = None
    decimal_mark: str | None = None
    latest_year: int | None = None
    count: int = 0
    width: int = 0  # of a record, in fields
    totals: list[int] = field(default_factory=list)  # in version 1, the records that are rejected as totals
    marks: list[dict[str, Any]] = field(default_factory=list)  # cursors spread over the file, to split it by
    controls: list[dict[str, str]] = field(default_factory=list)  # the counts and sums that the rows agreed with
    unused_columns: list[str] = field(default_factory=list)
    currencies: dict[str, list[list[str]]] = field(default_factory=dict)  # by field, what each sign seen may stand for

    @property
    def input_format(self) -> InputFormat:
        return InputFormat(
            self.date_order,
            self.decimal_mark,
            self.latest_year,
            signs_are_checked=True,
            keeps_padding=self.exact_text,
            has_hex_bytes=self.has_hex_bytes,
            reads_labels=self.version > 1,
        )

    @property
    def child_type(self) -> str | None:
        """The record type of the lines that follow a record's own, if they have one."""
        read_types = self.record_types.get("read", ())
        return str(read_types[1]) if len(read_types) > 1 else None

    @property
    def used_positions(self) -> list[int]:
        used = [*self.positions.values(), *(position for _, position in self.second_columns.values())]
        if self.sign_column is not None:
            used.append(self.sign_column)
        if self.number_heading:
            used += range(OWN_COLUMNS)
        return used

    @property
    def has_dates_of_a_workbook(self) -> bool:
        """Whether dates may come as ISO text, as a workbook's date cells do, whatever the date format is.

        Mended rejects have the text that their import had.
        """
        return self.mends_a_workbook if self.number_heading else bool(self.sheet)

    @property
    def is_for_another_step(self) -> bool:
        """Whether this is a file of mended rejects that holds the records of another step."""
        return bool(self.number_heading) and not self.positions

    def with_values_as_written(self) -> "Layout":
        """Without the options that say what the text of a value means."""
        return replace(
            self,
            null_marker="",
            date_format="",
            date_columns=[],
            implied_decimals={},
            second_columns={},
            signed_fields=[],
        )

    def number_text(self, number: Decimal, position: int) -> str:
        return self.number_texts([format(number, "f")], position)[0]

    def number_texts(self, numbers: list[str], position: int) -> list[str]:
        """The texts for cells that the file holds as numbers. They are given with a decimal point.

        Until the survey has found the decimal mark, only the whole part is given. That way these cells do not count
        as evidence of how the file's text cells are written.
        """
        mark = self.decimal_mark if self.kinds[position] in ("amount", "number") else "."
        if mark is None:
            return [number.partition(".")[0] for number in numbers]
        return numbers if mark == "." else [number.replace(".", mark) for number in numbers]

    def with_decimal_mark(self, mark: str | None) -> "Layout":
        """Numbers that we write ourselves need a mark, even if the file shows none."""
        if self.implied_decimals or self.second_columns:
            mark = mark or "."
        return replace(self, decimal_mark=mark)

    def describe(self, line: Line) -> str:
        """The line's number and text, to begin a message with."""
        text = (self.separator or " ").join(self._shown(line.cells)).replace("\t", " ")
        return f"Line {line.number:,}, {quoted(text, 80)},"

    def leaving_out(self, kind: str, lines: Iterable[Line]) -> "Layout":
        numbers = list(self.left_out.get(kind, ()))
        examples = list(self.left_out_examples)
        for line in lines:
            if len(numbers) < _MAX_EXAMPLES:
                examples.append({"kind": kind, "line": line.number, "cells": self._shown(line.cells)})
            numbers.append(line.number)
        if not numbers:
            return self
        return replace(self, left_out={**self.left_out, kind: numbers}, left_out_examples=examples)

    def with_control(self, what: str, value: Decimal | int, source: str) -> "Layout":
        control = {"what": what, "value": f"{value:,}", "source": source}
        return replace(self, controls=[*self.controls, control])

    def _shown(self, cells: Sequence[str]) -> list[str]:
        is_in_its_columns = len(cells) == len(self.header) and not self.record_types.get("columns")
        if self.hidden and not is_in_its_columns:  # a hidden value could be anywhere in it
            return [HIDDEN]
        shown = [
            HIDDEN if position in self.hidden else storable(cell[:_MAX_EXAMPLE_LENGTH])
            for position, cell in enumerate(cells[:_MAX_EXAMPLE_CELLS])
        ]
        while shown and not shown[-1].strip():
            shown.pop()
        return shown
