"""A launch that meets its instance tells a repeat from another file, also where no manifest pins that file."""

from pathlib import Path

import pytest
from django import forms

from batchadmin import ChunkStep, CsvReader, ModelWriter, SourceField, TaskStep, launch, register
from jobs.models import Receipt
from tests.support import BY_ID, make_job, receipt, task

pytestmark = pytest.mark.django_db(transaction=True)

DAY = {"identity": {"day": forms.CharField()}, "options": {"source": SourceField()}}


def test_a_path_that_is_used_again_does_not_swap_the_answers(api, workers, csv_file):
    job = register(make_job(task("work"), **DAY))
    inbox, copy = csv_file("monday", name="inbox.csv"), csv_file("monday", name="copy.csv")
    api.launch(job, {"day": "1", "source": str(inbox)})
    workers.finish()
    csv_file("tuesday", name="inbox.csv")
    same_bytes = api.launch(job, {"day": "1"}, files={"source": copy})
    same_path = api.launch(job, {"day": "1", "source": str(inbox)})
    assert same_bytes.json()["error"]["type"] == "JobInstanceAlreadyComplete"
    assert same_path.json()["error"]["type"] == "ManifestMismatch"


def test_a_failed_instance_is_to_be_restarted_with_the_mended_file(api, workers, csv_file):
    check = TaskStep("check", lambda run: int(Path(run.params["source"]).read_text()))
    job = register(make_job(task("pay"), check, **DAY))
    api.launch(job, {"day": "1"}, files={"source": csv_file("one", header=None)})
    workers.finish()
    error = api.launch(job, {"day": "1"}, files={"source": csv_file("1", header=None)}).json()["error"]
    assert error["type"] == "ManifestMismatch"
    assert error["ways_forward"][0]["kind"] == "restart" and "new identity" not in str(error)


def test_a_second_file_is_compared_too(api, workers, csv_file):
    load = ChunkStep("load", reader=CsvReader(Receipt), writer=ModelWriter(Receipt, provenance="manifest_id"))
    options = {"source": SourceField(), "rates": SourceField()}
    job = register(make_job(load, identity={"manifest_id": forms.CharField()}, options=options, manifest=BY_ID))

    def send(rates):
        files = {"source": csv_file(receipt(1)), "rates": csv_file(rates, name="rates.csv")}
        return api.launch(job, {"manifest_id": "M"}, files=files)

    assert send("1").status_code == 202
    workers.finish()
    assert [send(rates).json()["error"]["type"] for rates in "12"] == ["JobInstanceAlreadyComplete", "ManifestMismatch"]


def test_a_restart_takes_note_of_the_file_that_it_finds(api, csv_file):
    job = register(make_job(TaskStep("check", lambda run: int(Path(run.params["source"]).read_text())), **DAY))
    launch(job, day="1", source=csv_file("one", header=None))
    csv_file("1", header=None)
    assert launch(job, day="1").status == "COMPLETED"
    replies = [api.launch(job, {"day": "1"}, files={"source": csv_file(text, header=None)}) for text in ("1", "one")]
    assert [reply.json()["error"]["type"] for reply in replies] == ["JobInstanceAlreadyComplete", "ManifestMismatch"]
