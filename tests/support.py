import itertools
import os
import time

import pytest
from django import forms

from batchadmin import ChunkStep, CsvReader, FileManifest, Job, ModelWriter, SourceField
from batchadmin.models import InstanceSummary
from tests.sandbox.models import Entry

HEADER = "receipt_id,store,issued_on,amount,currency,note"
_job_numbers = itertools.count()


def receipt(number, amount=None):
    return f"R{number},Leeds,2026-01-{number % 28 + 1:02},{amount or f'{number}.50'},GBP,"


def make_job(*steps, **arguments):
    return Job(f"job_{next(_job_numbers)}", steps=steps, **arguments)


def file_job(*steps, **arguments):
    return make_job(
        *steps,
        identity={"manifest_id": forms.CharField(initial="M")},
        options={"source": SourceField()},
        manifest=FileManifest(id="manifest_id", source="source"),
        **arguments,
    )


def load_step(model, key=None, **arguments):
    return ChunkStep("load", reader=CsvReader(model), writer=ModelWriter(model, key=key), **arguments)


def reader_of(items):
    def read(run, cursor):
        for position in range(cursor or 0, len(items)):
            yield items[position], position + 1

    return read


def write_entries(numbers, run):
    Entry.objects.bulk_create(Entry(number=number) for number in numbers)


def entries():
    return list(Entry.objects.order_by("number").values_list("number", flat=True))


def counts(step):
    return step.read, step.written, step.present, step.filtered, step.rejected


def status(instance_id):
    return InstanceSummary.objects.get(pk=instance_id).status


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return outcome


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
