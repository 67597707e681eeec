"""Questions about the project's tables, each asked of the database in which the model is written."""

from django.db import connections, router
from django.db.models import Model

from batchadmin.db.backends import backend
from batchadmin.db.protocol import ForeignKeyColumns, TableTraits


def table_exists(alias: str, name: str) -> bool:
    """`name` is a model's db_table, which may be quoted, or have a schema."""
    return backend(alias).table_exists(connections[alias], name)


def sql_table_name(alias: str, name: str) -> str | None:
    """The database's one spelling of a db_table, quoted for SQL. None if there is no such table, or only a view."""
    return backend(alias).sql_table_name(connections[alias], name)


def foreign_keys_to(model: type[Model]) -> list[ForeignKeyColumns]:
    alias = router.db_for_write(model)
    return backend(alias).foreign_keys_to(connections[alias], model._meta.db_table)


def table_traits(model: type[Model]) -> TableTraits:
    alias = router.db_for_write(model)
    return backend(alias).table_traits(connections[alias], model._meta.db_table)


def move_sequence_past(model: type[Model], highest_id: int) -> None:
    """Keeps the ids that the database hands out later from meeting the ids that records supply.

    Call it before the rows are committed. The sequence never moves backwards.
    """
    alias = router.db_for_write(model)
    backend(alias).move_sequence_past(connections[alias], model, highest_id)
