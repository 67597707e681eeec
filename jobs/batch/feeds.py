import os
from datetime import date, time
from pathlib import Path

from django import forms
from django.conf import settings

from batchadmin import ChunkStep, FileManifest, FileReader, Job, ModelWriter, Schedule, SourceField, register
from jobs.batch.imports import MANIFEST_ID
from jobs.models import Receipt

SUNDAY = 7


def file_of(day: date) -> Path:
    return Path(settings.BATCHADMIN_READ_FOLDERS[0]) / f"kiosks-{day}.csv"


EVERY_NIGHT = Schedule(
    "0 2 * * *",
    parameter="day",
    parameters=lambda day: {"source": file_of(day)},
    leave_out=lambda day: day.isoweekday() == SUNDAY,
    deadline=time(6),
)

nightly_receipts = register(
    Job(
        "nightly_receipts",
        description="Loads the file of receipts that the kiosks send each night.",
        identity={"day": forms.DateField(), "manifest_id": MANIFEST_ID},
        options={"source": SourceField(label="File")},
        manifest=FileManifest(id="manifest_id", source="source"),
        steps=[
            ChunkStep(
                "load",
                reader=FileReader(Receipt),
                writer=ModelWriter(Receipt, key="receipt_id", provenance="manifest_id"),
            )
        ],
        # Only `make demo` sets this. On a site where no such file comes, the schedule would raise an alert every night.
        schedule=EVERY_NIGHT if os.environ.get("BATCHADMIN_DEMO") == "1" else None,
    )
)
