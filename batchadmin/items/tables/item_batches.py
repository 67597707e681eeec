"""Checks a writer's items against the model's fields, and gathers them into batches."""

from collections.abc import Callable, Collection, Iterator, KeysView, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from django.db import models

from batchadmin.errors import BadValue, BatchError
from batchadmin.items.chunk import CheckedColumns
from batchadmin.items.tables.batch import Batch
from batchadmin.items.tables.related.lists import RelatedList
from batchadmin.items.values.columns import Columns, check_column, picked
from batchadmin.items.values.field_rules import rule_for
from batchadmin.items.values.model_fields import default_of, field_named

# By position, the fields that a record left out, and what its item got instead.
Absent = Mapping[int, Mapping[str, Any]]


def is_checked(items: Sequence[Any], model: type[models.Model]) -> bool:
    """Whether a reader of the same model has checked these items, and given them their keys."""
    return isinstance(items, CheckedColumns) and items.model is model


class ItemBatches:
    """`required` are the fields that every item must have. `reject(position, error)` is told of each bad value.

    `list_named` knows the names that stand for lists of child rows or links. Those are passed on as they are.
    """

    def __init__(
        self,
        model: type[models.Model],
        required: Collection[models.Field],
        reject: Callable[[int, BadValue], None],
        list_named: Callable[[str], RelatedList | None] = lambda name: None,
    ) -> None:
        self._list_named = list_named
        self._model = model
        self._required = required
        self._reject = reject

    def of(self, items: Sequence[Any], absent: Absent) -> Iterator[tuple[Sequence[int], Batch]]:
        """Each run of items that name the same fields is a batch. It comes with their positions."""
        if isinstance(items, CheckedColumns) and is_checked(items, self._model):
            yield self._batch(range(len(items)), items.columns, absent, needs_checking=False)
            return
        for positions, given in _runs_of_alike(items):
            good, batch = self._batch(positions, given, absent, needs_checking=True)
            if good:
                yield good, batch

    def _batch(
        self, positions: Sequence[int], given: Mapping[str, Sequence[Any]], absent: Absent, *, needs_checking: bool
    ) -> tuple[Sequence[int], Batch]:
        columns: dict[str, Sequence[Any]] = {}
        errors: dict[int, BadValue] = {}
        left_out: dict[int, list[str]] = {}
        lists = {related: given[name] for name in given if (related := self._list_named(name))}
        list_names = [related.name for related in lists]
        for name, field in self._fields_named([name for name in given if name not in list_names]).items():
            values = given[name]
            rows_without = self._rows_without(field, values, positions, absent)
            if needs_checking:
                values, bad = check_column(rule_for(field), _without_instances(field, values))
                for row in bad.keys() - rows_without:
                    errors.setdefault(row, BadValue(f"{name}: {bad[row]}"))
            if rows_without:
                values = list(values)
                for row in rows_without:
                    values[row] = default_of(field)
                    left_out.setdefault(positions[row], []).append(field.attname)
            columns[field.attname] = values

        if errors:
            for row, error in errors.items():
                self._reject(positions[row], error)
            good = [row for row in range(len(positions)) if row not in errors]
            positions = picked(positions, good)
            columns = {name: picked(values, good) for name, values in columns.items()}
            lists = {related: picked(values, good) for related, values in lists.items()}
        absent_by_row = {row: left_out[at] for row, at in enumerate(positions) if at in left_out} if left_out else {}
        dropped = _dropped(positions, absent, [*columns, *list_names])
        lists_by_row = {related: _lists_given(related, values, positions, absent) for related, values in lists.items()}
        return positions, Batch(columns, len(positions), absent_by_row, dropped, lists_by_row)

    def _rows_without(
        self,
        field: models.Field,
        values: Sequence[Any],
        positions: Sequence[int],
        absent: Absent,
    ) -> set[int]:
        """The rows whose record left the field out, unless a processor has since given it a value."""
        if not absent or field in self._required:
            return set()
        rows = set()
        for row, position in enumerate(positions):
            stand_ins = absent.get(position, {})
            if field.attname in stand_ins and stand_ins[field.attname] == values[row]:
                rows.add(row)
        return rows

    def _fields_named(self, names: Sequence[str]) -> dict[str, models.Field]:
        fields = {name: field_named(self._model, name) for name in names}
        for field in self._required:
            if field not in fields.values():
                raise BatchError(f"An item has no {field.name}, which {self._model.__name__} needs; add it.")
        return fields


def _lists_given(
    related: RelatedList, values: Sequence[Any], positions: Sequence[int], absent: Absent
) -> dict[int, Any]:
    """The lists that records really give, by row. A default for a list must not empty the stored one."""
    given = {}
    for row, position in enumerate(positions):
        stand_ins = absent.get(position, {})
        if related.name not in stand_ins or stand_ins[related.name] != values[row]:
            given[row] = values[row]
    return given


def _dropped(positions: Sequence[int], absent: Absent, names: Collection[str]) -> Absent:
    """By row, the absent fields that a processor has since dropped or renamed."""
    if not absent:
        return {}
    return {
        row: {name: value for name, value in absent[position].items() if name not in names}
        for row, position in enumerate(positions)
        if position in absent
    }


def _runs_of_alike(items: Sequence[Any]) -> Iterator[tuple[Sequence[int], Columns]]:
    """Usually all the items have the same names, and that can be seen without a Python call for each."""
    if set(map(type, items)) == {dict} and len(set(map(len, items))) == 1:
        try:
            columns = _columns_of(items)
        except KeyError:
            pass
        else:
            yield range(len(items)), columns
            return
    for _, numbered in groupby(enumerate(items), key=lambda pair: _names_in(pair[1])):
        positions, alike = zip(*numbered, strict=True)
        yield positions, _columns_of(alike)


def _columns_of(items: Sequence[Any]) -> Columns:
    return {name: list(map(itemgetter(name), items)) for name in sorted(items[0])}


def _names_in(item: Any) -> KeysView[str]:
    if type(item) is not dict and not isinstance(item, Mapping):
        raise BatchError(f"ModelWriter takes dicts of field values, not a {type(item).__name__}.")
    return item.keys()


def _without_instances(field: Any, values: Sequence[Any]) -> Sequence[Any]:
    """A foreign key may be given as the row that it refers to."""
    if not field.is_relation:
        return values
    return [_reference(field, each) if isinstance(each, models.Model) else each for each in values]


def _reference(foreign_key: Any, parent: models.Model) -> Any:
    if not isinstance(parent, foreign_key.target_field.model) or parent._state.adding:
        raise BatchError(f"{foreign_key} needs a saved {foreign_key.related_model.__name__}, not {parent!r}.")
    return getattr(parent, foreign_key.target_field.attname)
