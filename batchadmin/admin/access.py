"""Which rows of the admin's tables a user may see."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.db.models import Model, Q
from django.http import HttpRequest
from django.template.response import SimpleTemplateResponse

from batchadmin import teams
from batchadmin.definition.registry import all_jobs
from batchadmin.repository import permitted, visible
from batchadmin.repository.models import Action, Alert, SavedLayout, SyncMark
from batchadmin.repository.team_changes import serving
from batchadmin.storages import local_copies
from batchadmin.teams import Right


def acting_for_user(view: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(view)
    def acting(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        with serving(request.user), local_copies.reusing():
            response = view(request, *args, **kwargs)
            if isinstance(response, SimpleTemplateResponse):  # its columns make queries of their own
                response.render()
            return response

    return acting


def may_anywhere(request: HttpRequest, right: Right) -> bool:
    """Sets the acting user itself, because Django also checks permissions outside our views, as on the admin index."""
    with teams.acting_for(request.user):
        return visible.may_anywhere(right)


def visible_rows(model: type[Model], instance_path: str | None) -> Q:
    """A table whose rows lead to no team is open only to those who see every team."""
    if permitted.own_teams() is None:
        return Q()
    if model in (Action, Alert, SavedLayout):
        return visible.condition(model)
    if model is SyncMark:
        return Q(table__in=_tables_synced_by_own_jobs_alone())
    if instance_path is None:
        return Q(pk__in=[])
    return visible.by_instance(instance_path)


def _tables_synced_by_own_jobs_alone() -> set[str]:
    """The tables that only the user's own jobs sync. A mark names no instance, so its table decides who sees it."""
    own: set[str] = set()
    others: set[str] = set()
    for job in all_jobs():
        writers = [step.chunk_writer for member in job.family for step in member.chunk_steps]
        tables = {writer.table_rows.table for writer in writers if writer.sync and writer.table_rows}
        if teams.may(Right.VIEW, job.team):
            own |= tables
        else:
            others |= tables
    return own - others
