"""Finds out who is calling, runs a view for them, and answers every error in JSON."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import TooManyFieldsSent
from django.core.signals import got_request_exception
from django.db import InterfaceError, OperationalError, transaction
from django.http import HttpRequest, UnreadablePostError
from django.http.response import HttpResponseBase
from django.utils.log import log_response
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt

from batchadmin import teams
from batchadmin.console.access import READ, View, discard_body
from batchadmin.console.api.errors import BadRequest, MethodNotAllowed, ServerError, error_response
from batchadmin.errors import DatabaseUnavailable, NotAuthenticated, NotPermitted, Refusal
from batchadmin.repository import api_tokens, visible
from batchadmin.repository.actions import Actor
from batchadmin.repository.team_changes import serving
from batchadmin.storages import local_copies

logger = logging.getLogger("batchadmin")


def api_view(methods: tuple[str, ...] | None = READ) -> Callable[[View], View]:
    """None allows any method."""

    def decorate(view: View) -> View:
        def for_caller(request: HttpRequest, **kwargs: Any) -> HttpResponseBase:
            request.user = _caller(request)
            try:
                if methods and request.method not in methods:
                    response = error_response(MethodNotAllowed(f"This address takes only {' or '.join(methods)}."))
                    response["Allow"] = ", ".join(methods)
                    return response
                with serving(request.user), local_copies.reusing():
                    if not visible.may_anywhere(teams.Right.VIEW):
                        raise NotPermitted("This needs the permission to view jobs.")
                    return view(request, **kwargs)
            finally:
                with suppress(UnreadablePostError):
                    discard_body(request)

        @wraps(view)
        def guarded(request: HttpRequest, **kwargs: Any) -> HttpResponseBase:
            try:
                return for_caller(request, **kwargs)
            except Refusal as refusal:
                return error_response(refusal)
            except TooManyFieldsSent:
                return error_response(BadRequest("The address has too many query fields."))
            except (OperationalError, InterfaceError) as error:
                logger.warning("The database did not serve a request to the API: %s", error)
                return error_response(DatabaseUnavailable("The database is down or busy. Send the request again."))
            except Exception as error:
                return _report(request, error)

        guarded.api_methods = methods  # type: ignore[attr-defined]
        # A cookie never changes anything here, so CSRF needs no check. Operations commit by themselves.
        return transaction.non_atomic_requests(login_not_required(csrf_exempt(never_cache(guarded))))

    return decorate


def _caller(request: HttpRequest) -> Any:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return api_tokens.authenticate(secret.strip())
    if request.method in READ and request.user.is_authenticated:
        return request.user
    raise NotAuthenticated("Send a token, in the header Authorization: Bearer TOKEN.")


def _report(request: HttpRequest, error: Exception) -> HttpResponseBase:
    """As Django reports an error that no view has caught."""
    got_request_exception.send(sender=None, request=request)
    response = error_response(ServerError("The server met an error, which its log describes."))
    log_response("Internal Server Error: %s", request.path, response=response, request=request, exception=error)
    return response


def actor_of(request: HttpRequest) -> Actor:
    return Actor(request.user.get_username(), "api")
