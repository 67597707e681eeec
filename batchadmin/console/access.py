"""Who may see and do what, in the console and in admin's actions."""

from collections.abc import Callable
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

from batchadmin import conf
from batchadmin.console.expired_login import reporting_unsent_form, to_login
from batchadmin.errors import DatabaseUnavailable, NoSuchInstance, NoSuchJob, NoSuchRepository, Purged
from batchadmin.repository.actions import Actor

VIEW = ("batchadmin.view_jobinstance",)
OPERATE = (*VIEW, "batchadmin.operate_jobinstance")
READ = ("GET", "HEAD")
POST = ("POST",)

View = Callable[..., HttpResponseBase]


class ConsoleRequest(HttpRequest):
    """Tells the type checker what `console_view` adds to a request."""

    htmx: HtmxDetails


def console_view(permissions: tuple[str, ...], methods: tuple[str, ...] = READ) -> Callable[[View], View]:
    def decorate(view: View) -> View:
        protected = csrf_protect(require_http_methods(list(methods))(reporting_unsent_form(view)))

        @wraps(view)
        def guarded(request: ConsoleRequest, **kwargs: Any) -> HttpResponseBase:
            if not request.user.is_authenticated:
                _discard_body(request)
                return to_login(request)
            if not request.user.has_perms(permissions):
                if request.htmx:
                    return HttpResponseClientRefresh()
                return render(request, "batchadmin/forbidden.html", {"permissions": permissions}, status=403)
            if _content_length(request) > conf.max_upload_size():
                return render(request, "batchadmin/too_large.html", {"limit": conf.max_upload_size()}, status=413)
            try:
                return protected(request, **kwargs)
            except (NoSuchInstance, NoSuchJob, NoSuchRepository) as error:
                raise Http404(error) from None
            except (DatabaseUnavailable, Purged) as error:
                status = 410 if isinstance(error, Purged) else 503
                return render(request, "batchadmin/unavailable.html", {"error": error}, status=status)

        guarded.console_methods = methods  # type: ignore[attr-defined]

        # The token is checked above instead of by the middleware, which would first take in any upload from anyone.
        # Operations commit by themselves, and on SQLite even a reading transaction would wait for a chunk.
        # The login is checked above too. LoginRequiredMiddleware would put the login page inside a polled region.
        return transaction.non_atomic_requests(login_not_required(csrf_exempt(never_cache(_with_htmx(guarded)))))

    return decorate


def _with_htmx(view: View) -> View:
    """Sets `request.htmx`, so that the host project need not have HtmxMiddleware in its settings."""

    @wraps(view)
    def with_htmx(request: HttpRequest, **kwargs: Any) -> Any:
        middleware = HtmxMiddleware(partial(view, **kwargs))
        return middleware(request)

    return with_htmx


def _discard_body(request: HttpRequest) -> None:
    """If the server hung up on an upload, a proxy would show an error of its own instead of our answer."""
    if _content_length(request) <= conf.max_upload_size():
        while request.read(2**20):
            pass


def _content_length(request: HttpRequest) -> int:
    stated = request.headers.get("Content-Length", "")
    return int(stated[:19]) if stated.isdecimal() else 0


def actor_of(request: HttpRequest) -> Actor:
    return Actor(request.user.get_username(), "console")
