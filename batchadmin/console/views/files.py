from django.http import FileResponse
from django.http.response import HttpResponseBase

from batchadmin import operations
from batchadmin.console.access import VIEW, ConsoleRequest, console_view
from batchadmin.console.pages import page
from batchadmin.console.refusals import refusal_html
from batchadmin.errors import FileUnavailable, NoSuchFile, Purged

_STATUSES = {NoSuchFile: 404, FileUnavailable: 409, Purged: 410}


class _CheckedFileResponse(FileResponse):
    block_size = 1 << 16


@console_view(VIEW)
def download(request: ConsoleRequest, instance_id: int, key: str) -> HttpResponseBase:
    try:
        file = operations.open_file(instance_id, key)
    except (NoSuchFile, FileUnavailable, Purged) as refusal:
        refused = page(request, "file_refused", "instances", refusal=refusal_html(refusal))
        refused.status_code = _STATUSES[type(refusal)]
        return refused
    # Its type is never guessed from the name, so that no browser runs an attached page under the console's origin.
    response = _CheckedFileResponse(
        file.stream, as_attachment=True, filename=file.name, content_type="application/octet-stream"
    )
    response["X-Content-Type-Options"] = "nosniff"
    response.file_to_stream = None  # or the server would ask for a descriptor, which a checked stream does not have
    return response
