"""The API's description in OpenAPI 3.1, with the jobs that the caller may see."""

from collections.abc import Mapping, Sequence
from typing import Any

from django.http import HttpRequest, JsonResponse
from django.urls import reverse

from batchadmin.console.api import request_keys
from batchadmin.console.api.access import api_view
from batchadmin.console.api.body import JSON, MULTIPART, Schema
from batchadmin.console.api.fields import LAUNCH_FIELDS, fields_of, required_by
from batchadmin.console.api.job_schemas import parameters_schema
from batchadmin.console.api.operating import success_status
from batchadmin.console.api.reply_schemas import SCHEMAS, reference
from batchadmin.console.filters import TABS
from batchadmin.definition.job import Job
from batchadmin.definition.parameters import SourceField
from batchadmin.items.files.rejects_workbook import CONTENT_TYPE
from batchadmin.operations.schedules import SCHEDULE_OPERATIONS, ScheduleOperation
from batchadmin.operations.table import OPERATIONS, Operation
from batchadmin.reconciliation import records
from batchadmin.repository import permitted

Description = dict[str, Any]

_TEXT = {"type": "string"}
_BYTES = {"contentMediaType": "application/octet-stream", "format": "binary"}
_DAY = {"type": "string", "format": "date"}
_ERRORS = {
    "400": "The request, a parameter or the input is not valid.",
    "401": "There is no valid token.",
    "403": "The token's user may not do this, or may not name that path.",
    "404": "It does not exist, or the token's user may not see it.",
    "409": "The request was refused because of the current state of the job or instance.",
    "503": "The database or the broker is unavailable. Send the same request again.",
    "default": "Any other error, such as 405, 410, 411 or 413.",
}


def _parameter(place: str, name: str, schema: Schema, description: str = "") -> Description:
    return {"in": place, "name": name, "required": place == "path", "schema": schema, "description": description}


_ID = _parameter("path", "instance_id", {"type": "integer", "format": "int64"})
_NAME = _parameter("path", "name", _TEXT)
_KEY = _parameter(
    "header",
    request_keys.HEADER,
    {"type": "string", "pattern": request_keys.PATTERN},
    "A retry with the same key and body gets the first reply, and does nothing more.",
)
_RANGE = [
    _parameter("query", "first", _TEXT, "The first day or time. Without it, no slots are listed."),
    _parameter("query", "last", _TEXT, "The last day or time. By default, the same as the first."),
]
_FILTERS = [
    _parameter("query", "status", {"type": "string", "enum": list(TABS)}),
    _parameter("query", "job", _TEXT),
    _parameter("query", "q", _TEXT, "Words to search for."),
    _parameter("query", "since", _DAY),
    _parameter("query", "until", _DAY),
    _parameter("query", "before", {"type": "integer"}, "The `before` of the previous page."),
]


@api_view()
def description(request: HttpRequest) -> JsonResponse:
    paths = {
        **_reading_paths(),
        **{f"/api/jobs/{job.name}/launch/": _launch(job) for job in permitted.jobs_with_children()},
        **{f"/api/instances/{{instance_id}}/{each.name}/": _operation(each) for each in OPERATIONS.values()},
        **{f"/api/jobs/{{name}}/schedule/{name}/": _of_schedule(each) for name, each in SCHEDULE_OPERATIONS.items()},
    }
    return JsonResponse(
        {
            "openapi": "3.1.0",
            "info": {"title": "batchadmin", "version": "1"},
            "servers": [{"url": reverse("batchadmin:home").removesuffix("/") or "/"}],
            "security": [{"token": []}],
            "paths": paths,
            "components": {
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
                "schemas": SCHEMAS,
                "responses": {status: _json(meaning, "Error") for status, meaning in _ERRORS.items()},
            },
        }
    )


