"""The restart plan and its form. Restart has views of its own because its form depends on the job."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from django import forms
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect
from django.urls import reverse

from batchadmin import operations, queries
from batchadmin.console.access import OPERATE, POST, READ, ConsoleRequest, actor_of, console_view
from batchadmin.console.drafts import Draft, draft_in, show_again
from batchadmin.console.headlines import headline, restart_label
from batchadmin.console.pages import page
from batchadmin.console.parameter_form import ParameterForm
from batchadmin.console.previews import CHANGED_SINCE, RowsPreview, answer_in, differences_response
from batchadmin.console.refusals import PreviewForm, refusal_html
from batchadmin.console.results import report_outcome
from batchadmin.console.views.actions import seen_attempt
from batchadmin.definition.parameter_types import to_text
from batchadmin.definition.registry import get_job
from batchadmin.engine.launch.admit import logging_refusals
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import InvalidJobParameters, JobChanged, ManifestMismatch, NoSuchJob, Refusal, UnreadableInput
from batchadmin.operations.restart_preview import preview_restart
from batchadmin.operations.verifying import check_restart
from batchadmin.repository import instances, parameters
from batchadmin.repository.models import InstanceSummary
from batchadmin.repository.read_once import reading_once
from batchadmin.ways_forward import Correct


def _posted_form(request: ConsoleRequest, detail: queries.InstanceDetail) -> ParameterForm:
    name, _, value = request.POST.get(":set", "").partition("=")  # from the button of a way forward
    return _options_form(detail.tree.root, request.POST.dict() | {name: value}, request.FILES.dict())


def _options_form(summary: InstanceSummary, values: dict[str, Any] | None, files: Any = None) -> ParameterForm:
    fields: Mapping[str, forms.Field] = {}
    with suppress(NoSuchJob):
        fields = get_job(summary.job_name).restart_options
    _, stored = parameters.load(summary.last_execution_id)
    return ParameterForm(fields, {name: to_text(value) for name, value in stored.items()}, values, files)


def _drafted_form(instance_id: int, draft: Draft) -> ParameterForm:
    form = _options_form(instances.get(instance_id), draft.get("values"))
    for name, messages in draft.get("errors", {}).items():
        if name in form.fields and name not in form.errors:  # such as that of an upload which could not be kept
            form.add_error(name, forms.ValidationError(messages))
    return form


@console_view(OPERATE, READ + POST)
def plan(request: ConsoleRequest, instance_id: int) -> HttpResponseBase:
    """A POST changes nothing. It shows the plan with other options, or with an answer about missing rows."""
    if request.method != "POST":
        return _plan_page(request, instance_id, draft_in(request))
    detail = queries.instance_detail(instance_id)
    form = _posted_form(request, detail)
    if form.is_valid() and ":differences" in request.POST:
        with suppress(Refusal):  # the page shows it
            wanted = _wanted(instance_id, form, answer_in(request))
            return differences_response(str(wanted), partial(preview_restart, wanted))
    return _back_to_plan(request, detail, form)


def _back_to_plan(
    request: ConsoleRequest, detail: queries.InstanceDetail, form: ParameterForm, *, has_changed: bool = False
) -> HttpResponse:
    stored = detail.attempts[0].options
    draft = {
        "values": {name: text for name, text in form.shown_values.items() if text != stored.get(name, "")},
        "errors": form.error_lists,
        "answer": answer_in(request),
        "note": request.POST.get(":note", ""),
        "has_changed": has_changed,
    }
    path = reverse("batchadmin:plan", args=[detail.row.id])
    return show_again(request, path, draft, partial(_plan_page, request, detail.row.id))


def _wanted(instance_id: int, form: ParameterForm, answer: str) -> LaunchRequest:
    return LaunchRequest.to_restart(instance_id, form.changed if form.is_valid() else {}, missing=answer)


def _rows_preview(summary: InstanceSummary, form: ParameterForm, answer: str) -> RowsPreview:
    try:
        effects, refusals = preview_restart(_wanted(summary.pk, form, answer))
    except Refusal as refusal:
        effects, refusals = [], [refusal]
    buttons = _buttons(summary.pk, form)
    return RowsPreview(effects, refusals, answer or summary.missing, bool(summary.corrects), buttons)


def _buttons(instance_id: int, form: ParameterForm) -> PreviewForm:
    return PreviewForm("restart", list(form.fields), reverse("batchadmin:plan", args=[instance_id]))


@reading_once()
def _plan_page(request: ConsoleRequest, instance_id: int, draft: Draft) -> HttpResponse:
    form = _drafted_form(instance_id, draft)
    changed_options = form.changed if form.is_valid() else {}
    answer = draft.get("answer", "")
    refusal = check_restart(instance_id, changed_options)
    changes = []
    if isinstance(refusal, JobChanged):  # the last rule to be applied, so nothing else stands in the way
        changes = refusal.changes
        refusal = None
    detail = queries.instance_detail(instance_id)
    shown = refusal or detail.restart_refusal
    is_about_input = isinstance(refusal, ManifestMismatch | UnreadableInput)
    options_may_help = not refusal or is_about_input or isinstance(refusal, InvalidJobParameters)
    is_possible = bool(detail.restart_plan) and not detail.restart_refusal and options_may_help
    blame = None if refusal else detail.cause.blame
    uploads = [row for row in form.rows if row.upload and (is_about_input or row.field.name in changed_options)]
    label = restart_label(detail)
    rows = None if shown else _rows_preview(detail.tree.root, form, answer)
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
        answer=answer,
        refusal=refusal_html(shown, form=_buttons(instance_id, form) if is_possible else None) if shown else None,
        offers_correction=bool(refusal and any(isinstance(way, Correct) for way in refusal.ways_forward)),
        changes=changes,
        is_about_input=is_about_input,
        is_possible=is_possible,
        blame=blame,
        default_button=_default_button(rows, blame),
        form=form,
        changed_options=changed_options,
        uploads=uploads,
        other_options=[row for row in form.rows if row not in uploads],
        note=draft.get("note", ""),
        changed_since=CHANGED_SINCE if draft.get("has_changed") else "",
    )


def _default_button(rows: RowsPreview | None, blame: dict[str, Any] | None) -> str:
    """The one that is highlighted, and that Enter presses. A refusal has no `rows`, and checking changes nothing."""
    if rows is None or not rows.can_be_confirmed:
        return "check"
    return "reject" if blame and blame["remedy"] else "restart"


@console_view(OPERATE, POST)
def restart(request: ConsoleRequest, instance_id: int) -> HttpResponse:
    detail = queries.instance_detail(instance_id)
    actor = actor_of(request)
    note = request.POST.get(":note", "")
    form = _posted_form(request, detail)
    if not form.is_valid():
        if form.denied:
            form.denied.instance_id = instance_id
            with suppress(Refusal), logging_refusals("restart", actor, note):
                raise form.denied
        return _back_to_plan(request, detail, form)
    # A stale tab is left to the restart itself, which refuses it and says who came first.
    may_restart = seen_attempt(request) == detail.row.attempts and not detail.row.live
    if may_restart and ":seen" in request.POST:
        now = _rows_preview(detail.tree.root, form, answer_in(request))
        if now.fingerprint != request.POST[":seen"]:
            return _back_to_plan(request, detail, form, has_changed=True)

    options = form.changed
    if ":reject" in request.POST:
        cause = detail.cause
        # A child can fail on other records while its parent's page is open.
        present = str(cause.failure.pk) if cause.failure else None
        if may_restart and request.POST[":reject"] != present:
            return _back_to_plan(request, detail, form, has_changed=True)
        if cause.blame:
            options = (cause.blame["remedy"] or {}) | options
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
