import os
from contextlib import suppress
from datetime import timedelta

import pytest
from django import forms
from django.utils import timezone

from batchadmin import (
    ChunkStep,
    DuplicateInput,
    ExternalStep,
    JobInstanceAlreadyComplete,
    JobNotRestartable,
    JobStep,
    QueryManifest,
    QuerySetReader,
    TaskStep,
    launch,
    operations,
)
from batchadmin.manifests import storage
from batchadmin.models import InstanceSummary, JobExecution, LedgerPage, Manifest, Reject, RunLog, StepExecution
from batchadmin.reconciliation.balance import balance_of
from batchadmin.repository import purging
from batchadmin.testing import fail_at, run_job
from jobs.models import Receipt
from tests.support import TEN, TESTER, Faulty, entries, file_job, make_job, reader_of, receipt, task

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def own_home(settings, tmp_path):
    settings.BATCHADMIN_HOME = tmp_path / "home"


@pytest.fixture
def purge(manage, tmp_path):
    """Everything but running work is first made 100 days old."""

    def run(*flags, is_old=lambda summary: summary.status != "STARTED"):
        then = timezone.now() - timedelta(days=100)
        old = [each.pk for each in InstanceSummary.objects.all() if is_old(each)]
        InstanceSummary.objects.filter(pk__in=old).update(updated_at=then)
        for path in (tmp_path / "home").glob("inputs/*"):
            os.utime(path, (then.timestamp(),) * 2)
        code, output = manage("batch", "purge", "--older-than=90d", *flags, "--json")
        assert code == 0
        return output["counts"]

    return run


@pytest.fixture
def imported(bad_third):
    """In two attempts and two partitions, with a reject and a kept input."""
    given = {"manifest_id": "M", "source": bad_third, "keep_source": True, "partitions": 2}
    with pytest.raises(Exception, match="max_rejects"):
        run_job("import_receipts", **given)
    return run_job("import_receipts", **given, max_rejects=1).instance


def sizes():
    return [model.objects.count() for model in (JobExecution, StepExecution, LedgerPage, Reject, RunLog)]


def test_it_previews_by_default_and_then_removes_exactly_that(purge, imported, console, manage):
    before, source = sizes(), Manifest.objects.get().kept
    preview = purge()
    assert sizes() == before and storage.exists(source) and preview["their step executions"] == before[1]
    assert (purge("--delete"), sizes(), storage.exists(source)) == (preview, [1, 0, 0, 0, 0], False)
    assert (purge("--delete"), Receipt.objects.count()) == ({}, 3)
    page = console.get(f"/instances/{imported}/").text
    assert "purged" in page and "Not reached" not in page + console.get("/jobs/import_receipts/").text
    assert console.get(f"/instances/{imported}/accepted.csv").status_code == 410
    assert "has been purged" in manage("batch", "report", imported)[1] and manage("batch", "show", imported)[0] == 0


def test_what_was_refused_stays_refused_and_a_correction_still_knows_its_ancestors(purge, csv_file, tmp_path):
    day = {"manifest_id": "M", "source": csv_file(receipt(1)), "target": tmp_path / "out.csv"}
    launch("close_day", **day)
    purge("--delete")
    with pytest.raises(JobInstanceAlreadyComplete):
        launch("close_day", **day)
    with pytest.raises(DuplicateInput):
        launch("import_receipts", manifest_id="N", source=day["source"])
    fixed = {"manifest_id": "N", "source": csv_file(receipt(1, "9.00")), "target": tmp_path / "fixed.csv"}
    assert (launch("close_day", **fixed, corrects="M", amend=True).status, Receipt.objects.get().amount) == (
        "COMPLETED",
        9,
    )


def test_a_correction_after_a_purge_makes_no_call_again(purge, csv_file):
    calls = []
    job = file_job(ExternalStep("send", reader=reader_of("ab"), key=str, call=lambda item, *_: calls.append(item)))
    launch(job, source=csv_file())
    purge("--delete")
    assert (launch(job, manifest_id="N", corrects="M", source=csv_file("x")).status, calls) == ("COMPLETED", ["a", "b"])


def test_restartable_work_keeps_its_children_its_ancestors_and_its_input(purge, bad_third, csv_file):
    parent = make_job(JobStep("child", make_job(task("a"))), TaskStep("after", Faulty()))
    launch(parent)
    launch("import_receipts", manifest_id="M", source=csv_file(receipt(1), name="first.csv"), keep_source=True)
    with fail_at("load", record=1):
        launch("import_receipts", manifest_id="N", source=bad_third, keep_source=True, corrects="M", max_rejects=1)
    before = sizes()
    assert (list(purge("--delete").values()), sizes()) == ([2, 2], before)
    bad_third.unlink()
    assert launch(parent).status == launch("import_receipts", manifest_id="N").status == "COMPLETED"


