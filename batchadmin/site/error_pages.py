"""The standalone site's error pages. Only its own URLs and settings name them, so a host project keeps its own."""

import sys
from typing import Any

from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme

from batchadmin.console.access import READ


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    return _page("bad_request", 400)


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    return _page("not_permitted", 403)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return _page("not_found", 404)


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    """A login changes the token, so the usual cause is a tab that was opened before one."""
    if request.path == reverse("login"):  # the page that was wanted asks for a login again, if it still needs one
        again = _on_this_site(request, request.GET.get("next", ""))
    else:
        again = _page_to_return_to(request)
    return _page("stale_form", 403, again=again)


def server_error(request: HttpRequest) -> HttpResponse:
    """Django calls it while it handles the exception."""
    context = {"again": _page_to_return_to(request), "was_a_form": request.method not in READ}
    if isinstance(sys.exception(), OperationalError | InterfaceError):
        return _page("database_down", 503, **context)
    return _page("server_error", 500, **context)


def _page_to_return_to(request: HttpRequest) -> str:
    """An action's own address may take only POST, so it returns to the page that had the form."""
    if request.method in READ:
        return _on_this_site(request, request.get_full_path())
    return _on_this_site(request, request.headers.get("Referer", ""))


def _on_this_site(request: HttpRequest, url: str) -> str:
    if url_has_allowed_host_and_scheme(url, {request.headers.get("Host", "")}):
        return url
    return reverse("batchadmin:home")


def _page(name: str, status: int, **context: Any) -> HttpResponse:
    """It is made without the request, since the user and the messages would need the database."""
    return HttpResponse(render_to_string(f"batchadmin/errors/{name}.html", context), status=status)
