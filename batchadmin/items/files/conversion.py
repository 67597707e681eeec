"""Turns a file's rows into items, or into the reasons why they cannot be."""

from bisect import bisect
from collections.abc import Mapping, Sequence
from itertools import accumulate, repeat
from operator import add, itemgetter
from typing import Any

from django.db import models

from batchadmin.errors import BadValue, RecordError
from batchadmin.items.chunk import CheckedColumns, Chunk, snapshot
from batchadmin.items.files.detect.currencies import CURRENCY_FIELD, contradictions
from batchadmin.items.files.detect.header import named_width
from batchadmin.items.files.formats import csv_format
from batchadmin.items.files.formats.csv_fast_path import PlainRows
from batchadmin.items.files.layout import Layout, Records, RecordStream, is_empty
from batchadmin.items.files.lookup import Lookup
from batchadmin.items.keys import key_text, stored_key_texts
from batchadmin.items.values.columns import convert_column, picked
from batchadmin.items.values.custom_fields import hides_values
from batchadmin.items.values.model_fields import known_default
from batchadmin.items.values.raw_rows import RawRows
from batchadmin.items.values.rules import DecimalRule, InputFormat, ValueRule
from batchadmin.text import counted, printable, storable

_LONGEST_BAD_KEY = 200
_PATIENCE = 3  # chunks in a row that were not plain, after which a file is not worth the attempt


class Conversion:
    def __init__(
        self,
        model: type[models.Model] | None,
        layout: Layout,
        rules: Mapping[str, ValueRule],
        key: Sequence[models.Field],
        lookups: Mapping[models.Field, Lookup],
        record_number: models.Field | None,
        verbatim: bool,
        feeds_a_table: bool,
    ) -> None:
        self._model, self._layout, self._rules, self._lookups = model, layout, rules, lookups
        self._record_number = record_number.attname if record_number else None
        self._key_fields = key
        self._key = [field.attname for field in key]
        if not set(self._key) <= {*layout.positions, self._record_number}:
            self._key = []
        self._spelling = InputFormat(layout.date_order, layout.decimal_mark, layout.latest_year, signs_are_checked=True)
        self._plain = PlainRows.of(layout, rules, self._key, self._spelling) if verbatim and not record_number else None
        self._misses, self._feeds_a_table = 0, feeds_a_table

    def take(self, stream: RecordStream, count: int, done: int) -> Chunk:
        """It lacks its cursor. `done` records come before it."""
        if self._plain and self._misses < _PATIENCE and isinstance(stream, csv_format.Stream):
            if chunk := self._take_verbatim(stream, self._plain, count):
                self._misses = 0
                return chunk
            self._misses += 1
        records = stream.take(count)
        items, indexes, errors = self._convert(records, done)
        keys = self._keys(items, {index: records.rows[index] for index in errors}, done)
        absent = _absent_values(records, items, indexes)
        return Chunk(items, indexes, None, False, records.text, errors, records.lines, keys, absent=absent)

    def _take_verbatim(self, stream: csv_format.Stream, plain: PlainRows, count: int) -> Chunk | None:
        """None unless each row is either plain or unreadable."""
        matches, height = stream.look_ahead(count, plain.match) or ([], 0)
        if not matches:
            return None
        texts, doubtful, known = plain.sort(matches)
        others = stream.records_of(picked(texts, doubtful))
        if len(others) != len(doubtful) or any(map(is_empty, others.rows)):
            return None
        readable, _, faults = self._convert(others, 0)
        if readable:
            return None
        errors = {doubtful[at]: error for at, error in faults.items()}

        def convert(some: Sequence[str]) -> Mapping[str, Sequence[Any]]:
            items, _, unexpected = self._convert(stream.records_of(some), 0)
            assert not unexpected, "a row that was taken for plain is not"
            return items.columns

        rows = RawRows(texts, plain.names, self._layout.separator, convert, known)
        indexes: Sequence[int] = range(len(texts))
        if errors:
            rows = rows.only(indexes := [index for index in indexes if index not in errors])
        first = stream.place["line"]
        lines = list(range(first, first + len(texts)))
        if height != len(texts):
            lines = list(map(add, lines, accumulate(map(str.count, texts, repeat("\n")), initial=0)))
        stream.skip(height)
        items = CheckedColumns(self._model, rows.columns, len(indexes))
        keys = self._keys(items, dict(zip(doubtful, others.rows, strict=True)), 0)
        return Chunk(items, indexes, None, False, texts.__getitem__, errors, lines, keys)

    def _convert(self, records: Records, done: int) -> tuple[CheckedColumns, Sequence[int], dict[int, RecordError]]:
        layout = self._layout
        errors: dict[int, RecordError] = {index: BadValue(fault) for index, fault in records.faults.items()}
        errors |= _misshapen_rows(records, layout)
        errors |= _rows_that_are_not_records(records, layout, done)
        indexes: Sequence[int] = range(len(records))
        absent = records.absent
        if errors:
            indexes = [index for index in indexes if index not in errors]
            records = records.only(indexes)
        if not indexes:
            return CheckedColumns(self._model, {}, 0), [], errors

        cells = list(zip(*records.rows, strict=True))
        columns: dict[str, Sequence[Any]] = {}
        for name, position in sorted(layout.positions.items(), key=itemgetter(1)):
            rule = self._rules[name]
            columns[name], bad = convert_column(rule, cells[position], self._spelling)
            if rule.field in self._lookups:
                columns[name], unknown = self._lookups[rule.field].resolve(columns[name])
                bad = unknown | bad
            left_out = [row for row, index in enumerate(indexes) if name in absent.get(index, ())] if absent else []
            if left_out and self._may_fill_in(rule.field):
                columns[name] = values = list(columns[name])
                for row in left_out:
                    if (default := known_default(rule.field)) is not models.NOT_PROVIDED:
                        values[row] = default
                        bad.pop(row, None)
            faults: dict[int, object] = {**bad}
            if isinstance(rule, DecimalRule) and CURRENCY_FIELD in layout.positions:
                faults = {**contradictions(cells[position], cells[layout.positions[CURRENCY_FIELD]]), **bad}
            for row, fault in faults.items():
                errors.setdefault(indexes[row], BadValue(f"column {printable(layout.header[position])}: {fault}"))
        if self._record_number:
            columns[self._record_number] = [done + index + 1 for index in indexes]
        if errors:
            good = [row for row, index in enumerate(indexes) if index not in errors]
            columns = {name: picked(values, good) for name, values in columns.items()}
            indexes = picked(indexes, good)
        return CheckedColumns(self._model, columns, len(indexes)), indexes, errors

    def _may_fill_in(self, field: models.Field) -> bool:
        """A default such as uuid4 differs at each reading, so it must not become what a record is known by."""
        return (
            not callable(field.default)
            or not field.has_default()
            or (self._feeds_a_table and field not in self._key_fields)
        )

    def _keys(self, items: CheckedColumns, unreadable: Mapping[int, list[str]], done: int) -> Sequence[str] | None:
        if not self._key:
            return None
        positions = self._layout.positions
        keys = stored_key_texts(self._key_fields, [items.columns.get(name, ()) for name in self._key])
        is_hidden = bool(unreadable) and any(map(hides_values, self._key_fields))
        # A record that could not be read still goes by the key that it gives.
        for index, row in sorted(unreadable.items()):
            given = [
                storable("".join(row[positions[name] : positions[name] + 1]).strip()[:_LONGEST_BAD_KEY])
                if name in positions
                else done + index + 1
                for name in self._key
            ]
            keys.insert(index, "" if is_hidden else key_text(given))
        return keys


