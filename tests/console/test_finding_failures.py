"""What a list says of a failure can be searched for, and the record at fault can be looked up."""

from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection

from batchadmin import ChunkStep, TaskStep, launch, register
from batchadmin.models import InstanceSummary
from batchadmin.repository import instance_state
from tests.console.support import post
from tests.support import make_job, reader_of, receipt, write_entries

pytestmark = pytest.mark.django_db(transaction=True)


def assert_found_by_its_error(console, state, count=1):
    launch("count", name="bystander")
    rows = [row for row in console.get("/instances/").context["rows"] if row.error]
    assert [row.state for row in rows] == [state] * count
    for row in rows:
        assert console.get("/instances/", {"q": row.error}).context["rows"] == rows
        assert console.get("/instances/tabs/", {"q": row.error}).context["tabs"][0][2].number == count
        assert console.get("/instances/", {"q": row.error, "status": "completed"}).context["rows"] == []


def test_a_bad_record_of_a_child(console, failed_family):
    assert_found_by_its_error(console, "FAILED", count=2)


def test_an_error_in_a_processor(console):
    launch(make_job(ChunkStep("load", reader=reader_of([1, 0]), processor=lambda n, run: 1 // n, writer=write_entries)))
    assert_found_by_its_error(console, "FAILED")


def test_changed_input(console, failed_family, bad_third):
    bad_third.write_text("changed")
    post(console, f"/instances/{failed_family[1]}/verify/")
    assert_found_by_its_error(console, "INPUT_CHANGED", count=2)


def test_a_parent_whose_child_has_since_completed(console, failed_family, bad_third):
    launch("import_receipts", manifest_id="M", source=bad_third, max_rejects=1)
    assert_found_by_its_error(console, "FAILED")


def test_a_lost_worker(console, held_at):
    worker = held_at("read-4")
    worker.kill()
    worker.wait()
    assert_found_by_its_error(console, "WORKER_LOST")


def test_the_last_of_many_long_errors(console, monkeypatch):
    monkeypatch.setattr(instance_state, "_SEARCHED_LENGTH", 100)
    causes = iter(["apples", "pears", "quinces"])

    def fail(run):
        raise ValueError(f"{next(causes)} " * 30)

    job = register(make_job(TaskStep("fail", fail)))
    for _ in range(3):
        launch(job, run_id=1)
    assert_found_by_its_error(console, "FAILED")


def test_an_error_that_was_stored_before_the_upgrade(console, failed):
    InstanceSummary.objects.update(search_text="")
    migration = import_module("batchadmin.migrations.0009_audit_filters_and_bulk_reports")
    migration.make_errors_findable(apps, connection.schema_editor())
    assert_found_by_its_error(console, "FAILED")


def looked_up(console, key, job=""):
    found = console.get("/manifests/", {"key": key, "job": job}).context["outcomes"]
    return [(each.instance, each.outcome) for each in found]


def test_the_record_that_stopped_a_run_is_found_until_it_is_rejected(console, failed_family, bad_third):
    child = failed_family[1]
    assert looked_up(console, "R3") == looked_up(console, " R3", "import_receipts") == [(child, "stopped the run")]
    assert looked_up(console, "R") == looked_up(console, "R3", "count") == looked_up(console, "(") == []
    shown = console.get("/manifests/", {"key": "R3"}).text
    assert "record 3 (line 4)" in shown and "1.005" in shown and "No record" not in shown

    launch("import_receipts", manifest_id="M", source=bad_third, max_rejects=1)
    assert looked_up(console, "R3") == [(child, "rejected")]


def test_it_stands_before_what_a_later_import_did(console, failed, instance_url, csv_file):
    post(console, f"{instance_url}abandon/", reason="The supplier will resend")
    later = launch("import_receipts", manifest_id="N", source=csv_file(receipt(3), name="resent.csv"))
    assert looked_up(console, "R3") == [(failed.instance, "stopped the run"), (later.instance, "written")]
