import os
from datetime import UTC, datetime

import psutil
import pytest
from django.apps import apps
from django.contrib import admin
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import URLPattern, reverse

from batchadmin import DuplicateInput, ExternalStep, TaskStep, launch, operations
from batchadmin.console.urls import urlpatterns
from batchadmin.definition.registry import get_job
from batchadmin.engine.launch.request import LaunchRequest
from batchadmin.models import (
    Action,
    InstanceSummary,
    JobContextVersion,
    JobExecution,
    JobExecutionParameter,
    Lease,
    PartitionLease,
    StepExecution,
)
from batchadmin.testing import run_job
from jobs.models import Receipt
from tests.support import TESTER, Faulty, entries, make_job, reader_of, receipt, status, task, wait_for

pytestmark = pytest.mark.django_db(transaction=True)

ACTIONS = ["restart", "stop", "abandon"]
VIEWING = [
    "home",
    "jobs",
    "job",
    "instances",
    "tabs",
    "instance",
    "download",
    "api-instances",
    "api-instance",
    "manifests",
    "audit",
]
HTMX = {"HX-Request": "true"}


@pytest.fixture
def failed(bad_third):
    return launch("import_receipts", manifest_id="M", source=bad_third, chunk_size=2)


@pytest.fixture
def page(failed):
    return f"/instances/{failed.instance}/"


def post(client, address, **data):
    return client.post(address, data, follow=True).text


def addresses(instance):
    """Every pattern of the console's URLs, so that a new view cannot be left out."""
    values = {"instance_id": instance, "name": "import_receipts", "listing": "rejected"}
    return {
        each.name: reverse(f"batchadmin:{each.name}", kwargs={name: values[name] for name in each.pattern.converters})
        for each in urlpatterns
        if isinstance(each, URLPattern) and each.name not in ("health", "metrics")
    }


def test_an_attached_repository_is_closed_too(client, user_with):
    (attached,) = (each for each in urlpatterns if not isinstance(each, URLPattern))
    values = {"instance_id": 1, "name": "job", "action": "stop"}
    for each in attached.url_patterns:
        address = reverse(f"batchadmin:{each.name}", args=["java", *map(values.get, each.pattern.converters)])
        client.logout()
        assert client.get(address).url.startswith("/accounts/login/") and client.post(address).status_code == 302
        client.force_login(user_with())
        assert client.get(address).status_code == 403


def test_every_address_needs_a_login(client, failed, page):
    for address in addresses(failed.instance).values():
        assert client.get(address).url == f"/accounts/login/?next={address}"
        assert client.post(address).url in (f"/accounts/login/?next={page}", "/accounts/login/?next=/")
        polled = client.get(address, headers=HTMX | {"HX-Current-URL": f"http://testserver{page}"})
        assert polled["HX-Redirect"] == f"/accounts/login/?next={page}"
    assert Action.objects.count() == 1


def test_viewing_and_operating_are_separate_permissions(client, user_with, failed, page):
    everywhere = addresses(failed.instance)
    client.force_login(user_with("operate_jobinstance"))
    assert {client.get(address).status_code for address in everywhere.values()} == {403}
    assert {client.get(address, headers=HTMX).text for address in everywhere.values()} == {""}

    client.force_login(user_with("view_jobinstance"))
    for name, address in everywhere.items():
        expected = (200, 405) if name in VIEWING else (403, 403)
        assert (client.get(address).status_code, client.post(address, {"reason": "x"}).status_code) == expected
    shown = client.get(page).text
    assert "need the operate permission" in shown and shown.count('method="post"') == 1  # to log out
    assert Action.objects.count() == 1


def test_actions_need_post_a_csrf_token_and_an_instance(console, operator, failed):
    strict = Client(enforce_csrf_checks=True)
    strict.force_login(operator)
    for name, address in addresses(failed.instance).items():
        if name not in VIEWING:
            assert console.get(address).status_code == (200 if name in ("plan", "launch", "correct") else 405)
            assert strict.post(address, {"reason": "x"}).status_code == 403
    for address in addresses(10**30).values():
        if str(10**30) in address:
            assert 404 in (console.get(address).status_code, console.post(address, {"reason": "x"}).status_code)
    assert console.get("/jobs/nothing/").status_code == 404 and Action.objects.count() == 1


