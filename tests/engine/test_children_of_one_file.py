import pytest
from django import forms
from django.db import models

from batchadmin import ChunkStep, CsvReader, JobStep, SourceField, forward, launch, register
from jobs.batch import import_receipts
from tests.support import file_job, make_job

pytestmark = pytest.mark.django_db(transaction=True)


def test_a_later_child_reads_the_copy_that_its_sibling_has_kept(bad_third):
    seen = []
    reader = CsvReader(fields={"receipt_id": models.TextField()})
    second = register(file_job(ChunkStep("read", reader=reader, writer=lambda items, run: seen.extend(items))))
    parent = make_job(
        JobStep("first", import_receipts, parameters=forward("manifest_id", "source", "max_rejects", "keep_source")),
        JobStep("second", second, parameters=forward("manifest_id", "source")),
        identity=import_receipts.identity,
        options={
            "source": SourceField(),
            "max_rejects": forms.IntegerField(required=False),
            "keep_source": forms.BooleanField(initial=True),
        },
    )
    assert launch(parent, manifest_id="M", source=bad_third).status == "FAILED"
    bad_third.write_bytes(bad_third.read_bytes().replace(b"R1,", b"R9,"))
    assert launch(parent, manifest_id="M", max_rejects=1).status == "COMPLETED"
    assert seen[0] == {"receipt_id": "R1"}
