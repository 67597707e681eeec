from django.http.response import HttpResponseBase

from batchadmin.console.access import VIEW, ConsoleRequest, console_view
from batchadmin.console.download_responses import file_response
from batchadmin.console.pages import page
from batchadmin.console.refusals import refusal_html
from batchadmin.errors import FileUnavailable, NoSuchFile, NotPermitted, Purged

_STATUSES = {NotPermitted: 403, NoSuchFile: 404, FileUnavailable: 409, Purged: 410}


@console_view(VIEW)
def download(request: ConsoleRequest, instance_id: int, key: str) -> HttpResponseBase:
    try:
        return file_response(instance_id, key)
    except (NotPermitted, NoSuchFile, FileUnavailable, Purged) as refusal:
        response = page(request, "file_refused", "instances", refusal=refusal_html(refusal))
        response.status_code = _STATUSES[type(refusal)]
        return response
