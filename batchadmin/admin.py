"""The repository in Django admin: all of it can be searched, and none of it edited."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.admin.helpers import ActionForm
from django.db import transaction
from django.db.models import QuerySet
from django.forms.utils import pretty_name
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import NoReverseMatch, reverse
from django.utils.html import format_html_join

from batchadmin import models
from batchadmin.console.access import OPERATE
from batchadmin.console.results import add_message, outcome_in_bulk
from batchadmin.operations.bulk import perform_in_bulk
from batchadmin.operations.table import OPERATIONS, Operation
from batchadmin.repository.actions import Actor


class HistoryAdmin(admin.ModelAdmin):
    show_full_result_count = False

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


def _bulk_operations() -> list[Operation]:
    return [operation for operation in OPERATIONS.values() if operation.bulk]


class OperationsForm(ActionForm):
    """Has the fields of every bulk operation. They are optional here, and the chosen operation checks its own."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for operation in _bulk_operations():
            for name, field in operation.form().fields.items():
                self.fields[name] = forms.Field(required=False, widget=field.widget, label=f"{pretty_name(name)}:")


def _admin_action(operation: Operation) -> Callable[..., None]:
    description = f"{operation.name.capitalize()} selected instances"
    if operation.bulk and operation.bulk.is_final:
        description += " for good"
    if operation.bulk and operation.bulk.abandons_children:
        description += ", with their unfinished children"

    @admin.action(description=description, permissions=["operate"])
    def action(model_admin: admin.ModelAdmin, request: HttpRequest, instances: QuerySet) -> None:
        instance_ids = list(instances.values_list("pk", flat=True))
        # Operations commit by themselves, so under ATOMIC_REQUESTS they follow the request's commit.
        transaction.on_commit(partial(_perform, operation, request, instance_ids))

    action.__name__ = operation.name  # Django takes the action's name from the function
    return action


def _perform(operation: Operation, request: HttpRequest, instance_ids: list[int]) -> None:
    actor = Actor(request.user.get_username(), "admin")
    for result in perform_in_bulk(operation, dict.fromkeys(instance_ids), actor, request.POST):
        is_done, text = outcome_in_bulk(result)
        add_message(request, text, is_done=is_done)


@admin.action(description="Undo the selected instance, after a preview", permissions=["operate"])
def undo(model_admin: admin.ModelAdmin, request: HttpRequest, instances: QuerySet) -> HttpResponse | None:
    """An undo removes rows, so it is never done in bulk or unseen."""
    instance_ids = list(instances.values_list("pk", flat=True)[:2])
    if len(instance_ids) != 1:
        add_message(request, "Select one instance, since each undo has a preview of its own.", is_done=False)
        return None
    try:
        return redirect(reverse("batchadmin:undo-preview", args=instance_ids))
    except NoReverseMatch:
        text = "The preview is a page of the console, whose URLs this project lacks. Use the batch command instead."
        add_message(request, text, is_done=False)
        return None


@admin.register(models.JobInstance)
class JobInstanceAdmin(HistoryAdmin):
    list_display = ["id", "job_name", "summary__label", "status", "summary__attempts", "summary__updated_at"]
    list_select_related = ["summary"]
    list_filter = ["summary__status", "summary__is_undone", "job_name"]
    search_fields = ["=id", "job_name", "job_key", "summary__label"]
    action_form = OperationsForm

    @property
    def actions(self) -> list[Callable[..., HttpResponse | None]]:  # type: ignore[override]
        return [*map(_admin_action, _bulk_operations()), undo]

    @admin.display(ordering="summary__status")
    def status(self, instance: models.JobInstance) -> str:
        summary = instance.summary
        if summary.is_undone:
            return f"{summary.get_status_display()}, undone by {summary.undo_id}"
        if summary.undo_id:
            return f"{summary.get_status_display()}, being undone by {summary.undo_id}"
        return summary.get_status_display()

    def has_operate_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perms(OPERATE)


@admin.register(models.JobExecution)
class JobExecutionAdmin(HistoryAdmin):
    list_display = ["id", "job_instance", "status", "exit_code", "start_time", "end_time"]
    list_filter = ["status"]
    search_fields = ["=id", "job_instance__job_name", "parameters__parameter_value", "exit_message"]
    readonly_fields = ["job_parameters"]

    @admin.display(description="Parameters")
    def job_parameters(self, execution: models.JobExecution) -> str:
        """Admin cannot register a table with a composite key."""
        rows = execution.parameters.order_by("-identifying", "parameter_name")
        return format_html_join(
            "",
            "<div><code>{}</code> ({}{})</div>",
            ((row, row.parameter_type, ", identifying" if row.identifying == "Y" else "") for row in rows),
        )


