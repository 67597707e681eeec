import re
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import pytest
from django.db import OperationalError, connection
from django.test import RequestFactory
from django.utils import timezone
from openapi_spec_validator import OpenAPIV31SpecValidator

from batchadmin import JobStep, launch, register
from batchadmin.console import download_responses
from batchadmin.console.api import launching
from batchadmin.console.api.urls import urlpatterns
from batchadmin.models import Action, ApiToken, JobInstance
from batchadmin.repository import api_tokens, permitted
from jobs.batch.imports import import_receipts
from tests.api.client import refusal, token_of
from tests.sandbox.batch import count
from tests.support import make_job, task

pytestmark = pytest.mark.django_db(transaction=True)


def routes():
    """The method and the template of every address."""
    for each in urlpatterns:
        if each.name:
            yield each.callback.api_methods[0], "/api/" + re.sub(r"<\w+:(\w+)>", r"{\1}", str(each.pattern))


def addresses(job, instance):
    values = {"name": job, "instance_id": instance, "key": "input", "listing": "rejected"}
    return [(method, template.format(**values)) for method, template in routes()]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_the_description_is_valid_and_has_every_address(api):
    description = api.get("/api/openapi.json").json()
    OpenAPIV31SpecValidator(description).validate()
    described = {(method.upper(), path) for path, methods in description["paths"].items() for method in methods}
    jobs = api.get("/api/jobs/").json()["jobs"]
    launches = {("POST", job["launch"]) for job in jobs}
    assert described == set(routes()) - {("POST", "/api/jobs/{name}/launch/")} | launches
    assert api.get(f"/api/jobs/{jobs[0]['name']}/").json() == jobs[0]


def test_a_token_is_shown_once_listed_and_revoked(manage, client, operator):
    created = manage("batch", "token", "create", operator.username, "--name", "erp", "--expires-in", "90d", "--json")[1]
    token = created["token"]
    assert client.get("/api/jobs/", headers=bearer(token)).status_code == 200
    (listed,) = manage("batch", "token", "list", "--json")[1]["tokens"]
    assert (listed["name"], listed["state"]) == ("erp", "active") and listed["last_used_at"] and listed["expires_at"]
    assert [manage("batch", "token", "revoke", created["id"])[0] for _ in range(2)] == [0, 0]
    assert refusal(client.get("/api/jobs/", headers=bearer(token))) == (401, "NotAuthenticated")
    listing = manage("batch", "token", "list")[1]
    assert "revoked" in listing and Action.objects.filter(name="token").count() == 2
    assert token not in f"{listing} {list(ApiToken.objects.values())} {list(Action.objects.values())}"
    mistakes = [("create", "nobody"), ("create", operator.username, "--name", "x" * 101), ("revoke", 10**12)]
    assert [manage("batch", "token", *each)[0] for each in mistakes] == [2, 2, 2]


@pytest.mark.parametrize("change", ["expired", "inactive", "replaced"])
def test_a_token_ends(client, operator, change):
    token = token_of(operator)
    if change == "expired":
        ApiToken.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    elif change == "inactive":
        operator.is_active = False
    else:
        operator.delete()  # and it is saved again under a new id
    operator.save()
    assert refusal(client.get("/api/jobs/", headers=bearer(token))) == (401, "NotAuthenticated")


@pytest.mark.sqlite_only
def test_a_poll_is_answered_while_a_job_holds_the_write_lock(operator, monkeypatch):
    monkeypatch.setattr("batchadmin.db.sqlite._BRIEF_WAIT_MILLISECONDS", 1)
    token = token_of(operator)
    with closing(sqlite3.connect(connection.settings_dict["NAME"])) as job:
        job.execute("BEGIN IMMEDIATE")
        assert api_tokens.authenticate(token) == operator
    assert ApiToken.objects.get().last_used_at is None


