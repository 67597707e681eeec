"""In a load of mended rejects, a later step without a key neither loses nor doubles its earlier rows."""

from dataclasses import replace

import pytest
from django import forms
from django.db import models

from batchadmin import (
    ChunkStep,
    CorrectionRefused,
    JobStep,
    ModelWriter,
    QuerySetReader,
    SourceField,
    Sync,
    TaskStep,
    forward,
    launch,
    undo,
)
from tests.console.conftest import open_page  # noqa: F401
from tests.mending import Spreadsheet
from tests.support import Faulty, deployed, make_job

pytestmark = pytest.mark.django_db(transaction=True)

ADDED, REPLACED, REFUSED = ["aM", "bN"], ["aN", "bN"], ["aM"]


class Import:
    """M stores the record a and rejects b, which N mends. Later steps copy rows to the tables `one` and `two`."""

    def __init__(self, books, make_model, folder):
        self.books, self.model, self.folder = books, books.model, folder
        self.one, self.two = (
            make_model(
                code=models.CharField(max_length=9), manifest=models.CharField(max_length=9, editable=False, default="")
            )
            for _ in range(2)
        )

    def deploy(self, *steps):
        self.job = deployed(self.books.job, steps=[*self.books.job.steps, *steps], takes_mended_rejects=True)

    def load(self, *steps):
        self.deploy(*steps)
        self.first = launch(self.job, manifest_id="M", source=self.books.file("M", "a,1", "b,x"), max_rejects=1)
        assert self.first.status == "COMPLETED"

    def mend(self, amend=True):
        source = Spreadsheet.of(self.first.instance).type(2, {"amount": "2"}).save(self.folder / "N.xlsx")
        return launch(self.job, manifest_id="N", source=source, mends="M", amend=amend)


@pytest.fixture
def case(books, make_model, tmp_path):
    return Import(books(), make_model, tmp_path)


def copy(name, queryset, table, provenance="manifest", **arguments):
    return ChunkStep(
        name,
        reader=QuerySetReader(queryset),
        processor=lambda row, run: {"code": row.code},
        writer=ModelWriter(table, provenance=provenance),
        **arguments,
    )


def rows(table):
    return sorted(map("".join, table.objects.values_list("code", "manifest")))


def rows_of(run, step="load"):
    return run.rows_of(run.job, run.manifest.id, step)


def own(queryset, run):
    return queryset.filter(manifest=run.manifest.id)


def is_refused(result):
    return result.status == "FAILED" and "no way to tell whether step" in result.error.message


@pytest.mark.parametrize(
    ("reads", "expected"),
    [
        ("its own", ADDED),
        ("its own of rows_of", ADDED),
        ("rows_of", REPLACED),
        ("a part of rows_of", ["aN"]),
        ("the chain's ids", REPLACED),
        ("all", REPLACED),
        ("a part of all", REFUSED),
    ],
)
def test_a_step_that_reads_the_imported_table(case, reads, expected):
    stored = case.model.objects
    readers = {
        "its own": lambda run: own(stored, run),
        "its own of rows_of": lambda run: own(rows_of(run), run),
        "rows_of": rows_of,
        "a part of rows_of": lambda run: rows_of(run).filter(code="a"),
        "the chain's ids": lambda run: stored.filter(manifest__in=[*run.corrected, run.manifest.id]),
        "all": lambda run: stored.all(),
        "a part of all": lambda run: stored.filter(code="a"),
    }
    case.load(copy("one", readers[reads], case.one))
    assert (is_refused(case.mend()), rows(case.one)) == (expected is REFUSED, expected)


@pytest.mark.parametrize(("reads", "expected"), [("its own", ADDED), ("all", REPLACED)])
@pytest.mark.parametrize("codes", ["ab", "ba"])
def test_every_listed_partition_counts(case, reads, expected, codes):
    def queryset(run):
        of_partition = case.model.objects.filter(code=run.partition)
        return own(of_partition, run) if reads == "its own" else of_partition

    case.load(copy("one", queryset, case.one, partitions=lambda run: list(codes)))
    assert (case.mend().status, rows(case.one)) == ("COMPLETED", expected)


@pytest.mark.parametrize(
    ("first_step", "reads", "expected"),
    [
        ("replaces", "its own", REPLACED),
        ("replaces", "its own of rows_of", REPLACED),
        ("adds", "rows_of", REPLACED),
        ("adds", "its own", REFUSED),
        ("adds", "its own of rows_of", REFUSED),
        ("adds to an emptied table", "its own", REFUSED),
    ],
)
def test_a_step_that_reads_the_table_of_another_later_step(case, first_step, reads, expected):
    readers = {
        "its own": lambda run: own(case.one.objects, run),
        "its own of rows_of": lambda run: own(rows_of(run, "one"), run),
        "rows_of": lambda run: rows_of(run, "one"),
    }
    steps = [
        copy("one", rows_of if first_step == "replaces" else lambda run: own(case.model.objects, run), case.one),
        copy("two", readers[reads], case.two),
    ]
    if first_step == "adds to an emptied table":
        steps.append(TaskStep("empty", lambda run: case.one.objects.all().delete() and None))
    case.load(*steps)
    assert (is_refused(case.mend()), rows(case.two)) == (expected is REFUSED, expected)


