"""The lists that a preview offers. They are stored with it, so that a download need not read the input again."""

import tempfile
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import IO

from django.http import FileResponse, Http404
from django.utils.text import slugify

from batchadmin.engine.steps.run import Run
from batchadmin.engine.stored_rows.effect import DIFFERENCE_COLUMNS
from batchadmin.items.files.layout import Layout
from batchadmin.items.files.mended_rows import number_heading
from batchadmin.items.files.rejects_workbook import CONTENT_TYPE, RejectsWorkbook
from batchadmin.items.files.writer import csv_text
from batchadmin.repository.launch_checks import LISTS_FOLDER
from batchadmin.repository.mends import numbers_in
from batchadmin.repository.models import Manifest, Reject
from batchadmin.storages.reading import open_in
from batchadmin.storages.stores import store_of_kept_inputs

DIFFERENCES = "differences"


def bad_records_of(job: str, step: str) -> str:
    """The name of that list."""
    return f"{job} {step} bad records"


class _BadRecords:
    """They are written as the rejects would be, so the workbook can be mended and loaded after the import."""

    def __init__(self, manifest: Manifest, step: str) -> None:
        self._layout = Layout(**manifest.layouts[step])
        self._numbers = numbers_in(manifest) if manifest.mends_id else None
        self.workbook = RejectsWorkbook(self._layout, number_heading(manifest.sha256, step, self._layout))

    def add(self, reject: Reject) -> None:
        if not self.workbook.is_full:
            number = self._numbers[reject.record - 1] if self._numbers else reject.record
            self.workbook.add(number, reject, self._layout)


class Downloads(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._files: dict[str, IO[bytes]] = {}
        self._bad_records: dict[str, _BadRecords] = {}

    def add_difference(self, row: Sequence[str]) -> None:
        if DIFFERENCES not in self._files:
            self._new_file(DIFFERENCES).write(csv_text([DIFFERENCE_COLUMNS]).encode())
        self._files[DIFFERENCES].write(csv_text([row]).encode(errors="backslashreplace"))

    def add_bad_record(self, run: Run, reject: Reject) -> None:
        """Those of a step that reads no file are among the differences."""
        if run.step not in run.job.file_readers:
            return
        name = bad_records_of(run.job.name, run.step)
        if name not in self._bad_records:
            assert run.state.manifest
            self._bad_records[name] = _BadRecords(run.state.manifest, run.step)
            self.enter_context(self._bad_records[name].workbook)
        self._bad_records[name].add(reject)

    def _new_file(self, name: str) -> IO[bytes]:
        self._files[name] = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        return self._files[name]

    def save(self) -> dict[str, str]:
        """For each list that is not empty, its name in the storage."""
        for name, bad_records in self._bad_records.items():
            bad_records.workbook.write(self._new_file(name))
        store = store_of_kept_inputs()
        return {name: store.save(f"{LISTS_FOLDER}/{uuid.uuid4().hex}", file) for name, file in self._files.items()}


def download_response(downloads: Mapping[str, str], name: str, job_name: str) -> FileResponse:
    found = open_in(store_of_kept_inputs(), downloads[name]) if name in downloads else None
    if found is None:
        raise Http404("This preview has no such list. Make the preview again.")
    file = found.stream
    if name == DIFFERENCES:
        filename = f"{slugify(job_name)}-{name}.csv"
        return FileResponse(file, as_attachment=True, filename=filename, content_type="text/csv; charset=utf-8")
    return FileResponse(file, as_attachment=True, filename=f"{slugify(name)}.xlsx", content_type=CONTENT_TYPE)


def remove(downloads: Mapping[str, str]) -> None:
    for name in downloads.values():
        store_of_kept_inputs().delete(name)
