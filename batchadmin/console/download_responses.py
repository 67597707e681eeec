"""An instance's downloads, for the console and for the API. Each raises any refusal before its first byte."""

from contextlib import ExitStack
from tempfile import TemporaryFile

from django.http import FileResponse, StreamingHttpResponse
from django.utils.http import content_disposition_header
from django.utils.text import slugify

from batchadmin import operations, teams
from batchadmin.errors import NotPermitted
from batchadmin.items.files.rejects_workbook import CONTENT_TYPE
from batchadmin.operations.downloading import may_have_hidden_values
from batchadmin.reconciliation import records
from batchadmin.reconciliation.rejects_to_mend import write_rejects
from batchadmin.repository import permitted
from batchadmin.teams import Right


class _CheckedFileResponse(FileResponse):
    block_size = 1 << 16


def file_response(instance_id: int, key: str) -> FileResponse:
    team = permitted.team_of(permitted.instance(instance_id))
    if not teams.may(Right.OPERATE, team) and may_have_hidden_values(instance_id):
        raise NotPermitted("This file may hold values that are stored encrypted, so only an operator can download it.")
    file = operations.open_file(instance_id, key)
    # Its type is never guessed from the name, so that no browser runs an attached page under the console's origin.
    response = _CheckedFileResponse(
        file.stream, as_attachment=True, filename=file.name, content_type="application/octet-stream"
    )
    response["X-Content-Type-Options"] = "nosniff"
    response.file_to_stream = None  # or the server would ask for a descriptor, which a checked stream does not have
    return response


def record_list_response(instance_id: int, listing: str) -> StreamingHttpResponse:
    filename = f"{_name(instance_id)}-{instance_id}-{listing}.csv"
    disposition = content_disposition_header(as_attachment=True, filename=filename)
    return StreamingHttpResponse(
        records.download(instance_id, listing), "text/csv; charset=utf-8", headers={"Content-Disposition": disposition}
    )


def rejects_response(instance_id: int, step: str | None) -> FileResponse:
    filename = f"{_name(instance_id)}-rejects.xlsx"
    with ExitStack() as unless_written:
        workbook = unless_written.enter_context(TemporaryFile())
        write_rejects(instance_id, step, workbook)
        unless_written.pop_all()  # the response closes it
    workbook.seek(0)
    return FileResponse(workbook, as_attachment=True, filename=filename, content_type=CONTENT_TYPE)


def _name(instance_id: int) -> str:
    return slugify(str(permitted.instance(instance_id)))[:100]
