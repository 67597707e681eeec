"""A job without a team that teams run as a child."""

import io
import re
from dataclasses import replace
from html import unescape

import openpyxl
import pytest

from batchadmin import Approval, Job, JobStep, TaskStep, conf, forward, launch, operations, register
from batchadmin.definition import registry
from batchadmin.errors import CorrectionRefused, NotPermitted, Refusal
from batchadmin.models import Action, InstanceSummary, Reject, SavedLayout
from batchadmin.repository import api_tokens
from tests.console.page import Page
from tests.support import BY_ID, TESTER, deployed, receipt, task
from tests.teams.support import importer, parent_of, team, with_token


@pytest.fixture
def child_with_reject(csv_file):
    parent_of(importer("shared", takes_mended_rejects=True), "pay", team="payroll")
    source = csv_file(receipt(1), receipt(2, "1.005"))
    return launch("pay", manifest_id="A", source=source, max_rejects=1).steps[0].child


def post_launch(client, source="new.csv", **fields):
    body = {"parameters": {"manifest_id": "B", "source": str(source)}, **fields}
    return with_token(client).post("/api/jobs/shared/launch/", body, "application/json")


def mended(rejects):
    workbook = openpyxl.load_workbook(io.BytesIO(rejects))
    for cell in workbook.active[2]:
        if str(cell.value) == "1.005":
            cell.value = "1.00"
    workbook.save(saved := io.BytesIO())
    return saved.getvalue()


def dead_links(client, addresses):
    pages = [client.get(address) for address in addresses]
    assert [each.status_code for each in pages] == [200] * len(pages)
    links = {unescape(link) for each in pages for link in re.findall(r'<a [^>]*href="(/[^"#]*)', each.text)}
    return [link for link in sorted(links) if client.get(link).status_code >= 400]


def test_a_skipped_manifest_does_not_offer_to_correct_another_teams(run):
    parent_of(importer("shared", manifest=replace(BY_ID, same_bytes="skip")), "pay", team="payroll")
    twin = run("pay", "SECRET", 1).steps[0].child
    run("shared", "B", 1)
    with pytest.raises(CorrectionRefused, match=rf"the same bytes as #{twin} \(of another team\)") as refusal:
        run("shared", "B2", 2, corrects="B")
    assert "SECRET" not in f"{refusal.value.as_data()} {list(Action.objects.filter(team='').values())}"


def test_a_request_for_approval_shows_only_to_its_team(member, run):
    parent_of(importer("shared", Approval("release"), serial=True), "pay", team="payroll")
    waiting = run("pay", "SECRET", 1).instance
    with pytest.raises(Refusal, match="another team"):
        run("shared", "B", 2)
    assert "SECRET" not in member("Approver", "Operator").get("/").text
    assert [row.id for row in member("payroll Approver").get("/").context["found"].waiting] == [waiting]


@pytest.mark.usefixtures("no_workers")
@pytest.mark.parametrize("roles", [[], ["Viewer"], ["Operator"]])
@pytest.mark.parametrize("field", ["mends", "corrects"])
def test_a_team_corrects_and_mends_by_api_from_its_own_folder(member, csv_file, child_with_reject, roles, field):
    client = member("payroll Operator", *roles)
    content = csv_file(receipt(1), receipt(2), name="new.csv").read_bytes()
    if field == "mends":
        content = mended(client.get(f"/instances/{child_with_reject}/rejects.xlsx").getvalue())
    (conf.read_folders("payroll")[0] / "new.csv").write_bytes(content)
    refused = post_launch(client, conf.read_folders()[0] / "new.csv", **{field: "A"})
    assert "may not read" in refused.text and Action.objects.get(refused=True).team == "payroll"
    reply = post_launch(client, **{field: "A"})
    assert reply.status_code == 202, reply.text
    assert InstanceSummary.objects.get(corrects="A").team == "payroll"


@pytest.mark.usefixtures("no_workers")
def test_the_api_opens_nothing_else_of_the_child(member, run, child_with_reject):
    run("shared", "GENERAL", 9)
    insider = member("payroll Operator")
    assert post_launch(insider).status_code == 403
    assert post_launch(member("payroll Viewer", "Operator"), corrects="A").status_code == 403
    for earlier in ("GENERAL", "MISSING"):
        assert f"has no manifest '{earlier}'" in post_launch(insider, corrects=earlier).text
        assert insider.get(f"/instances/{child_with_reject}/correct/?manifest={earlier}").status_code == 404
    assert InstanceSummary.objects.count() == 3


