import hashlib
import io
import socket
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from threading import Barrier
from urllib.parse import urlsplit
from uuid import uuid4

import pytest
from django import forms
from django.core.handlers.asgi import ASGIRequest

from batchadmin import ChunkStep, CsvReader, JobStep, ModelWriter, SourceField, TaskStep, forward, launch, register
from batchadmin.console.api import launching
from batchadmin.models import Action, JobExecution, JobInstance, KeyedRequest
from batchadmin.repository import actions
from jobs.models import Receipt
from tests.api.client import refusal, token_of
from tests.mending import Spreadsheet
from tests.sandbox.models import Entry, StockMovement
from tests.support import file_job, load_step, make_job, receipt, task

pytestmark = pytest.mark.django_db(transaction=True)

JSON = {"Content-Type": "application/json"}
LAUNCH_RECEIPTS = "/api/jobs/import_receipts/launch/"


def test_an_upload_is_loaded_and_its_rejects_are_mended(api, workers, operator, bad_third, tmp_path):
    reply = api.launch("import_receipts", {"manifest_id": "M", "max_rejects": 1}, files={"source": bad_third}, note="7")
    address = reply.json()["address"]
    assert (reply.status_code, reply.headers["Location"], api.get(address).json()["state"]) == (
        202,
        address,
        "STARTING",
    )
    assert Action.objects.values_list("actor", "channel", "reason").get(name="launch") == (
        operator.username,
        "api",
        "7",
    )
    workers.finish()
    instance = api.get(address).json()
    (kept,) = instance["files"]
    assert (instance["state"], kept["name"]) == ("COMPLETED", "input.csv")
    assert api.get(kept["address"]).content == bad_third.read_bytes()
    assert "R3" in api.get(instance["record_lists"]["rejected"]).text
    assert [row["id"] for row in api.get("/api/instances/", status="completed").json()["instances"]] == [
        instance["instance"]
    ]

    (rejects,) = instance["rejects"]
    mended = tmp_path / "mended.xlsx"
    Spreadsheet(api.get(rejects["address"]).content).type(3, {"amount": "9"}).save(mended)
    assert api.launch("import_receipts", {"manifest_id": "M2"}, files={"source": mended}, mends="M").ok
    workers.finish()
    assert (Receipt.objects.get(pk="R3").amount, api.get(address).json()["rejects"]) == (9, [])


def test_a_repeat_never_restarts_and_gets_the_address(api, workers, bad_third):
    def repeat():
        reply = api.launch("import_receipts", {"manifest_id": "M", "source": bad_third.name})
        assert reply.json()["address"] == address
        return refusal(reply)

    address = api.launch("import_receipts", {"manifest_id": "M", "source": bad_third.name}).json()["address"]
    assert repeat() == (409, "JobExecutionAlreadyRunning")
    workers.finish()
    assert repeat() == (409, "StaleRequest")
    bad_third.unlink()
    assert repeat() == (409, "SourceMissing")
    assert JobExecution.objects.count() == 1


def test_a_correction_is_planned_and_then_confirmed_without_a_second_upload(api, workers, csv_file):
    launch("import_receipts", manifest_id="M", source=csv_file(receipt(1)))
    resent = csv_file(receipt(1, "9.00"), name="resent.csv")
    plan = api.launch("import_receipts", {"manifest_id": "N"}, files={"source": resent}, corrects="M", plan=True).json()
    assert plan["needs_amend"] and {"kind": "amend"} in plan["refusals"][0]["ways_forward"]
    assert "--" not in str(plan["refusals"]) and JobInstance.objects.count() == 1
    assert plan["manifest"]["sha256"] == hashlib.sha256(resent.read_bytes()).hexdigest()
    unconfirmed = api.post(LAUNCH_RECEIPTS, **plan["body"])
    assert (refusal(unconfirmed), unconfirmed.json()["address"]) == ((409, "RecordConflict"), None)
    assert api.post(LAUNCH_RECEIPTS, **plan["body"], amend=True).status_code == 202
    workers.finish()
    assert Receipt.objects.get().amount == 9


