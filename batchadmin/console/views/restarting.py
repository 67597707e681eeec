"""The restart plan and its form. Restart has views of its own because its form depends on the job."""

from contextlib import suppress
from functools import partial

from django.http import HttpResponse
from django.shortcuts import redirect

from batchadmin import operations, queries
from batchadmin.console.access import OPERATE, POST, ConsoleRequest, actor_of, console_view
from batchadmin.console.headlines import headline, restart_label
from batchadmin.console.pages import page
from batchadmin.console.parameter_form import ParameterForm
from batchadmin.console.refusals import refusal_html
from batchadmin.console.results import report_outcome
from batchadmin.console.views.actions import seen_attempt
from batchadmin.engine.launch.admit import logging_refusals
from batchadmin.errors import InvalidJobParameters, JobChanged, ManifestMismatch, Refusal, UnreadableInput
from batchadmin.operations.verifying import check_restart
from batchadmin.ways_forward import Correct


def _options_form(request: ConsoleRequest, detail: queries.InstanceDetail) -> ParameterForm:
    parameters = detail.job.restart_options if detail.job else {}
    return ParameterForm(request, parameters, detail.attempts[0].options)


@console_view(OPERATE)
def plan(request: ConsoleRequest, instance_id: int) -> HttpResponse:
    return _plan_page(request, instance_id, None)


def _plan_page(request: ConsoleRequest, instance_id: int, form: ParameterForm | None) -> HttpResponse:
    refusal = check_restart(instance_id)
    changes = []
    if isinstance(refusal, JobChanged):  # the last rule to be applied, so nothing else stands in the way
        changes = refusal.changes
        refusal = None
    detail = queries.instance_detail(instance_id)
    failure = detail.attempts[0].failure
    shown = refusal or detail.restart_refusal
    is_about_input = isinstance(refusal, ManifestMismatch | UnreadableInput)
    options_may_help = not refusal or is_about_input or isinstance(refusal, InvalidJobParameters)
    return page(
        request,
        "plan",
        "instances",
        detail=detail,
        row=detail.row,
        headline=headline(detail),
        restart_label=restart_label(detail),
        refusal=refusal_html(shown) if shown else None,
        offers_correction=bool(refusal and any(isinstance(way, Correct) for way in refusal.ways_forward)),
        changes=changes,
        is_about_input=is_about_input,
        is_possible=detail.restart_plan and not detail.restart_refusal and options_may_help,
        blame=failure.blame if failure and not refusal else None,
        form=form or _options_form(request, detail),
        note=request.POST.get(":note", ""),
    )


@console_view(OPERATE, POST)
def restart(request: ConsoleRequest, instance_id: int) -> HttpResponse:
    detail = queries.instance_detail(instance_id)
    actor = actor_of(request)
    note = request.POST.get(":note", "")
    form = _options_form(request, detail)
    if not form.is_valid():
        if form.denied:
            form.denied.instance_id = instance_id
            with suppress(Refusal), logging_refusals("restart", actor, note):
                raise form.denied
        return _plan_page(request, instance_id, form)

    options = form.changed
    failure = detail.attempts[0].failure
    if ":reject" in request.POST and failure and failure.blame:
        options = (failure.blame["remedy"] or {}) | options
    start = partial(
        operations.restart_in_background,
        instance_id,
        options,
        actor,
        after_attempt=seen_attempt(request),
        note=note,
        accepted_changes=request.POST.getlist(":accept"),
    )
    report_outcome(request, start)
    return redirect("batchadmin:instance", instance_id)
