from contextlib import ExitStack
from tempfile import TemporaryFile

from django.contrib import messages
from django.http import FileResponse, Http404, StreamingHttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect
from django.utils.http import content_disposition_header
from django.utils.text import slugify

from batchadmin.console.access import VIEW, ConsoleRequest, console_view
from batchadmin.console.refusals import refusal_html
from batchadmin.errors import InvalidJobParameters
from batchadmin.items.files.rejects_workbook import CONTENT_TYPE
from batchadmin.reconciliation import records
from batchadmin.reconciliation.rejects_to_mend import write_rejects
from batchadmin.repository import instances


@console_view(VIEW)
def download(request: ConsoleRequest, instance_id: int, listing: str) -> StreamingHttpResponse:
    name = slugify(str(instances.get(instance_id)))
    if listing not in records.LISTS:
        raise Http404
    disposition = content_disposition_header(as_attachment=True, filename=f"{name[:100]}-{instance_id}-{listing}.csv")
    return StreamingHttpResponse(
        records.download(instance_id, listing), "text/csv; charset=utf-8", headers={"Content-Disposition": disposition}
    )


@console_view(VIEW)
def rejects_to_mend(request: ConsoleRequest, instance_id: int) -> HttpResponseBase:
    name = slugify(str(instances.get(instance_id)))
    with ExitStack() as unless_written:
        workbook = unless_written.enter_context(TemporaryFile())
        try:
            write_rejects(instance_id, request.GET.get("step"), workbook)
        except InvalidJobParameters as refusal:  # someone has mended the last of them since the page was shown
            messages.error(request, refusal_html(refusal))
            return redirect("batchadmin:instance", instance_id)
        unless_written.pop_all()  # the response closes it
    workbook.seek(0)
    return FileResponse(workbook, as_attachment=True, filename=f"{name[:100]}-rejects.xlsx", content_type=CONTENT_TYPE)
