from django.urls import URLPattern, include, path

from batchadmin.console.access import POST, console_view
from batchadmin.console.views import (
    actions,
    bulk,
    files,
    instances,
    jobs,
    launching,
    manifests_and_audit,
    monitoring,
    record_lists,
    restart_plan,
    restarting,
    schedules,
    spring,
    undelivered,
    undoing,
    waiting,
)
from batchadmin.operations.schedules import SCHEDULE_OPERATIONS
from batchadmin.operations.table import OPERATIONS, Operation


def _operation_url(operation: Operation) -> URLPattern:
    route = f"instances/<int:instance_id>/{operation.name}/"
    if operation.name == "restart":  # it also takes the job's options, which differ from job to job
        return path(route, restarting.restart, name=operation.name)
    if operation.name == "undo":  # it goes back to its preview if that is out of date
        return path(route, undoing.undo, name=operation.name)
    return path(
        route, console_view(operation.right, POST)(actions.perform), {"operation": operation}, name=operation.name
    )


_SCHEDULE = [
    path("slots/", schedules.slots, name="slots"),
    path("backfill/preview/", schedules.backfill_preview, name="backfill-preview"),
    *(
        path(f"{name}/", schedules.perform, {"operation": operation}, name=f"schedule-{name}")
        for name, operation in SCHEDULE_OPERATIONS.items()
    ),
]

_SPRING = [
    path("", instances.home, name="spring-home"),
    path("jobs/", jobs.job_list, name="spring-jobs"),
    path("jobs/<path:name>/", jobs.job_page, name="spring-job"),
    path("instances/", instances.instance_list, name="spring-instances"),
    path("instances/tabs/", instances.tabs, name="spring-tabs"),
    path("instances/<int:instance_id>/", spring.instance_page, name="spring-instance"),
    path("instances/<int:instance_id>/<slug:action>/", spring.act, name="spring-act"),
]

app_name = "batchadmin"
urlpatterns = [
    path("", instances.home, name="home"),
    path("jobs/", jobs.job_list, name="jobs"),
    path("jobs/<str:name>/", jobs.job_page, name="job"),
    path("jobs/<str:name>/launch/", launching.launch, name="launch"),
    path("jobs/<str:name>/schedule/", include(_SCHEDULE)),
    path("instances/", instances.instance_list, name="instances"),
    path("instances/tabs/", instances.tabs, name="tabs"),
    path("instances/bulk/", bulk.bulk, name="bulk"),
    path("instances/<int:instance_id>/", instances.instance_page, name="instance"),
    path("instances/<int:instance_id>/plan/", restart_plan.plan, name="plan"),
    path("instances/<int:instance_id>/checks/<int:check_id>/", waiting.check, name="check"),
    path("instances/<int:instance_id>/undo/preview/", undoing.preview, name="undo-preview"),
    path("instances/<int:instance_id>/undo/differences.csv", undoing.differences, name="undo-differences"),
    *(_operation_url(operation) for operation in OPERATIONS.values()),
    path("instances/<int:instance_id>/correct/", launching.correct, name="correct"),
    path("instances/<int:instance_id>/mend/", launching.mend, name="mend"),
    path("instances/<int:instance_id>/rejects.xlsx", record_lists.rejects_to_mend, name="rejects"),
    path("instances/<int:instance_id>/<slug:listing>.csv", record_lists.download, name="download"),
    path("instances/<int:instance_id>/files/<slug:key>/", files.download, name="file"),
    path("alerts/<int:delivery_id>/resend/", undelivered.resend, name="resend-alerts"),
    path("alerts/<int:delivery_id>/dismiss/", undelivered.dismiss, name="dismiss-alerts"),
    path("manifests/", manifests_and_audit.manifest_list, name="manifests"),
    path("audit/", manifests_and_audit.audit, name="audit"),
    path("health/", monitoring.health, name="health"),
    path("metrics/", monitoring.metrics, name="metrics"),
    path("api/", include("batchadmin.console.api.urls")),
    path("spring/<slug:repository>/", include(_SPRING)),
]