def _absent_values(records: Records, items: CheckedColumns, indexes: Sequence[int]) -> dict[int, dict[str, Any]]:
    if not records.absent:
        return {}
    return {
        index: {name: snapshot(items.columns[name][row]) for name in records.absent[index]}
        for row, index in enumerate(indexes)
        if index in records.absent
    }


def _misshapen_rows(records: Records, layout: Layout) -> dict[int, RecordError]:
    """Rows whose values may have slipped into the wrong columns, as an unquoted 1,234.50 makes them."""
    named = named_width(layout.header)
    if set(records.widths) == {named} == {layout.width}:
        return {}
    return {
        index: BadValue(f"it has {counted(len(row), 'field')}, and the header names {named}")
        for index, row in enumerate(records.rows)
        if len(row) != layout.width or "".join(row[named:]).strip()
    }


def _rows_that_are_not_records(records: Records, layout: Layout, done: int) -> dict[int, RecordError]:
    totals = layout.totals[bisect(layout.totals, done) : bisect(layout.totals, done + len(records))]
    errors: dict[int, RecordError] = {
        record - done - 1: BadValue("this looks like a totals row, not a record") for record in totals
    }
    first = layout.header[0]
    for index, row in enumerate(records.rows if first in "".join(records.column(0)) else ()):
        if first in row[0] and [cell.strip("\ufeff \t") for cell in row] == layout.header:
            errors[index] = BadValue("this repeats the header")
    return errors
