from datetime import timedelta

from django.http import HttpRequest, HttpResponse

from batchadmin.console import flow_graph
from batchadmin.console.access import VIEW, console_view
from batchadmin.console.forms import Paged
from batchadmin.console.pages import page
from batchadmin.definition.registry import get_job
from batchadmin.engine import overview

COLUMNS = 30


@console_view(VIEW)
def job_list(request: HttpRequest) -> HttpResponse:
    return page(request, "jobs", "jobs", rows=overview.job_rows())


@console_view(VIEW)
def job_page(request: HttpRequest, name: str) -> HttpResponse:
    job, form = get_job(name), Paged(request.GET)
    history = overview.job_history(job, form.cleaned_data["before"] if form.is_valid() else None, COLUMNS)
    rows = history.row.recent
    return page(
        request,
        "job",
        "jobs",
        job=job,
        history=history,
        rows=rows,
        spare=range(COLUMNS - len(rows)),
        longest=timedelta(seconds=max((row.seconds for row in rows), default=0)),
        largest=max((row.records for row in rows), default=0),
        any_live=any(row.live for row in rows),
        drawing=flow_graph.draw(job.flow, {}),
    )
