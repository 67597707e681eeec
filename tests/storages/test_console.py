"""Which storages the console may use, and the console in containers that share no folder."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import pytest
from django.core.checks import run_checks
from django.core.files.uploadedfile import SimpleUploadedFile

from batchadmin import SourceField, TargetField, TaskStep, launch, register
from batchadmin.console import background
from batchadmin.console.paths import confined
from batchadmin.console.views import waiting
from batchadmin.errors import PathNotAllowed
from batchadmin.models import InstanceSummary, LaunchCheck, Output
from batchadmin.operations import launching
from jobs.models import Receipt
from tests.api.client import token_of
from tests.conftest import ROOT
from tests.console.page import Page
from tests.storages.inputs import WITH_A_BAD_ONE, as_a_new_process, receipts
from tests.support import make_job
from tests.teams.support import importer

pytestmark = [pytest.mark.sqlite_only, pytest.mark.django_db(transaction=True)]

FORM = "/jobs/import_receipts/launch/"


@pytest.fixture
def handed_over(monkeypatch):
    executions = []
    monkeypatch.setattr(launching, "start_worker", executions.append)
    return executions


@pytest.fixture
def another_container(settings, tmp_path_factory):
    def move():
        settings.BATCHADMIN_HOME = tmp_path_factory.mktemp("container")
        as_a_new_process()

    move()
    return move


def teams_that_reach(text, field=SourceField):
    found = []
    for team in ("", "payroll"):
        with suppress(PathNotAllowed):
            confined(field(), text, team)
            found.append(team)
    return found


def test_neither_a_link_nor_another_spelling_of_the_server_leads_into_a_teams_folder(sftp, s3, add_storage, settings):
    importer("pay", team="payroll")
    sftp.put("pay/salaries.csv", b""), sftp.put("in/plain.csv", b"")
    (sftp.path / "in/link").symlink_to("../pay")
    add_storage("other", s3.server.storage(s3.name, endpoint_url=f"{s3.server.url}/"))
    settings.BATCHADMIN_READ_FOLDERS = ["storage://sftp/in", "storage://other"]
    settings.BATCHADMIN_TEAMS = {"payroll": {"READ_FOLDERS": ["storage://sftp/pay", "storage://s3/pay"]}}
    names = ["sftp/in/plain.csv", "sftp/in/link/salaries.csv", "other/pay/salaries.csv"]
    assert [teams_that_reach(f"storage://{name}") for name in names] == [[""], [], []]


def problems():
    return sorted(each.id.removeprefix("batchadmin.") for each in run_checks(tags=["batchadmin"]))


def test_only_listed_folders_are_open_to_each_team_for_reading_or_for_writing(s3, add_storage, settings):
    importer("pay", team="payroll")
    add_storage("same_bucket", s3.server.storage(s3.name, location="in"))
    assert teams_that_reach("storage://s3/in/a.csv") == []
    settings.BATCHADMIN_READ_FOLDERS = ["storage://s3/in/"]
    settings.BATCHADMIN_WRITE_FOLDERS = ["storage://s3/out"]
    settings.BATCHADMIN_TEAMS = {"payroll": {"READ_FOLDERS": ["storage://same_bucket/pay"]}}
    assert problems() == [] and confined(SourceField(), "x/a.csv", "") == "storage://s3/in/x/a.csv"
    assert teams_that_reach("storage://s3/in/a.csv") == teams_that_reach("storage://s3/out/a", TargetField) == [""]
    assert teams_that_reach("storage://same_bucket/pay/a.csv") == ["payroll"]
    for name in ("in/pay/a.csv", "inside/a.csv", "out/a.csv", "in/../out/a.csv", "in/.batchadmin-1", "in"):
        assert teams_that_reach(f"storage://s3/{name}") == []
    for text in ("storage://same_bucket/a.csv", "storage://default/a", "storage://batchadmin/a", "../a", "/in/a"):
        assert teams_that_reach(text) == []
    assert teams_that_reach("storage://s3/in/a.csv", TargetField) == []


def test_a_link_does_not_lead_out_of_a_local_storage(disk, settings, tmp_path):
    settings.BATCHADMIN_READ_FOLDERS = ["storage://disk"]
    (disk.path / "link.csv").symlink_to(tmp_path / "secret.csv")
    assert teams_that_reach("storage://disk/a.csv") == [""] and teams_that_reach("storage://disk/link.csv") == []


@pytest.mark.parametrize(
    ("general", "of_payroll", "expected"),
    [
        ("storage://nowhere/in", "storage://s3/pay", ["E040"]),
        ("s3://bank/in", "storage://batchadmin", ["E040", "E040"]),
        ("storage://s3/in", "storage://same_bucket/in/", ["E025"]),
        ("storage://s3/pay/in", "storage://same_bucket/pay", ["E025"]),
        ("storage://s3/kept", "storage://s3/pay", ["E041"]),
    ],
)
def test_mistakes_in_the_folders_are_named(s3, add_storage, settings, general, of_payroll, expected):
    importer("pay", team="payroll")
    add_storage("same_bucket", s3.server.storage(s3.name))
    add_storage("batchadmin", s3.server.storage(s3.name, location="kept/inputs"))
    settings.BATCHADMIN_READ_FOLDERS = [general]
    settings.BATCHADMIN_TEAMS = {"payroll": {"READ_FOLDERS": [of_payroll]}}
    with s3.failing():
        assert problems() == expected


def test_the_form_names_an_outage_and_a_url_and_then_launches(console, s3, settings, handed_over):
    settings.BATCHADMIN_READ_FOLDERS = ["storage://s3/in"]
    s3.put("in/a.csv", receipts(1))
    form = Page.at(console, FORM)
    assert "A file in storage://s3/in." in form.text
    assert "storage://ALIAS/NAME" in form.press("Preview", manifest_id="M", source="s3://bank/a.csv").text
    with s3.failing(403):
        assert "The storage s3 is unavailable" in form.press("Preview", manifest_id="M", source="a.csv").text
    before = s3.downloads("in/a.csv")
    form.press("Preview", manifest_id="M", source="a.csv").confirm()
    assert len(handed_over) == 1 and s3.downloads("in/a.csv") == before + 1


@pytest.mark.slow
def test_an_upload_is_downloaded_once_in_the_web_process_and_once_in_a_worker_elsewhere(
    console, kept_in_s3, handed_over, monkeypatch, tmp_path, another_container
):
    upload = {"source:upload": SimpleUploadedFile("a.csv", receipts(1, 2))}
    Page.at(console, FORM).press("Preview", manifest_id="M", **upload).confirm()
    name = kept_in_s3.names()[0]
    assert kept_in_s3.downloads(name) == 1
    monkeypatch.setenv("BATCHADMIN_HOME", str(tmp_path / "worker"))
    subprocess.run([sys.executable, ROOT / "manage.py", "batchworker", str(handed_over[0])], check=True, timeout=120)
    assert (Receipt.objects.count(), kept_in_s3.downloads(name)) == (2, 2)
    another_container()
    address = f"/instances/{InstanceSummary.objects.get().pk}/files/input/"
    assert console.get(address).getvalue() == receipts(1, 2) and kept_in_s3.downloads(name) == 3


def test_a_long_check_and_its_list_need_no_folder_in_common(console, kept_in_s3, another_container, monkeypatch):
    monkeypatch.setattr(background, "SECONDS_IN_A_REQUEST", -1)
    monkeypatch.setattr(background, "start_detached", lambda *arguments, **options: None)
    upload = {"source:upload": SimpleUploadedFile("a.csv", WITH_A_BAD_ONE)}
    page = Page.at(console, FORM).press("Preview", manifest_id="M", **upload)
    another_container()
    waiting.carry_out(LaunchCheck.objects.get().pk)
    another_container()
    preview = page.press("Look again")
    with kept_in_s3.failing():
        assert "The storage batchadmin is unavailable" in preview.send("Download the bad records").text
    assert preview.send("Download the bad records").getvalue().startswith(b"PK")


def test_the_api_answers_503_for_an_upload_in_an_outage(client, operator, kept_in_s3):
    data = {"parameters": json.dumps({"manifest_id": "M"}), "source": SimpleUploadedFile("a.csv", receipts(1))}
    with kept_in_s3.failing():
        reply = client.post(f"/api{FORM}", data, headers={"Authorization": f"Bearer {token_of(operator)}"})
    assert (reply.status_code, reply.json()["error"]["type"]) == (503, "StorageUnavailable")


def test_an_attachment_needs_no_folder_in_common(console, kept_in_s3, another_container):
    job = register(make_job(TaskStep("report", lambda run: run.attach(b"All is well.", "a.txt"))))
    address = f"/instances/{launch(job).instance}/files/{Output.objects.get().pk}/"
    another_container()
    with kept_in_s3.failing():
        assert "The storage batchadmin is unavailable" in console.get(address, follow=True).text
    assert console.get(address).getvalue() == b"All is well."


def test_the_site_takes_its_storages_from_the_environment(tmp_path):
    given = {"bank": {"BACKEND": "django.core.files.storage.InMemoryStorage"}}
    environment = {
        **os.environ,
        "BATCHADMIN_HOME": str(tmp_path),
        "BATCHADMIN_STORAGES": json.dumps(given),
        "BATCHADMIN_READ_FOLDERS": "storage://bank/in:/srv/in:storage://bank/late",
    }
    script = "from batchadmin.site.settings import *; print(*STORAGES, *BATCHADMIN_READ_FOLDERS)"
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=ROOT, text=True)
    assert output.split() == ["default", "staticfiles", "bank", "storage://bank/in", "/srv/in", "storage://bank/late"]
