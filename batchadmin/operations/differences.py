"""Every difference that a correction, a sync or an undo would make, as a CSV file."""

import tempfile
from collections.abc import Callable, Sequence
from typing import IO

from batchadmin.engine.stored_rows.effect import DIFFERENCE_COLUMNS, OnDifference
from batchadmin.items.files.writer import csv_text


def differences_file(preview: Callable[[OnDifference], object]) -> IO[bytes]:
    """A temporary file at its start, which the caller closes. A refusal is raised before any of it is handed out."""
    file = tempfile.TemporaryFile()  # noqa: SIM115

    def write(row: Sequence[str]) -> None:
        file.write(csv_text([row]).encode(errors="backslashreplace"))

    try:
        write(DIFFERENCE_COLUMNS)
        preview(write)
    except BaseException:
        file.close()
        raise
    file.seek(0)
    return file
