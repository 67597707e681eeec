import os

import psutil
import pytest
from django.apps import apps
from django.contrib import admin
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from batchadmin import launch
from batchadmin.engine import operations
from batchadmin.models import Action, JobExecution, JobExecutionParameter, Lease
from jobs.models import Receipt
from tests.support import entries, receipt, status, wait_for

pytestmark = pytest.mark.django_db(transaction=True)

ACTIONS = ["restart", "stop", "abandon"]
HTMX = {"HX-Request": "true"}


@pytest.fixture
def failed(bad_third):
    return launch("import_receipts", manifest_id="M", source=bad_third, chunk_size=2)


@pytest.fixture
def page(failed):
    return f"/instances/{failed.instance}/"


@pytest.fixture
def console(client, operator, child_environment):
    client.force_login(operator)
    return client


def post(client, address, **data):
    return client.post(address, data, follow=True).text


def test_every_address_needs_a_login(client, page):
    for address in ("/instances/", page):
        assert client.get(address).url == f"/accounts/login/?next={address}"
        assert client.get(address, headers=HTMX)["HX-Redirect"] == f"/accounts/login/?next={address}"
    for action in ACTIONS:
        assert client.post(f"{page}{action}/", {"reason": "x"}).url == f"/accounts/login/?next={page}"
    assert Action.objects.count() == 1


def test_viewing_and_operating_are_separate_permissions(client, user_with, page):
    client.force_login(user_with())
    assert [client.get(address).status_code for address in ("/instances/", page)] == [403, 403]
    assert client.get(page, headers=HTMX).text == ""

    client.force_login(user_with("view_jobinstance"))
    shown = client.get(page).text
    assert "need the operate permission" in shown and "/restart/" not in shown
    assert [client.post(f"{page}{action}/", {"reason": "x"}).status_code for action in ACTIONS] == [403] * 3
    assert Action.objects.count() == 1


@pytest.mark.parametrize("action", ACTIONS)
def test_actions_need_post_a_csrf_token_and_an_instance(console, operator, page, action):
    strict = Client(enforce_csrf_checks=True)
    strict.force_login(operator)
    assert console.get(f"{page}{action}/").status_code == 405
    assert strict.post(f"{page}{action}/", {"reason": "x"}).status_code == 403
    assert console.post(f"/instances/{10**30}/{action}/", {"reason": "x"}).status_code == 404


def test_the_instance_page_says_what_happened(console, failed, page):
    shown = console.get(page).text
    assert "Attempt 1 failed in load. Committed: 2 of 4 records." in shown
    for text in (failed.manifest.sha256, "SkipLimitExceeded", "Restart at record 3", "chunk_size", "Not reached"):
        assert text in shown
    assert "hx-trigger" not in shown


def test_outside_text_stays_text(console, csv_file):
    markup = "<img src=x onerror=alert(1)>"
    source = csv_file(receipt(1, markup), receipt(2, markup))
    result = launch("import_receipts", manifest_id=markup, source=source, max_rejects=1, chunk_size=1)
    pages = [console.get("/instances/", {"q": markup}).text]
    pages.append(post(console, f"/instances/{result.instance}/abandon/", reason=markup))
    assert all(markup not in shown and "&lt;img src=x" in shown for shown in pages)


def test_the_list_filters_and_pages_in_a_fixed_number_of_queries(console, failed):
    def listed(**query):
        with CaptureQueriesContext(connection) as queries:
            context = console.get("/instances/", query).context
        return [row.label for row in context["rows"]], context["older"], len(queries)

    *_, queries_for_one = listed()
    for number in range(26):
        launch("count", name=f"n{number}", count=1)
    labels, older, queries = listed()
    assert (len(labels), labels[0], queries) == (25, "n25", queries_for_one)
    assert listed(before=older)[:2] == (["n0", "M"], None)
    assert listed(status="failed")[0] == listed(q="DECIMAL places")[0] == ["M"]
    assert listed(before="x")[0] == listed(q="\0")[0] == []


def test_restart_runs_in_its_own_session_and_can_be_stopped(console, gate):
    gate.fail("write-2")
    instance = launch("count", gate=gate.folder).instance
    gate.open()
    gate.hold("read-6")
    page = f"/instances/{instance}/"

    assert "was restarted" in post(console, f"{page}restart/")
    assert "already running" in post(console, f"{page}restart/")
    gate.wait_until_reached("read-6")
    worker = psutil.Process(Lease.objects.get().pid)
    assert os.getsid(worker.pid) == worker.pid
    fragment = console.get(page, headers=HTMX).text
    assert "Committed: 3 records." in fragment and "hx-trigger" in fragment and "<html" not in fragment

    assert "already running" in post(console, f"{page}abandon/", reason="x")
    assert "Stopping" in post(console, f"{page}stop/")
    gate.open()
    wait_for(lambda: status(instance) == "STOPPED")
    assert entries() == [1, 2, 3] and "Restart at record 4" in console.get(page).text


