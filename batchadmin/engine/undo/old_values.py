"""Compares a row as it is now with the archived values that an undo would put back."""

from typing import Any

from batchadmin.engine.undo.reversals import Reversal
from batchadmin.items.stored_rows import StoredRow
from batchadmin.items.tables import restoring
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.items.values.model_fields import field_named, is_stamped


def values_to_restore(rows: TableRows, reversal: Reversal, row: StoredRow) -> tuple[dict[str, Any], list[str]]:
    """Of a changed row: the old values that it does not have yet, and the fields that someone has changed since."""
    assert reversal.before is not None
    assert reversal.after is not None
    before = restoring.decoded(rows.model, {name: reversal.before[name] for name in reversal.changed_names})
    after = restoring.decoded(rows.model, {name: reversal.after[name] for name in reversal.changed_names})
    unknown = restoring.unknown_names(rows.model, before)
    if unknown:
        raise _field_is_gone(rows, unknown[0])
    to_restore = {}
    edited = []
    for name, old_value in before.items():
        field = field_named(rows.model, name)
        if restoring.same_value(field, row.values[name], old_value):
            continue
        if restoring.same_value(field, row.values[name], after[name]):
            to_restore[name] = old_value
        elif not is_stamped(field):
            edited.append(name)
    return to_restore, edited


def row_to_put_back(rows: TableRows, reversal: Reversal) -> dict[str, Any]:
    """A field that has since been dropped is left out, unless it may only have been renamed."""
    assert reversal.before is not None
    values = restoring.decoded(rows.model, reversal.before)
    unknown = restoring.unknown_names(rows.model, values)
    has_new_fields = any(field.attname not in reversal.before for field in rows.model._meta.concrete_fields)
    if unknown and has_new_fields:
        raise _field_is_gone(rows, unknown[0])
    return {name: value for name, value in values.items() if name not in unknown}


def is_back(rows: TableRows, reversal: Reversal, row: StoredRow) -> bool:
    """Whether an earlier attempt of this undo has put the removed row back."""
    values = row_to_put_back(rows, reversal)
    return all(
        restoring.same_value(field_named(rows.model, name), row.values[name], value) for name, value in values.items()
    )


def _field_is_gone(rows: TableRows, name: str) -> restoring.NotRestorable:
    return restoring.NotRestorable(f"{rows.model.__name__} no longer has the field {name}")
