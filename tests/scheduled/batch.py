"""Jobs that real schedulers run. HOST_GATE names the folder through which a test holds them."""

import os

from django import forms

from batchadmin import ChunkStep, Job, Schedule, register
from tests.sandbox.batch import pass_gate
from tests.sandbox.models import Entry

NUMBERS_A_DAY = 6


def read_numbers(run, cursor):
    for number in range(cursor or 0, NUMBERS_A_DAY):
        pass_gate(run, f"{run.job.name}-{run.params['day']}-{number}")
        yield run.params["day"].toordinal() * 100 + run.params["offset"] + number, number + 1


def write_entries(numbers, run):
    Entry.objects.bulk_create(Entry(number=number) for number in numbers)


for name, offset in [("north", 0), ("south", 50)]:
    parameters = {"gate": os.environ["HOST_GATE"], "offset": offset}
    register(
        Job(
            name,
            identity={"day": forms.DateField()},
            options={"gate": forms.CharField(), "offset": forms.IntegerField()},
            schedule=Schedule("0 0 * * *", timezone="UTC", parameter="day", parameters=parameters),
            steps=[ChunkStep("write", reader=read_numbers, writer=write_entries, chunk_size=2)],
        )
    )
