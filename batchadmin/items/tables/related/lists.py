"""The rows of another table that a record brings with it: its child rows, or its many-to-many links."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from inspect import getattr_static
from typing import Any

from django.db import models, router
from django.db.models.fields.related_descriptors import ReverseManyToOneDescriptor

from batchadmin.errors import InvalidJobDefinition
from batchadmin.items.tables.fetch import Key, Row, filters_for, rows_for_history
from batchadmin.items.values.custom_fields import converts_values, hides_values
from batchadmin.items.values.model_fields import primary_key_names, storable_fields

# Previews and the archive keep a list beside its row's values, as "lines[]". No field can have such a name.
LIST_SUFFIX = "[]"


@dataclass(frozen=True)
class RelatedList:
    """A link is a row of the field's through table, so both kinds are lists of rows that refer to a parent."""

    name: str  # as an item has it
    foreign_key: Any  # to the parent
    link: Any = None  # for a many-to-many field, the through table's other foreign key

    @property
    def label(self) -> str:
        return self.name + LIST_SUFFIX

    @property
    def model(self) -> type[models.Model]:
        model: type[models.Model] = self.foreign_key.model
        return model

    @property
    def table(self) -> str:
        return self.model._meta.db_table

    @property
    def parent_field(self) -> str:
        """The parent's field whose value the foreign key holds."""
        return str(self.foreign_key.target_field.attname)

    @property
    def other_fields(self) -> list[models.Field]:
        return [field for field in storable_fields(self.model) if field != self.foreign_key]

    @property
    def other_foreign_keys(self) -> list[models.ForeignKey]:
        return [field for field in self.other_fields if isinstance(field, models.ForeignKey)]

    @property
    def references_to_own_tables(self) -> list[models.ForeignKey]:
        """The foreign keys by which a row can refer to what an earlier record has brought."""
        own = (self.model, self.foreign_key.target_field.model)
        return [field for field in self.other_foreign_keys if field.target_field.model in own]

    @property
    def hides_values(self) -> bool:
        return any(map(hides_values, self.other_fields))

    def place_of(self, index: int) -> str:
        """Names one row of the list, for a reject's reason."""
        return self.name if self.link else f"row {index + 1} of {self.name}"

    def primary_key_of(self, row: Mapping[str, Any]) -> Key:
        return tuple(row[field.attname] for field in self.model._meta.pk_fields)

    def stored(self, parents: Iterable[Any], *, lock: bool = False) -> dict[Any, list[Row]]:
        """By parent, its rows, as the model's fields give them."""
        names = [field.attname for field in storable_fields(self.model)]
        rows = self.model._base_manager.using(router.db_for_write(self.model)).order_by("pk").values(*names)
        if lock:
            rows = rows.select_for_update()
        by_parent = defaultdict(list)
        for condition in filters_for(self.model, [self.foreign_key.attname], [(each,) for each in set(parents)]):
            for row in rows.filter(condition):
                by_parent[row[self.foreign_key.attname]].append(row)
        return by_parent

    def for_history(self, parents: Iterable[Any]) -> dict[Any, list[Row]]:
        """Like `stored`, but with what the columns hold."""
        by_parent = self.stored(parents)
        fields = storable_fields(self.model)
        if not any(map(converts_values, fields)):
            return by_parent
        keys = [self.primary_key_of(row) for rows in by_parent.values() for row in rows]
        found = rows_for_history(self.model, primary_key_names(self.model), keys, [field.attname for field in fields])
        for rows in by_parent.values():
            rows[:] = [found[self.primary_key_of(row)] for row in rows]
        return by_parent


def is_list_label(name: str) -> bool:
    return name.endswith(LIST_SUFFIX)


def without_lists(values: Mapping[str, Any]) -> Row:
    return {name: value for name, value in values.items() if not is_list_label(name)}


def names_given(values: Mapping[str, Any]) -> list[str]:
    """The names of the fields and lists, and then of the fields in each list, like "lines[].price"."""
    inner = (f"{label}.{name}" for label in filter(is_list_label, values) for row in values[label] for name in row)
    return [*values, *dict.fromkeys(inner)]


def list_labelled(model: type[models.Model], label: str) -> RelatedList | None:
    """None if the model no longer has it."""
    name = label.removesuffix(LIST_SUFFIX)
    return links_named(model, name) or children_named(model, name)


def children_named(model: type[models.Model], name: str) -> RelatedList | None:
    """`name` is the accessor of a reverse foreign key."""
    accessor = getattr_static(model, name, None)
    if isinstance(accessor, ReverseManyToOneDescriptor) and isinstance(accessor.field, models.ForeignKey):
        return RelatedList(name, accessor.field)
    return None


def links_named(model: type[models.Model], name: str) -> RelatedList | None:
    """None if that is not a many-to-many field. One whose links cannot be stored is refused."""
    field: Any = next((each for each in model._meta.many_to_many if each.name == name), None)
    if field is None:
        return None
    through = field.remote_field.through
    # Some packages add a field, such as a position, to the table that Django makes.
    if through is None or not through._meta.auto_created or len(through._meta.concrete_fields) > 3:
        raise InvalidJobDefinition(
            f"{field} has a through model of its own, so a list of primary keys cannot be stored in it; give that "
            "model's rows as the writer's children=, or load them in a later step."
        )
    if field.related_model._meta.concrete_model is model._meta.concrete_model:
        raise InvalidJobDefinition(
            f"{field} links rows of one table, so a record could need a later one; leave it out, and load "
            f"{model.__name__}.{name}.through in a later step."
        )
    return RelatedList(
        name, through._meta.get_field(field.m2m_field_name()), through._meta.get_field(field.m2m_reverse_field_name())
    )
