"""Jobs that other processes run. A test holds them at a chosen record through files in a `gate` folder."""

import os
import time
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

from django import forms
from django.dispatch import receiver

from batchadmin import (
    Approval,
    ChunkStep,
    CsvReader,
    CsvWriter,
    FileManifest,
    Job,
    JobStep,
    ModelWriter,
    SourceField,
    Split,
    TargetField,
    TaskStep,
    register,
    signals,
)
from batchadmin.repository import parameters
from jobs.models import Receipt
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


atomic_count = register(
    Job(
        "atomic_count",
        options=count.options,
        steps=[ChunkStep("write", reader=read_numbers, writer=write_entries, chunk_size=3, atomic=True)],
    )
)


def fresh_child(run):
    return {"name": uuid4().hex, "gate": run.params["gate"]}


def report(run):
    Entry.objects.create(number=0)


GATE = {"gate": forms.CharField(required=False)}
parent = register(
    Job("parent", options=GATE, steps=[JobStep("child", count, parameters=fresh_child), TaskStep("report", report)])
)


def count_down(run, cursor):
    for number in range((cursor or 0) + 1, 11):
        pass_gate(run, f"down-{number}")
        yield -number, number


both_ways = register(
    Job(
        "both_ways",
        options={**GATE, "seconds_each": forms.FloatField(initial=0)},
        steps=[
            Split(
                "both",
                [
                    JobStep("up", count, parameters=fresh_child),
                    ChunkStep("down", reader=count_down, writer=write_entries, chunk_size=3),
                ],
            ),
            TaskStep("report", report),
        ],
    )
)


def label(number, run):
    pass_gate(run, f"write-{number}")
    return {"number": number, "text": "£é漢"}


export = register(
    Job(
        "export",
        options={**GATE, "count": forms.IntegerField(initial=10), "target": TargetField()},
        steps=[
            ChunkStep(
                "write",
                reader=read_numbers,
                processor=label,
                writer=CsvWriter(["number", "text"], bom=True),
                chunk_size=3,
            )
        ],
    )
)


@receiver(signals.job_finished, sender=count)
def after_the_child(result, **kwargs):
    """Lets a test kill a worker between a child's end and its parent's record of it."""
    if gate := parameters.load_all(result.execution).get("gate"):
        pass_gate(SimpleNamespace(params={"gate": gate}), "finished")


def read_a_share(run, cursor):
    for number in range(cursor or run.partition, run.partition + 10):
        pass_gate(run, f"read-{number}")
        run.log.info("Read %s in process %s", number, os.getpid())
        yield number, number + 1


shared_out = register(
    Job(
        "shared_out",
        identity={"name": forms.CharField(initial="first")},
        options={**GATE, "seconds_each": forms.FloatField(initial=0)},
        steps=[ChunkStep("write", reader=read_a_share, writer=write_entries, chunk_size=3, partitions=[10, 20, 30])],
    )
)

# For the crash campaign. The pause gives the other processes time to start.
partitioned = register(
    Job(
        "partitioned",
        identity={"manifest_id": forms.CharField()},
        options={"source": SourceField()},
        manifest=FileManifest("manifest_id", "source"),
        steps=[ChunkStep("load", reader=CsvReader(Entry), writer=ModelWriter(Entry), pause=0.25, partitions=3)],
    )
)

pay_out = register(
    Job(
        "pay_out",
        identity={"manifest_id": forms.CharField()},
        options={"source": SourceField()},
        manifest=FileManifest("manifest_id", "source"),
        approve_changes=True,
        steps=[
            ChunkStep("load", reader=CsvReader(Receipt), writer=ModelWriter(Receipt, provenance="manifest_id")),
            Approval("release"),
            TaskStep("pay", lambda run: Entry.objects.create(number=run.totals("load").read)),
        ],
    )
)
