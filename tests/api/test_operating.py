from concurrent.futures import ThreadPoolExecutor

import pytest
from django.utils import timezone

from batchadmin import Approval, BrokerUnavailable, Refusal, TaskStep, launch, register
from batchadmin.engine.dispatch import queue
from batchadmin.models import Action, InstanceSummary, JobExecution, Lease
from batchadmin.operations import approving, undoing
from batchadmin.repository import keyed_requests
from batchadmin.testing import fail_at
from jobs.models import Receipt
from tests.api.client import refusal
from tests.support import Faulty, deployed, make_job, receipt, status, task

pytestmark = pytest.mark.django_db(transaction=True)


def address_of(result):
    return f"/api/instances/{result.instance}/"


@pytest.fixture
def failed(bad_third):
    return address_of(launch("import_receipts", manifest_id="M", source=bad_third))


@pytest.mark.parametrize(("guard", "repeat"), [({"attempt": 1}, 409), ({"key": "k"}, 202)])
def test_a_retried_restart_begins_no_further_attempt(api, workers, failed, guard, repeat):
    assert refusal(api.post(failed + "restart/")) == (400, "BadRequest")
    assert api.post(failed + "restart/", **guard).status_code == 202
    workers.finish()
    assert api.post(failed + "restart/", **guard).status_code == repeat
    assert [each.status for each in JobExecution.objects.all()] == ["FAILED"] * 2


def test_a_key_holds_although_the_first_request_died_before_its_reply(api, workers, failed, monkeypatch):
    monkeypatch.setattr(keyed_requests, "end_operation", lambda *arguments: None)
    api.post(failed + "restart/", key="k")
    workers.finish()
    assert refusal(api.post(failed + "restart/", key="k")) == (409, "StaleRequest")
    assert refusal(api.post(failed + "stop/", key="k")) == (409, "IdempotencyKeyReused")


@pytest.mark.postgres_only
def test_concurrent_restarts_begin_one_attempt(api, workers, failed):
    with ThreadPoolExecutor(6) as threads:
        replies = threads.map(lambda _: api.unchecked("POST", failed + "restart/", {"Idempotency-Key": "k"}), range(6))
        assert {202} <= {each.status_code for each in replies} <= {202, 409}
    assert (JobExecution.objects.count(), len(workers.waiting)) == (2, 1)


def test_a_restart_takes_options_and_has_a_plan(api, workers, failed, bad_third, tmp_path):
    restart = failed + "restart/"
    outside = {"source": str(tmp_path.parent / "outside.csv")}
    assert refusal(api.post(restart, attempt=1, parameters=outside)) == (403, "PathNotAllowed")
    assert refusal(api.post(restart, attempt=1, parameters={"manifest_id": "N"})) == (400, "BadRequest")
    assert api.post(restart, plan=True).json()["status"] == "PLANNED" and not workers.waiting
    assert api.post(restart, attempt=1, parameters={"max_rejects": 1}, files={"source": bad_third}, reason="Seen").ok
    workers.finish()
    assert (api.get(failed).json()["state"], Receipt.objects.count()) == ("COMPLETED", 3)
    assert Action.objects.values_list("channel", "reason").get(name="restart", refused=False) == ("api", "Seen")


def test_a_restart_can_accept_changes(api):
    job = make_job(task("load"), TaskStep("fail", Faulty()))
    restart = address_of(launch(job)) + "restart/"
    deployed(job, steps=[task("check"), *job.steps])
    refused = api.post(restart, attempt=1)
    assert refusal(refused) == (409, "JobChanged")
    assert refused.json()["error"]["ways_forward"][0]["kind"] == "accept_changes"
    assert api.post(restart, attempt=1, accept_changes=True).status_code == 202


