"""Holds the lists that items give to the rules of their models' fields."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from django.db import models, router
from django.db.models.expressions import DatabaseDefault

from batchadmin.errors import BadValue, BatchError, InvalidJobDefinition
from batchadmin.items.chunk import CheckedColumns
from batchadmin.items.tables.batch import Batch
from batchadmin.items.tables.fetch import Row
from batchadmin.items.tables.item_batches import ItemBatches
from batchadmin.items.tables.model_behaviour import has_link_receivers
from batchadmin.items.tables.related.lists import RelatedList
from batchadmin.items.values.model_fields import (
    fixed_defaults,
    is_expression,
    is_filled_by_database,
    is_stamped,
    needs_a_value,
)


def with_checked_lists(batch: Batch, *, save: bool | None, are_checked: bool) -> Batch:
    """Each list becomes a list of rows. A record that has a bad one gets an error instead.

    `are_checked` says that a reader has applied the rules already.
    """
    errors: dict[int, BadValue] = {}
    lists = {}
    for related, given in batch.lists.items():
        _refuse_if_unusable(related, save)
        checked = _checked_rows(related, given, errors, save=bool(save), are_checked=are_checked)
        tidy = _each_link_once if related.link else _with_alike_fields
        lists[related] = {at: tidy(related, rows) for at, rows in checked.items() if at not in errors}
    return replace(batch, lists=lists, errors=errors)


def _refuse_if_unusable(related: RelatedList, save: bool | None) -> None:
    """A launch cannot tell whether a step's items will have links, so these rules wait for the first that does."""
    parent = related.foreign_key.related_model
    if router.db_for_write(related.model) != router.db_for_write(parent):
        raise InvalidJobDefinition(
            f"{related.table} is not in the database of {parent._meta.label}, so a record could not be stored whole; "
            "route both to one database."
        )
    if related.link and save is None and has_link_receivers(related.model):
        raise InvalidJobDefinition(
            f"Writing {parent._meta.label}.{related.name} in bulk would skip its m2m_changed receivers; give its "
            "ModelWriter save=True to send that signal, or save=False to write in bulk, and restart."
        )


def _checked_rows(
    related: RelatedList, given: Mapping[int, Any], errors: dict[int, BadValue], *, save: bool, are_checked: bool
) -> dict[int, list[Row]]:
    """The rows of all the records are checked together, a column at a time."""
    items = []
    places = []  # of each item: its record's position, and its index in that record's list
    for position, value in given.items():
        try:
            of_record = _items_in(related, value)
        except BadValue as error:
            errors.setdefault(position, error)
            continue
        items += of_record
        places += [(position, index) for index in range(len(of_record))]

    bad: dict[int, BadValue] = {}
    required = [] if save else list(filter(needs_a_value, related.other_fields))
    batches = ItemBatches(related.model, required, bad.__setitem__)
    checked: dict[int, list[Row]] = {position: [] for position in given}
    for numbers, batch in batches.of(_as_columns(related, items) if are_checked else items, {}):
        if related.foreign_key.attname in batch.columns:
            raise BatchError(f"A row of {related.name} gives {related.foreign_key.name}; leave that to the writer.")
        rows = batch.rows_at(range(batch.length)) if batch.columns else [{} for _ in numbers]
        for number, row in zip(numbers, rows, strict=True):
            checked[places[number][0]].append(row)
    for number, problem in sorted(bad.items()):
        position, index = places[number]
        errors.setdefault(position, BadValue(f"{related.place_of(index)}: {problem}"))
    return checked


def _as_columns(related: RelatedList, items: list[Mapping[str, Any]]) -> Sequence[Any]:
    """The items as `CheckedColumns`, which are not checked again, if they all have the same names."""
    if not items or any(item.keys() != items[0].keys() for item in items):
        return items
    return CheckedColumns(related.model, {name: [item[name] for item in items] for name in items[0]}, len(items))


def _items_in(related: RelatedList, value: Any) -> list[Mapping[str, Any]]:
    if related.link and isinstance(value, list | tuple | set | frozenset | models.QuerySet):
        return [{related.link.name: each} for each in value]
    if not isinstance(value, list | tuple):
        raise BadValue(f"{related.name}: a list is required, which may be empty")
    return [_child_item(related, index, child) for index, child in enumerate(value)]


def _child_item(related: RelatedList, index: int, child: Any) -> Mapping[str, Any]:
    if isinstance(child, models.Model):
        child = _values_of(related, child)
    if not isinstance(child, Mapping):
        raise BadValue(f"{related.place_of(index)}: a dict of field values is required, not a {type(child).__name__}")
    if related.model._meta.order_with_respect_to == related.foreign_key:
        return {"_order": index, **child}  # as save() numbers them, so that another order counts as a difference
    return child


def _values_of(related: RelatedList, child: models.Model) -> Row:
    """An unsaved instance's values, without those that saving will fill in."""
    if not isinstance(child, related.model) or not child._state.adding:
        raise BatchError(f"{related.name} takes dicts or unsaved instances of {related.model.__name__}, not {child!r}.")
    values = {}
    for field in related.other_fields:
        value = getattr(child, field.attname)
        is_filled_later = is_filled_by_database(field) or is_stamped(field) or field.name == "_order"
        if is_expression(value) and (isinstance(value, DatabaseDefault) or field.has_default()):
            continue
        if value is None and (is_filled_later or (field.blank and not field.null)):
            continue
        values[field.attname] = value
    return values


def _each_link_once(related: RelatedList, rows: list[Row]) -> list[Row]:
    """Drops repeated links and sorts the rest, so that two records with the same links are equal."""
    name = related.link.attname
    return [{name: value} for value in sorted({row[name] for row in rows}, key=str)]


def _with_alike_fields(related: RelatedList, rows: list[Row]) -> list[Row]:
    """A row gets the default of any field that only its siblings give, so that all are compared by the same fields."""
    names = {name for row in rows for name in row}
    if all(len(row) == len(names) for row in rows):
        return rows
    fields = {field.attname: field for field in related.other_fields}
    defaults = {
        name: default
        for name, default in fixed_defaults(related.model).items()
        if name in names and not needs_a_value(fields[name])
    }
    return [{**defaults, **row} for row in rows]
