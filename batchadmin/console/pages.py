from collections.abc import Callable, Sequence
from typing import Any

from django.http import HttpResponse
from django.shortcuts import render

from batchadmin import conf, teams
from batchadmin.console.access import OPERATE, VIEW, ConsoleRequest, may_here
from batchadmin.repository.models import Action
from batchadmin.text import as_id

PAGE_SIZE = 25


def page(request: ConsoleRequest, template: str, section: str, **context: Any) -> HttpResponse:
    """Renders a console page. An htmx request gets the same template, without the frame around it."""
    frame = "batchadmin/fragment.html" if request.htmx else "batchadmin/base.html"
    repository = request.resolver_match.kwargs.get("repository") if request.resolver_match else None
    shared = {
        "frame": frame,
        "section": section,
        "can_operate": may_here(request, OPERATE) and not repository,
        "repository": repository,
        "repositories": [name for name, team in conf.spring_teams().items() if teams.may(VIEW, team)],
    }
    return render(request, f"batchadmin/{template}.html", shared | context)


def id_in_address(request: ConsoleRequest, name: str) -> int | None:
    return as_id(request.GET.get(name, ""))


def paged(found: Sequence[Any], id_of: Callable[[Any], int]) -> dict[str, Any]:
    """Returns a page's rows and the next page's cursor. Fetch one row more than a page, to show if there is a next."""
    older = id_of(found[PAGE_SIZE - 1]) if len(found) > PAGE_SIZE else None
    return {"rows": found[:PAGE_SIZE], "older": older}


def timeline(attempts: Sequence[Any], actions: Sequence[Action]) -> list[tuple[Any, Action | None]]:
    """Newest first. An attempt stands where it ended, which is after the action that began it."""
    ends = [(each.ended_at.timestamp() if each.ended_at else float("inf"), each, None) for each in attempts]
    taken = [(each.at.timestamp(), None, each) for each in actions]
    return [(attempt, action) for _, attempt, action in sorted([*ends, *taken], key=lambda each: -each[0])]
