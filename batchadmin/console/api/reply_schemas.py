"""The replies as JSON Schema. Each may gain fields, so none forbids others."""

from typing import Any

from batchadmin.console.api.body import Schema
from batchadmin.queries.calendar import STATES
from batchadmin.queries.files import FileKind
from batchadmin.reconciliation import records
from batchadmin.ways_forward import WayForward

_TEXT = {"type": "string"}
_INTEGER = {"type": "integer"}
_BOOLEAN = {"type": "boolean"}
_OBJECT = {"type": "object"}
_MOMENT = {"type": "string", "description": "In ISO 8601."}
_ADDRESS = {"type": "string", "description": "A path on this server."}


def reference(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _object(optional: Schema | None = None, /, **required: Schema) -> Schema:
    return {"type": "object", "properties": required | (optional or {}), "required": list(required)}


def _list(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _map(value: Schema) -> Schema:
    return {"type": "object", "additionalProperties": value}


def _or_null(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


_COUNTS = dict.fromkeys(["read", "written", "present", "amended", "filtered", "rejected"], _INTEGER)
_STATE = {
    "type": "string",
    "description": "The status, or what matters more, such as WORKER_LOST or AWAITING_APPROVAL.",
}
_SLOT: dict[str, Schema] = {
    "slot": {"type": "string", "description": "Its date, or its time in UTC."},
    "due": _MOMENT,
    "state": {"enum": list(STATES)},
    "note": _TEXT,
    "instance": _or_null(_INTEGER),
    "asked_by": _TEXT,
}

SCHEMAS: dict[str, Any] = {
    "Refusal": _object(
        type=_TEXT,
        message=_TEXT,
        ways_forward=_list(_object(kind={"enum": [way.kind for way in WayForward.__subclasses__()]})),
    ),
    "Error": _object(
        {"errors": _map(_list(_TEXT))},
        error=reference("Refusal"),
        instance=_or_null(_INTEGER),
        address=_or_null(_ADDRESS),
    ),
    "Outcome": _object(
        instance=_INTEGER, address=_ADDRESS, message=_TEXT, follow_up_refusal=_or_null(reference("Refusal"))
    ),
    "Job": _object(
        name=_TEXT,
        description=_TEXT,
        team=_or_null(_TEXT),
        identity=_list(_TEXT),
        options=_list(_TEXT),
        steps=_list(_TEXT),
        parameters=_map(_OBJECT),
        launch=_ADDRESS,
        schedule=_or_null(_ADDRESS),
    ),
    "Jobs": _object(jobs=_list(reference("Job"))),
    "Schedule": _object(
        job=_TEXT,
        cron=_TEXT,
        timezone=_TEXT,
        each=_or_null(_TEXT),
        next_run=_or_null(_MOMENT),
        paused=_or_null(_object(at=_MOMENT, by=_TEXT, reason=_TEXT)),
        problem=_TEXT,
        needing_a_person=_map(_INTEGER),
        schedulers=_object(alive=_INTEGER, last_seen=_or_null(_MOMENT)),
        slots=_list(_object(**_SLOT)),
    ),
    "ScheduleOutcome": _object(job=_TEXT, address=_ADDRESS, message=_TEXT),
    "BackfillPlan": _object(status={"const": "PLANNED"}, slots=_list(_object(**_SLOT, will_run=_BOOLEAN))),
    "Manifest": _object(
        id=_TEXT, count=_or_null(_INTEGER), sha256=_TEXT, corrects=_or_null(_TEXT), mends=_or_null(_TEXT)
    ),
    "Step": _object(
        name=_TEXT,
        status=_TEXT,
        exit_code=_TEXT,
        error=_or_null(_TEXT),
        child=_or_null(_INTEGER),
        position=_INTEGER,
        total=_or_null(_INTEGER),
        **_COUNTS,
    ),
    "File": _object(
        instance=_INTEGER,
        kind={"enum": list(FileKind)},
        step=_TEXT,
        name=_TEXT,
        size=_INTEGER,
        sha256=_TEXT,
        address=_or_null(_ADDRESS),
    ),
    "Instance": _object(
        instance=_INTEGER,
        address=_ADDRESS,
        job=_TEXT,
        execution=_INTEGER,
        status=_TEXT,
        state=_STATE,
        exit_code=_or_null(_TEXT),
        attempts=_INTEGER,
        error=_or_null(_object(type=_TEXT, message=_TEXT)),
        parameters=_map(_TEXT),
        manifest=_or_null(reference("Manifest")),
        steps=_list(reference("Step")),
        totals=_map(_object(**_COUNTS)),
        approvals=_list(_OBJECT),
        unknown_outcomes=_list(_object(instance=_INTEGER, key=_TEXT, idempotency_key=_TEXT, at=_MOMENT)),
        parents=_list(_INTEGER),
        children=_map(_INTEGER),
        undo=_or_null(_INTEGER),
        is_undone=_BOOLEAN,
        files=_list(reference("File")),
        record_lists=_object(**dict.fromkeys(records.LISTS, _ADDRESS)),
        rejects=_list(_object(step=_TEXT, count=_INTEGER, address=_ADDRESS)),
    ),
    "InstanceRow": _object(
        id=_INTEGER,
        job=_TEXT,
        label=_TEXT,
        status=_TEXT,
        state=_STATE,
        attempts=_INTEGER,
        error=_TEXT,
        records=_INTEGER,
        rejected=_INTEGER,
        seconds={"type": "number"},
        created_at=_MOMENT,
        updated_at=_MOMENT,
    ),
    "Instances": _object(instances=_list(reference("InstanceRow")), before=_or_null(_INTEGER)),
    "Plan": _object(
        status={"const": "PLANNED"},
        job=_TEXT,
        instance=_or_null(_INTEGER),
        body=_OBJECT | {"description": "Post this to the same address to carry the plan out."},
        manifest=_or_null(reference("Manifest")),
        plan=_list(_object(job=_TEXT, name=_TEXT, action=_TEXT, description=_TEXT)),
        records=_list(_OBJECT),
        correction=_list(_OBJECT),
        needs_amend=_BOOLEAN,
        needs_missing=_BOOLEAN,
        needs_approval_to=_list(_TEXT),
        refusals=_list(reference("Refusal")),
        warnings=_list(reference("Refusal")),
        changes_to_accept=_list(_TEXT),
    ),
    "UndoPlan": _object(status={"const": "PLANNED"}, tables=_list(_OBJECT), stays=_list(_TEXT), unchecked=_list(_TEXT)),
}
