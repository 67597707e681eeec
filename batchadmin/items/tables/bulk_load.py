"""Stores records in bulk, with the outcome that storing them one by one, in order, would have."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, groupby
from operator import not_
from typing import Any

from django.db import DatabaseError, models, router, transaction

from batchadmin.db import TableTraits, move_sequence_past
from batchadmin.errors import ConstraintViolation, RecordError, is_refused_row
from batchadmin.items.keys import key_text, stored_key_columns
from batchadmin.items.tables.batch import Batch, BatchOutcomes, check_deferred, not_changed, not_stored, violation_from
from batchadmin.items.tables.bulk_write import bulk_insert, bulk_update
from batchadmin.items.tables.fetch import Key, Row, stored_rows
from batchadmin.items.tables.matching import Change, Matcher, has_changed
from batchadmin.items.values.columns import picked
from batchadmin.items.values.custom_fields import column_value, shown
from batchadmin.items.values.model_fields import storable_fields
from batchadmin.items.values.raw_rows import Columns


@dataclass
class _Plan:
    """By position, what would become of some records if the table took every insert and update."""

    new: list[int] = field(default_factory=list)
    present: list[int] = field(default_factory=list)
    amended: dict[int, Change] = field(default_factory=dict)
    rejected: dict[int, RecordError] = field(default_factory=dict)


class BulkLoad:
    """`meanwhile` is called while the database is busy with the rows."""

    def __init__(
        self, matcher: Matcher, table: TableTraits, batch: Batch, outcomes: BatchOutcomes, meanwhile: Callable[[], None]
    ) -> None:
        self._matcher = matcher
        self._table = table
        self._batch = batch
        self._outcomes = outcomes
        self._meanwhile = meanwhile
        self._model = matcher.model
        self._alias = router.db_for_write(self._model)
        # Django defers these constraints to the commit, where no record could be blamed.
        self._foreign_keys = [
            each
            for each in storable_fields(self._model)
            if isinstance(each, models.ForeignKey) and each.attname in batch.columns and each.db_constraint  # type: ignore[attr-defined]
        ]
        self._was_accepted: Callable[[str], bool] = lambda key: False
        self.has_given_up = False

    def run(self, *, expects_stored_keys: bool) -> None:
        # Most chunks are all new, so try that before looking anything up.
        must_look_first = expects_stored_keys or self._must_look_first()
        if must_look_first or self._attempt(self._insert_all):
            self._store_or_bisect(range(self._batch.length))
        else:
            self._move_sequence(range(self._batch.length))

    def preview(self, was_accepted: Callable[[str], bool]) -> None:
        """Writes nothing. `was_accepted` knows the keys of the rows that earlier chunks would have stored."""
        self._was_accepted = was_accepted
        plan = self._plan(range(self._batch.length), lock=False)
        for position, change in plan.amended.items():
            plan.amended[position] = self._matcher.expected_change(change.before, change.after)
        self._report(plan)

    def _must_look_first(self) -> bool:
        amending = self._matcher.amending
        may_amend = amending is not None and bool(amending.fields or amending.ancestors)
        # A trigger or a rule may answer a stored key by dropping or replacing a row, and not with an error.
        may_hide_duplicates = self._table.has_insert_triggers or self._table.has_rules
        return may_amend or may_hide_duplicates or bool(self._foreign_keys) or self._has_null_key()

    def _has_null_key(self) -> bool:
        return any(None in self._batch.columns[each.attname] for each in self._matcher.key if each.null)

    @cached_property
    def _keys(self) -> list[Key]:
        return self._zipped([self._batch.columns[name] for name in self._matcher.key_names])

    @cached_property
    def _column_keys(self) -> list[Key]:
        """The keys as the table will hold them, by which two records are seen to mean one row."""
        if not self._matcher.converts_any(self._matcher.key_names):
            return self._keys
        given = [self._batch.columns[name] for name in self._matcher.key_names]
        return self._zipped(stored_key_columns(self._matcher.key, given))

    def _zipped(self, columns: Sequence[Sequence[Any]]) -> list[Key]:
        return list(zip(*columns, strict=True)) if columns else [()] * self._batch.length

    # Writing

    def _store_or_bisect(self, positions: range, *, looked_twice: bool = False) -> None:
        if self.has_given_up:
            return
        plan = self._plan(positions, lock=self._matcher.amending is not None)
        violation = self._attempt(lambda: self._carry_out(plan)) if plan.new or plan.amended else None
        if violation is None:
            self._move_sequence(plan.new)
            self._report(plan)
        elif len(positions) > 1:
            middle = len(positions) // 2
            self._store_or_bisect(positions[:middle])
            self._store_or_bisect(positions[middle:])
        elif not looked_twice:  # another job may have committed this key since the look-up
            self._store_or_bisect(positions, looked_twice=True)
        else:
            self._outcomes.rejected(positions[0], violation)
            self.has_given_up = self._outcomes.has_too_many_rejects

    def _attempt(self, write: Callable[[], None]) -> ConstraintViolation | None:
        """If the table refuses any of the rows, it undoes the write and returns the cause."""
        try:
            with transaction.atomic(self._alias):
                write()
                check_deferred(self._model, self._table)
        except ConstraintViolation as violation:
            return violation
        except DatabaseError as error:
            if not is_refused_row(error):
                raise
            return violation_from(error)
        return None

    def _insert_all(self) -> None:
        if self._insert(self._batch.columns, self._batch.length) < self._batch.length:
            raise not_stored()

    def _carry_out(self, plan: _Plan) -> None:
        if plan.amended:
            self._update(plan.amended)
        if not plan.new:
            return
        inserted = self._insert(self._batch.columns_at(plan.new), len(plan.new))
        # A trigger that sends rows to child tables counts none of them, but they can be found.
        if inserted < len(plan.new) and not self._are_stored(plan.new):
            raise not_stored()

    def _insert(self, columns: Columns, length: int) -> int:
        return bulk_insert(self._model, columns, length, self._alias, self._meanwhile, self._table)

    def _move_sequence(self, inserted: Sequence[int]) -> None:
        """Only now, because it cannot be rolled back, and a rejected record may have an absurd id."""
        id_field = self._model._meta.auto_field
        if inserted and id_field and id_field.attname in self._batch.columns:
            move_sequence_past(self._model, max(picked(self._batch.columns[id_field.attname], inserted)))

    def _are_stored(self, positions: Sequence[int]) -> bool:
        if not self._matcher.key:
            return False
        keys = [self._keys[position] for position in positions]
        return len(stored_rows(self._model, self._matcher.key_names, keys)) == len(keys)

    def _update(self, changes: dict[int, Change]) -> None:
        """Where the table may hold other values than it was given, the changes become those that it really made."""
        matcher = self._matcher
        names = list(self._batch.columns)
        keys = [self._keys[position] for position in changes]
        reads_back = not self._table.is_plain or matcher.converts_any(names)
        before = matcher.history_of(keys, names) if reads_back else {}

        updated = 0
        for supplied, alike in groupby((change.after for change in changes.values()), key=tuple):
            records = list(alike)
            columns = {name: [record[name] for record in records] for name in supplied}
            updated += bulk_update(self._model, matcher.key_names, columns)
        if not reads_back:
            if updated < len(changes):
                raise not_stored()
            return

        after = matcher.history_of(keys, names)
        for position, key in zip(changes, keys, strict=True):
            if key not in after or not has_changed(before[key], after[key], names):
                raise not_changed()
            changes[position] = Change(before[key], after[key])

    def _report(self, plan: _Plan) -> None:
        for position in plan.present:
            self._outcomes.present(position)
        for position, change in plan.amended.items():
            self._outcomes.amended(position, change)
        for position, error in plan.rejected.items():
            self._outcomes.rejected(position, error)
        if self._matcher.amending:
            accepted = [*plan.new, *plan.present, *plan.amended]
            self._matcher.accepted.update(self._column_keys[position] for position in accepted)

    # Planning

    def _plan(self, positions: range, *, lock: bool) -> _Plan:
        matcher = self._matcher
        span = slice(positions.start, positions.stop)
        known = self._stored(positions, lock=lock)
        parents = {each: self._stored_parents(each, positions) for each in self._foreign_keys}

        if parents or self._has_null_key():
            needs_a_look = [True] * len(positions)
        else:
            doubtful = known.keys() | self._repeated(self._column_keys[span])
            needs_a_look = list(map(doubtful.__contains__, self._column_keys[span]))
        plan = _Plan(new=list(compress(positions, map(not_, needs_a_look))))
        looked_at = list(compress(positions, needs_a_look))

        accepted: set[Key] = set()
        for position, row in zip(looked_at, self._batch.rows_at(looked_at), strict=True):
            key = self._column_keys[position]
            record = self._batch.supplied(position, row)
            stored = known.get(key) if matcher.key else None
            differing = matcher.differences(stored, record) if stored else []
            if None in key:
                plan.rejected[position] = matcher.missing_key()
            elif stored and not differing:
                plan.present.append(position)
            elif stored and (key in accepted or not matcher.may_amend(key, stored, differing)):
                plan.rejected[position] = matcher.conflict(stored, record, differing)
            elif stored and (doubt := self._batch.doubt_about(position, record, matcher.updated_among(differing))):
                plan.rejected[position] = doubt
            elif orphan := self._orphan(record if stored else row, parents):
                plan.rejected[position] = orphan
            elif stored:
                plan.amended[position] = Change({name: stored[name] for name in record}, record)
                known[key] = {**stored, **record}
            else:
                plan.new.append(position)
                known[key] = row
                for foreign_key, values in parents.items():
                    values.add(self._own_value(foreign_key, row))
            if position not in plan.rejected:
                accepted.add(key)
        plan.new.sort()
        return plan

    def _stored(self, positions: range, *, lock: bool) -> dict[Key, Row]:
        """By the key that its columns hold, each row that one of these records means."""
        if not self._matcher.key:
            return {}
        keys = self._keys[positions.start : positions.stop]
        found = stored_rows(self._model, self._matcher.key_names, keys, self._batch.columns, lock=lock)
        if self._column_keys is self._keys:
            return found
        return {self._column_keys[at]: found[self._keys[at]] for at in positions if self._keys[at] in found}

    def _repeated(self, keys: Sequence[Key]) -> set[Key]:
        if not self._matcher.key or len(set(keys)) == len(keys):
            return set()
        return {key for key, times in Counter(keys).items() if times > 1}

    def _stored_parents(self, foreign_key: models.ForeignKey, positions: range) -> set[Any]:
        target = foreign_key.target_field
        wanted = [(self._batch.columns[foreign_key.attname][position],) for position in positions]
        return {column_value(target, value) for (value,) in stored_rows(target.model, [target.attname], wanted)}

    def _own_value(self, foreign_key: models.ForeignKey, record: Mapping[str, Any]) -> Any:
        """In a table that refers to itself, the value by which this record is a parent."""
        target = foreign_key.target_field
        if target.model is not self._model._meta.concrete_model:
            return None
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
            if is_to_own_key and self._was_accepted(key_text([value])):
                continue
            parent = foreign_key.target_field.model._meta.verbose_name
            orphan = ConstraintViolation(f"{foreign_key.name}: there is no {parent} {shown(foreign_key, given)}")
            return orphan if is_to_own_key else orphan.for_lack_of_parent()
        return None
