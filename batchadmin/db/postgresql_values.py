"""Prepares a column of values to be stored in PostgreSQL."""

from datetime import UTC, datetime, tzinfo
from types import NoneType

from django.db import models

from batchadmin.db.columns import PLAIN_FIELDS, is_plain_reference
from batchadmin.db.exact_texts import ExactTexts
from batchadmin.db.protocol import Column, Connection

_PLAIN_FIELDS = (*PLAIN_FIELDS, models.DecimalField, models.DateField)


def prepare_column(connection: Connection, field: models.Field, values: Column) -> Column:
    if type(field) in _PLAIN_FIELDS:
        return values
    if not _are_stored_as_they_are(field, values):
        values = [field.get_db_prep_save(value, connection) for value in values]
    if isinstance(field, models.DateTimeField) and connection.timezone not in (None, UTC):
        # A column without a time zone drops the offset of a text, and Django keeps the connection's time there.
        return [value and _in_zone(value, connection.timezone) for value in values]
    return values


def _in_zone(moment: datetime, zone: tzinfo) -> datetime:
    try:
        return moment.astimezone(zone)
    except OverflowError:  # the first or last day that Python has, which stands for "always"
        return moment


def _are_stored_as_they_are(field: models.Field, values: Column) -> bool:
    if type(field) is models.BooleanField:
        return set(map(type, values)) <= {bool, NoneType}
    if type(field) is models.DateTimeField and isinstance(values, ExactTexts):
        return True
    if type(field) is models.DateTimeField:
        return all(value is None or (type(value) is datetime and value.tzinfo is UTC) for value in values)
    return is_plain_reference(field, values)
