"""The mistakes in a ModelWriter that show only once the settings and all apps are loaded."""

from collections.abc import Iterator, Sequence

from django.core import checks
from django.db import DEFAULT_DB_ALIAS, models, router

from batchadmin import db
from batchadmin.items.tables.model_behaviour import own_behaviour, own_deleting
from batchadmin.items.tables.target import TargetTable
from batchadmin.items.values.custom_fields import can_be_looked_up
from batchadmin.items.values.model_fields import storable_fields


class LaunchBlocker(checks.Warning):
    """It keeps one job from being launched. As an Error it would also stop the whole project's `migrate`."""


def blocks_launch(message: checks.CheckMessage) -> bool:
    return message.is_serious() or isinstance(message, LaunchBlocker)


def check_save_is_chosen(table: TargetTable, save: bool | None) -> Iterator[checks.CheckMessage]:
    if save is not None:
        return
    skipped_by_model = {table.model: own_behaviour(table.model)}
    if table.children:  # an amendment deletes child rows
        child = table.children.model
        skipped_by_model[child] = [*own_behaviour(child), *own_deleting(child)]
    for model, skipped in skipped_by_model.items():
        if skipped:
            yield LaunchBlocker(
                f"Writing {model._meta.label} in bulk would skip {', '.join(skipped)}, so the job cannot be launched.",
                hint="Give its ModelWriter save=True to validate and save each row, or save=False to write in bulk.",
                id="batchadmin.W002",
            )


def check_key(key: Sequence[models.Field]) -> Iterator[checks.CheckMessage]:
    for field in key:
        if not can_be_looked_up(field):
            yield LaunchBlocker(
                f"{field} may store one value in different ways, so a record could not be recognised by it, "
                "and the job cannot be launched.",
                hint="Give its ModelWriter another key.",
                id="batchadmin.W003",
            )


def check_database(model: type[models.Model], *, can_repeat_a_chunk: bool) -> Iterator[checks.CheckMessage]:
    alias = router.db_for_write(model)
    if alias != DEFAULT_DB_ALIAS and not can_repeat_a_chunk:
        yield checks.Error(
            f"{model._meta.label} is not on the default database, so a crash can repeat a chunk and double its rows, "
            "or lose their old values.",
            hint="Give the writer a key and no update or sync, or route the model to the default database.",
            id="batchadmin.E002",
        )
    exact_digits = db.backend(alias).EXACT_DIGITS
    if exact_digits is None:
        return
    for field in storable_fields(model):
        max_digits = getattr(field, "max_digits", None)
        if max_digits and max_digits > exact_digits:
            yield checks.Error(
                f"SQLite would round {field} after {exact_digits} digits.",
                hint=f"Lower its max_digits to {exact_digits}, or use PostgreSQL.",
                id="batchadmin.E003",
            )
