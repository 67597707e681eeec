"""How the tables lead to each other, and to the console."""

from typing import Any

from django.db.models import Model
from django.urls import NoReverseMatch, reverse
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.text import Truncator

from batchadmin.queries import InstanceRow
from batchadmin.repository.models import JobExecution, JobInstance, StepExecution

# What a row can belong to, by the name that narrows a list to it, as in ?execution=12.
OWNERS: dict[str, type[Model]] = {"step": StepExecution, "execution": JobExecution, "instance": JobInstance}
_OWNER_FIELDS = ("step", "step_execution", "execution", "job_execution", "instance", "job_instance")


def owner_paths(model: type[Model]) -> dict[str, str]:
    """The shortest lookup from a row to each of its owners."""
    paths: dict[str, str] = {}
    for owner, owner_model in OWNERS.items():
        for field in model._meta.fields:
            if field.name in _OWNER_FIELDS and field.related_model is owner_model:
                paths |= {name: f"{field.name}__{path}" for name, path in owner_paths(owner_model).items()}
                paths[owner] = field.name
    return paths


def list_url(model: type[Model]) -> str:
    return reverse(f"admin:batchadmin_{model._meta.model_name}_changelist")


def row_link(model: type[Model], pk: Any, text: str = "") -> SafeString:
    url = reverse(f"admin:batchadmin_{model._meta.model_name}_change", args=[pk])
    return format_html('<a href="{}">{}</a>', url, text or f"#{pk}")


def instance_link(row: InstanceRow) -> SafeString:
    return row_link(JobInstance, row.id, Truncator(f"{row.job} {row.label}".strip()).chars(120))


def console_url(page: str, instance_id: int) -> str | None:
    """None in a project that has the admin without the console."""
    try:
        return reverse(f"batchadmin:{page}", args=[instance_id])
    except NoReverseMatch:
        return None
