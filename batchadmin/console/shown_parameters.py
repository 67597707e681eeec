"""Stored parameters as a page shows them: under the labels of the launch form, and uploads by their names."""

from collections.abc import Mapping

from django.forms.utils import pretty_name

from batchadmin.definition.job import Job
from batchadmin.definition.parameters import shown_source


def shown_parameters(job: Job | None, values: Mapping[str, str]) -> list[tuple[str, str]]:
    fields = {**job.identity_fields, **job.option_fields} if job else {}
    labels = {name: str(field.label) for name, field in fields.items() if field.label}
    return [(labels.get(name) or pretty_name(name), shown_source(value)) for name, value in values.items()]
