"""Finds what `full_clean()` and `save()` would do for a model that a bulk insert does not."""

from collections.abc import Iterator

from django.db import models
from django.db.models import signals

from batchadmin.items.values.custom_fields import overrides
from batchadmin.items.values.model_fields import storable_fields

_MODEL_METHODS = ("save", "save_base", "clean", "clean_fields", "full_clean", "validate_unique", "validate_constraints")
_FIELD_METHODS = ("pre_save", "clean", "validate")
_FIELD_OPTIONS = ("unique_for_date", "unique_for_month", "unique_for_year", "width_field", "height_field")


def own_behaviour(model: type[models.Model]) -> list[str]:
    """The methods, options and receivers that a bulk insert would skip, each named for a message."""
    return [*_of_model(model), *_of_fields(model), *_of_receivers(model, "pre_save", "post_save")]


def own_deleting(model: type[models.Model]) -> list[str]:
    """The same for `delete()`."""
    method = [f"{model.__name__}.delete()"] if model.delete is not models.Model.delete else []
    return [*method, *_of_receivers(model, "pre_delete", "post_delete")]


def has_link_receivers(through: type[models.Model]) -> bool:
    return any(_of_receivers(through, "m2m_changed"))


def _of_model(model: type[models.Model]) -> Iterator[str]:
    for method in _MODEL_METHODS:
        if getattr(model, method) is not getattr(models.Model, method):
            yield f"{model.__name__}.{method}()"
    if model._meta.order_with_respect_to:
        yield "order_with_respect_to"


def _of_fields(model: type[models.Model]) -> Iterator[str]:
    for field in storable_fields(model):
        for method in _FIELD_METHODS:
            if overrides(field, method):
                yield f"the {method}() of {field.name}"
        for option in _FIELD_OPTIONS:
            if getattr(field, option, None):
                yield f"the {option} of {field.name}"
        if field.remote_field and field.remote_field.limit_choices_to:
            yield f"the limit_choices_to of {field.name}"


def _of_receivers(model: type[models.Model], *names: str) -> Iterator[str]:
    """The signals that have receivers for this model. Receivers that listen to every model do not count."""
    for name in names:
        signal = getattr(signals, name)
        if _count_receivers(signal, model) > _count_receivers(signal, models.Model):
            yield f"its {name} receivers"


def _count_receivers(signal: signals.ModelSignal, sender: type[models.Model]) -> int:
    synchronous, asynchronous = signal._live_receivers(sender)  # has_listeners() cannot tell the two kinds apart
    return len(synchronous) + len(asynchronous)