def test_the_next_run_needs_a_key_which_belongs_to_one_user_and_one_body(api, api_as, user_with, workers):
    assert refusal(api.launch("count", next=True)) == (400, "BadRequest")
    first = api.launch("count", {"count": 1, "name": "a"}, next=True, key="k")
    workers.finish()
    again = api.launch("count", {"name": "a", "count": 1}, next=True, key="k")
    assert (again.status_code, again.json()) == (202, first.json())
    assert refusal(api.launch("count", {"count": 2}, next=True, key="k")) == (409, "IdempotencyKeyReused")
    assert JobInstance.objects.count() == 1
    assert api_as(user_with("view_jobinstance", "operate_jobinstance")).launch("count", next=True, key="k").ok
    assert JobInstance.objects.count() == 2


def test_a_key_covers_the_bytes_of_an_upload(api, csv_file):
    def send(number):
        return api.launch("import_receipts", {"manifest_id": "M"}, files={"source": csv_file(receipt(number))}, key="k")

    assert [send(1).status_code, send(1).status_code, refusal(send(2))] == [202, 202, (409, "IdempotencyKeyReused")]


def test_an_identity_whose_default_changes_needs_a_key(api):
    job = register(make_job(task("a"), identity={"id": forms.UUIDField(initial=uuid4)}))
    assert refusal(api.launch(job)) == (400, "BadRequest")
    assert api.launch(job, key="k").json() == api.launch(job, key="k").json()