def test_replacing_needs_amend(case):
    case.load(copy("one", lambda run: case.model.objects.all(), case.one))
    assert "add --amend" in case.mend(amend=False).error.message and rows(case.one) == ["aM"]
    assert launch(case.job, manifest_id="N", amend=True).status == "COMPLETED" and rows(case.one) == REPLACED


@pytest.mark.parametrize("way", ["undo", "rows_of"])
def test_one_that_is_also_given_other_rows_is_refused_with_ways_forward(case, way):
    case.load(copy("one", lambda run: case.model.objects.all(), case.one))
    case.model.objects.create(code="z", amount=1, manifest="OTHER")
    refused = case.mend()
    assert is_refused(refused)
    if way == "undo":
        assert undo(refused.instance, reason="It was refused.").status == "COMPLETED"
        assert (rows(case.model), rows(case.one)) == (["aM", "zOTHER"], ["aM"])
    else:
        case.deploy(copy("one", rows_of, case.one))
        assert launch(case.job, manifest_id="N", amend=True).status == "COMPLETED" and rows(case.one) == REPLACED


def test_one_without_a_provenance_is_refused_at_the_launch(case):
    case.load(copy("one", lambda run: case.model.objects.all(), case.one, provenance=None))
    with pytest.raises(CorrectionRefused, match="could store the same records twice"):
        case.mend()
    assert rows(case.one) == ["a"]


def marked(name, queryset, table, **others):
    """Its rows begin with its name, so that two steps can share a table."""
    return ChunkStep(
        name,
        reader=QuerySetReader(queryset),
        processor=lambda row, run: {"code": name + row.code, **others},
        writer=ModelWriter(table, provenance="manifest"),
    )


def test_a_step_cannot_replace_its_rows_in_a_table_to_which_another_step_adds(case):
    case.load(marked("x", lambda run: own(case.model.objects, run), case.one), marked("y", rows_of, case.one))
    assert "another step has rows in that table" in case.mend().error.message
    assert rows(case.one) == ["xaM", "xbN", "yaM"]


def test_nor_in_the_table_of_the_import(books, make_model, tmp_path):
    case = Import(books(keyed=False), make_model, tmp_path)
    case.load(marked("fee", lambda run: rows_of(run).exclude(code__startswith="fee"), case.model, amount=1))
    assert "another step has rows in that table" in case.mend().error.message
    assert rows(case.model) == ["aM", "bN", "feeaM"]


def test_rows_of_another_table_are_refused_even_if_rows_of_selects_them(case):
    def joined(run):
        return case.two.objects.filter(code__in=own(rows_of(run), run).values("code"))

    case.two.objects.bulk_create([case.two(code="a"), case.two(code="b")])
    case.load(copy("one", joined, case.one))
    assert is_refused(case.mend()) and rows(case.one) == REFUSED


@pytest.mark.parametrize("provenance", [None, "manifest"])
def test_so_are_those_of_a_keyed_table_that_the_job_writes(case, make_model, provenance):
    accounts = make_model(
        code=models.CharField(max_length=9, unique=True),
        manifest=models.CharField(max_length=9, editable=False, default=""),
    )
    accounts.objects.bulk_create([accounts(code="a", manifest="OLD"), accounts(code="b", manifest="OLD")])
    ensure = replace(
        copy("accounts", rows_of, accounts), writer=ModelWriter(accounts, key="code", provenance=provenance)
    )
    case.load(
        ensure,
        copy("one", lambda run: accounts.objects.filter(code__in=own(rows_of(run), run).values("code")), case.one),
    )
    assert is_refused(case.mend()) and rows(case.one) == REFUSED


def test_rows_of_counts_only_in_the_reader_and_not_in_the_list_of_partitions(case):
    def amounts(run):
        return sorted({int(each) for each in rows_of(run).values_list("amount", flat=True)})

    def still_open(run):
        return case.model.objects.filter(amount=run.partition, active=True)

    case.load(copy("one", still_open, case.one, partitions=amounts))
    case.model.objects.update(active=False)
    case.model.objects.create(code="z", amount=1, manifest="OTHER")
    assert is_refused(case.mend()) and rows(case.one) == REFUSED


def test_a_parent_s_plan_leaves_the_questions_of_another_correction_to_that_one(books, make_model, tmp_path, open_page):  # noqa: F811
    syncing = books(writer=lambda model: {"sync": Sync(model.objects.all(), delete=True), "update": ["amount"]})
    case = Import(syncing, make_model, tmp_path)
    case.deploy(copy("one", rows_of, case.one), TaskStep("end", Faulty()))
    parent = make_job(
        JobStep("child", case.job, parameters=forward("manifest_id", "source")),
        identity={"manifest_id": forms.CharField()},
        options={"source": SourceField()},
    )
    failed = launch(parent, manifest_id="M", source=syncing.file("M", "a,1"))
    correction = launch(case.job, manifest_id="N", source=syncing.file("N", "a,1", "b,2"), corrects="M")
    plan = open_page(f"/instances/{failed.instance}/plan/")
    assert plan.confirm_label == "Restart anyway" and f"Restart instance {correction.instance}…" in plan.labels
