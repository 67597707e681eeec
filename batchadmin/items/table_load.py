"""Stores records with the outcome that storing them one by one, in order, would have."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from operator import not_
from typing import Any

from django.db import DataError, IntegrityError, connections, models, router, transaction

from batchadmin.errors import BadValue, ConstraintViolation, RecordConflict, RecordError
from batchadmin.items.bulk_write import bulk_insert, bulk_update
from batchadmin.items.columns import picked
from batchadmin.items.model_fields import storable_fields
from batchadmin.items.stored_rows import stored_rows
from batchadmin.text import quoted

Key = tuple[Any, ...]


@dataclass(frozen=True)
class Change:
    before: dict[str, Any]
    after: dict[str, Any]


@dataclass(frozen=True)
class Amending:
    """What a record may change in a stored row."""

    fields: Collection[str]  # of any row
    provenance: str | None
    ancestors: Collection[Any]  # the values of it that mark the rows which a correction may replace whole
    matched: Callable[[Key], bool]  # whether an earlier record of this input has settled that row


@dataclass
class Outcome:
    """By position, the records that were not inserted."""

    present: list[int] = field(default_factory=list)
    amended: dict[int, Change] = field(default_factory=dict)
    rejected: dict[int, RecordError] = field(default_factory=dict)


def _same(stored: Any, given: Any) -> bool:
    """Equality, except that in JSON, true is not 1."""
    if stored != given or isinstance(stored, bool) != isinstance(given, bool):
        return False
    if isinstance(stored, dict):
        return all(_same(value, given[key]) for key, value in stored.items())
    return not isinstance(stored, list) or all(map(_same, stored, given))


def _check_now(alias: str) -> None:
    """While a record can still be blamed. SQLite ignores deferrable constraints."""
    if connections[alias].vendor == "postgresql":
        connections[alias].check_constraints()


class TableLoad:
    def __init__(
        self,
        model: type[models.Model],
        columns: Mapping[str, Sequence[Any]],
        key: Sequence[str],
        compared: Sequence[str],
        amending: Amending | None,
        meanwhile: Callable[[], None],
        matched: set[Key],
    ) -> None:
        self._amending, self._meanwhile = amending, meanwhile
        self._matched = matched  # the keys that this chunk's records have settled so far
        self._model, self._columns, self._key, self._compared = model, columns, key, compared
        # Django defers these constraints to the commit, where no record could be blamed.
        self._foreign_keys = [
            each
            for each in storable_fields(model)
            if isinstance(each, models.ForeignKey) and each.attname in columns and each.db_constraint  # type: ignore[attr-defined]
        ]
        self._outcome = Outcome()

    def run(self, length: int, expects_rows: bool) -> Outcome:
        # Most chunks are all new, so try that before looking anything up.
        expects_rows |= self._amending is not None and bool(self._amending.fields or self._amending.ancestors)
        if expects_rows or self._foreign_keys or self._has_null_key() or self._store(self._columns, length, []):
            self._settle(range(length))
        return self._outcome

    def foresee(self, length: int) -> Outcome:
        """Writes nothing, and so knows nothing of the table's other constraints."""
        return self._sort(range(length), lock=False)[1]

    def _has_null_key(self) -> bool:
        nullable = (each.attname for each in storable_fields(self._model) if each.null)
        return any(None in self._columns[name] for name in nullable if name in self._key)

    def _store(self, fresh: Mapping[str, Sequence[Any]], length: int, amended: Sequence[int]) -> Exception | None:
        try:
            with transaction.atomic(alias := router.db_for_write(self._model)):
                if amended:
                    bulk_update(self._model, self._key, self._only(amended))
                if length:
                    bulk_insert(self._model, fresh, length, alias, self._meanwhile)
                if any(getattr(each, "deferrable", None) for each in self._model._meta.constraints):
                    _check_now(alias)
        except (IntegrityError, DataError) as error:
            return error
        return None

    def _only(self, positions: Sequence[int]) -> dict[str, Sequence[Any]]:
        return {name: picked(values, positions) for name, values in self._columns.items()}

    @cached_property
    def _keys(self) -> list[Key]:
        return list(zip(*(self._columns[name] for name in self._key), strict=True))

    def _settle(self, positions: range, looked_twice: bool = False) -> None:
        fresh, outcome = self._sort(positions, lock=self._amending is not None)
        error = self._store(self._only(fresh), len(fresh), list(outcome.amended)) if fresh or outcome.amended else None
        if error is None:
            self._outcome.present += outcome.present
            self._outcome.amended |= outcome.amended
            self._outcome.rejected |= outcome.rejected
            self._matched.update(
                map(self._keys.__getitem__, [*fresh, *outcome.present, *outcome.amended] if self._amending else ())
            )
        elif len(positions) > 1:
            self._settle(positions[: len(positions) // 2])
            self._settle(positions[len(positions) // 2 :])
        elif not looked_twice:  # another job may have committed this key since the look-up
            self._settle(positions, looked_twice=True)
        else:
            violation = self._outcome.rejected[positions[0]] = ConstraintViolation(str(error).partition("\n")[0])
            violation.__cause__ = error

    def _sort(self, positions: range, lock: bool) -> tuple[list[int], Outcome]:
        """Which records are new, supposing that every new one is then accepted."""
        keys = self._keys[positions.start : positions.stop] if self._key else [()] * len(positions)
        known = stored_rows(self._model, self._key, keys, self._columns, lock) if self._key else {}
        parents = {each: self._stored_parents(each, positions) for each in self._foreign_keys}
        repeated = {key for key, times in Counter(keys).items() if times > 1} if len(set(keys)) < len(keys) else set()
        doubtful = {*known, *repeated} if self._key else set()
        is_doubtful = [True] * len(keys) if parents or self._has_null_key() else list(map(doubtful.__contains__, keys))
        fresh, outcome, matched = list(compress(positions, map(not_, is_doubtful))), Outcome(), set()
        looked_at = list(compress(positions, is_doubtful))
        for position, *values in zip(looked_at, *self._only(looked_at).values(), strict=True):
            key, record = keys[position - positions.start], dict(zip(self._columns, values, strict=True))
            stored = known.get(key) if self._key else None
            differing = [name for name in self._compared if not _same(stored[name], record[name])] if stored else []
            if None in key:
                outcome.rejected[position] = BadValue(f"the key ({', '.join(self._key)}) needs a value")
            elif stored and differing and (key in matched or not self._may_amend(key, stored, differing)):
                outcome.rejected[position] = self._conflict(stored, record, differing)
            elif stored and not differing:
                outcome.present.append(position)
            elif orphan := self._orphan(record, parents):
                outcome.rejected[position] = orphan
            elif stored:
                outcome.amended[position] = Change({name: stored[name] for name in record}, record)
            else:
                fresh.append(position)
                for foreign_key, present in parents.items():
                    present.add(self._own_value(foreign_key, record))
            if position not in outcome.rejected:
                known[key] = record
                matched.add(key)
        return sorted(fresh), outcome

    def _may_amend(self, key: Key, stored: Mapping[str, Any], differing: list[str]) -> bool:
        """A key that one input gives twice is a conflict: nothing says that the later record is the right one."""
        if (amending := self._amending) is None or key in self._matched or amending.matched(key):
            return False
        is_inherited = amending.provenance is not None and stored[amending.provenance] in amending.ancestors
        return is_inherited or all(name in amending.fields for name in differing)

    def _conflict(self, stored: Mapping[str, Any], record: Mapping[str, Any], differing: list[str]) -> RecordConflict:
        key = ", ".join(f"{name} {quoted(record[name])}" for name in self._key)
        differences = (f"{name} {quoted(stored[name])}, not {quoted(record[name])}" for name in differing)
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
