import logging
import signal
from datetime import timedelta

import pytest
from django import forms
from django.db import OperationalError
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from batchadmin import TaskStep, launch, operations, register, signals
from batchadmin.definition import registry
from batchadmin.models import Alert, InstanceSummary
from batchadmin.queries import metrics
from batchadmin.repository.models import Status
from batchadmin.testing import wait_for_alerts
from tests.support import TESTER, Faulty, make_job, task

pytestmark = pytest.mark.django_db(transaction=True)

TOKEN = "0123456789abcdefghij"


@pytest.fixture
def incidents(settings):
    settings.BATCHADMIN_ALERT_TO, settings.BATCHADMIN_URL = ["ops@example.com"], "https://example.com/batch"
    del registry._jobs["close_day"]  # it has never run, so it is overdue
    kinds = []
    signals.incident.connect(note := lambda kind, **details: kinds.append(kind))
    yield kinds
    signals.incident.disconnect(note)


def test_a_failure_and_rejects_each_alert_once_with_a_link_and_a_parent_stands_for_its_child(
    bad_third, tmp_path, mailoutbox, manage, incidents
):
    from jobs.batch.exports import close_day

    given = {"manifest_id": "M", "source": bad_third, "target": tmp_path / "out.csv"}
    instance = launch(close_day, **given).instance
    launch(close_day, **given)
    wait_for_alerts()
    launch(close_day, **given, max_rejects=1), launch(make_job(task("fine")))
    assert (manage("batch", "monitor")[0], incidents) == (0, ["failed", "completed with rejects"])
    assert [mail.subject for mail in mailoutbox] == [
        "[batchadmin] close_day M failed in step import",
        "[batchadmin] close_day M completed with rejects",
    ]
    assert f"https://example.com/batch/instances/{instance}/" in mailoutbox[0].body and "line 4" in mailoutbox[0].body


@pytest.mark.parametrize(
    ("how", "kinds"), [(signal.SIGKILL, ["worker lost"]), (signal.SIGTERM, ["interrupted"]), (None, [])]
)
def test_a_lost_or_interrupted_worker_alerts_and_an_operators_stop_does_not(
    held_at, gate, manage, incidents, how, kinds
):
    worker = held_at("read-5")
    worker.send_signal(how) if how else operations.stop(InstanceSummary.objects.get().pk, TESTER)
    gate.open(), worker.wait()
    manage("batch", "monitor"), manage("batch", "monitor")
    assert list(Alert.objects.values_list("kind", flat=True)) == kinds


def test_a_job_is_overdue_once_until_it_has_completed_again(manage, incidents, mailoutbox):
    job = register(make_job(task("a"), expected_every=timedelta(hours=1)))
    manage("batch", "monitor"), manage("batch", "monitor"), launch(job), manage("batch", "monitor")
    assert incidents == ["overdue"] and f"/jobs/{job.name}/" in mailoutbox[0].body
    InstanceSummary.objects.update(updated_at=timezone.now() - timedelta(hours=2))
    manage("batch", "monitor")
    assert incidents == ["overdue"] * 2


def test_metrics_need_the_token_and_count_what_there_is(client, settings, bad_third, held_at):
    assert client.get("/metrics/").status_code == 404
    settings.BATCHADMIN_METRICS_TOKEN = TOKEN
    assert {client.get("/metrics/", headers={"Authorization": each}).status_code for each in ("", "Bearer é")} == {401}
    launch("import_receipts", manifest_id="M", source=bad_third, max_rejects=1)
    worker = held_at("read-5")
    worker.kill(), worker.wait()
    text = client.get("/metrics/", headers={"Authorization": f"Bearer {TOKEN}"}).text
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    found = {
        (each.name.removeprefix("batchadmin_"), *each.labels.values()): each.value for each in samples if each.value
    }
    assert abs(found.pop(("last_success_timestamp_seconds", "import_receipts")) - timezone.now().timestamp()) < 120
    assert found.pop(("last_success_duration_seconds", "import_receipts")) < 120
    assert found == {
        ("instances", "import_receipts", "COMPLETED"): 1,
        ("instances", "count", "STARTED"): 1,
        ("lost_workers", "count"): 1,
        ("overdue", "close_day"): 1,
        ("last_success_records", "import_receipts"): 4,
        ("last_success_rejects", "import_receipts"): 1,
    }


def test_metrics_count_each_status_of_each_job_even_if_it_is_no_longer_defined(bad_third):
    job = make_job(task("a"), identity={"name": forms.CharField()})
    gone = [launch(job, name=str(number)).instance for number in range(len(Status.values) + 1)]
    for instance, status in zip(gone, Status.values, strict=False):
        InstanceSummary.objects.filter(pk=instance).update(status=status)
    del registry._jobs[job.name]
    launch("import_receipts", manifest_id="M", source=bad_third)

    counts = {each.name: each.by_status for each in metrics.job_figures()}
    none = dict.fromkeys(Status.values, 0)
    assert counts[job.name] == dict.fromkeys(Status.values, 1) | {"COMPLETED": 2}
    assert counts["import_receipts"] == none | {"FAILED": 1}
    assert counts["close_day"] == none


def test_health_needs_no_login_and_follows_the_database(client, monkeypatch):
    assert client.get("/health/").text == "ok\n"

    def down():
        raise OperationalError("secret")

    monkeypatch.setattr(metrics, "check_database", down)
    assert (client.get("/health/").status_code, "secret" in client.get("/health/").text) == (503, False)


def test_json_has_the_consoles_filters_and_permissions(client, user_with, manage, bad_third):
    instance = launch("import_receipts", manifest_id="M", source=bad_third).instance
    addresses = ["/api/instances/", f"/api/instances/{instance}/"]
    assert [client.get(each).status_code for each in addresses] == [401, 401]
    client.force_login(user_with())
    assert [client.get(each).status_code for each in addresses] == [403, 403]
    client.force_login(user_with("view_jobinstance"))
    assert [client.post(each).status_code for each in addresses] == [401, 401]
    listed = [client.get(addresses[0], {"status": status}).json() for status in ("failed", "completed", "x")]
    assert ([row["state"] for row in listed[0]["instances"]], listed[1]["instances"]) == (["FAILED"], [])
    assert "status" in listed[2]["errors"]
    assert client.get(addresses[1]).json().items() >= manage("batch", "show", instance, "--json")[1].items()


def test_every_log_record_of_a_run_says_where_it_is_from(caplog):
    caplog.set_level(logging.INFO, "batchadmin")
    result = launch(make_job(TaskStep("a", Faulty(lambda run: run.log.info("Hello")))))
    places = {(each.job, each.instance, each.execution, each.step) for each in caplog.records}
    assert places == {(result.job, result.instance, result.execution, step) for step in ("", "a")}
    assert any("Traceback" in each.getMessage() for each in caplog.records)
