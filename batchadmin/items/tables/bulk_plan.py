"""Works out what storing some records one by one, in order, would do, from what the table holds now."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, filterfalse
from typing import Any

from django.db import models

from batchadmin.errors import ConstraintViolation, RecordError
from batchadmin.items.keys import key_text, stored_key_columns
from batchadmin.items.tables.batch import Batch
from batchadmin.items.tables.fetch import Key, Row, stored_columns, stored_rows
from batchadmin.items.tables.matching import Change, Matcher
from batchadmin.items.tables.related.changes import ListChange, changes_for, problems_with
from batchadmin.items.tables.related.writing import depends_on_order
from batchadmin.items.values.columns import Columns, as_dicts, as_range_if_consecutive, differing_positions, picked
from batchadmin.items.values.custom_fields import column_value, shown
from batchadmin.items.values.field_rules import rule_for
from batchadmin.items.values.model_fields import field_named, storable_fields


@dataclass
class Plan:
    """By position, what would become of some records if the table took every insert and update."""

    new: list[int] = field(default_factory=list)
    present: list[int] = field(default_factory=list)
    amended: dict[int, Change] = field(default_factory=dict)
    rejected: dict[int, RecordError] = field(default_factory=dict)
    list_changes: list[ListChange] = field(default_factory=list)  # that any of the records asks for

    def list_changes_of(self, positions: Iterable[int]) -> list[ListChange]:
        chosen = set(positions) if self.list_changes else set()
        return [change for change in self.list_changes if change.position in chosen]


class Planner:
    def __init__(self, matcher: Matcher, batch: Batch) -> None:
        self._matcher = matcher
        self._batch = batch
        self._model = matcher.model
        # Django defers these constraints to the commit, where no record could be blamed.
        self.foreign_keys = [
            each
            for each in storable_fields(self._model)
            if isinstance(each, models.ForeignKey) and each.attname in batch.columns and each.db_constraint  # type: ignore[attr-defined]
        ]
        self.was_accepted: Callable[[str], bool] = lambda key: False

    def has_null_key(self) -> bool:
        return any(None in self._batch.columns[each.attname] for each in self._matcher.key if each.null)

    @cached_property
    def keys(self) -> list[Key]:
        return self._zipped([self._batch.columns[name] for name in self._matcher.key_names])

    @cached_property
    def column_keys(self) -> list[Key]:
        """The keys as the table will hold them, by which two records are seen to mean one row."""
        if not self._matcher.converts_any(self._matcher.key_names):
            return self.keys
        given = [self._batch.columns[name] for name in self._matcher.key_names]
        return self._zipped(stored_key_columns(self._matcher.key, given))

    def _zipped(self, columns: Sequence[Sequence[Any]]) -> list[Key]:
        return list(zip(*columns, strict=True)) if columns else [()] * self._batch.length

    def lists_need_earlier_records(self, positions: range, plan: Plan) -> bool:
        """Whether some of these records must be stored before the others' lists can be compared with the table."""
        if not self._batch.lists:
            return False
        repeats_a_key = bool(self._repeated(self.column_keys[positions.start : positions.stop]))
        return repeats_a_key or depends_on_order(plan.list_changes)

    def has_missing_parent(self) -> bool:
        positions = range(self._batch.length)
        return bool(self._without_parents(positions, self._parents(positions)))

    def plan(self, positions: range, *, lock: bool, meanwhile: Callable[[], None]) -> Plan:
        matcher = self._matcher
        column_keys = self.column_keys[positions.start : positions.stop]
        meanwhile()
        stored_values, stored_at = self._stored(positions, lock=lock)
        parents = self._parents(positions)

        # Most records are simply new, or equal their rows. Only the rest are looked at one by one.
        plan = Plan()
        doubtful = set(positions)
        if not (self._batch.lists or self.has_null_key() or any(map(self._refers_to_own_table, parents))):
            doubtful = self._without_parents(positions, parents)
            if repeated := self._repeated(column_keys):
                doubtful.update(compress(positions, map(repeated.__contains__, column_keys)))
            if stored_at:
                with_rows = as_range_if_consecutive(list(compress(positions, map(stored_at.__contains__, column_keys))))
                doubtful.update(self._may_differ(with_rows, stored_values, stored_at))
                plan.present = list(filterfalse(doubtful.__contains__, with_rows))
            if len(doubtful) + len(plan.present) < len(positions):
                plan.new = list(filterfalse({*doubtful, *plan.present}.__contains__, positions))
        looked_at = sorted(doubtful)
        known_keys = [key for key in picked(self.column_keys, looked_at) if key in stored_at]
        row_positions = [stored_at[key] for key in known_keys]
        known_rows = as_dicts({name: picked(values, row_positions) for name, values in stored_values.items()})
        known = dict(zip(known_keys, known_rows, strict=True))

        plan.list_changes = self._list_changes(positions, known, lock=lock)
        list_problems = problems_with(plan.list_changes)
        differing_lists = defaultdict(list)
        for change in plan.list_changes:
            if change.parent is not None:
                differing_lists[change.position].append(change.related.name)

        accepted: set[Key] = set()
        for position, row in zip(looked_at, self._batch.rows_at(looked_at), strict=True):
            key = self.column_keys[position]
            record = self._batch.supplied(position, row)
            stored = known.get(key) if matcher.key else None
            differing = matcher.differences(stored, record) if stored else []
            differing += differing_lists.get(position, ())
            if position in self._batch.errors:
                plan.rejected[position] = self._batch.errors[position]
            elif None in key:
                plan.rejected[position] = matcher.missing_key()
            elif stored and not differing:
                plan.present.append(position)
            elif stored and (key in accepted or not matcher.may_amend(key, stored, differing)):
                plan.rejected[position] = matcher.conflict(stored, record, differing)
            elif stored and (doubt := self._batch.doubt_about(position, record, matcher.updated_among(differing))):
                plan.rejected[position] = doubt
            elif orphan := self._orphan(record if stored else row, parents) or list_problems.get(position):
                plan.rejected[position] = orphan
            elif stored:
                plan.amended[position] = Change({name: stored[name] for name in record}, record)
                known[key] = {**stored, **record}
            else:
                plan.new.append(position)
                known[key] = row
                for foreign_key, stored_parents in parents.items():
                    stored_parents.add(self._own_value(foreign_key, row))
            if position not in plan.rejected:
                accepted.add(key)
        plan.new.sort()
        plan.present.sort()
        return plan

    @cached_property
    def _compared_names(self) -> list[str]:
        names = dict.fromkeys([*self._matcher.key_names, *self._batch.columns])
        return [name for name in names if name != self._matcher.provenance or name in self._matcher.key_names]

    def _may_differ(self, positions: Sequence[int], stored: Columns, stored_at: Mapping[Key, int]) -> set[int]:
        """Those of these records that are not certain to equal their rows."""
        names = self._compared_names
        if not all(rule_for(field_named(self._model, name)).gives_immutable_values for name in names):
            return set(positions)  # in nested values, `==` would take true for 1
        row_positions = as_range_if_consecutive(list(map(stored_at.__getitem__, picked(self.column_keys, positions))))
        differing: set[int] = set()
        for name in names:
            given = picked(self._batch.columns[name], positions)
            differing.update(picked(positions, differing_positions(given, picked(stored[name], row_positions))))
        return differing

    def _stored(self, positions: range, *, lock: bool) -> tuple[Columns, dict[Key, int]]:
        """The rows that these records mean, and the position of each by the key that its columns hold."""
        if not self._matcher.key:
            return {}, {}
        keys = self.keys[positions.start : positions.stop]
        names = [*self._batch.columns, *self._batch.parent_fields]
        columns, found = stored_columns(self._model, self._matcher.key_names, keys, names, lock=lock)
        if self.column_keys is self.keys:
            return columns, found
        return columns, {self.column_keys[at]: found[self.keys[at]] for at in positions if self.keys[at] in found}

    def _list_changes(self, positions: range, known: Mapping[Key, Row], *, lock: bool) -> list[ListChange]:
        if not self._batch.lists:
            return []
        return changes_for(self._batch, {at: known.get(self.column_keys[at]) for at in positions}, lock=lock)

    def _repeated(self, keys: Sequence[Key]) -> set[Key]:
        if not self._matcher.key or len(set(keys)) == len(keys):
            return set()
        return {key for key, times in Counter(keys).items() if times > 1}

    def _parents(self, positions: range) -> dict[models.ForeignKey, set[Any]]:
        return {each: self._stored_parents(each, positions) for each in self.foreign_keys}

    def _stored_parents(self, foreign_key: models.ForeignKey, positions: range) -> set[Any]:
        target = foreign_key.target_field
        wanted = zip(self._batch.columns[foreign_key.attname][positions.start : positions.stop])
        return {column_value(target, value) for (value,) in stored_rows(target.model, [target.attname], wanted)}

    def _without_parents(self, positions: range, parents: Mapping[models.ForeignKey, set[Any]]) -> set[int]:
        """The records that may refer to a row which is not stored."""
        found: set[int] = set()
        for foreign_key, stored in parents.items():
            given = self._batch.columns[foreign_key.attname][positions.start : positions.stop]
            if unknown := set(given) - stored - {None}:
                found.update(compress(positions, map(unknown.__contains__, given)))
        return found

    def _refers_to_own_table(self, foreign_key: models.ForeignKey) -> bool:
        return foreign_key.target_field.model is self._model._meta.concrete_model

    def _own_value(self, foreign_key: models.ForeignKey, record: Mapping[str, Any]) -> Any:
        """In a table that refers to itself, the value by which this record is a parent."""
        if not self._refers_to_own_table(foreign_key):
            return None
        target = foreign_key.target_field
        return column_value(target, record.get(target.attname))

    def _orphan(
        self, record: Mapping[str, Any], parents: Mapping[models.ForeignKey, set[Any]]
    ) -> ConstraintViolation | None:
        for foreign_key, stored in parents.items():
            given = record.get(foreign_key.attname)
            if given is None or given in stored:
                continue
            value = column_value(foreign_key.target_field, given)
            if value in stored or value == self._own_value(foreign_key, record):
                continue
            is_to_own_key = list(self._matcher.key) == [foreign_key.target_field]
            if is_to_own_key and self.was_accepted(key_text([value])):
                continue
            parent = foreign_key.target_field.model._meta.verbose_name
            orphan = ConstraintViolation(f"{foreign_key.name}: there is no {parent} {shown(foreign_key, given)}")
            return orphan if is_to_own_key else orphan.for_lack_of_parent()
        return None
