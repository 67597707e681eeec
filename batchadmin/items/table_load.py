"""Stores records with the outcome that storing them one by one, in order, would have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.db import DataError, IntegrityError, models, transaction

from batchadmin.errors import BadValue, ConstraintViolation, RecordConflict, RecordError
from batchadmin.items.bulk_insert import bulk_insert
from batchadmin.items.model_fields import storable_fields
from batchadmin.items.stored_rows import stored_rows
from batchadmin.text import quoted


@dataclass
class Unwritten:
    """By position, the records that were not inserted."""

    present: list[int] = field(default_factory=list)
    rejected: dict[int, RecordError] = field(default_factory=dict)


def _same(stored: Any, given: Any) -> bool:
    """Equality, except that in JSON, true is not 1."""
    if stored != given or isinstance(stored, bool) != isinstance(given, bool):
        return False
    if isinstance(stored, dict):
        return all(_same(value, given[key]) for key, value in stored.items())
    return not isinstance(stored, list) or all(map(_same, stored, given))


class TableLoad:
    def __init__(
        self,
        model: type[models.Model],
        columns: Mapping[str, Sequence[Any]],
        key: Sequence[str],
        compared: Sequence[str],
    ) -> None:
        self._model, self._columns, self._key, self._compared = model, columns, key, compared
        # Django defers these constraints to the commit, where no record could be blamed.
        self._foreign_keys = [
            each
            for each in storable_fields(model)
            if isinstance(each, models.ForeignKey) and each.attname in columns and each.db_constraint  # type: ignore[attr-defined]
        ]
        self._unwritten = Unwritten()

    def run(self, length: int) -> Unwritten:
        # Most chunks are all new, so try that before looking anything up.
        if self._foreign_keys or self._has_null_key() or self._insert(self._columns, length):
            self._settle(range(length))
        return self._unwritten

    def _has_null_key(self) -> bool:
        nullable = (each.attname for each in storable_fields(self._model) if each.null)
        return any(None in self._columns[name] for name in nullable if name in self._key)

    def _insert(self, columns: Mapping[str, Sequence[Any]], length: int) -> Exception | None:
        try:
            with transaction.atomic():
                bulk_insert(self._model, columns, length)
        except (IntegrityError, DataError) as error:
            return error
        return None

    def _settle(self, positions: range, looked_twice: bool = False) -> None:
        fresh, unwritten = self._sort(positions)
        columns = {name: [values[position] for position in fresh] for name, values in self._columns.items()}
        error = self._insert(columns, len(fresh)) if fresh else None
        if error is None:
            self._unwritten.present += unwritten.present
            self._unwritten.rejected |= unwritten.rejected
        elif len(positions) > 1:
            self._settle(positions[: len(positions) // 2])
            self._settle(positions[len(positions) // 2 :])
        elif not looked_twice:  # another job may have committed this key since the look-up
            self._settle(positions, looked_twice=True)
        else:
            self._unwritten.rejected[positions[0]] = ConstraintViolation(str(error).partition("\n")[0])

    def _sort(self, positions: range) -> tuple[list[int], Unwritten]:
        """Which records are new, supposing that every new one is then accepted."""
        records = {i: {name: values[i] for name, values in self._columns.items()} for i in positions}
        keys = {i: tuple(record[name] for name in self._key) for i, record in records.items()}
        known = stored_rows(self._model, self._key, keys.values(), self._compared) if self._key else {}
        parents = {each: self._stored_parents(each, positions) for each in self._foreign_keys}
        fresh, unwritten = [], Unwritten()
        for position, record in records.items():
            key = keys[position]
            if None in key:
                unwritten.rejected[position] = BadValue(f"the key ({', '.join(self._key)}) needs a value")
            elif self._key and key in known:
                if conflict := self._conflict(known[key], record):
                    unwritten.rejected[position] = conflict
                else:
                    unwritten.present.append(position)
            elif orphan := self._orphan(record, parents):
                unwritten.rejected[position] = orphan
            else:
                fresh.append(position)
                known[key] = record
                for foreign_key, stored in parents.items():
                    stored.add(self._own_value(foreign_key, record))
        return fresh, unwritten

    def _conflict(self, stored: Mapping[str, Any], record: Mapping[str, Any]) -> RecordConflict | None:
        differences = [
            f"{name} {quoted(stored[name])}, not {quoted(record[name])}"
            for name in self._compared
            if not _same(stored[name], record[name])
        ]
        if not differences:
            return None
        key = ", ".join(f"{name} {quoted(record[name])}" for name in self._key)
        return RecordConflict(f"{key} already has {'; '.join(differences)}")

    def _stored_parents(self, foreign_key: models.ForeignKey, positions: range) -> set[Any]:
        target = foreign_key.target_field
        wanted = [(self._columns[foreign_key.attname][position],) for position in positions]
        return {value for (value,) in stored_rows(target.model, [target.attname], wanted)}

    def _own_value(self, foreign_key: models.ForeignKey, record: Mapping[str, Any]) -> Any:
        """In a table that refers to itself, the value by which this record is a parent."""
        target = foreign_key.target_field
        return record.get(target.attname) if target.model is self._model._meta.concrete_model else None

    def _orphan(
        self, record: Mapping[str, Any], parents: Mapping[models.ForeignKey, set[Any]]
    ) -> ConstraintViolation | None:
        for foreign_key, stored in parents.items():
            value = record[foreign_key.attname]
            if value not in stored and value not in (None, self._own_value(foreign_key, record)):
                parent = foreign_key.target_field.model._meta.verbose_name
                return ConstraintViolation(f"{foreign_key.name}: there is no {parent} {quoted(value)}")
        return None