@admin.register(models.StepExecution)
class StepExecutionAdmin(HistoryAdmin):
    list_display = ["id", "step_name", "job_execution", "status", "read_count", "write_count", "commit_count"]
    list_filter = ["status"]
    search_fields = ["=id", "step_name", "job_execution__job_instance__job_name", "exit_message"]


@admin.register(models.JobExecutionContext, models.StepExecutionContext)
class ContextAdmin(HistoryAdmin):
    list_display = ["__str__", "short_context"]
    search_fields = ["short_context", "serialized_context"]


@admin.register(models.InstanceSummary)
class InstanceSummaryAdmin(HistoryAdmin):
    list_display = ["instance", "label", "status", "is_undone", "attempts", "updated_at"]
    list_filter = ["status", "is_undone"]
    search_fields = ["job_name", "label", "error"]


@admin.register(models.Manifest)
class ManifestAdmin(HistoryAdmin):
    list_display = ["manifest_id", "job_name", "record_count", "sha256", "verified_at"]
    search_fields = ["manifest_id", "job_name", "version", "sha256", "source"]


@admin.register(models.Lease, models.PartitionLease)
class LeaseAdmin(HistoryAdmin):
    list_display = ["__str__", "host", "pid", "expires_at"]
    search_fields = ["host", "=pid"]


@admin.register(models.Partition)
class PartitionAdmin(HistoryAdmin):
    list_display = ["step", "whole", "records_before", "value"]
    search_fields = ["step__step_name", "value"]


@admin.register(models.Checkpoint)
class CheckpointAdmin(HistoryAdmin):
    list_display = ["step", "position", "total", "present_count", "resumed"]
    search_fields = ["step__step_name", "cursor"]


@admin.register(models.JobContextVersion)
class JobContextVersionAdmin(HistoryAdmin):
    list_display = ["execution", "number", "step"]
    search_fields = ["text"]


@admin.register(models.ExecutionRelease)
class ExecutionReleaseAdmin(HistoryAdmin):
    list_display = ["execution", "name"]
    search_fields = ["name"]


@admin.register(models.ChildLink)
class ChildLinkAdmin(HistoryAdmin):
    list_display = ["step", "instance", "execution"]
    search_fields = ["step__step_name", "instance__job_name"]


@admin.register(models.Reject)
class RejectAdmin(HistoryAdmin):
    list_display = ["record", "line", "step", "error_type", "reason"]
    list_filter = ["phase"]
    search_fields = ["key", "error_type", "reason", "text"]


@admin.register(models.Amendment)
class AmendmentAdmin(HistoryAdmin):
    list_display = ["key", "kind", "step", "record"]
    list_filter = ["kind"]
    search_fields = ["key", "before", "after"]


@admin.register(models.SavedLayout)
class SavedLayoutAdmin(HistoryAdmin):
    search_fields = ["job_name", "name"]


@admin.register(models.Preparation)
class PreparationAdmin(HistoryAdmin):
    search_fields = ["step__step_name"]


@admin.register(models.SyncMark)
class SyncMarkAdmin(HistoryAdmin):
    list_display = ["key", "table", "before", "after"]
    search_fields = ["key", "table"]


@admin.register(models.Export)
class ExportAdmin(HistoryAdmin):
    list_display = ["sha256", "instance", "escapes_formulas"]
    search_fields = ["sha256"]


@admin.register(models.Intent)
class IntentAdmin(HistoryAdmin):
    list_display = ["key", "instance", "state", "idempotency_key", "at"]
    list_filter = ["state"]
    search_fields = ["key", "idempotency_key", "result"]


@admin.register(models.LedgerPage)
class LedgerPageAdmin(HistoryAdmin):
    list_display = ["step", "first_record"]
    search_fields = ["step__step_name"]


@admin.register(models.Failure)
class FailureAdmin(HistoryAdmin):
    list_display = ["execution", "error_type", "message"]
    search_fields = ["error_type", "message"]


@admin.register(models.RunLog)
class RunLogAdmin(HistoryAdmin):
    search_fields = ["lines"]


@admin.register(models.Alert)
class AlertAdmin(HistoryAdmin):
    list_display = ["at", "kind", "subject", "tries", "due_at"]
    list_filter = ["kind"]
    search_fields = ["subject", "message"]


@admin.register(models.Action)
class ActionAdmin(HistoryAdmin):
    list_display = ["at", "name", "subject", "actor", "channel", "refused", "reason"]
    list_filter = ["name", "channel", "refused"]
    search_fields = ["actor", "reason", "outcome"]
