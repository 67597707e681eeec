"""Writes values so that equal ones have equal text, whether they come from a record or from a table."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from decimal import Context, Decimal
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models
from django.db.models.fields.files import FieldFile

from batchadmin.items.keys import key_parts, key_texts
from batchadmin.items.tables.fetch import Key
from batchadmin.items.values.custom_fields import (
    can_be_looked_up,
    column_value,
    column_value_of_stored,
    converts_values,
)

_WITH_SEVERAL_TEXTS = (models.DecimalField, models.DateTimeField, models.FloatField)
_WITHOUT_ROUNDING = Context(prec=1000)


def _normalised(value: Any) -> Any:
    if isinstance(value, Decimal):
        return format(value.normalize(_WITHOUT_ROUNDING) if value else Decimal(0), "f")
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC)
    if isinstance(value, memoryview):
        return bytes(value)
    if isinstance(value, FieldFile):
        return value.name
    return value


def _target(field: Any) -> models.Field:
    return _target(field.target_field) if field.is_relation else field


class RowKeys:
    """The keys that some fields make. The ledger has a record's key as the record wrote it: 1.5, or 1.50."""

    def __init__(self, fields: Sequence[models.Field]) -> None:
        self.fields = fields
        self.names = [field.attname for field in fields]
        self.are_converted = any(map(converts_values, fields))
        self._has_one_text = not any(isinstance(_target(each), _WITH_SEVERAL_TEXTS) for each in fields)

    def of_rows(self, rows: Sequence[Mapping[str, Any]]) -> list[str]:
        """The rows have their values as the model's fields give them."""
        return self.of_columns({name: [row[name] for row in rows] for name in self.names})

    def of_columns(self, values: Mapping[str, Sequence[Any]]) -> list[str]:
        columns = [values[name] for name in self.names]
        if self.are_converted:
            columns = [
                [column_value_of_stored(field, value) for value in column]
                for field, column in zip(self.fields, columns, strict=True)
            ]
        if not self._has_one_text:
            columns = [list(map(_normalised, column)) for column in columns]
        return key_texts(columns)

    def canonical(self, keys: Sequence[str]) -> Sequence[str]:
        if self._has_one_text:
            return keys
        return [self._canonical(key) for key in keys]

    def _canonical(self, key: str) -> str:
        values = self.values_of(key)
        if values is None:
            return key
        (text,) = self.of_rows([dict(zip(self.names, values, strict=True))])
        return text

    def values_of(self, key: str) -> Key | None:
        """What to look the row up by. None if the text cannot be a key."""
        parts = key_parts(key) if len(self.fields) > 1 else [key]
        try:
            return tuple(_from_text(field, part) for field, part in zip(self.fields, parts, strict=True))
        except (ValidationError, ValueError):
            return None


def _from_text(field: models.Field, text: str) -> Any:
    field = _target(field)
    if converts_values(field) and hasattr(field, "from_db_value"):  # the text is what the column holds
        return field.from_db_value(text, None, None)
    return field.to_python(text)


def _json_value(value: Any) -> str:
    return str(_normalised(value))


_as_json = json.JSONEncoder(sort_keys=True, default=_json_value).encode


class Contents:
    """Tells whether a record and a row have the same values in some fields, by a digest of each."""

    def __init__(self, fields: Sequence[models.Field]) -> None:
        self.names = [field.attname for field in fields]
        self._converting = [field for field in fields if converts_values(field) and can_be_looked_up(field)]

    def of_record(self, record: Mapping[str, Any]) -> str:
        converted = {field.attname: column_value(field, record[field.attname]) for field in self._converting}
        return self._digest({**record, **converted} if converted else record)

    def of_row(self, row: Mapping[str, Any]) -> str:
        converted = {field.attname: column_value_of_stored(field, row[field.attname]) for field in self._converting}
        return self._digest({**row, **converted} if converted else row)

    def _digest(self, values: Mapping[str, Any]) -> str:
        return digest_of([values[name] for name in self.names])


def digest_of(values: Any) -> str:
    return hashlib.blake2b(_as_json(values).encode(), digest_size=16).hexdigest()
