from collections.abc import Callable

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST, require_safe
from django_htmx.middleware import HtmxDetails

from batchadmin.console.access import OPERATE, VIEW, console_view, report_outcome
from batchadmin.console.forms import TABS, InstanceFilter
from batchadmin.console.headlines import headline, restart_label
from batchadmin.definition.steps import CHUNK_OPTIONS
from batchadmin.engine import operations, overview
from batchadmin.repository.actions import Actor

PAGE_SIZE = 25


def _page(request: HttpRequest, template: str, context: dict[str, object]) -> HttpResponse:
    """A poll gets the same template, without the page around it."""
    frame = "batchadmin/fragment.html" if HtmxDetails(request) else "batchadmin/base.html"
    return render(request, template, {**context, "frame": frame})


@console_view(VIEW)
@require_safe
def instance_list(request: HttpRequest) -> HttpResponse:
    form = InstanceFilter(request.GET)
    chosen, rows = form.cleaned_data if form.is_valid() else {}, []
    if chosen:
        rows = overview.list_instances(
            TABS[chosen["status"]][1], search=chosen["q"], before=chosen["before"], limit=PAGE_SIZE + 1
        )
    return _page(
        request,
        "batchadmin/instances.html",
        {
            "rows": rows[:PAGE_SIZE],
            "older": rows[PAGE_SIZE - 1].id if len(rows) > PAGE_SIZE else None,
            "tabs": {key: label for key, (label, _) in TABS.items()},
            "chosen": chosen,
            "filtered": not chosen or any(chosen.values()),
            "poll_seconds": 3 if any(row.live for row in rows) else 15,
        },
    )


@console_view(VIEW)
@require_safe
def instance_page(request: HttpRequest, instance_id: int) -> HttpResponse:
    detail = overview.instance_detail(instance_id)
    return _page(
        request,
        "batchadmin/instance.html",
        {
            "detail": detail,
            "row": detail.row,
            "latest": detail.attempts[0],
            "headline": headline(detail),
            "restart_label": restart_label(detail),
            "can_operate": request.user.has_perms(OPERATE),
        },
    )


def _operate(request: HttpRequest, instance_id: int, operation: Callable[[Actor, int | None], str]) -> HttpResponse:
    attempt = request.POST.get("attempt", "")
    after_attempt = int(attempt[:9]) if attempt.isdecimal() else None
    report_outcome(request, lambda: operation(Actor(request.user.get_username(), "console"), after_attempt))
    return redirect("batchadmin:instance", instance_id)


@console_view(OPERATE)
@require_POST
def restart(request: HttpRequest, instance_id: int) -> HttpResponse:
    # Only these options: any other could name a file on the server.
    options = {name: value for name in CHUNK_OPTIONS if (value := request.POST.get(name, "").strip())}
    return _operate(
        request, instance_id, lambda actor, seen: operations.restart_in_background(instance_id, options, actor, seen)
    )


@console_view(OPERATE)
@require_POST
def stop(request: HttpRequest, instance_id: int) -> HttpResponse:
    return _operate(request, instance_id, lambda actor, seen: operations.stop(instance_id, actor, seen))


@console_view(OPERATE)
@require_POST
def abandon(request: HttpRequest, instance_id: int) -> HttpResponse:
    reason = request.POST.get("reason", "")
    return _operate(request, instance_id, lambda actor, seen: operations.abandon(instance_id, reason, actor, seen))
