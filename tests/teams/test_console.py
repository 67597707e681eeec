"""What members of different teams see, and which buttons they get."""

import pytest
from django.contrib.auth.models import Group, Permission, User
from django.db import connection
from django.test.utils import CaptureQueriesContext

from batchadmin import Approval, launch, queries, register, teams
from batchadmin.console import background
from batchadmin.console.views import waiting
from batchadmin.errors import NoSuchJob
from batchadmin.models import Action, InstanceSummary, LaunchCheck
from batchadmin.queries import search
from batchadmin.repository import permitted, visible
from tests.console.page import Page
from tests.support import make_job, receipt, status, task
from tests.teams.support import importer, parent_of


@pytest.fixture
def failures(bad_third, csv_file):
    """By team, the id of a failed import."""
    jobs = {team: importer(f"{team or 'plain'}_import", team=team) for team in ("payroll", "sales", "")}
    return {team: launch(job, manifest_id=f"of-{team}", source=bad_third).instance for team, job in jobs.items()}


def listed(client, address="/instances/"):
    return {row.id for row in client.get(address).context["rows"]}


def test_a_member_of_one_team_sees_neither_the_others_nor_jobs_without_a_team(member, failures):
    client = member("payroll Viewer")
    assert listed(client) == listed(client, "/instances/?q=of-") == {failures["payroll"]}
    assert [row.job.name for row in client.get("/jobs/").context["rows"]] == ["payroll_import"]
    assert [row.id for row in client.get("/").context["found"].waiting] == [failures["payroll"]]
    assert {action.instance_id for action in client.get("/audit/").context["rows"]} == {failures["payroll"]}
    counts = {key: count.number for key, _, count in client.get("/instances/tabs/").context["tabs"]}
    assert (counts[""], counts["failed"]) == (1, 1)
    with teams.acting_for(client.user), pytest.raises(NoSuchJob, match=r"the jobs are: payroll_import\.$"):
        permitted.job("sales_import")


def test_what_is_hidden_is_answered_like_what_is_missing(member, failures):
    client = member("Operator")
    for hidden, missing in [
        (f"/instances/{failures['payroll']}/", "/instances/999999/"),
        (f"/instances/{failures['payroll']}/stop/", "/instances/999999/stop/"),
        ("/jobs/payroll_import/launch/", "/jobs/nothing/launch/"),
    ]:
        one, other = client.get(hidden), client.get(missing)
        assert (one.status_code, one.text) == (404, other.text)


def test_a_user_operates_one_team_and_only_views_the_rest(member, failures, no_workers):
    client = member("payroll Operator", "sales Viewer", "Viewer")
    own, other = failures["payroll"], failures["sales"]
    assert listed(client) == set(failures.values())
    for address, button in [("/", "/instances/{}/plan/"), ("/instances/", 'value="{}:1"')]:
        text = client.get(address).text
        assert [team for team, each in failures.items() if button.format(each) in text] == ["payroll"]
    assert client.get("/jobs/").text.count("Launch…") == 1
    assert "need the operate permission" in client.get(f"/instances/{other}/").text
    refused = client.post(f"/instances/{other}/abandon/", {"reason": "x"})
    assert refused.status_code == 403 and "batchadmin.operate_team_sales" in refused.text
    assert "Restart…" not in client.get(f"/admin/batchadmin/jobinstance/{other}/change/").text
    assert client.get(f"/admin/batchadmin/jobinstance/operate/abandon/?id={other}").status_code == 403

    question = client.post("/instances/bulk/", {"action": "abandon", "matching": "on"}, follow=True)
    assert [row.id for row, _ in question.context["chosen"]] == [own]
    client.post(
        "/instances/bulk/", {"action": "abandon", "selected": f"{own}:1 {other}:1", "confirmed": "", "reason": "x"}
    )
    assert (status(own), status(other)) == ("ABANDONED", "FAILED")


def test_answering_a_request_needs_the_teams_approver_and_not_its_operator(member, no_workers):
    asking = launch(register(make_job(Approval("release"), team="payroll"))).instance
    address = f"/instances/{asking}/approve/"
    for roles in (["payroll Operator"], ["payroll Viewer", "Approver"]):
        assert member(*roles).post(address, {"reason": "x"}).status_code == 403
    approver = member("payroll Approver")
    assert approver.post(f"/instances/{asking}/abandon/", {"reason": "x"}).status_code == 403
    assert "was approved" in approver.post(address, {"reason": "x"}, follow=True).text
    assert status(asking) == "STARTING"


@pytest.mark.parametrize("most_asked_apart", [1, 6])
def test_pages_and_searches_merge_the_teams_in_order(member, monkeypatch, most_asked_apart):
    monkeypatch.setattr(visible, "_MOST_ASKED_APART", most_asked_apart)
    monkeypatch.setattr(search, "_NEWEST", 2)  # so that PostgreSQL goes on to its search index
    jobs = [register(make_job(task("work"), team=team)) for team in ("a", "b", "hidden")]
    launched = [(job.team, launch(job, run_id=number).instance) for number in range(1, 4) for job in jobs]
    expected = [each for team, each in reversed(launched) if team != "hidden"]
    with teams.acting_for(member("a Viewer", "b Viewer").user):
        for wanted in (queries.Search(), queries.Search(text="run_id")):
            assert [row.id for row in queries.list_instances(search=wanted, limit=4)] == expected[:4]
            assert [row.id for row in queries.list_instances(search=wanted, before=expected[3])] == expected[4:]
        assert [each.instance_id for each in queries.list_actions(queries.ActionSearch(), None, 4)] == expected[:4]