def test_the_instance_page_says_what_happened(console, failed, page):
    shown = console.get(page).text
    assert "Attempt 1 failed in load at record 3 (line 4). Committed: 2 of 4 records." in shown
    for text in (failed.manifest.sha256, "SkipLimitExceeded", "Resume at record 3", "2 pending", "Not reached"):
        assert text in shown
    assert "hx-trigger" not in shown and "twice running" not in shown
    launch("import_receipts", manifest_id="M")
    assert "twice running" in console.get(page).text
    StepExecution.objects.update(write_count=0)
    assert "the records do not balance" in console.get(page).text


def test_outside_text_stays_text(console, csv_file):
    markup = '"><img src=x onerror=alert(1)>'
    cell = '"' + markup.replace('"', '""') + '"'
    source = csv_file(receipt(1, cell).replace("R1", cell), receipt(2, cell))
    result = launch("import_receipts", manifest_id=markup, source=source, max_rejects=1, chunk_size=1)
    post(console, f"/instances/{result.instance}/note/", note=markup)
    query = dict.fromkeys(["q", "key", "step"], markup)
    for name, address in addresses(result.instance).items():
        if name in ("home", "jobs", "job", "instances", "instance", "plan", "correct", "manifests", "audit"):
            shown = console.get(address, query).text
            assert markup not in shown and "&lt;img src=x" in shown, name


def test_the_list_filters_searches_and_pages(console, failed):
    def listed(**query):
        context = console.get("/instances/", query).context
        return [row.label for row in context["rows"]], context["older"]

    for number in range(26):
        launch("count", name=f"n{number}", count=1)
    labels, older = listed()
    assert (len(labels), labels[0], listed(before=older)) == (25, "n25", (["n0", "M"], None))
    InstanceSummary.objects.filter(label="M").update(created_at=datetime(2020, 1, 1, 23, tzinfo=UTC))
    searches = ["DECIMAL places", failed.manifest.sha256[:12], "chunk_size=2", f"#{failed.instance}", "input.csv"]
    for query in [
        {"status": "failed"},
        {"job": "import_receipts"},
        {"until": "2020-01-01"},
        *({"q": q} for q in searches),
    ]:
        assert listed(**query)[0] == ["M"], query
    assert listed(since="2020-01-02", before=older)[0] == ["n0"]
    for query in [
        {"before": "x"},
        {"q": "\0"},
        {"q": "%"},
        {"q": "#" + "9" * 30},
        {"since": "0001-01-01"},
        {"until": "2019-12-31"},
    ]:
        assert listed(**query)[0] == [], query
    assert [count for *_, count in console.get("/instances/tabs/").context["tabs"]] == [27, 0, 1, 0, 26, 0]


def test_no_page_takes_more_queries_as_the_history_grows(console, csv_file, tmp_path):
    def add_history(numbers):
        for number in numbers:
            source = csv_file(receipt(number), receipt(99, "bad"), name=str(number))
            for name, limit in ((f"good {number}", 1), (f"bad {number}", 0)):
                source.write_text(source.read_text() + "\n")
                launch("close_day", manifest_id=name, source=source, target=tmp_path / name, max_rejects=limit)
            running = LaunchRequest.to_launch(get_job("count"), {"name": str(number)})
            operations.admit_here(running, TESTER)
        return launch("close_day", manifest_id="bad 1").instance

    def queries(instance):
        counts = {}
        for name, address in addresses(instance).items():
            with CaptureQueriesContext(connection) as captured:
                if console.get(address, {"key": "R1"}).status_code == 200:
                    counts[name] = len(captured)
        return counts

    instance = add_history([1])
    few = queries(instance)
    add_history(range(2, 6))
    assert queries(instance) == few and len(few) == 14


