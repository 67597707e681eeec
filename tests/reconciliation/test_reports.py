import csv
import io

import pytest
from django.db.models import F

from batchadmin import ChunkStep, ModelWriter, launch
from batchadmin.models import Checkpoint, Reject, StepExecution
from tests.sandbox.models import Specimen
from tests.support import make_job, reader_of, receipt

pytestmark = pytest.mark.django_db(transaction=True)

TERMS = ["count", "written", "present", "amended", "filtered", "rejected", "pending"]


@pytest.fixture
def failed(csv_file):
    source = csv_file(
        receipt(1) + '"two\nlines"', "", "=R2" + receipt(2)[2:], receipt(3, "=bad"), receipt(4), receipt(4)
    )
    return launch("import_receipts", manifest_id="A", source=source, chunk_size=2)


@pytest.fixture
def finished(failed):
    return launch("import_receipts", manifest_id="A", max_rejects=1)


def terms(manage, result):
    code, report = manage("batch", "report", result.instance, "--json")
    assert (code, report["balanced"]) == (0, True)
    return [report["steps"][0][term] for term in TERMS]


def listed(manage, result, name, *columns):
    rows = csv.DictReader(io.StringIO(manage("batch", "report", result.instance, "--csv", name)[1], newline=""))
    return [tuple(row[column] for column in columns) for row in rows]


def test_the_balance_spans_attempts_and_counts_what_is_pending(manage, failed):
    assert terms(manage, failed) == [5, 2, 0, 0, 0, 0, 3]
    assert terms(manage, launch("import_receipts", manifest_id="A", max_rejects=1)) == [5, 3, 1, 0, 0, 1, 0]


@pytest.mark.parametrize(
    ("damage", "gap"),
    [
        (lambda: StepExecution.objects.filter(write_count=2).update(write_count=1), "5 records, but 4 are accounted"),
        (lambda: Checkpoint.objects.filter(position=5).update(position=F("position") - 1), "ended at record 4 of 5"),
        (lambda: Reject.objects.all().delete(), "1 rejects, but 0 are stored"),
    ],
)
def test_a_gap_is_an_alarm(manage, finished, damage, gap):
    damage()
    code, text = manage("batch", "report", finished.instance)
    assert code == 1 and gap in text and "ALARM" in text


def test_the_lists_give_key_line_reason_and_attempt_and_need_no_file(manage, finished, tmp_path):
    (tmp_path / "input.csv").unlink()
    assert listed(manage, finished, "accepted", "key", "outcome", "record", "line", "attempt") == [
        ("R1", "written", "1", "2", "1"),
        ("'=R2", "written", "2", "5", "1"),
        ("R4", "written", "4", "7", "2"),
        ("R4", "already present", "5", "8", "2"),
    ]
    assert listed(manage, finished, "rejected", "key", "line", "attempt", "reason") == [
        ("R3", "6", "2", "BadValue: column amount: '=bad' is not a number")
    ]


def test_a_key_tells_its_story_across_manifests(manage, finished, csv_file):
    def story(key):
        return [(each["manifest"], each["outcome"]) for each in manage("batch", "find", key, "--json")[1]["records"]]

    source = csv_file(receipt(3), receipt(4, "9.00"))
    correction = launch("import_receipts", manifest_id="B", source=source, corrects="A", amend=True, missing="keep")
    assert story("R1") == [("A", "written"), ("B", "missing")]
    assert story("R3") == [("A", "rejected"), ("B", "written")]
    assert story(" R4 ") == [("A", "written"), ("A", "already present"), ("B", "amended")]
    assert story("R") == story("R2") == []
    assert "amount '4.50' to '9.00'" in manage("batch", "find", "R4")[1]
    assert "No record with that key" in manage("batch", "find", "R4", "--job", "import_payments")[1]
    assert listed(manage, correction, "changes", "key", "outcome") == [
        ("'=R2", "missing"),
        ("R1", "missing"),
        ("R4", "amended"),
    ]


def test_records_of_any_reader_go_by_the_writers_key(manage):
    step = ChunkStep(
        "load",
        reader=reader_of(["007", None, "8"]),
        processor=lambda item, run: item and {"key": item},
        writer=ModelWriter(Specimen),
    )
    result = launch(make_job(step))
    assert terms(manage, result) == [3, 2, 0, 0, 1, 0, 0]
    assert listed(manage, result, "accepted", "key", "record") == [("7", "1"), ("8", "3")]
    assert listed(manage, result, "filtered", "record") == [("2",)]


def test_a_parents_report_covers_its_children(manage, bad_third, tmp_path):
    parent = launch("close_day", manifest_id="M", source=bad_third, target=tmp_path / "out.csv", max_rejects=1)
    children = manage("batch", "report", parent.instance, "--json")[1]["children"]
    assert [(child["job"], child["steps"][0]["written"]) for child in children] == [
        ("import_receipts", 3),
        ("export_receipts", 3),
    ]
    assert listed(manage, parent, "rejected", "job", "key") == [("import_receipts", "R3")]
    StepExecution.objects.filter(step_name="write").update(write_count=0)
    assert manage("batch", "report", parent.instance)[0] == 1
