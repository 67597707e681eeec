"""Forms that begin an instance: a launch, and a correction."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect

from batchadmin import operations, queries
from batchadmin.console.access import OPERATE, POST, READ, ConsoleRequest, actor_of, console_view
from batchadmin.console.correction_form import suggested_values
from batchadmin.console.pages import page
from batchadmin.console.parameter_form import ParameterForm
from batchadmin.console.previews import CHANGED_SINCE, RowsPreview, answer_in, differences_response
from batchadmin.console.refusals import PreviewForm
from batchadmin.console.results import outcome_of
from batchadmin.definition.job import RUN_ID, Job
from batchadmin.definition.manifests import EXPECTED_SHA256
from batchadmin.definition.parameter_types import to_text
from batchadmin.definition.registry import get_job
from batchadmin.definition.undo import UNDO_JOB
from batchadmin.engine.corrections import rules
from batchadmin.engine.launch.admit import logging_refusals
from batchadmin.engine.launch.restart_plan import preview
from batchadmin.engine.launch.validation import Planning, validate_launch
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import Refusal
from batchadmin.repository import instances


@console_view(OPERATE, READ + POST)
def launch(request: ConsoleRequest, name: str) -> HttpResponseBase:
    job = get_job(name)
    if job is UNDO_JOB:
        raise Http404("An undo begins on the page of the instance that it takes back.")
    # Filled in now, so that a second click names the same instance.
    suggested = {RUN_ID: str(instances.next_run_id(job))} if list(job.identity_fields) == [RUN_ID] else {}
    suggested |= {name: to_text(each.initial()) for name, each in job.identity.items() if callable(each.initial)}
    return _launch_page(request, job, suggested, corrects=None)


@console_view(OPERATE, READ + POST)
def correct(request: ConsoleRequest, instance_id: int) -> HttpResponseBase:
    detail = queries.instance_detail(instance_id)
    if detail.job is None or detail.input is None:
        raise Http404("This instance has no manifest to correct.")
    # The address names a later manifest once a child has been corrected without its parent.
    old_id = request.GET.get("manifest") or detail.input.manifest_id
    suggested = suggested_values(detail, old_id)
    return _launch_page(request, detail.job, suggested, corrects=old_id, old=detail.row)


def _launch_page(
    request: ConsoleRequest, job: Job, suggested: Mapping[str, str], corrects: str | None, **context: Any
) -> HttpResponseBase:
    form = ParameterForm(request, {**job.identity_fields, **job.option_fields}, suggested)
    actor = actor_of(request)
    note = request.POST.get(":note", "")
    response: HttpResponseBase | None = None

    def submit() -> str:
        nonlocal response
        wanted = _wanted(request, job, form, corrects)
        if ":differences" in request.POST:
            response = differences_response(str(wanted), lambda each: validate_launch(wanted, Planning(each)))
        elif _wants_preview(request):
            context.update(_preview(wanted, form))
        else:
            response = _confirm(request, replace(wanted, note=note), form, context)
        return ""

    if form.is_valid():
        is_done, outcome = outcome_of(submit, PreviewForm("parameters", list(form.fields)))
        if response:
            return response
        if not is_done:
            context["refusal"] = outcome
            context["existing"] = instances.find(job, LaunchRequest.to_launch(job, form.given).identity)
    elif form.denied:  # the form shows the refusal, and the audit log gets it too
        with suppress(Refusal), logging_refusals("launch", actor, note, job.name):
            raise form.denied
    return page(request, "launch", "jobs", job=job, form=form, corrects=corrects, note=note, **context)


def _wants_preview(request: ConsoleRequest) -> bool:
    return any(button in request.POST for button in (":preview", ":answer", ":set"))


def _wanted(request: ConsoleRequest, job: Job, form: ParameterForm, corrects: str | None) -> LaunchRequest:
    """Without leave to amend, so that a preview finds out whether it is needed."""
    given = form.given
    if request.POST.get(":sha256") and EXPECTED_SHA256 in job.option_fields:  # the bytes that were previewed
        given[EXPECTED_SHA256] = request.POST[":sha256"]
    return replace(LaunchRequest.to_launch(job, given, corrects=corrects, missing=answer_in(request)), must_be_new=True)


def _confirm(
    request: ConsoleRequest, wanted: LaunchRequest, form: ParameterForm, context: dict[str, Any]
) -> HttpResponse | None:
    """Launches it, unless the stored rows have changed since the preview. Then `context` gets a new one."""
    actor = actor_of(request)
    if ":seen" in request.POST:
        with logging_refusals("launch", actor, wanted.note, str(wanted)):
            now = _preview(wanted, form)
        if now["rows"].fingerprint != request.POST[":seen"]:
            context.update(now, changed_since=CHANGED_SINCE)
            return None
    amend = bool(wanted.corrects) and ":amend" in request.POST
    launched_id = operations.launch_in_background(replace(wanted, amend=amend), actor)
    messages.success(request, f"{wanted} was launched.")
    return redirect("batchadmin:instance", launched_id)


def _preview(wanted: LaunchRequest, form: ParameterForm) -> dict[str, Any]:
    valid = validate_launch(wanted, Planning())
    manifest = valid.manifest or valid.child_manifest
    rows = RowsPreview(
        valid.effects, valid.obstacles, wanted.missing, bool(wanted.corrects), PreviewForm("preview", list(form.fields))
    )
    if rows.amends:
        try:
            rules.check_first_launch(replace(wanted, amend=True), rules.corrected_by(wanted))
        except Refusal as refusal:
            rows = replace(rows, refusals=[*rows.refusals, refusal])

    confirmed = form.values | {":missing": wanted.missing}
    if manifest:
        confirmed[":sha256"] = manifest.sha256
    if valid.effects:
        confirmed[":seen"] = rows.fingerprint
    if rows.amends:
        confirmed[":amend"] = ""
    return {
        "valid": valid,
        "manifest": manifest,
        "plan": preview(wanted.job, None, {**wanted.identity, **valid.options}),
        "rows": rows,
        "confirmed": confirmed,
        "confirm_label": rows.label("launch the correction" if wanted.corrects else "launch"),
    }
