import os
import subprocess

import pytest

from batchadmin import (
    ChunkStep,
    CsvReader,
    JobInstanceAlreadyComplete,
    ManifestMismatch,
    SourceMissing,
    UnreadableInput,
    launch,
)
from batchadmin.engine.overview import instance_detail
from batchadmin.models import JobExecution, JobInstance
from jobs.models import Receipt
from tests.sandbox.models import Entry
from tests.support import file_job, receipt

pytestmark = pytest.mark.django_db(transaction=True)


def run(**parameters):
    return launch("import_receipts", manifest_id="M", **parameters)


def sha256sum(path):
    return subprocess.run(["sha256sum", path], capture_output=True, text=True, check=True).stdout.split()[0]


def test_the_first_launch_pins_id_version_count_and_digest(csv_file):
    source = csv_file("", receipt(1), ",,,,,", receipt(2) + '"two\nlines"')
    manifest = run(source=source).manifest
    assert (manifest.id, manifest.count) == ("M", 2)
    assert manifest.version == manifest.sha256 == sha256sum(source)
    assert launch("import_receipts", manifest_id="N", source=source, source_version="v7").manifest.version == "v7"


def test_changed_bytes_are_refused_before_an_execution_exists(bad_third):
    first, original, before = run(source=bad_third, chunk_size=2), bad_third.read_bytes(), bad_third.stat()
    bad_third.write_bytes(original.replace(b"4.50", b"9.50"))
    os.utime(bad_third, ns=(before.st_atime_ns, before.st_mtime_ns))

    with pytest.raises(ManifestMismatch) as refusal:
        run(max_rejects=1)

    assert first.manifest.sha256 in str(refusal.value) and sha256sum(bad_third) in str(refusal.value)
    assert (JobExecution.objects.count(), instance_detail(first.instance).row.state) == (1, "INPUT_CHANGED")
    bad_third.write_bytes(original)
    assert (run().status, instance_detail(first.instance).row.state) == ("FAILED", "FAILED")


def test_changed_bytes_outrank_already_complete(csv_file):
    run(source=csv_file(receipt(1)))
    with pytest.raises(ManifestMismatch):
        run(source=csv_file(receipt(2)))


def test_the_same_bytes_are_accepted_at_another_path_and_a_missing_file_says_so(bad_third, tmp_path):
    run(source=bad_third, chunk_size=2)
    moved = bad_third.rename(tmp_path / "moved.csv")
    with pytest.raises(SourceMissing, match=f"no file at {bad_third}"):
        run(max_rejects=1)
    assert (run(source=moved, max_rejects=1).status, Receipt.objects.count()) == ("COMPLETED", 3)

    moved.unlink()
    with pytest.raises(JobInstanceAlreadyComplete):
        run()


def test_a_relative_path_is_found_again_from_another_directory(bad_third, monkeypatch):
    monkeypatch.chdir(bad_third.parent)
    run(source=bad_third.name)
    monkeypatch.chdir("/")
    assert run(max_rejects=1).status == "COMPLETED"


def test_only_a_regular_file_can_be_pinned(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for source in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(UnreadableInput, match="not a regular file"):
            run(source=source)
    assert not JobInstance.objects.exists()


@pytest.mark.parametrize(
    "option",
    [
        {"date_order": "mdy"},
        {"decimal_mark": ","},
        {"encoding": "cp1252"},
        {"columns": "note="},
        {"source_version": "2"},
    ],
)
def test_a_restart_cannot_read_the_file_another_way(csv_file, option):
    run(source=csv_file("R1,A,13/02/2026,1.00,GBP,", "R2,A,01/02/2026,bad,GBP,"))
    with pytest.raises(ManifestMismatch, match=next(iter(option))):
        run(**option)
    assert run(date_order="dmy", decimal_mark=".", encoding="UTF8", max_rejects=1).status == "COMPLETED"


@pytest.mark.parametrize(
    "change", [lambda data: data[:-4] + b"999\n", lambda data: data + b"x,9\n", lambda data: data[:-4]]
)
def test_a_file_that_changes_during_the_run_commits_no_changed_byte(csv_file, change):
    source = csv_file(*[f"{'x' * 1000},111"] * 3000, header="padding,number")
    original, seen = source.read_bytes(), []

    def write(items, run):
        if not seen:
            source.write_bytes(change(original))
        seen.extend(item["number"] for item in items)

    job = file_job(ChunkStep("load", reader=CsvReader(Entry), writer=write, chunk_size=500))
    assert launch(job, source=source).error.type == "ManifestMismatch"
    source.write_bytes(original)
    assert (launch(job).status, seen) == ("COMPLETED", [111] * 3000)


def test_a_restart_notices_that_committed_receipts_were_deleted(bad_third):
    run(source=bad_third, chunk_size=2)
    Receipt.objects.filter(pk="R1").delete()
    result = run(max_rejects=1)
    assert (result.status, [step.name for step in result.steps]) == ("FAILED", ["validate"])
    assert "wrote 2 receipts, but 1 carry its id" in result.error.message
