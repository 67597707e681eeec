"""Kept inputs in a remote storage, and what a purge does with files."""

import io
import os
import time
from contextlib import contextmanager
from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3 import models as moto_s3

from batchadmin import StorageUnavailable, conf, launch
from batchadmin.console.paths import keep_upload
from batchadmin.manifests import storage
from batchadmin.models import Checkpoint, InstanceSummary, LaunchCheck, LedgerPage, Manifest
from batchadmin.repository import launch_checks
from batchadmin.storages.stores import store_of_kept_inputs
from tests.storages.conftest import Folder
from tests.storages.inputs import WITH_A_BAD_ONE, as_a_new_process, receipts


@pytest.fixture(autouse=True)
def own_home(settings, tmp_path, transactional_db):
    settings.BATCHADMIN_HOME = tmp_path / "home"


@pytest.fixture(params=["s3", "sftp", "disk"])
def kept(request, add_storage, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("kept_in_s3")
    folder = Folder(tmp_path / "kept", "batchadmin")
    if request.param == "sftp":
        server = request.getfixturevalue("sftp_server")
        add_storage("batchadmin", server.storage(folder.path))
        folder.failing = server.failing
    else:
        backend = "django.core.files.storage.FileSystemStorage"
        add_storage("batchadmin", {"BACKEND": backend, "OPTIONS": {"location": str(folder.path)}})
        folder.failing = lambda: unmounted(folder.path)
    return folder


@contextmanager
def unmounted(path):
    path.rename(path.with_name("away"))
    try:
        yield
    finally:
        path.with_name("away").rename(path)


def make_old(kept, days=100):
    """Everything so far."""
    then = timezone.now() - timedelta(days=days)
    InstanceSummary.objects.update(updated_at=then)
    LaunchCheck.objects.update(created_at=then)
    for name in kept.names():
        if isinstance(kept, Folder):
            os.utime(kept.path / name, (then.timestamp(),) * 2)
        else:
            stored = moto_s3.s3_backends[DEFAULT_ACCOUNT_ID]["aws"].get_object(kept.name, name)
            stored.last_modified = then.replace(tzinfo=None)


def upload(content):
    return keep_upload(SimpleUploadedFile("a.csv", content), "")


def load(source=None, manifest_id="M", **options):
    return launch("import_receipts", manifest_id=manifest_id, **({"source": source} if source else {}), **options)


@pytest.fixture
def purge(manage):
    def run(*flags):
        code, output = manage("batch", "purge", "--older-than=90d", *flags, "--json")
        return output["counts"] if code == 0 else output["error"]["type"]

    return run


@pytest.mark.sqlite_only
def test_an_outage_drops_no_kept_copy(kept, csv_file):
    path = csv_file()
    path.write_bytes(WITH_A_BAD_ONE)
    assert load(path, keep_source=True).status == "FAILED"
    with kept.failing(), pytest.raises(StorageUnavailable):
        load(max_rejects=1)
    path.unlink()
    as_a_new_process()
    assert load(max_rejects=1).status == "COMPLETED" and Manifest.objects.get().kept


@pytest.mark.sqlite_only
def test_a_purge_in_an_outage_removes_nothing(kept, purge):
    source = upload(receipts(1))
    load(source)
    make_old(kept)
    with kept.failing():
        assert purge("--delete") == "StorageUnavailable"
    assert storage.exists(source) and LedgerPage.objects.exists() and not InstanceSummary.objects.get().purged
    assert purge("--delete")["their kept inputs"] == 1 and kept.names() == []


@pytest.mark.sqlite_only
def test_an_old_input_that_is_uploaded_again_survives_a_purge(kept, purge):
    load(upload(receipts(1)))
    make_old(kept)
    source = upload(receipts(1))
    assert "their kept inputs" not in purge("--delete") and storage.exists(source)


@pytest.mark.sqlite_only
def test_the_first_upload_creates_the_storages_folder(sftp_server, add_storage, tmp_path, purge):
    add_storage("batchadmin", sftp_server.storage(tmp_path / "new"))
    assert purge("--delete") == {} and storage.exists(upload(receipts(1)))


def test_a_purge_removes_old_uploads_that_were_never_launched(kept, purge):
    unfinished, young, forgotten = upload(WITH_A_BAD_ONE), upload(receipts(4)), upload(receipts(5))
    load(unfinished)
    of_others = {"notes.txt", "previews/holiday.jpg", "0" * 64}
    for name in of_others:
        kept.put(name, b"someone else's")
    store_of_kept_inputs().save("batchadmin-previews/old", io.BytesIO(b"x"))
    launch_checks.create("import_receipts", "ann", {})
    make_old(kept)
    load(young, "N")
    fresh = upload(receipts(6))
    store_of_kept_inputs().save("batchadmin-previews/new", io.BytesIO(b"x"))
    check = launch_checks.create("import_receipts", "ann", {})
    expected = {
        "old instances left whole: unfinished": 1,
        "uploads that were never launched": 1,
        "lists of expired previews": 1,
        "expired launch forms": 1,
    }
    assert purge() == expected and storage.exists(forgotten)
    assert purge("--delete") == expected and LaunchCheck.objects.get() == check
    assert [storage.exists(each) for each in (unfinished, young, forgotten, fresh)] == [True, True, False, True]
    assert {*of_others, "batchadmin-previews/new"} <= set(
        kept.names()
    ) and "batchadmin-previews/old" not in kept.names()
    purge("--delete", "--inputs-older-than=1h"), make_old(kept, days=0.5), purge("--delete", "--inputs-older-than=1h")
    assert storage.exists(fresh)  # its form may still be open


def test_a_purge_removes_old_worker_logs_and_the_drafts_of_abandoned_exports(purge, manage, tmp_path):
    results = {name: load(upload(WITH_A_BAD_ONE + receipts(n)), name) for n, name in enumerate(["open", "abandoned"])}
    conf.log_folder().mkdir()
    for name, result in results.items():
        for start in ("1-0", "2-0"):
            (tmp_path / f".batchadmin-{name}.{start}.partial").touch()
        draft = {"path": str(tmp_path / f".batchadmin-{name}.1-0.partial")}
        Checkpoint.objects.filter(step__job_execution=result.execution, step__step_name="load").update(output=draft)
        (conf.log_folder() / f"execution-{result.execution}.log").touch()
    assert manage("batch", "abandon", results["abandoned"].instance, "--reason=wrong")[0] == 0
    (conf.log_folder() / "payments.log").touch()  # the project's own
    for log in conf.log_folder().iterdir():
        os.utime(log, (time.time() - 100 * 86400,) * 2)
    (conf.log_folder() / "check-1.log").touch()
    InstanceSummary.objects.update(updated_at=timezone.now() - timedelta(days=100))
    counts = purge()
    assert (counts["worker logs"], counts["their drafts of exports"]) == (1, 2) and purge("--delete") == counts
    assert {each.name.split(".")[1] for each in tmp_path.glob(".batchadmin-*")} == {"batchadmin-open"}
    assert sorted(os.listdir(conf.log_folder())) == [
        "check-1.log",
        f"execution-{results['open'].execution}.log",
        "payments.log",
    ]
