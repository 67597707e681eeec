"""Which team an instance gets, and what a launch may say about another team's."""

from dataclasses import replace

import pytest

from batchadmin import Job, JobStep, Split, TaskStep, forward, launch, operations, register, teams
from batchadmin.definition import registry
from batchadmin.engine.corrections.before_launch import Planning
from batchadmin.engine.launch.validation import validate_launch
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import (
    CorrectionRefused,
    DuplicateInput,
    InvalidJobParameters,
    JobNotRestartable,
    NoSuchInstance,
    NotPermitted,
    RecordConflict,
    UndoRefused,
)
from batchadmin.models import Action, Alert, InstanceSummary, SavedLayout
from batchadmin.repository import actions, saved_layouts
from tests.support import BY_ID, TESTER, deployed, receipt, task
from tests.teams.support import importer, parent_of, team


@pytest.fixture
def shared():
    """A job without a team, which payroll runs as a child."""
    child = importer("shared")
    parent_of(child, "pay", team="payroll")
    return child


def test_children_corrections_and_undos_take_the_team_of_what_they_build_on(shared, run):
    child = run("pay", "A", 1).steps[0].child
    correction = run(shared, "B", 1, 2, corrects="A").instance
    undo = operations.undo(correction, reason="Wrong file").instance
    assert [team(each) for each in (child, correction, undo)] == ["payroll"] * 3
    assert team(run(shared, "C", 3).instance) == ""
    assert set(Action.objects.exclude(subject="shared C").values_list("team", flat=True)) == {"payroll"}


def test_so_do_grandchildren_in_a_split():
    leaf = Job("leaf", steps=[task("work")])
    middle = Job("middle", steps=[JobStep("leaf", leaf, parameters=forward())])
    split = Split("both", [JobStep("middle", middle, parameters=forward()), task("beside")])
    assert launch(Job("top", steps=[split], team="payroll")).status == "COMPLETED"
    assert list(InstanceSummary.objects.values_list("team", flat=True)) == ["payroll"] * 3


def test_an_outsider_cannot_restart_correct_mend_or_undo_through_a_shared_job(member, shared, bad_third, csv_file):
    child = launch("pay", manifest_id="A", source=bad_third).steps[0].child
    other = {"manifest_id": "B", "source": csv_file(receipt(9), name="other.csv")}
    restart = LaunchRequest.to_launch(shared, {"manifest_id": "A", "max_rejects": 1})
    correction = LaunchRequest.to_launch(shared, other, corrects="A")
    with teams.acting_for(member("Operator").user):
        with pytest.raises(NotPermitted, match="belongs to another team"):
            validate_launch(restart, Planning())
        for request in (correction, replace(correction, is_mend=True)):
            with pytest.raises(InvalidJobParameters, match="shared has no manifest 'A'"):
                validate_launch(request, Planning())
        with pytest.raises(NoSuchInstance):
            operations.undo(child, reason="x")
    with teams.acting_for(member("Operator", "payroll Viewer").user):
        for request in (restart, correction):
            with pytest.raises(NotPermitted, match="operate the jobs of team payroll"):
                validate_launch(request)
    with teams.acting_for(member("payroll Operator").user):
        assert validate_launch(restart).team == validate_launch(correction).team == "payroll"


@pytest.mark.parametrize("owner", ["shared", "sell"])
def test_a_parent_does_not_adopt_another_teams_instance(shared, bad_third, owner):
    parent_of(shared, "sell", team="sales")
    launch(owner, manifest_id="A", source=bad_third)
    with pytest.raises(NotPermitted, match="belongs to another team"):
        launch("pay", manifest_id="A", source=bad_third, max_rejects=1)
    steps = [task("prepare"), JobStep("import", shared, parameters=forward("manifest_id", "source"))]
    later = Job("later", identity=shared.identity, options=shared.options, steps=steps, team="payroll")
    adopting = launch(later, manifest_id="A", source=bad_third)
    assert adopting.status == "FAILED" and "belongs to another team" in adopting.error.message
    assert InstanceSummary.objects.get(job_name="shared").attempts == 1


def test_a_refused_correction_of_a_shared_job_is_logged_for_its_team_alone(shared, run, csv_file):
    run("pay", "A", 1)
    with pytest.raises(RecordConflict):
        launch(shared, manifest_id="B", source=csv_file(receipt(1, "7.00")), corrects="A")
    assert Action.objects.get(refused=True).team == "payroll"


