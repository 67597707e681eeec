"""A job's schedule, and the operations on it."""

from dataclasses import asdict

from django.http import HttpRequest, JsonResponse

from batchadmin.console.access import OPERATE, POST, VIEW
from batchadmin.console.api.access import actor_of, api_view
from batchadmin.console.api.addresses import address
from batchadmin.console.api.body import reading_body
from batchadmin.console.api.errors import NoSuchAddress
from batchadmin.console.api.fields import fields_of
from batchadmin.console.api.request_keys import key_of
from batchadmin.definition.job import Job
from batchadmin.operations.backfilling import preview_backfill, refuse_bad_range
from batchadmin.operations.schedule_forms import RangeForm
from batchadmin.operations.schedules import ScheduleOperation
from batchadmin.queries.schedules import schedule_rows, slot_rows
from batchadmin.repository import keyed_requests, permitted
from batchadmin.repository.scheduler_heartbeats import schedulers
from batchadmin.teams import Right

MOST_SLOTS = 2000  # in a reply, which is more than the minutes of any day


@api_view()
def schedule(request: HttpRequest, name: str) -> JsonResponse:
    job = _scheduled_job(name, VIEW)
    slots = []
    if request.GET.get("first") or request.GET.get("last"):
        wanted = RangeForm(request.GET).arguments()
        refuse_bad_range(job, limit=MOST_SLOTS, **wanted)
        slots = [slot.as_data() for slot in slot_rows(job, **wanted)]
    (row,) = schedule_rows([job])
    return JsonResponse(row.as_data() | {"schedulers": asdict(schedulers()), "slots": slots})


@api_view(POST)
def perform(request: HttpRequest, name: str, operation: ScheduleOperation) -> JsonResponse:
    job = _scheduled_job(name, OPERATE)
    with reading_body(request, fields_of(operation)) as body:
        arguments = operation.form(body.fields).arguments()  # first, so that a mistake does not use the key up
        if body.fields.get("plan"):
            planned = preview_backfill(job, arguments["first"], arguments["last"])
            return JsonResponse({"status": "PLANNED", "slots": [each.as_data() for each in planned]})
        key = key_of(request, f"{operation.name} schedule {job.name}", body)
        keyed = keyed_requests.begin_operation(key) if key else None
        if keyed and keyed.outcome:
            return _outcome_response(job, keyed.outcome)
        message = operation.perform(job.name, actor_of(request), body.fields)
        if keyed:
            keyed_requests.end_operation(keyed, message, None)
    return _outcome_response(job, message)


def _outcome_response(job: Job, message: str) -> JsonResponse:
    return JsonResponse({"job": job.name, "address": address("schedule", job.name), "message": message})


def _scheduled_job(name: str, right: Right) -> Job:
    job = permitted.job(name, right)
    if job.schedule is None:
        raise NoSuchAddress(f"{job.name} has no schedule.")
    return job
