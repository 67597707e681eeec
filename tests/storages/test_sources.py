import gc
import hashlib
import os
import random
import socket
import subprocess
import sys
import tracemalloc

import paramiko
import pytest
from django import forms
from django.core.files.base import ContentFile
from django.core.files.storage import storages

from batchadmin import (
    Approval,
    ChunkStep,
    CsvReader,
    GiveUp,
    JobStep,
    ManifestMismatch,
    ModelWriter,
    SourceField,
    SourceMissing,
    Split,
    StorageUnavailable,
    TaskStep,
    forward,
    launch,
    register,
    undo,
)
from batchadmin.manifests.pinned_file import PinnedFile
from batchadmin.models import InstanceSummary, Manifest
from batchadmin.storages import base, local_copies
from batchadmin.storages.stores import state_of
from jobs.models import Receipt
from tests.storages.inputs import WITH_A_BAD_ONE, as_a_new_process, receipts
from tests.support import file_job, make_job, started, status, task

pytestmark = [pytest.mark.sqlite_only, pytest.mark.django_db(transaction=True)]


def load(source=None, manifest_id="M", **options):
    return launch("import_receipts", manifest_id=manifest_id, **({"source": source} if source else {}), **options)


def load_step(**arguments):
    writer = ModelWriter(Receipt, key="receipt_id", provenance="manifest_id")
    return ChunkStep("load", reader=CsvReader(Receipt), writer=writer, **arguments)


def test_a_launch_with_its_run_downloads_once_and_so_does_a_correction(remote, downloads):
    source = remote.put("in/a.csv", receipts(1, 2))
    assert load(source, keep_source=True).status == "COMPLETED"
    assert (Manifest.objects.get().source, Receipt.objects.count(), downloads) == (source, 2, ["in/a.csv"])
    corrected = load(remote.put("in/b.csv", receipts(1, 2, amount="9.00")), "N", corrects="M", amend=True)
    assert {str(each.amount) for each in Receipt.objects.all()} == {"9.00"} and downloads.count("in/b.csv") == 1
    assert undo(corrected.instance, reason="wrong").status == "COMPLETED" and downloads.count("in/b.csv") <= 2
    assert Receipt.objects.get(pk="R1").amount == 1.5


def test_a_parent_and_its_children_share_one_download_even_in_a_split(remote, downloads, monkeypatch):
    monkeypatch.setattr("batchadmin.storages.local_copies._CLOCK_STEP_SECONDS", -1)  # as if the file were not fresh

    def reader(name):
        child = register(file_job(TaskStep("read", lambda run: run.open_source().close())))
        return JobStep(name, child, parameters=forward("manifest_id", "source"))

    parent = make_job(
        reader("first"),
        Split("both", [[reader("left")], [reader("right")]]),
        identity={"manifest_id": forms.CharField()},
        options={"source": SourceField()},
    )
    assert launch(parent, manifest_id="M", source=remote.put("a.csv", receipts(1))).status == "COMPLETED"
    assert downloads == ["a.csv"]


@pytest.mark.slow
def test_each_process_of_a_partitioned_step_downloads_at_most_once(s3, child_environment, settings):
    settings.BATCHADMIN_PARTITION_PROCESSES = 2
    assert load(s3.put("a.csv", receipts(*range(3000))), partitions=6).status == "COMPLETED"
    assert Receipt.objects.count() == 3000 and s3.downloads("a.csv") <= 2


def test_a_restart_refuses_a_replaced_file_even_with_the_same_size_and_time(remote):
    source = remote.put("a.csv", WITH_A_BAD_ONE)
    before = state_of(source)
    assert load(source).status == "FAILED"
    remote.put("a.csv", WITH_A_BAD_ONE.replace(b"1.50", b"7.50"))
    if remote.alias == "sftp":
        os.utime(remote.path / "a.csv", ns=(before.modified_ns,) * 2)
        assert state_of(source) == before
    with pytest.raises(ManifestMismatch, match=r"a\.csv has SHA-256 .* at line 2"):
        load(max_rejects=1)
    remote.delete("a.csv")
    with pytest.raises(SourceMissing, match=f"no file at {source}"):
        load(max_rejects=1)
    remote.put("a.csv", WITH_A_BAD_ONE)
    assert load(max_rejects=1).status == "COMPLETED" and Receipt.objects.get(pk="R1").amount == 1.5


