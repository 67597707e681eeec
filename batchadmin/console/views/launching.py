"""Forms that begin an instance: a launch, and a correction."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import redirect

from batchadmin import operations, queries
from batchadmin.console.access import OPERATE, POST, READ, ConsoleRequest, actor_of, console_view
from batchadmin.console.correction_form import suggested_values
from batchadmin.console.pages import page
from batchadmin.console.parameter_form import ParameterForm
from batchadmin.console.results import outcome_of
from batchadmin.definition.job import RUN_ID, Job
from batchadmin.definition.manifests import EXPECTED_SHA256
from batchadmin.definition.parameter_types import to_text
from batchadmin.definition.registry import get_job
from batchadmin.engine.launch.admit import logging_refusals
from batchadmin.engine.launch.restart_plan import preview
from batchadmin.engine.launch.validation import Planning, validate_launch
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import Refusal
from batchadmin.repository import instances
from batchadmin.text import counted


@console_view(OPERATE, READ + POST)
def launch(request: ConsoleRequest, name: str) -> HttpResponse:
    job = get_job(name)
    # Filled in now, so that a second click names the same instance.
    suggested = {RUN_ID: str(instances.next_run_id(job))} if list(job.identity_fields) == [RUN_ID] else {}
    suggested |= {name: to_text(each.initial()) for name, each in job.identity.items() if callable(each.initial)}
    return _launch_page(request, job, suggested, corrects=None)


@console_view(OPERATE, READ + POST)
def correct(request: ConsoleRequest, instance_id: int) -> HttpResponse:
    detail = queries.instance_detail(instance_id)
    if detail.job is None or detail.input is None:
        raise Http404("This instance has no manifest to correct.")
    # The address names a later manifest once a child has been corrected without its parent.
    old_id = request.GET.get("manifest") or detail.input.manifest_id
    suggested = suggested_values(detail, old_id)
    return _launch_page(request, detail.job, suggested, corrects=old_id, old=detail.row)


def _launch_page(
    request: ConsoleRequest, job: Job, suggested: Mapping[str, str], corrects: str | None, **context: Any
) -> HttpResponse:
    form = ParameterForm(request, {**job.identity_fields, **job.option_fields}, suggested)
    actor = actor_of(request)
    note = request.POST.get(":note", "")
    launched_id = None

    def submit() -> str:
        nonlocal launched_id
        amend = bool(corrects) and ":amend" in request.POST
        wanted = LaunchRequest.to_launch(job, form.given, corrects=corrects, amend=amend)
        if ":preview" in request.POST:
            context.update(_preview(replace(wanted, must_be_new=True), form))
        else:
            launched_id = operations.launch_in_background(replace(wanted, note=note), actor)
        return f"{wanted} was launched."

    if form.is_valid():
        is_done, outcome = outcome_of(submit)
        if launched_id:
            messages.success(request, outcome)
            return redirect("batchadmin:instance", launched_id)
        if not is_done:
            context["refusal"] = outcome
            context["existing"] = instances.find(job, LaunchRequest.to_launch(job, form.given).identity)
    elif form.denied:  # the form shows the refusal, and the audit log gets it too
        with suppress(Refusal), logging_refusals("launch", actor, note, job.name):
            raise form.denied
    return page(request, "launch", "jobs", job=job, form=form, corrects=corrects, note=note, **context)


def _preview(wanted: LaunchRequest, form: ParameterForm) -> dict[str, Any]:
    valid = validate_launch(wanted, Planning())
    manifest = valid.manifest or valid.child_manifest
    confirmed = form.given
    if manifest and EXPECTED_SHA256 in wanted.job.option_fields:  # what is launched is what was previewed
        confirmed[EXPECTED_SHA256] = manifest.sha256
    effects = []
    if changed := sum(each.count("changed") for each in valid.effects):
        effects.append(f"amend {counted(changed, 'row')}")
    if removed := sum(each.count("removed") for each in valid.effects):
        effects.append(f"replace {counted(removed, 'row')}")
    last_effect = "launch the correction" if wanted.corrects else "launch"
    return {
        "valid": valid,
        "manifest": manifest,
        "plan": preview(wanted.job, None, {**wanted.identity, **valid.options}),
        "confirmed": confirmed,
        "amends": bool(effects),
        "confirm_label": " and ".join([*effects, last_effect]).capitalize(),
    }
