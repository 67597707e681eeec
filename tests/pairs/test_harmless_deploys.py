"""The rules for changed writers and renamed jobs must not refuse work whose rows can all be found."""

from dataclasses import replace
from uuid import uuid4

import pytest
from django.db import models

from batchadmin import ChunkStep, CorrectionRefused, CsvReader, ModelWriter, Sync, launch, register, undo
from batchadmin.definition import registry
from batchadmin.models import Checkpoint
from tests.pairs.test_deploys import codes_from_rows_of
from tests.support import deployed, file_job


def as_if_renamed(fact):
    """Makes the history what it would be if a migration had since renamed the table or the provenance column."""
    for checkpoint in Checkpoint.objects.filter(definition__has_key=f"writer_{fact}"):
        definition = {**checkpoint.definition, f"writer_{fact}": "old_name"}
        Checkpoint.objects.filter(pk=checkpoint.pk).update(definition=definition)


def unless_x(row, run):
    return None if row["code"].startswith("x") else row


@pytest.mark.parametrize("partitions", [None, 2])
@pytest.mark.parametrize("fact", ["table", "provenance"])
def test_filtered_and_present_records_are_not_taken_for_lost_rows(books, maybe_purge, fact, partitions):
    shop = books(processor=unless_x, partitions=partitions)
    shop.model.objects.create(code="by hand", amount=1)
    shop.load("M", "a,1", "by hand,1", "x,1", "b,1")
    as_if_renamed(fact)
    maybe_purge()
    assert codes_from_rows_of(shop, "M") == ["a", "b", "by hand"]
    assert shop.load("M2", "a,2", "by hand,1", "b,1", corrects="M", amend=True).status == "COMPLETED"


def test_nor_is_a_correction_that_only_removed_rows(books, maybe_purge):
    shop = books()
    shop.load("M", "a,1", "b,1")
    shop.load("M2", "a,1", corrects="M", missing="remove")
    as_if_renamed("table")
    maybe_purge()
    assert codes_from_rows_of(shop, "M") == ["a"]
    assert shop.load("M3", "a,2", corrects="M2", amend=True).status == "COMPLETED"


def test_nor_are_rows_that_a_later_load_updated_before_their_table_was_renamed(books, maybe_purge):
    shop = books(writer=lambda model: {"update": ["amount"]})
    shop.model.objects.create(code="by hand", amount=1)
    shop.load("Mon", "a,1", "b,1")
    shop.load("Tue", "a,2")
    as_if_renamed("table")
    maybe_purge()
    assert codes_from_rows_of(shop, "Mon") == ["a", "b"]


def test_a_step_that_wrote_nothing_is_not_taken_for_another_that_has_been_removed(books, maybe_purge):
    shop = books()
    job = shop.job
    shop.load("Mon", "a,1")
    notify = ChunkStep("notify", reader=CsvReader(shop.model), writer=lambda rows, run: None)
    shop.job = deployed(job, steps=[*job.steps, notify])
    shop.load("Tue", "a,1")
    maybe_purge()
    shop.job = deployed(job)
    assert codes_from_rows_of(shop, "Tue") == ["a"]


def test_the_rejects_of_another_step_do_not_hide_rows_without_a_provenance(books, maybe_purge):
    def refuse(row, run):
        raise ValueError("It is not wanted here.")

    shop = books(keyed=False)
    job = shop.job
    check = ChunkStep("check", reader=CsvReader(shop.model), processor=refuse, writer=print, skip=ValueError)
    shop.job = deployed(job, steps=[replace(job.steps[0], writer=ModelWriter(shop.model)), check])
    assert shop.load("M", "a,1", "b,1", max_rejects=2).status == "COMPLETED"
    maybe_purge()
    shop.job = deployed(job)
    shop.edit("a", manifest="M")
    with pytest.raises(CorrectionRefused, match="only 1 row for 2 records"):
        shop.load("M2", "a,1", "b,2", corrects="M", amend=True)


