"""Puts archived values back exactly.

An archived row is what `rows_for_history` gave, as JSON. For a field that converts its values it has what the column
held, which must reach the column again without being converted a second time.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from itertools import groupby
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import InterfaceError, OperationalError, connections, models, router
from django.utils.dateparse import parse_duration

from batchadmin import db, plain_json
from batchadmin.errors import BatchError
from batchadmin.items.tables.batch import not_changed, not_stored
from batchadmin.items.tables.bulk_write import bulk_insert, defaults_for
from batchadmin.items.tables.compiled_insert import insert_through_django
from batchadmin.items.tables.fetch import Key, Row, rows_for_history, stored_rows
from batchadmin.items.values.custom_fields import (
    can_be_looked_up,
    column_value,
    converts_values,
    hides_values,
    overrides,
    shown,
)
from batchadmin.items.values.model_fields import is_filled_by_database, storable_fields

_FIELD_TYPES: dict[type, type] = {
    models.BinaryField: bytes,
    models.BooleanField: bool,
    models.DateTimeField: datetime,
    models.DateField: date,
    models.DecimalField: Decimal,
    models.DurationField: timedelta,
    models.FloatField: float,
    models.IntegerField: int,
    models.TimeField: time,
    models.UUIDField: UUID,
}
_PARSERS: dict[type, Callable[[str], Any]] = {
    bytes: bytes.fromhex,
    date: date.fromisoformat,
    datetime: datetime.fromisoformat,
    Decimal: Decimal,
    time: time.fromisoformat,
    timedelta: parse_duration,
    UUID: UUID,
}
_RANGE = re.compile(r"([\[(])(.+), (.+)([\])])")
_NUMBER_AS_TEXT = re.compile(r'"-?\d+(\.\d+)?"(?!:)')
_FIELDS_REMEMBERED = 1000


class NotRestorable(BatchError):
    """Its message completes "cannot be restored, because ..."."""


class _Unfit(Exception):
    """Its message completes "the old value ..."."""


def decoded(model: type[models.Model], archived: Mapping[str, Any]) -> Row:
    """The values as `rows_for_history` gave them. Those of generated fields are dropped, and unknown names are kept."""
    row = dict(archived)
    for field in model._meta.concrete_fields:
        if field.attname not in row:
            continue
        if getattr(field, "generated", False):
            del row[field.attname]
            continue
        try:
            row[field.attname] = _column_of(field).decoded(archived[field.attname])
        except _Unfit as reason:
            value = shown(field, archived[field.attname])
            raise NotRestorable(f"the old value of {field.name}, {value}, {reason}") from None
    return row


def unknown_names(model: type[models.Model], archived: Mapping[str, Any]) -> list[str]:
    """Those of fields that have since been removed or renamed. Inserts and updates leave their values out."""
    known = {field.attname for field in model._meta.concrete_fields}
    return [name for name in archived if name not in known]


def same_value(field: models.Field, one: Any, other: Any) -> bool:
    """For two decoded values."""
    if _equal(one, other):
        return True
    if one is None or other is None or not converts_values(field):
        return False
    # Encryption that adds random bytes changes the column at every save(), and JSON can be spelled in several ways.
    with suppress(NotRestorable):
        if isinstance(_column_of(field).typed, models.JSONField) or not can_be_looked_up(field):
            return _equal(model_value(field, one), model_value(field, other))
    return False


def model_value(field: models.Field, value: Any) -> Any:
    """A decoded value as an instance of the model would have it."""
    try:
        return _column_of(field).read(value)
    except _Unfit as reason:
        raise NotRestorable(f"the old value of {field.name} {reason}") from None


def insert_rows(model: type[models.Model], rows: Sequence[Row]) -> None:
    """Fields that a row lacks get their defaults. No sequence is moved, since it has handed these ids out before."""
    alias = router.db_for_write(model)
    table = db.table_traits(model)
    by_names = defaultdict(list)
    for row in rows:
        by_names[frozenset(row)].append(row)
    for alike in by_names.values():
        given = _as_written(storable_fields(model), alike)
        columns = {field.attname: values for field, values in given.items()}
        if any(isinstance(field, db.RawField) for field in given):
            lacking = [each for each in storable_fields(model) if each.attname not in columns]
            added = [each for each in lacking if not is_filled_by_database(each)]
            columns.update({field.attname: defaults_for(field, len(alike)) for field in added})
            fields = [*given, *added]
            inserted = insert_through_django(model, fields, columns, alias, looks_for_rows=table.has_insert_triggers)
        else:
            inserted = bulk_insert(model, columns, len(alike), alias, table=table)
        # A trigger that sends rows to child tables counts none of them, but they can be found.
        if inserted < len(alike) and not _are_stored(model, alike):
            raise not_stored()


def update_rows(model: type[models.Model], changes: Sequence[tuple[Key, Row]]) -> None:
    """In order, since one row may take the unique value that another has just given up.

    Raises ConstraintViolation if a row is gone, or the table dropped its change.
    """
    key_fields = model._meta.pk_fields
    fields = [field for field in storable_fields(model) if field not in key_fields]
    for _, group in groupby(changes, key=lambda change: change[1].keys()):
        keys, rows = zip(*group, strict=True)
        given = _as_written(fields, rows)
        stamped = [each for each in fields if getattr(each, "auto_now", False) and each.attname not in rows[0]]
        columns = {**given, **{field: defaults_for(field, len(rows)) for field in stamped}}
        if not columns:
            continue
        key_columns = dict(zip(key_fields, zip(*keys, strict=True), strict=True))
        updated = db.update_many(router.db_for_write(model), model._meta.db_table, columns, key_columns)
        if updated < len(rows) and not _have_values(model, dict(zip(keys, rows, strict=True))):
            raise not_changed()


def _as_written(fields: Sequence[models.Field], rows: Sequence[Row]) -> dict[models.Field, Sequence[Any]]:
    """The columns of rows that all have the same names, each under the field that writes it unchanged."""
    given = [field for field in fields if field.attname in rows[0]]
    return dict(_column_of(field).as_written([row[field.attname] for row in rows]) for field in given)


def _are_stored(model: type[models.Model], rows: Sequence[Row]) -> bool:
    key_fields = model._meta.pk_fields
    if any(field.attname not in rows[0] for field in key_fields):
        return False
    keys = [tuple(model_value(field, row[field.attname]) for field in key_fields) for row in rows]
    return len(stored_rows(model, [field.attname for field in key_fields], keys)) == len(keys)


def _have_values(model: type[models.Model], changes: Mapping[Key, Row]) -> bool:
    first = next(iter(changes.values()))
    fields = [field for field in storable_fields(model) if field.attname in first]
    key_names = [field.attname for field in model._meta.pk_fields]
    stored = rows_for_history(model, key_names, changes, [field.attname for field in fields])
    return all(
        key in stored and all(same_value(field, stored[key][field.attname], row[field.attname]) for field in fields)
        for key, row in changes.items()
    )


def _equal(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_equal(value, other[key]) for key, value in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_equal, one, other))
    if isinstance(one, bool) != isinstance(other, bool):
        return False
    return bool(_comparable(one) == _comparable(other))


def _comparable(value: Any) -> Any:
    if isinstance(value, memoryview):
        return bytes(value)
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC)  # in the hour that the clocks repeat, == goes by the wall clock
    if isinstance(value, Decimal) and value.is_nan():
        return Decimal  # which, unlike NaN, equals itself
    return value


@lru_cache(_FIELDS_REMEMBERED)
def _column_in(alias: str, field: models.Field, model: type[models.Model]) -> "_Column":
    """`model` only tells fields apart, which are equal if their models have the same label."""
    return _ConvertedColumn(alias, field) if converts_values(field) else _Column(alias, field)


def _column_of(field: models.Field) -> "_Column":
    return _column_in(router.db_for_write(field.model), field, field.model)


class _Column:
    """Of a field whose archived values are those that the model has."""

    def __init__(self, alias: str, field: models.Field) -> None:
        self._alias = alias
        self._field = field
        self.typed: Any = field  # the field that gives each value, or each element of an array, its type
        while isinstance(self.typed, models.ForeignKey):
            self.typed = self.typed.target_field
        self._column = db.ColumnType(alias, self.typed)
        while self._column.is_array and hasattr(self.typed, "size") and not overrides(self.typed, "from_db_value"):
            self.typed = self.typed.base_field
        known = (_FIELD_TYPES[kind] for kind in type(self.typed).__mro__ if kind in _FIELD_TYPES)
        self._value_type = next(known, self._column.value_type)
        self._is_json = isinstance(self.typed, models.JSONField)
        # Django passes text through to_python() as it saves it.
        self._is_raw = self._value_type is str and not self._is_json and overrides(self.typed, "to_python")

    def decoded(self, archived: Any) -> Any:
        if archived is None and not self._field.null and not self._means_json_null():
            raise _Unfit("is no longer allowed")
        if archived is None:
            return None
        if not self._column.is_array:
            return self._element(archived)
        if not isinstance(archived, list):
            raise _Unfit("is not a list")
        return self._each_element(self._element, archived)

    def read(self, value: Any) -> Any:
        return value

    def as_written(self, values: list[Any]) -> tuple[models.Field, Sequence[Any]]:
        if self._is_raw:
            return db.RawField(self._field), values
        if self._means_json_null() and None in values:
            return db.RawField(self._field), [json.dumps(value, cls=self.typed.encoder) for value in values]
        return self._field, values

    def _means_json_null(self) -> bool:
        """Django reads both JSON's null and SQL's NULL as None. Where both are allowed, it saves None as NULL."""
        return self._is_json and not self._column.is_array and not self._field.null

    def _each_element(self, convert: Callable[[Any], Any], value: Any) -> Any:
        if not self._column.is_array:
            return convert(value)
        if self._is_json:  # an inner list is JSON, and not another dimension
            return [None if each is None else convert(each) for each in value]
        elements = []
        for each in value:
            if isinstance(each, list):
                elements.append(self._each_element(convert, each))
            else:
                elements.append(None if each is None else convert(each))
        return elements

    def _element(self, archived: Any) -> Any:
        try:
            if self._is_json:
                return self._json(archived)
            value = self._range(archived) if self._column.is_range else self._single(archived)
        except (ValueError, TypeError, ArithmeticError):
            raise _Unfit("is not of the type that the field has now") from None
        self._check_size(value)
        if not self._is_raw and not self._is_saved_unchanged(value):
            raise _Unfit("would not be saved as it was")
        return value

    def _is_saved_unchanged(self, value: Any) -> bool:
        if isinstance(value, datetime) and bool(value.tzinfo) != settings.USE_TZ:
            return False
        if type(self.typed) is models.DecimalField:
            return True  # even NaN, which the field's own code refuses
        try:
            self.typed.get_db_prep_save(value, connections[self._alias])
            return _equal(self.typed.get_prep_value(value), value)
        except Exception:  # the field's own code may raise anything
            return False

    def _single(self, archived: Any) -> Any:
        if type(archived) is self._value_type:
            return archived
        if type(archived) is int and self._value_type in (Decimal, float) and self._value_type(archived) == archived:
            return self._value_type(archived)
        if not isinstance(archived, str) or self._value_type not in _PARSERS:
            raise TypeError
        value = _PARSERS[self._value_type](archived)
        # A parser takes more than we write: it would make midnight of a date.
        if value is None or plain_json.exact_text(value) != archived:
            raise ValueError
        return value

    def _range(self, archived: Any) -> Any:
        from psycopg.types.range import Range  # only a project on PostgreSQL has the driver

        if archived == "empty":
            return Range(empty=True)
        parts = _RANGE.fullmatch(archived)
        if parts is None:
            raise ValueError
        opening, lower, upper, closing = parts.groups()
        parse = _PARSERS.get(self._value_type, int)
        bounds = [None if text == "None" else parse(text) for text in (lower, upper)]
        value = Range(bounds[0], bounds[1], opening + closing)
        if plain_json.exact_text(value) != archived:
            raise ValueError
        return value

    def _json(self, archived: Any) -> Any:
        decoder = self.typed.decoder
        if decoder is None:
            return archived
        text = json.dumps(archived)
        reads_decimals = any(isinstance(each, Decimal) for each in json.loads("[1, 1.5]", cls=decoder))
        if reads_decimals and _NUMBER_AS_TEXT.search(text):
            raise _Unfit("has digits that may have been a number or text")
        value = json.loads(text, cls=decoder)
        if not _equal(json.loads(json.dumps(value, cls=self.typed.encoder)), archived):
            raise _Unfit("would be changed by the field's encoder")
        return value

    def _check_size(self, value: Any) -> None:
        max_length = self._column.max_length
        if isinstance(value, str) and max_length and len(value) > max_length:
            raise _Unfit(f"is longer than the {max_length} characters that the field holds now")
        if isinstance(value, Decimal) and value.is_finite() and value:
            self._check_digits(value)
        if type(value) is int and isinstance(self.typed, models.IntegerField):
            lowest, highest = connections[self._alias].ops.integer_field_range(self.typed.get_internal_type())
            if not lowest <= value <= highest:
                raise _Unfit("is outside the range that the field has now")

    def _check_digits(self, value: Decimal) -> None:
        if self._column.digits_and_places:
            digits, places = self._column.digits_and_places
        elif isinstance(self.typed, models.DecimalField) and self.typed.max_digits:
            digits, places = self.typed.max_digits, self.typed.decimal_places
        else:
            return
        whole, _, fraction = format(value, "f").lstrip("-0").partition(".")
        if len(whole) > digits - places or len(fraction.rstrip("0")) > places:
            raise _Unfit(f"does not fit the {digits} digits and {places} decimal places that the field has now")


class _ConvertedColumn(_Column):
    """Of a field whose archived values are those that the driver gave."""

    def __init__(self, alias: str, field: models.Field) -> None:
        super().__init__(alias, field)
        self._is_raw = True
        self._is_json = False  # the driver gives its text
        self._value_type = self._column.value_type
        self._reads_in_sql = overrides(self.typed, "get_col", "select_format")
        self._writes_in_sql = overrides(self.typed, "get_placeholder", "get_placeholder_sql")
        if self._column.holds_any_type and not self._writes_in_sql:
            with suppress(Exception):  # the field may not take text
                if isinstance(column_value(self.typed, "Sample"), bytes):
                    self._value_type = bytes

    def read(self, value: Any) -> Any:
        if value is None:
            return None
        if self._column.is_array and self.typed is not self._field:
            return self._each_element(self._read_element, value)
        return self._read_element(value)

    def decoded(self, archived: Any) -> Any:
        value = super().decoded(archived)
        if value is None:
            return None
        if self._column.is_array and self.typed is not self._field:
            self._each_element(self._check_is_column_value, value)
        else:
            self._check_is_column_value(value)
        return value

    def _single(self, archived: Any) -> Any:
        if self._column.holds_any_type and self._value_type is Decimal and type(archived) in (int, float):
            return archived
        return super()._single(archived)

    def _read_element(self, value: Any) -> Any:
        connection = connections[self._alias]
        column = self.typed.get_col(self._field.model._meta.db_table)
        try:
            if self._reads_in_sql:
                value = db.read_through_sql(self._alias, self.typed, value)
            for convert in [*connection.ops.get_db_converters(column), *column.get_db_converters(connection)]:
                value = convert(value, column, connection)
        except Exception as error:  # the field's own code may raise anything
            if _is_outage(error):
                raise
            raise _Unfit("is not something that the field can read from its column") from None
        return value

    def _check_is_column_value(self, value: Any) -> None:
        """The first release archived the model's values. Such a secret must not reach its column unencrypted."""
        if not (self._reads_in_sql or hasattr(self.typed, "from_db_value")):
            return  # the model's value is the column's
        plain = self._read_element(value)
        if not value or not isinstance(value, str | bytes) or not hides_values(self._field):
            return
        written = self._written(plain)
        if written == value or not isinstance(written, str | bytes):
            return
        adds_random_bytes = written != self._written(plain)
        # Many fields return what they cannot decrypt as it is.
        if plain == value or not adds_random_bytes:
            raise _Unfit("is not what the field would store, and may have been archived unencrypted")

    def _written(self, plain: Any) -> Any:
        try:
            if self._writes_in_sql:
                return db.written_through_sql(self._alias, self.typed, plain)
            return column_value(self.typed, plain)
        except Exception as error:  # the field's own code may raise anything
            if _is_outage(error):
                raise
            raise _Unfit("is not something that the field can store") from None


def _is_outage(error: Exception) -> bool:
    return isinstance(error, OperationalError | InterfaceError)