def test_the_other_operations(api, failed):
    assert [
        api.post(failed + name, **body).status_code for name, body in [("verify/", {}), ("note/", {"note": "Hi"})]
    ] == [200, 200]
    assert refusal(api.post(failed + "stop/")) == (409, "JobNotRunning")
    assert refusal(api.post(failed + "abandon/", key="k")) == (400, "InvalidJobParameters")
    stale = api.post(failed + "settle/", attempt=2, outcome="happened", reason="Seen")
    assert (refusal(stale), stale.json()["address"]) == ((409, "StaleRequest"), failed)
    assert api.post(failed + "abandon/", key="k", reason="Wrong file").status_code == 200
    assert api.get(failed).json()["state"] == "ABANDONED"
    assert api.post(api.launch("count").json()["address"] + "stop/", attempt=1).status_code == 202


def test_a_retried_undo_does_not_restart_one_that_failed(api, workers, csv_file):
    loaded = launch("import_receipts", manifest_id="M", source=csv_file(receipt(1)))
    undo = address_of(loaded) + "undo/"
    assert api.post(undo, plan=True).json()["tables"] and not workers.waiting
    assert api.post(undo, reason="Wrong file").status_code == 202
    with fail_at(undoing.UNDO_JOB.step_names[0]):
        workers.finish()
    (way,) = api.post(undo, reason="Wrong file").json()["error"]["ways_forward"]
    assert (way["kind"], status(way["instance"]), workers.waiting) == ("restart", "FAILED", [])
    assert api.post(f"/api/instances/{way['instance']}/restart/", attempt=1).ok
    workers.finish()
    assert api.get(address_of(loaded)).json()["is_undone"] and not Receipt.objects.exists()


def test_a_retried_approval_does_not_pass_the_next_one(api_as, user_with, workers):
    job = register(make_job(Approval("first"), Approval("second"), task("pay")))
    asker = api_as(user_with("view_jobinstance", "operate_jobinstance", "approve_jobinstance"))
    approver = api_as(user_with("view_jobinstance", "approve_jobinstance"))
    address = asker.launch(job).json()["address"]
    workers.finish()
    approve = address + "approve/"
    assert len(approver.get(address).json()["approvals"]) == 1
    assert refusal(asker.post(approve, attempt=1, reason="Mine")) == (409, "ApprovalRefused")
    assert refusal(approver.post(approve, reason="Seen")) == (400, "BadRequest")
    assert refusal(approver.post(address + "restart/", attempt=1)) == (403, "NotPermitted")
    for _ in range(2):
        assert approver.post(approve, key="k", reason="Seen").status_code == 202
        workers.finish()
    assert refusal(approver.post(approve, attempt=1, reason="Seen")) == (409, "StaleRequest")
    assert InstanceSummary.objects.values_list("status", "attempts").get() == ("STOPPED", 2)


def test_an_export_is_downloaded_only_while_it_has_its_bytes(api, workers, tmp_path):
    address = api.launch("export", {"target": "out.csv"}).json()["address"]
    workers.finish()
    (export,) = api.get(address).json()["files"]
    assert api.get(export["address"]).content == (tmp_path / "out.csv").read_bytes()
    (tmp_path / "out.csv").write_text("other")
    assert refusal(api.get(export["address"])) == (409, "FileUnavailable")
    assert refusal(api.get(address + "files/input/")) == (404, "NoSuchFile")
    assert refusal(api.get(address + "other.csv")) == (404, "NoSuchAddress")
    assert refusal(api.get(address + "rejects.xlsx")) == (400, "InvalidJobParameters")


def test_the_body_of_a_planned_restart_begins_one_attempt(api, failed):
    body = api.post(failed + "restart/", plan=True, parameters={"max_rejects": 1}).json()["body"]
    assert body == {"attempt": 1, "parameters": {"max_rejects": 1}}
    assert [api.post(failed + "restart/", **body).status_code for _ in range(2)] == [202, 409]


