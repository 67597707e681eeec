"""Which fields and values a query can be trusted to find."""

from typing import Any

from django.db import models

from batchadmin.items.tables.restoring import NotRestorable, model_value
from batchadmin.items.values.custom_fields import can_be_looked_up, column_value, converts_values, overrides


def can_be_searched(each: models.Field) -> bool:
    if getattr(each, "generated", False) or isinstance(each, models.JSONField):
        return False
    converts_only_when_saved = overrides(each, "get_db_prep_save") and not overrides(each, "get_db_prep_value")
    return can_be_looked_up(each) and not converts_only_when_saved


def searchable_value(each: models.Field, in_column: Any) -> Any:
    """The model's value that finds this value of the column. None if there is none, as for "A" where all is lower."""
    if in_column is None or not converts_values(each):
        return in_column
    try:
        value = model_value(each, in_column)
    except NotRestorable:
        return None
    return value if column_value(each, value) == in_column else None
