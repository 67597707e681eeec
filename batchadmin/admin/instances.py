"""The admin of job instances, from which links lead to every other table."""

from typing import Any

from django.contrib import admin
from django.db import transaction
from django.http import HttpRequest
from django.urls import URLPattern, path
from django.utils.html import format_html, format_html_join

from batchadmin import queries, teams
from batchadmin.admin import operating
from batchadmin.admin.access import acting_for_user, may_anywhere
from batchadmin.admin.base import ByInstanceAdmin
from batchadmin.admin.columns import Column, badge, first_words
from batchadmin.admin.links import instance_link, row_link
from batchadmin.repository import relatives
from batchadmin.repository.models import Action, JobExecution, JobInstance, StepExecution
from batchadmin.teams import Right
from batchadmin.templatetags.batchadmin_console import moment
from batchadmin.text import duration


@admin.display(description="Identity")
def identity(instance: Any) -> str:
    return str(instance.instance_row.label) or "-"


@admin.display(description="Status")
def status(instance: Any) -> str:
    row = instance.instance_row
    if row.undo:
        return format_html("{} {}", badge(row), row_link(JobInstance, row.undo, f"by instance {row.undo}"))
    if row.superseded_by:
        successor = row_link(JobInstance, row.superseded_by, f"by instance {row.superseded_by}")
        return format_html("{} {}", badge(row), successor)
    return badge(row)


@admin.display(description="Attempts")
def attempts(instance: Any) -> str:
    return str(instance.instance_row.attempts)


@admin.display(description="Records")
def records(instance: Any) -> str:
    row = instance.instance_row
    return f"{row.records:,}, with {row.rejected:,} rejected" if row.rejected else f"{row.records:,}"


@admin.display(description="Working time")
def working_time(instance: Any) -> str:
    return duration(instance.instance_row.duration)


@admin.display(description="First launch")
def first_launch(instance: Any) -> str:
    return moment(instance.instance_row.created_at)


@admin.display(description="Last change")
def last_change(instance: Any) -> str:
    return moment(instance.instance_row.updated_at)


@admin.display(description="Error")
def error(instance: Any) -> str:
    return str(instance.instance_row.error) or "-"


@admin.display(description="Instance")
def name_and_error(instance: Any) -> str:
    row = instance.instance_row
    return format_html('{}<div class="batch-error">{}</div>', instance_link(row), first_words(row.error))


@admin.display(description="Parents")
def parents(instance: Any) -> str:
    return _family(instance.instance_row.parents)


@admin.display(description="Children")
def children(instance: Any) -> str:
    return _family(relatives.child_ids([instance.pk])[instance.pk])


def _family(instance_ids: list[int]) -> str:
    rows = queries.instance_rows(instance_ids).values()
    return format_html_join("", "<div>{} {}</div>", ((instance_link(row), badge(row)) for row in rows)) or "-"


class JobInstanceAdmin(ByInstanceAdmin):
    columns = [name_and_error, status, attempts, last_change]
    is_on_index = True
    instance_path = "pk"
    tables_below = [JobExecution, StepExecution, Action]

    @property
    def actions(self) -> list[operating.AdminAction]:  # type: ignore[override]
        return operating.admin_actions()

    def instance_columns(self) -> list[Column]:
        return []

    def details(self) -> list[Any]:
        figures = [attempts, records, working_time, first_launch, last_change]
        return ["job_name", identity, status, error, *figures, parents, children, "job_key"]

    def has_operate_permission(self, request: HttpRequest) -> bool:
        return may_anywhere(request, Right.OPERATE)

    def tools(self, request: HttpRequest, row: Any) -> list[tuple[str, str]]:
        buttons = operating.buttons_for(row.instance_row) if teams.may(Right.OPERATE, row.instance_row.team) else []
        return [*buttons, *super().tools(request, row)]

    def get_urls(self) -> list[URLPattern]:
        # Operations commit by themselves, so ATOMIC_REQUESTS must not wrap them.
        view = transaction.non_atomic_requests(self.admin_site.admin_view(acting_for_user(operating.operate)))
        operate = path("operate/<slug:name>/", view, {"model_admin": self}, name="batchadmin_jobinstance_operate")
        return [operate, *super().get_urls()]
