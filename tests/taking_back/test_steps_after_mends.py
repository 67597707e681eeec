"""In a load of mended rejects, a later step without a key neither loses nor doubles its earlier rows."""

import pytest
from django.db import models

from batchadmin import ChunkStep, CorrectionRefused, ModelWriter, QuerySetReader, TaskStep, launch, undo
from tests.mending import Spreadsheet
from tests.support import deployed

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
    return result.status == "FAILED" and "Nothing tells whether step" in result.error.message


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
