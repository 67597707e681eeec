from django.http import Http404, StreamingHttpResponse
from django.utils.http import content_disposition_header
from django.utils.text import slugify

from batchadmin.console.access import VIEW, ConsoleRequest, console_view
from batchadmin.reconciliation import records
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
