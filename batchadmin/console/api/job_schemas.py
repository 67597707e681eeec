"""A job's parameters as JSON Schema."""

from datetime import date
from decimal import Decimal
from uuid import UUID

from django import forms

from batchadmin.console.api.body import Schema
from batchadmin.console.api.fields import choices_of
from batchadmin.definition.job import RUN_ID, Job
from batchadmin.definition.parameter_types import type_of_field
from batchadmin.definition.parameters import SourceField, label_of, needs_value

_SCHEMAS: dict[type, Schema] = {
    bool: {"type": "boolean"},
    int: {"type": "integer", "format": "int64"},
    float: {"type": "number"},
    Decimal: {"type": ["string", "number"]},
    date: {"type": "string", "format": "date"},
    UUID: {"type": "string", "format": "uuid"},
}


def parameters_schema(job: Job) -> Schema:
    fields = job.parameter_fields
    properties = {name: _schema(name, field) for name, field in fields.items()}
    # An upload, the next run_id or the import that is mended can stand in for these.
    sources = [name for name, field in fields.items() if isinstance(field, SourceField)]
    may_be_left_out = {*sources, RUN_ID, *job.own_settings} if job.file_readers else {*sources, RUN_ID}
    required = [name for name, field in fields.items() if needs_value(field) and name not in may_be_left_out]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _schema(name: str, field: forms.Field) -> Schema:
    kind = type_of_field(field)
    assert kind
    sentences = ["Required." if needs_value(field) else "", str(field.help_text), f"It is {kind.expected}."]
    schema = {
        **_SCHEMAS.get(kind.python, {"type": "string"}),
        "title": label_of(name, field),
        "description": " ".join(filter(None, sentences)),
    }
    if isinstance(field, forms.ChoiceField):
        schema["enum"] = choices_of(field)
    return schema
