from dataclasses import replace

from django.http import JsonResponse

from batchadmin.console.api.errors import error_data
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import Refusal
from batchadmin.operations.planning import plan_launch


def plan_response(wanted: LaunchRequest) -> JsonResponse:
    """Its `parameters` name the kept copy of an upload, so that the launch need not send the file again."""
    plan = plan_launch(wanted)
    steps = [replace(step, refusal=Refusal(step.refusal.in_words)) if step.refusal else step for step in plan.steps]
    return JsonResponse(replace(plan, steps=steps).as_data(error_data) | {"parameters": wanted.given})