def test_an_input_stays_while_a_younger_instance_has_the_same_bytes(purge, csv_file):
    for job in (file_job(task("a")), file_job(task("a"))):
        younger = launch(job, source=csv_file("x"), keep_source=True).instance
    source = Manifest.objects.get(pk=younger).kept
    purge("--delete", is_old=lambda summary: summary.pk != younger)
    assert storage.exists(source)
    purge("--delete")
    assert not storage.exists(source)


@pytest.mark.parametrize("kind", ["logs", "rejects", "inputs"])
@pytest.mark.parametrize("is_kept_longer", [True, False])
def test_each_kind_can_have_its_own_age(purge, imported, console, kind, is_kept_longer):
    source = Manifest.objects.get().kept
    ages = [f"--{kind}-older-than=200d"] if is_kept_longer else ["--older-than=200d", f"--{kind}-older-than=1w"]
    assert purge(*ages) == purge("--delete", *ages)
    left = {"logs": RunLog.objects.exists(), "rejects": Reject.objects.exists(), "inputs": storage.exists(source)}
    assert left == {each: (each == kind) == is_kept_longer for each in left} and balance_of(imported).balanced
    assert console.get(f"/instances/{imported}/").status_code == 200
    assert console.get(f"/instances/{imported}/rejected.csv").status_code == (200 if left["rejects"] else 410)
    purge("--delete")
    assert sizes() == [1, 0, 0, 0, 0]


def test_it_can_be_cut_off_anywhere_beside_a_live_job(purge, imported, console, monkeypatch, held_at, gate):
    worker = held_at("read-5")
    monkeypatch.setattr(purging, "_ROWS_AT_ONCE", 2)
    writing = purging.db.writing
    cuts = 0

    def cut_after_a_few(patient):
        if next(allowed, None) is None:
            raise InterruptedError
        return writing(patient=patient)

    while InstanceSummary.objects.filter(pk=imported, purge_ended=False).exists():
        allowed = iter(range(4))
        with monkeypatch.context() as patch, suppress(InterruptedError):
            patch.setattr(purging.db, "writing", cut_after_a_few)
            purge("--delete")
        cuts += 1
        assert console.get(f"/instances/{imported}/").status_code == 200 and cuts < 50
    gate.open()
    assert (worker.outcome()[0], entries(), StepExecution.objects.count(), cuts > 3) == (0, TEN, 1, True)


def test_a_serial_job_stays_overtaken(purge):
    job = make_job(
        TaskStep("a", Faulty()), TaskStep("b", Faulty()), identity={"day": forms.IntegerField()}, serial=True
    )
    launch(job, day=1)
    operations.abandon(launch(job, day=2).instance, "No use", TESTER)
    purge("--delete")
    with pytest.raises(JobNotRestartable):
        launch(job, day=1)


def test_a_child_is_as_young_as_its_parent(purge, bad_third, tmp_path):
    launch("close_day", manifest_id="M", source=bad_third, target=tmp_path / "out.csv", max_rejects=1)
    before = sizes()
    purge("--delete", is_old=lambda summary: summary.job_name != "close_day")
    assert sizes() == before


def test_completed_work_whose_input_has_moved_on_is_still_called_complete(purge, imported, bad_third):
    rows = QuerySetReader(Receipt.objects.all())
    step = ChunkStep("a", reader=rows, writer=lambda items, run: Receipt.objects.update(note="x"))
    job = make_job(step, identity={"id": forms.CharField()}, manifest=QueryManifest("id", rows, updates_rows=True))
    launch(job, id="kept:../x")
    purge("--delete"), bad_third.write_text("another day's file")
    for again in (lambda: launch(job, id="kept:../x"), lambda: launch("import_receipts", manifest_id="M")):
        with pytest.raises(JobInstanceAlreadyComplete):
            again()


def test_a_launch_that_begins_beside_the_purge_keeps_its_input(purge, imported, monkeypatch):
    source, mark = Manifest.objects.get().kept, purging.mark
    monkeypatch.setattr(purging, "mark", lambda *given: (launch(file_job(task("a")), source=source), mark(*given)))
    purge("--delete")
    assert storage.exists(source)
