"""The lists that a preview offers. They are stored with it, so that a download need not read the input again."""

import tempfile
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import IO, Any

from django.core.files import File
from django.http import FileResponse, Http404
from django.utils.text import slugify

from batchadmin import conf
from batchadmin.engine.stored_rows.effect import DIFFERENCE_COLUMNS
from batchadmin.items.files.writer import csv_text
from batchadmin.repository.models import Reject

DIFFERENCES = "differences"
BAD_RECORDS = "bad-records"

_HEADERS = {DIFFERENCES: DIFFERENCE_COLUMNS, BAD_RECORDS: ["job", "step", "record", "line", "reason", "text"]}


class Downloads(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._files: dict[str, IO[bytes]] = {}

    def add_difference(self, row: Sequence[str]) -> None:
        self._add(DIFFERENCES, row)

    def add_bad_record(self, job: str, step: str, reject: Reject) -> None:
        self._add(BAD_RECORDS, [job, step, reject.record, reject.line, reject.reason, reject.text])

    def _add(self, kind: str, row: Sequence[Any]) -> None:
        if kind not in self._files:
            self._files[kind] = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._add(kind, _HEADERS[kind])
        self._files[kind].write(csv_text([row]).encode(errors="backslashreplace"))

    def save(self) -> dict[str, str]:
        """By kind, the name in the storage of each list that is not empty."""
        storage = conf.storage()
        return {kind: storage.save(f"previews/{uuid.uuid4().hex}", File(file)) for kind, file in self._files.items()}


def download_response(downloads: Mapping[str, str], kind: str, subject: str) -> FileResponse:
    try:
        file = conf.storage().open(downloads[kind])
    except (KeyError, FileNotFoundError):
        raise Http404("This preview has no such list. Make the preview again.") from None
    name = f"{slugify(subject)[:100]}-{kind}.csv"
    return FileResponse(file, as_attachment=True, filename=name, content_type="text/csv; charset=utf-8")


def remove(downloads: Mapping[str, str]) -> None:
    for name in downloads.values():
        conf.storage().delete(name)
