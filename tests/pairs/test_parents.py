"""Parents together with teams, splits, schedules, undos and purges."""

from dataclasses import replace

from django.db import models

from batchadmin import (
    ChunkStep,
    JobStep,
    ModelWriter,
    QuerySetReader,
    Split,
    forward,
    launch,
    register,
    undo,
)
from batchadmin.models import Alert, InstanceSummary
from jobs.models import Receipt
from tests.schedules.support import june
from tests.support import deployed, make_job, receipt
from tests.taking_back.conftest import Books
from tests.teams.support import importer, parent_of


def test_a_purged_parent_of_a_team_takes_back_its_own_children_only(csv_file, maybe_purge):
    child = importer("shared")
    payroll, sales = parent_of(child, "payroll", team="payroll"), parent_of(child, "sales", team="sales")
    first = launch(payroll, manifest_id="P", source=csv_file(receipt(1), name="p.csv"))
    launch(sales, manifest_id="S", source=csv_file(receipt(2), name="s.csv"))
    maybe_purge()
    result = undo(first.instance, reason="Wrong file.", accept_unchecked=True)
    assert list(Receipt.objects.values_list("manifest_id", flat=True)) == ["S"]
    assert InstanceSummary.objects.get(pk=result.instance).team == "payroll"


def test_a_purged_parent_is_corrected_without_doubling(books, maybe_purge):
    shop = books(keyed=False)
    parent = parent_of(shop.job, "close_the_books")
    launch(parent, manifest_id="M", source=shop.file("M", "a,1", "b,1"))
    maybe_purge()
    launch(parent, manifest_id="M2", source=shop.file("M2", "a,1", "b,2"), corrects="M", amend=True)
    assert shop.rows() == [("a", 1), ("b", 2)]


def test_a_teams_schedule_keeps_a_child_without_a_team_to_itself(tick, feed, deliver):
    scheduled = feed()
    child = deployed(scheduled, schedule=None)
    step = JobStep("import", child, parameters=forward("day", "manifest_id", "source"))
    register(replace(scheduled, name="nightly", steps=[step], manifest=None, team="payroll"))
    tick("2026-06-01 12:00"), deliver(june(2), receipt(2)), deliver(june(3), receipt(3), receipt(4, "1.005"))
    tick("2026-06-04 12:00")
    assert set(InstanceSummary.objects.values_list("job_name", "team")) == {("nightly", "payroll"), ("feed", "payroll")}
    assert sorted(Alert.objects.values_list("kind", "team")) == [("failed", "payroll"), ("late", "payroll")]


def test_the_children_of_a_split_are_corrected_and_undone_together(make_model, csv_file):
    keyed = Books(make_model, csv_file).define()
    keyless = Books(make_model, csv_file).define(keyed=False, partitions=2)
    both = [JobStep(each.job.name, each.job, parameters=forward("manifest_id", "source")) for each in (keyed, keyless)]
    parent = register(make_job(Split("both", both), identity=keyed.job.identity, options=keyed.job.options))
    launch(parent, manifest_id="M", source=keyed.file("M", "a,1", "b,1", "c,1"))
    before = keyed.everything(), keyless.everything()
    resent = keyed.file("M2", "a,1", "b,2", "d,1")
    correction = launch(parent, manifest_id="M2", source=resent, corrects="M", amend=True, missing="remove")
    assert keyed.rows() == keyless.rows() == [("a", 1), ("b", 2), ("d", 1)]
    assert undo(correction.instance, reason="Wrong file.").status == "COMPLETED"
    assert (keyed.everything(), keyless.everything()) == before


def test_a_step_that_copies_the_rows_of_its_manifest_is_undone_with_them(books, make_model):
    shop = books()
    copies = make_model(code=models.CharField(max_length=20, unique=True), manifest=models.CharField(max_length=20))
    reader = QuerySetReader(lambda run: run.rows_of(shop.job, [run.params["manifest_id"]], "load").values("pk", "code"))
    writer = ModelWriter(copies, key="code", provenance="manifest")
    copy = ChunkStep("copy", reader=reader, processor=lambda row, run: {"code": row["code"]}, writer=writer)
    shop.job = deployed(shop.job, steps=[*shop.job.steps, copy])
    shop.load("Mon", "a,1")
    tuesday = shop.load("Tue", "b,1")
    assert tuesday.status == "COMPLETED", tuesday.error
    result = undo(tuesday.instance, reason="Wrong file.")
    assert result.status == "COMPLETED", result.error
    assert shop.rows("code") == list(copies.objects.values_list("code", flat=True)) == ["a"]
