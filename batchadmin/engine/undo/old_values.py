"""Compares a row as it is now with the archived values that an undo would put back."""

from collections.abc import Mapping
from typing import Any

from batchadmin.engine.undo.reversals import Reversal
from batchadmin.items.stored_rows import StoredRow
from batchadmin.items.tables import restoring
from batchadmin.items.tables.related import archived
from batchadmin.items.tables.related.lists import LIST_SUFFIX, RelatedList, is_list_label, without_lists
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.items.values.model_fields import field_named, is_stamped


def values_to_restore(rows: TableRows, reversal: Reversal, row: StoredRow) -> tuple[dict[str, Any], list[str]]:
    """For a changed row: the old values and lists that it does not have yet, and the names of those edited since."""
    assert reversal.before is not None
    assert reversal.after is not None
    old = {name: reversal.before[name] for name in reversal.changed_names}
    new = {name: reversal.after[name] for name in reversal.changed_names}
    unknown = restoring.unknown_names(rows.model, without_lists(old))
    if unknown:
        raise restoring.field_is_gone(rows.model, unknown[0])
    after = decoded(rows, new)
    to_restore = {}
    edited = []
    for name, old_value in decoded(rows, old).items():
        if has_value(rows, row, name, old_value):
            continue
        if has_value(rows, row, name, after[name]):
            to_restore[name] = old_value
        elif is_list_label(name) or not is_stamped(field_named(rows.model, name)):
            edited.append(name.removesuffix(LIST_SUFFIX))
    return to_restore, edited


def row_to_put_back(rows: TableRows, reversal: Reversal) -> dict[str, Any]:
    assert reversal.before is not None
    return restoring.whole_row(rows.model, without_lists(reversal.before)) | _decoded_lists(rows, reversal.before)


def is_back(rows: TableRows, reversal: Reversal, row: StoredRow) -> bool:
    """Whether an earlier attempt of this undo has put the removed row back."""
    return all(has_value(rows, row, name, value) for name, value in row_to_put_back(rows, reversal).items())


def decoded(rows: TableRows, values: Mapping[str, Any]) -> dict[str, Any]:
    return restoring.decoded(rows.model, without_lists(values)) | _decoded_lists(rows, values)


def has_value(rows: TableRows, row: StoredRow, name: str, value: Any) -> bool:
    """For a decoded value or list."""
    if is_list_label(name):
        return archived.has_same_contents(_list_labelled(rows, name), row.values[name], value)
    return restoring.same_value(field_named(rows.model, name), row.values[name], value)


def _decoded_lists(rows: TableRows, values: Mapping[str, Any]) -> dict[str, Any]:
    labels = filter(is_list_label, values)
    return {label: archived.decoded_list(_list_labelled(rows, label), values[label]) for label in labels}


def _list_labelled(rows: TableRows, label: str) -> RelatedList:
    for related in rows.lists:
        if related.label == label:
            return related
    raise restoring.field_is_gone(rows.model, label.removesuffix(LIST_SUFFIX))
