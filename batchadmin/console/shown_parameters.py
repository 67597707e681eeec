"""Stored parameters as a page shows them: under the labels of the launch form, and uploads by their names."""

from collections.abc import Mapping

from batchadmin.definition.job import Job
from batchadmin.definition.parameters import label_of, shown_value


def shown_parameters(job: Job | None, values: Mapping[str, str]) -> list[tuple[str, str]]:
    fields = job.parameter_fields if job else {}
    return [(label_of(name, fields.get(name)), shown_value(fields.get(name), value)) for name, value in values.items()]
