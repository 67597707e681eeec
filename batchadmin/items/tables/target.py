"""The table that a ModelWriter fills, and the fields that have a part to play in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.db import models, router

from batchadmin.errors import BadValue, BatchError, InvalidJobDefinition
from batchadmin.items.values.custom_fields import hides_values
from batchadmin.items.values.field_rules import rule_for
from batchadmin.items.values.model_fields import field_named, needs_a_value, storable_fields, unique_sets


@dataclass(frozen=True)
class TargetTable:
    model: type[models.Model]
    key: Sequence[models.Field]
    provenance: models.Field | None
    update: Sequence[models.Field]

    @classmethod
    def of(
        cls, model: type[models.Model], key: str | Sequence[str] | None, provenance: str | None, update: Sequence[str]
    ) -> "TargetTable":
        if any(field.model is not model._meta.concrete_model for field in storable_fields(model)):
            raise InvalidJobDefinition(f"{model.__name__} spans several tables; give its step a writer function.")
        provenance_field = field_named(model, provenance) if provenance else None
        table = cls(model, _key_fields(model, key), provenance_field, _fields_named(model, update))
        if table.update and (not table.has_natural_key or set(table.update) & {*table.key, table.provenance}):
            raise InvalidJobDefinition(
                f"To update {model.__name__}, give a key without the provenance, and update only other fields."
            )
        return table

    @property
    def database(self) -> str:
        return router.db_for_write(self.model)

    @property
    def record_key(self) -> Sequence[models.Field]:
        """What tells the records of one manifest apart."""
        return [field for field in self.key if field != self.provenance]

    @property
    def has_natural_key(self) -> bool:
        """Whether a record is known again when another manifest brings it."""
        return bool(self.key) and self.provenance not in self.key

    @property
    def foreign_keys(self) -> list[models.ForeignKey]:
        return [field for field in storable_fields(self.model) if isinstance(field, models.ForeignKey)]

    @property
    def references_to_itself(self) -> list[models.ForeignKey]:
        return [field for field in self.foreign_keys if field.target_field.model is self.model._meta.concrete_model]

    @property
    def unique_names(self) -> set[str]:
        """The fields that are unique, alone or with others."""
        return {field.attname for fields in unique_sets(self.model) for field in fields}

    @property
    def money_fields(self) -> list[models.Field]:
        """Those whose totals a preview shows."""
        decimals = [field for field in storable_fields(self.model) if isinstance(field, models.DecimalField)]
        return [field for field in decimals if field not in self.key and not hides_values(field)]

    def require_own_rows(self, queryset: Any) -> None:
        is_queryset = isinstance(queryset, models.QuerySet)
        if not is_queryset or queryset.model._meta.concrete_model is not self.model._meta.concrete_model:
            raise InvalidJobDefinition(f"Give Sync a queryset of {self.model.__name__}, which its writer stores.")
        if queryset.query.is_sliced or queryset.query.combinator:
            raise InvalidJobDefinition("Give Sync a queryset without slices and unions.")

    def stamp(self, manifest_id: str) -> Any:
        """The provenance of that manifest's rows."""
        assert self.provenance
        try:
            return rule_for(self.provenance).from_value(manifest_id)
        except BadValue as error:
            raise BatchError(f"The manifest's id does not fit {self.provenance}: {error}.") from None


def _fields_named(model: type[models.Model], names: str | Sequence[str]) -> list[models.Field]:
    if isinstance(names, str):
        names = [names]
    return [field_named(model, name) for name in names]


def _key_fields(model: type[models.Model], key: str | Sequence[str] | None) -> Sequence[models.Field]:
    if key is None:
        records_supply_it = all(map(needs_a_value, model._meta.pk_fields))
        return model._meta.pk_fields if records_supply_it else []
    fields = _fields_named(model, key)
    if set(fields) not in unique_sets(model):
        raise InvalidJobDefinition(
            f"Nothing keeps {key!r} unique in {model.__name__}, so it cannot be a writer's key; "
            "add unique=True or a UniqueConstraint on exactly those fields."
        )
    return fields
