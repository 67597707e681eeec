"""Exports whose worker is killed or frozen, as real processes."""

import shutil
import subprocess
import sys
from datetime import timedelta

import pytest
from django.utils import timezone

from batchadmin import launch
from batchadmin.models import DraftPiece, Lease
from batchadmin.reconciliation.balance import balance_of
from tests.conftest import ROOT
from tests.storages.held_export import CLEAN, NUMBERS, export_job
from tests.storages.test_targets import leftovers
from tests.support import entries

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.slow]

WRITING = "batchadmin.storages.writing"
PUBLISH = {"s3": f"{WRITING}.s3.S3Destination.publish", "sftp": f"{WRITING}.sftp.SftpDestination.publish"}


@pytest.fixture
def held(child_environment):
    workers = []

    def start(target, when, name, count=1):
        command = [sys.executable, "-m", "tests.storages.held_export", str(target), when, name, str(count)]
        worker = subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        workers.append(worker)
        assert worker.stdout.readline() == "held\n"
        return worker

    yield start
    for worker in workers:
        with worker:
            worker.kill()


def kill(worker):
    worker.kill()
    worker.wait()


def test_each_record_is_exported_once_though_every_disk_is_lost(held, tmp_path):
    target = tmp_path / "out" / "pay.csv"
    for moment in [("after", "batchadmin.repository.drafts.add", 2), ("before", "os.link")]:
        target.parent.mkdir()
        kill(held(target, *moment))
        shutil.rmtree(target.parent)
    target.parent.mkdir()
    result = launch(export_job(), target=target)
    assert (result.status, target.read_bytes(), list(target.parent.iterdir())) == ("COMPLETED", CLEAN, [target])
    assert (entries(), DraftPiece.objects.count()) == (NUMBERS, 0)
    (step,) = balance_of(result.instance).steps
    assert (step.written, step.gaps) == (len(NUMBERS), [])


@pytest.mark.sqlite_only
def test_kills_while_uploading_and_after_publishing_leave_only_the_export(held, remote):
    target = f"storage://{remote.alias}/pay.csv"
    kill(held(target, "after", "batchadmin.items.files.file_session.FileSession._write_file"))
    assert "pay.csv" not in remote.names() and len(leftovers(remote)) == 1
    kill(held(target, "after", PUBLISH[remote.alias]))
    assert launch(export_job(), target=target).status == "COMPLETED"
    assert (remote.read("pay.csv"), leftovers(remote)) == (CLEAN, [])


@pytest.mark.sqlite_only
@pytest.mark.parametrize("moment", ["uploading", "publishing"])
def test_a_worker_that_wakes_up_does_not_send_a_collected_file_again(held, remote, moment):
    target = f"storage://{remote.alias}/pay.csv"
    names = {"uploading": "batchadmin.items.files.file_session.FileSession._write_file"}
    frozen = held(target, "before", names.get(moment, PUBLISH[remote.alias]))
    Lease.objects.update(machine="another", expires_at=timezone.now() - timedelta(hours=1))
    assert (launch(export_job(), target=target).status, remote.read("pay.csv")) == ("COMPLETED", CLEAN)
    remote.delete("pay.csv")
    frozen.communicate("\n", timeout=120)
    assert (remote.names(), leftovers(remote)) == ([], [])