def test_attention_lists_what_needs_a_person_until_it_is_settled(console, bad_third, tmp_path, held_at, gate):
    def attention():
        found = console.get("/").context["found"]
        return [(row.job, row.state) for row in found.waiting], [late.job.name for late in found.overdue]

    assert attention() == ([], ["close_day"])
    launch("close_day", manifest_id="M", source=bad_third, target=tmp_path / "out.csv")
    worker = held_at("read-5")
    assert "write: 3 records" in console.get("/").text
    worker.kill(), worker.wait()
    assert attention() == ([("count", "WORKER_LOST"), ("close_day", "FAILED")], ["close_day"])
    gate.open()
    launch("count"), launch("close_day", manifest_id="M", max_rejects=1)
    assert attention() == ([], []) and "Nothing needs a person" in console.get("/").text
    InstanceSummary.objects.update(updated_at=datetime(2020, 1, 1, tzinfo=UTC))
    assert attention() == ([], ["close_day"])


def test_the_log_is_bounded_outlives_a_rollback_and_filters_by_step(console):
    def chatter(run):
        for number in range(1000):
            run.log.info("line %d %s", number, "x" * 2000)
        raise ValueError("at the end")

    result = launch(make_job(task("quiet"), TaskStep("loud", chatter)))
    context = console.get(f"/instances/{result.instance}/", {"step": "loud"}).context
    lines = [line.message for line in context["log"]["lines"]]
    assert len(lines) < 500 and max(map(len, lines)) == 1000 and not any("quiet" in line for line in lines)
    assert (lines[1][:7], lines[-2][:9], lines[-1]) == ("line 0 ", "line 999 ", "ValueError: at the end")
    assert "in chatter" in context["latest"].failure.project_frames.splitlines()[0]


def test_bulk_actions_confirm_first_and_report_each_refusal(console, failed, gate):
    gate.fail("write-2")
    others = [launch("count", name=name, gate=gate.folder).instance for name in "ab"]
    chosen = console.post("/instances/bulk/", {"action": "restart", "matching": "job=count"}).context["chosen"]
    assert ([row.id for row, _ in chosen], JobExecution.objects.count()) == (others, 3)
    launch("count", name="a")
    gate.open()

    selected = [f"{instance}:1" for instance in others]
    shown = post(console, "/instances/bulk/", action="restart", selected=selected, confirmed="")
    assert (
        "1 restarted, 1 refused" in shown and "Attempt 2 has started since" in shown and "The last action was" in shown
    )
    wait_for(lambda: status(others[1]) == "COMPLETED")
    shown = post(
        console,
        "/instances/bulk/",
        action="abandon",
        selected=[f"{failed.instance}:1", selected[1]],
        confirmed="",
        reason="x",
    )
    assert "1 abandoned, 1 refused" in shown and status(failed.instance) == "ABANDONED"


def test_verify_notes_downloads_and_the_audit(console, operator, failed, page, bad_third):
    original = bad_third.read_bytes()
    bad_third.write_text("changed")
    assert "The input has changed" in post(console, f"{page}verify/")
    bad_third.write_bytes(original)
    assert "The input has changed" not in console.get(f"{page}plan/").text
    assert "is as it was pinned" in post(console, f"{page}verify/")
    post(console, f"{page}note/", note="Rang the supplier"), post(console, f"{page}note/", note="Rang the supplier")
    with pytest.raises(DuplicateInput):
        launch("import_receipts", manifest_id="N", source=bad_third)

    def audited(**query):
        return [(each.name, each.refused, each.subject[-1]) for each in console.get("/audit/", query).context["rows"]]

    assert audited(refused="on") == [("launch", True, "N"), ("verify", True, "M")]
    assert audited(actor=operator.username) == [("note", False, "M"), ("verify", False, "M"), ("verify", True, "M")]
    download = console.get(f"{page}accepted.csv")
    assert "attachment" in download["Content-Disposition"] and download.getvalue().count(b"written") == 2
    assert "record 2, line 3" in console.get("/manifests/", {"key": "R2"}).text