def _reading_paths() -> Description:
    instance = "/api/instances/{instance_id}/"
    listing = _parameter("path", "listing", {"type": "string", "enum": list(records.LISTS)})
    step = _parameter("query", "step", _TEXT, "The step whose rejects to download, if several steps have some.")
    return {
        "/api/openapi.json": _get("describe", _reply("This description.", JSON, {"type": "object"})),
        "/api/jobs/": _get("list_jobs", _json("The jobs.", "Jobs")),
        "/api/jobs/{name}/": _get("get_job", _json("A job.", "Job"), _NAME),
        "/api/jobs/{name}/schedule/": _get(
            "get_schedule", _json("A job's schedule, with its slots in a range.", "Schedule"), _NAME, *_RANGE
        ),
        "/api/instances/": _get("list_instances", _json("A page of instances, newest first.", "Instances"), *_FILTERS),
        instance: _get("get_instance", _json("An instance, with the addresses of its downloads.", "Instance"), _ID),
        instance + "files/{key}/": _get(
            "get_file",
            _reply("An export, an attachment or the kept input.", "application/octet-stream", _BYTES),
            _ID,
            _parameter("path", "key", _TEXT),
        ),
        instance + "{listing}.csv": _get("get_records", _reply("A list of records.", "text/csv"), _ID, listing),
        instance + "rejects.xlsx": _get("get_rejects", _reply("The rejects left to mend.", CONTENT_TYPE), _ID, step),
    }


def _get(name: str, reply: Description, *parameters: Description) -> Description:
    return {"get": _method(name, reply["description"], {"200": reply}, parameters)}


def _launch(job: Job) -> Description:
    uploads = {name: _BYTES for name, field in job.parameter_fields.items() if isinstance(field, SourceField)}
    replies = {"200": _json("With `plan`, what would happen.", "Plan"), "202": _outcome("It has been launched.")}
    method = _method(f"launch_{job.name}", f"Launch {job.name}. {job.description}".strip(), replies, [_KEY])
    parameters = parameters_schema(job)
    required = {"required": ["parameters"]} if parameters["required"] else {}
    body = _body(LAUNCH_FIELDS | {"parameters": parameters}, uploads, required)
    return {"post": method | {"requestBody": body}}


def _operation(operation: Operation) -> Description:
    fields = fields_of(operation)
    replies = {str(success_status(operation)): _outcome("It was accepted.")}
    if "plan" in fields:
        replies["200"] = _json("With `plan`, what would happen.", "UndoPlan" if operation.name == "undo" else "Plan")
    summary = operation.help
    if operation.begins_an_attempt:
        summary += f" It needs `attempt` or an {request_keys.HEADER}."
    uploads = {}
    if "parameters" in fields:
        options = (each for job in permitted.jobs_with_children() for each in job.restart_options.items())
        uploads = {name: _BYTES for name, field in options if isinstance(field, SourceField)}
    required: Schema = {"required": required_by(operation)} if required_by(operation) else {}
    if required and "plan" in fields:
        required = {"anyOf": [required, {"required": ["plan"]}]}
    body = _body(fields, uploads, required)
    return {"post": _method(operation.name, summary, replies, [_ID, _KEY]) | {"requestBody": body}}


def _of_schedule(operation: ScheduleOperation) -> Description:
    fields = fields_of(operation)
    reply = _json("It was done.", "ScheduleOutcome")
    if "plan" in fields:
        either = {"oneOf": [reference("ScheduleOutcome"), reference("BackfillPlan")]}
        reply = _reply("It was done or, with `plan`, what would happen.", JSON, either)
    required: Schema = {"required": required_by(operation)} if required_by(operation) else {}
    method = _method(operation.name, operation.help, {"200": reply}, [_NAME, _KEY])
    return {"post": method | {"requestBody": _body(fields, {}, required)}}


def _method(name: str, summary: str, replies: Description, parameters: Sequence[Description]) -> Description:
    errors = {status: {"$ref": f"#/components/responses/{status}"} for status in _ERRORS}
    return {"operationId": name, "summary": summary, "parameters": parameters, "responses": replies | errors}


def _body(fields: Mapping[str, Schema], uploads: Mapping[str, Schema], required: Schema) -> Description:
    schema = {"type": "object", "properties": fields, "additionalProperties": False, **required}
    content: Description = {JSON: {"schema": schema}}
    if uploads:
        content[MULTIPART] = {
            "schema": schema | {"properties": {**uploads, **fields}},
            "encoding": {name: {"contentType": JSON} for name, field in fields.items() if field["type"] != "string"},
        }
    return {"content": content, "required": bool(required)}


def _reply(meaning: str, media_type: str, schema: Schema | None = None) -> Description:
    return {"description": meaning, "content": {media_type: {"schema": schema} if schema else {}}}


def _json(meaning: str, schema_name: str) -> Description:
    return _reply(meaning, JSON, reference(schema_name))


def _outcome(meaning: str) -> Description:
    location = {"required": True, "schema": _TEXT, "description": "The instance's address."}
    return _json(meaning, "Outcome") | {"headers": {"Location": location}}
