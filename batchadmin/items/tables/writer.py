from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from django.core import checks
from django.db import models

from batchadmin.errors import InvalidJobDefinition
from batchadmin.items.protocols import Fact, Outcomes, RunView, Writer, WriterStart, WriteSession
from batchadmin.items.stored_rows import ManifestRows
from batchadmin.items.sync import Sync
from batchadmin.items.tables import writer_checks
from batchadmin.items.tables.facts import columns_fact, table_fact
from batchadmin.items.tables.marking import Marking
from batchadmin.items.tables.related.lists import is_list_label
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.items.tables.table_session import TableSession
from batchadmin.items.tables.target import TargetTable


class ModelWriter(Writer):
    """Inserts dicts into `model`'s table. It changes a stored row only as `update` or a correction allows.

    `key` names the unique field or fields by which a replayed record is known: by default the primary
    key, if records supply it. `provenance` names a field to fill with the manifest's id. `update` names the
    fields that a record may change. `save=True` calls `full_clean()` and `save()` for each row, and `save=False`
    writes in bulk. A model that has behaviour of its own needs one or the other. `sync` says what happens to
    the rows that an input lacks. `children` is the accessor of a reverse foreign key, under which each item lists
    its child rows. An item may also list the primary keys for a many-to-many field.
    """

    matches_stored_rows = True

    def __init__(
        self,
        model: type[models.Model],
        *,
        key: str | Sequence[str] | None = None,
        provenance: str | None = None,
        update: Sequence[str] = (),
        save: bool | None = None,
        sync: Sync | None = None,
        children: str | None = None,
    ) -> None:
        if not isinstance(save, bool | None):
            raise InvalidJobDefinition(f"Give ModelWriter save=True or save=False, not {save!r}.")
        self.model = model
        self.save = save
        self.table = TargetTable.of(model, key, provenance, update, children)
        self.children = children
        self.sync = sync
        if sync is not None:
            _check_sync(self.table, sync)
        self._is_overridden = type(self).__call__ is not ModelWriter.__call__
        self.runs_own_code = self._is_overridden or bool(save)
        self.may_write_for_rejects = self._is_overridden

    @property
    def database(self) -> str:
        return self.table.database

    @property
    def replay_safe(self) -> bool:
        return bool(self.table.key or self.table.provenance)

    @property
    def manifest_rows(self) -> ManifestRows | None:
        return self.table_rows if self.table.provenance else None

    @property
    def table_rows(self) -> TableRows | None:
        if self.table.provenance or self.table.has_natural_key:
            return self.target_rows
        return None

    @property
    def target_rows(self) -> TableRows:
        return TableRows(self.table, self.save)

    @property
    def has_natural_key(self) -> bool:
        return self.table.has_natural_key

    @property
    def can_preview(self) -> bool:
        return True

    @property
    def updates_rows(self) -> bool:
        return bool(self.table.updated_names)

    def open(self, run: RunView, start: WriterStart) -> WriteSession:
        return _StepSession(self, run, TableSession(self.table, run, start, save=self.save))

    def __call__(self, items: Sequence[Any], run: RunView) -> None:
        """A subclass may override this, and the job's own writer function may call it."""
        outcomes = run.outcomes_for(items)
        session = outcomes.session
        if isinstance(session, _StepSession) and session.writer is self:
            session.table_session.write(items, outcomes)
            return
        self._check_use_by_other_code(run)
        for model in self.models_written():
            outcomes.wrote_to(model)
        TableSession(self.table, run, WriterStart(), save=self.save).write(items, outcomes)

    def _check_use_by_other_code(self, run: RunView) -> None:
        """A launch cannot see a writer that a function calls, so its rules are applied here."""
        for message in self.check(None):
            if writer_checks.blocks_launch(message):
                raise InvalidJobDefinition(f"{message.msg} {message.hint}")
        if self.updates_rows or self.sync or (run.may_amend and self.table.provenance):
            raise InvalidJobDefinition(
                f"Step {run.step} calls a ModelWriter from its own code, where it cannot update, amend or sync rows; "
                "make it the step's writer, move the other work to a processor, and restart."
            )

    def definition(self, run: RunView) -> Mapping[str, Fact]:
        table = self.table
        facts = {
            "table": table_fact(self.model, self.database),
            "provenance": columns_fact(self.model, [table.provenance] if table.provenance else []),
            "child table": table_fact(table.children.model, self.database) if table.children else Fact(""),
        }
        if table.children:
            facts["child foreign key"] = columns_fact(table.children.model, [table.children.foreign_key])
        # These compare each record's key with the keys that came before.
        compares_keys = self.updates_rows or self.sync or run.is_correction
        if compares_keys or not table.key:  # a later correction must know if there was none
            facts["key"] = columns_fact(self.model, table.key)
        return facts

    def check(self, job: object) -> Iterator[checks.CheckMessage]:
        can_repeat_a_chunk = bool(self.table.key) and not self.updates_rows and not self.sync
        messages = list(writer_checks.check_save_is_chosen(self.table, self.save))
        messages += writer_checks.check_key(self.table.key)
        for model in self.models_written():
            messages += writer_checks.check_database(model, can_repeat_a_chunk=can_repeat_a_chunk)
        for message in messages:
            message.obj = job
            yield message

    def why_not_partitioned(self) -> str | None:
        if self.table.may_need_earlier_records:
            return f"{self.model.__name__} refers to itself, so the order of its records matters"
        return None

    def models_written(self) -> list[type[models.Model]]:
        return [self.model, self.table.children.model] if self.table.children else [self.model]

    def models_written_for(self, items: Sequence[Any]) -> list[type[models.Model]]:
        names = [field.name for field in self.model._meta.many_to_many]
        given = [name for name in names if any(isinstance(item, Mapping) and name in item for item in items)]
        links = (self.table.list_named(name) for name in given)
        return [*self.models_written(), *(related.model for related in links if related)]


def _check_sync(table: TargetTable, sync: Sync) -> None:
    if not isinstance(sync, Sync):
        raise InvalidJobDefinition("Write sync=Sync(queryset, mark={...}), or sync=Sync(queryset, delete=True).")
    if not table.has_natural_key:
        raise InvalidJobDefinition(
            f"To sync {table.model.__name__}, give its ModelWriter a key that does not include the provenance field."
        )
    if isinstance(sync.queryset, models.QuerySet):
        table.require_own_rows(sync.queryset)
    Marking(table, sync.mark)  # which refuses a mark that does not fit


class _StepSession(WriteSession):
    """It goes through the writer's `__call__`, which a subclass may have overridden."""

    def __init__(self, writer: ModelWriter, run: RunView, table_session: TableSession) -> None:
        self.writer = writer
        self._run = run
        self.table_session = table_session
        self._saved_names: list[str] = []

    def write(self, items: Sequence[Any], outcomes: Outcomes) -> None:
        if self.writer.may_write_for_rejects:  # the subclass gets a list of its own
            items = list(items)
        self.writer(items, self._run)

    def save(self, held: Sequence[Any], *, is_last: bool) -> dict[str, list[str]] | None:
        """A correction matches rows without a natural key by the fields that their records gave.

        It and an undo also need to know which lists belong to the rows.
        """
        table = self.writer.table
        names = sorted(self.table_session.given_names)
        is_matched_by_content = table.provenance is not None and not table.has_natural_key
        if names == self._saved_names or not (is_matched_by_content or any(map(is_list_label, names))):
            return None
        self._saved_names = names
        return {"fields": names}

    def rolled_back(self) -> None:
        self._saved_names = []
