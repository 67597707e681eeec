"""A job without a team that teams run as a child."""

import io
import re
from dataclasses import replace
from html import unescape

import openpyxl
import pytest
from django.core.checks import run_checks

from batchadmin import Approval, Job, JobStep, conf, forward, launch, operations, register
from batchadmin.errors import CorrectionRefused, NotPermitted, Refusal
from batchadmin.models import Action, InstanceSummary, SavedLayout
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
    with pytest.raises(CorrectionRefused, match=rf"the bytes of #{twin} \(of another team\)") as refusal:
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


def test_before_migrate_the_pages_of_children_and_undos_are_closed_and_a_check_warns(member, migrate, run):
    def warnings():
        return [each.id for each in run_checks(tags=["database"], databases=["default"])]

    importer("other", team="payroll")
    parent = parent_of(importer("shared"), "pay")
    child = run(parent, "A", 1).steps[0].child
    correction = run("shared", "B", 1, 2, corrects="A").instance
    undo = operations.undo(correction, reason="Wrong file").instance
    alone = run("shared", "C", 3).instance
    outsider, insider = member("Operator"), member("payroll Operator")
    deployed(parent, team="payroll")

    addresses = [f"/instances/{each}/" for each in (child, correction, undo)]
    addresses += [f"/instances/{child}/{page}" for page in ("accepted.csv", "undo/preview/")]
    assert [outsider.get(address).status_code for address in addresses] == [404] * 5
    assert [insider.get(address).status_code for address in addresses] == [200] * 5
    assert outsider.get(f"/instances/{alone}/").status_code == 200
    assert warnings() == ["batchadmin.W016"]
    migrate()
    assert warnings() == []


def test_migrate_names_a_child_of_two_teams_which_only_one_can_restart(member, bad_third, capsys):
    shared = importer("shared")
    pay, sell = parent_of(shared, "pay"), parent_of(shared, "sell")
    parent = launch(pay, manifest_id="A", source=bad_third).instance
    child = launch(sell, manifest_id="A", source=bad_third).steps[0].child
    deployed(pay, team="payroll"), deployed(sell, team="sales")
    client = with_token(member("payroll Operator"))
    assert capsys.readouterr().out == (
        f"Instance {child} belongs to team sales, but is also a child of instance {parent}, of team payroll, "
        "whose page and downloads still show its records.\n"
    )
    assert team(child) == "sales" and client.get(f"/instances/{child}/").status_code == 404
    body = {"parameters": {"max_rejects": 1}}
    reply = client.post(f"/api/instances/{parent}/restart/", body, "application/json", HTTP_IDEMPOTENCY_KEY="k")
    assert reply.status_code == 403


def test_the_other_parents_downloads_still_include_that_child(member, bad_third):
    shared = importer("shared")
    pay, sell = parent_of(shared, "pay"), parent_of(shared, "sell")
    first = launch(pay, manifest_id="A", source=bad_third)
    launch(sell, manifest_id="A", source=bad_third, max_rejects=1)
    deployed(pay, team="payroll"), deployed(sell, team="sales")
    client = member("payroll Viewer")
    assert team(first.steps[0].child) == "sales"
    assert b"R3" in client.get(f"/instances/{first.instance}/rejected.csv").getvalue()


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


def test_the_audit_entry_of_a_members_token_has_no_team(member):
    importer("pay", team="payroll")
    api_tokens.create(member("payroll Operator").user.username, "bureau feed", None, TESTER)
    assert "bureau feed" in member("Viewer").get("/audit/").text
