from django.urls import path, re_path

from batchadmin.console.api import launching, openapi, operating, reading, schedules
from batchadmin.operations.schedules import SCHEDULE_OPERATIONS
from batchadmin.operations.table import OPERATIONS

_INSTANCE = "instances/<int:instance_id>/"

urlpatterns = [
    path("openapi.json", openapi.description, name="api-openapi"),
    path("jobs/", reading.job_list, name="api-jobs"),
    path("jobs/<str:name>/", reading.job, name="api-job"),
    path("jobs/<str:name>/launch/", launching.launch, name="api-launch"),
    path("jobs/<str:name>/schedule/", schedules.schedule, name="api-schedule"),
    *(
        path(f"jobs/<str:name>/schedule/{name}/", schedules.perform, {"operation": operation}, name=f"api-{name}")
        for name, operation in SCHEDULE_OPERATIONS.items()
    ),
    path("instances/", reading.instance_list, name="api-instances"),
    path(_INSTANCE, reading.instance, name="api-instance"),
    *(
        path(f"{_INSTANCE}{name}/", operating.perform, {"operation": operation}, name=f"api-{name}")
        for name, operation in OPERATIONS.items()
    ),
    path(f"{_INSTANCE}files/<slug:key>/", reading.file, name="api-file"),
    path(f"{_INSTANCE}<slug:listing>.csv", reading.record_list, name="api-records"),
    path(f"{_INSTANCE}rejects.xlsx", reading.rejects, name="api-rejects"),
    re_path("", reading.unknown),
]
