from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any

from django.core import checks
from django.db import models, router

from batchadmin.errors import BadValue, BatchError, InvalidJobDefinition, RecordError
from batchadmin.items.keys import stored_key_texts
from batchadmin.items.tables import writer_checks
from batchadmin.items.tables.batch import Batch
from batchadmin.items.tables.bulk_load import BulkLoad
from batchadmin.items.tables.fetch import Row
from batchadmin.items.tables.item_batches import ItemBatches, is_checked
from batchadmin.items.tables.matching import Change, Matcher
from batchadmin.items.tables.saving_load import SavingLoad
from batchadmin.items.tables.traits import TableTraits
from batchadmin.items.values.field_rules import rule_for
from batchadmin.items.values.model_fields import field_named, needs_a_value, storable_fields, unique_sets

if TYPE_CHECKING:
    from batchadmin.engine.steps.run import Run

# Keys of a checkpoint's definition.
WRITER_TABLE = "writer_table"
WRITER_PROVENANCE = "writer_provenance"


class ModelWriter:
    """Inserts dicts into `model`'s table. It changes a stored row only as `update` or a correction allows.

    `key` names the unique field or fields by which a replayed record is known: by default the primary
    key, if records supply it. `provenance` names a field to fill with the manifest's id. `update` names the
    fields that a record may change. `save=True` calls `full_clean()` and `save()` for each row, and `save=False`
    writes in bulk. A model that has behaviour of its own needs one or the other.
    """

    def __init__(
        self,
        model: type[models.Model],
        *,
        key: str | Sequence[str] | None = None,
        provenance: str | None = None,
        update: Sequence[str] = (),
        save: bool | None = None,
    ) -> None:
        if not isinstance(save, bool | None):
            raise InvalidJobDefinition(f"Give ModelWriter save=True or save=False, not {save!r}.")
        self.model, self.save = model, save
        if any(field.model is not model._meta.concrete_model for field in storable_fields(model)):
            raise InvalidJobDefinition(f"{model.__name__} spans several tables; give its step a writer function.")
        self.provenance = field_named(model, provenance) if provenance else None
        self.key: Sequence[models.Field]
        if key is None:
            self.key = model._meta.pk_fields if all(map(needs_a_value, model._meta.pk_fields)) else []
        else:
            self.key = [field_named(model, name) for name in ([key] if isinstance(key, str) else key)]
            if set(self.key) not in unique_sets(model):
                raise InvalidJobDefinition(
                    f"Nothing keeps {key!r} unique in {model.__name__}, so it cannot be a writer's key; "
                    "add unique=True or a UniqueConstraint on exactly those fields."
                )
        self.update = [field_named(model, name) for name in ([update] if isinstance(update, str) else update)]
        if self.update and (not self.has_natural_key or set(self.update) & {*self.key, self.provenance}):
            raise InvalidJobDefinition(
                f"To update {model.__name__}, give a key without the provenance, and update only other fields."
            )

    @property
    def database(self) -> str:
        return router.db_for_write(self.model)

    @property
    def table_definition(self) -> dict[str, str]:
        """Where a manifest's rows are found."""
        provenance = str(self.provenance.column) if self.provenance else ""
        return {WRITER_TABLE: self.model._meta.db_table, WRITER_PROVENANCE: provenance}

    @property
    def record_key(self) -> Sequence[models.Field]:
        """What tells the records of one manifest apart."""
        return [field for field in self.key if field != self.provenance]

    @property
    def has_natural_key(self) -> bool:
        """Whether a record is known again when another manifest brings it."""
        return bool(self.key) and self.provenance not in self.key

    @property
    def is_subclassed(self) -> bool:
        """Whether the job's own code runs around the write."""
        return type(self).__call__ is not ModelWriter.__call__

    def __call__(self, items: Sequence[Any], run: "Run") -> None:
        if getattr(run.job.step_named(run.step), "writer", None) is not self:
            self._check_use_by_other_code(run)
            run._written_models.add(self.model)
        verdicts = run._chunk()
        matcher = Matcher(self.model, self.key, self.provenance, run._amending_by(self))
        table = TableTraits.of(self.model)

        def reject(position: int, error: BadValue) -> None:
            verdicts.reject_by_job(verdicts.index_in(items, position), error)

        batches = ItemBatches(self.model, self._required_fields, reject)
        for positions, batch in batches.of(items, verdicts.absent_in(items)):
            outcomes = _BatchOutcomes(self, run, items, positions)
            if self.record_key and not is_checked(items, self.model):
                key_columns = [batch.columns[field.attname] for field in self.record_key]
                verdicts.name(items, positions, stored_key_texts(self.record_key, key_columns))
            batch = self._with_provenance(batch, run)
            load: SavingLoad | BulkLoad
            if self.save:
                load = SavingLoad(matcher, table, batch, outcomes)
            else:
                load = BulkLoad(matcher, table, batch, outcomes, run._read_ahead)
            if run._rehearsal:
                load.preview()
            else:
                load.run(expects_stored_keys=run._met_rows)
            run._met_rows = outcomes.has_met_rows
            if load.has_given_up:
                return

    def _check_use_by_other_code(self, run: "Run") -> None:
        """A launch cannot see a writer that a function calls, so its rules are applied here."""
        for message in filter(writer_checks.blocks_launch, self.check(run.job)):
            raise InvalidJobDefinition(f"{message.msg} {message.hint}")
        if self.update or (run._amend and self.provenance):
            raise InvalidJobDefinition(
                f"Step {run.step} calls a ModelWriter from its own code, where it cannot update or amend rows; "
                "make it the step's writer, move the other work to a processor, and restart."
            )

    @property
    def _required_fields(self) -> list[models.Field]:
        """`save()` may fill in any field but the key."""
        needed = [] if self.save else filter(needs_a_value, storable_fields(self.model))
        return [field for field in dict.fromkeys([*needed, *self.key]) if field != self.provenance]

    def _with_provenance(self, batch: Batch, run: "Run") -> Batch:
        if not self.provenance:
            return batch
        stamps = [self.stamp(run.manifest.id)] * batch.length
        return replace(batch, columns={**batch.columns, self.provenance.attname: stamps})

    def stamp(self, manifest_id: str) -> Any:
        """The provenance of that manifest's rows."""
        assert self.provenance
        try:
            return rule_for(self.provenance).from_value(manifest_id)
        except BadValue as error:
            raise BatchError(f"The manifest's id does not fit {self.provenance}: {error}.") from None

    def check(self, job: object) -> Iterator[checks.CheckMessage]:
        for message in chain(
            writer_checks.check_save_is_chosen(self.model, self.save),
            writer_checks.check_key(self.key),
            writer_checks.check_database(self.model, can_repeat_a_chunk=bool(self.key) and not self.update),
        ):
            message.obj = job
            yield message


class _BatchOutcomes:
    """Passes what became of a batch's records on to their chunk. `positions` has the place of each in `items`."""

    def __init__(self, writer: ModelWriter, run: "Run", items: Sequence[Any], positions: Sequence[int]) -> None:
        self._key, self._verdicts = writer.record_key, run._chunk()
        self._items, self._positions = items, positions
        self.has_met_rows = False

    def _index(self, position: int) -> int:
        return self._verdicts.index_in(self._items, self._positions[position])

    def present(self, position: int) -> None:
        self.has_met_rows = True
        self._verdicts.present_at(self._index(position))

    def amended(self, position: int, change: Change) -> None:
        self._verdicts.amended_at(self._index(position), change)

    def rejected(self, position: int, error: RecordError) -> None:
        self.has_met_rows = True
        self._verdicts.reject_by_job(self._index(position), error)

    def keyed(self, position: int, record: Row) -> None:
        if self._key:
            texts = stored_key_texts(self._key, [[record[field.attname]] for field in self._key])
            self._verdicts.name(self._items, [self._positions[position]], texts)

    @property
    def has_too_many_rejects(self) -> bool:
        return self._verdicts.has_too_many_rejects
