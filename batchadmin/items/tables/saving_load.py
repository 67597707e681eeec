"""Stores each record with the model's own `full_clean()` and `save()`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from batchadmin.db import TableTraits, move_sequence_past
from batchadmin.errors import RecordError
from batchadmin.items.tables.batch import Batch, BatchOutcomes, not_changed, not_stored
from batchadmin.items.tables.fetch import Row, stored_rows
from batchadmin.items.tables.intercept_write import around_write
from batchadmin.items.tables.matching import Change, Matcher, has_changed
from batchadmin.items.tables.related.changes import ListChange, changes_for, expected_lists, lists_for_history
from batchadmin.items.tables.related.writing import ListSaver, move_sequences
from batchadmin.items.tables.row_saver import NotWanted, RowSaver
from batchadmin.items.values.model_fields import is_stamped, storable_fields


class SavingLoad:
    """The model's code may change a value, even the key. So a record is compared as `save()` would store it."""

    def __init__(self, matcher: Matcher, table: TableTraits, batch: Batch, outcomes: BatchOutcomes) -> None:
        self._matcher = matcher
        self._table = table
        self._batch = batch
        self._outcomes = outcomes
        self._model = matcher.model
        self._is_preview = False
        self.has_given_up = False

    @cached_property
    def _saver(self) -> RowSaver:
        return RowSaver(self._model, self._table, is_preview=self._is_preview)

    @cached_property
    def _list_saver(self) -> ListSaver:
        return ListSaver(self._batch.lists, is_preview=self._is_preview)

    def run(self, *, expects_stored_keys: bool = True) -> None:
        """It looks up every key, whatever is expected."""
        stamped = [field.attname for field in storable_fields(self._model) if is_stamped(field)]
        for position, row in enumerate(self._batch.rows_at(range(self._batch.length))):
            # Django replaces whatever a record gives for a time stamp, so it could never compare equal.
            record = {name: value for name, value in self._batch.supplied(position, row).items() if name not in stamped}
            try:
                self._load(position, record)
            except RecordError as error:
                self._outcomes.rejected(position, error)
                self.has_given_up = self._outcomes.has_too_many_rejects
                if self.has_given_up:
                    return

    def preview(self, was_accepted: Callable[[str], bool]) -> None:
        self._is_preview = True
        self.run()

    def _load(self, position: int, record: Row) -> None:
        matcher = self._matcher
        if position in self._batch.errors:
            raise self._batch.errors[position]
        if None in matcher.key_of(record):
            raise matcher.missing_key()
        as_inserted = None
        stored = self._stored(record)
        if stored is None:
            as_inserted, stored = self._insert_unless_stored(position, record)
            if stored is None:
                self._accept(position, as_inserted)
                return

        key = {name: (as_inserted or record)[name] for name in matcher.key_names}
        names = self._fields_to_set(stored, record | key, as_inserted)
        list_changes = changes_for(self._batch, {position: stored}, lock=matcher.amending is not None)
        list_changes = self._list_saver.as_save_would_make(list_changes)
        changing = [*names, *(change.related.name for change in list_changes)]
        if doubt := self._batch.doubt_about(position, record, matcher.updated_among(changing)):
            raise doubt
        change = self._amend(stored, record | key, names, list_changes) if changing else None
        if change:
            self._outcomes.amended(position, change)
        else:
            self._outcomes.present([position])
        self._accept(position, key)

    def _fields_to_set(self, stored: Row, record: Row, as_inserted: Row | None) -> list[str]:
        """A field that the writer does not update is unchanged if inserting the record would give its stored value."""
        matcher = self._matcher
        differing = matcher.differences(stored, record)
        updatable = matcher.updated_among(differing)
        if updatable == differing:
            return differing
        still_differing = matcher.differences(stored, as_inserted or self._saver.try_inserting(record))
        return [name for name in differing if name in updatable or name in still_differing]

    def _accept(self, position: int, record: Row) -> None:
        self._matcher.accepted.add(self._matcher.column_key_of(record))
        self._outcomes.keyed(position, record)

    def _stored(self, record: Row) -> Row | None:
        matcher = self._matcher
        if not matcher.key:
            return None
        key = matcher.key_of(record)
        names = [*record, *self._batch.parent_fields]
        return stored_rows(self._model, matcher.key_names, [key], names, lock=matcher.amending is not None).get(key)

    def _insert_unless_stored(self, position: int, record: Row) -> tuple[Row, Row | None]:
        """Returns the record as the model would insert it, and any row that turns out to have that key."""
        saver = self._saver
        instance = self._model(**record)
        list_changes = changes_for(self._batch, {position: None}, lock=False)

        def is_stored() -> bool:
            return bool(self._stored(saver.values_to_save(instance, self._matcher.key_names)))

        try:
            with saver.all_or_nothing(instance):
                saver.insert(instance, is_stored)
                self._list_saver.save(instance, list_changes)
        except NotWanted:
            as_inserted = saver.values_to_save(instance, record)
            stored = self._stored(as_inserted)
            if stored is None and not self._is_preview:  # the model's own code had made that row
                raise not_stored() from None
            if stored is None:
                self._list_saver.save(instance, list_changes)
            return as_inserted, stored
        except RecordError:
            # It may be invalid only because its row exists, under a key that the model's code has yet to make.
            as_inserted = saver.try_inserting(record) if self._matcher.key else record
            if stored := self._stored(as_inserted):
                return as_inserted, stored
            raise
        if (id_field := self._model._meta.auto_field) and id_field.attname in record:
            move_sequence_past(self._model, getattr(instance, id_field.attname))
        move_sequences(list_changes)
        return {name: getattr(instance, name) for name in record}, None

    def _amend(self, stored: Row, record: Row, names: list[str], list_changes: list[ListChange]) -> Change | None:
        """Sets those fields of the stored row, saves it, and changes its lists. None if all would stay as it is."""
        matcher = self._matcher
        saver = self._saver
        key = matcher.key_of(record)
        instance = saver.rows().get(**dict(zip(matcher.key_names, key, strict=True)))
        for name in record:
            if name in names or name == matcher.provenance:
                setattr(instance, name, record[name])
        as_saved: Row = {}
        differing_fields: list[str] = []

        def write_if_allowed(write: Callable[[], Any]) -> Any:
            as_saved.update(saver.values_to_save(instance, record))
            differing_fields.extend(name for name in matcher.differences(stored, as_saved) if name in names)
            differing = [*differing_fields, *(change.related.name for change in list_changes)]
            if differing and not matcher.may_amend(matcher.column_key_of(record), stored, differing):
                raise matcher.conflict(stored, as_saved, differing)
            if not differing:
                as_saved.clear()
            if not differing or self._is_preview:
                raise NotWanted
            return write()

        every_name = [field.attname for field in storable_fields(self._model)]
        before = matcher.history_of([key], every_name)[key]
        lists_before = lists_for_history(list_changes)
        try:
            with saver.all_or_nothing(instance):
                saver.validate(instance, set())
                with around_write(instance, write_if_allowed):
                    instance.save(using=saver.alias)
                if not as_saved:
                    raise not_stored()
                self._list_saver.save(instance, list_changes)
                after = matcher.history_of([key], every_name).get(key)
                if after is None:
                    raise not_stored()
                if differing_fields and not has_changed(before, after, record):
                    raise not_changed()
        except NotWanted:
            if not as_saved:
                return None
            self._list_saver.save(instance, list_changes)
            expected = matcher.expected_change(stored, as_saved)
            for lists in expected_lists(list_changes).values():
                expected = expected.plus(lists)
            return expected
        move_sequences(list_changes)
        kept = [name for name in every_name if name in record or has_changed(before, after, [name])]
        change = Change({name: before[name] for name in kept}, {name: after[name] for name in kept})
        for position, lists_after in lists_for_history(list_changes).items():
            change = change.plus(Change(lists_before[position], lists_after))
        return change