def test_a_later_load_of_a_shared_table_is_not_named(member, run):
    importer("sell", team="sales"), importer("pay", team="payroll")
    first = run("sell", "S", 1, 2).instance
    later = run("pay", "SECRET", 1).instance
    with pytest.raises(UndoRefused, match=rf"Instance {later} \(of another team\) also brought"):
        operations.undo(first, reason="x")
    with pytest.raises(CorrectionRefused, match=rf"instance {later} \(of another team\) brought it too"):
        run("sell", "S2", 2, corrects="S", amend=True, missing="remove")
    client = member("sales Operator")
    text = client.get(f"/instances/{first}/undo/preview/").text + client.get("/audit/").text
    assert "of another team" in text and "SECRET" not in text and f"/instances/{later}/" not in text


def test_the_same_bytes_are_refused_without_naming_their_import(shared, run):
    run("pay", "SECRET", 1)
    with pytest.raises(DuplicateInput, match="of another team") as refusal:
        run(shared, "B", 1)
    assert "SECRET" not in f"{refusal.value} {refusal.value.as_data()}"


def test_or_skipped_without_naming_it(member, run):
    parent_of(importer("shared", manifest=replace(BY_ID, same_bytes="skip")), "pay", team="payroll")
    run("pay", "SECRET", 1)
    text = member("Viewer").get(f"/instances/{run('shared', 'B', 1).instance}/").text
    assert "of another team" in text and "SECRET" not in text


def test_a_serial_job_keeps_its_order_across_teams_without_naming_them(run, bad_third):
    parent_of(importer("shared", serial=True), "pay", team="payroll")
    launch("shared", manifest_id="A", source=bad_third)
    run("pay", "SECRET", 7)
    with pytest.raises(JobNotRestartable, match=r"\(of another team\) came after"):
        launch("shared", manifest_id="A", max_rejects=1)


def test_a_job_that_is_given_a_team_takes_its_history_along(member, migrate, run):
    child = importer("shared")
    parent = parent_of(child, "pay")
    untouched = run(child, "OTHER", 9).instance
    first = run(parent, "SECRET", 1)
    operations.undo(run(child, "SECRET-2", 1, 2, corrects="SECRET").instance, reason="SECRET")
    actions.record("pay SECRET-3", "launch", TESTER, "Refused.", refused=True)
    Alert.objects.create(job_name="shared", instance_id=first.steps[0].child, subject="SECRET")
    outsider = member("Operator")
    links = {
        "/instances/": f"/instances/{first.instance}/",
        "/audit/": "pay SECRET",
        "/admin/batchadmin/jobexecution/": "pay SECRET",
    }
    assert all(link in outsider.get(address).text for address, link in links.items())
    deployed(parent, team="payroll")
    assert outsider.get(f"/instances/{first.instance}/").status_code == 404
    assert not any(link in outsider.get(address).text for address, link in links.items())

    migrate()
    assert list(InstanceSummary.objects.exclude(team="payroll").values_list("pk", flat=True)) == [untouched]
    for address in ("/", "/instances/", "/audit/", "/manifests/?key=R1", "/admin/batchadmin/alert/"):
        assert "SECRET" not in outsider.get(address).text
    assert len(member("payroll Viewer").get("/instances/").context["rows"]) == 4


def test_it_takes_its_layouts_and_the_parents_that_are_no_longer_defined(migrate, run):
    child = importer("shared")
    parent = run(parent_of(child, "old_parent"), "A", 1).instance
    for owner in ("", "sales"):
        saved_layouts.save(child, owner, "Bank", {"separator": ";"}, [], TESTER)
    del registry._jobs["old_parent"]
    deployed(child, team="payroll")
    migrate()
    assert team(parent) == "payroll"
    assert sorted(SavedLayout.objects.values_list("team", flat=True)) == ["payroll", "sales"]


@pytest.mark.parametrize("is_removed", [True, False])
def test_instances_keep_their_team_when_the_job_loses_it(member, migrate, is_removed):
    job = register(Job("pay", steps=[TaskStep("fail", lambda run: 1 / 0)], team="payroll"))
    address = f"/instances/{launch(job).instance}/"
    insider, outsider = member("payroll Viewer"), member("Operator")
    deployed(job, team="")
    if is_removed:
        del registry._jobs["pay"]
    else:
        launch("pay")
    migrate()
    assert (insider.get(address).status_code, outsider.get(address).status_code) == (200, 404)
    assert address in insider.get("/instances/").text and address not in outsider.get("/instances/").text


def test_an_attached_repository_takes_its_audit_entries_along(member, migrate, settings):
    actions.record(f"{actions.spring_subject('billing')}job instance 1", "stop", TESTER, "Asked.")
    outsider = member("Viewer")
    settings.BATCHADMIN_SPRING = {"billing": {"url": "", "time_zone": "UTC", "TEAM": "finance"}}
    assert "billing" not in outsider.get("/audit/").text
    text = member("finance Viewer").get("/audit/").text
    assert "Spring Batch billing: job" in text and "Spring Batch: billing" in text
