"""Decides what a record means for the stored row that has its key: nothing new, an amendment, or a conflict."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from django.db import models

from batchadmin.errors import BadValue, RecordConflict
from batchadmin.items.tables.fetch import Key, Row, rows_for_history
from batchadmin.items.values.custom_fields import column_value, converts_values, shown
from batchadmin.items.values.model_fields import storable_fields
from batchadmin.text import quoted

NEW_VALUE = "(another value)"


@dataclass(frozen=True)
class Change:
    before: Row
    after: Row

    def plus(self, other: "Change") -> "Change":
        return Change(self.before | other.before, self.after | other.after)


@dataclass(frozen=True)
class Amending:
    """What a record may change in a stored row."""

    fields: Collection[str]  # of any row
    ancestors: Collection[Any]  # the provenance values of the rows that a correction may replace whole
    was_accepted: Callable[[Key], bool]  # whether an earlier chunk of this input had a record for that row


class Matcher:
    """Compares records with stored rows. Each call of a writer has its own."""

    def __init__(
        self,
        model: type[models.Model],
        key: Sequence[models.Field],
        provenance: models.Field | None,
        amending: Amending | None,
        is_shared_with_another_team: Callable[[], bool],
    ) -> None:
        self.model = model
        self.key = key
        self.amending = amending
        self._is_shared_with_another_team = cache(is_shared_with_another_team)  # only a conflict needs the queries
        self.key_names = [field.attname for field in key]
        self.provenance = provenance.attname if provenance else None
        self.accepted: set[Key] = set()  # the keys of this call's records so far, as their columns hold them
        self._converting = {field.attname: field for field in storable_fields(model) if converts_values(field)}

    def key_of(self, record: Mapping[str, Any]) -> Key:
        return tuple(record[name] for name in self.key_names)

    def column_key_of(self, record: Mapping[str, Any]) -> Key:
        return tuple(column_value(field, record[field.attname]) for field in self.key)

    def missing_key(self) -> BadValue:
        return BadValue(f"the key ({', '.join(self.key_names)}) needs a value")

    def differences(self, stored: Mapping[str, Any], record: Mapping[str, Any]) -> list[str]:
        return [
            name
            for name, value in record.items()
            if name != self.provenance and not self._is_same(name, stored[name], value)
        ]

    def is_empty(self, change: Change) -> bool:
        """Whether even the provenance stays as it is."""
        return all(self._is_same(name, change.before[name], value) for name, value in change.after.items())

    def _is_same(self, name: str, stored: Any, given: Any) -> bool:
        if _equal(stored, given):
            return True
        if name not in self._converting:
            return False
        field = self._converting[name]
        return column_value(field, given) in (stored, column_value(field, stored))

    def may_amend(self, column_key: Key, stored: Mapping[str, Any], differing: list[str]) -> bool:
        """A key that one input gives twice is a conflict: nothing says that the later record is the right one."""
        if self.amending is None or column_key in self.accepted or self.amending.was_accepted(column_key):
            return False
        for ancestor in self.amending.ancestors:
            if self.provenance and self._is_same(self.provenance, stored[self.provenance], ancestor):
                return True
        return all(name in self.amending.fields for name in differing)

    def updated_among(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if self.amending and name in self.amending.fields]

    def conflict(self, stored: Mapping[str, Any], record: Mapping[str, Any], differing: list[str]) -> RecordConflict:
        key = ", ".join(f"{field.attname} {shown(field, record[field.attname])}" for field in self.key)
        may_quote_row = not self._is_shared_with_another_team()  # even its provenance may be the same as ours
        differences = []
        for name in differing:
            if name not in record:  # a list of child rows or links
                differences.append(f"other {name}")
            elif name in self._converting or not may_quote_row:
                differences.append(f"another {name}")
            else:
                differences.append(f"{name} {quoted(stored[name])}, not {quoted(record[name])}")
        conflict = f"{key} already has {'; '.join(differences)}"
        if self.provenance and may_quote_row:
            holder = stored.get(self.provenance)
            if holder and not self._is_same(self.provenance, holder, record[self.provenance]):
                conflict += f"; manifest {quoted(holder)} holds that row"
        return RecordConflict(conflict)

    def converts_any(self, names: Collection[str]) -> bool:
        return not self._converting.keys().isdisjoint(names)

    def history_of(self, keys: Sequence[Key], names: Sequence[str]) -> dict[Key, Row]:
        return rows_for_history(self.model, self.key_names, keys, names)

    def expected_change(self, stored: Row, record: Row) -> Change:
        """For a preview, which has no new row to read. Only the column could say what a custom field will store."""
        before = {name: stored[name] for name in record}
        after = dict(record)
        if self.converts_any(record):
            differing = self.differences(stored, record)
            (before,) = self.history_of([self.key_of(record)], list(record)).values()
            for name in self._converting.keys() & record.keys():
                after[name] = NEW_VALUE if name in differing else before[name]
        return Change(before, after)


def has_changed(before: Row, after: Row, names: Iterable[str]) -> bool:
    return not all(_equal(before[name], after[name]) for name in names)


def _equal(stored: Any, given: Any) -> bool:
    """In JSON, true is not 1."""
    if stored != given or isinstance(stored, bool) != isinstance(given, bool):
        return False
    if isinstance(stored, dict):
        return all(_equal(value, given[key]) for key, value in stored.items())
    return not isinstance(stored, list) or all(map(_equal, stored, given))
