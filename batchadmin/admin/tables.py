"""What each table's list shows. A table that is not named here gets a plain list, which its owners link to."""

from typing import Any

from django.apps import apps
from django.contrib import admin
from django.db.models import Model
from django.utils.html import format_html_join

from batchadmin import models
from batchadmin.admin.base import ByInstanceAdmin, HistoryAdmin
from batchadmin.admin.instances import JobInstanceAdmin
from batchadmin.admin.lists import ActionFilter

_LEFT_OUT = (
    models.JobExecutionParameter,  # admin cannot show a table with a composite key, so its execution does
    models.Delivery,  # Attention and `batch monitor` show those that matter
    models.LaunchCheck,  # only the user who sent a launch form may open it
    models.ApiToken,  # `batch token list` shows these
    models.KeyedRequest,
    models.Upload,
    models.ScheduleState,  # a job's page shows these two
    models.Slot,
    models.SchedulerHeartbeat,
    models.DraftPiece,  # it holds a file's bytes, which only a download may give out
)


@admin.display(description="Parameters")
def job_parameters(execution: models.JobExecution) -> str:
    rows = execution.parameters.order_by("-identifying", "parameter_name")
    return format_html_join(
        "",
        "<div><code>{}</code> ({}{})</div>",
        ((row, row.parameter_type, ", identifying" if row.identifying == "Y" else "") for row in rows),
    )


class JobExecutionAdmin(HistoryAdmin):
    columns = ["status", "exit_code", "start_time", "end_time", "exit_message"]
    list_filter = ["status"]
    searched = ["exit_message"]
    is_on_index = True
    tables_below = [models.StepExecution]

    def details(self) -> list[Any]:
        return [*super().details(), job_parameters]


class StepExecutionAdmin(HistoryAdmin):
    columns = ["step_name", "job_execution", "status", "read_count", "write_count", "commit_count", "start_time"]
    list_filter = ["status"]
    searched = ["step_name", "exit_message"]
    is_on_index = True


class ContextAdmin(HistoryAdmin):
    columns = ["short_context"]


class InstanceSummaryAdmin(ByInstanceAdmin):
    columns = ["status", "is_undone", "attempts", "updated_at"]
    hidden_fields = ["search_text"]


class ManifestAdmin(ByInstanceAdmin):
    columns = ["manifest_id", "record_count", "sha256", "corrects", "verified_at"]
    is_on_index = True


class LeaseAdmin(HistoryAdmin):
    columns = ["host", "pid", "queued", "expires_at"]
    hidden_fields = ["token"]
    searched = ["host", "pid"]
    is_on_index = True


class PartitionAdmin(HistoryAdmin):
    columns = ["whole", "records_before", "value"]


class CheckpointAdmin(HistoryAdmin):
    columns = ["position", "total", "present_count", "resumed"]


class RejectAdmin(HistoryAdmin):
    columns = ["step", "record", "line", "key", "error_type", "reason"]
    list_filter = ["phase"]
    is_on_index = True


class AmendmentAdmin(HistoryAdmin):
    columns = ["step", "key", "kind", "record"]
    list_filter = ["kind"]
    indexed_fields = ["key"]
    is_on_index = True


class SavedLayoutAdmin(HistoryAdmin):
    columns = ["job_name", "name", "saved_by", "saved_at"]
    is_on_index = True


class SyncMarkAdmin(HistoryAdmin):
    columns = ["key", "table", "before", "after"]
    is_on_index = True


class ExportAdmin(HistoryAdmin):
    columns = ["sha256", "escapes_formulas"]
    indexed_fields = ["sha256"]
    is_on_index = True


class OutputAdmin(HistoryAdmin):
    columns = ["name", "step_name", "size", "sha256", "at"]
    is_on_index = True


class IntentAdmin(HistoryAdmin):
    columns = ["key", "state", "idempotency_key", "at"]
    list_filter = ["state"]
    indexed_fields = ["idempotency_key"]
    is_on_index = True


class LedgerPageAdmin(HistoryAdmin):
    columns = ["step", "first_record"]


class FailureAdmin(HistoryAdmin):
    columns = ["error_type", "message"]
    hidden_fields = ["with_flags"]
    searched = ["error_type", "message"]
    is_on_index = True


class AlertAdmin(HistoryAdmin):
    columns = ["at", "kind", "subject"]
    is_on_index = True


class ApprovalRequestAdmin(HistoryAdmin):
    columns = ["asked_at", "step", "decision", "decided_by"]
    hidden_fields = ["shown_text"]
    is_on_index = True


class ActionAdmin(HistoryAdmin):
    columns = ["at", "name", "actor", "channel", "refused", "reason", "outcome"]
    list_filter = [ActionFilter, "refused"]
    has_indexed_filters = True
    indexed_fields = ["actor", "channel"]
    is_on_index = True


_ADMINS: dict[type[Model], type[HistoryAdmin]] = {
    models.Action: ActionAdmin,
    models.Alert: AlertAdmin,
    models.Amendment: AmendmentAdmin,
    models.ApprovalRequest: ApprovalRequestAdmin,
    models.Checkpoint: CheckpointAdmin,
    models.Export: ExportAdmin,
    models.Failure: FailureAdmin,
    models.InstanceSummary: InstanceSummaryAdmin,
    models.Intent: IntentAdmin,
    models.JobExecution: JobExecutionAdmin,
    models.JobExecutionContext: ContextAdmin,
    models.JobInstance: JobInstanceAdmin,
    models.Lease: LeaseAdmin,
    models.LedgerPage: LedgerPageAdmin,
    models.Manifest: ManifestAdmin,
    models.Output: OutputAdmin,
    models.Partition: PartitionAdmin,
    models.PartitionLease: LeaseAdmin,
    models.Reject: RejectAdmin,
    models.SavedLayout: SavedLayoutAdmin,
    models.StepExecution: StepExecutionAdmin,
    models.StepExecutionContext: ContextAdmin,
    models.SyncMark: SyncMarkAdmin,
}


def register_tables() -> None:
    for model in apps.get_app_config("batchadmin").get_models():
        if model not in _LEFT_OUT:
            admin.site.register(model, _ADMINS.get(model, HistoryAdmin))
