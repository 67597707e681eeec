"""What a run left behind, in a form that two runs can be compared in."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from django.apps import apps
from django.db import connections, models, router

from batchadmin.definition.job import Job
from batchadmin.items.values.model_fields import field_named, is_expression, is_stamped
from batchadmin.manifests.pinned_file import open_source
from batchadmin.reconciliation.balance import balance_of
from batchadmin.repository.results import Result
from batchadmin.storages.stores import state_of

Outcome = dict[str, Counter[str]]
MAY_VARY = " (has a default)"


def outcome_of(job: Job, result: Result, files: Iterable[str], ignored: Collection[str]) -> Outcome:
    """Each field with a callable default has an entry of its own, whose name ends with MAY_VARY."""
    assert result.instance
    counts = (
        f"{each.job} {step.name}: {step.running_totals} {step.gaps}"
        for each in balance_of(result.instance).with_descendants()
        for step in each.steps
    )
    outcome = {"exit code": Counter([str(result.exit_code).replace("NOOP", "COMPLETED")]), "counts": Counter(counts)}
    for path in filter(state_of, files):
        with open_source(path) as file:
            lines = file.read().splitlines()
        outcome[path] = Counter(f"line {at}: {line!r}" for at, line in enumerate(lines, 1))
    marks = set(_computed_marks(job))
    for model in _models(ignored):
        label = model._meta.label
        rows = _rows(model, ignored, marks)
        outcome[label] = Counter(map(repr, rows.values()))
        for field in model._meta.concrete_fields:
            if _has_callable_default(field) and f"{label}.{field.name}" not in ignored:
                values = model._base_manager.using(router.db_for_write(model)).values_list("pk", field.attname)
                outcome[f"{label}.{field.name}{MAY_VARY}"] = Counter(f"{value!r} in {rows[pk]}" for pk, value in values)
    return outcome


def _models(ignored: Collection[str]) -> Iterator[type[models.Model]]:
    tables = {each.alias: each.introspection.table_names() for each in connections.all() if each.in_atomic_block}
    for model in apps.get_models(include_auto_created=True):
        meta = model._meta
        is_left_out = meta.app_label == "batchadmin" or meta.proxy or meta.label in ignored
        if not is_left_out and meta.db_table in tables.get(router.db_for_write(model), ()):
            yield model


def _computed_marks(job: Job) -> Iterator[models.Field]:
    """The fields that a sync marks with what a function gives, such as the time."""
    for member in job.family:
        for step in member.chunk_steps:
            sync = step.chunk_writer.sync
            table = step.chunk_writer.table_rows
            if sync and table:
                yield from (field_named(table.model, name) for name, value in sync.mark.items() if callable(value))


def _is_computed(db_default: Any) -> bool:
    return is_expression(db_default) and not isinstance(db_default, models.Value)


def _has_callable_default(field: Any) -> bool:
    return bool(field.has_default() and callable(field.default))


def _varies(field: Any) -> bool:
    """A rollback uses up automatic ids, and clocks move on."""
    is_automatic = isinstance(field, models.AutoField) or _is_computed(field.db_default)
    return is_automatic or is_stamped(field) or _has_callable_default(field)


def _rows(
    model: type[models.Model], ignored: Collection[str], marks: Collection[models.Field], follow: bool = True
) -> dict[Any, dict[str, Any]]:
    """By primary key. A reference to an id that varies is replaced by the row that it refers to."""
    fields = [each for each in model._meta.concrete_fields if f"{model._meta.label}.{each.name}" not in ignored]
    referring = [each for each in fields if isinstance(each, models.ForeignKey) and _varies(each.target_field)]
    parents = {each: _rows(each.target_field.model, ignored, marks, follow=False) for each in referring if follow}
    plain = [each for each in fields if each not in referring and not _varies(each)]
    return {
        row.pk: {each.attname: _value(row, each, marks) for each in plain}
        | {each.name: found.get(getattr(row, each.attname)) for each, found in parents.items()}
        for row in model._base_manager.using(router.db_for_write(model))
    }


def _value(row: models.Model, field: models.Field, marks: Collection[models.Field]) -> Any:
    """A computed mark differs in each run, so only its presence can be compared."""
    value = getattr(row, field.attname)
    if field in marks and value not in (None, ""):
        return "marked"
    return value
