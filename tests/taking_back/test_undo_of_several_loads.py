"""Undos where a table has been written by several steps, children or jobs, or by code that has since changed."""

from dataclasses import replace
from datetime import timedelta

import pytest
from django import forms
from django.db import models

from batchadmin import ChunkStep, JobStep, ModelWriter, Sync, UndoRefused, launch, register, undo
from batchadmin.definition import registry
from batchadmin.models import InstanceSummary, SyncMark
from batchadmin.repository import instance_state
from batchadmin.repository.purging import KINDS
from batchadmin.retention import purge
from batchadmin.testing import fail_at
from tests.support import TESTER, Faulty, deployed, file_job, make_job, reader_of
from tests.taking_back.test_undo import REPLACE, refused, take_back

pytestmark = pytest.mark.django_db(transaction=True)


def parent_of(books, header="code,amount", **files):
    def child(manifest_id, records):
        parameters = {"manifest_id": manifest_id, "source": books.file(manifest_id, *records, header=header)}
        return JobStep(manifest_id, books.job, parameters=lambda run: parameters)

    children = [child(manifest_id, records) for manifest_id, records in files.items()]
    return register(make_job(*children, identity={"day": forms.IntegerField(initial=1)}))


def syncing(rows=lambda model: model.objects.all(), **what):
    return lambda model: {"sync": Sync(rows(model), max_missing=1, **what)}


def purge_everything():
    purge(dict.fromkeys(KINDS, timedelta(0)), TESTER, delete=True)


@pytest.mark.parametrize("keyed", [True, False])
def test_a_row_that_a_childs_correction_removed_stays_gone(books, keyed):
    books = books(keyed=keyed)
    parent = parent_of(books, A=["a,1", "b,2", "c,bad"])
    launch(parent)
    books.load("B", "a,1", "c,3", **REPLACE)
    take_back(launch(parent))
    assert books.rows() == []


@pytest.mark.parametrize("what", [{"delete": True}, {"mark": {"active": False}}])
def test_so_does_one_that_a_later_child_synced_away(books, what):
    books = books(writer=syncing(**what))
    take_back(launch(parent_of(books, A=["a,1", "b,2"], B=["a,1"])))
    assert books.rows() == []


@pytest.mark.parametrize("provenance", [True, False])
def test_a_row_that_moved_from_one_sync_to_another_comes_back(books, provenance):
    of_shop = syncing(lambda model: lambda run: model.objects.filter(shop=run.manifest.id[0]), delete=True)
    books = books(provenance=provenance, fields={"shop": models.CharField(max_length=1)}, writer=of_shop)
    header = "code,amount,shop"
    books.load("N1", "a,1,N", "b,2,N", header=header)
    before = books.everything()
    take_back(launch(parent_of(books, header, N2=["a,1,N"], S2=["b,2,S"])))
    assert books.everything() == before


def test_a_second_child_with_fewer_columns_does_not_hide_an_edit(books):
    books = books(fields={"note": models.TextField(blank=True)})
    with_note = parent_of(books, "code,amount,note", A=["a,1,first"]).steps
    result = launch(register(make_job(*with_note, *parent_of(books, B=["a,1"]).steps)))
    books.edit("a", note="edited")
    refused(books, result, "would lose later edits")


@pytest.mark.parametrize("edit", [{"fee": 999}, {"amount": 999}])
def test_nor_does_one_that_updates_the_row(books, edit):
    fields = {"fee": models.IntegerField(default=0)}
    books = books(fields=fields, writer=lambda model: {"update": ["amount", "fee"]})
    with_fee = parent_of(books, "code,amount,fee", A=["a,1,5"]).steps
    result = launch(register(make_job(*with_fee, *parent_of(books, B=["a,2"]).steps)))
    books.edit("a", **edit)
    refused(books, result, "would lose later edits")
    books.edit("a", amount=2, fee=5)
    take_back(result)


def test_a_later_childs_mark_is_no_edit_and_goes_with_its_row(books):
    books = books(writer=lambda model: {"update": ["active"], **syncing(mark={"active": False})(model)})
    take_back(launch(parent_of(books, "code,amount,active", A=["a,1,true", "b,2,true"], B=["a,1,true"])))
    assert (books.rows(), SyncMark.objects.count()) == ([], 0)


def test_unique_values_that_children_passed_around_go_back_child_by_child(books):
    books = books(
        fields={"slot": models.IntegerField(unique=True)}, writer=lambda model: {"update": ["amount", "slot"]}
    )
    header = "code,amount,slot"
    books.load("FIRST", "a,1,1", "b,1,2", header=header)
    before = books.everything()
    result = launch(parent_of(books, header, A=["a,1,3", "b,1,1", "n,1,9"], B=["a,5,3"]))
    refused(books, result, "undo each child alone")
    for step in reversed(result.steps):
        undo(step.child, reason="Wrong.")
    assert books.everything() == before


