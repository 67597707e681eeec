"""A deploy changes a writer or a name after an instance has completed."""

from dataclasses import replace
from unittest.mock import patch

import pytest
from django.db import models

from batchadmin import (
    ChunkStep,
    CorrectionRefused,
    CsvReader,
    ModelWriter,
    QuerySetReader,
    Refusal,
    Sync,
    TaskStep,
    UndoRefused,
    launch,
    register,
    undo,
)
from tests.mending import Spreadsheet
from tests.support import deployed, file_job, make_job, task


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
    shop.edit("a", manifest="M")
    with pytest.raises(CorrectionRefused, match="only 1 row for 2 records"):
        shop.load("M2", "a,1", "b,2", corrects="M", amend=True)
    shop.edit("b", manifest="M")
    shop.load("M2", "a,1", "b,2", corrects="M", amend=True)
    assert shop.rows() == [("a", 1), ("b", 2)]


def test_such_a_correction_is_restarted_after_it_has_removed_the_rows(loaded_by_another_writer):
    shop = loaded_by_another_writer
    shop.model.objects.update(manifest="M")
    with patch("batchadmin.repository.preparations.save", side_effect=RuntimeError):
        assert shop.load("M2", "a,2", "b,2", "c,2", corrects="M", amend=True).status == "FAILED"
    assert shop.rows() == []
    assert launch(shop.job, manifest_id="M2").status == "COMPLETED"
    assert shop.rows() == [("a", 2), ("b", 2), ("c", 2)]


def test_mended_rejects_do_not_hide_that_the_other_rows_cannot_be_found(books, tmp_path):
    shop = books(keyed=False)
    job = shop.job
    shop.job = deployed(job, steps=[replace(job.steps[0], writer=ModelWriter(shop.model))])
    first = shop.load("M", "a,1", "b,bad", max_rejects=1)
    shop.job = deployed(job)
    mended = Spreadsheet.of(first.instance).type(2, {"amount": "1"}).save(tmp_path / "mended.xlsx")
    assert launch(shop.job, manifest_id="Mended", source=mended, mends="M").status == "COMPLETED"
    with pytest.raises(CorrectionRefused, match="fill in the provenance"):
        shop.load("M2", "a,1", "b,2", corrects="M", amend=True)


def test_nor_does_an_undo_claim_to_have_removed_them(loaded_by_another_writer):
    shop = loaded_by_another_writer
    with pytest.raises(UndoRefused, match="when it ran"):
        undo(shop.first.instance, reason="Wrong file.", accept_unchecked=True)
    assert shop.rows() == [("a", 1), ("b", 1)]


def codes_from_rows_of(shop, manifest_id):
    """What a task of another job finds, or the error that fails it."""
    found = []

    def look(run):
        try:
            found.extend(sorted(row.code for row in run.rows_of(shop.job, manifest_id)))
        except Refusal as refusal:
            found.append(str(refusal))

    launch(register(make_job(TaskStep("look", look))))
    return found


@pytest.mark.parametrize("step_name", ["load", "renamed"])
def test_nor_does_an_export_come_out_empty(loaded_by_another_writer, step_name):
    shop = loaded_by_another_writer
    shop.job = deployed(shop.job, steps=[replace(shop.job.steps[0], name=step_name)])
    (error,) = codes_from_rows_of(shop, "M")
    assert "no row has that manifest's id as its provenance" in error
    shop.model.objects.update(manifest="M")
    assert codes_from_rows_of(shop, "M") == ["a", "b"]
    shop.load("M2", "c,1", corrects="M", amend=True, missing="remove")
    assert codes_from_rows_of(shop, "M") == ["c"]


def test_a_correction_is_refused_if_the_step_was_renamed_too(loaded_by_another_writer):
    shop = loaded_by_another_writer
    shop.job = deployed(shop.job, steps=[replace(shop.job.steps[0], name="import")])
    with pytest.raises(CorrectionRefused, match="fill in the provenance"):
        shop.load("M2", "a,1", "b,2", corrects="M", amend=True)


@pytest.mark.parametrize("earlier", ["function", "no key"])
def test_a_correction_does_not_pass_over_missing_rows_whose_keys_were_never_recorded(books, earlier):
    shop = books(provenance=False)
    job = shop.job

    def insert(rows, run):
        shop.model.objects.bulk_create(shop.model(**row) for row in rows)

    earlier_writer = insert if earlier == "function" else ModelWriter(shop.model, key=None)
    shop.job = deployed(job, steps=[replace(job.steps[0], writer=earlier_writer)])
    shop.load("M", "a,1", "b,1")
    shop.job = deployed(job)
    with pytest.raises(CorrectionRefused, match="had no key"):
        shop.load("M2", "a,1", corrects="M", missing="remove")
    shop.load("M2", "a,1", corrects="M", missing="keep")
    assert shop.rows() == [("a", 1), ("b", 1)]


@pytest.mark.parametrize("earlier", ["function", "no key"])
def test_nor_does_it_remove_rows_by_the_keys_of_the_table_that_was_read(books, make_model, earlier):
    shop = books()
    copies = make_model(code=models.CharField(max_length=20, unique=True))
    job = shop.job

    def insert(rows, run):
        copies.objects.bulk_create(copies(**row) for row in rows)

    copy = ChunkStep(
        "copy",
        reader=QuerySetReader(lambda run: run.rows_of(run.job, run.manifest.id, "load")),
        processor=lambda row, run: {"code": row.code},
        writer=insert if earlier == "function" else ModelWriter(copies, key=None),
    )
    shop.job = deployed(job, steps=[*job.steps, copy])
    shop.load("M", "a,1", "b,1")
    unrelated = str(shop.model.objects.get(code="b").pk)
    copies.objects.create(code=unrelated)
    shop.job = deployed(job, steps=[*job.steps, replace(copy, writer=ModelWriter(copies, key="code"))])
    result = shop.load("M2", "a,1", corrects="M", missing="remove")
    assert sorted(copies.objects.values_list("code", flat=True)) == [unrelated, "a", "b"]
    assert result.status == "FAILED" and "had no key" in result.error.message


def test_an_old_night_is_not_corrected_over_a_later_sync_whose_job_was_renamed(books, maybe_purge):
    shop = books(
        writer=lambda model: {
            "update": ["amount"],
            "sync": Sync(model.objects.all(), max_missing=1, mark={"active": False}),
        }
    )
    shop.load("Mon", "a,1", "b,1")
    other = register(file_job(*shop.job.steps, manifest=shop.job.manifest))
    launch(other, manifest_id="Tue", source=shop.file("Tue", "a,1", "c,2"))
    tuesday = shop.everything()
    maybe_purge()
    deployed(other, name="renamed_sync")
    with pytest.raises(Refusal, match="may have since been synced"):
        shop.load("Mon2", "a,1", "b,1", "e,1", corrects="Mon", missing="keep")
    assert shop.everything() == tuesday
