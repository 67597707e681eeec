"""Who may open which address of the console."""

from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.db import transaction
from django.http import Http404, HttpRequest
from django.http.response import HttpResponseBase
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt, csrf_protect
from django.views.decorators.http import require_http_methods
from django_htmx.http import HttpResponseClientRefresh
from django_htmx.middleware import HtmxDetails, HtmxMiddleware

from batchadmin import conf, teams
from batchadmin.console.expired_login import reporting_unsent_form, to_login
from batchadmin.definition.undo import UNDO_JOB
from batchadmin.errors import (
    DatabaseUnavailable,
    NoSuchInstance,
    NoSuchJob,
    NoSuchRepository,
    NotPermitted,
    Purged,
    StorageUnavailable,
)
from batchadmin.repository import permitted, visible
from batchadmin.repository.actions import Actor
from batchadmin.repository.team_changes import serving
from batchadmin.spring.repositories import get_repository
from batchadmin.storages import local_copies
from batchadmin.teams import NO_TEAM, Right

VIEW = Right.VIEW
OPERATE = Right.OPERATE
READ = ("GET", "HEAD")
POST = ("POST",)

View = Callable[..., HttpResponseBase]


class ConsoleRequest(HttpRequest):
    """Tells the type checker what `console_view` adds to a request."""

    htmx: HtmxDetails
    team: str | None  # of the instance, job or repository in the address, if it names one


def console_view(
    right: Right, methods: tuple[str, ...] = READ, *, or_else: Right | None = None
) -> Callable[[View], View]:
    """The user needs the right for the team of what the address names, or for any team if it names nothing."""
    rights = [right, or_else] if or_else else [right]

    def decorate(view: View) -> View:
        protected = csrf_protect(require_http_methods(list(methods))(reporting_unsent_form(view)))

        def if_permitted(request: ConsoleRequest, **kwargs: Any) -> HttpResponseBase:
            if not visible.may_anywhere(VIEW):
                return _forbidden(request, right, NO_TEAM)
            request.team = _team_in_address(kwargs)
            if not any(may_here(request, each) for each in rights):
                return _forbidden(request, right, request.team or NO_TEAM)
            if content_length(request) > conf.max_upload_size():
                return render(request, "batchadmin/too_large.html", {"limit": conf.max_upload_size()}, status=413)
            return protected(request, **kwargs)

        @wraps(view)
        def guarded(request: ConsoleRequest, **kwargs: Any) -> HttpResponseBase:
            if not request.user.is_authenticated:
                discard_body(request)
                return to_login(request)
            try:
                with serving(request.user), local_copies.reusing():
                    return if_permitted(request, **kwargs)
            except (NoSuchInstance, NoSuchJob, NoSuchRepository) as error:
                raise Http404(error) from None
            except NotPermitted as error:
                return render(request, "batchadmin/forbidden.html", {"error": error}, status=403)
            except (DatabaseUnavailable, StorageUnavailable, Purged) as error:
                status = 410 if isinstance(error, Purged) else 503
                return render(request, "batchadmin/unavailable.html", {"error": error}, status=status)

        guarded.console_methods = methods  # type: ignore[attr-defined]

        # The token is checked above instead of by the middleware, which would first take in any upload from anyone.
        # Operations commit by themselves, and on SQLite even a reading transaction would wait for a chunk.
        # The login is checked above too. LoginRequiredMiddleware would put the login page inside a polled region.
        return transaction.non_atomic_requests(login_not_required(csrf_exempt(never_cache(_with_htmx(guarded)))))

    return decorate


def _team_in_address(arguments: Mapping[str, Any]) -> str | None:
    """What the user may not see is refused exactly as if it did not exist."""
    if "repository" in arguments:  # the other arguments name things inside it
        return get_repository(arguments["repository"]).team
    if "instance_id" in arguments:
        return permitted.team_of(permitted.instance(arguments["instance_id"]))
    if "name" in arguments:
        job = permitted.job(arguments["name"])
        return None if job is UNDO_JOB else job.team
    return None


def may_here(request: ConsoleRequest, right: Right) -> bool:
    return visible.may_anywhere(right) if request.team is None else teams.may(right, request.team)


def _forbidden(request: ConsoleRequest, right: Right, team: str) -> HttpResponseBase:
    if request.htmx:
        return HttpResponseClientRefresh()
    return render(request, "batchadmin/forbidden.html", {"permissions": teams.permissions_for(right, team)}, status=403)


def _with_htmx(view: View) -> View:
    """Sets `request.htmx`, so that the host project need not have HtmxMiddleware in its settings."""

    @wraps(view)
    def with_htmx(request: HttpRequest, **kwargs: Any) -> Any:
        middleware = HtmxMiddleware(partial(view, **kwargs))
        return middleware(request)

    return with_htmx


def discard_body(request: HttpRequest) -> None:
    """If the server hung up on an upload, a proxy would show an error of its own instead of our answer."""
    if content_length(request) <= conf.max_upload_size():
        while request.read(2**20):
            pass


def content_length(request: HttpRequest) -> int:
    stated = request.headers.get("Content-Length", "")
    return int(stated[:19]) if stated.isdecimal() else 0


def actor_of(request: HttpRequest) -> Actor:
    return Actor(request.user.get_username(), "console")
