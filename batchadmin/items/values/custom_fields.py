"""Fields whose own code changes a value on its way to the column, as those that encrypt or lower-case do."""

from datetime import UTC, datetime
from functools import cache
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, models, router

from batchadmin.text import quoted

HIDDEN = "(hidden)"
TEXT_IS_NOT_KEPT = "(The text is not kept, because"  # begins what a reject has in place of its text

_SQL_METHODS = ("get_placeholder", "get_placeholder_sql")
_DATABASE_METHODS = ("get_db_prep_value", "get_db_prep_save")
_CONVERTING_METHODS = (*_SQL_METHODS, *_DATABASE_METHODS, "get_prep_value", "from_db_value", "get_col", "select_format")

# Each with the letters and digits that it begins with, for as long as it can be read.
_SAMPLES = [("Sample", "sample"), (192, "192"), (datetime(2001, 2, 3, 12, tzinfo=UTC), "20010203")]


def overrides(field: models.Field, *methods: str) -> bool:
    """Whether any of these methods of the field comes from outside Django."""
    kind: type = type(field)
    return _any_comes_from_outside(kind, methods)


@cache
def _any_comes_from_outside(kind: type, methods: tuple[str, ...]) -> bool:
    return any(_comes_from_outside(kind, method) for method in methods)


def _comes_from_outside(kind: type, method: str) -> bool:
    for base in kind.__mro__:
        if method in vars(base):
            return not base.__module__.startswith("django.")
    return False


def _innermost(field: Any) -> Any:
    """The field that prepares the values: a foreign key's target, or the field of an array's elements."""
    if isinstance(field, models.ForeignKey):
        return _innermost(field.target_field)
    if hasattr(field, "base_field") and not overrides(field, *_CONVERTING_METHODS):
        return _innermost(field.base_field)
    return field


def converts_values(field: models.Field) -> bool:
    """Whether the column may hold something other than the value that the field is given."""
    field = _innermost(field)
    is_spatial = hasattr(field, "geom_type")
    return is_spatial or overrides(field, *_CONVERTING_METHODS)


def column_value(field: models.Field, value: Any) -> Any:
    """What the field's Python code makes of a value that is to be saved."""
    if value is None or not converts_values(field):
        return value
    if not overrides(_innermost(field), *_DATABASE_METHODS):
        return field.get_prep_value(value)
    alias = router.db_for_write(field.model) if hasattr(field, "model") else DEFAULT_DB_ALIAS
    prepared = field.get_db_prep_save(value, connections[alias])
    return getattr(prepared, "obj", prepared)  # the drivers wrap bytes and JSON


def column_value_of_stored(field: models.Field, value: Any) -> Any:
    """The same for a value that was read from the table. Unless the field converts it back, it is that already."""
    if hasattr(_innermost(field), "from_db_value"):
        return column_value(field, value)
    return value


@cache
def hides_values(field: models.Field) -> bool:
    """Whether values cannot be read in the column. Then they must not be readable in our tables or messages either.

    Nothing marks a field as encrypted, so we look at what it makes of a sample.
    """
    field = _innermost(field)
    if overrides(field, *_SQL_METHODS):
        return True
    if not overrides(field, "get_prep_value", *_DATABASE_METHODS):
        return False
    for sample, beginning in _SAMPLES:
        if result := _try_sample(field, sample):
            letters_and_digits = "".join(filter(str.isalnum, str(result).casefold()))
            return not letters_and_digits.startswith(beginning)
    return not field.choices


def can_be_looked_up(field: models.Field) -> bool:
    """Whether we can tell what the column holds for a value. Encryption that adds random bytes prevents that."""
    field = _innermost(field)
    if overrides(field, *_SQL_METHODS):
        return False
    return all(_try_sample(field, sample) == _try_sample(field, sample) for sample, _ in _SAMPLES)


def _try_sample(field: models.Field, sample: Any) -> Any:
    """None if the field does not take values of that kind."""
    if not converts_values(field):
        return None
    try:
        return column_value(field, field.to_python(sample))
    except Exception:  # the field's own code may raise anything
        return None


def shown(field: models.Field, value: Any) -> str:
    """A value of this field, for a message."""
    return HIDDEN if hides_values(field) else quoted(value)


def without_value(message: str, value: Any) -> str:
    """A validator's message may repeat the value that it refused."""
    if value is None or value == "":
        return message
    return message.replace(str(value), HIDDEN)
