"""Stores each record with the model's own `full_clean()` and `save()`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db import DEFAULT_DB_ALIAS, DatabaseError, models, router, transaction

from batchadmin.db import TableTraits, move_sequence_past
from batchadmin.errors import BadValue, RecordError, is_refused_row
from batchadmin.items.tables.batch import Batch, BatchOutcomes, check_deferred, not_changed, not_stored, violation_from
from batchadmin.items.tables.fetch import Row, stored_rows
from batchadmin.items.tables.intercept_write import around_write
from batchadmin.items.tables.matching import Change, Matcher, has_changed
from batchadmin.items.values.custom_fields import hides_values, overrides, without_value
from batchadmin.items.values.model_fields import field_named, is_stamped, storable_fields


class _NotWanted(Exception):
    """Ends a save whose row is not wanted after all, and rolls it back."""


class SavingLoad:
    """The model's code may change a value, even the key. So a record is compared as `save()` would store it."""

    def __init__(self, matcher: Matcher, table: TableTraits, batch: Batch, outcomes: BatchOutcomes) -> None:
        self._matcher = matcher
        self._table = table
        self._batch = batch
        self._outcomes = outcomes
        self._model = matcher.model
        self._alias = router.db_for_write(self._model)
        self._is_preview = False
        self.has_given_up = False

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
        """Each save ends before Django writes the row, so nothing that follows a write is called."""
        self._is_preview = True
        self.run()

    def _load(self, position: int, record: Row) -> None:
        matcher = self._matcher
        if None in matcher.key_of(record):
            raise matcher.missing_key()
        as_inserted = None
        stored = self._stored(record)
        if stored is None:
            as_inserted, stored = self._insert_unless_stored(record)
            if stored is None:
                self._accept(position, as_inserted)
                return

        key = {name: (as_inserted or record)[name] for name in matcher.key_names}
        names = self._fields_to_set(stored, record | key, as_inserted)
        if doubt := self._batch.doubt_about(position, record, matcher.updated_among(names)):
            raise doubt
        change = self._amend(stored, record | key, names) if names else None
        if change:
            self._outcomes.amended(position, change)
        else:
            self._outcomes.present(position)
        self._accept(position, key)

    def _fields_to_set(self, stored: Row, record: Row, as_inserted: Row | None) -> list[str]:
        """A field that the writer does not update is unchanged if inserting the record would give its stored value."""
        matcher = self._matcher
        differing = matcher.differences(stored, record)
        updatable = matcher.updated_among(differing)
        if updatable == differing:
            return differing
        still_differing = matcher.differences(stored, as_inserted or self._try_inserting(record))
        return [name for name in differing if name in updatable or name in still_differing]

    def _accept(self, position: int, record: Row) -> None:
        self._matcher.accepted.add(self._matcher.column_key_of(record))
        self._outcomes.keyed(position, record)

    def _stored(self, record: Row) -> Row | None:
        matcher = self._matcher
        if not matcher.key:
            return None
        key = matcher.key_of(record)
        return stored_rows(self._model, matcher.key_names, [key], record, lock=matcher.amending is not None).get(key)

    def _values_to_save(self, instance: models.Model, names: Iterable[str]) -> Row:
        values = {}
        for name in names:
            field = field_named(self._model, name)
            if overrides(field, "pre_save"):
                values[name] = field.pre_save(instance, instance._state.adding)
            else:
                values[name] = getattr(instance, name)
        return values

    def _insert_unless_stored(self, record: Row) -> tuple[Row, Row | None]:
        """Returns the record as the model would insert it, and any row that turns out to have that key."""
        instance = self._model(**record)

        def write_if_new(write: Callable[[], Any]) -> Any:
            if self._is_preview or self._stored(self._values_to_save(instance, self._matcher.key_names)):
                raise _NotWanted
            try:
                return write()
            except (TypeError, IndexError) as error:
                if self._table.has_insert_triggers:  # Django cannot cope with an INSERT that returns no row
                    raise not_stored() from error
                raise

        # Django saves a default such as Now(), but cannot validate it.
        computed = {
            field.name
            for field in storable_fields(self._model)
            if field.has_default() and hasattr(getattr(instance, field.attname), "resolve_expression")
        }
        try:
            with self._all_or_nothing(instance):
                self._validate(instance, computed)
                with around_write(instance, write_if_new, force_insert=True):
                    instance.save(using=self._alias)
                if instance._state.adding or not self._rows().filter(pk=instance.pk).exists():
                    raise not_stored()
        except _NotWanted:
            as_inserted = self._values_to_save(instance, record)
            stored = self._stored(as_inserted)
            if stored is None and not self._is_preview:  # the model's own code had made that row
                raise not_stored() from None
            return as_inserted, stored
        except RecordError:
            # It may be invalid only because its row exists, under a key that the model's code has yet to make.
            as_inserted = self._try_inserting(record) if self._matcher.key else record
            if stored := self._stored(as_inserted):
                return as_inserted, stored
            raise
        if (id_field := self._model._meta.auto_field) and id_field.attname in record:
            move_sequence_past(self._model, getattr(instance, id_field.attname))
        return {name: getattr(instance, name) for name in record}, None

    def _try_inserting(self, record: Row) -> Row:
        """The values that the model's code makes of a record, without the checks that a stored row would fail."""

        def stop(write: Callable[[], Any]) -> Any:
            raise _NotWanted

        instance = self._model(**record)
        not_given = {field.name for field in storable_fields(self._model) if field.attname not in record}
        with suppress(_NotWanted, RecordError), self._all_or_nothing(instance):
            instance.clean_fields(exclude=not_given)
            instance.clean()
            with around_write(instance, stop):
                instance.save(using=self._alias)
            raise _NotWanted
        return self._values_to_save(instance, record)

    def _amend(self, stored: Row, record: Row, names: list[str]) -> Change | None:
        """Sets those fields of the stored row, and saves it. None if that would leave it as it is."""
        matcher = self._matcher
        key = self._matcher.key_of(record)
        instance = self._rows().get(**dict(zip(matcher.key_names, key, strict=True)))
        for name in record:
            if name in names or name == matcher.provenance:
                setattr(instance, name, record[name])
        as_saved: Row = {}

        def write_if_allowed(write: Callable[[], Any]) -> Any:
            as_saved.update(self._values_to_save(instance, record))
            differing = [name for name in matcher.differences(stored, as_saved) if name in names]
            if differing and not matcher.may_amend(matcher.column_key_of(record), stored, differing):
                raise matcher.conflict(stored, as_saved, differing)
            if not differing:
                as_saved.clear()
            if not differing or self._is_preview:
                raise _NotWanted
            return write()

        every_name = [field.attname for field in storable_fields(self._model)]
        before = matcher.history_of([key], every_name)[key]
        try:
            with self._all_or_nothing(instance):
                self._validate(instance, set())
                with around_write(instance, write_if_allowed):
                    instance.save(using=self._alias)
                after = matcher.history_of([key], every_name).get(key)
                if after is None or not as_saved:
                    raise not_stored()
                if not has_changed(before, after, record):
                    raise not_changed()
        except _NotWanted:
            return matcher.expected_change(stored, as_saved) if as_saved else None
        kept = [name for name in every_name if name in record or has_changed(before, after, [name])]
        return Change({name: before[name] for name in kept}, {name: after[name] for name in kept})

    def _validate(self, instance: models.Model, exclude: set[str]) -> None:
        if not self._is_preview:
            instance.full_clean(exclude=exclude or None)
            return
        # A row that is in the way now may be gone by the time of the real load, so uniqueness is judged apart.
        instance.full_clean(exclude=exclude or None, validate_unique=False, validate_constraints=False)
        for constraint in self._model._meta.constraints:
            if isinstance(constraint, models.CheckConstraint):
                constraint.validate(self._model, instance, exclude=exclude, using=self._alias)

    def _rows(self) -> models.QuerySet:
        return self._model._base_manager.using(self._alias)

    @contextmanager
    def _all_or_nothing(self, instance: models.Model) -> Iterator[None]:
        """Any error undoes all that the model's code wrote. One that blames the record becomes a RecordError."""
        try:
            with ExitStack() as savepoints:
                for alias in dict.fromkeys([DEFAULT_DB_ALIAS, self._alias]):
                    savepoints.enter_context(transaction.atomic(alias))
                yield
                check_deferred(self._model, self._table)
        except ValidationError as error:
            raise _bad_value(instance, error) from None
        except DatabaseError as error:
            if is_refused_row(error):
                raise violation_from(error) from error
            raise


def _bad_value(instance: models.Model, error: ValidationError) -> BadValue:
    by_field = error.message_dict if hasattr(error, "error_dict") else {NON_FIELD_ERRORS: error.messages}
    problems = []
    for name, messages in by_field.items():
        prefix = "" if name == NON_FIELD_ERRORS else f"{name}: "
        problems.append(prefix + " ".join(messages).rstrip("."))
    text = "; ".join(problems)
    for field in filter(hides_values, storable_fields(type(instance))):
        text = without_value(text, getattr(instance, field.attname))
    bad_value = BadValue(text)
    foreign_keys = {field.name for field in storable_fields(type(instance)) if field.is_relation}
    bad_value.lacks_parent = by_field.keys() <= foreign_keys
    return bad_value
