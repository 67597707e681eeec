"""The jobs with schedules. A scheduler's workers are new processes, which find only the jobs of a batch.py."""

from datetime import date

from django import forms
from django.conf import settings

from batchadmin import ChunkStep, CsvReader, FileManifest, Job, Schedule, SourceField, register
from tests.sandbox.models import Entry
from tests.support import reader_of, write_entries

DAYS = [date(year, 1, 1) for year in (2021, 2022, 2023)]
NUMBERS_IN_A_SLOT = 12
CHUNKS = {"chunk_size": 2, "pause": 0.04}  # the pause gives the kills time to land


def numbers_of(job_name, day):
    sign = 1 if job_name == "yearly_file" else -1
    return [sign * (day.year * 100 + each) for each in range(NUMBERS_IN_A_SLOT)]


def file_of(day):
    return settings.BATCHADMIN_HOME / f"{day}.csv"


def _every_new_year(**options):
    """Later years are left out, so the date on which the campaign runs makes no difference."""
    return Schedule("0 2 1 1 *", timezone="UTC", parameter="day", leave_out=lambda day: day not in DAYS, **options)


def _read_own_numbers(run, cursor):
    return reader_of(numbers_of(run.job.name, run.params["day"]))(run, cursor)


def _write_records(records, run):
    write_entries([record["number"] for record in records], run)


serial = register(
    Job(
        "yearly_file",
        identity={"manifest_id": forms.CharField(), "day": forms.DateField()},
        options={"source": SourceField()},
        manifest=FileManifest("manifest_id", "source"),
        serial=True,
        schedule=_every_new_year(parameters=lambda day: {"source": str(file_of(day))}, settle=0),
        steps=[ChunkStep("load", reader=CsvReader(Entry), writer=_write_records, **CHUNKS)],
    )
)

# It is not serial, so only the schedulers keep its slots in order.
not_serial = register(
    Job(
        "yearly_numbers",
        identity={"day": forms.DateField()},
        schedule=_every_new_year(wait_for_failed=True),
        steps=[ChunkStep("write", reader=_read_own_numbers, writer=write_entries, **CHUNKS)],
    )
)
