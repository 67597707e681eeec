from operator import attrgetter

from django.http import HttpResponse

from batchadmin import queries
from batchadmin.console.access import VIEW, ConsoleRequest, console_view
from batchadmin.console.filters import AuditFilter, ManifestFilter
from batchadmin.console.pages import PAGE_SIZE, page, paged
from batchadmin.definition.undo import UNDO_JOB
from batchadmin.operations.table import audit_names
from batchadmin.reconciliation import records
from batchadmin.repository import permitted
from batchadmin.repository.actions import CHANNELS


@console_view(VIEW)
def manifest_list(request: ConsoleRequest) -> HttpResponse:
    form = ManifestFilter(request.GET)
    found = []
    looked_up = []
    if form.is_valid():
        chosen = form.cleaned_data
        found = queries.list_manifests(form.search, chosen["before"], PAGE_SIZE + 1)
        if chosen["key"]:
            looked_up = queries.look_up_record(chosen["key"], chosen["job"])
    return page(
        request,
        "manifests",
        "manifests",
        form=form,
        jobs=[job for job in permitted.jobs_with_children() if job.manifest],
        syncing=[job.name for job in permitted.jobs_with_children() if job.syncs],
        outcomes=looked_up,
        most_outcomes=records.MAX_FOUND,
        **paged(found, lambda pair: pair[1].id),
    )


@console_view(VIEW)
def audit(request: ConsoleRequest) -> HttpResponse:
    form = AuditFilter(request.GET)
    found = queries.list_actions(form.search, form.cleaned_data["before"], PAGE_SIZE + 1) if form.is_valid() else []
    return page(
        request,
        "audit",
        "audit",
        form=form,
        jobs=[*permitted.jobs_with_children(), UNDO_JOB],
        names=audit_names(),
        channels=CHANNELS,
        **paged(found, attrgetter("pk")),
    )