def test_a_run_reads_the_pinned_bytes_though_the_file_is_replaced_meanwhile(remote):
    job = file_job(TaskStep("replace", lambda run: remote.put("a.csv", receipts(8, 9)) and None), load_step())
    assert launch(job, source=remote.put("a.csv", receipts(1))).status == "COMPLETED"
    assert [each.pk for each in Receipt.objects.all()] == ["R1"]


def test_a_worker_that_finds_other_bytes_stores_none_of_them(remote):
    def replace(run):
        remote.put("a.csv", receipts(8))
        as_a_new_process()

    result = launch(file_job(TaskStep("replace", replace), load_step()), source=remote.put("a.csv", receipts(1)))
    assert (result.error.type, Receipt.objects.count()) == ("ManifestMismatch", 0)


def test_an_outage_refuses_a_launch_or_a_restart_and_marks_nothing(remote, manage):
    source = remote.put("a.csv", WITH_A_BAD_ONE)
    with remote.failing(), pytest.raises(StorageUnavailable, match=f"storage {remote.alias} is unavailable"):
        load(source)
    assert not InstanceSummary.objects.exists()
    instance = load(source).instance
    with remote.failing():
        for command in ("restart", "verify"):
            code, output = manage("batch", command, instance)
            assert code == 2 and "is unavailable" in output and "dummy" not in output
    assert Manifest.objects.get().changed_sha256 == "" and load(max_rejects=1).status == "COMPLETED"


def test_a_run_that_an_outage_ends_takes_no_fallback_and_can_be_restarted(s3):
    is_down = []

    def go_down_once(run):
        is_down.append(True)
        as_a_new_process()

    steps = [TaskStep("first", go_down_once), load_step(on={"FAILED": GiveUp(task("fallback"))}, skip=Exception)]
    job = file_job(*steps)
    with s3.failing(when=lambda method, path: bool(is_down)):
        result = launch(job, source=s3.put("a.csv", receipts(1, 2)))
    assert (result.status, result.error.type, started(result)) == ("FAILED", "StorageUnavailable", ["first", "load"])
    assert Manifest.objects.get().changed_sha256 == ""
    assert launch(job).status == "COMPLETED" and Receipt.objects.count() == 2


def test_an_undo_waits_for_an_outage_and_does_not_call_the_input_unreadable(s3):
    instance = load(s3.put("a.csv", receipts(1))).instance
    as_a_new_process()
    with s3.failing(), pytest.raises(StorageUnavailable):
        undo(instance, reason="wrong", accept_unchecked=True)
    assert Receipt.objects.count() == 1


def test_an_approval_holds_only_for_the_bytes_that_were_shown_and_survives_an_outage(s3, user_with, manage):
    job = register(make_job(Approval("release"), task("pay"), options={"source": SourceField()}))
    instance = launch(job, source=s3.put("a.csv", receipts(1))).instance
    approver = user_with("view_jobinstance", "approve_jobinstance")
    with s3.failing():
        assert "is unavailable" in manage("batch", "approve", instance, f"--user={approver}", "--reason=Fine")[1]
    s3.put("a.csv", receipts(2))
    manage("batch", "restart", instance)
    assert status(instance) == "STOPPED"
    assert manage("batch", "approve", instance, f"--user={approver}", "--reason=Fine")[0] == 0
    assert status(instance) == "COMPLETED"


def test_a_passing_failure_is_retried_but_a_denial_is_not(s3):
    source = s3.put("a.csv", receipts(1))
    with s3.failing(403), pytest.raises(StorageUnavailable, match=r"denies access \(403\)"):
        load(source)
    assert s3.downloads("a.csv") == 1
    with s3.failing(when=lambda method, path: s3.downloads("a.csv") < 4):
        assert load(source).status == "COMPLETED"
    assert s3.downloads("a.csv") == 4


