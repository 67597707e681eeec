import json
import os
import ssl
import subprocess
from base64 import b64decode
from datetime import timedelta

import pytest
from django import forms
from django.core import checks, serializers
from django.views.debug import get_default_exception_reporter_filter

from batchadmin import JobStep, register
from batchadmin.engine.delivery import posting
from batchadmin.engine.delivery.webhooks import signature_headers
from batchadmin.models import Alert, Delivery
from tests.alerts.conftest import PATH, SECRET, failing_job, is_genuine, launch_and_send, states
from tests.docs.test_examples import blocks, run_examples
from tests.support import deployed, make_job, task

pytestmark = pytest.mark.django_db(transaction=True)

LABELLED = {"identity": {"label": forms.CharField()}}


def problems():
    return [each for each in checks.run_checks(tags=["batchadmin"]) if each.id.startswith("batchadmin.")]


def test_the_body_is_as_documented_and_the_documented_check_refuses_a_changed_one(hook, settings, bad_third):
    settings.BATCHADMIN_URL, settings.BATCHADMIN_ENVIRONMENT = "https://batch.example.com", "Production"
    instance = launch_and_send("import_receipts", manifest_id="M-47", source=bad_third, max_rejects=1).instance
    (request,) = hook.requests
    assert request.is_genuine and not is_genuine(SECRET, request.headers, request.body + b" ")
    documented = json.loads(blocks("docs/alerts.md", "json")[1].replace("s/47/", f"s/{instance}/"))
    assert request.json["data"]["message"].startswith("It read 4 records and rejected 1, in ")
    documented["data"] |= {"instance_id": instance, "message": request.json["data"]["message"]}
    assert request.json == documented | {"timestamp": Alert.objects.get().at.isoformat()}


def test_the_signature_is_that_of_the_standard_webhooks_library():
    headers = signature_headers(b64decode(SECRET.removeprefix("whsec_")), "msg_1", 1800000000, b'{"a": 1}')
    assert headers["webhook-signature"] == "v1,+qggvmBawtp/q72jHngcy49hBmYS5fDfQKLn4roGVzw="


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (500, "The server answered 500."),
        (302, "The server answered 302, and redirects are not followed."),
        ("echo", "The request failed with BadStatusLine."),
    ],
)
def test_a_failure_is_told_without_secrets_and_tried_again_with_the_same_id(hook, manage, retry, caplog, answer, error):
    hook.answer = answer
    job = failing_job()
    launch_and_send(job)
    code, output = manage("batch", "monitor")
    assert (code, output) == (1, f"Not yet sent: {job.name} failed in step load (to webhook 1). {error}\n")
    everything = caplog.text + serializers.serialize("json", [*Alert.objects.all(), *Delivery.objects.all()])
    assert error in caplog.text and not any(each in everything for each in (PATH, SECRET, "127.0.0.1"))

    hook.answer = 204
    assert (retry()[0], retry()[0]) == (0, 0)
    first, second = hook.requests
    assert second.is_genuine and (first.headers["webhook-id"], first.body) == (
        second.headers["webhook-id"],
        second.body,
    )


@pytest.mark.parametrize("answer", ["hang", "drip"])
def test_a_try_has_a_total_time_limit(hook, monkeypatch, retry, answer):
    hook.answer = answer
    with monkeypatch.context() as patched:
        patched.setattr(posting, "_SECONDS_FOR_A_POST", 0.3)
        launch_and_send(failing_job())
        assert Delivery.objects.values_list("state", "tries").get() == ("waiting", 1)
        assert answer == "hang" or hook.was_cut_off.wait(60)
    hook.answer = 200
    assert retry()[0] == 0


def test_https_needs_a_trusted_certificate(new_hook, settings, tmp_path, monkeypatch, retry):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-subj", "/CN=hook", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    hook = new_hook(tls)
    settings.BATCHADMIN_WEBHOOKS = [hook.as_json]
    launch_and_send(failing_job())
    assert (Delivery.objects.get().error, hook.requests) == ("The server's certificate was not accepted.", [])
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert (retry()[0], len(hook.subjects())) == (0, 1)


def test_a_reply_is_not_read_to_its_end(hook):
    hook.answer = "endless"
    launch_and_send(failing_job())
    assert Delivery.objects.get().state == "sent" and hook.was_cut_off.wait(60)


