import pytest
from django.apps import apps
from django.contrib import admin
from django.db import connection
from django.urls import reverse

from batchadmin import ExternalStep, launch
from batchadmin.models import (
    Action,
    Export,
    JobContextVersion,
    JobExecution,
    JobExecutionParameter,
    LaunchCheck,
    Lease,
    PartitionLease,
    Preparation,
    SavedLayout,
    StepExecution,
    SyncMark,
)
from batchadmin.testing import run_job
from tests.console.support import post
from tests.support import make_job, reader_of, receipt, status, wait_for

pytestmark = pytest.mark.django_db(transaction=True)


def test_admin_shows_and_searches_every_table_but_changes_none(admin_client, failed, csv_file):
    completed = launch("import_receipts", manifest_id="M", max_rejects=1)
    launch(
        "import_receipts",
        manifest_id="N",
        source=csv_file(receipt(1, "9.00")),
        corrects="M",
        amend=True,
        missing="keep",
    )
    launch("parent")
    launch(make_job(ExternalStep("send", reader=reader_of("a"), key=str, call=lambda *arguments: None)))
    run_job("shared_out")
    expiry = JobExecution.objects.first().create_time
    Lease.objects.create(execution_id=completed.execution, expires_at=expiry)
    PartitionLease.objects.create(step=StepExecution.objects.first(), under=0, expires_at=expiry)
    JobContextVersion.objects.create(step=StepExecution.objects.first(), execution_id=completed.execution, number=1)
    Preparation.objects.get_or_create(step=StepExecution.objects.first())
    Export.objects.create(instance_id=completed.instance, sha256="0" * 64, escapes_formulas=True)
    SavedLayout.objects.create(job_name="import_receipts", name="bank", options={}, headings=[])
    SyncMark.objects.create(table="products", key="1")
    for model in set(apps.get_app_config("batchadmin").get_models()) - {JobExecutionParameter, LaunchCheck}:
        assert admin.site.is_registered(model)
        listing = reverse(f"admin:batchadmin_{model._meta.model_name}_changelist")
        row = f"{listing}{model.objects.first().pk}/"
        assert admin_client.get(listing).context["cl"].result_count == model.objects.count()
        searched = admin_client.get(listing, {"q": "nowhere"})
        assert searched.context["cl"].result_count == 0 and "delete_selected" not in searched.text
        assert admin_client.get(f"{row}change/").status_code == 200
        writes = (f"{listing}add/", f"{row}change/", f"{row}delete/")
        assert [admin_client.post(address, {"post": "yes"}).status_code for address in writes] == [403] * 3
    assert "max_rejects=1" in admin_client.get(f"/admin/batchadmin/jobexecution/{completed.execution}/change/").text


@pytest.mark.parametrize("atomic_requests", [False, True])
def test_admin_actions_are_the_consoles_operations(console, user_with, failed, monkeypatch, atomic_requests):
    def act(action, **data):
        return post(console, "/admin/batchadmin/jobinstance/", action=action, _selected_action=failed.instance, **data)

    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", atomic_requests)
    assert "nothing to stop" in act("stop")
    assert "was restarted" in act("restart")
    wait_for(lambda: status(failed.instance) == "FAILED")
    assert "Give a reason" in act("abandon")
    assert "was abandoned" in act("abandon", reason="resent")
    logged = Action.objects.filter(channel="admin").order_by("pk").values_list("name", "refused")
    assert list(logged) == [("stop", True), ("restart", False), ("abandon", False)]

    console.force_login(user_with("view_jobinstance", is_staff=True))
    act("restart")
    assert logged.count() == 3


def test_an_admin_restart_leaves_a_selected_child_to_its_parent(console, failed_family, no_workers):
    shown = post(console, "/admin/batchadmin/jobinstance/", action="restart", _selected_action=failed_family)
    assert "is left to its parent" in shown
    assert [status(instance) for instance in failed_family] == ["STARTING", "FAILED"]
