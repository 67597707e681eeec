from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from django import forms
from django.db import transaction

from batchadmin import (
    BatchError,
    InvalidJobParameters,
    JobInstanceAlreadyComplete,
    JobNotRestartable,
    TaskStep,
    launch,
)
from batchadmin.models import JobExecution, JobExecutionParameter, JobInstance
from jobs.models import Receipt
from tests.support import make_job, receipt

pytestmark = pytest.mark.django_db(transaction=True)


def fail(run):
    raise RuntimeError("no")


def test_a_second_process_restarts_the_failed_instance_at_its_last_chunk(spawn, bad_third):
    command = ["runjob", "import_receipts", "manifest_id=MANIFEST-47"]
    code, first = spawn(*command, f"source={bad_third}", "chunk_size=2").outcome()
    assert (code, first["error"]["type"], Receipt.objects.count()) == (1, "SkipLimitExceeded", 2)

    code, second = spawn(*command, "max_rejects=1").outcome()

    assert (code, second["instance"]) == (0, first["instance"])
    assert second["execution"] != first["execution"]
    assert [(step["name"], step["read"], step["written"]) for step in second["steps"]] == [
        ("validate", 0, 0),
        ("load", 2, 1),
        ("reconcile", 0, 0),
    ]
    assert sorted(Receipt.objects.values_list("pk", flat=True)) == ["R1", "R2", "R4"]


def test_a_completed_instance_is_refused_and_keeps_its_rows(csv_file):
    source = csv_file(*map(receipt, range(4)))
    assert launch("import_receipts", manifest_id="MANIFEST-93", source=source).status == "COMPLETED"

    with pytest.raises(JobInstanceAlreadyComplete, match="MANIFEST-93"):
        launch("import_receipts", manifest_id="MANIFEST-93", source=source, chunk_size=1)

    assert (Receipt.objects.count(), JobExecution.objects.count()) == (4, 1)


def test_another_identity_is_another_instance_and_inherits_nothing():
    seen = []
    job = make_job(
        TaskStep("look", lambda run: seen.append(run.params["note"]) or fail(run)),
        identity={"name": forms.CharField()},
        options={"note": forms.CharField(required=False)},
    )
    results = [
        launch(job, name="A", note="x"),
        launch(job, name="B"),
        launch(job, name="A"),
        launch(job, name="A", note=""),
    ]

    assert seen == ["x", None, "x", None]
    assert [result.instance == results[0].instance for result in results] == [True, False, True, True]


def test_a_job_without_identifying_parameters_completes_once():
    job = make_job(TaskStep("work", print), options={"note": forms.CharField(required=False)})
    launch(job)
    with pytest.raises(JobInstanceAlreadyComplete):
        launch(job, note="again")


def test_one_identity_however_it_is_spelled():
    seen = []
    job = make_job(
        TaskStep("look", lambda run: seen.append(dict(run.params)) or fail(run)),
        identity={"at": forms.DateTimeField(), "rate": forms.DecimalField(), "day": forms.DateField()},
        options={"dry": forms.BooleanField(initial=True)},
    )
    launch(job, at="2026-01-05T10:00:00.123456Z", rate="1.50", day="2026-02-01", dry="no")
    launch(job, day=date(2026, 2, 1), rate=Decimal("1.5000"), at="2026-01-05T11:00:00.123456+01:00")

    at = datetime(2026, 1, 5, 10, 0, 0, 123456, UTC)
    assert seen == [{"at": at, "rate": Decimal("1.5"), "day": date(2026, 2, 1), "dry": False, "run_id": None}] * 2
    assert JobInstance.objects.count() == 1
    assert set(JobExecutionParameter.objects.values_list("parameter_type", "parameter_value", "identifying")) == {
        ("java.time.OffsetDateTime", "2026-01-05T10:00:00.123456+00:00", "Y"),
        ("java.math.BigDecimal", "1.5", "Y"),
        ("java.time.LocalDate", "2026-02-01", "Y"),
        ("java.lang.Boolean", "false", "N"),
    }


@pytest.mark.parametrize("extra", [{"colour": "red"}, {"max_rejects": -1}, {"chunk_size": 0}, {"encoding": "hex"}])
def test_bad_parameters_leave_the_identity_free(csv_file, extra):
    with pytest.raises(InvalidJobParameters, match=next(iter(extra))):
        launch("import_receipts", manifest_id="M", source=csv_file(receipt(1)), **extra)
    assert not JobInstance.objects.exists()


def test_not_restartable_outranks_step_settings():
    job = make_job(TaskStep("work", fail, allow_start_if_complete=True, start_limit=5), restartable=False)
    launch(job)
    with pytest.raises(JobNotRestartable):
        launch(job)
    assert JobExecution.objects.count() == 1


def test_a_launch_inside_a_transaction_is_refused():
    with transaction.atomic(), pytest.raises(BatchError, match="on_commit"):
        launch("count")
    assert not JobInstance.objects.exists()