def test_what_waited_for_a_replaced_address_is_undelivered_until_it_is_resent(new_hook, settings, retry):
    wrong, steady, right = new_hook(), new_hook(), new_hook()
    wrong.answer = 404
    settings.BATCHADMIN_WEBHOOKS = [wrong.as_json, steady.as_json]
    launch_and_send(failing_job())
    settings.BATCHADMIN_WEBHOOKS = [steady.as_json, right.as_json]
    assert "no longer a channel" in retry()[1] and right.requests == []
    assert retry("--resend")[0] == 0
    assert [len(each.requests) for each in (wrong, steady, right)] == [1, 1, 1]


def test_replacing_two_addresses_repeats_nothing(new_hook, settings, retry):
    pager, slack = new_hook(), new_hook()
    pager.answer = 500
    settings.BATCHADMIN_WEBHOOKS = [pager.as_json, slack.as_slack]
    launch_and_send(failing_job())
    settings.BATCHADMIN_WEBHOOKS = [{**each, "URL": each["URL"] + "2"} for each in settings.BATCHADMIN_WEBHOOKS]
    retry()
    assert (len(slack.requests), states()) == (1, {"webhook 1": "undelivered", "Slack webhook 2": "sent"})


def test_resending_with_no_channel_left_loses_nothing(hook, settings, retry):
    hook.answer = 500
    launch_and_send(failing_job())
    settings.BATCHADMIN_WEBHOOKS = []
    retry()
    assert (retry("--resend")[0], states()) == (1, {"webhook 1": "undelivered"})


def test_only_a_top_level_job_that_asks_for_it_announces_its_completion(hook):
    child = make_job(task("a"), announce_completion=True)
    launch_and_send(make_job(JobStep("child", child)))
    assert hook.requests == []
    launch_and_send(child, run_id=7)
    assert hook.subjects() == [f"{child.name} run_id=7 completed"]
    assert hook.requests[0].json["type"] == "batch.completed"


def test_users_text_stays_text_in_slack_and_in_mail(hook, settings, mailoutbox):
    settings.BATCHADMIN_WEBHOOKS, settings.BATCHADMIN_ALERT_TO = [hook.as_slack], ["ops@example.com"]
    job = failing_job("<https://example.com|*Pay*> " + "&" * 2000, **LABELLED)
    instance = launch_and_send(job, label="<!channel>\nBcc: x =?utf-8?q?=0A?= " + "y" * 500).instance
    body = hook.requests[0].json
    subject, error, link = (each["text"] for each in body["blocks"])
    assert (subject["type"], error["type"], body["mrkdwn"]) == ("plain_text", "plain_text", False)
    assert body["text"] == subject["text"] and "&lt;!channel&gt;" in body["text"]
    assert error["text"].startswith("ValueError: &lt;https://example.com|*Pay*&gt; &amp;")
    assert error["text"].endswith("&amp;...") and 2900 < len(error["text"]) <= 3000
    assert link["text"] == f"<http://localhost:8000/instances/{instance}/|Open in the console>"
    (mail,) = mailoutbox
    assert mail.message()["Bcc"] is None and "=?" not in mail.subject
    assert mail.subject.endswith("y... failed in step load")


def test_the_slack_how_to(new_hook, settings, monkeypatch, rf):
    ops, payroll = new_hook(), new_hook()
    monkeypatch.setitem(os.environ, "SLACK_OPS_SECRET", ops.url)
    monkeypatch.setitem(os.environ, "SLACK_PAYROLL_SECRET", payroll.url)
    names = run_examples("docs/how-to/slack.md")
    for name in filter(str.isupper, names):
        setattr(settings, name, names[name])
    launch_and_send("say_hello")
    assert [each.json["text"] for each in ops.requests] == ["[batchadmin] say_hello completed"]
    assert payroll.requests == []
    assert PATH not in repr(get_default_exception_reporter_filter().get_safe_settings())
    request = rf.get("/", SLACK_OPS_SECRET=ops.url)  # runserver copies the environment into each request
    assert PATH not in repr(get_default_exception_reporter_filter().get_safe_request_meta(request))


