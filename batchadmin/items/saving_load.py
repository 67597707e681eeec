"""Stores each record with the model's own `full_clean()` and `save()`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db import DEFAULT_DB_ALIAS, DatabaseError, models, router, transaction

from batchadmin.errors import BadValue, RecordError, is_refused_row
from batchadmin.items.batch import Batch, Outcomes, check_deferred, not_stored, violation_from
from batchadmin.items.custom_fields import hides_values, overrides, without_value
from batchadmin.items.matching import Change, Matcher, has_changed
from batchadmin.items.model_fields import field_named, is_stamped, storable_fields
from batchadmin.items.sequences import move_sequence_past
from batchadmin.items.stored_rows import Row, stored_rows
from batchadmin.items.table_traits import TableTraits


class _NotWanted(Exception):
    """Ends a save whose row is not wanted after all, and rolls it back."""


class SavingLoad:
    """The model's code may change a value, even the key. So a record is compared as `save()` would store it."""

    def __init__(self, matcher: Matcher, table: TableTraits, batch: Batch, outcomes: Outcomes) -> None:
        self._matcher, self._table, self._batch, self._outcomes = matcher, table, batch, outcomes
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

    def preview(self) -> None:
        """Each save ends before Django writes the row, so nothing that follows a write is called."""
        self._is_preview = True
        self.run()

    def _load(self, position: int, record: Row) -> None:
        matcher = self._matcher
        if None in matcher.key_of(record):
            raise matcher.missing_key()
        stored = self._stored(record)
        if stored and not matcher.differences(stored, record):
            self._accept(position, record)
            self._outcomes.present(position)
            return

        instance, refusal = self._model(**record), None
        try:
            if self._insert(instance, key_is_stored=stored is not None):
                self._accept(position, {field.attname: getattr(instance, field.attname) for field in matcher.key})
                return
        except RecordError as error:
            refusal = error  # perhaps only because the row exists
        as_saved = self._values_to_save(instance, list(record))
        if not (stored := self._stored(as_saved)):
            if refusal or not self._is_preview:
                raise refusal or not_stored()
            self._accept(position, as_saved)
            return

        differing = matcher.differences(stored, as_saved)
        if differing and not matcher.may_amend(matcher.column_key_of(as_saved), stored, differing):
            raise matcher.conflict(stored, as_saved, differing)
        if differing:
            self._outcomes.amended(position, self._amend(stored, record, as_saved, differing))
        else:
            self._outcomes.present(position)
        self._accept(position, as_saved)

    def _accept(self, position: int, record: Row) -> None:
        self._matcher.accepted.add(self._matcher.column_key_of(record))
        self._outcomes.keyed(position, record)

    def _stored(self, record: Row) -> Row | None:
        matcher = self._matcher
        if not matcher.key:
            return None
        key = matcher.key_of(record)
        return stored_rows(self._model, matcher.key_names, [key], record, lock=matcher.amending is not None).get(key)

    def _values_to_save(self, instance: models.Model, names: list[str]) -> Row:
        values = {}
        for name in names:
            field = field_named(self._model, name)
            values[name] = field.pre_save(instance, True) if overrides(field, "pre_save") else getattr(instance, name)
        return values

    def _insert(self, instance: models.Model, *, key_is_stored: bool) -> bool:
        """False if the model's code ran only as far as the write, because the row exists or this is a preview."""

        def write_if_new(write: Callable[[], Any]) -> Any:
            if self._is_preview or self._stored(self._values_to_save(instance, self._matcher.key_names)):
                raise _NotWanted
            if (id_field := self._model._meta.auto_field) and getattr(instance, id_field.attname) is not None:
                move_sequence_past(self._model, getattr(instance, id_field.attname))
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
                if key_is_stored:
                    instance.clean_fields(exclude=computed)
                    instance.clean()
                else:
                    instance.full_clean(exclude=computed)
                with _around_write(instance, write_if_new):
                    instance.save(force_insert=True, using=self._alias)
                if instance._state.adding or not self._rows().filter(pk=instance.pk).exists():
                    raise not_stored()
        except _NotWanted:
            return False
        return True

    def _amend(self, stored: Row, record: Row, as_saved: Row, differing: list[str]) -> Change:
        matcher, key = self._matcher, self._matcher.key_of(as_saved)
        if self._is_preview:
            return matcher.expected_change(stored, as_saved)
        instance = self._rows().get(**dict(zip(matcher.key_names, key, strict=True)))
        for name in record:
            if name in differing or name == matcher.provenance:
                setattr(instance, name, record[name])
        every_name = [field.attname for field in storable_fields(self._model)]
        before = matcher.history_of([key], every_name)[key]
        with self._all_or_nothing(instance):
            instance.full_clean()
            instance.save(using=self._alias)
            after = matcher.history_of([key], every_name).get(key)
            if after is None or not has_changed(before, after, differing):
                raise not_stored()
        kept = [name for name in every_name if name in record or has_changed(before, after, [name])]
        return Change({name: before[name] for name in kept}, {name: after[name] for name in kept})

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


@contextmanager
def _around_write(instance: models.Model, wrapper: Callable[[Callable[[], Any]], Any]) -> Iterator[None]:
    """Hands `wrapper` the instance's next write, once `save()` and the pre_save receivers have had their say.

    Django has no public hook at that point, so this replaces a method on the one instance.
    """
    save_table = instance._save_table  # type: ignore[attr-defined]

    def intercept(*arguments: Any, **keywords: Any) -> Any:
        del vars(instance)["_save_table"]
        return wrapper(lambda: save_table(*arguments, **keywords))

    vars(instance)["_save_table"] = intercept
    try:
        yield
    finally:
        vars(instance).pop("_save_table", None)


def _bad_value(instance: models.Model, error: ValidationError) -> BadValue:
    by_field = error.message_dict if hasattr(error, "error_dict") else {NON_FIELD_ERRORS: error.messages}
    problems = []
    for name, messages in by_field.items():
        prefix = "" if name == NON_FIELD_ERRORS else f"{name}: "
        problems.append(prefix + " ".join(messages).rstrip("."))
    text = "; ".join(problems)
    for field in filter(hides_values, storable_fields(type(instance))):
        text = without_value(text, getattr(instance, field.attname))
    return BadValue(text)
