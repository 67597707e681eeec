"""A job's parameters as JSON Schema."""

from datetime import date
from decimal import Decimal
from uuid import UUID

from django import forms

from batchadmin.console.api.body import Schema
from batchadmin.console.api.fields import choices_of
from batchadmin.definition.job import Job
from batchadmin.definition.parameter_types import type_of_field
from batchadmin.definition.parameters import label_of

_SCHEMAS: dict[type, Schema] = {
    bool: {"type": "boolean"},
    int: {"type": "integer", "format": "int64"},
    float: {"type": "number"},
    Decimal: {"type": ["string", "number"]},
    date: {"type": "string", "format": "date"},
    UUID: {"type": "string", "format": "uuid"},
}


def parameters_schema(job: Job) -> Schema:
    """It requires none of them, since an upload, the next run_id or a mended import can stand in for one."""
    fields = {**job.identity_fields, **job.option_fields}
    properties = {name: _schema(name, field) for name, field in fields.items()}
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _schema(name: str, field: forms.Field) -> Schema:
    kind = type_of_field(field)
    assert kind
    is_required = field.required and field.initial in (None, "")
    sentences = ["Required." if is_required else "", str(field.help_text), f"It is {kind.expected}."]
    schema = {
        **_SCHEMAS.get(kind.python, {"type": "string"}),
        "title": label_of(name, field),
        "description": " ".join(filter(None, sentences)),
    }
    if isinstance(field, forms.ChoiceField):
        schema["enum"] = choices_of(field)
    return schema