def test_who_is_refused_at_every_address(client, user_with, operator, settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"]
    nobody = bearer(token_of(user_with()))
    viewer = bearer(token_of(user_with("view_jobinstance")))
    for method, address in addresses("count", launch("count").instance):
        for headers in ({}, bearer("wrong")):
            reply = client.generic(method, address, headers=headers)
            assert (refusal(reply)[0], reply["WWW-Authenticate"]) == (401, "Bearer")
        assert refusal(client.generic(method, address, headers=nobody)) == (403, "NotPermitted")
        wrong_method = client.put(address, headers=viewer)
        assert refusal(wrong_method)[0] == 405 and method in wrong_method["Allow"]
        if method == "POST":
            assert refusal(client.post(address, headers=viewer)) == (403, "NotPermitted")
            client.force_login(operator)
            assert refusal(client.post(address))[0] == 401
            client.logout()
    for address in ("/api/", "/api/nothing/", "/api/instances/1/fly/", f"/api/instances/{10**30}/", "/api/jobs/x/"):
        assert refusal(client.get(address, headers=viewer))[0] == 404
    assert not Action.objects.filter(channel="api").exists()


def test_another_teams_job_does_not_exist(client, operator):
    job = register(make_job(task("pay"), team="payroll"))
    outsider = bearer(token_of(operator))
    for method, address in addresses(job.name, launch(job).instance):
        reply = client.generic(method, address, headers=outsider)
        if address in ("/api/openapi.json", "/api/jobs/", "/api/instances/"):
            assert reply.status_code == 200 and job.name not in reply.text
        else:
            assert refusal(reply)[0] == 404


def test_another_teams_run_of_a_shared_job_is_not_named(api):
    parent = launch(make_job(JobStep("child", count, parameters=lambda run: {"count": 1}), team="payroll"))
    reply = api.launch(count)
    assert (refusal(reply), reply.json()["instance"]) == ((403, "NotPermitted"), None)
    assert api.get(f"/api/instances/{parent.steps[0].child}/").status_code == 404


def test_a_team_has_only_its_own_folders_and_uploads(api, api_as, user_with, bad_third):
    job = register(replace(import_receipts, name="import_wages", team="payroll"))
    member = api_as(user_with(is_superuser=True))
    theirs = member.launch(job, {"manifest_id": "M"}, files={"source": bad_third}, plan=True).json()["body"][
        "parameters"
    ]
    assert refusal(api.launch(import_receipts, theirs)) == (403, "PathNotAllowed")
    assert refusal(member.launch(job, theirs | {"source": str(bad_third)})) == (403, "PathNotAllowed")
    assert member.launch(job, theirs).status_code == 202


def test_only_an_operator_gets_a_file_that_may_hold_encrypted_values(
    client, user_with, operator, monkeypatch, tmp_path
):
    monkeypatch.setattr(download_responses, "may_have_hidden_values", lambda instance_id: True)
    instance = launch("export", target=tmp_path / "out.csv").instance
    viewer = bearer(token_of(user_with("view_jobinstance")))
    (file,) = client.get(f"/api/instances/{instance}/", headers=viewer).json()["files"]
    assert refusal(client.get(file["address"], headers=viewer)) == (403, "NotPermitted")
    assert b"number" in client.get(file["address"], headers=bearer(token_of(operator))).getvalue()


def test_no_body_is_read_for_a_stranger():
    request = RequestFactory().post("/", {"note": "unread"}, headers=bearer("wrong"))
    assert launching.launch(request, name="count").status_code == 401 and b"unread" in request.read()


def test_it_launches_under_atomic_requests_and_csrf_checks(client, operator, workers, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    client.handler.enforce_csrf_checks = True
    reply = client.post("/api/jobs/count/launch/", {"parameters": '{"count": 1}'}, headers=bearer(token_of(operator)))
    assert (reply.status_code, len(workers.waiting)) == (202, 1)


def test_an_outage_is_a_503(client, operator, monkeypatch, settings):
    def down():
        raise OperationalError("secret")

    headers = bearer(token_of(operator))
    settings.BATCHADMIN_BROKER_URL = "memory://"  # it is refused before any connection
    reply = client.post("/api/jobs/count/launch/", {}, "application/json", headers=headers)
    assert refusal(reply) == (503, "BrokerUnavailable") and not JobInstance.objects.exists()
    monkeypatch.setattr(permitted, "jobs", down)
    reply = client.get("/api/jobs/", headers=headers)
    assert refusal(reply) == (503, "DatabaseUnavailable") and "secret" not in reply.text