def test_the_site_has_a_strict_policy_and_throttles_logins(client, operator):
    def log_in(password, **extra):
        return client.post("/accounts/login/", {"username": operator.username, "password": password}, **extra)

    policy = client.get("/accounts/login/")["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert [log_in("wrong").status_code for _ in range(5)] == [200] * 4 + [429]
    assert "paused for 15 min" in log_in("a password").text
    assert log_in("a password", REMOTE_ADDR="127.0.0.2").status_code == 302


def test_restart_runs_in_its_own_session_and_can_be_stopped(console, gate, manage):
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

    assert manage("batchworker", Lease.objects.get().pk)[0] == 6  # as when a queue delivers it twice
    assert "already running" in post(console, f"{page}abandon/", reason="x")
    assert "Stopping" in post(console, f"{page}stop/")
    gate.open()
    wait_for(lambda: status(instance) == "STOPPED")
    assert entries() == [1, 2, 3] and "Resume at record 4" in console.get(page).text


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


def test_restart_confines_a_new_path_and_shows_changed_input(console, page, bad_third, tmp_path):
    copy = tmp_path / "copy.csv"
    copy.write_bytes(bad_third.read_bytes())
    bad_third.write_text("changed")
    assert "The console may not read" in post(console, f"{page}restart/", source=copy)
    assert "The input has changed" in post(console, f"{page}restart/", source=bad_third)
    assert "max_rejects=&#x27;many&#x27; is not valid" in post(console, f"{page}restart/", max_rejects="many")
    assert JobExecution.objects.count() == 1
    with copy.open("rb") as original:
        post(console, f"{page}restart/", max_rejects=1, **{"source:upload": original})
    wait_for(lambda: InstanceSummary.objects.get().status == "COMPLETED")


def test_a_stale_tab_changes_nothing(console, failed, page):
    launch("import_receipts", manifest_id="M")
    for action in ("restart", "abandon"):
        assert "Attempt 2 has started since" in post(console, f"{page}{action}/", reason="x", **{":attempt": 1})
    launch("import_receipts", manifest_id="M", max_rejects=1)
    for action in ACTIONS:
        assert "already complete" in post(console, f"{page}{action}/", reason="x", **{":attempt": 1})
    assert (JobExecution.objects.count(), Action.objects.filter(refused=True).count()) == (3, 5)


def test_a_restart_that_cannot_get_anywhere_says_why_and_offers_abandon(console):
    handler = TaskStep("alert", lambda run: 1 / 0)
    result = launch(make_job(TaskStep("pay", Faulty(), start_limit=1, on={"FAILED": handler})))
    shown = console.get(f"/instances/{result.instance}/").text
    assert "failed in pay." in shown and "<button disabled" in shown and "its start_limit is 1" in shown
    assert "Abandon for good" in console.get(f"/instances/{result.instance}/plan/").text
    assert len(console.get("/instances/", {"q": "ZeroDivisionError"}).context["rows"]) == 1


def test_abandon_needs_a_reason_and_is_logged(console, operator, failed, page):
    assert "Give a reason" in post(console, f"{page}abandon/", reason=" ")
    assert "resent" in post(console, f"{page}abandon/", reason="resent")
    action = Action.objects.get(name="abandon")
    assert (action.actor, action.channel, Receipt.objects.count()) == (operator.username, "console", 2)


def test_admin_shows_and_searches_every_table_but_changes_none(admin_client, failed, csv_file):
    completed = launch("import_receipts", manifest_id="M", max_rejects=1)
    launch("import_receipts", manifest_id="N", source=csv_file(receipt(1, "9.00")), corrects="M", amend=True)
    launch("parent")
    launch(make_job(ExternalStep("send", reader=reader_of("a"), key=str, call=lambda *arguments: None)))
    run_job("shared_out")
    expiry = JobExecution.objects.first().create_time
    Lease.objects.create(execution_id=completed.execution, expires_at=expiry)
    PartitionLease.objects.create(step=StepExecution.objects.first(), under=0, expires_at=expiry)
    JobContextVersion.objects.create(step=StepExecution.objects.first(), execution_id=completed.execution, number=1)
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
    for text in ("Committed: 2 of 4 records.", "depends on a branch", "Reject this record and resume"):
        assert text in console.get(f"{pages[0]}plan/").text

    post(console, f"{pages[0]}restart/", chunk_size=9, **{":reject": "", ":note": "Agreed"})
    restart = Action.objects.filter(name="restart").earliest("pk")
    assert (restart.reason, restart.outcome) == ("Agreed", "Attempt 2 began with chunk_size=9 max_rejects=1.")
    wait_for(lambda: status(parent.instance) == "COMPLETED")
    assert "COMPLETED WITH REJECTS" in console.get(pages[0]).text
