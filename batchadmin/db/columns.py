"""What both databases need in order to read and write whole columns."""

from collections.abc import Iterable, Sequence
from operator import itemgetter
from types import NoneType
from typing import Any

from django.db import models

from batchadmin.db.protocol import Column, Connection

# Both drivers take these fields' values as they are. A subclass may prepare its own, so compare exact types.
PLAIN_FIELDS = (
    models.CharField,
    models.TextField,
    models.IntegerField,
    models.BigIntegerField,
    models.PositiveIntegerField,
    models.PositiveBigIntegerField,
)


def is_plain_reference(field: models.Field, values: Column) -> bool:
    """Whether it is a foreign key that has only ordinary ids."""
    if type(field) is not models.ForeignKey or type(field.target_field) not in (models.AutoField, models.BigAutoField):
        return False
    return set(map(type, values)) <= {int, NoneType}


def table_and_columns(connection: Connection, table: str, fields: Iterable[models.Field]) -> str:
    """The part of an INSERT or a COPY that says where the values go."""
    quote = connection.ops.quote_name
    names = ", ".join(quote(field.column) for field in fields)
    return f"{quote(table)} ({names})"


def dates_as_text(days: Column) -> list[str | None]:
    """A column has few distinct dates, so each is converted only once."""
    texts = {day: None if day is None else str(day) for day in set(days)}
    return list(map(texts.__getitem__, days))


def as_columns(rows: Sequence[Sequence[Any]], width: int) -> list[Column]:
    return [list(map(itemgetter(position), rows)) for position in range(width)]
