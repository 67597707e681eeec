from collections.abc import Iterator, KeysView, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from django.core import checks
from django.db import DEFAULT_DB_ALIAS, connections, models, router

from batchadmin.errors import BadValue, BatchError, InvalidJobDefinition
from batchadmin.items.chunk import CheckedColumns
from batchadmin.items.columns import check_column, picked
from batchadmin.items.keys import key_texts
from batchadmin.items.model_fields import field_named, needs_a_value, storable_fields, unique_sets
from batchadmin.items.table_load import TableLoad
from batchadmin.items.values import rule_for

if TYPE_CHECKING:
    from batchadmin.engine.run import Run

SQLITE_EXACT_DIGITS = 15


class ModelWriter:
    """Inserts dicts into `model`'s table in bulk. It changes a stored row only as `update` or a correction allows.

    `key` names the unique field or fields by which a replayed record is known: by default the primary
    key, if records supply it. `provenance` names a field to fill with the manifest's id. `update` names the
    fields that a record may change.
    """

    def __init__(
        self,
        model: type[models.Model],
        *,
        key: str | Sequence[str] | None = None,
        provenance: str | None = None,
        update: Sequence[str] = (),
    ) -> None:
        self.model = model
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
    def record_key(self) -> Sequence[models.Field]:
        """What tells the records of one manifest apart."""
        return [field for field in self.key if field != self.provenance]

    @property
    def has_natural_key(self) -> bool:
        """Whether a record is known again when another manifest brings it."""
        return bool(self.key) and self.provenance not in self.key

    def __call__(self, items: Sequence[Any], run: "Run") -> None:
        verdicts, matched = run._chunk(), set[tuple[Any, ...]]()
        for positions, columns in self._checked(items, run):
            compared = list(columns)
            if self.provenance:
                compared = [name for name in compared if name != self.provenance.attname]
                columns = {**columns, self.provenance.attname: [self.stamp(run.manifest.id)] * len(positions)}
            if self.record_key and not self._are_checked(items):
                keys = key_texts([columns[field.attname] for field in self.record_key])
                verdicts.name(items, positions, keys)
            key = [field.attname for field in self.key]
            load = TableLoad(self.model, columns, key, compared, run._amending, run._read_ahead, matched)
            outcome = load.foresee(len(positions)) if run._rehearsal else load.run(len(positions), run._met_rows)
            run._met_rows = bool(outcome.present or outcome.rejected)
            for row in outcome.present:
                verdicts.present_at(verdicts.index_in(items, positions[row]))
            for row, change in outcome.amended.items():
                verdicts.amended_at(verdicts.index_in(items, positions[row]), change)
            for row, error in outcome.rejected.items():
                verdicts.reject_by_job(verdicts.index_in(items, positions[row]), error)

    def stamp(self, manifest_id: str) -> Any:
        """The provenance of that manifest's rows."""
        assert self.provenance
        try:
            return rule_for(self.provenance).from_value(manifest_id)
        except BadValue as error:
            raise BatchError(f"The manifest's id does not fit {self.provenance}: {error}.") from None

    def _are_checked(self, items: Sequence[Any]) -> bool:
        """By a reader of the same model, which has also given them their keys."""
        return isinstance(items, CheckedColumns) and items.model is self.model

    def _checked(self, items: Sequence[Any], run: "Run") -> Iterator[tuple[Sequence[int], Mapping[str, Sequence[Any]]]]:
        """Runs of items that supply the same fields, as their positions and columns. Bad ones are rejected."""
        if isinstance(items, CheckedColumns) and self._are_checked(items):
            self._fields_of(list(items.columns))
            yield range(len(items)), items.columns
            return
        for names, numbered in groupby(enumerate(items), key=lambda pair: self._names_in(pair[1])):
            rules = {name: rule_for(field) for name, field in self._fields_of(sorted(names)).items()}
            positions, run_of_items = zip(*numbered, strict=True)
            columns, errors = {}, dict[int, BadValue]()
            for name, rule in rules.items():
                values = list(map(itemgetter(name), run_of_items))
                if rule.field.is_relation:
                    values = [
                        self._reference(rule.field, each) if isinstance(each, models.Model) else each for each in values
                    ]
                columns[rule.field.attname], bad = check_column(rule, values)
                errors = {row: BadValue(f"{name}: {error}") for row, error in bad.items()} | errors
            for row, error in errors.items():
                run.reject(run_of_items[row], error)
            if good := [row for row in range(len(positions)) if row not in errors]:
                yield picked(positions, good), {name: picked(values, good) for name, values in columns.items()}

    def _reference(self, foreign_key: Any, parent: models.Model) -> Any:
        if not isinstance(parent, foreign_key.target_field.model) or parent._state.adding:
            raise BatchError(f"{foreign_key} needs a saved {foreign_key.related_model.__name__}, not {parent!r}.")
        return getattr(parent, foreign_key.target_field.attname)

    def _names_in(self, item: Any) -> KeysView[str]:
        if type(item) is not dict and not isinstance(item, Mapping):
            raise BatchError(f"ModelWriter takes dicts of field values, not a {type(item).__name__}.")
        return item.keys()

    def _fields_of(self, names: Sequence[str]) -> dict[str, models.Field]:
        fields = {name: field_named(self.model, name) for name in names}
        supplied = [*fields.values(), self.provenance]
        for field in storable_fields(self.model):
            if field not in supplied and (needs_a_value(field) or field in self.key):
                raise BatchError(f"An item has no {field.name}, which {self.model.__name__} needs; add it.")
        return fields

    def check(self, job: object) -> Iterator[checks.CheckMessage]:
        name = self.model._meta.label
        bypassed = [f"{name}.save()"] if self.model.save is not models.Model.save else []
        for field in storable_fields(self.model):
            if not type(field).pre_save.__module__.startswith("django."):
                bypassed.append(f"{field}.pre_save()")
        if bypassed:
            yield checks.Warning(
                f"ModelWriter does not call {' or '.join(bypassed)}.",
                hint="Do that work in the step's processor, or give the step a writer function.",
                obj=job,
                id="batchadmin.W002",
            )
        if self.database != DEFAULT_DB_ALIAS and (not self.key or self.update):
            yield checks.Error(
                f"{name} is not on the default database, so a crash can repeat a chunk and double its rows, "
                "or lose their old values.",
                hint="Give the writer a key and no update, or route the model to the default database.",
                obj=job,
                id="batchadmin.E002",
            )
        for field in storable_fields(self.model):
            if (
                connections[self.database].vendor == "sqlite"
                and (getattr(field, "max_digits", 0) or 0) > SQLITE_EXACT_DIGITS
            ):
                yield checks.Error(
                    f"SQLite would round {field} after {SQLITE_EXACT_DIGITS} digits.",
                    hint=f"Lower its max_digits to {SQLITE_EXACT_DIGITS}, or use PostgreSQL.",
                    obj=job,
                    id="batchadmin.E003",
                )