@pytest.mark.parametrize("reports", [{"DEBUG": True}, {"ADMINS": [("Ops", "ops@example.com")]}, {}])
def test_a_check_warns_where_an_error_report_would_show_an_address(hook, settings, reports):
    def warns():
        return any(each.id == "batchadmin.W031" for each in problems())

    for name, value in reports.items():
        setattr(settings, name, value)
    assert not warns()
    settings.DEFAULT_EXCEPTION_REPORTER_FILTER = "django.views.debug.SafeExceptionReporterFilter"
    assert warns() == bool(reports)
    settings.BATCHADMIN_WEBHOOKS, settings.BATCHADMIN_ALERT_TO = [], ["ops@example.com"]
    assert not warns()


def test_a_teams_alerts_go_only_to_its_own_channels(hook, new_hook, settings, mailoutbox, manage):
    own = new_hook()
    settings.BATCHADMIN_ALERT_TO = ["ops@example.com"]
    settings.BATCHADMIN_TEAMS = json.loads(blocks("docs/alerts.md", "json")[0])
    settings.BATCHADMIN_TEAMS["payroll"]["WEBHOOKS"] = [own.as_json]
    job = register(failing_job(team="payroll", expected_every=timedelta(days=1)))
    launch_and_send(job)
    manage("batch", "monitor")
    assert own.subjects() == [f"{job.name} failed in step load", f"{job.name} is overdue"]
    assert ([each.to for each in mailoutbox], hook.requests) == ([["payroll-ops@example.com"]] * 2, [])


def test_the_general_channels_get_only_a_notice_for_a_team_without_any(hook, settings, mailoutbox):
    settings.BATCHADMIN_ALERT_TO = ["ops@example.com"]
    job = register(failing_job("salary", team="payroll", **LABELLED))
    launch_and_send(job, label="Smith")
    assert hook.subjects() == ["Team payroll has an alert"]
    sent = hook.requests[0].body.decode() + mailoutbox[0].message().as_string()
    assert not any(each in sent for each in ("salary", "Smith", job.name, "failed", "/instances/"))
    assert any(each.id == "batchadmin.W030" and "payroll" in each.msg for each in problems())


@pytest.mark.parametrize(("flag", "mails"), [("--resend", 1), ("--dismiss", 0)])
def test_what_waited_when_its_job_joined_a_team_can_be_resent_there(hook, settings, retry, mailoutbox, flag, mails):
    hook.answer = 500
    launch_and_send(job := failing_job())
    settings.BATCHADMIN_TEAMS = {"payroll": {"ALERT_TO": ["payroll@example.com"]}}
    deployed(job, team="payroll")
    assert (retry()[0], states()) == (1, {"webhook 1": "undelivered"})
    assert (retry(flag)[0], len(hook.requests), len(mailoutbox)) == (0, 1, mails)


@pytest.mark.parametrize(
    "malformed",
    [
        lambda url: url,
        lambda url: {"URL": url},
        lambda url: {"URL": url, "SECRET": "whsec_c2hvcnQ="},
        lambda url: {"URL": url, "SECRET": "whsec_é"},
        lambda url: {"URL": url, "FORMAT": "teams"},
        lambda url: {"URL": url, "format": "slack"},
        lambda url: {"URL": None, "FORMAT": "slack"},
        lambda url: {"URL": url + "\n", "FORMAT": "slack"},
        lambda url: {"URL": url.replace("http://", ""), "FORMAT": "slack"},
        lambda url: {"URL": url.replace("//", "//user:password@"), "FORMAT": "slack"},
    ],
)
def test_a_malformed_webhook_is_named_by_a_check_and_holds_up_nothing(hook, settings, malformed):
    settings.BATCHADMIN_WEBHOOKS = [malformed(hook.url), hook.as_json]
    (problem,) = (each for each in problems() if each.is_serious())
    assert problem.id == "batchadmin.E031" and "webhook 1" in problem.msg and PATH not in str(problem)
    settings.BATCHADMIN_WEBHOOKS[1] = hook.as_slack
    assert launch_and_send(failing_job()).error.type == "ValueError"
    assert len(hook.requests) == 1 and problem.hint in Delivery.objects.get(state="waiting").error


@pytest.mark.parametrize(("name", "check"), [("ALERT_TO", "E030"), ("WEBHOOKS", "E031")])
def test_a_teams_setting_of_the_wrong_type_is_named_and_fails_no_job(settings, name, check):
    settings.BATCHADMIN_TEAMS = {"payroll": {name: 5}}
    job = register(make_job(task("a"), team="payroll", announce_completion=True))
    assert [each.id for each in problems() if each.is_serious()] == [f"batchadmin.{check}"]
    assert launch_and_send(job).status == "COMPLETED"
