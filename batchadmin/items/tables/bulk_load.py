"""Stores records in bulk, with the outcome that storing them one by one, in order, would have."""

from collections.abc import Callable, Sequence
from itertools import chain, groupby

from django.db import router

from batchadmin.db import TableTraits, move_sequence_past
from batchadmin.errors import ConstraintViolation
from batchadmin.items.tables.batch import Batch, BatchOutcomes, attempt, check_deferred, not_changed, not_stored
from batchadmin.items.tables.bulk_plan import Plan, Planner
from batchadmin.items.tables.bulk_write import bulk_insert, bulk_insert_for_keys, bulk_update
from batchadmin.items.tables.fetch import Row, stored_rows
from batchadmin.items.tables.matching import Change, Matcher, has_changed
from batchadmin.items.tables.related.changes import expected_lists, lists_for_history
from batchadmin.items.tables.related.writing import move_sequences, write_in_bulk
from batchadmin.items.values.columns import Columns, picked
from batchadmin.items.values.model_fields import primary_key_names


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
        self._planner = Planner(matcher, batch)
        self.has_given_up = False

    def run(self, *, expects_stored_keys: bool) -> None:
        # Most chunks are all new, so try that before looking anything up.
        positions = range(self._batch.length)
        if not expects_stored_keys and not self._must_look_first():
            violation = self._attempt(self._insert_all)
            if violation is None:
                self._move_sequence(positions)
                return
        self._store_or_bisect(positions)

    def preview(self, was_accepted: Callable[[str], bool]) -> None:
        """Writes nothing. `was_accepted` knows the keys of the rows that earlier chunks would have stored."""
        self._planner.was_accepted = was_accepted
        plan = self._planner.plan(range(self._batch.length), lock=False, meanwhile=self._meanwhile)
        for position, change in plan.amended.items():
            plan.amended[position] = self._matcher.expected_change(change.before, change.after)
        for position, lists in expected_lists(plan.list_changes_of(plan.amended)).items():
            plan.amended[position] = plan.amended[position].plus(lists)
        self._report(plan)

    def _must_look_first(self) -> bool:
        amending = self._matcher.amending
        may_amend = amending is not None and bool(amending.fields or amending.ancestors)
        # A trigger or a rule may answer a stored key by dropping or replacing a row, and not with an error.
        may_hide_duplicates = self._table.has_insert_triggers or self._table.has_rules
        key = [str(field.column) for field in self._matcher.key]
        may_take_duplicates = bool(key) and not self._table.refuses_duplicates_of(key)
        if may_amend or may_take_duplicates or may_hide_duplicates or self._batch.lists:
            return True
        return self._planner.has_null_key() or self._planner.has_missing_parent()

    def _store_or_bisect(self, positions: range, *, looked_twice: bool = False) -> None:
        if self.has_given_up:
            return
        plan = self._planner.plan(positions, lock=self._matcher.amending is not None, meanwhile=self._meanwhile)
        if len(positions) > 1 and self._planner.lists_need_earlier_records(positions, plan):
            self._store_halves(positions)
            return
        violation = self._attempt(lambda: self._carry_out(plan)) if plan.new or plan.amended else None
        if violation is None:
            self._move_sequence(plan.new)
            move_sequences(plan.list_changes_of(chain(plan.new, plan.amended)))
            self._report(plan)
        elif len(positions) > 1:
            self._store_halves(positions)
        elif not looked_twice:  # another job may have committed this key since the look-up
            self._store_or_bisect(positions, looked_twice=True)
        else:
            self._outcomes.rejected(positions[0], violation)
            self.has_given_up = self._outcomes.has_too_many_rejects

    def _store_halves(self, positions: range) -> None:
        middle = len(positions) // 2
        self._store_or_bisect(positions[:middle])
        self._store_or_bisect(positions[middle:])

    def _attempt(self, write: Callable[[], None]) -> ConstraintViolation | None:
        def write_and_check() -> None:
            write()
            check_deferred(self._model, self._table)

        return attempt(self._alias, write_and_check)

    def _insert_all(self) -> None:
        if self._insert(self._batch.columns, self._batch.length) < self._batch.length:
            raise not_stored()

    def _carry_out(self, plan: Plan) -> None:
        if self._batch.lists:
            self._carry_out_with_lists(plan)
            return
        if plan.amended:
            self._update(plan.amended)
        if plan.new:
            self._insert_at(plan.new)

    def _carry_out_with_lists(self, plan: Plan) -> None:
        amending = plan.list_changes_of(plan.amended)
        before = lists_for_history(amending)
        if plan.amended:
            self._update_parents(plan.amended)
        parents = self._insert_parents(plan.new) if plan.new else {}
        adding = plan.list_changes_of(plan.new)
        for change in adding:
            change.parent = parents[change.position][change.related.parent_field]
        write_in_bulk([*amending, *adding])
        for position, after in lists_for_history(amending).items():
            plan.amended[position] = plan.amended[position].plus(Change(before[position], after))

    def _update_parents(self, changes: dict[int, Change]) -> None:
        """A row is not written if only its lists change, and it has the right provenance or none."""
        to_write = {at: change for at, change in changes.items() if not self._matcher.is_empty(change)}
        unchanged = {at: self._planner.keys[at] for at in changes if at not in to_write}
        rows = self._matcher.history_of(list(unchanged.values()), list(self._batch.columns))
        changes.update({at: Change(rows[key], rows[key]) for at, key in unchanged.items()})
        if to_write:
            self._update(to_write)
            changes.update(to_write)

    def _insert_parents(self, positions: Sequence[int]) -> dict[int, Row]:
        """By position, the values by which lists refer to the new rows."""
        if self._matcher.key:
            self._insert_at(positions)
            key_names = self._matcher.key_names
            keys = [self._planner.keys[position] for position in positions]
        else:
            key_names = primary_key_names(self._model)
            keys = bulk_insert_for_keys(self._model, self._batch.columns_at(positions), len(positions), self._alias)
        found = stored_rows(self._model, key_names, keys, self._batch.parent_fields)
        if len(found) < len(positions):
            raise not_stored()
        return {position: found[key] for position, key in zip(positions, keys, strict=True)}

    def _insert_at(self, positions: Sequence[int]) -> None:
        inserted = self._insert(self._batch.columns_at(positions), len(positions))
        # A trigger that sends rows to child tables counts none of them, but they can be found.
        if inserted < len(positions) and not self._are_stored(positions):
            raise not_stored()

    def _insert(self, columns: Columns, length: int) -> int:
        return bulk_insert(self._model, columns, length, self._alias, self._meanwhile, self._table)

    def _move_sequence(self, inserted: Sequence[int]) -> None:
        """Call it once the rows are accepted: a sequence cannot be rolled back, and a reject may have an absurd id."""
        id_field = self._model._meta.auto_field
        if inserted and id_field and id_field.attname in self._batch.columns:
            move_sequence_past(self._model, max(picked(self._batch.columns[id_field.attname], inserted)))

    def _are_stored(self, positions: Sequence[int]) -> bool:
        if not self._matcher.key:
            return False
        keys = [self._planner.keys[position] for position in positions]
        return len(stored_rows(self._model, self._matcher.key_names, keys)) == len(keys)

    def _update(self, changes: dict[int, Change]) -> None:
        """Writes the changes. If the table may have stored other values, it reads them back into `changes`."""
        matcher = self._matcher
        names = list(self._batch.columns)
        keys = [self._planner.keys[position] for position in changes]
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

    def _report(self, plan: Plan) -> None:
        self._outcomes.present(plan.present)
        for position, change in plan.amended.items():
            self._outcomes.amended(position, change)
        for position, error in plan.rejected.items():
            self._outcomes.rejected(position, error)
        if self._matcher.amending:
            accepted = [*plan.new, *plan.present, *plan.amended]
            self._matcher.accepted.update(picked(self._planner.column_keys, accepted))
