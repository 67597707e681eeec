"""Finds the rows to which a file's cells refer."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from django.db import models

from batchadmin.errors import BadValue, InvalidJobDefinition
from batchadmin.items.tables.fetch import stored_rows
from batchadmin.items.values.custom_fields import shown
from batchadmin.items.values.field_rules import rule_for
from batchadmin.items.values.model_fields import field_named, unique_sets
from batchadmin.items.values.rules import InputFormat, NumberRule, ValueRule
from batchadmin.text import quoted

_LIST_SEPARATORS = ("\n", "|", ";", ",")  # the first of these that a cell has is the one that it uses
_PLAIN = InputFormat(decimal_mark=".")


class Lookup:
    """Turns the natural keys in a column into the values of a foreign key."""

    def __init__(self, field: models.Field, by: str) -> None:
        if not isinstance(field, models.ForeignKey | models.ManyToManyField):
            raise InvalidJobDefinition(f"{field.name} is not a foreign key, so leave it out of lookup.")
        self._field = field
        self._target = field.target_field.attname
        self.model = field.target_field.model
        self.natural_key = field_named(self.model, by)
        if {self.natural_key} not in unique_sets(self.model):
            raise InvalidJobDefinition(
                f"Nothing keeps {self.natural_key} unique, so a lookup by it could find several rows; "
                "add unique=True or a UniqueConstraint on that field."
            )

    @property
    def rule(self) -> ValueRule:
        return rule_for(self._field, self.natural_key)

    def resolve(self, values: Sequence[Any]) -> tuple[list[Any], dict[int, BadValue]]:
        """Also returns the errors by position. A value that is empty, or an error already, stays as it is."""
        sought = {value for value in set(values) if value is not None and not isinstance(value, BadValue)}
        found = self._find(sought)
        unknown = {}
        if missing := sought - found.keys():
            unknown = {position: self._unknown(value) for position, value in enumerate(values) if value in missing}
        return [found.get(value, value) for value in values], unknown

    def _find(self, keys: Iterable[Any]) -> dict[Any, Any]:
        rows = stored_rows(self.model, [self.natural_key.attname], ((key,) for key in keys), [self._target])
        return {key: row[self._target] for (key,), row in rows.items()}

    def _unknown(self, key: Any) -> BadValue:
        problem = f"no {self.model._meta.verbose_name} has the {self.natural_key.name}"
        error = BadValue(f"{problem} {shown(self.natural_key, key)}")
        return error.for_lack_of_parent((str(self.natural_key), str(key)))


class _ListRule(ValueRule):
    """Leaves the cell as it is, since how it splits depends on the rows that exist."""

    is_nested = True

    def from_text(self, text: str, input_format: InputFormat) -> str:
        return text.strip()


class LinkLookup(Lookup):
    """Turns each cell of a many-to-many column into a list of primary keys."""

    @property
    def rule(self) -> ValueRule:
        return _ListRule(self._field, self._field)

    def resolve(self, values: Sequence[Any]) -> tuple[list[Any], dict[int, BadValue]]:
        rule = rule_for(self.natural_key)
        split = {cell: _split(cell) for cell in values}
        keys: dict[str, Any] = {}  # by their text. One that cannot be read has its error.
        for text in {text for whole, parts in split.values() for text in (whole, *parts) if text}:
            try:
                if isinstance(rule, NumberRule) and re.search(r"[\s,]", text):  # they would pass for thousands marks
                    raise BadValue(f"{quoted(text)} could be one number or several")
                keys[text] = rule.from_text(text, _PLAIN)
            except BadValue as error:
                keys[text] = error
        found = self._find({key for key in keys.values() if not isinstance(key, BadValue)})

        def links(whole: str, parts: list[str]) -> list[Any] | BadValue:
            missing = [keys[part] for part in parts if keys[part] not in found]
            if len(parts) > 1 and isinstance(keys.get(whole), str) and keys[whole] in found:
                if missing:  # it is one name, such as "Smith, Jones"
                    return [found[keys[whole]]]
                return BadValue(f'{quoted(whole)} could be one name or several; write it as a list, like ["a", "b"]')
            if missing:
                return missing[0] if isinstance(missing[0], BadValue) else self._unknown(missing[0])
            return list(dict.fromkeys(found[keys[part]] for part in parts))

        resolved = [links(*split[cell]) for cell in values]
        return resolved, {position: each for position, each in enumerate(resolved) if isinstance(each, BadValue)}


def _split(cell: str) -> tuple[str, list[str]]:
    """The cell as one name, and as several. A JSON list has only the second reading."""
    if cell.startswith(("[", '"')):
        with suppress(ValueError, RecursionError):
            value = json.loads(cell, parse_int=str, parse_float=str)
            if isinstance(value, str):
                cell = value.strip()
            elif all(isinstance(each, str) for each in value):
                return "", [each.strip() for each in value if each.strip()]
    separator = next((each for each in _LIST_SEPARATORS if each in cell), ",")
    return cell, [part.strip() for part in cell.split(separator) if part.strip()]
