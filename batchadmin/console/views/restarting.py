"""The restart plan and its form. Restart has views of its own because its form depends on the job."""

from contextlib import suppress
from functools import partial
from typing import Any

from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect
from django.urls import reverse

from batchadmin import operations, queries
from batchadmin.console.access import OPERATE, POST, READ, ConsoleRequest, actor_of, console_view
from batchadmin.console.headlines import headline, restart_label
from batchadmin.console.pages import page
from batchadmin.console.parameter_form import ParameterForm
from batchadmin.console.previews import CHANGED_SINCE, RowsPreview, answer_in, differences_response
from batchadmin.console.refusals import PreviewForm, refusal_html
from batchadmin.console.results import report_outcome
from batchadmin.console.views.actions import seen_attempt
from batchadmin.engine.launch.admit import logging_refusals
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import InvalidJobParameters, JobChanged, ManifestMismatch, Refusal, UnreadableInput
from batchadmin.operations.restart_preview import preview_restart
from batchadmin.operations.verifying import check_restart
from batchadmin.repository.models import InstanceSummary
from batchadmin.repository.read_once import reading_once
from batchadmin.ways_forward import Correct


def _options_form(request: ConsoleRequest, detail: queries.InstanceDetail) -> ParameterForm:
    parameters = detail.job.restart_options if detail.job else {}
    stored = detail.attempts[0].options
    if request.method != "POST":
        return ParameterForm(parameters, stored)
    posted = request.POST.dict()
    name, _, value = request.POST.get(":set", "").partition("=")  # from the button of a way forward
    return ParameterForm(parameters, stored, posted | {name: value}, request.FILES.dict())


@console_view(OPERATE, READ + POST)
def plan(request: ConsoleRequest, instance_id: int) -> HttpResponseBase:
    """A POST changes nothing. It shows the plan with other options, or with an answer about missing rows."""
    form = None
    if request.method == "POST":
        form = _options_form(request, queries.instance_detail(instance_id))
    if form and form.is_valid() and ":differences" in request.POST:
        with suppress(Refusal):  # the page shows it
            wanted = _wanted(request, instance_id, form)
            return differences_response(str(wanted), partial(preview_restart, wanted))
    return _plan_page(request, instance_id, form)


def _wanted(request: ConsoleRequest, instance_id: int, form: ParameterForm) -> LaunchRequest:
    return LaunchRequest.to_restart(instance_id, form.changed if form.is_valid() else {}, missing=answer_in(request))


def _rows_preview(request: ConsoleRequest, summary: InstanceSummary, form: ParameterForm) -> RowsPreview:
    try:
        effects, refusals = preview_restart(_wanted(request, summary.pk, form))
    except Refusal as refusal:
        effects, refusals = [], [refusal]
    buttons = PreviewForm("restart", list(form.fields), reverse("batchadmin:plan", args=[summary.pk]))
    return RowsPreview(effects, refusals, answer_in(request) or summary.missing, bool(summary.corrects), buttons)


@reading_once()
def _plan_page(request: ConsoleRequest, instance_id: int, form: ParameterForm | None, **context: Any) -> HttpResponse:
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
    form = form or _options_form(request, detail)
    label = restart_label(detail)
    rows = None if shown else _rows_preview(request, detail.tree.root, form)
    if rows and rows.obstacles:  # steps that run again may remove them, and the step is judged anew
        label = "Restart anyway"
    elif rows:
        label = rows.label(label[0].lower() + label[1:])
    return page(
        request,
        "plan",
        "instances",
        detail=detail,
        row=detail.row,
        headline=headline(detail),
        restart_label=label,
        rows=rows,
        answer=answer_in(request),
        refusal=refusal_html(shown) if shown else None,
        offers_correction=bool(refusal and any(isinstance(way, Correct) for way in refusal.ways_forward)),
        changes=changes,
        is_about_input=is_about_input,
        is_possible=detail.restart_plan and not detail.restart_refusal and options_may_help,
        blame=failure.blame if failure and not refusal else None,
        form=form,
        note=request.POST.get(":note", ""),
        **context,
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
    # A stale tab is left to the restart itself, which refuses it and says who came first.
    may_restart = seen_attempt(request) == detail.row.attempts and not detail.row.live
    if may_restart and ":seen" in request.POST:
        now = _rows_preview(request, detail.tree.root, form)
        if now.fingerprint != request.POST[":seen"]:
            return _plan_page(request, instance_id, form, changed_since=CHANGED_SINCE)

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
        amend=":amend" in request.POST,
        missing=answer_in(request),
    )
    report_outcome(request, start)
    return redirect("batchadmin:instance", instance_id)
