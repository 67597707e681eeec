"""Who may see and do what, in the console and in admin's actions."""

from collections.abc import Callable
from functools import wraps
from typing import Any
from urllib.parse import urlsplit

from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.db import OperationalError, transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_protect
from django_htmx.http import HttpResponseClientRedirect, HttpResponseClientRefresh
from django_htmx.middleware import HtmxDetails

from batchadmin.errors import NoSuchInstance, Refusal

VIEW = ("batchadmin.view_jobinstance",)
OPERATE = (*VIEW, "batchadmin.operate_jobinstance")

View = Callable[..., HttpResponse]


def console_view(permissions: tuple[str, ...]) -> Callable[[View], View]:
    def decorate(view: View) -> View:
        @wraps(view)
        def guarded(request: HttpRequest, **kwargs: Any) -> HttpResponse:
            if not request.user.is_authenticated:
                return _to_login(request)
            if not request.user.has_perms(permissions):
                if HtmxDetails(request):
                    return HttpResponseClientRefresh()
                return render(request, "batchadmin/forbidden.html", {"permissions": permissions}, status=403)
            try:
                return view(request, **kwargs)
            except NoSuchInstance as error:
                raise Http404(error) from None

        # Operations commit by themselves, and on SQLite even a reading transaction would wait for a chunk.
        return transaction.non_atomic_requests(never_cache(csrf_protect(guarded)))

    return decorate


def _to_login(request: HttpRequest) -> HttpResponse:
    if HtmxDetails(request):  # the whole page must go, not just the polled region
        return HttpResponseClientRedirect(redirect_to_login(request.get_full_path()).url)
    # An action's address takes only POST, so the way back is to its instance.
    way_back = request.get_full_path() if request.method == "GET" else urlsplit(request.build_absolute_uri("..")).path
    return redirect_to_login(way_back)


def report_outcome(request: HttpRequest, operation: Callable[[], str]) -> None:
    try:
        messages.success(request, operation())
    except NoSuchInstance:
        raise
    except Refusal as refusal:
        messages.error(request, str(refusal))
    except OperationalError:
        messages.error(request, "The database is busy or out of reach. Check the instance, then try again.")
