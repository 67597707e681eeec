"""Sends a run's reads to the primary database, since what it reads from a lagging replica decides what it writes."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from django.db import connections, router
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import Model

# While reads go to primaries: for a model, its database for reading and that for writing, whether they hold one table.
_known_replicas: ContextVar[dict[tuple[type[Model], str, str], bool] | None] = ContextVar("replicas", default=None)


class _PrimaryRouter:
    """It comes before the project's routers, and has no opinion outside `reading_from_primaries`."""

    def db_for_read(self, model: type[Model], **hints: Any) -> str | None:
        if _known_replicas.get() is None:
            return None
        _, chosen = _choice_for_reading(model, hints)
        return primary_of(model, chosen, **hints) if chosen else None


@contextmanager
def reading_from_primaries() -> Iterator[None]:
    """For this thread. A queryset that names its database with `using()` asks no router, and so stays there."""
    if _known_replicas.get() is not None:
        yield
        return
    routers: Any = router
    if routers.routers and not isinstance(routers.routers[0], _PrimaryRouter):
        routers.routers = [_PrimaryRouter(), *_project_routers()]
    token = _known_replicas.set({})
    try:
        yield
    finally:
        _known_replicas.reset(token)


def primary_of(model: type[Model], alias: str, **hints: Any) -> str:
    """The database in which the model is written, if `alias` is a replica of that. Otherwise `alias` itself."""
    try:
        written = router.db_for_write(model, **hints)
    except Exception:  # a router's way to say that the model is read-only
        return alias
    if written == alias or written not in connections:
        return alias
    known = _known_replicas.get()
    if known is None:
        known = {}
    if (model, alias, written) not in known:
        known[model, alias, written] = _is_paired_by_router(model, written, hints) or _is_copy(alias, written)
    return written if known[model, alias, written] else alias


def _project_routers() -> list[Any]:
    return [each for each in router.routers if not isinstance(each, _PrimaryRouter)]


def _choice_for_reading(model: type[Model], hints: dict[str, Any]) -> tuple[Any, str | None]:
    """The first of the project's routers to have an opinion, and that opinion."""
    for each in _project_routers():
        if hasattr(each, "db_for_read") and (alias := each.db_for_read(model, **hints)):
            return each, alias
    return None, None


def _is_paired_by_router(model: type[Model], written: str, hints: dict[str, Any]) -> bool:
    """Whether one router names both databases, and the one for writing has the table.

    A router that only names a database for reading may mean a replica, or a separate database that is read-only.
    """
    chooser, _ = _choice_for_reading(model, hints)
    if not hasattr(chooser, "db_for_write") or chooser.db_for_write(model, **hints) != written:
        return False
    return model._meta.db_table in connections[written].introspection.table_names(include_views=True)


def _is_copy(alias: str, original: str) -> bool:
    """Databases that were migrated separately did not apply their first migration in the same microsecond."""
    first = _first_migration(alias)
    return first is not None and first == _first_migration(original)


def _first_migration(alias: str) -> tuple[Any, ...] | None:
    recorder = MigrationRecorder(connections[alias])
    if not recorder.has_table():
        return None
    return recorder.migration_qs.order_by("pk").values_list("app", "name", "applied").first()