def test_an_interrupted_undo_is_not_stopped_by_a_released_row_that_it_removed_itself(books, monkeypatch):
    books = books()
    parent = parent_of(books, A=["a,1"], B=["a,1", "b,2", "c,bad"])
    launch(parent)
    books.load("B2", "b,2", corrects="B", missing="remove")
    result = launch(parent)
    monkeypatch.setattr(instance_state, "mark_undone", Faulty(instance_state.mark_undone))
    assert undo(result.instance, reason="Wrong.").status == "FAILED"
    take_back(result)
    assert books.rows() == []


def test_a_child_that_another_parent_completed_stays(books):
    books = books()
    parent = parent_of(books, A=["a,1"])
    with fail_at("load"):
        first = launch(parent, day=1)
    launch(parent, day=2)
    refused(books, first, "is also a child of")


def test_a_step_that_updates_what_an_earlier_one_inserted(books):
    books = books()
    writer = ModelWriter(books.model, key="code", update=["amount"])
    adjust = ChunkStep("adjust", reader=reader_of([{"code": "a", "amount": 5}]), writer=writer)
    books.job = deployed(books.job, steps=[*books.job.steps, adjust])
    take_back(books.load("A", "a,1", "b,2"))
    assert books.rows() == []


@pytest.mark.parametrize("keyed", [True, False])
def test_another_jobs_manifest_of_the_same_id_keeps_its_rows(books, keyed):
    books = books(keyed=keyed)
    launch(register(file_job(*books.job.steps)), manifest_id="A", source=books.file("other", "x,100"))
    result = books.load("A", "a,1")
    if keyed:
        take_back(result)
        assert books.rows("code") == ["x"]
    else:
        refused(books, result, "have the same provenance", accept_unchecked=True)


def test_two_loads_that_need_each_other_are_parted_by_a_correction(books):
    books = books()
    with fail_at("load", chunk=2):
        first = books.load("A", "a,1", "b,2", "z,3")
    second = books.load("B", "a,1", "z,3")
    launch(books.job, manifest_id="A")
    for result in (first, second):
        refused(books, result, "or correct it so that it no longer has them")
    books.load("B2", "z,3", corrects="B", missing="remove")
    take_back(first)
    assert books.rows() == [("z", 3)]


class TestAfterADeploy:
    def test_a_step_that_only_removed_rows_is_missed(self, books):
        books = books(writer=syncing(delete=True))
        books.load("A", "a,1", "b,2")
        result = books.load("B", "a,1")
        deployed(books.job, steps=[replace(books.job.steps[0], name="import")])
        refused(books, result, "the job no longer has it")

    def test_rows_that_another_key_cannot_find_are_not_passed_over(self, books):
        books = books(provenance=False, fields={"serial": models.IntegerField(unique=True)})
        result = books.load("A", "a,1,1", header="code,amount,serial")
        deployed(books.job, steps=[replace(books.job.steps[0], writer=ModelWriter(books.model, key="serial"))])
        refused(books, result, "cannot be found")

    def test_nor_are_those_of_another_provenance_after_a_purge(self, books):
        books = books(fields={"batch": models.CharField(max_length=9, blank=True)})
        result = books.load("A", "a,1")
        purge_everything()
        writer = ModelWriter(books.model, key="code", provenance="batch")
        deployed(books.job, steps=[replace(books.job.steps[0], writer=writer)])
        refused(books, result, "had another provenance")
        InstanceSummary.objects.update(kept_facts=None)  # as the first release purged
        refused(books, result, "No row .* has the provenance")


class TestAPurgeLeavesARefusalStanding:
    def test_for_a_job_that_was_retired(self, books):
        books = books()
        result = books.load("A", "a,1")
        other = register(file_job(*books.job.steps))
        launch(other, manifest_id="B", source=books.file("other", "a,1"))
        del registry._jobs[other.name]
        purge_everything()
        refused(books, result, "was purged")

    def test_for_a_later_update(self, books):
        books = books(writer=lambda model: {"update": ["amount"]})
        result = books.load("A", "a,1")
        books.load("B", "a,2")
        purge_everything()
        refused(books, result, "was purged", accept_unchecked=True)

    def test_for_a_sync_of_an_empty_file(self, books):
        books = books(writer=syncing(delete=True))
        books.load("A", "a,1")
        result = books.load("B")
        purge_everything()
        with pytest.raises(UndoRefused, match="was purged"):
            undo(result.instance, reason="Wrong.")
