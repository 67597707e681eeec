"""A manifest's rows are those that it wrote, amended or found already present."""

import threading
from datetime import timedelta

import pytest
from django.db import connection

from batchadmin import CorrectionRefused, RecordConflict, Refusal, UndoRefused, launch, undo
from batchadmin.engine.stored_rows.removing import Removal
from batchadmin.models import Amendment, InstanceSummary, LedgerPage
from batchadmin.repository.purging import KINDS
from batchadmin.retention import purge
from jobs.models import Receipt
from tests.support import TESTER, receipt, wait_for

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def load(csv_file):
    def run(manifest_id, *lines, **options):
        source = csv_file(*lines, name=f"{manifest_id}.csv")
        return launch("import_receipts", manifest_id=manifest_id, source=source, **options)

    return run


@pytest.fixture
def export(tmp_path):
    def run(manifest_id, **options):
        target = tmp_path / f"export-{manifest_id}.csv"
        launch("export_receipts", manifest_id=manifest_id, target=target, **options)
        return [line.split(",")[0] for line in target.read_text().splitlines()[1:]]

    return run


@pytest.fixture
def monday(load):
    """Tuesday's file has R2 too."""
    result = load("MON", receipt(1), receipt(2))
    load("TUE", receipt(2), receipt(3))
    return result


def purge_everything():
    purge(dict.fromkeys(KINDS, timedelta(0)), TESTER, delete=True)


def test_closing_a_day_exports_a_receipt_that_an_earlier_import_also_had(load, csv_file, tmp_path):
    load("MON", *map(receipt, range(200)))
    lines = [receipt(number) for number in range(50, 250)]
    launch("close_day", manifest_id="TUE", source=csv_file(*lines), target=tmp_path / "day.csv", chunk_size=70)
    assert sorted((tmp_path / "day.csv").read_text().splitlines()[1:]) == sorted(lines)


def test_amending_says_which_manifest_also_holds_the_row(monday, load):
    with pytest.raises(CorrectionRefused, match="manifest 'MON' holds that row"):
        load("TUE-2", receipt(2, "9.00"), receipt(3), corrects="TUE", amend=True)
    with pytest.raises(RecordConflict, match=r"\(import_receipts TUE\) also holds it"):
        load("MON-2", receipt(1), receipt(2, "9.00"), corrects="MON")


@pytest.mark.parametrize("is_purged", [False, True])
def test_a_row_goes_only_when_every_manifest_has_withdrawn_it(monday, load, export, is_purged):
    if is_purged:
        purge_everything()
    with pytest.raises(UndoRefused, match=r"\(import_receipts TUE\) also brought.*'R2'"):
        undo(monday.instance, reason="Wrong.")
    with pytest.raises(CorrectionRefused, match=r"'R2' would be removed, but .*TUE\) brought it too"):
        load("MON-2", receipt(1), corrects="MON", missing="remove")
    assert export("TUE") == ["R2", "R3"]

    load("TUE-2", receipt(3), corrects="TUE", missing="remove")
    if is_purged:
        purge_everything()
        assert Amendment.objects.get().before == ""
    assert (export("TUE-2"), export("MON")) == (["R3"], ["R1", "R2"])
    load("MON-2", receipt(1), corrects="MON", missing="remove")
    assert sorted(Receipt.objects.values_list("pk", flat=True)) == ["R1", "R3"]


def test_undoing_the_later_load_leaves_the_shared_row(monday, export):
    undo(InstanceSummary.objects.get(label="TUE").pk, reason="Wrong.")
    assert export("MON") == ["R1", "R2"]
    with pytest.raises(Refusal, match="TUE was undone"):
        export("TUE")


def test_a_purge_keeps_only_the_keys_that_say_what_is_shared(monday):
    purge_everything()
    assert LedgerPage.objects.get().step.job_execution.job_instance.summary.label == "TUE"


def test_where_that_knowledge_is_gone_undo_and_export_refuse(monday, export):
    purge_everything()
    LedgerPage.objects.all().delete()
    InstanceSummary.objects.update(kept_facts=None)  # as the first release purged
    for refused in (lambda: undo(monday.instance, reason="Wrong."), lambda: export("TUE")):
        with pytest.raises(Refusal, match=r"TUE.* was purged"):
            refused()
    assert export("MON") == ["R1", "R2"]


def test_a_load_waits_for_an_undo_rather_than_find_a_row_that_is_about_to_go(load, monkeypatch, caplog):
    first = load("MON", receipt(1))
    results = []

    def load_tuesday():
        results.append(load("TUE", receipt(1), receipt(2)))
        connection.close()

    tuesday = threading.Thread(target=load_tuesday)
    judge = Removal.obstacle

    def meanwhile(*arguments):
        if InstanceSummary.objects.filter(job_name="batchadmin.undo").exists():
            tuesday.start()
            wait_for(lambda: "Waiting for instance" in caplog.text)
        return judge(*arguments)

    caplog.set_level("INFO", "batchadmin")
    monkeypatch.setattr(Removal, "obstacle", meanwhile)
    assert undo(first.instance, reason="Wrong.").status == "COMPLETED"
    tuesday.join()
    assert (results[0].steps[1].written, Receipt.objects.count()) == (2, 2)
