"""Turns a file's rows into items, or into the reasons why they cannot be."""

from bisect import bisect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from django.db import models

from batchadmin.errors import BadValue, RecordError, UntrustedCell
from batchadmin.items.chunk import CheckedColumns, Chunk, snapshot
from batchadmin.items.files.detect.currencies import CURRENCY_FIELD, contradictions
from batchadmin.items.files.fields import FieldsToRead
from batchadmin.items.files.headings import named_width
from batchadmin.items.files.layout import Layout
from batchadmin.items.files.records import Records
from batchadmin.items.keys import key_text, stored_key_texts
from batchadmin.items.values.columns import Columns, convert_column, picked
from batchadmin.items.values.custom_fields import hides_values
from batchadmin.items.values.model_fields import known_default
from batchadmin.items.values.rules import DecimalRule
from batchadmin.text import counted, printable, storable

_LONGEST_BAD_KEY = 200
_LIKELY_NULL_MARKERS = {"null", "nil", "none", "na", "n/a", "nan", "-", "\\n"}


class Begun(NamedTuple):
    """Records that are converted as far as is possible without the database."""

    records: Records
    done: int  # the number of records before them
    errors: dict[int, RecordError]  # by index, of the rows whose cells cannot be trusted
    indexes: Sequence[int]  # of the rows without such an error
    sound: Records  # the rows at `indexes`
    columns: dict[str, tuple[Sequence[Any], dict[int, BadValue]]]  # by field: values, and errors by position


class Converted(NamedTuple):
    items: CheckedColumns
    indexes: Sequence[int]  # of each item among the records
    errors: dict[int, RecordError]  # by index
    readable_keys: dict[int, str]  # by index, the keys of the rejected records whose key could be read


class Conversion:
    def __init__(self, fields: FieldsToRead, layout: Layout, *, runs_own_code: bool, looks_up: bool) -> None:
        """Without `runs_own_code`, it leaves out the columns whose fields or validators are the project's own."""
        self.fields = fields
        self._model = fields.model
        self._layout = layout
        self._input_format = layout.input_format
        self.positions = fields.positions_in(layout)
        self.rules = {name: fields.rule(fields.field(name)) for name in self.positions}
        lookups = {name: fields.lookup_of(rule.field) for name, rule in self.rules.items()}
        self.lookups = {name: lookup for name, lookup in lookups.items() if lookup and looks_up}
        self._converted = [name for name, rule in self.rules.items() if runs_own_code or rule.is_pure]
        self._converted.sort(key=self.positions.__getitem__)
        self._currency = self.positions.get(CURRENCY_FIELD, layout.positions.get(CURRENCY_FIELD))
        self._record_number = fields.record_number.attname if fields.record_number else None
        self._key_fields = fields.key
        self._key = [field.attname for field in fields.key]
        if not runs_own_code or not set(self._key) <= {*self.positions, self._record_number}:
            self._key = []

    def begin(self, records: Records, done: int) -> Begun:
        errors = faulty_rows(records, self._layout)
        if self._layout.version == 1:
            errors |= _rows_that_are_not_records(records, self._layout, done)
        indexes: Sequence[int] = range(len(records))
        sound = records
        if errors:
            indexes = [index for index in indexes if index not in errors]
            sound = records.only(indexes)
        pure = [name for name in self._converted if self.rules[name].is_pure and indexes]
        return Begun(records, done, errors, indexes, sound, {name: self._values(name, sound) for name in pure})

    def _values(self, name: str, records: Records) -> tuple[Sequence[Any], dict[int, BadValue]]:
        return convert_column(self.rules[name], records.column(self.positions[name]), self._input_format)

    def chunk(
        self, begun: Begun, *, later_errors: Mapping[int, RecordError] | None = None, more: Columns | None = None
    ) -> Chunk:
        """Finishes the conversion, and returns the chunk. The caller sets its cursor.

        For records of several lines, `later_errors` and `more` are the errors and the values that the later lines add.
        """
        records = begun.records
        items, indexes, errors, readable_keys = self.convert(begun, later_errors)
        for name, values in (more or {}).items():
            items.columns[name] = picked(values, indexes)
        keys = self._keys(items, begun, sorted(errors))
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

    def convert(self, begun: Begun, later_errors: Mapping[int, RecordError] | None = None) -> Converted:
        errors = dict(begun.errors)
        indexes = begun.indexes
        if not indexes:
            return Converted(CheckedColumns(self._model, {}, 0), [], errors, {})

        columns: dict[str, Sequence[Any]] = {}
        with_bad_key: set[int] = set()
        for name in self._converted:
            columns[name], column_errors = self._convert_column(name, begun)
            for row, error in column_errors.items():
                _add_error(errors, indexes[row], error)
            if name in self._key:
                with_bad_key.update(column_errors)
        for index, error in (later_errors or {}).items():
            _add_error(errors, index, error)
        if self._record_number:
            columns[self._record_number] = self._record_numbers(begun, indexes)
        readable_keys = {}
        if errors:
            if self._key:
                sound = [row for row, index in enumerate(indexes) if index in errors and row not in with_bad_key]
                texts = stored_key_texts(self._key_fields, [picked(columns[name], sound) for name in self._key])
                readable_keys = dict(zip(picked(indexes, sound), texts, strict=True))
            good = [row for row, index in enumerate(indexes) if index not in errors]
            columns = {name: picked(values, good) for name, values in columns.items()}
            indexes = picked(indexes, good)
        return Converted(CheckedColumns(self._model, columns, len(indexes)), indexes, errors, readable_keys)

    def _record_numbers(self, begun: Begun, indexes: Sequence[int]) -> list[int]:
        """A mended reject keeps the number that it had in its import."""
        if self._layout.number_heading:
            return [int(begun.records.rows[index][0]) for index in indexes]
        return [begun.done + index + 1 for index in indexes]

    def _convert_column(self, name: str, begun: Begun) -> tuple[Sequence[Any], dict[int, RecordError]]:
        rule = self.rules[name]
        position = self.positions[name]
        cells = begun.sound.column(position)
        absent = begun.sound.absent
        values, bad = begun.columns.get(name) or self._values(name, begun.sound)
        if name in self.lookups:
            values, unknown = self.lookups[name].resolve(values)
            bad = unknown | bad
        if absent and self._may_fill_in(rule.field):
            left_out = [row for row, names in absent.items() if self.fields.prefix + name in names]
            values = _with_defaults(rule.field, values, left_out, bad)
        faults: dict[int, object] = {**bad}
        if isinstance(rule, DecimalRule) and self._currency is not None:
            faults = {**contradictions(cells, begun.sound.column(self._currency)), **bad}
        errors: dict[int, RecordError] = {}
        for row, fault in faults.items():
            reason = f"column {printable(self._layout.header[position])}: {fault}"
            cell = cells[row].strip()
            if rule.field.null and cell.lower() in _LIKELY_NULL_MARKERS:
                reason += f"; if the file writes this where it has no value, say so with null_marker='{cell}'"
            errors[row] = BadValue(reason)
            if isinstance(fault, BadValue) and fault.lacks_parent:
                errors[row].for_lack_of_parent(fault.sought_parent)
        return values, errors

    def _may_fill_in(self, field: models.Field) -> bool:
        """Whether a record that leaves the field out may get its default.

        A default such as uuid4 differs at each reading, so it must not become part of the record's key.
        """
        if field.has_default() and callable(field.default):
            return self.fields.feeds_a_table and field not in self._key_fields
        return True

    def _keys(self, items: CheckedColumns, begun: Begun, unreadable: Sequence[int]) -> Sequence[str] | None:
        if not self._key:
            return None
        keys = stored_key_texts(self._key_fields, [items.columns.get(name, ()) for name in self._key])
        is_hidden = bool(unreadable) and any(map(hides_values, self._key_fields))
        # A record that could not be read still goes by the key that it gives.
        for index, number in zip(unreadable, self._record_numbers(begun, unreadable), strict=True):
            given = [self._given_key_part(name, begun.records.rows[index], number) for name in self._key]
            keys.insert(index, "" if is_hidden else key_text(given))
        return keys

    def _given_key_part(self, name: str, row: list[str], record_number: int) -> str | int:
        position = self.positions.get(name)
        if position is None:
            return record_number
        if position >= len(row):
            return ""
        return storable(row[position].strip()[:_LONGEST_BAD_KEY])


