"""The values that a sync gives to a row which its input lacks."""

from collections.abc import Mapping
from typing import Any

from batchadmin.errors import BadValue, InvalidJobDefinition
from batchadmin.items.tables.target import TargetTable
from batchadmin.items.values.custom_fields import hides_values
from batchadmin.items.values.field_rules import rule_for
from batchadmin.items.values.model_fields import field_named


class Marking:
    def __init__(self, table: TargetTable, mark: Mapping[str, Any]) -> None:
        self._given = {field_named(table.model, name): value for name, value in mark.items()}
        self.names = [field.attname for field in self._given]
        for field in self._given:
            if field in (*table.key, *table.model._meta.pk_fields, table.provenance):
                raise InvalidJobDefinition(
                    f"A sync cannot mark {field}, which is part of a key or is the provenance; mark another field."
                )
            if hides_values(field):
                raise InvalidJobDefinition(f"A sync cannot mark {field}, which is encrypted; mark another field.")
        self._constants = self._checked({field: value for field, value in self._given.items() if not callable(value)})
        self._computed = [name for name in self.names if name not in self._constants]

    def values(self) -> dict[str, Any]:
        return self._checked({field: value() if callable(value) else value for field, value in self._given.items()})

    def is_on(self, row: Mapping[str, Any]) -> bool:
        """Whether the row has the mark, whoever put it there. For a mark that a function gives, any value counts."""
        if not self._constants.items() <= row.items():
            return False
        return all(row[name] not in (None, "") for name in self._computed)

    def _checked(self, given: Mapping[Any, Any]) -> dict[str, Any]:
        values = {}
        for field, value in given.items():
            try:
                values[field.attname] = rule_for(field).from_value(value)
            except BadValue as error:
                raise InvalidJobDefinition(f"A sync's mark does not fit {field}: {error}.") from None
        return values
