"""The fields of each request's body."""

from typing import Any

from django import forms
from django.utils.choices import flatten_choices

from batchadmin.console.api.body import Schema
from batchadmin.engine.request import KEEP, REMOVE
from batchadmin.operations.schedules import ScheduleOperation
from batchadmin.operations.table import Operation


def _field(kind: str, description: str, **more: Any) -> Schema:
    return {"type": kind, "description": description, **more}


_AMEND = _field("boolean", "Let a correction change the rows that it corrects.")
_MISSING = _field("string", "What to do with stored rows that the correction lacks.", enum=[REMOVE, KEEP])
_PLAN = _field("boolean", "Say what would happen, and change nothing.")
_ATTEMPT = _field(
    "integer", "The instance's `attempts`, as last read. Any other is refused as stale.", minimum=1, maximum=2**31 - 1
)
_ANY_VALUE = {"type": ["string", "number", "boolean", "null"]}

LAUNCH_FIELDS = {
    "parameters": _field("object", "The job's identifying parameters and options."),
    "next": _field("boolean", "Take the next run_id. It needs an Idempotency-Key."),
    "corrects": _field("string", "Launch as a correction of the manifest with this id."),
    "mends": _field("string", "Load the file as mended rejects of the manifest with this id."),
    "amend": _AMEND,
    "missing": _MISSING,
    "note": _field("string", "For the audit log."),
    "plan": _PLAN,
}
_BEYOND_THE_FORM = {
    "restart": {
        "parameters": _field("object", "The options to change. Null clears one.", additionalProperties=_ANY_VALUE),
        "amend": _AMEND,
        "missing": _MISSING,
        "accept_changes": _field("boolean", "Restart although the job has changed, as the plan describes."),
        "plan": _PLAN,
    },
    "undo": {"plan": _PLAN},
    "backfill": {"plan": _PLAN},
}


def fields_of(operation: Operation | ScheduleOperation) -> dict[str, Schema]:
    of_form = {name: _of_form_field(field) for name, field in operation.form.base_fields.items()}
    of_instance = {"attempt": _ATTEMPT} if isinstance(operation, Operation) else {}
    return {**of_form, **of_instance, **_BEYOND_THE_FORM.get(operation.name, {})}


def required_by(operation: Operation | ScheduleOperation) -> list[str]:
    return [name for name, field in operation.form.base_fields.items() if field.required]


def _of_form_field(field: forms.Field) -> Schema:
    kind = "boolean" if isinstance(field, forms.BooleanField) else "string"
    schema = _field(kind, f"{'Required. ' if field.required else ''}{field.help_text}".strip())
    if isinstance(field, forms.ChoiceField):
        schema["enum"] = choices_of(field)
    return schema


def choices_of(field: forms.ChoiceField) -> list[str]:
    choices: Any = field.choices
    return [str(value) for value, _ in flatten_choices(choices)]
