"""The actions of the instance list. Each leads to a page that asks first, and then does the console's operation."""

from collections.abc import Callable, Iterable
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils.html import format_html
from django.utils.http import urlencode

from batchadmin import queries, teams
from batchadmin.admin.columns import badge
from batchadmin.admin.links import console_url, instance_link, list_url, row_link
from batchadmin.console.results import add_message, outcome_in_bulk
from batchadmin.console.views.bulk import MAX_BULK
from batchadmin.engine.execution.abandoning import unfinished_children
from batchadmin.errors import InvalidJobParameters
from batchadmin.operations.bulk import perform_in_bulk
from batchadmin.operations.table import OPERATIONS, Operation
from batchadmin.queries import InstanceRow
from batchadmin.repository import visible
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import JobInstance
from batchadmin.teams import Right
from batchadmin.text import as_id

AdminAction = Callable[[admin.ModelAdmin, HttpRequest, QuerySet], HttpResponse | None]


def _bulk_operations() -> dict[str, Operation]:
    return {name: operation for name, operation in OPERATIONS.items() if operation.bulk}


def admin_actions() -> list[AdminAction]:
    return [*map(_admin_action, _bulk_operations().values()), undo]


def buttons_for(row: InstanceRow) -> list[tuple[str, str]]:
    """The label and address of each operation that suits the instance as it stands."""
    buttons = []
    for name, operation in _bulk_operations().items():
        if row.unfinished and operation.bulk and operation.bulk.is_for_running == row.live:
            buttons.append((f"{name.capitalize()}…", _question_url(operation, [row.id])))
    preview = console_url("undo-preview", row.id)
    if preview and not (row.live or row.undo or row.undoes):
        buttons.append(("Undo…", preview))
    return buttons


def _question_url(operation: Operation, instance_ids: Iterable[int], list_query: str = "") -> str:
    query: dict[str, Any] = {"id": list(instance_ids)}
    if list_query:
        query["list"] = list_query
    return f"{reverse('admin:batchadmin_jobinstance_operate', args=[operation.name])}?{urlencode(query, doseq=True)}"


def _admin_action(operation: Operation) -> AdminAction:
    description = f"{operation.name.capitalize()} selected instances"
    if operation.bulk and operation.bulk.is_final:
        description += " for good"
    if operation.bulk and operation.bulk.abandons_children:
        description += ", with their unfinished children"

    @admin.action(description=f"{description}…", permissions=["operate"])
    def action(model_admin: admin.ModelAdmin, request: HttpRequest, instances: QuerySet) -> HttpResponse:
        ticked = instances.filter(pk__in=_numbers(request.POST.getlist("_selected_action")))
        return redirect(_question_url(operation, ticked.values_list("pk", flat=True), request.GET.urlencode()))

    action.__name__ = operation.name  # Django takes the action's name from the function
    return action


@admin.action(description="Undo the selected instance, after a preview…", permissions=["operate"])
def undo(model_admin: admin.ModelAdmin, request: HttpRequest, instances: QuerySet) -> HttpResponse | None:
    """An undo removes rows, so it is never done in bulk or unseen."""
    instance_ids = list(instances.values_list("pk", flat=True)[:2])
    if len(instance_ids) != 1:
        add_message(request, "Select one instance, since each undo has a preview of its own.", is_done=False)
        return None
    if preview := console_url("undo-preview", instance_ids[0]):
        return redirect(preview)
    text = "The preview is a page of the console, which this site lacks. Ask an administrator to add the console."
    add_message(request, text, is_done=False)
    return None


def operate(request: HttpRequest, model_admin: admin.ModelAdmin, name: str) -> HttpResponse:
    """Shows the instances and asks. The answer acts on the attempts that were shown, so a stale tab changes nothing."""
    if not visible.may_anywhere(Right.OPERATE):
        raise PermissionDenied
    operation = _bulk_operations().get(name)
    rows = list(queries.instance_rows(_numbers(request.GET.getlist("id"))).values())
    if operation is None or not rows:
        raise Http404
    if not any(teams.may(operation.right, row.team) for row in rows):  # the others are refused one by one
        raise PermissionDenied
    back = _way_back(request, rows)
    form = operation.form(request.POST if request.method == "POST" else None)
    seen_attempts = {row.id: row.attempts for row in rows}
    mistake = ""
    if request.method == "POST":
        seen_attempts = {row.id: _attempt_shown(request, row) for row in rows}
        try:
            form.arguments()
        except InvalidJobParameters as refusal:
            mistake = refusal.in_words
        else:
            _perform(request, operation, seen_attempts)
            return redirect(back)

    what = f"instance {rows[0].id}" if len(rows) == 1 else f"{len(rows)} instances"
    context = {
        **model_admin.admin_site.each_context(request),
        "title": f"{name.capitalize()} {what}?",
        "button": f"{name.capitalize()} {what}",
        "opts": model_admin.opts,
        "media": model_admin.media,
        "operation": operation,
        "form": form,
        "mistake": mistake,
        "chosen": [(row, instance_link(row), badge(row), seen_attempts[row.id]) for row in rows],
        "back": back,
        **_children_concerned(operation, rows),
    }
    return TemplateResponse(request, "batchadmin/admin/operate.html", context)


def _attempt_shown(request: HttpRequest, row: InstanceRow) -> int:
    """0 if the form does not say, which makes the request a stale one."""
    given = _numbers(request.POST.getlist(f":attempt-{row.id}"))
    return given[0] if given else 0


def _numbers(texts: list[str]) -> list[int]:
    return [number for number in map(as_id, texts[:MAX_BULK]) if number is not None]


def _way_back(request: HttpRequest, rows: list[InstanceRow]) -> str:
    if "list" in request.GET:
        return f"{list_url(JobInstance)}?{QueryDict(request.GET['list']).urlencode()}"
    if len(rows) == 1:
        return reverse("admin:batchadmin_jobinstance_change", args=[rows[0].id])
    return list_url(JobInstance)


def _children_concerned(operation: Operation, rows: list[InstanceRow]) -> dict[str, Any]:
    if not (operation.bulk and operation.bulk.abandons_children):
        return {}
    children = unfinished_children([row.id for row in rows if row.unfinished and not row.live])
    return {
        "also_abandoned": [row_link(JobInstance, child.pk, str(child)) for child in children.to_abandon],
        "left_alone": [
            (row_link(JobInstance, each.summary.pk, str(each.summary)), each.reason) for each in children.left_alone
        ],
    }


def _perform(request: HttpRequest, operation: Operation, seen_attempts: dict[int, int]) -> None:
    actor = Actor(request.user.get_username(), "admin")
    for result in perform_in_bulk(operation, seen_attempts, actor, request.POST):
        is_done, text = outcome_in_bulk(result)
        add_message(request, format_html("{}: {}", instance_link(result.row), text), is_done=is_done)
