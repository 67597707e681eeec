from collections.abc import Sequence
from typing import Any

from django.db import models

from batchadmin.errors import BadValue, InvalidJobDefinition
from batchadmin.items.tables.fetch import stored_rows
from batchadmin.items.values.custom_fields import shown
from batchadmin.items.values.model_fields import field_named, unique_sets


class Lookup:
    """Turns the natural keys in a column into the values of a foreign key."""

    def __init__(self, foreign_key: models.Field, by: str) -> None:
        if not isinstance(foreign_key, models.ForeignKey):
            raise InvalidJobDefinition(f"{foreign_key.name} is not a foreign key, so leave it out of lookup.")
        self._target = foreign_key.target_field.attname
        self._model = foreign_key.target_field.model
        self.natural_key = field_named(self._model, by)
        if {self.natural_key} not in unique_sets(self._model):
            raise InvalidJobDefinition(f"Nothing keeps {self.natural_key} unique, so it cannot name a row; make it so.")

    def resolve(self, values: Sequence[Any]) -> tuple[list[Any], dict[int, BadValue]]:
        """Also returns the errors by position. A value that is empty, or an error already, stays as it is."""
        sought = {value for value in values if value is not None and not isinstance(value, BadValue)}
        rows = stored_rows(self._model, [self.natural_key.attname], ((value,) for value in sought), [self._target])
        found = {key: row[self._target] for (key,), row in rows.items()}
        problem = f"no {self._model._meta.verbose_name} has the {self.natural_key.name}"
        unknown = {
            position: BadValue(f"{problem} {shown(self.natural_key, value)}").for_lack_of_parent(
                (str(self.natural_key), str(value))
            )
            for position, value in enumerate(values)
            if value in sought and value not in found
        }
        return [found.get(value, value) for value in values], unknown
