"""Turns a file's rows into items, or into the reasons why they cannot be."""

from bisect import bisect
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from django.db import models

from batchadmin.errors import BadValue, RecordError
from batchadmin.items.chunk import CheckedColumns, Chunk, snapshot
from batchadmin.items.files.detect.currencies import CURRENCY_FIELD, contradictions
from batchadmin.items.files.detect.header import named_width
from batchadmin.items.files.layout import Layout
from batchadmin.items.files.lookup import Lookup
from batchadmin.items.files.records import PeekRaw, Records, RecordStream, is_empty
from batchadmin.items.keys import key_text, stored_key_texts
from batchadmin.items.values.columns import convert_column, picked
from batchadmin.items.values.custom_fields import hides_values
from batchadmin.items.values.model_fields import known_default
from batchadmin.items.values.raw_rows import RawRows
from batchadmin.items.values.rules import DecimalRule, InputFormat, ValueRule
from batchadmin.text import counted, printable, storable

_LONGEST_BAD_KEY = 200
_MAX_FAST_PATH_MISSES = 3  # after this many chunks in a row that it could not take, the fast path is given up


class _Converted(NamedTuple):
    items: CheckedColumns
    indexes: Sequence[int]  # of each item among the records
    errors: dict[int, RecordError]  # by index, as is the next
    readable_keys: dict[int, str]


