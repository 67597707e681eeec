from collections.abc import Callable, Sequence
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django_htmx.middleware import HtmxDetails

from batchadmin.console.access import OPERATE

PAGE_SIZE = 25


def page(request: HttpRequest, template: str, section: str, **context: Any) -> HttpResponse:
    """A poll gets the same template, without the page around it."""
    frame = "batchadmin/fragment.html" if HtmxDetails(request) else "batchadmin/base.html"
    shared = {"frame": frame, "section": section, "can_operate": request.user.has_perms(OPERATE)}
    return render(request, f"batchadmin/{template}.html", shared | context)


def paged(found: Sequence[Any], id_of: Callable[[Any], int]) -> dict[str, Any]:
    """`found` has one more than a page, if there is a next one."""
    return {"rows": found[:PAGE_SIZE], "older": id_of(found[PAGE_SIZE - 1]) if len(found) > PAGE_SIZE else None}