def _add_error(errors: dict[int, RecordError], index: int, error: RecordError) -> None:
    earlier = errors.setdefault(index, error)
    if earlier.lacks_parent or weight_of(error) > weight_of(earlier):
        errors[index] = error


def weight_of(error: RecordError) -> int:
    """Ranks a record's errors: the highest becomes the reason for its reject.

    A missing parent ranks lowest, because that parent may still be loaded.
    """
    if isinstance(error, UntrustedCell):  # a download of the reject would not show this problem
        return 2
    return 0 if error.lacks_parent else 1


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
        index: {name: snapshot(items.columns[name][row]) for name in records.absent[index] if name in items.columns}
        for row, index in enumerate(indexes)
        if index in records.absent
    }


def faulty_rows(records: Records, layout: Layout) -> dict[int, RecordError]:
    """The rows whose cells cannot be trusted."""
    kind = UntrustedCell if layout.sheet else BadValue
    errors: dict[int, RecordError] = {index: kind(fault) for index, fault in records.faults.items()}
    return errors | _misshapen_rows(records, layout)


def _misshapen_rows(records: Records, layout: Layout) -> dict[int, RecordError]:
    """Rows whose values may have slipped into the wrong columns, as an unquoted 1,234.50 makes them."""
    named = named_width(layout.header)
    if set(records.widths) == {named} == {layout.width}:
        return {}
    usual = f"the header names {named}"
    if not layout.has_header or layout.width > len(layout.header):
        usual = f"the other rows have {layout.width}"
    return {
        index: BadValue(f"it has {counted(len(row), 'field')}, and {usual}")
        for index, row in enumerate(records.rows)
        if len(row) != layout.width or "".join(row[named:]).strip()
    }


def _rows_that_are_not_records(records: Records, layout: Layout, done: int) -> dict[int, RecordError]:
    """A layout of version 1 counts these as records, so they are rejected rather than left out."""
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
