"""What readers and writers need to know about a model's fields."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

from django.db import models

from batchadmin.errors import InvalidJobDefinition


def storable_fields(model: type[models.Model]) -> list[models.Field]:
    if not (isinstance(model, type) and issubclass(model, models.Model)):
        raise InvalidJobDefinition(f"{model!r} is not a model; pass the model's class.")
    return [field for field in model._meta.concrete_fields if not getattr(field, "generated", False)]


def unbound_fields(declared: Any) -> list[models.Field]:
    """Copies of fields that belong to no model, under their names."""
    if not isinstance(declared, Mapping) or not declared:
        raise InvalidJobDefinition('Give the reader a model, or fields={"name": models.CharField(), ...}.')
    fields = []
    for name, field in declared.items():
        is_vague = isinstance(field, models.DecimalField) and None in (field.max_digits, field.decimal_places)
        if not isinstance(field, models.Field) or field.is_relation or is_vague:
            raise InvalidJobDefinition(
                f"Make {name} a model field for one value, such as models.DecimalField(max_digits=9, decimal_places=2)."
            )
        named = field.clone()
        named.set_attributes_from_name(name)
        fields.append(named)
    return fields


def field_named(model: type[models.Model], name: str) -> models.Field:
    return field_among(storable_fields(model), name, model.__name__)


def field_among(fields: Sequence[models.Field], name: str, owner: str) -> models.Field:
    for field in fields:
        if name in (field.name, field.attname):
            return field
    raise InvalidJobDefinition(
        f"{owner} has no field {name!r}; its fields are {', '.join(field.name for field in fields)}."
    )


def unique_sets(model: type[models.Model]) -> list[set[models.Field]]:
    meta = model._meta.concrete_model._meta  # type: ignore[union-attr]
    together = [*meta.unique_together, *(each.fields for each in meta.total_unique_constraints if not each.deferrable)]
    return [
        set(meta.pk_fields),
        *({field} for field in meta.concrete_fields if field.unique),
        *({field_among(meta.concrete_fields, name, model.__name__) for name in names} for names in together),
    ]


def primary_key_names(model: type[models.Model]) -> list[str]:
    return [field.attname for field in model._meta.pk_fields]


def is_expression(value: Any) -> bool:
    """Whether only the database can work the value out, as for Now() or F("total")."""
    return hasattr(value, "resolve_expression")


def is_stamped(field: Any) -> bool:
    """Whether Django fills the field with the time of saving."""
    return bool(getattr(field, "auto_now", False) or getattr(field, "auto_now_add", False))


def is_filled_by_database(field: Any) -> bool:
    return isinstance(field, models.AutoField) or (field.has_db_default() and not field.has_default())


def needs_a_value(field: models.Field) -> bool:
    """Whether a record that leaves this field out cannot be stored."""
    return not (
        field.null
        or field.has_default()
        or is_stamped(field)
        or is_filled_by_database(field)
        or (field.blank and field.get_default() == "")
    )


def default_of(field: models.Field) -> Any:
    """In the field's own type, as `full_clean` leaves it: a DateField may have timezone.now as its default."""
    default = field.get_default()
    if default is None or is_expression(default):
        return default
    converted = field.to_python(default)
    return converted.value if isinstance(converted, Enum) else converted


def known_default(field: models.Field) -> Any:
    """The default in Python or in the database. NOT_PROVIDED if it has none, or only the database can work it out."""
    default: Any = default_of(field) if field.has_default() else field.db_default
    if isinstance(default, models.Value):
        return default.value
    return models.NOT_PROVIDED if is_expression(default) else default


def fixed_defaults(model: type[models.Model]) -> dict[str, Any]:
    """What a new row has in each field that its record leaves out, where that is always the same."""
    defaults = {}
    for field in storable_fields(model):
        is_computed = field.has_default() and callable(field.default) and field.default not in (dict, list)
        if field.primary_key or is_stamped(field) or is_computed:
            continue
        default = known_default(field) if field.has_default() or field.has_db_default() else field.get_default()
        if default is not models.NOT_PROVIDED:
            defaults[field.attname] = default
    return defaults