def statements_of(client, address):
    with CaptureQueriesContext(connection) as captured:
        client.get(address)
    return [each["sql"] for each in captured if each["sql"].startswith("SELECT") and '."team" ' in each["sql"]]


def test_whoever_sees_everything_gets_no_filter(member, failures):
    everyone = member("Viewer", "payroll Viewer", "sales Viewer")
    for address in ("/", "/instances/?q=of", "/audit/", "/manifests/?key=R1", "/admin/batchadmin/jobexecution/"):
        assert not [each for each in statements_of(everyone, address) if '."team" IN' in each or '."team" =' in each]
        assert [each for each in statements_of(member("sales Viewer"), address) if '."team" IN' in each]


@pytest.mark.sqlite_only
@pytest.mark.parametrize("address", ["/instances/", "/instances/?status=failed", "/audit/", "/audit/?name=launch"])
def test_a_teams_lists_come_from_an_index_in_order(member, failures, address):
    narrowed = [each for each in statements_of(member("sales Viewer", "Viewer"), address) if '."team" =' in each]
    assert len(narrowed) == 2
    for statement in narrowed:
        plan = str(connection.cursor().execute(f"EXPLAIN QUERY PLAN {statement}").fetchall())
        assert "team=?" in plan and "TEMP B-TREE" not in plan


@pytest.mark.parametrize("change", ["leaves the team", "is deactivated", "is deleted"])
def test_a_slow_check_acts_for_its_user_as_they_are_when_it_runs(member, monkeypatch, settings, csv_file, change):
    monkeypatch.setattr(background, "SECONDS_IN_A_REQUEST", -1)
    monkeypatch.setattr(background, "start_detached", lambda *arguments, **options: None)
    source = csv_file(receipt(1))
    settings.BATCHADMIN_TEAMS = {"payroll": {"READ_FOLDERS": [source.parent]}}
    importer("pay", team="payroll")
    client = member("payroll Operator")
    client.post("/jobs/pay/launch/", {"manifest_id": "M", "source": source, ":launch": ""})
    if change == "leaves the team":
        client.user.groups.clear()
    elif change == "is deactivated":
        User.objects.update(is_active=False)
    else:
        client.user.delete()
    waiting.carry_out(LaunchCheck.objects.get().pk)
    assert LaunchCheck.objects.get().result["refusal"]["type"] == "NotPermitted"
    assert not InstanceSummary.objects.exists()


def test_a_team_saves_layouts_of_its_own_for_a_shared_job(member, open_page, settings, csv_file):
    source = csv_file(receipt(1))
    settings.BATCHADMIN_TEAMS = {"payroll": {"READ_FOLDERS": [source.parent]}}
    parent_of(importer("shared"), "pay", team="payroll")
    preview = Page.at(member("payroll Operator"), "/jobs/pay/launch/").press(
        "Preview", manifest_id="M", source=source, separator=","
    )
    preview.client.post(f"{preview.path}?{preview._query}", {":save-layout": "", ":layout-name": "Bank A"})
    assert "Bank A" in preview.client.get("/jobs/pay/launch/").text
    assert launch("pay", manifest_id="M", source=source, layout="Bank A").status == "COMPLETED"
    outsider = member("Operator")
    assert "Bank A" not in outsider.get("/jobs/shared/launch/").text + outsider.get("/audit/").text
    assert Action.objects.get(name="layout").team == "payroll"


NEW = {"password1": "a longer pass phrase", "password2": "a longer pass phrase"}


@pytest.mark.parametrize("role", ["Approver", "payroll Viewer", "payroll Operator", "payroll Approver"])
def test_only_a_superuser_gives_or_takes_over_a_teams_role_or_an_approvers(member, user_with, client, role):
    importer("pay", team="payroll")
    holder = member(role).user
    client.force_login(clerk := user_with("add_user", "change_user", "delete_user", is_staff=True))
    group = Group.objects.get(name=f"batchadmin {role}")
    assert (
        "Select a valid choice"
        in client.post("/admin/auth/user/add/", {"username": "new", "groups": group.pk, **NEW}).text
    )
    assert client.post(f"/admin/auth/user/{clerk.pk}/change/", {"groups": group.pk}).status_code == 403
    for page in ("password", "change", "delete"):
        assert client.post(f"/admin/auth/user/{holder.pk}/{page}/", NEW).status_code == 403
    assert list(group.user_set.all()) == [holder]


def test_an_approver_cannot_make_or_take_over_an_operator(member, user_with, client):
    operator = member("Operator").user
    client.force_login(user_with("add_user", "change_user", "view_jobinstance", "approve_jobinstance", is_staff=True))
    group = Group.objects.get(name="batchadmin Operator")
    assert client.post("/admin/auth/user/add/", {"username": "new", "groups": group.pk, **NEW}).status_code == 403
    for page in ("password", "change"):
        assert client.post(f"/admin/auth/user/{operator.pk}/{page}/", NEW).status_code == 403
    assert list(group.user_set.all()) == [operator]


def test_nor_can_such_a_right_be_given_through_an_ordinary_role(member, user_with, client):
    holder = member("Operator").user
    client.force_login(user_with("change_user", is_staff=True))
    assert client.post(f"/admin/auth/user/{holder.pk}/password/", NEW).status_code == 302
    holder.groups.get().permissions.add(Permission.objects.get(codename="approve_jobinstance"))
    assert client.post(f"/admin/auth/user/{holder.pk}/password/", NEW).status_code == 403
