import os
import re
import shutil
import subprocess

import pytest

from batchadmin import (
    ChunkStep,
    CsvReader,
    DuplicateInput,
    FileManifest,
    JobInstanceAlreadyComplete,
    ManifestMismatch,
    SourceMissing,
    UnreadableInput,
    conf,
    launch,
)
from batchadmin.models import JobExecution, JobInstance, Manifest
from batchadmin.queries import instance_detail
from jobs.models import Payment, Receipt
from tests.sandbox.models import Entry
from tests.support import entries, file_job, load_step, receipt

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
    assert (
        launch("import_receipts", manifest_id="N", source=csv_file(receipt(3)), source_version="v7").manifest.version
        == "v7"
    )


def test_changed_bytes_are_refused_before_an_execution_exists(bad_third):
    first, original, before = run(source=bad_third, chunk_size=2), bad_third.read_bytes(), bad_third.stat()
    bad_third.write_bytes(original.replace(b"4.50", b"9.50"))
    os.utime(bad_third, ns=(before.st_atime_ns, before.st_mtime_ns))

    with pytest.raises(ManifestMismatch) as refusal:
        run(max_rejects=1)

    assert first.manifest.sha256 in str(refusal.value) and sha256sum(bad_third) in str(refusal.value)
    assert "the first difference is at line 5" in str(refusal.value)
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
    error = launch(job, source=source).error
    assert error.type == "ManifestMismatch" and re.search(r"first (at|within) lines? (2,99|3,00)\d", error.message)
    source.write_bytes(original)
    assert (launch(job).status, seen) == ("COMPLETED", [111] * 3000)


def test_a_restart_notices_that_committed_receipts_were_deleted(bad_third):
    run(source=bad_third, chunk_size=2)
    Receipt.objects.filter(pk="R1").delete()
    result = run(max_rejects=1)
    assert (result.status, [step.name for step in result.steps]) == ("FAILED", ["validate"])
    assert "wrote 2 receipts, but 1 carry its id" in result.error.message


def test_the_suppliers_count_and_digest_must_match(csv_file):
    source = csv_file(receipt(1), "", receipt(2))
    for claim, cause in [({"expected_count": 3}, "2 records, but 3"), ({"expected_sha256": "0" * 64}, "was expected")]:
        with pytest.raises(ManifestMismatch, match=cause):
            run(source=source, **claim)
    assert not JobInstance.objects.exists()
    assert run(source=source, expected_count=2, expected_sha256=sha256sum(source).upper()).status == "COMPLETED"


class TestSameBytes:
    def numbers(self, same_bytes):
        return file_job(load_step(Entry), manifest=FileManifest("manifest_id", "source", same_bytes=same_bytes))

    def test_a_fresh_id_does_not_import_them_twice(self, csv_file, manage):
        source = csv_file("Acme,1.00", header="supplier,amount")
        launch("import_payments", manifest_id="A", source=source)
        code, result = manage("runjob", "import_payments", "manifest_id=B", f"source={source}", "--json")
        assert (code, result["error"]["type"], Payment.objects.count()) == (4, "DuplicateInput", 1)
        assert "--corrects A" in result["error"]["message"]

    def test_nor_does_a_correction_of_another_manifest(self, csv_file):
        first = csv_file(receipt(1), name="first.csv")
        run(source=first), launch("import_receipts", manifest_id="N", source=csv_file(receipt(2)))
        with pytest.raises(DuplicateInput):
            launch("import_receipts", manifest_id="O", source=first, corrects="N")

    def test_nor_do_launches_that_race(self, csv_file, spawn):
        source = csv_file(*["Acme,1.00"] * 20_000, header="supplier,amount")
        racers = [spawn("runjob", "import_payments", f"manifest_id={name}", f"source={source}") for name in "ABC"]
        assert (sorted(racer.outcome()[0] for racer in racers), Payment.objects.count()) == ([0, 4, 4], 20_000)

    def test_files_without_records_may_be_alike(self, csv_file):
        assert {launch("import_receipts", manifest_id=name, source=csv_file()).status for name in "AB"} == {"COMPLETED"}

    @pytest.mark.parametrize(("choice", "code", "stored"), [("skip", "SKIPPED", [1]), ("allow", "COMPLETED", [1, 1])])
    def test_a_job_may_skip_or_allow_them(self, csv_file, choice, code, stored):
        job, source = self.numbers(choice), csv_file("1", header="number")
        launch(job, source=source)
        assert (launch(job, manifest_id="N", source=source).exit_code, entries()) == (code, stored)

    def test_they_are_not_skipped_in_favour_of_an_unfinished_import(self, csv_file):
        job, source = self.numbers("skip"), csv_file("x", "1", header="number")
        with pytest.raises(DuplicateInput, match=f"finish instance {launch(job, source=source).instance}"):
            launch(job, manifest_id="N", source=source)


class TestKeptInput:
    @pytest.fixture(autouse=True, params=["django.core.files.storage.InMemoryStorage", None])
    def storage(self, request, settings, tmp_path):
        settings.BATCHADMIN_HOME = tmp_path / "home"
        if request.param:
            settings.STORAGES = {**settings.STORAGES, "batchadmin": {"BACKEND": request.param}}
        return conf.storage()

    def test_a_restart_reads_the_copy_but_a_named_file_must_still_match(self, bad_third, storage, manage):
        assert (
            manage("runjob", "import_receipts", "manifest_id=M", f"source={bad_third}", "keep_source=y", "--plan")[0]
            == 0
        )
        assert not storage.exists(sha256sum(bad_third))
        first = run(source=bad_third, keep_source=True, chunk_size=2)
        bad_third.write_text("another file")
        with pytest.raises(ManifestMismatch, match="kept copy"):
            run(source=bad_third)
        assert (run(max_rejects=1).status, Receipt.objects.count()) == ("COMPLETED", 3)
        assert storage.listdir("")[1] == [first.manifest.sha256]

    def test_so_does_a_parents_restart(self, bad_third, tmp_path):
        launch("close_day", manifest_id="M", source=bad_third, target=tmp_path / "out.csv", keep_source=True)
        bad_third.write_text("another file")
        assert launch("close_day", manifest_id="M", max_rejects=1).status == "COMPLETED"

    def test_a_damaged_copy_is_never_read_and_the_original_replaces_it(self, bad_third, storage, tmp_path):
        name = run(source=bad_third, keep_source=True).manifest.sha256
        with storage.open(name, "wb") as copy:
            copy.write(b"damaged")
        moved = shutil.move(bad_third, tmp_path / "moved.csv")
        with pytest.raises(SourceMissing):
            run()
        assert run(source=moved).status == "FAILED"
        os.remove(moved)
        assert run(max_rejects=1).status == "COMPLETED" and Manifest.objects.get().kept.startswith(f"kept:{name}_")
