from datetime import timedelta

from django.http import HttpResponse

from batchadmin.console import flow_graph
from batchadmin.console.access import VIEW, ConsoleRequest, console_view
from batchadmin.console.filters import Paged
from batchadmin.console.pages import page
from batchadmin.console.repositories import source_of
from batchadmin.console.schedules import schedule_context
from batchadmin.definition.job import Job
from batchadmin.definition.undo import UNDO_JOB

COLUMNS = 30


@console_view(VIEW)
def job_list(request: ConsoleRequest, repository: str | None = None) -> HttpResponse:
    with source_of(repository) as source:
        return page(request, "jobs", "jobs", rows=source.job_rows())


@console_view(VIEW)
def job_page(request: ConsoleRequest, name: str, repository: str | None = None) -> HttpResponse:
    form = Paged(request.GET)
    with source_of(repository) as source:
        history = source.job_history(name, form.cleaned_data["before"] if form.is_valid() else None, COLUMNS)
    job = history.row.job
    rows = history.row.recent
    return page(
        request,
        "job",
        "jobs",
        job=job,
        is_undo=job is UNDO_JOB,
        history=history,
        rows=rows,
        spare=range(COLUMNS - len(rows)),
        longest=timedelta(seconds=max((row.seconds for row in rows), default=0)),
        largest=max((row.records for row in rows), default=0),
        any_live=any(row.live for row in rows),
        drawing=flow_graph.draw(job.flow, {}) if isinstance(job, Job) and job is not UNDO_JOB else None,
        **(schedule_context(history.row.schedule, request.GET.get("month", "")) if history.row.schedule else {}),
    )
