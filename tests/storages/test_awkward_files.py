"""One file that is archived, kept back or rewritten, in a storage that works."""

import os

import pytest
from django import forms

from batchadmin import JobStep, Schedule, SourceField, TaskStep, UnreadableInput, forward, launch, register, undo
from batchadmin.models import ScheduleState, Slot
from jobs.models import Receipt
from tests.console.support import amounts
from tests.schedules.conftest import clock, feed, only_own_jobs, runs_here, tick  # noqa: F401
from tests.storages.inputs import as_a_new_process, receipts
from tests.storages.test_sources import load_step
from tests.support import Faulty, file_job, make_job

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.sqlite_only]


def parent_of(child, *before):
    step = JobStep("import", child, parameters=forward("manifest_id", "source", "keep_source"))
    options = {"source": SourceField(), "keep_source": forms.BooleanField(initial=False)}
    return make_job(*before, step, identity=child.identity, options=options)


def test_an_archived_input_is_no_outage_and_its_load_can_be_undone(s3):
    source = s3.put("a.csv", receipts(1))
    instance = launch("import_receipts", manifest_id="M", source=source).instance
    s3.server.client.put_object(Bucket=s3.name, Key="a.csv", Body=receipts(1), StorageClass="GLACIER")
    as_a_new_process()
    with pytest.raises(UnreadableInput, match=r"storage://s3/a\.csv cannot be read: it is archived"):
        launch("import_receipts", manifest_id="N", source=source)
    assert undo(instance, reason="Wrong file", accept_unchecked=True).status == "COMPLETED"


def test_a_denied_file_holds_up_no_other_in_a_scheduled_folder(s3, tick):  # noqa: F811
    register(file_job(load_step(), schedule=Schedule("0 * * * *", each="storage://s3/in/*.csv")))
    tick("2026-06-01 11:30")
    s3.put("in/a.csv", receipts(1)), s3.put("in/b.csv", receipts(2))
    with s3.failing(403, when=lambda method, path: path.endswith("a.csv")):
        tick("2026-06-01 12:00")
    assert Receipt.objects.get().pk == "R2" and "in/a.csv cannot be read" in ScheduleState.objects.get().problem


def test_nor_a_later_slot_and_it_is_loaded_once_it_can_be_read(s3, tick, feed):  # noqa: F811
    feed(parameters=lambda day: {"source": f"storage://s3/{day}.csv"})
    tick("2026-06-01 01:00")
    s3.put("2026-06-01.csv", receipts(1)), s3.put("2026-06-02.csv", receipts(2))
    with s3.failing(403, when=lambda method, path: path.endswith("01.csv")):
        assert tick("2026-06-02 03:00") == ["not launched", "launched"] and tick("2026-06-02 03:01") == []
    assert tick("2026-06-02 04:00") == ["launched"] and not Slot.objects.exclude(state="launched").exists()


def test_a_child_reads_what_a_task_has_put_in_place_of_a_file_of_the_same_size_and_time(sftp, monkeypatch):
    monkeypatch.setattr("batchadmin.storages.local_copies._CLOCK_STEP_SECONDS", 10**10)  # as if it had just come

    def put(amount):
        source = sftp.put("a.csv", receipts(1, amount=amount))
        os.utime(sftp.path / "a.csv", (10**9, 10**9))
        return source

    fetch = TaskStep("fetch", lambda run: put("9.00") and None)
    launch(parent_of(file_job(load_step()), fetch), source=put("1.00"))
    assert amounts() == {"R1": "9.00"}


def test_a_parent_restarts_from_its_childs_kept_copy_while_the_supplier_is_down(sftp):
    parent = parent_of(file_job(TaskStep("check", Faulty()), load_step()))
    assert launch(parent, source=sftp.put("a.csv", receipts(1)), keep_source=True).status == "FAILED"
    as_a_new_process()
    with sftp.failing():
        assert launch(parent).status == "COMPLETED"


def test_a_name_that_is_not_utf_8_is_named_as_the_cause(sftp, manage):
    sftp.put(os.fsdecode(b"in/\xdcbersicht.pdf"), b"")
    code, output = manage("runjob", "import_receipts", "--each=storage://sftp/in/*.csv")
    assert code == 2 and "its folder in cannot be listed, as a name in it is not UTF-8" in output


def test_a_password_in_a_mistaken_argument_is_not_repeated(manage):
    code, output = manage("runjob", "import_receipts", "sftp://shop:SECRET@supplier.example/a.csv")
    assert code == 2 and "SECRET" not in output