def test_a_stop_before_the_worker_starts_is_kept(console, gate, manage, monkeypatch):
    gate.fail("write-2")
    instance = launch("count", gate=gate.folder).instance
    gate.open()
    waiting = []
    monkeypatch.setattr(operations, "start_worker", waiting.append)
    post(console, f"/instances/{instance}/restart/"), post(console, f"/instances/{instance}/stop/")
    assert [manage("batchworker", *waiting)[0] for _ in range(2)] == [5, 6]
    assert (status(instance), entries()) == ("STOPPED", [])


def test_a_worker_that_cannot_start_leaves_the_instance_restartable(console, failed, page, settings, bad_third):
    settings.BATCHADMIN_HOME = bad_third
    assert "No worker could be started" in post(console, f"{page}restart/")
    assert launch("import_receipts", manifest_id="M", max_rejects=1).status == "COMPLETED"


def test_restart_takes_no_path_from_the_browser_and_shows_changed_input(console, page, bad_third, tmp_path):
    copy = tmp_path / "copy.csv"
    copy.write_bytes(bad_third.read_bytes())
    bad_third.write_text("changed")
    assert "The input has changed" in post(console, f"{page}restart/", source=copy)
    assert "max_rejects=&#x27;many&#x27; is not valid" in post(console, f"{page}restart/", max_rejects="many")
    assert JobExecution.objects.count() == 1


def test_a_stale_tab_changes_nothing(console, failed, page):
    launch("import_receipts", manifest_id="M")
    for action in ("restart", "abandon"):
        assert "Attempt 2 has started since" in post(console, f"{page}{action}/", attempt=1, reason="x")
    launch("import_receipts", manifest_id="M", max_rejects=1)
    for action in ACTIONS:
        assert "already complete" in post(console, f"{page}{action}/", attempt=1, reason="x")
    assert (JobExecution.objects.count(), Action.objects.filter(refused=True).count()) == (3, 5)


def test_abandon_needs_a_reason_and_is_logged(console, operator, failed, page):
    assert "Give a reason" in post(console, f"{page}abandon/", reason=" ")
    assert "Reason: resent" in post(console, f"{page}abandon/", reason="resent")
    action = Action.objects.get(name="abandon")
    assert (action.actor, action.channel, Receipt.objects.count()) == (operator.username, "console", 2)


def test_admin_shows_and_searches_every_table_but_changes_none(admin_client, failed, csv_file):
    completed = launch("import_receipts", manifest_id="M", max_rejects=1)
    launch("import_receipts", manifest_id="N", source=csv_file(receipt(1, "9.00")), corrects="M", amend=True)
    launch("parent")
    Lease.objects.create(execution_id=completed.execution, expires_at=JobExecution.objects.first().create_time)
    for model in set(apps.get_app_config("batchadmin").get_models()) - {JobExecutionParameter}:
        assert admin.site.is_registered(model)
        listing = reverse(f"admin:batchadmin_{model._meta.model_name}_changelist")
        row = f"{listing}{model.objects.first().pk}/"
        assert admin_client.get(listing).context["cl"].result_count == model.objects.count()
        searched = admin_client.get(listing, {"q": "nowhere"})
        assert searched.context["cl"].result_count == 0 and "delete_selected" not in searched.text
        assert admin_client.get(f"{row}change/").status_code == 200
        writes = (f"{listing}add/", f"{row}change/", f"{row}delete/")
        assert [admin_client.post(address, {"post": "yes"}).status_code for address in writes] == [403] * 3
    assert "max_rejects=1" in admin_client.get(f"/admin/batchadmin/jobexecution/{completed.execution}/change/").text


@pytest.mark.parametrize("atomic_requests", [False, True])
def test_admin_actions_are_the_consoles_operations(console, user_with, failed, monkeypatch, atomic_requests):
    def act(action, **data):
        return post(console, "/admin/batchadmin/jobinstance/", action=action, _selected_action=failed.instance, **data)

    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", atomic_requests)
    assert "nothing to stop" in act("stop")
    assert "was restarted" in act("restart")
    wait_for(lambda: status(failed.instance) == "FAILED")
    assert "Give a reason" in act("abandon")
    assert "was abandoned" in act("abandon", reason="resent")
    logged = Action.objects.filter(channel="admin").order_by("pk").values_list("name", "refused")
    assert list(logged) == [("stop", True), ("restart", False), ("abandon", False)]

    console.force_login(user_with("view_jobinstance", is_staff=True))
    act("restart")
    assert logged.count() == 3


def test_a_parent_and_its_child_link_to_each_other_and_the_plan_goes_inside(console, bad_third, tmp_path):
    parent = launch("close_day", manifest_id="M", source=bad_third, target=tmp_path / "out.csv", chunk_size=2)
    pages = f"/instances/{parent.instance}/", f"/instances/{parent.steps[0].child}/"
    shown = console.get(pages[0]).text
    assert f'href="{pages[1]}"' in shown and f'href="{pages[0]}"' in console.get(pages[1]).text
    for text in ("Committed: 2 of 4 records.", "Restart at record 3", "depends on a branch", "starts: 1 used"):
        assert text in shown

    post(console, f"{pages[0]}restart/", max_rejects=1)
    wait_for(lambda: status(parent.instance) == "COMPLETED")
    assert "COMPLETED WITH REJECTS" in console.get(pages[0]).text
