"""Follows the work that an instance's page has handed to another process."""

from django.contrib import messages
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect
from django_htmx.http import HttpResponseClientRefresh

from batchadmin import queries
from batchadmin.console import background
from batchadmin.console.access import OPERATE, ConsoleRequest, actor_of, console_view
from batchadmin.console.instance_work import InstanceWork
from batchadmin.console.launch.checking import LaunchWork
from batchadmin.console.launch.downloads import DIFFERENCES, download_response
from batchadmin.console.pages import page
from batchadmin.console.views.actions import OperationWork
from batchadmin.console.views.restart_plan import RestartPlanWork
from batchadmin.console.views.restarting import RestartWork
from batchadmin.console.views.undoing import UndoPreviewWork, UndoWork
from batchadmin.repository import instances, launch_checks
from batchadmin.teams import Right

_OF_AN_INSTANCE: list[type[InstanceWork]] = [OperationWork, RestartPlanWork, RestartWork, UndoPreviewWork, UndoWork]


def carry_out(check_id: int) -> None:
    """For `batchworker`."""
    background.carry_out(check_id, [LaunchWork, *_OF_AN_INSTANCE])


@console_view(OPERATE, or_else=Right.APPROVE)
def check(request: ConsoleRequest, instance_id: int, check_id: int) -> HttpResponseBase:
    summary = instances.get(instance_id)
    found = launch_checks.find(check_id, summary.job_name, actor_of(request).name)
    work = InstanceWork.stored_in(found, _OF_AN_INSTANCE) if found else None
    if found is None or work is None or work.instance_id != instance_id:
        messages.error(request, "That check has expired, or is someone else's.")
        return redirect("batchadmin:instance", instance_id)
    work.require_permission()
    if found.result is None:
        return _waiting_page(request, work, check=found, is_silent=background.is_silent(found))
    if request.htmx:  # the poll has seen it end
        return HttpResponseClientRefresh()
    if DIFFERENCES in request.GET:
        return download_response(found.result.get("downloads", {}), DIFFERENCES, str(summary))
    if work.is_preview and summary.updated_at > found.created_at:
        return work.run(request)
    return work.respond(request, found.result, found)


def _waiting_page(request: ConsoleRequest, work: InstanceWork, **context: object) -> HttpResponse:
    row = queries.instance_rows([work.instance_id])[work.instance_id]
    return page(request, "checking", "instances", row=row, is_preview=work.is_preview, **context)
