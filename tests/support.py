import itertools
import time
from dataclasses import replace

from django import forms

from batchadmin import ChunkStep, CsvReader, FileManifest, Job, ModelWriter, SourceField, TaskStep, register
from batchadmin.definition import registry
from batchadmin.models import InstanceSummary
from batchadmin.repository.actions import Actor
from tests.sandbox.models import Entry

HEADER = "receipt_id,store,issued_on,amount,currency,note"
TEN = list(range(1, 11))
TESTER = Actor("tester", "python")
SHORT_LEASE = 2
_job_numbers = itertools.count()


def receipt(number, amount=None):
    return f"R{number},Leeds,2026-01-{number % 28 + 1:02},{amount or f'{number}.50'},GBP,"


def make_job(*steps, **arguments):
    return Job(f"job_{next(_job_numbers)}", steps=steps, **arguments)


BY_ID = FileManifest(id="manifest_id", source="source")


def file_job(*steps, manifest=BY_ID, **arguments):
    return make_job(
        *steps,
        identity={"manifest_id": forms.CharField(initial="M")},
        options={"source": SourceField()},
        manifest=manifest,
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


class Faulty:
    """Works as `function` does, then fails the first `times` calls for which `when` holds."""

    def __init__(self, function=lambda *arguments: None, when=lambda *arguments: True, times=1):
        self.function, self.when, self.times = function, when, times

    def __call__(self, *arguments):
        result = self.function(*arguments)
        if self.times and self.when(*arguments):
            self.times -= 1
            raise RuntimeError("a passing fault")
        return result


def fails_at(number, times=1):
    return Faulty(write_entries, lambda numbers, run: number in numbers, times)


def started(result):
    return [step.name for step in result.steps]


def statuses(result):
    return {step.name: step.status for step in result.steps}


def task(name, exit_code="COMPLETED", **arguments):
    return TaskStep(name, lambda run: setattr(run, "exit_code", exit_code), **arguments)


def deployed(job, **changes):
    """The job as another release defines it, in place of the old one."""
    registry._jobs.pop(job.name, None)
    return register(replace(job, **changes))