@pytest.mark.parametrize(
    "field",
    [
        lambda: models.UUIDField(null=True, editable=False),
        lambda: models.CharField(max_length=40, db_default="none", editable=False),
    ],
    ids=["uuid", "db_default"],
)
def test_rows_without_a_provenance_are_noticed_in_other_kinds_of_field(books, field):
    shop = books(keyed=False, fields={"manifest": field()})
    job = shop.job
    first, second = str(uuid4()), str(uuid4())
    shop.job = deployed(job, steps=[replace(job.steps[0], writer=ModelWriter(shop.model))])
    shop.load(first, "a,1", "b,1")
    shop.job = deployed(job)
    shop.edit("a", manifest=first)
    with pytest.raises(CorrectionRefused, match="only 1 row for 2 records"):
        shop.load(second, "a,1", "b,2", corrects=first, amend=True)


@pytest.fixture
def keyed_by_a_processor(books, make_model):
    """The reader cannot tell a record's key, so only the writer puts keys in the ledger."""

    def with_code(row, run):
        return None if row["name"].startswith("x") else {"code": row["name"], "amount": row["amount"]}

    reader = CsvReader(make_model(name=models.CharField(max_length=9), amount=models.IntegerField()))
    return books(provenance=False, reader=reader, processor=with_code)


@pytest.mark.parametrize("first_chunk", [["x1,1", "x2,1"], ["y,bad", "z,bad"]], ids=["filtered", "rejected"])
def test_a_first_chunk_that_reached_no_writer_does_not_mean_that_there_was_no_key(keyed_by_a_processor, first_chunk):
    shop = keyed_by_a_processor
    shop.load("M", *first_chunk, "a,1", "b,1", header="name,amount", max_rejects=2)
    assert shop.load("M2", "a,1", header="name,amount", corrects="M", missing="remove").status == "COMPLETED"
    assert shop.rows() == [("a", 1)]


def test_nor_does_a_correction_that_had_no_good_records(keyed_by_a_processor):
    shop = keyed_by_a_processor
    shop.load("M", "a,1", header="name,amount")
    shop.load("M2", "x,1", header="name,amount", corrects="M", missing="remove")
    assert shop.load("M3", "b,1", header="name,amount", corrects="M2").status == "COMPLETED"
    assert shop.rows() == [("b", 1)]


@pytest.fixture
def syncing(books):
    def writer(model):
        return {"update": ["amount"], "sync": Sync(model.objects.all(), max_missing=1, mark={"active": False})}

    return books(writer=writer)


def test_a_plain_load_by_a_job_that_has_been_retired_is_not_taken_for_a_sync(syncing):
    shop = syncing
    shop.load("Sun", "a,1", "b,1")
    monday = shop.load("Mon", "a,1")
    step = replace(shop.job.steps[0], writer=ModelWriter(shop.model, key="code", provenance="manifest"))
    one_off = register(file_job(step, manifest=shop.job.manifest))
    launch(one_off, manifest_id="Extra", source=shop.file("Extra", "c,1"))
    del registry._jobs[one_off.name]
    second = shop.load("Mon2", "a,2", "c,1", corrects="Mon", amend=True)
    assert second.status == "COMPLETED"
    assert undo(second.instance, reason="Wrong file.").status == "COMPLETED"
    assert undo(monday.instance, reason="Wrong file.").status == "COMPLETED"
    assert shop.rows("code", "active") == [("a", True), ("b", True), ("c", True)]


def test_nor_is_an_undo(syncing, maybe_purge):
    shop = syncing
    shop.load("Mon", "a,1", "b,1")
    undo(shop.load("Tue", "a,2").instance, reason="Wrong file.")
    maybe_purge()
    assert shop.load("Mon2", "a,3", "b,1", corrects="Mon", amend=True).status == "COMPLETED"
