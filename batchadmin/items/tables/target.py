"""The table that a ModelWriter fills, and the fields that have a part to play in it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from django.db import models, router

from batchadmin.errors import BadValue, BatchError, InvalidJobDefinition
from batchadmin.items.tables.related.lists import RelatedList, children_named, links_named
from batchadmin.items.values.custom_fields import hides_values
from batchadmin.items.values.field_rules import rule_for
from batchadmin.items.values.model_fields import field_named, needs_a_value, storable_fields, unique_sets


@dataclass(frozen=True)
class TargetTable:
    model: type[models.Model]
    key: Sequence[models.Field]
    provenance: models.Field | None
    update: Sequence[models.Field]
    children: RelatedList | None = None
    updated_lists: Sequence[RelatedList] = ()

    @classmethod
    def of(
        cls,
        model: type[models.Model],
        key: str | Sequence[str] | None,
        provenance: str | None,
        update: Sequence[str],
        children: str | None = None,
    ) -> "TargetTable":
        _require_one_table(model)
        provenance_field = field_named(model, provenance) if provenance else None
        child_list = None if children is None else _child_list(model, children)
        table = cls(model, _key_fields(model, key), provenance_field, (), child_list)
        lists = {name: table.list_named(name) for name in _as_list(update)}
        fields = [field_named(model, name) for name, related in lists.items() if related is None]
        table = replace(table, update=fields, updated_lists=list(filter(None, lists.values())))
        if table.updated_names and (not table.has_natural_key or set(table.update) & {*table.key, table.provenance}):
            raise InvalidJobDefinition(
                f"To update {model.__name__}, give its ModelWriter a key that does not include the provenance field, "
                "and keep the key and the provenance field out of update=."
            )
        return table

    def list_named(self, name: str) -> RelatedList | None:
        """None if an item's value of that name is not a list of child rows or links."""
        if self.children and name == self.children.name:
            return self.children
        if isinstance(name, str) and children_named(self.model, name):
            raise InvalidJobDefinition(
                f"{name} are child rows of {self.model.__name__}; to store them, give its ModelWriter "
                f'children="{name}".'
            )
        return links_named(self.model, name)

    @property
    def updated_names(self) -> set[str]:
        """The names of the fields and lists that any record may change."""
        return {field.attname for field in self.update} | {related.name for related in self.updated_lists}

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
    def may_need_earlier_records(self) -> bool:
        """Whether a row, or one of its child rows, can refer to what another record brings."""
        return bool(self.references_to_itself or (self.children and self.children.references_to_own_tables))

    @property
    def unique_names(self) -> set[str]:
        """The fields that are unique, alone or with others."""
        return {field.attname for fields in unique_sets(self.model) for field in fields}

    @property
    def money_fields(self) -> list[models.Field]:
        """The fields whose totals a preview shows."""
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


def _require_one_table(model: type[models.Model]) -> None:
    if any(field.model is not model._meta.concrete_model for field in storable_fields(model)):
        raise InvalidJobDefinition(
            f"{model.__name__} spans several tables through inheritance, and ModelWriter writes only one; "
            "give its step a writer function."
        )


def _child_list(model: type[models.Model], name: str) -> RelatedList:
    children = children_named(model, name) if isinstance(name, str) else None
    if children is None:
        raise InvalidJobDefinition(
            f"No foreign key gives {model.__name__} the accessor {name!r}; make children= the related_name of the "
            "child model's foreign key."
        )
    _require_one_table(children.model)
    if children.model is model._meta.concrete_model:
        raise InvalidJobDefinition(
            f"The {name} of {model.__name__} are rows of the same table; give each as a record, after its parent."
        )
    if children.foreign_key.target_field.null:
        raise InvalidJobDefinition(
            f"{children.foreign_key} refers to a field that may be null, so {name} could lose their parent; "
            "load them in a step of their own."
        )
    return children


def _as_list(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _key_fields(model: type[models.Model], key: str | Sequence[str] | None) -> Sequence[models.Field]:
    if key is None:
        records_supply_it = all(map(needs_a_value, model._meta.pk_fields))
        return model._meta.pk_fields if records_supply_it else []
    fields = [field_named(model, name) for name in _as_list(key)]
    if set(fields) not in unique_sets(model):
        raise InvalidJobDefinition(
            f"Nothing keeps {key!r} unique in {model.__name__}, so it cannot be a writer's key; "
            "add unique=True or a UniqueConstraint on exactly those fields."
        )
    return fields
