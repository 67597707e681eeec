import pytest
from django.apps import apps
from django.contrib import admin
from django.test import Client
from django.urls import reverse

from batchadmin import Approval, ExternalStep, launch
from batchadmin.console.pages import PAGE_SIZE
from batchadmin.models import (
    ApiToken,
    BulkReport,
    Delivery,
    DraftPiece,
    Export,
    JobContextVersion,
    JobExecution,
    JobExecutionParameter,
    KeyedRequest,
    LaunchCheck,
    Lease,
    Output,
    PartitionLease,
    Preparation,
    SavedLayout,
    SchedulerHeartbeat,
    ScheduleState,
    Slot,
    StepExecution,
    SyncMark,
    Upload,
)
from batchadmin.testing import run_job
from tests.support import make_job, reader_of, receipt

pytestmark = pytest.mark.django_db(transaction=True)


def test_a_viewer_sees_and_searches_every_table_and_a_superuser_changes_none(admin_client, user_with, failed, csv_file):
    viewer, outsider = Client(), Client()
    viewer.force_login(user_with("view_jobinstance", is_staff=True))
    outsider.force_login(user_with("view_reject", "operate_jobinstance", is_staff=True))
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
    launch(make_job(Approval("release")))
    launch(make_job(ExternalStep("send", reader=reader_of("a"), key=str, call=lambda *arguments: None)))
    run_job("shared_out")
    expiry = JobExecution.objects.first().create_time
    Lease.objects.create(execution_id=completed.execution, expires_at=expiry)
    PartitionLease.objects.create(step=StepExecution.objects.first(), under=0, expires_at=expiry)
    JobContextVersion.objects.create(step=StepExecution.objects.first(), execution_id=completed.execution, number=1)
    Preparation.objects.get_or_create(step=StepExecution.objects.first())
    Export.objects.create(instance_id=completed.instance, sha256="0" * 64, escapes_formulas=True)
    SavedLayout.objects.create(job_name="import_receipts", name="bank", options={}, headings=[])
    Output.objects.create(instance_id=completed.instance, name="totals.csv", size=0)
    BulkReport.objects.create(operation="restart", answers=[])
    SyncMark.objects.create(table="products", key="1")
    left_out = {ApiToken, Delivery, DraftPiece, JobExecutionParameter, KeyedRequest, LaunchCheck, Upload}
    left_out |= {SchedulerHeartbeat, ScheduleState, Slot}  # a job's page shows its schedule
    for model in set(apps.get_app_config("batchadmin").get_models()) - left_out:
        assert admin.site.is_registered(model)
        listing = reverse(f"admin:batchadmin_{model._meta.model_name}_changelist")
        row = f"{listing}{model.objects.first().pk}/"
        assert viewer.get(listing).context["cl"].result_count == min(model.objects.count(), PAGE_SIZE)
        searched = admin_client.get(listing, {"q": "nowhere"})
        assert searched.context["cl"].result_count == 0 and "delete_selected" not in searched.text
        assert viewer.get(f"{row}change/").status_code == 200
        assert [outsider.get(address).status_code for address in (listing, f"{row}change/")] == [403] * 2
        writes = (f"{listing}add/", f"{row}change/", f"{row}delete/")
        assert [admin_client.post(address, {"post": "yes"}).status_code for address in writes] == [403] * 3
    assert "max_rejects=1" in admin_client.get(f"/admin/batchadmin/jobexecution/{completed.execution}/change/").text
    assert "/admin/batchadmin/manifest/" in viewer.get("/admin/").text
    assert "/admin/batchadmin/" not in outsider.get("/admin/").text
    assert (
        str(Lease.objects.get().token) not in viewer.get(f"/admin/batchadmin/lease/{completed.execution}/change/").text
    )
