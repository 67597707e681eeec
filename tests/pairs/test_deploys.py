"""A deploy changes a writer after its instance has completed."""

from dataclasses import replace

import pytest
from django.db import models

from batchadmin import (
    ChunkStep,
    CorrectionRefused,
    CsvReader,
    ModelWriter,
    UndoRefused,
    undo,
)
from tests.support import deployed, task


@pytest.mark.parametrize("change", ["table", "provenance", "no step"])
def test_an_undo_does_not_look_for_rows_where_a_deploy_has_pointed_the_writer(books, maybe_purge, change):

    old = books(fields={"batch": models.CharField(max_length=20, default="", editable=False)})
    job, model = old.job, old.model
    result = old.load("M", "a,1", "b,2")
    maybe_purge()
    if change == "table":
        other = books().model
        step = ChunkStep("load", reader=CsvReader(other), writer=ModelWriter(other, key="code", provenance="manifest"))
    elif change == "provenance":
        step = replace(job.steps[0], writer=ModelWriter(model, key="code", provenance="batch"))
    else:
        step = task("load")
    deployed(job, steps=[step])
    with pytest.raises(UndoRefused, match=r"put .* back"):
        undo(result.instance, reason="Wrong file.", accept_unchecked=True)

    deployed(job)
    assert undo(result.instance, reason="Wrong file.").status == "COMPLETED" and not model.objects.exists()


def test_a_correction_after_its_step_was_renamed_doubles_nothing(books, maybe_purge):
    shop = books(keyed=False)
    shop.load("M", "a,1", "b,1")
    maybe_purge()
    shop.job = deployed(shop.job, steps=[replace(shop.job.steps[0], name="import")])
    shop.load("M2", "a,1", "b,2", corrects="M", amend=True)
    assert shop.rows() == [("a", 1), ("b", 2)]


@pytest.fixture(params=["function", "no provenance"])
def loaded_by_another_writer(request, books, maybe_purge):
    """Manifest M, whose rows have neither a key nor a provenance. The job has gained a provenance since."""
    shop = books(keyed=False)
    job = shop.job
    (step,) = job.steps

    def insert(rows, run):
        shop.model.objects.bulk_create(shop.model(**row) for row in rows)

    earlier_writer = insert if request.param == "function" else ModelWriter(shop.model)
    shop.job = deployed(job, steps=[replace(step, writer=earlier_writer)])
    shop.first = shop.load("M", "a,1", "b,1")
    maybe_purge()
    shop.job = deployed(job)
    return shop


def test_a_correction_does_not_double_the_rows_that_it_cannot_find(loaded_by_another_writer):
    shop = loaded_by_another_writer
    with pytest.raises(CorrectionRefused, match="fill in the provenance"):
        shop.load("M2", "a,1", "b,2", corrects="M", amend=True)
    shop.model.objects.update(manifest="M")
    shop.load("M2", "a,1", "b,2", corrects="M", amend=True)
    assert shop.rows() == [("a", 1), ("b", 2)]


def test_nor_does_an_undo_claim_to_have_removed_them(loaded_by_another_writer):
    shop = loaded_by_another_writer
    with pytest.raises(UndoRefused, match="when it ran"):
        undo(shop.first.instance, reason="Wrong file.", accept_unchecked=True)
    assert shop.rows() == [("a", 1), ("b", 1)]
