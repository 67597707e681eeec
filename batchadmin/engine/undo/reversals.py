"""Folds all that some instances did to a table into one entry for each row: how it stood before, and after."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from batchadmin import check_progress
from batchadmin.engine.undo.family import WrittenTable
from batchadmin.items.tables import restoring
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.items.values.custom_fields import converts_values
from batchadmin.items.values.model_fields import storable_fields
from batchadmin.repository import ledger, loads
from batchadmin.repository.loads import Load, Moment
from batchadmin.repository.models import Amendment
from batchadmin.spill import DiskDict

Values = Mapping[str, Any]


class Insertion(NamedTuple):
    """How the row that has the key now was inserted."""

    step: int | None = None  # among the table's steps, the one that inserted it, if the ledger says
    later_values: Values | None = None  # those that a later step gave it
    digest: str = ""  # of the row, as it was when it was judged


class Reversal(NamedTuple):
    """A row may have been removed, and another inserted under its key. Then that one goes, and the first comes back."""

    moment: Moment  # of the first change
    label: str
    inserted: Insertion | None = None
    # The archived values of the row that was there before, if there was one. `after` is None if it was removed.
    before: Values | None = None
    after: Values | None = None
    mark_change: Amendment | None = None  # the first time that a sync marked or unmarked it
    changes: int = 0  # how many were folded into `before`

    @property
    def is_changed(self) -> bool:
        return self.after is not None

    @property
    def is_removed(self) -> bool:
        return self.before is not None and self.after is None

    @property
    def changed_names(self) -> list[str]:
        before = self.before or {}
        return [name for name, value in (self.after or {}).items() if before[name] != value]

    def after_inserting(self, moment: Moment, step: int | None) -> "Reversal":
        """The row that these changes were made to turns out to be one that the same instances had inserted."""
        inserted = self.inserted if self.is_removed or self.inserted else Insertion(step, self.after)
        return Reversal(moment, self.label, inserted, mark_change=self.mark_change)

    def after_changing(self, moment: Moment, change: Amendment) -> "Reversal":
        """This reversal, extended by a change that came before the ones that it has."""
        before = {**(self.before or {}), **json.loads(change.before)}
        if self.is_removed or change.kind == Amendment.Kind.REMOVED:
            return self._replace(moment=moment, before=before, after=None)
        after = {**json.loads(change.after), **(self.after or {})}
        mark_change = change if change.kind != Amendment.Kind.AMENDED else self.mark_change
        return self._replace(
            moment=moment, before=before, after=after, mark_change=mark_change, changes=self.changes + 1
        )


def fold(table: WrittenTable, reversals: DiskDict[Reversal]) -> None:
    """Newest first, which is also the order in which the changes can be taken back."""
    for load in reversed(table.loads):
        if table.has_ledger_of(load):
            step = table.position_of(load)
            for keys in load.keys(table.rows, ledger.WRITTEN):
                _add_insertions(reversals, {key: key for key in keys}, load.began, step)
        for changes in loads.newest_first(load.changes().filter(kind__in=Amendment.CHANGING_A_ROW)):
            _add_changes(table.rows, reversals, load, changes)
    _add_insertions_by_provenance(table, reversals)


def _add_insertions(reversals: DiskDict[Reversal], labels: Mapping[str, str], moment: Moment, step: int | None) -> None:
    check_progress.go_on()
    later = reversals.among(labels)
    reversals.update(
        {
            key: (later.get(key) or Reversal(moment, label)).after_inserting(moment, step)
            for key, label in labels.items()
        }
    )


def _add_changes(rows: TableRows, reversals: DiskDict[Reversal], load: Load, changes: Sequence[Amendment]) -> None:
    check_progress.go_on()
    _refuse_unconverted(rows, load, changes)
    keys = _keys_of(rows, changes)
    folded = reversals.among(keys)
    for key, change in zip(keys, changes, strict=True):
        folded[key] = (folded.get(key) or Reversal(load.began, change.key)).after_changing(load.began, change)
    reversals.update({key: folded[key] for key in keys})


def _add_insertions_by_provenance(table: WrittenTable, reversals: DiskDict[Reversal]) -> None:
    """For rows without a natural key, and for instances whose ledger was purged."""
    manifest_ids = table.manifests_without_ledger
    if not manifest_ids:
        return
    moment = Moment.at_launch_of(table.summaries[0])
    for page in reversals.pages():
        ours = {key: each for key, each in page.items() if table.rows.is_stamped_by(each.before or {}, manifest_ids)}
        _add_insertions(reversals, {key: each.label for key, each in ours.items()}, moment, None)
    for rows in table.rows.pages(manifest_ids):
        _add_insertions(reversals, {row.key: row.label for row in rows}, moment, None)


def _refuse_unconverted(rows: TableRows, load: Load, changes: Sequence[Amendment]) -> None:
    """The first release archived what a custom field gave, and not what its column held."""
    is_from_first_release = load.row.checkpoint.wrote_elsewhere is None
    if not is_from_first_release or not any(change.kind == Amendment.Kind.REMOVED for change in changes):
        return
    for field in storable_fields(rows.model):
        if converts_values(field) and hasattr(field, "from_db_value"):
            raise restoring.NotRestorable(f"the archive does not have {field.name} as its column held it")


def _keys_of(rows: TableRows, changes: Sequence[Amendment]) -> list[str]:
    if rows.has_natural_key:
        return list(rows.canonical([change.key for change in changes]))
    primary_keys = [{name: json.loads(change.before)[name] for name in rows.primary_key} for change in changes]
    return rows.keys.of_rows([restoring.decoded(rows.model, each) for each in primary_keys])