def test_a_download_that_is_cut_begins_again(sftp, sftp_server, monkeypatch):
    content = os.urandom(6 << 20)
    source = sftp.put("a.bin", content)
    write, cuts = local_copies.LocalCopy.write, [sftp_server.cut_connections]

    def write_and_cut(copy, data):
        write(copy, data)
        if cuts:
            cuts.pop()()

    monkeypatch.setattr(local_copies.LocalCopy, "write", write_and_cut)
    with PinnedFile.digest(source).open() as file:
        assert file.read() == content


def test_a_missing_bucket_or_mount_is_no_missing_file(s3, sftp, disk):
    for each in (s3, sftp, disk):
        assert state_of(f"storage://{each.alias}/in/a.csv") is None
    s3.server.client.delete_bucket(Bucket=s3.name)
    sftp.path.rmdir(), disk.path.rmdir()
    for each in (s3, sftp, disk):
        for look in (state_of, load):
            with pytest.raises(StorageUnavailable, match="does not exist"):
                look(f"storage://{each.alias}/in/a.csv")


def test_a_server_that_never_answers_is_given_up(s3_server, sftp_server, add_storage, monkeypatch):
    for limit in ("CONNECT_SECONDS", "SILENCE_SECONDS"):
        monkeypatch.setattr(base, limit, 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        add_storage("s3", s3_server.storage("bank", endpoint_url=f"http://127.0.0.1:{port}"))
        entry = sftp_server.storage("/")
        entry["OPTIONS"]["params"]["port"] = port
        add_storage("sftp", entry)
        for alias in ("s3", "sftp"):
            with pytest.raises(StorageUnavailable):
                state_of(f"storage://{alias}/a.csv")


def test_any_other_storage_can_be_read(disk, add_storage, downloads):
    add_storage("memory", {"BACKEND": "django.core.files.storage.InMemoryStorage"})
    storages["memory"].save("in/a.csv", ContentFile(receipts(1)))
    assert load("storage://memory/in/a.csv").status == load(disk.put("b.csv", receipts(2)), "N").status == "COMPLETED"
    assert (Receipt.objects.count(), downloads) == (2, ["in/a.csv"])


def test_a_long_lived_process_holds_few_copies(remote):
    as_a_new_process()
    for number in range(12):
        with local_copies.reusing():
            PinnedFile.digest(remote.put(f"{number}.csv", receipts(number)))
    assert len(local_copies._all) <= 2
    local_copies.forget_recent()
    gc.collect()
    assert not local_copies._all


@pytest.fixture(params=["as it comes", "paramiko gives up its prefetch"])
def prefetching(request, monkeypatch):
    """paramiko takes a prefetch for finished when the answers catch up with its requests, as on a busy machine."""
    prefetch = paramiko.SFTPFile.prefetch

    def given_up(file, size):
        prefetch(file, size)
        file._prefetch_done = True

    if request.param != "as it comes":
        monkeypatch.setattr(paramiko.SFTPFile, "prefetch", given_up)


def test_a_download_is_not_held_in_memory(sftp, prefetching):
    content = random.Random(1).randbytes((24 << 20) + 5)
    source = sftp.put("a.bin", content)
    state_of(source)
    tracemalloc.start()
    try:
        assert PinnedFile.digest(source).sha256 == hashlib.sha256(content).hexdigest()
        assert tracemalloc.get_traced_memory()[1] < 12 << 20
    finally:
        tracemalloc.stop()


def test_the_libraries_are_imported_only_for_a_storage_that_needs_them(child_environment):
    script = (
        "import sys, django; django.setup(); import batchadmin.console.urls, batchadmin.retention;"
        "from django.core.checks import run_checks; run_checks();"
        "print({'boto3', 'botocore', 'paramiko', 'storages'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
