"""Folds all that some instances did to a table into one entry for each row: how it stood before, and after."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from batchadmin import plain_json
from batchadmin.engine.undo.family import WrittenTable
from batchadmin.items.stored_rows import StoredRow
from batchadmin.items.tables import restoring
from batchadmin.items.tables.comparable import digest_of
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.items.values.custom_fields import converts_values
from batchadmin.items.values.model_fields import field_named, is_stamped, storable_fields
from batchadmin.repository import ledger, loads
from batchadmin.repository.loads import Load, Moment
from batchadmin.repository.models import Amendment
from batchadmin.spill import DiskDict

Values = Mapping[str, Any]


@dataclass(frozen=True)
class Reversal:
    """`before` and `after` are archived values. `before` is None for an inserted row, and `after` for a removed one."""

    moment: Moment  # of the first change
    before: Values | None
    after: Values | None
    label: str = ""
    mark_change: Amendment | None = None  # the first time that a sync marked or unmarked the row
    digest: str = ""  # of an inserted row, as it was when it was judged

    @property
    def is_inserted(self) -> bool:
        return self.before is None

    @property
    def is_removed(self) -> bool:
        return self.before is not None and self.after is None


def fold_changes(table: WrittenTable, reversals: DiskDict[Reversal]) -> None:
    """Newest first, which is also the order in which they can be taken back."""
    kinds = [Amendment.Kind.AMENDED, Amendment.Kind.REMOVED, Amendment.Kind.MARKED, Amendment.Kind.UNMARKED]
    for load in reversed(table.loads):
        for page in loads.newest_first(load.changes().filter(kind__in=kinds)):
            _refuse_unconverted(table.rows, load, page)
            keys = _keys_of(table.rows, page)
            folded = reversals.among(keys)
            for key, change in zip(keys, page, strict=True):
                folded[key] = _with_earlier(folded.get(key), change, load)
            reversals.update({key: folded[key] for key in keys})


def _refuse_unconverted(rows: TableRows, load: Load, changes: list[Amendment]) -> None:
    """The first release archived what a custom field gave, and not what its column held."""
    is_from_first_release = load.row.checkpoint.wrote_elsewhere is None
    if not is_from_first_release or not any(change.kind == Amendment.Kind.REMOVED for change in changes):
        return
    for field in storable_fields(rows.model):
        if converts_values(field) and hasattr(field, "from_db_value"):
            raise restoring.NotRestorable(f"the archive does not have {field.name} as its column held it")


def _keys_of(rows: TableRows, changes: list[Amendment]) -> list[str]:
    if rows.has_natural_key:
        return list(rows.canonical([change.key for change in changes]))
    primary_keys = [{name: json.loads(change.before)[name] for name in rows.primary_key} for change in changes]
    return rows.keys.of_rows([restoring.decoded(rows.model, each) for each in primary_keys])


def _with_earlier(later: Reversal | None, change: Amendment, load: Load) -> Reversal:
    before = json.loads(change.before)
    after = json.loads(change.after) if change.after else None
    is_mark = change.kind in (Amendment.Kind.MARKED, Amendment.Kind.UNMARKED)
    mark_change = change if is_mark else None
    if later is None:
        return Reversal(load.began, before, after, change.key, mark_change)
    net_after = None if later.after is None else {**(after or {}), **later.after}
    return Reversal(
        load.began, {**(later.before or {}), **before}, net_after, change.key, mark_change or later.mark_change
    )


def inserted_rows(table: WrittenTable, reversals: DiskDict[Reversal]) -> Iterator[list[StoredRow]]:
    """In pages, those that are still there. It adds their entries."""
    rows = table.rows
    manifest_ids = table.manifest_ids
    if rows.target.provenance:
        moment = Moment.at_launch_of(table.summaries[0])
        marks = [mark for manifest_id in manifest_ids for mark in rows.marks_in_history(manifest_id)]
        for page in rows.pages(manifest_ids):
            changed = reversals.among(row.key for row in page)
            inserted = [row for row in page if not _was_there(changed.get(row.key), marks)]
            yield _added(reversals, inserted, moment)
        return
    for load in table.loads:
        for keys in load.keys(rows, ledger.WRITTEN):
            found = rows.find(keys)
            # A row that has gone is still sought among the later loads, which may have removed it.
            reversals.update({key: Reversal(load.began, None, {}, key) for key in keys if key not in found})
            yield _added(reversals, list(found.values()), load.began)


def _was_there(change: Reversal | None, marks: list[str]) -> bool:
    """Whether a row has their provenance only because they amended it."""
    if change is None or change.before is None:
        return False
    before = plain_json.dumps(change.before)
    return not any(mark in before for mark in marks)


def _added(reversals: DiskDict[Reversal], rows: list[StoredRow], moment: Moment) -> list[StoredRow]:
    changed = reversals.among(row.key for row in rows)
    entries = {}
    for row in rows:
        earlier = changed.get(row.key) or Reversal(moment, None, {})
        entries[row.key] = replace(earlier, moment=moment, before=None, label=row.label, digest=digest_of(row.values))
    reversals.update(entries)
    return rows


def values_to_restore(rows: TableRows, reversal: Reversal, row: StoredRow) -> tuple[dict[str, Any], list[str]]:
    """Of a changed row: the old values that it does not have yet, and the fields that someone has changed since."""
    assert reversal.before is not None
    assert reversal.after is not None
    changed = [name for name, value in reversal.after.items() if reversal.before[name] != value]
    before = restoring.decoded(rows.model, {name: reversal.before[name] for name in changed})
    after = restoring.decoded(rows.model, {name: reversal.after[name] for name in changed})
    for name in restoring.unknown_names(rows.model, before):
        raise restoring.NotRestorable(f"{rows.model.__name__} no longer has the field {name}")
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
        raise restoring.NotRestorable(f"{rows.model.__name__} no longer has the field {unknown[0]}")
    return {name: value for name, value in values.items() if name not in unknown}


def is_back(rows: TableRows, reversal: Reversal, row: StoredRow) -> bool:
    """Whether an earlier attempt of this undo has put the removed row back."""
    values = row_to_put_back(rows, reversal)
    return all(
        restoring.same_value(field_named(rows.model, name), row.values[name], value) for name, value in values.items()
    )
