"""Takes a chunk's items to the table, in bulk or through `save()`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from django.db import models

from batchadmin import db
from batchadmin.errors import BatchError, RecordError
from batchadmin.items.keys import key_text, stored_key_texts
from batchadmin.items.protocols import Outcomes, RunView, WriterStart, WriteSession
from batchadmin.items.tables.batch import Batch
from batchadmin.items.tables.bulk_load import BulkLoad
from batchadmin.items.tables.fetch import Row
from batchadmin.items.tables.item_batches import ItemBatches, is_checked
from batchadmin.items.tables.matching import Amending, Change, Matcher
from batchadmin.items.tables.related.checking import with_checked_lists
from batchadmin.items.tables.saving_load import SavingLoad
from batchadmin.items.tables.target import TargetTable
from batchadmin.items.values.columns import DictsByColumn, picked
from batchadmin.items.values.model_fields import needs_a_value, storable_fields


class TableSession(WriteSession):
    def __init__(self, table: TargetTable, run: RunView, start: WriterStart, *, save: bool | None) -> None:
        self._table = table
        self._run = run
        self._start = start
        self._save = save
        self._last_batch_met_rows = False  # then the next will probably too
        self.given_names: set[str] = set((start.state or {}).get("fields", ()))
        self._amending = None
        if table.updated_names or start.amendable:
            self._amending = Amending(
                fields=table.updated_names,
                ancestors=[table.stamp(manifest_id) for manifest_id in start.amendable],
                was_accepted=lambda key: start.was_accepted(key_text(key)),
            )

    def write(self, items: Sequence[Any], outcomes: Outcomes) -> None:
        table = self._table
        is_shared = partial(self._run.shares_with_another_team, table.model._meta.db_table)
        matcher = Matcher(table.model, table.key, table.provenance, self._amending, is_shared)
        traits = db.table_traits(table.model)
        batches = ItemBatches(table.model, self._required_fields, outcomes.rejected, table.list_named)
        for positions, batch in batches.of(items, outcomes.absent):
            if table.record_key and not is_checked(items, table.model):
                key_columns = [batch.columns[field.attname] for field in table.record_key]
                outcomes.keyed(positions, stored_key_texts(table.record_key, key_columns))

            if table.children and table.children not in batch.lists:
                raise BatchError(f"An item has no {table.children.name}; give a list of them, which may be empty.")
            if batch.lists:
                batch = with_checked_lists(batch, save=self._save, are_checked=is_checked(items, table.model))
            self.given_names.update(batch.columns, (related.label for related, given in batch.lists.items() if given))
            if self._run.is_dry_run:
                outcomes.previewed(positions, _previews(batch))
            of_batch = _OutcomesOfBatch(outcomes, positions, table.record_key, is_dry_run=self._run.is_dry_run)
            load: SavingLoad | BulkLoad
            if self._save:
                load = SavingLoad(matcher, traits, self._with_provenance(batch), of_batch)
            else:
                load = BulkLoad(matcher, traits, self._with_provenance(batch), of_batch, self._start.read_ahead)
            if self._run.is_dry_run:
                load.preview(self._start.was_accepted)
            else:
                load.run(expects_stored_keys=self._last_batch_met_rows)
            self._last_batch_met_rows = of_batch.has_met_rows
            if load.has_given_up:
                return

    @property
    def _required_fields(self) -> list[models.Field]:
        table = self._table
        needed = list(table.key)
        if not self._save:  # `save()` may fill in any field but the key
            needed = [*filter(needs_a_value, storable_fields(table.model)), *needed]
        return [field for field in dict.fromkeys(needed) if field != table.provenance]

    def _with_provenance(self, batch: Batch) -> Batch:
        if not self._table.provenance:
            return batch
        stamps = [self._table.stamp(self._run.manifest.id)] * batch.length
        return replace(batch, columns={**batch.columns, self._table.provenance.attname: stamps})


def _previews(batch: Batch) -> Sequence[Row]:
    rows = DictsByColumn(dict(batch.columns), batch.length)
    if not batch.lists:
        return rows
    return [row | batch.lists_at(position) for position, row in enumerate(rows)]


class _OutcomesOfBatch:
    """A batch numbers its records from zero. `positions` has the place of each among the writer's items."""

    def __init__(
        self, outcomes: Outcomes, positions: Sequence[int], key: Sequence[models.Field], *, is_dry_run: bool
    ) -> None:
        self._is_dry_run = is_dry_run
        self._outcomes = outcomes
        self._positions = positions
        self._key = key
        self.has_met_rows = False

    def present(self, positions: Sequence[int]) -> None:
        self.has_met_rows = self.has_met_rows or bool(positions)
        self._outcomes.all_present(picked(self._positions, positions))

    def amended(self, position: int, change: Change) -> None:
        self._outcomes.amended(self._positions[position], change.before, change.after)

    def rejected(self, position: int, error: RecordError) -> None:
        self.has_met_rows = True
        self._outcomes.rejected(self._positions[position], error)

    def keyed(self, position: int, record: Row) -> None:
        if self._is_dry_run:
            self._outcomes.previewed([self._positions[position]], [record])
        if self._key:
            texts = stored_key_texts(self._key, [[record[field.attname]] for field in self._key])
            self._outcomes.keyed([self._positions[position]], texts)

    @property
    def has_too_many_rejects(self) -> bool:
        return self._outcomes.has_too_many_rejects
