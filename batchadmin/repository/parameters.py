"""The parameters of executions, stored as Spring Batch stores them."""

from collections.abc import Collection, Mapping
from typing import Any

from batchadmin.definition.parameter_types import BY_JAVA_NAME, java_type, to_text
from batchadmin.repository.models import JobExecutionParameter
from batchadmin.repository.read_once import remembered_by_id

IdentityAndOptions = tuple[dict[str, Any], dict[str, Any]]


def save(execution_id: int, identity: Mapping[str, Any], options: Mapping[str, Any]) -> None:
    JobExecutionParameter.objects.bulk_create(
        JobExecutionParameter(
            job_execution_id=execution_id,
            parameter_name=name,
            parameter_type=java_type(value),
            parameter_value=to_text(value),
            identifying="Y" if name in identity else "N",
        )
        for name, value in {**identity, **options}.items()
    )


def load(execution_id: int) -> IdentityAndOptions:
    return load_many([execution_id])[execution_id]


def options_as_text(execution_id: int) -> dict[str, str]:
    """The execution's options as a form shows them."""
    _, options = load(execution_id)
    return {name: to_text(value) for name, value in options.items()}


def load_all(execution_id: int) -> dict[str, Any]:
    identity, options = load(execution_id)
    return identity | options


@remembered_by_id
def load_many(execution_ids: Collection[int]) -> dict[int, IdentityAndOptions]:
    loaded: dict[int, IdentityAndOptions] = {execution_id: ({}, {}) for execution_id in execution_ids}
    for row in JobExecutionParameter.objects.filter(job_execution_id__in=execution_ids).order_by("parameter_name"):
        identity, options = loaded[row.job_execution_id]
        value = BY_JAVA_NAME[row.parameter_type].convert(row.parameter_value or "")
        if row.identifying == "Y":
            identity[row.parameter_name] = value
        else:
            options[row.parameter_name] = value
    return loaded
