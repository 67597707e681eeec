"""Validates and saves single rows with the model's own code, and turns its errors into reasons to reject a record."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db import DEFAULT_DB_ALIAS, DatabaseError, models, router, transaction

from batchadmin.db import TableTraits
from batchadmin.error_causes import is_refused_row
from batchadmin.errors import BadValue, RecordError
from batchadmin.items.tables.batch import check_deferred, not_stored, violation_from
from batchadmin.items.tables.fetch import Row
from batchadmin.items.tables.intercept_write import around_write
from batchadmin.items.values.custom_fields import hides_values, overrides, without_value
from batchadmin.items.values.model_fields import field_named, is_expression, storable_fields


class NotWanted(Exception):
    """Ends a save whose row is not wanted after all, and rolls it back."""


class RowSaver:
    """In a preview, each save ends before Django writes the row, so nothing that follows a write is called."""

    def __init__(self, model: type[models.Model], table: TableTraits, *, is_preview: bool) -> None:
        self._model = model
        self._table = table
        self._is_preview = is_preview
        self.alias = router.db_for_write(model)

    def rows(self) -> models.QuerySet:
        return self._model._base_manager.using(self.alias)

    def values_to_save(self, instance: models.Model, names: Iterable[str]) -> Row:
        values = {}
        for name in names:
            field = field_named(self._model, name)
            if overrides(field, "pre_save"):
                values[name] = field.pre_save(instance, instance._state.adding)
            else:
                values[name] = getattr(instance, name)
        return values

    def insert(self, instance: models.Model, is_stored: Callable[[], bool] = lambda: False) -> None:
        """Validates and saves a new row.

        `is_stored` is called just before the write, when the model's code may have changed the key. If it is true, this
        raises NotWanted.
        """

        def write_if_new(write: Callable[[], Any]) -> Any:
            if self._is_preview or is_stored():
                raise NotWanted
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
            if field.has_default() and is_expression(getattr(instance, field.attname))
        }
        self.validate(instance, computed)
        with around_write(instance, write_if_new, force_insert=True):
            instance.save(using=self.alias)
        if instance._state.adding or not self.rows().filter(pk=instance.pk).exists():
            raise not_stored()

    def try_inserting(self, record: Row) -> Row:
        """The values that the model's code makes of a record, without the checks that a stored row would fail."""

        def stop(write: Callable[[], Any]) -> Any:
            raise NotWanted

        instance = self._model(**record)
        not_given = {field.name for field in storable_fields(self._model) if field.attname not in record}
        with suppress(NotWanted, RecordError), self.all_or_nothing(instance):
            instance.clean_fields(exclude=not_given)
            instance.clean()
            with around_write(instance, stop):
                instance.save(using=self.alias)
            raise NotWanted
        return self.values_to_save(instance, record)

    def validate(self, instance: models.Model, exclude: set[str]) -> None:
        if not self._is_preview:
            instance.full_clean(exclude=exclude or None)
            return
        # A row that is in the way now may be gone by the time of the real load, so uniqueness is judged apart.
        instance.full_clean(exclude=exclude or None, validate_unique=False, validate_constraints=False)
        for constraint in self._model._meta.constraints:
            if isinstance(constraint, models.CheckConstraint):
                constraint.validate(self._model, instance, exclude=exclude, using=self.alias)

    def check_deferred(self) -> None:
        check_deferred(self._model, self._table)

    @contextmanager
    def all_or_nothing(self, instance: models.Model) -> Iterator[None]:
        """Any error undoes all that the model's code wrote."""
        with self.blaming(instance), ExitStack() as savepoints:
            for alias in dict.fromkeys([DEFAULT_DB_ALIAS, self.alias]):
                savepoints.enter_context(transaction.atomic(alias))
            yield
            self.check_deferred()

    @contextmanager
    def blaming(self, instance: models.Model) -> Iterator[None]:
        """An error that blames the record becomes a RecordError."""
        try:
            yield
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