class Conversion:
    def __init__(
        self,
        model: type[models.Model] | None,
        layout: Layout,
        stream: RecordStream,
        *,
        rules: Mapping[str, ValueRule],
        key: Sequence[models.Field],
        lookups: Mapping[models.Field, Lookup],
        record_number: models.Field | None,
        takes_raw_rows: bool,
        feeds_a_table: bool,
    ) -> None:
        self._model = model
        self._layout = layout
        self._stream = stream
        self._rules = rules
        self._lookups = lookups
        self._feeds_a_table = feeds_a_table
        self._record_number = record_number.attname if record_number else None
        self._key_fields = key
        self._key = [field.attname for field in key]
        if not set(self._key) <= {*layout.positions, self._record_number}:
            self._key = []
        self._input_format = InputFormat(
            layout.date_order, layout.decimal_mark, layout.latest_year, signs_are_checked=True
        )
        self._peek_raw: PeekRaw | None = None
        if takes_raw_rows and not record_number:
            self._peek_raw = stream.fast_path(rules, self._key, self._input_format)
        self._misses = 0

    def take(self, count: int, done: int) -> Chunk:
        """Returns the chunk that follows the first `done` records. The caller sets its cursor."""
        if self._peek_raw and self._misses < _MAX_FAST_PATH_MISSES:
            chunk = self._take_raw(self._peek_raw, count)
            if chunk is not None:
                self._misses = 0
                return chunk
            self._misses += 1
        records = self._stream.take(count)
        items, indexes, errors, readable_keys = self._convert(records, done)
        keys = self._keys(items, {index: records.rows[index] for index in errors}, done)
        absent = _absent_values(records, items, indexes)
        return Chunk(
            items,
            indexes,
            cursor=None,
            last=False,
            text=records.text,
            unreadable=errors,
            lines=records.lines,
            keys=keys,
            readable_keys=readable_keys,
            absent=absent,
        )

    def _take_raw(self, peek_raw: PeekRaw, count: int) -> Chunk | None:
        """Takes nothing unless each row can either go to the database as its text, or is unreadable."""
        batch = peek_raw(count)
        if batch is None:
            return None
        doubtful = batch.parse(picked(batch.texts, batch.doubtful))
        if len(doubtful) != len(batch.doubtful) or any(map(is_empty, doubtful.rows)):
            return None
        readable, _, faults, readable_keys = self._convert(doubtful, 0)
        if readable:
            return None
        errors = {batch.doubtful[at]: error for at, error in faults.items()}

        def convert(texts: Sequence[str]) -> Mapping[str, Sequence[Any]]:
            items, _, unexpected, _ = self._convert(batch.parse(texts), 0)
            assert not unexpected, "a row that was taken for plain is not"
            return items.columns

        rows = RawRows(batch.texts, batch.names, self._layout.separator, convert, batch.known)
        indexes: Sequence[int] = range(len(batch.texts))
        if errors:
            indexes = [index for index in indexes if index not in errors]
            rows = rows.only(indexes)
        batch.take()
        items = CheckedColumns(self._model, rows.columns, len(indexes))
        keys = self._keys(items, dict(zip(batch.doubtful, doubtful.rows, strict=True)), 0)
        return Chunk(
            items,
            indexes,
            cursor=None,
            last=False,
            text=batch.texts.__getitem__,
            unreadable=errors,
            lines=batch.lines,
            keys=keys,
            readable_keys={batch.doubtful[at]: key for at, key in readable_keys.items()},
        )

    def _convert(self, records: Records, done: int) -> _Converted:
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
            return _Converted(CheckedColumns(self._model, {}, 0), [], errors, {})

        cells = list(zip(*records.rows, strict=True))
        columns: dict[str, Sequence[Any]] = {}
        with_bad_key: set[int] = set()
        for name, position in sorted(layout.positions.items(), key=itemgetter(1)):
            rule = self._rules[name]
            columns[name], bad = convert_column(rule, cells[position], self._input_format)
            if rule.field in self._lookups:
                columns[name], unknown = self._lookups[rule.field].resolve(columns[name])
                bad = unknown | bad
            if absent and self._may_fill_in(rule.field):
                left_out = [row for row, index in enumerate(indexes) if name in absent.get(index, ())]
                columns[name] = _with_defaults(rule.field, columns[name], left_out, bad)
            faults: dict[int, object] = {**bad}
            if isinstance(rule, DecimalRule) and CURRENCY_FIELD in layout.positions:
                currencies = cells[layout.positions[CURRENCY_FIELD]]
                faults = {**contradictions(cells[position], currencies), **bad}
            for row, fault in faults.items():
                error = BadValue(f"column {printable(layout.header[position])}: {fault}")
                if isinstance(fault, BadValue) and fault.lacks_parent:
                    error.for_lack_of_parent(fault.sought_parent)
                earlier = errors.setdefault(indexes[row], error)
                if earlier.lacks_parent:  # that may pass, so the other fault says more
                    errors[indexes[row]] = error
            if name in self._key:
                with_bad_key.update(faults)
        if self._record_number:
            columns[self._record_number] = [done + index + 1 for index in indexes]
        readable_keys = {}
        if errors:
            if self._key:
                sound = [row for row, index in enumerate(indexes) if index in errors and row not in with_bad_key]
                texts = stored_key_texts(self._key_fields, [picked(columns[name], sound) for name in self._key])
                readable_keys = dict(zip(picked(indexes, sound), texts, strict=True))
            good = [row for row, index in enumerate(indexes) if index not in errors]
            columns = {name: picked(values, good) for name, values in columns.items()}
            indexes = picked(indexes, good)
        return _Converted(CheckedColumns(self._model, columns, len(indexes)), indexes, errors, readable_keys)

    def _may_fill_in(self, field: models.Field) -> bool:
        """A default such as uuid4 differs at each reading, so it must not become what a record is known by."""
        if field.has_default() and callable(field.default):
            return self._feeds_a_table and field not in self._key_fields
        return True

    def _keys(self, items: CheckedColumns, unreadable: Mapping[int, list[str]], done: int) -> Sequence[str] | None:
        if not self._key:
            return None
        keys = stored_key_texts(self._key_fields, [items.columns.get(name, ()) for name in self._key])
        is_hidden = bool(unreadable) and any(map(hides_values, self._key_fields))
        # A record that could not be read still goes by the key that it gives.
        for index, row in sorted(unreadable.items()):
            given = [self._given_key_part(name, row, done + index + 1) for name in self._key]
            keys.insert(index, "" if is_hidden else key_text(given))
        return keys

    def _given_key_part(self, name: str, row: list[str], record_number: int) -> str | int:
        position = self._layout.positions.get(name)
        if position is None:
            return record_number
        if position >= len(row):
            return ""
        return storable(row[position].strip()[:_LONGEST_BAD_KEY])


def _with_defaults(
    field: models.Field, values: Sequence[Any], left_out: list[int], errors: dict[int, BadValue]
) -> Sequence[Any]:
    """Gives the field's default to the rows that left it out, and removes their errors."""
    if not left_out:
        return values
    filled = list(values)
    for row in left_out:
        default = known_default(field)
        if default is not models.NOT_PROVIDED:
            filled[row] = default
            errors.pop(row, None)
    return filled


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
    if first not in "".join(records.column(0)):  # one search spares a usual batch the loop
        return errors
    for index, row in enumerate(records.rows):
        if first in row[0] and [cell.strip("\ufeff \t") for cell in row] == layout.header:
            errors[index] = BadValue("this repeats the header")
    return errors
