"""Sends a run's reads to the primary database, since what it reads from a lagging replica decides what it writes."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, router
from django.db.models import Model

from batchadmin.db.tables import table_exists
from batchadmin.errors import InvalidJobDefinition

# While reads go to primaries: whether a database has a model's table.
_known_tables: ContextVar[dict[tuple[str, type[Model]], bool] | None] = ContextVar("tables", default=None)


class _PrimaryRouter:
    """It comes before the project's routers, and has no opinion outside `reading_from_primaries`."""

    def db_for_read(self, model: type[Model], **hints: Any) -> str | None:
        if _known_tables.get() is None:
            return None
        if model._meta.app_label == "batchadmin":
            return DEFAULT_DB_ALIAS
        chooser, chosen = _choice_for_reading(model, hints)
        if chosen is None:
            return None
        written = _written_elsewhere(model, chosen, hints)
        if written and not _names_for_writing(chooser, model, hints):
            origin = hints.get("instance")
            if origin is not None and origin._state.db in (written, chosen):
                return str(origin._state.db)  # a related row of one that was read with using()
            name = type(chooser).__name__
            raise InvalidJobDefinition(
                f"{name} reads {model._meta.label} from the database {chosen!r}, but {written!r} has its table too, "
                f"so {chosen!r} may be a replica that lacks rows. Have {name}.db_for_write return {written!r} if it "
                f"is a replica and {chosen!r} if it is not, or name the database with using()."
            )
        return written or chosen


@contextmanager
def reading_from_primaries() -> Iterator[None]:
    """For this thread. A queryset that names its database with `using()` asks no router, and so stays there."""
    if _known_tables.get() is not None:
        yield
        return
    routers: Any = router
    if routers.routers and not isinstance(routers.routers[0], _PrimaryRouter):
        routers.routers = [_PrimaryRouter(), *_project_routers()]
    token = _known_tables.set({})
    try:
        yield
    finally:
        _known_tables.reset(token)


def primary_of(model: type[Model], alias: str) -> str:
    """The database in which the model is written, if a router shows `alias` to be a replica. Otherwise `alias`."""
    chooser, _ = _choice_for_reading(model, {})
    written = _written_elsewhere(model, alias, {})
    if written and _names_for_writing(chooser, model, {}):
        return written
    return alias


def _project_routers() -> list[Any]:
    return [each for each in router.routers if not isinstance(each, _PrimaryRouter)]


def _choice_for_reading(model: type[Model], hints: dict[str, Any]) -> tuple[Any, str | None]:
    """The first of the project's routers to have an opinion, and that opinion."""
    for each in _project_routers():
        if hasattr(each, "db_for_read"):
            alias = each.db_for_read(model, **hints)
            if alias:
                return each, alias
    return None, None


def _written_elsewhere(model: type[Model], alias: str, hints: dict[str, Any]) -> str | None:
    """The database in which Django would write the model, if that is not `alias` and has the table."""
    try:
        written = router.db_for_write(model, **hints)
    except Exception:  # a router's way to say that the model is read-only
        return None
    if written != alias and written in connections and _has_table(written, model):
        return written
    return None


def _names_for_writing(chooser: Any, model: type[Model], hints: dict[str, Any]) -> bool:
    """A router that only names a database for reading may mean a replica, or a separate database that is read-only.

    Django's default and a later router's catch-all say nothing about which.
    """
    return hasattr(chooser, "db_for_write") and bool(chooser.db_for_write(model, **hints))


def _has_table(alias: str, model: type[Model]) -> bool:
    known = _known_tables.get()
    if known is None:
        known = {}
    if (alias, model) not in known:
        known[alias, model] = table_exists(alias, model._meta.db_table)
    return known[alias, model]
