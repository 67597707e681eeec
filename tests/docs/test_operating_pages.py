"""The opening examples of the pages for operators."""

import os
import shlex
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from django.contrib.auth.models import Group
from django.core.management import call_command
from django.db import connection

from batchadmin import TaskStep, launch, wait_for_alerts
from batchadmin.models import InstanceSummary
from jobs.models import Receipt
from tests.conftest import ROOT
from tests.docs.test_examples import blocks, run_examples
from tests.support import Faulty, make_job, receipt, status

pytestmark = pytest.mark.django_db(transaction=True)


def commands_of(block, instance=1):
    return [shlex.split(line.replace(" 1", f" {instance}"))[1:] for line in block.splitlines()]


def fails_once():
    return launch(make_job(TaskStep("fail", Faulty()))).instance


def test_the_page_on_commands(manage, csv_file, monkeypatch):
    monkeypatch.chdir(csv_file(receipt(1), name="receipts.csv").parent)
    block = blocks("docs/commands.md", "console")[0]
    assert manage(*commands_of(block)[0])[0] == 0
    assert Receipt.objects.get().manifest_id == "M-47"
    _, listing, showing = commands_of(block, InstanceSummary.objects.get().pk)
    assert "M-47" in manage(*listing)[1]
    assert "COMPLETED" in manage(*showing)[1]


def test_the_runbook(manage):
    instance = fails_once()
    listing, showing, restarting = commands_of(blocks("docs/runbook.md", "shell")[0], instance)
    assert "FAILED" in manage(*listing)[1]
    assert "FAILED" in manage(*showing)[1]
    assert manage(*restarting)[0] == 0
    assert status(instance) == "COMPLETED"


def test_the_page_on_teams():
    job = run_examples("docs/teams.md")["close_month"]
    call_command("migrate", verbosity=0)
    assert Group.objects.filter(name__startswith="batchadmin payroll ").count() == 3
    assert InstanceSummary.objects.get(pk=launch(job).instance).team == "payroll"


@pytest.mark.parametrize("page", ["docs/alerts.md", "docs/settings.md"])
def test_the_settings_send_an_alert_by_mail(page, settings, mailoutbox):
    names = run_examples(page)
    settings.BATCHADMIN_ALERT_TO = names["BATCHADMIN_ALERT_TO"]
    settings.BATCHADMIN_URL = names["BATCHADMIN_URL"]
    fails_once()
    wait_for_alerts()
    (mail,) = mailoutbox
    assert mail.to == names["BATCHADMIN_ALERT_TO"]
    assert "https://batch.example.com/" in mail.body


def test_the_variables_give_the_site_the_same_settings(tmp_path):
    variables = dict(line.split("=", 1) for line in blocks("docs/settings.md", "sh")[0].splitlines())
    show = "from batchadmin.site import settings as s; print(s.BATCHADMIN_URL, *s.BATCHADMIN_ALERT_TO)"
    environment = os.environ | variables | {"BATCHADMIN_HOME": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", show], cwd=ROOT, env=environment, text=True)
    names = run_examples("docs/settings.md")
    assert printed.split() == [names["BATCHADMIN_URL"], *names["BATCHADMIN_ALERT_TO"]]


def test_the_page_on_monitoring(client, settings):
    settings.BATCHADMIN_METRICS_TOKEN = "0123456789abcdefghij"
    block = blocks("docs/monitoring.md", "console")[0]
    lines = block.replace("$BATCHADMIN_METRICS_TOKEN", settings.BATCHADMIN_METRICS_TOKEN).splitlines()
    (_, health), (_, _, header, metrics) = map(shlex.split, lines)
    name, value = header.split(": ")
    assert client.get(urlsplit(health).path).status_code == 200
    assert b"batchadmin_schedulers_alive" in client.get(urlsplit(metrics).path, headers={name: value}).content


def test_the_query_on_the_page_on_storage():
    job_name = InstanceSummary.objects.get(pk=fails_once()).job_name
    with connection.cursor() as cursor:
        cursor.execute(blocks("docs/storage.md", "sql")[0])
        assert cursor.fetchall() == [(job_name, 1)]


@pytest.mark.postgres_only
def test_the_page_on_databases(caplog):
    caplog.set_level("INFO", logger="batchadmin")
    assert launch(run_examples("docs/databases.md")["nightly_totals"]).status == "COMPLETED"
    assert "The limit is now 30min" in caplog.text
    with connection.cursor() as cursor:
        cursor.execute("SHOW statement_timeout")
        assert cursor.fetchone() != ("30min",)
