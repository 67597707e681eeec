from django.http import FileResponse
from django.http.response import HttpResponseBase

from batchadmin import operations
from batchadmin.console.access import OPERATE, VIEW, ConsoleRequest, console_view, may_here
from batchadmin.console.pages import page
from batchadmin.console.refusals import refusal_html
from batchadmin.errors import FileUnavailable, NoSuchFile, Purged
from batchadmin.operations.downloading import may_have_hidden_values

_STATUSES = {NoSuchFile: 404, FileUnavailable: 409, Purged: 410}


class _CheckedFileResponse(FileResponse):
    block_size = 1 << 16


@console_view(VIEW)
def download(request: ConsoleRequest, instance_id: int, key: str) -> HttpResponseBase:
    if not may_here(request, OPERATE) and may_have_hidden_values(instance_id):
        return _refused(request, "It may hold values that are stored encrypted, so only an operator can have it.", 403)
    try:
        file = operations.open_file(instance_id, key)
    except (NoSuchFile, FileUnavailable, Purged) as refusal:
        return _refused(request, refusal_html(refusal), _STATUSES[type(refusal)])
    # Its type is never guessed from the name, so that no browser runs an attached page under the console's origin.
    response = _CheckedFileResponse(
        file.stream, as_attachment=True, filename=file.name, content_type="application/octet-stream"
    )
    response["X-Content-Type-Options"] = "nosniff"
    response.file_to_stream = None  # or the server would ask for a descriptor, which a checked stream does not have
    return response


def _refused(request: ConsoleRequest, why: str, status: int) -> HttpResponseBase:
    response = page(request, "file_refused", "instances", refusal=why)
    response.status_code = status
    return response
