"""Jobs that other processes run. A test holds them at a chosen record through files in a `gate` folder."""

import time
from pathlib import Path

from django import forms

from batchadmin import ChunkStep, Job, register
from tests.sandbox.models import Entry


def pass_gate(run, name):
    gate = Path(run.params["gate"] or "no-gate")
    if (gate / f"hold-{name}").exists():
        (gate / f"reached-{name}").touch()
        deadline = time.monotonic() + 120
        while (gate / f"hold-{name}").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
    if (gate / f"fail-{name}").exists():
        raise RuntimeError(f"{name} is broken")


def read_numbers(run, cursor):
    for number in range((cursor or 0) + 1, run.params["count"] + 1):
        pass_gate(run, f"read-{number}")
        yield number, number


def write_entries(numbers, run):
    print("a job may print")
    for number in numbers:
        Entry.objects.create(number=number)
        time.sleep(run.params["seconds_each"])
        pass_gate(run, f"write-{number}")


count = register(
    Job(
        "count",
        identity={"name": forms.CharField(initial="first")},
        options={
            "gate": forms.CharField(required=False),
            "count": forms.IntegerField(initial=10),
            "seconds_each": forms.FloatField(initial=0),
        },
        steps=[ChunkStep("write", reader=read_numbers, writer=write_entries, chunk_size=3)],
    )
)
