"""Sends a request to the login, and says afterwards if that cost it a form. console.js puts the form's text back."""

from collections.abc import Callable
from functools import wraps
from typing import Any
from urllib.parse import urlsplit

from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django.urls import Resolver404, get_script_prefix, resolve, reverse
from django_htmx.http import HttpResponseClientRedirect
from django_htmx.middleware import HtmxDetails

_BEFORE_THE_LOGIN = "Your login had expired, so nothing was done. Log in to go back to the form."
_AFTER_THE_LOGIN = (
    "Your login had expired, so the form that you sent was not carried out. Check the form, and send it again."
)
# The login page takes its own message, so a cookie carries the second one past it.
_UNSENT = "batchadmin_unsent"


def to_login(request: HttpRequest) -> HttpResponseBase:
    htmx = HtmxDetails(request)
    is_form = request.method == "POST"
    response: HttpResponseBase
    if htmx:  # the whole page must go to the login, not just the polled region
        current_page = htmx.current_url_abs_path or request.get_full_path()
        response = HttpResponseClientRedirect(redirect_to_login(current_page).url)
    elif is_form:
        response = redirect_to_login(_referring_page(request) or _page_of_action(request))
    else:
        response = redirect_to_login(request.get_full_path())
    if is_form:
        messages.error(request, _BEFORE_THE_LOGIN)
        response.set_cookie(_UNSENT, "1", secure=request.is_secure(), httponly=True, samesite="Lax")
    return response


def reporting_unsent_form(view: Callable[..., HttpResponseBase]) -> Callable[..., HttpResponseBase]:
    """The first whole page since a form was turned away says so."""

    @wraps(view)
    def reporting(request: HttpRequest, **kwargs: Any) -> HttpResponseBase:
        if not request.COOKIES.get(_UNSENT) or HtmxDetails(request):
            return view(request, **kwargs)
        if request.method == "GET":
            messages.error(request, _AFTER_THE_LOGIN, extra_tags="unsent")
        response = view(request, **kwargs)
        response.delete_cookie(_UNSENT, samesite="Lax")
        return response

    return reporting


def _referring_page(request: HttpRequest) -> str | None:
    """Only a page of the console that can be opened again, and only its path and query."""
    try:
        referrer = urlsplit(request.headers.get("Referer", ""))
        view = resolve("/" + referrer.path.removeprefix(get_script_prefix())).func
    except (Resolver404, ValueError):
        return None
    if not referrer.path or "GET" not in getattr(view, "console_methods", ()):
        return None
    return f"{referrer.path}?{referrer.query}".removesuffix("?")


def _page_of_action(request: HttpRequest) -> str:
    """An action's own URL may take only POST."""
    url_arguments = request.resolver_match.kwargs if request.resolver_match else {}
    instance_id = url_arguments.get("instance_id")
    if instance_id is None:
        return reverse("batchadmin:home")
    if "repository" in url_arguments:
        return reverse("batchadmin:spring-instance", args=[url_arguments["repository"], instance_id])
    return reverse("batchadmin:instance", args=[instance_id])
