"""Finds the rule by which a field's values are converted and checked."""

from typing import Any

from django.db import models

from batchadmin.items import nested_values, values
from batchadmin.items.values import ValueRule

_RULES: dict[type, type[ValueRule]] = {
    models.CharField: values.TextRule,
    models.TextField: values.TextRule,
    models.FileField: values.TextRule,
    models.FilePathField: values.TextRule,
    models.BinaryField: values.BinaryRule,
    models.DurationField: values.DurationRule,
    models.DecimalField: values.DecimalRule,
    models.IntegerField: values.IntegerRule,
    models.FloatField: values.FloatRule,
    models.BooleanField: values.BooleanRule,
    models.DateTimeField: values.DateTimeRule,
    models.DateField: values.DateRule,
    models.TimeField: values.TimeRule,
    models.JSONField: nested_values.JsonRule,
}


def rule_for(field: models.Field, typed_by: Any = None) -> ValueRule:
    """`typed_by` is another field that gives the values their type, as the natural key of a look-up does."""
    typed_by = typed_by or field
    while isinstance(typed_by, models.ForeignKey):
        typed_by = typed_by.target_field
    for kind in type(typed_by).__mro__:
        if kind in _RULES:
            return _RULES[kind](field, typed_by)
        # By name, because these cannot be imported without a PostgreSQL driver.
        postgres_name = kind.__name__ if kind.__module__.startswith("django.contrib.postgres.") else None
        if postgres_name == "ArrayField":
            return nested_values.ArrayRule(field, typed_by, rule_for(typed_by.base_field))
        if postgres_name == "RangeField":
            return nested_values.RangeRule(field, typed_by, rule_for(typed_by.base_field))
        if postgres_name == "HStoreField":
            return nested_values.HStoreRule(field, typed_by)
    return ValueRule(field, typed_by)
