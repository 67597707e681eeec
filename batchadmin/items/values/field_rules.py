"""Finds the rule by which a field's values are converted and checked."""

from typing import Any

from django.db import models

from batchadmin.items.values import nested_rules, rules
from batchadmin.items.values.rules import ValueRule

_RULES: dict[type, type[ValueRule]] = {
    models.CharField: rules.TextRule,
    models.TextField: rules.TextRule,
    models.FileField: rules.TextRule,
    models.FilePathField: rules.TextRule,
    models.BinaryField: rules.BinaryRule,
    models.DurationField: rules.DurationRule,
    models.UUIDField: rules.UuidRule,
    models.DecimalField: rules.DecimalRule,
    models.IntegerField: rules.IntegerRule,
    models.FloatField: rules.FloatRule,
    models.BooleanField: rules.BooleanRule,
    models.DateTimeField: rules.DateTimeRule,
    models.DateField: rules.DateRule,
    models.TimeField: rules.TimeRule,
    models.JSONField: nested_rules.JsonRule,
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
            return nested_rules.ArrayRule(field, typed_by, rule_for(typed_by.base_field))
        if postgres_name == "RangeField":
            return nested_rules.RangeRule(field, typed_by, rule_for(typed_by.base_field))
        if postgres_name == "HStoreField":
            return nested_rules.HStoreRule(field, typed_by)
    return ValueRule(field, typed_by)
