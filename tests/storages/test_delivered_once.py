"""Faults around the moment of publishing never deliver an export twice."""

import pathlib
from contextlib import ExitStack

import pytest

from batchadmin import ChunkStep, CsvWriter, GiveUp, TargetField, launch
from batchadmin.engine.chunks.exports.publishing import Publisher
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.storages.writing.choice import destination_at
from tests.storages.test_targets import ITEMS, address, before_publishing, crash, export_job, fail_once
from tests.support import make_job, reader_of

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.sqlite_only]


def test_no_fallback_runs_once_the_file_may_be_published(s3, disk, monkeypatch):
    spare = ChunkStep("spare", reader=reader_of(ITEMS), writer=CsvWriter(["n"], target=lambda run: address(disk)))
    write = ChunkStep("write", reader=reader_of(ITEMS), writer=CsvWriter(["n"]), on={"FAILED": GiveUp(spare)})
    job = make_job(write, options={"target": TargetField()})
    fail_once(monkeypatch, StepRunner, "complete")
    assert [launch(job, target=address(s3)).status, launch(job).status] == ["FAILED", "COMPLETED"]
    assert (len(s3.names()), disk.names()) == (1, [])


def test_a_file_that_is_collected_after_a_fault_just_behind_its_link_is_asked_about(tmp_path, monkeypatch):
    job, target = export_job(), tmp_path / "pay.csv"
    fail_once(monkeypatch, pathlib.Path, "touch")
    assert launch(job, target=target).status == "FAILED"
    target.unlink()
    assert launch(job).error.type == "OutcomeUnknown" and not target.exists()


def test_so_is_one_whose_folder_is_not_there(tmp_path, monkeypatch):
    job, folder = export_job(), tmp_path / "out"
    folder.mkdir()
    fail_once(monkeypatch, StepRunner, "complete")
    launch(job, target=folder / "pay.csv")
    folder.rename(tmp_path / "unmounted")
    assert launch(job, target=tmp_path / "pay.csv").error.type == "OutcomeUnknown"
    assert not (tmp_path / "pay.csv").exists()


def test_or_has_been_collected_with_its_folder(disk, monkeypatch, tmp_path):
    job = export_job()
    fail_once(monkeypatch, StepRunner, "complete")
    launch(job, target=address(disk, "june/pay.csv"))
    (disk.path / "june").rename(tmp_path / "collected")
    assert launch(job).error.type == "OutcomeUnknown" and disk.names() == []


@pytest.mark.parametrize("alias", ["disk", "s3", "sftp"])
def test_a_lost_worker_that_wakes_during_a_move_to_another_target(request, alias, monkeypatch):
    def status_and_then_publish(publisher):
        status, state = usual(publisher), publisher._state
        destination_at(state["target"]).publish(state["upload"], state["size"], state["sha256"])
        return status

    place, job, usual = request.getfixturevalue(alias), export_job(), Publisher._status
    before_publishing(monkeypatch, place, crash)
    launch(job, target=address(place, "a.csv"))
    monkeypatch.setattr(Publisher, "_status", status_and_then_publish)
    assert launch(job, target=address(place, "b.csv")).status == "COMPLETED"
    assert [pathlib.Path(name).name for name in place.names()] == ["a.csv"]


def test_an_outage_that_hides_the_answer_says_that_the_file_may_be_published(s3, monkeypatch):
    def publish_and_go_down(*arguments):
        usual(*arguments)
        outage.enter_context(s3.failing())
        usual(*arguments)

    kind = type(destination_at(address(s3)))
    usual = kind.publish
    monkeypatch.setattr(kind, "publish", publish_and_go_down)
    with ExitStack() as outage:
        assert "may have been published already" in launch(export_job(), target=address(s3)).error.message


def test_a_launch_does_not_call_a_target_function_before_its_step(tmp_path):
    names = iter(["first.csv", "second.csv"])
    writer = CsvWriter(["n"], target=lambda run: tmp_path / next(names))
    launch(make_job(ChunkStep("write", reader=reader_of(ITEMS), writer=writer)))
    assert (tmp_path / "first.csv").exists()