@pytest.mark.usefixtures("open_page")
def test_a_first_child_of_another_team_is_refused_in_the_preview(member, run, csv_file):
    shared = importer("shared")
    parent_of(shared, "pay", team="payroll"), parent_of(shared, "sell", team="sales")
    run("sell", "2026-01", 1)
    form = Page.at(member("payroll Operator"), "/jobs/pay/launch/")
    with csv_file(receipt(5), name="p.csv").open("rb") as file:
        assert "belongs to another team" in form.press("Preview", manifest_id="2026-01", **{"source:upload": file}).text
    with pytest.raises(NotPermitted):
        run("pay", "2026-01", 5)
    assert not InstanceSummary.objects.filter(job_name="pay").exists()


def test_so_is_one_that_reads_no_file():
    step = JobStep("child", Job("shared", steps=[task("work")]), parameters=forward())
    launch(register(Job("sell", steps=[step], team="sales")))
    with pytest.raises(NotPermitted, match="belongs to another team"):
        launch(Job("pay", steps=[step], team="payroll"))
    assert not InstanceSummary.objects.filter(job_name="pay").exists()


def test_a_member_meets_no_dead_link_and_cannot_launch_outside_the_team(member, run, child_with_reject):
    undone = run("pay", "U", 7).steps[0].child
    undo = operations.undo(undone, reason="Wrong file").instance
    addresses = [f"/instances/{child_with_reject}/{page}" for page in ("", "plan/", "correct/", "mend/")]
    addresses += [f"/instances/{undone}/", f"/instances/{undo}/"]
    assert dead_links(member("payroll Operator"), addresses) == []
    of_both = member("payroll Operator", "Operator")
    assert [address for address in addresses if "/jobs/shared/launch/" in of_both.get(address).text] == []


@pytest.mark.usefixtures("child_with_reject")
def test_a_member_can_filter_by_the_child(member):
    client = member("payroll Viewer")
    assert len(client.get("/instances/?job=shared").context["rows"]) == 1
    for address in ("/instances/", "/manifests/", "/audit/"):
        assert ">shared</option>" in client.get(address).text
    assert "?job=shared" in client.get("/admin/batchadmin/jobinstance/").text


@pytest.fixture
def given_a_team(member, run):
    """Gives a child, its correction and that one's undo, after a deploy that has not run `migrate`."""

    def deploy(earlier_team):
        importer("other", team="payroll"), importer("another", team="sales")
        parent = parent_of(importer("shared"), "pay", team=earlier_team)
        child = run(parent, "SECRET", 1).steps[0].child
        correction = run("shared", "SECRET-2", 1, 2, corrects="SECRET").instance
        undo = operations.undo(correction, reason="SECRET").instance
        run("shared", "OPEN", 3)
        outsider, insider = with_token(member("Operator", "sales Operator")), member("payroll Operator")
        deployed(parent, team="payroll")
        return [child, correction, undo], outsider, insider

    return deploy


@pytest.mark.parametrize("earlier_team", ["", "sales"])
@pytest.mark.parametrize(
    "first_address",
    ["/instances/", "/audit/", "/manifests/?key=R1", "/api/instances/", "/admin/batchadmin/jobexecution/"],
)
def test_the_first_request_after_a_deploy_moves_the_history(given_a_team, earlier_team, first_address):
    moved, outsider, insider = given_a_team(earlier_team)
    response = outsider.get(first_address)
    assert response.status_code == 200 and "SECRET" not in response.text
    assert [outsider.get(f"/instances/{each}/").status_code for each in moved] == [404] * 3
    assert [insider.get(f"/instances/{each}/").status_code for each in moved] == [200] * 3
    assert "OPEN" in outsider.get("/instances/").text


def test_so_does_the_first_launch(given_a_team, run):
    moved, _, _ = given_a_team("")
    assert team(run("shared", "NEW", 1, 4, corrects="SECRET").instance) == "payroll"
    assert [team(each) for each in moved] == ["payroll"] * 3


def test_what_the_earlier_code_launches_after_migrate_is_moved_too(member, run):
    parent = parent_of(importer("shared"), "pay", team="payroll")
    run("pay", "A", 1)
    outsider = member("Viewer")
    deployed(parent, team="")
    run("pay", "SECRET", 2)
    assert "SECRET" in outsider.get("/instances/").text
    deployed(parent, team="payroll")
    assert "SECRET" not in outsider.get("/instances/").text


def test_a_parent_that_is_given_a_team_while_it_runs_passes_that_to_its_next_child(migrate, run):
    def deploy(run):
        deployed(parent, team="payroll")
        migrate()
        deployed(parent, team="")  # as this worker still has it

    child = importer("shared")
    steps = [TaskStep("slow", deploy), JobStep("import", child, parameters=forward("manifest_id", "source"))]
    parent = register(Job("pay", identity=child.identity, options=child.option_fields, steps=steps))
    assert team(run("pay", "A", 1).steps[1].child) == "payroll"


def test_a_conflict_does_not_quote_the_rows_of_another_teams_job_that_was_renamed(run, csv_file):
    importer("pay", team="payroll"), importer("sell", team="sales")
    run("pay", "SECRET", 1)
    del registry._jobs["pay"]
    launch("sell", manifest_id="B", source=csv_file(receipt(1, "6.00")), max_rejects=1)
    assert Reject.objects.get().reason == "receipt_id 'R1' already has another amount"


