"""A plan's reply. Its `body` is what to post to the same address in order to do what was planned."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from django.http import JsonResponse

from batchadmin.console.api.errors import error_data
from batchadmin.definition.manifests import EXPECTED_SHA256
from batchadmin.definition.parameter_types import to_text
from batchadmin.definition.parameters import parse_parameters
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import Refusal
from batchadmin.operations.planning import Plan, plan_launch


def plan_response(wanted: LaunchRequest, fields: Mapping[str, Any]) -> JsonResponse:
    """`fields` are those of the request that asked for the plan."""
    plan = plan_launch(wanted)
    steps = [replace(step, refusal=Refusal(step.refusal.in_words)) if step.refusal else step for step in plan.steps]
    return JsonResponse(replace(plan, steps=steps).as_data(error_data) | {"body": _body_to_post(plan, fields)})


def _body_to_post(plan: Plan, fields: Mapping[str, Any]) -> dict[str, Any]:
    """It names the planned instance and input, and the kept copy of an upload, which need not be sent again."""
    request = plan.request
    body = {name: value for name, value in fields.items() if name not in ("plan", "next")}
    parameters = _given_options(request)
    if plan.valid.summary:
        body["attempt"] = plan.valid.summary.attempts
    else:
        parameters |= request.identity
        manifest = plan.valid.manifest or plan.valid.child_manifest
        if manifest and EXPECTED_SHA256 in request.job.option_fields:
            parameters[EXPECTED_SHA256] = manifest.sha256
    return body | {"parameters": {name: _as_json(value) for name, value in parameters.items()}}


def _given_options(request: LaunchRequest) -> dict[str, Any]:
    """None stands for one that a restart clears."""
    options: dict[str, Any] = {}
    for name, field in request.job.option_fields.items():
        if request.given.get(name, "").strip():
            options |= parse_parameters({name: field}, request.given, {})
        elif name in request.given:
            options[name] = None
    return options


def _as_json(value: Any) -> Any:
    return value if value is None or isinstance(value, bool | int | float) else to_text(value)