def test_a_retried_undo_begins_no_attempt_after_its_worker_is_lost(api, workers, csv_file):
    undo = address_of(launch("import_receipts", manifest_id="M", source=csv_file(receipt(1)))) + "undo/"
    api.post(undo, reason="Wrong file")
    assert refusal(api.post(undo, reason="Wrong file")) == (409, "JobExecutionAlreadyRunning")
    Lease.objects.update(expires_at=timezone.now())
    assert refusal(api.post(undo, reason="Wrong file")) == (409, "StaleRequest")
    assert len(workers.waiting) == 1


@pytest.fixture
def waiting():
    return launch(register(make_job(Approval("release"), task("pay"))))


@pytest.fixture
def approver(user_with):
    return user_with("view_jobinstance", "approve_jobinstance")


@pytest.fixture
def broker_is_down(settings, monkeypatch):
    def check_broker():
        raise BrokerUnavailable("The broker is down.")

    settings.BATCHADMIN_BROKER_URL = "memory://"
    monkeypatch.setattr(queue, "check_broker", check_broker)


@pytest.mark.parametrize("answer", ["approve/", "decline/"])
def test_no_answer_is_stored_while_the_broker_is_down(
    api_as, approver, workers, waiting, broker_is_down, settings, answer
):
    api = api_as(approver)
    address = address_of(waiting)
    assert refusal(api.post(address + answer, key="k", reason="Seen")) == (503, "BrokerUnavailable")
    assert api.get(address).json()["state"] == "AWAITING_APPROVAL"
    settings.BATCHADMIN_BROKER_URL = ""
    again = api.post(address + answer, key="k", reason="Seen")
    assert (again.status_code, again.json()["follow_up_refusal"], len(workers.waiting)) == (202, None, 1)


def test_only_a_queued_answer_on_the_command_line_needs_the_broker(approver, waiting, broker_is_down, manage):
    command = ["batch", "approve", waiting.instance, "--user", approver.username, "--reason", "Seen"]
    assert manage(*command, "--queue")[0] == BrokerUnavailable.exit_code
    assert (manage(*command)[0], status(waiting.instance)) == (0, "COMPLETED")


def test_a_refusal_of_the_restart_after_an_approval_is_a_field(api_as, approver, waiting, monkeypatch):
    def refuse(*arguments):
        raise Refusal("The input has changed.")

    monkeypatch.setattr(approving, "hand_over", refuse)
    api = api_as(approver)
    first, again = (api.post(address_of(waiting) + "approve/", key="k", reason="Seen").json() for _ in range(2))
    assert first["follow_up_refusal"]["message"] == "The input has changed." and again == first


@pytest.mark.parametrize("arguments", [["approve", "--queue"], ["decline", "--queue"], ["decline"]], ids=" ".join)
def test_on_the_command_line_such_a_refusal_sets_the_exit_code(approver, waiting, monkeypatch, manage, arguments):
    def refuse(*arguments):
        raise Refusal("It has just changed.")

    monkeypatch.setattr(approving, "hand_over", refuse)
    monkeypatch.setattr(approving, "abandon", refuse)
    code, text = manage("batch", *arguments, waiting.instance, "--user", approver.username, "--reason", "Seen")
    assert code == Refusal.exit_code and "It has just changed." in text


def test_requests_beyond_the_limits_are_bad_requests(api, failed):
    assert refusal(api.post(failed + "note/", key="k", note="Hi", attempt=2**31)) == (400, "BadRequest")
    assert refusal(api.unchecked("GET", "/api/instances/?" + "a=1&" * 1001)) == (400, "BadRequest")


def test_the_description_requires_what_the_server_does(api):
    def schema_of(path):
        body = description["paths"][path]["post"]["requestBody"]
        assert body["required"]
        return body["content"]["application/json"]["schema"]

    description = api.get("/api/openapi.json").json()
    assert schema_of("/api/instances/{instance_id}/abandon/")["required"] == ["reason"]
    assert schema_of("/api/jobs/import_receipts/launch/")["properties"]["parameters"]["required"] == ["manifest_id"]
    assert "errors" in description["components"]["schemas"]["Error"]["properties"]