def test_migrate_names_a_child_of_two_teams_which_only_one_can_restart(member, bad_third, capsys):
    shared = importer("shared")
    pay, sell = parent_of(shared, "pay"), parent_of(shared, "sell")
    parent = launch(pay, manifest_id="A", source=bad_third).instance
    child = launch(sell, manifest_id="A", source=bad_third).steps[0].child
    deployed(pay, team="payroll"), deployed(sell, team="sales")
    client = with_token(member("payroll Operator"))
    assert capsys.readouterr().out == (
        f"Instance {child} belongs to team sales, but is also a child of instance {parent}, of team payroll, "
        "which only a superuser or a member of both teams can now open.\n"
    )
    assert team(child) == "sales" and client.get(f"/instances/{child}/").status_code == 404
    body = {"parameters": {"max_rejects": 1}}
    reply = client.post(f"/api/instances/{parent}/restart/", body, "application/json", HTTP_IDEMPOTENCY_KEY="k")
    assert reply.status_code == 403


@pytest.mark.parametrize("is_grandchild", [False, True])
def test_the_other_parent_opens_only_for_a_member_of_both_teams(member, bad_third, is_grandchild):
    shared = importer("shared")
    pay = parent_of(parent_of(shared, "between") if is_grandchild else shared, "pay")
    sell = parent_of(shared, "SECRET")
    parent = launch(pay, manifest_id="A", source=bad_third).instance
    child = launch(sell, manifest_id="A", source=bad_third, max_rejects=1).steps[0].child
    deployed(pay, team="payroll"), deployed(sell, team="sales")
    of_one, of_both = member("payroll Viewer"), member("payroll Viewer", "sales Viewer")
    assert team(child) == "sales"
    for address in (f"/instances/{parent}/", f"/instances/{parent}/rejected.csv", f"/api/instances/{parent}/"):
        refused = of_one.get(address)
        assert refused.status_code == 403 and "a member of both teams" in refused.text
        assert of_both.get(address).status_code == 200
    for address in ("/", "/instances/", "/manifests/?key=R1", "/audit/"):
        shown = of_one.get(address)
        assert shown.status_code == 200 and f"/instances/{child}/" not in shown.text and "SECRET" not in shown.text


def test_a_conflict_does_not_quote_a_row_of_a_table_that_another_team_loads(member, csv_file):
    importer("pay", team="payroll"), importer("sell", team="sales")

    def reason(job, name, *lines):
        source = csv_file(*lines, name=f"{name}.csv")
        launch(job, manifest_id=name, source=source, max_rejects=1)
        return Reject.objects.latest("pk").reason

    launch("pay", manifest_id="SECRET", source=csv_file(receipt(1, "4321.00")))
    own = reason("pay", "B", receipt(1, "5.00"))
    assert "4321.00" in own and "manifest 'SECRET' holds" in own
    assert reason("sell", "C", receipt(1, "6.00")) == "receipt_id 'R1' already has another amount"
    assert reason("sell", "SECRET", receipt(1, "7.00")) == "receipt_id 'R1' already has another amount"
    body = {"parameters": {"manifest_id": "E", "source": "E.csv"}, "plan": True}
    client = with_token(member("sales Operator"))
    (conf.read_folders("sales")[0] / "E.csv").write_bytes(csv_file(receipt(1, "9.00")).read_bytes())
    preview = client.post("/api/jobs/sell/launch/", body, "application/json").text
    assert "another amount" in preview and "4321" not in preview and "SECRET" not in preview


@pytest.mark.usefixtures("open_page")
def test_a_layout_that_a_parent_saved_stays_with_the_child(member, migrate, csv_file):
    parent = parent_of(importer("shared"), "pay")
    client = member("Operator")
    form = Page.at(client, "/jobs/pay/launch/")
    preview = form.press("Preview", manifest_id="M", source=csv_file(receipt(1)), separator=",")
    client.post(f"{preview.path}?{preview._query}", {":save-layout": "", ":layout-name": "Bureau"})
    deployed(parent, team="payroll")
    migrate()
    assert list(SavedLayout.objects.values_list("job_name", "team")) == [("shared", "")]
    assert "Bureau" in member("payroll Operator").get("/jobs/pay/launch/").text


def test_a_token_is_audited_only_for_the_teams_of_its_user(member):
    importer("pay", team="payroll")
    user = member("payroll Operator").user
    token, _ = api_tokens.create(user.username, "bureau feed", None, TESTER)
    user.delete()
    api_tokens.revoke(token.pk, TESTER)
    assert "bureau feed" not in member("Viewer").get("/audit/").text
    assert member("payroll Viewer").get("/audit/").text.count("bureau feed") == 2
