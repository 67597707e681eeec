"""The standalone site has readable error pages, and a host project keeps its own."""

import re
import subprocess
import sys
from types import ModuleType

import pytest
from django.test import Client
from django.urls import include, path
from django.views.csrf import csrf_failure

from batchadmin import queries
from tests.conftest import ROOT

pytestmark = pytest.mark.django_db(transaction=True)


def shown(response):
    """Its status and heading. Every such page has the console's styles."""
    assert "console.css" in response.text
    return response.status_code, re.search("<h1>(.*)</h1>", response.text)[1]


def way_back(response):
    return re.search('href="([^"]*)">Open the page again', response.text)[1]


def test_an_unknown_address_has_a_page(console):
    for address in ("/nowhere/", "/instances/999999/", "/jobs/nothing/", "/spring/none/", "/admin/nowhere/"):
        response = console.get(address)
        assert shown(response) == (404, "There is no such page") and "manage.py" not in response.text
    assert shown(Client().get("/nowhere/")) == (404, "There is no such page")


def test_a_refused_request_has_a_page(console):
    assert shown(console.get("/admin/auth/user/")) == (403, "Not permitted")
    assert shown(console.get("/", headers={"Host": "not a name"})) == (400, "The request cannot be read")


def test_a_stale_login_tab_leads_to_the_page_that_was_wanted(operator, instance_url):
    browser = Client(enforce_csrf_checks=True)
    login = "/accounts/login/?next=/audit/"
    token = re.search('name="csrfmiddlewaretoken" value="(.*?)"', browser.get(login).text)[1]
    form = {"username": operator.username, "password": "a password", "csrfmiddlewaretoken": token}
    assert browser.post(login, form).status_code == 302
    stale = browser.post(login, form)
    assert shown(stale) == (403, "That page was out of date") and way_back(stale) == "/audit/"
    assert way_back(browser.post("/accounts/login/?next=//elsewhere.invalid/", form)) == "/"

    action = browser.post(f"{instance_url}stop/", form, headers={"Referer": instance_url})
    assert shown(action) == (403, "That page was out of date") and way_back(action) == instance_url


def test_a_server_error_has_a_page_that_keeps_its_details_for_the_log(console, instance_url, monkeypatch, caplog):
    def fail(*arguments, **options):
        raise RuntimeError("a private detail")

    monkeypatch.setattr(queries, "instance_detail", fail)
    console.raise_request_exception = False
    response = console.get(f"{instance_url}?a=1")
    assert shown(response) == (500, "Something went wrong") and way_back(response) == f"{instance_url}?a=1"
    assert "a private detail" in caplog.text and "a private detail" not in response.text


@pytest.mark.parametrize("url", ["sqlite:///{folder}/gone/db.sqlite3", "postgresql:///batch?host={folder}"])
def test_a_database_that_is_down_has_a_page(child_environment, monkeypatch, tmp_path, url):
    monkeypatch.setenv("DATABASE_URL", url.format(folder=tmp_path))
    visits = """
from django.test import Client
client = Client(SERVER_NAME="localhost", raise_request_exception=False)
client.cookies["sessionid"] = "a" * 32
login = {"username": "a", "password": "b"}
for answer in client.get("/"), client.get("/admin/"), client.post("/accounts/login/", login):
    print(answer.status_code, "The database is not answering" in answer.text)
"""
    command = [sys.executable, ROOT / "manage.py", "shell", "-v0", "-c", visits]
    assert subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).splitlines() == ["503 True"] * 3


def test_a_host_project_keeps_its_own_pages_and_needs_no_account_addresses(console, settings, rf):
    settings.ROOT_URLCONF = ModuleType("host_urls")
    settings.ROOT_URLCONF.urlpatterns = [path("batch/", include("batchadmin.console.urls"))]
    home = console.get("/batch/")
    assert home.status_code == 200 and "password" not in home.text.lower()
    for response in (console.get("/nowhere/"), console.get("/batch/instances/999999/"), csrf_failure(rf.post("/"))):
        assert response.status_code in (403, 404) and "console.css" not in response.text
