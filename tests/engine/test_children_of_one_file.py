import pytest
from django import forms
from django.db import models

from batchadmin import ChunkStep, CsvReader, FlowStep, JobStep, SourceField, forward, launch, register
from jobs.batch import import_receipts
from tests.support import file_job, make_job, task

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.parametrize("between", ["nothing", "a flow", "a child that may fetch", "an unchanged file"])
def test_a_later_child_reads_the_copy_that_its_sibling_has_kept(bad_third, between):
    seen = []

    def note(items, run):
        seen.append((items[0]["receipt_id"], run.params["source"] == str(bad_third)))

    reader = CsvReader(fields={"receipt_id": models.TextField()})
    child = register(file_job(ChunkStep("read", reader=reader, writer=note)))
    second = JobStep("second", child, parameters=forward("manifest_id", "source"))
    fetch = JobStep("fetch", register(make_job(task("fetch"))), parameters=lambda run: {})
    later = {"a flow": [FlowStep("later", [second])], "a child that may fetch": [fetch, second]}.get(between, [second])
    parent = make_job(
        JobStep("first", import_receipts, parameters=forward("manifest_id", "source", "max_rejects", "keep_source")),
        *later,
        identity=import_receipts.identity,
        options={
            "source": SourceField(),
            "max_rejects": forms.IntegerField(required=False),
            "keep_source": forms.BooleanField(initial=True),
        },
    )
    assert launch(parent, manifest_id="M", source=bad_third).status == "FAILED"
    if between != "an unchanged file":
        bad_third.write_bytes(bad_third.read_bytes().replace(b"R1,", b"R9,"))
    assert launch(parent, manifest_id="M", max_rejects=1).status == "COMPLETED"
    expected = {"a child that may fetch": ("R9", True), "an unchanged file": ("R1", True)}
    assert seen == [expected.get(between, ("R1", False))]
