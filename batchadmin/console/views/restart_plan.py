"""The page that shows what a restart would do, with the job's options."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from django import forms
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.urls import reverse

from batchadmin import queries
from batchadmin.console.access import OPERATE, POST, READ, ConsoleRequest, console_view
from batchadmin.console.background import WorkResult
from batchadmin.console.drafts import Draft, draft_in, show_again
from batchadmin.console.headlines import headline, restart_label
from batchadmin.console.instance_work import InstanceWork, refusal_in
from batchadmin.console.launch.downloads import Downloads
from batchadmin.console.pages import page
from batchadmin.console.parameter_form import ParameterForm
from batchadmin.console.previews import (
    CHANGED_SINCE,
    RowsPreview,
    answer_in,
    differences_address,
    differences_response,
)
from batchadmin.console.refusals import PreviewForm, refusal_html
from batchadmin.definition.registry import find_job
from batchadmin.engine.request import LaunchRequest
from batchadmin.engine.stored_rows.effect import Effect, OnDifference
from batchadmin.errors import InvalidJobParameters, JobChanged, ManifestMismatch, Refusal, UnreadableInput
from batchadmin.operations.restart_preview import Preview, preview_restart
from batchadmin.operations.verifying import check_restart
from batchadmin.repository import instances, parameters, permitted
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import InstanceSummary, LaunchCheck
from batchadmin.repository.read_once import reading_once
from batchadmin.ways_forward import Correct


def posted_form(request: ConsoleRequest, detail: queries.InstanceDetail) -> ParameterForm:
    name, _, value = request.POST.get(":set", "").partition("=")  # from the button of a way forward
    return _options_form(detail.tree.root, request.POST.dict() | {name: value}, request.FILES.dict())


def _options_form(summary: InstanceSummary, values: dict[str, Any] | None, files: Any = None) -> ParameterForm:
    job = find_job(summary.job_name)
    fields = job.restart_options if job else {}
    stored = parameters.options_as_text(summary.last_execution_id)
    return ParameterForm(fields, permitted.team_of(summary), stored, values, files)


def _drafted_form(instance_id: int, draft: Draft) -> ParameterForm:
    form = _options_form(instances.get(instance_id), draft.get("values"))
    for name, messages in draft.get("errors", {}).items():
        if name in form.fields and name not in form.errors:  # such as that of an upload which could not be kept
            form.add_error(name, forms.ValidationError(messages))
    return form


@dataclass(frozen=True, kw_only=True)
class RestartPlanWork(InstanceWork):
    kind = "restart plan"
    is_preview = True

    draft: Draft

    @reading_once()
    def do(self, actor: Actor, *, is_in_request: bool) -> WorkResult:
        options = _changed_options(_drafted_form(self.instance_id, self.draft))
        refusal = check_restart(self.instance_id, options)
        changes = []
        if isinstance(refusal, JobChanged):  # the last rule to be applied, so nothing else stands in the way
            changes = refusal.changes
        elif refusal:
            return {"refusal": refusal.as_data()}
        with Downloads() as downloads:
            on_difference = None if is_in_request else downloads.add_difference
            effects, obstacles = compare_rows(self.instance_id, options, self.draft.get("answer", ""), on_difference)
            return {
                "changes": changes,
                "effects": [each.for_storing() for each in effects],
                "obstacles": [each.as_data() for each in obstacles],
                "downloads": downloads.save(),
            }

    def respond(self, request: ConsoleRequest, result: WorkResult, check: LaunchCheck | None) -> HttpResponse:
        return _plan_page(request, self.instance_id, self.draft, result, check)


@console_view(OPERATE, READ + POST)
def plan(request: ConsoleRequest, instance_id: int) -> HttpResponseBase:
    """A POST changes nothing. It shows the plan with other options, or with an answer about missing rows."""
    if request.method != "POST":
        return _show_plan(request, instance_id, draft_in(request))
    detail = queries.instance_detail(instance_id)
    form = posted_form(request, detail)
    if form.is_valid() and ":differences" in request.POST:
        with suppress(Refusal):  # the page shows it
            wanted = LaunchRequest.to_restart(instance_id, form.changed, missing=answer_in(request))
            return differences_response(str(wanted), partial(preview_restart, wanted))
    return back_to_plan(request, instance_id, draft_of(request, detail, form))


def draft_of(request: ConsoleRequest, detail: queries.InstanceDetail, form: ParameterForm) -> Draft:
    stored = detail.attempts[0].options
    return {
        "values": {name: text for name, text in form.shown_values.items() if text != stored.get(name, "")},
        "errors": form.error_lists,
        "answer": answer_in(request),
        "note": request.POST.get(":note", ""),
    }


def back_to_plan(request: ConsoleRequest, instance_id: int, draft: Draft) -> HttpResponse:
    path = reverse("batchadmin:plan", args=[instance_id])
    return show_again(request, path, draft, partial(_show_plan, request, instance_id))


@reading_once()
def _show_plan(request: ConsoleRequest, instance_id: int, draft: Draft) -> HttpResponse:
    return RestartPlanWork(instance_id=instance_id, draft=draft).run(request)


def _changed_options(form: ParameterForm) -> dict[str, str]:
    return form.changed if form.is_valid() else {}


def compare_rows(
    instance_id: int, options: Mapping[str, str], answer: str, on_difference: OnDifference | None = None
) -> Preview:
    try:
        return preview_restart(LaunchRequest.to_restart(instance_id, options, missing=answer), on_difference)
    except Refusal as refusal:
        return [], [refusal]


def _rows_preview(summary: InstanceSummary, form: ParameterForm, answer: str, result: WorkResult) -> RowsPreview:
    effects = list(map(Effect.from_data, result["effects"]))
    obstacles = list(map(Refusal.from_data, result["obstacles"]))
    buttons = _buttons(summary.pk, form)
    return RowsPreview(effects, obstacles, answer or summary.missing, bool(summary.corrects), buttons)


def _buttons(instance_id: int, form: ParameterForm) -> PreviewForm:
    return PreviewForm("restart", list(form.fields), reverse("batchadmin:plan", args=[instance_id]))


@reading_once()
def _plan_page(
    request: ConsoleRequest, instance_id: int, draft: Draft, result: WorkResult, check: LaunchCheck | None
) -> HttpResponse:
    form = _drafted_form(instance_id, draft)
    changed_options = _changed_options(form)
    answer = draft.get("answer", "")
    refusal = refusal_in(result)
    changes = result.get("changes", [])
    detail = queries.instance_detail(instance_id)
    shown = refusal or detail.restart_refusal
    is_about_input = isinstance(refusal, ManifestMismatch | UnreadableInput)
    options_may_help = not refusal or is_about_input or isinstance(refusal, InvalidJobParameters)
    is_possible = bool(detail.restart_plan) and not detail.restart_refusal and options_may_help
    blame = None if refusal else detail.cause.blame
    uploads = [row for row in form.rows if row.upload and (is_about_input or row.field.name in changed_options)]
    label = restart_label(detail)
    rows = None if shown else _rows_preview(detail.tree.root, form, answer, result)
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
        stored_differences=differences_address(instance_id, check),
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
