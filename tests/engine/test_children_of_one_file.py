"""Children that are forwarded one source read one file, once one of them has kept it."""

import pytest
from django import forms
from django.db import models

from batchadmin import (
    ChunkStep,
    CsvReader,
    FlowStep,
    JobStep,
    SourceField,
    Split,
    Stop,
    TaskStep,
    forward,
    launch,
    register,
    signals,
)
from jobs.batch import import_receipts
from tests.support import Faulty, file_job, make_job, task, wait_for

pytestmark = pytest.mark.django_db(transaction=True)

OLD_BY_PATH, OLD_BY_COPY, NEW_BY_PATH = ("R1", True), ("R1", False), ("R9", True)


class Family:
    """Its first child keeps the file, and fails unless it may reject a record."""

    def __init__(self, path):
        self.path = path
        self.seen = []  # for each later child, its first receipt and whether it was handed the path

    def child(self, name, fault=lambda: None, **arguments):
        def note(items, run):
            fault()
            self.seen.append((items[0]["receipt_id"], run.params["source"] == str(self.path)))

        reader = CsvReader(fields={"receipt_id": models.TextField()})
        job = register(file_job(ChunkStep("read", reader=reader, writer=note)))
        return JobStep(name, job, parameters=forward("manifest_id", "source"), **arguments)

    def begin(self, *later, before=(), on=None, **options):
        parameters = forward("manifest_id", "source", "max_rejects", "keep_source")
        self.parent = make_job(
            *before,
            JobStep("first", import_receipts, parameters=parameters, on=on or {}),
            *later,
            identity=import_receipts.identity,
            options={
                "source": SourceField(),
                "max_rejects": forms.IntegerField(required=False),
                "keep_source": forms.BooleanField(initial=True),
            },
        )
        return launch(self.parent, manifest_id="M", source=self.path, **options).status

    def finish(self, file="changed"):
        if file == "changed":
            self.path.write_bytes(self.path.read_bytes().replace(b"R1,", b"R9,"))
        elif file == "gone":
            self.path.unlink()
        assert launch(self.parent, manifest_id="M", max_rejects=1).status == "COMPLETED"
        return self.seen


@pytest.fixture
def family(bad_third):
    return Family(bad_third)


def child_without_a_file(name):
    return JobStep(name, register(make_job(task(name))), parameters=lambda run: {})


@pytest.mark.parametrize(("file", "read"), [("changed", OLD_BY_COPY), ("gone", OLD_BY_COPY), ("same", OLD_BY_PATH)])
def test_a_later_child_reads_the_copy_that_its_sibling_has_kept(family, file, read):
    assert family.begin(family.child("second")) == "FAILED"
    assert family.finish(file) == [read]


def test_a_flow_does_not_come_between_them(family):
    assert family.begin(FlowStep("later", [family.child("second")])) == "FAILED"
    assert family.finish() == [OLD_BY_COPY]


def test_nor_do_the_other_branches_of_a_split(family):
    branches = [task("beside"), family.child("second"), family.child("third")]
    assert family.begin(Split("all", branches)) == "FAILED"
    assert family.finish() == [OLD_BY_COPY, OLD_BY_COPY]


@pytest.mark.parametrize("step", [task, child_without_a_file])
def test_a_step_that_ran_between_them_may_have_fetched_a_new_file(family, step):
    assert family.begin(step("fetch"), family.child("second")) == "FAILED"
    assert family.finish() == [NEW_BY_PATH]


@pytest.mark.parametrize("kind", ["task", "child", "child of the same file"])
def test_a_branch_that_never_ran_has_fetched_nothing(family, kind):
    step = {"task": task, "child": child_without_a_file}.get(kind, family.child)
    assert family.begin(family.child("second"), on={"OTHER": [step("other")]}) == "FAILED"
    assert family.finish() == [OLD_BY_COPY]


def test_a_handler_that_ran_before_the_sibling_completed_does_not_come_between_them(family):
    assert family.begin(family.child("second"), on={"FAILED": [task("alert")]}) == "FAILED"
    assert family.finish() == [OLD_BY_COPY]


def test_a_step_that_is_rerun_ahead_of_both_does_not_part_them(family):
    fetch = task("fetch", allow_start_if_complete=True)
    assert family.begin(family.child("second"), before=[fetch], on={"COMPLETED*": Stop()}, max_rejects=1) == "STOPPED"
    assert family.finish() == [OLD_BY_COPY]


def test_the_copy_is_handed_on_by_a_child_that_was_given_the_path(family):
    second = family.child("second", on={"COMPLETED": Stop()})
    assert family.begin(second, family.child("third"), max_rejects=1) == "STOPPED"
    assert family.finish() == [OLD_BY_PATH, OLD_BY_COPY]


@pytest.mark.parametrize("file", ["changed", "gone"])
def test_a_later_child_is_restarted_from_the_copy(family, file):
    assert family.begin(family.child("second", Faulty()), max_rejects=1) == "FAILED"
    assert [receipt for receipt, _ in family.finish(file)] == ["R1"]


def test_a_child_after_a_split_reads_the_file_that_another_branch_fetched(family, request):
    """The fetch starts first, so only the split tells that it may have ended after the child beside it."""
    started, finished = set(), set()

    def fetch(run):
        family.path.write_bytes(family.path.read_bytes().replace(b"R1,", b"R9,"))

    def take_turns(run, **_):  # not in the task, which would hold SQLite's write lock while it waits
        started.add(run.step)
        if run.step == "reading":
            wait_for(lambda: "fetch" in started)
        if run.step == "fetch":
            wait_for(lambda: "second" in finished)

    def note_finished(run, **_):
        finished.add(run.step)

    signals.step_started.connect(take_turns)
    request.addfinalizer(lambda: signals.step_started.disconnect(take_turns))
    signals.step_finished.connect(note_finished)
    request.addfinalizer(lambda: signals.step_finished.disconnect(note_finished))

    branches = [TaskStep("fetch", fetch), FlowStep("reading", [family.child("second")])]
    assert family.begin(Split("all", branches), family.child("third"), max_rejects=1) == "COMPLETED"
    assert family.seen == [OLD_BY_PATH, NEW_BY_PATH]
