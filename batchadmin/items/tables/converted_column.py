"""Archived values of a field that converts them on their way to its column, as an encrypted one does."""

from contextlib import suppress
from decimal import Decimal
from typing import Any

from django.db import InterfaceError, OperationalError, connections, models

from batchadmin import db
from batchadmin.items.tables.archived_column import ArchivedColumn, UnfitValue
from batchadmin.items.values.custom_fields import column_value, hides_values, overrides


class ConvertedColumn(ArchivedColumn):
    """Such a field's archived values are what its column held, as the database driver gave them."""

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
            raise UnfitValue("is not something that the field can read from its column") from None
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
            raise UnfitValue("is not what the field would store, and may have been archived unencrypted")

    def _written(self, plain: Any) -> Any:
        try:
            if self._writes_in_sql:
                return db.written_through_sql(self._alias, self.typed, plain)
            return column_value(self.typed, plain)
        except Exception as error:  # the field's own code may raise anything
            if _is_outage(error):
                raise
            raise UnfitValue("is not something that the field can store") from None


def _is_outage(error: Exception) -> bool:
    return isinstance(error, OperationalError | InterfaceError)