def test_a_key_is_not_stored_without_its_instance(api, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(actions, "record", lambda *arguments: 1 / 0)
        assert refusal(api.launch("count", next=True, key="k")) == (500, "ServerError")
    assert (KeyedRequest.objects.count(), JobInstance.objects.count()) == (0, 0)
    assert api.launch("count", next=True, key="k").status_code == 202


@pytest.mark.postgres_only
@pytest.mark.parametrize("keys", ["aaaaaa", "aabbcc"])
def test_concurrent_retries_start_one_run_for_each_key(api, workers, keys):
    together = Barrier(len(keys))

    def send(key):
        together.wait()
        reply = api.unchecked("POST", "/api/jobs/count/launch/", {"Idempotency-Key": key}, json={"next": True})
        return key, reply.status_code, reply.json()["instance"]

    with ThreadPoolExecutor(len(keys)) as threads:
        replies = set(threads.map(send, keys))
    assert replies == {(each.key, 202, each.instance_id) for each in KeyedRequest.objects.all()}
    assert len(replies) == len(workers.waiting) == JobInstance.objects.count() == len(set(keys))


def test_a_number_keeps_every_digit(api, workers):
    seen = []
    options = {"amount": forms.DecimalField(), "urgent": forms.BooleanField(initial=True)}
    job = register(make_job(TaskStep("a", lambda run: seen.append(run.params)), options=options))
    body = '{"parameters": {"amount": 12345678901234567890.01, "urgent": false}}'
    assert api.unchecked("POST", f"/api/jobs/{job.name}/launch/", JSON, data=body).status_code == 202
    workers.finish()
    assert (seen[0]["amount"], seen[0]["urgent"]) == (Decimal("12345678901234567890.01"), False)


def test_paths_are_confined_and_the_refusal_is_audited(api, tmp_path):
    outside = str(tmp_path.parent / "outside.csv")
    assert refusal(api.launch("import_receipts", {"manifest_id": "M", "source": outside})) == (403, "PathNotAllowed")
    assert refusal(api.launch("export", {"target": "../outside.csv"}, plan=True)) == (403, "PathNotAllowed")
    assert Action.objects.filter(channel="api", refused=True).count() == 2


def test_bad_parameters_are_named(api, bad_third):
    reply = api.launch("import_receipts", {"max_rejects": "many"})
    assert refusal(reply)[0] == 400 and set(reply.json()["errors"]) == {"manifest_id", "source", "max_rejects"}
    good = {"manifest_id": "M", "source": bad_third.name}
    replies = [
        api.launch("import_receipts", good | {"colour": "red"}),
        api.launch("import_receipts", good | {"source": "nothing.csv"}),
        api.launch("import_receipts", good, files={"source": bad_third}),
        api.launch("import_receipts", good, files={"manifest_id": bad_third}),
        api.launch("import_receipts", good, amend=True),
        api.launch("import_receipts", good, missing="keep"),
        api.launch("import_receipts", good, corrects="A", mends="B"),
        api.launch("import_receipts", good, next=True, key="k"),
        api.launch("import_receipts", good, key="k" * 201),
    ]
    assert {refusal(each)[0] for each in replies} == {400} and not JobInstance.objects.exists()


def test_a_body_that_is_not_as_described_launches_nothing(api, settings):
    def send(headers=JSON, **body):
        return refusal(api.unchecked("POST", "/api/jobs/count/launch/", headers, **body))

    malformed = [
        "{",
        "[]",
        b'{"note": "\xff"}',
        "[" * 200_000,
        '{"parameters": {"seconds_each": NaN}}',
        '{"parameters": {"name": "a", "name": "b"}}',
        '{"parameters": {"name": ["a"]}}',
        '{"parameters": {"name": "\\ud800"}}',
        '{"parameters": []}',
        '{"plan": "no"}',
        '{"missing": "unasked"}',
        '{"name": "a"}',
    ]
    assert {send(data=each) for each in malformed} == {(400, "BadRequest")}
    assert send(data=f'{{"parameters": {{"count": {"9" * 500_000}}}}}')[0] == 400
    assert send({}, data={"name": "a"}) == (400, "BadRequest")
    assert send({"Content-Type": "multipart/form-data"}, data="x") == (400, "BadRequest")
    assert send(data=" " * 2**20 + "{}") == (413, "TooLarge")
    settings.BATCHADMIN_MAX_UPLOAD_MB = 0.001
    assert send({}, files={"source": b"x" * 2000}) == (413, "TooLarge")
    assert not JobInstance.objects.exists()


def send_and_hang_up(api, address, headers, body):
    server = urlsplit(api.url)
    head = f"POST {address} HTTP/1.1\r\nHost: {server.netloc}\r\nAuthorization: Bearer {api.token}\r\n{headers}\r\n\r\n"
    with socket.create_connection((server.hostname, server.port)) as connection:
        connection.sendall((head + body).encode())
        connection.shutdown(socket.SHUT_WR)
        with connection.makefile("rb") as reply:
            return int(reply.read().split()[1])


def test_a_body_that_does_not_arrive_whole_launches_nothing(api):
    address = "/api/jobs/count/launch/"
    part = '--b\r\nContent-Disposition: form-data; name="note"\r\n\r\nhello\r\n--b\r\n'
    multipart = "Content-Type: multipart/form-data; boundary=b\r\nContent-Length: 500"
    assert send_and_hang_up(api, address, multipart, part) == 400
    assert send_and_hang_up(api, address, "Content-Type: application/json\r\nContent-Length: 500", "") == 400
    assert send_and_hang_up(api, address, "Content-Type: application/json\r\nTransfer-Encoding: chunked", "") == 411
    assert not JobInstance.objects.exists()


def test_the_body_of_a_planned_correction_that_only_adds_doubles_no_row(api, workers, csv_file):
    writer = ModelWriter(StockMovement, provenance="manifest_id")
    job = register(file_job(ChunkStep("load", reader=CsvReader(StockMovement), writer=writer)))
    launch(job, manifest_id="M", source=csv_file("A,1.00", header="sku,price"))
    resent = csv_file("A,1.00", "B,2.00", header="sku,price", name="resent.csv")
    plan = api.launch(job, {"manifest_id": "N", "max_rejects": 1}, files={"source": resent}, corrects="M", plan=True)
    assert api.post(f"/api/jobs/{job.name}/launch/", **plan.json()["body"]).status_code == 202
    workers.finish()
    assert sorted(StockMovement.objects.values_list("sku", flat=True)) == ["A", "B"]


def test_the_body_of_a_plan_is_refused_once_the_file_has_changed(api, csv_file):
    plan = api.launch("import_receipts", {"manifest_id": "M", "source": csv_file(receipt(1)).name}, plan=True).json()
    csv_file(receipt(2))
    assert refusal(api.post(LAUNCH_RECEIPTS, **plan["body"])) == (409, "ManifestMismatch")


def test_the_body_of_a_plan_names_the_run_that_was_next(api):
    body = api.launch("count", next=True, plan=True).json()["body"]
    assert [api.post("/api/jobs/count/launch/", **body).status_code for _ in range(2)] == [202, 409]


@pytest.mark.parametrize("pinned_by", ["the job", "a child"])
def test_another_file_is_told_from_a_repeat_while_the_first_is_starting(api, csv_file, pinned_by):
    def send(number):
        return api.launch(job, {"manifest_id": "M"}, files={"source": csv_file(number, header="number")})

    job = register(file_job(load_step(Entry)))
    if pinned_by == "a child":
        identity = {"manifest_id": forms.CharField()}
        step = JobStep("load", job, parameters=forward("manifest_id", "source"))
        job = register(make_job(step, identity=identity, options={"source": SourceField()}))
    address = send("1").json()["address"]
    assert refusal(send("1")) == (409, "JobExecutionAlreadyRunning")
    assert refusal(send("2")) == (409, "ManifestMismatch")
    assert api.get(address).json()["state"] == "STARTING"


def test_a_decimal_may_have_an_exponent(api, workers):
    seen = []
    step = TaskStep("a", lambda run: seen.append(run.params["rate"]))
    job = register(make_job(step, options={"rate": forms.DecimalField()}))
    assert api.launch(job, {"rate": 1e-05}).status_code == 202
    workers.finish()
    assert seen == [Decimal("0.00001")]


@pytest.mark.parametrize("file_name", [None, "blob"])
def test_a_part_with_parameters_must_be_utf8_and_may_have_a_file_name(api, workers, file_name):
    def send(encoding):
        part = (file_name, '{"payee": "Müller"}'.encode(encoding), "application/json")
        return api.unchecked("POST", f"/api/jobs/{job.name}/launch/", files={"parameters": part})

    seen = []
    step = TaskStep("a", lambda run: seen.append(run.params["payee"]))
    job = register(make_job(step, options={"payee": forms.CharField()}))
    assert refusal(send("latin-1")) == (400, "BadRequest")
    assert send("utf-8").status_code == 202
    workers.finish()
    assert seen == ["Müller"]


@pytest.mark.parametrize(("charset", "expected"), [("hex", 400), ("UTF-8", 202), ("ISO-8859-1", 202)])
def test_the_charset_of_a_multipart_body(api, charset, expected):
    headers = {"Content-Type": f"multipart/form-data; boundary=b; charset={charset}"}
    body = '--b\r\nContent-Disposition: form-data; name="note"\r\n\r\nhello\r\n--b--\r\n'
    assert api.unchecked("POST", "/api/jobs/count/launch/", headers, data=body).status_code == expected


@pytest.mark.parametrize(("body", "expected"), [(b'{"plan": true}', (411, 0)), (b"", (202, 1))])
def test_under_asgi_a_body_without_a_length_is_not_taken_for_empty(operator, workers, body, expected):
    headers = [(b"authorization", f"Bearer {token_of(operator)}".encode()), (b"content-type", b"application/json")]
    scope = {"type": "http", "method": "POST", "path": "/api/jobs/count/launch/", "headers": headers}
    reply = launching.launch(ASGIRequest(scope, io.BytesIO(body)), name="count")
    assert (reply.status_code, JobInstance.objects.count()) == expected
