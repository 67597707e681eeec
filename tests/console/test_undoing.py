"""Undo in the console, and what every page and command says afterwards."""

import csv
import os

import pytest

from batchadmin import ChunkStep, ModelWriter, launch, queries, undo
from batchadmin.definition.undo import UNDO_JOB
from batchadmin.engine.steps.hooks import before_each_commit
from batchadmin.models import Action, InstanceSummary
from batchadmin.queries.metrics import job_figures
from jobs.models import Receipt
from tests.console.support import amounts, post
from tests.sandbox.models import Numbered
from tests.support import make_job, reader_of, receipt, status

pytestmark = pytest.mark.django_db(transaction=True)

LOADED = {"R1": "1.50", "R2": "2.50"}


@pytest.fixture
def source(csv_file):
    return csv_file(receipt(1), receipt(2))


@pytest.fixture
def loaded(source):
    return launch("import_receipts", manifest_id="M", source=source).instance


@pytest.fixture
def day(source, tmp_path):
    return launch("close_day", manifest_id="M", source=source, target=tmp_path / "first.csv").instance


@pytest.fixture
def correct(csv_file):
    def run(new_id="M-r2", old_id="M", amount="9.99"):
        mended = csv_file(receipt(1, amount), receipt(3), name=f"{new_id}.csv")
        options = {"corrects": old_id, "amend": True, "missing": "remove"}
        return launch("import_receipts", manifest_id=new_id, source=mended, **options).instance

    return run


def fail_to_undo(instance, *, after_commits):
    commits = []

    def fail(run, progress):
        commits.append(run)
        if len(commits) > after_commits:
            raise RuntimeError("a passing fault")

    with before_each_commit(fail):
        result = undo(instance, reason="Wrong file")
    assert result.status == "FAILED"
    return result.instance


def undos():
    return list(InstanceSummary.objects.filter(job_name=UNDO_JOB.name).values_list("status", "attempts"))


def test_a_parent_is_previewed_and_undone_once(open_page, day, tmp_path):
    preview = open_page(f"/instances/{day}/").press("Undo…")
    for text in ("It undoes 3 instances", "amount 4.00 -4.00 0.00", "'R2'", str(tmp_path / "first.csv")):
        assert text in preview.text
    rows = csv.DictReader(preview.download("Download all differences").splitlines())
    assert [(row["key"], row["difference"]) for row in rows] == [("R1", "removed"), ("R2", "removed")]
    assert preview.confirm_label == "Remove 2 rows and mark it as undone"
    assert "Give a reason" in preview.confirm().text and amounts() == LOADED

    done = preview.confirm(reason="Wrong day")
    assert "Its rows were taken back" in done.text and "Wrong day" in done.text and amounts() == {}
    assert not {"Undo…", "Correct…", "Verify now"} & set(done.labels)
    assert "R2,removed" in done.download("Download the archive")
    assert "has been undone already" in preview.confirm(reason="Wrong day").text
    assert undos() == [("COMPLETED", 1)]


def test_a_second_click_while_it_runs_does_nothing_and_the_page_follows_it(open_page, no_workers, loaded):
    preview = open_page(f"/instances/{loaded}/undo/preview/")
    waiting = preview.confirm(reason="x")
    assert "Its rows are being taken back" in waiting.text and "hx-trigger" in waiting.response.text
    assert "already running" in preview.confirm(reason="x").text and undos() == [("STARTING", 1)]
    assert open_page(f"/instances/{loaded}/undo/preview/").confirm_label is None
    stopping = waiting.press("Open the undo").press("Stop after this chunk")
    assert "stays taken back, and a restart does the rest" in stopping.text


def test_abandon_and_undo_carries_the_reason_over(open_page, failed):
    preview = open_page(f"/instances/{failed.instance}/").press("Abandon and undo…", reason="Void")
    assert preview.confirm_label == "Abandon it, remove 2 rows and mark it as undone"
    assert status(failed.instance) == "FAILED"
    preview.confirm()
    assert (status(failed.instance), amounts()) == ("ABANDONED", {})
    assert Action.objects.get(name="undo").reason == "Void"


def test_a_refusal_leads_to_the_undo_that_must_come_first(open_page, loaded, correct):
    correction = correct()
    refused = open_page(f"/instances/{loaded}/").press("Undo…")
    assert "builds on" in refused.text and refused.confirm_label is None
    assert "builds on" in open_page(f"/instances/{loaded}/undo/differences.csv").text
    preview = refused.press(f"Undo instance {correction}…")
    assert preview.confirm_label == "Remove 1 row, restore 2 rows and mark it as undone"
    assert "M completed M-r2 undone" in preview.confirm(reason="x").text and amounts() == LOADED
    assert "Correct M " in open_page(f"/instances/{loaded}/").press("Correct…").text


def test_a_refused_undo_still_lets_the_instance_be_abandoned(open_page, failed):
    Receipt.objects.filter(pk="R1").update(amount=5)
    refused = open_page(f"/instances/{failed.instance}/").press("Abandon and undo…", reason="Void")
    assert "would lose later edits" in refused.text
    refused.press("Abandon for good")
    assert Action.objects.get(name="abandon").reason == "Void" and len(amounts()) == 2


def test_unchecked_rows_must_be_accepted_and_a_tab_that_never_showed_them_cannot(open_page, loaded, source):
    stale = open_page(f"/instances/{loaded}/undo/preview/")
    source.unlink()
    preview = stale.confirm(reason="x", accept_unchecked="on")
    assert "Nothing was done" in preview.text and "could not be checked" in preview.text
    assert "Review what could not be checked…" in preview.confirm().labels and amounts() == LOADED
    preview.confirm(accept_unchecked="on")
    assert amounts() == {}


def test_a_failed_undo_needs_attention_and_can_only_be_finished(open_page, manage, loaded):
    stale = open_page(f"/instances/{loaded}/undo/preview/")
    undo_id = fail_to_undo(loaded, after_commits=1)
    assert [row.id for row in queries.attention().waiting] == [undo_id]
    own = open_page("/").press("Undo of import_receipts M")
    assert "Removed so far: 2 rows" in own.text and not {"Call off…", "Abandon…", "Undo…"} & set(own.labels)
    assert own.press("Resume the undo…").confirm_label == "Resume the undo"
    assert f"BEING_UNDONE: instance {undo_id}, which is FAILED" in manage("batch", "show", loaded)[1]
    assert "Nothing was done" in stale.confirm(reason="x").text and undos() == [("FAILED", 1)]

    assert "Its rows were taken back" in open_page(f"/instances/{loaded}/").press("Finish the undo…").confirm().text
    assert undos() == [("COMPLETED", 2)]


def test_an_undo_that_changed_nothing_can_be_called_off(open_page, loaded):
    undo_id = fail_to_undo(loaded, after_commits=0)
    own = open_page(f"/instances/{undo_id}/").press("Call off the undo", reason="It was right")
    assert "so the undo is called off" in own.text and "It was to undo import_receipts M completed" in own.text
    assert "Undo…" in open_page(f"/instances/{loaded}/").labels


def test_the_undo_has_a_page_without_record_counts_and_its_job_no_launch_form(open_page, console, manage, loaded):
    undo_id = undo(loaded, reason="Wrong file").instance
    own = open_page(f"/instances/{undo_id}/")
    assert "It undoes" in own.text and "2 rows archived and removed" in own.text and "Wrong file" in own.text
    assert "Written" not in own.text and "Reconciliation" not in own.text and "Undo…" not in own.labels
    assert "Launch…" not in own.press(UNDO_JOB.name).labels
    assert console.get(f"/jobs/{UNDO_JOB.name}/launch/").status_code == 404
    text = manage("batch", "show", undo_id)[1]
    assert f"It undoes instance {loaded}" in text and "Removed: 2 rows" in text and "written" not in text
    data = manage("batch", "show", undo_id, "--json")[1]
    assert (data["undoes"], data["taken_back"]) == (loaded, {"instances": [loaded], "removed": 2, "restored": 0})


def test_lists_and_commands_show_it_as_undone_with_its_status_kept(open_page, console, manage, loaded):
    undo_id = undo(loaded, reason="x").instance

    def listed(tab):
        return [row["id"] for row in console.get("/api/instances/", {"status": tab}).json()["instances"]]

    assert (listed("undone"), listed("completed"), listed("")) == ([loaded], [undo_id], [undo_id, loaded])
    assert f"Taken back by instance {undo_id}" in open_page("/instances/?q=manifest_id=M").text
    assert "Completed 1 Abandoned 0 Undone 1" in open_page("/instances/tabs/").text
    manifests = open_page("/manifests/?key=R1")
    assert f"Undone by instance {undo_id}" in manifests.text and "R1,removed" in manifests.download("Undo archive")
    text = manage("batch", "list", "--status", "undone")[1]
    assert "UNDONE" in text and UNDO_JOB.name not in text
    assert f"UNDONE: instance {undo_id} took its rows back" in manage("batch", "show", loaded)[1]
    data = console.get(f"/api/instances/{loaded}/").json()
    assert [data[name] for name in ("status", "state", "undo", "is_undone")] == ["COMPLETED", "UNDONE", undo_id, True]


def test_an_undone_instance_is_no_success(day):
    assert not queries.attention().overdue
    undo_id = undo(day, reason="x").instance
    found = queries.attention()
    assert ([row.job.name for row in found.overdue], found.last_success) == (["close_day"], None)
    assert [row.id for row in found.recent] == [undo_id]
    assert [each.name for each in job_figures() if each.last_success] == [UNDO_JOB.name]


def test_a_parent_whose_child_was_undone_alone_is_out_of_date_until_it_is_corrected(open_page, manage, day, tmp_path):
    child = queries.instance_detail(day).children["import"].id
    undo_id = undo(child, reason="x").instance
    data = manage("batch", "show", day, "--json")[1]
    assert data["undone_children"] == [{"step": "import", "instance": child, "undo": undo_id, "is_undone": True}]
    assert "Out of date: export." in manage("batch", "show", day)[1]
    parent = open_page(f"/instances/{day}/")
    assert "Step export is out of date" in parent.text and "has since been undone alone" in parent.text
    parent.press("Correct close_day…").press("Preview", target=tmp_path / "again.csv").confirm()
    assert len((tmp_path / "again.csv").read_text().splitlines()) == 3
    assert queries.instance_detail(day).out_of_date == []


@pytest.mark.parametrize("was_exported", [False, True])
def test_an_undone_correction_matters_only_if_it_was_exported(day, correct, tmp_path, was_exported):
    def export(new_id, old_id):
        launch("export_receipts", manifest_id=new_id, corrects=old_id, target=tmp_path / new_id)

    correction = correct()
    if was_exported:
        export("E2", "M")
    undo(correction, reason="x")
    detail = queries.instance_detail(day)
    assert (detail.out_of_date, detail.manifest_to_correct) == (["export"] if was_exported else [], "M")
    export("E3", "E2" if was_exported else "M")
    assert queries.instance_detail(day).out_of_date == []


def test_the_admin_leads_to_the_preview_of_one_instance(console, user_with, day):
    listing = "/admin/batchadmin/jobinstance/"
    assert "Select one instance" in post(console, listing, action="undo", _selected_action=[day, day + 1])
    assert "It undoes 3 instances" in post(console, listing, action="undo", _selected_action=day) and undos() == []
    undo_id = undo(day, reason="x").instance
    assert f"by instance {undo_id}" in console.get(listing).text
    console.force_login(user_with("view_jobinstance", is_staff=True))
    assert "Undo the selected" not in console.get(listing).text


def test_the_drop_folder_reports_an_unfinished_undo_and_advises_the_manifest_that_stands(manage, source, correct):
    def cron():
        os.utime(source, (0, 0))
        code, output = manage("runjob", "import_receipts", "--each", source, "--json")
        return code, output["files"][0]["outcome"]

    cron()
    correct("second", source.name)
    third = correct("third", "second", "7.77")
    undo_id = fail_to_undo(third, after_commits=0)
    code, outcome = cron()
    assert code == 4 and f"has begun, but not finished; restart it, as instance {undo_id}." in outcome
    undo(third, reason="x")
    source.write_text(f"{source.read_text()}{receipt(8)}\n")
    assert "--corrects second" in cron()[1]


@pytest.mark.parametrize(("atomic", "text"), [(True, "all of its work is rolled back"), (False, "has committed")])
def test_stop_says_what_becomes_of_the_step(atomic, text):
    said = []

    def note_effect(item, run):
        said.append(queries.effect_of_stop(InstanceSummary.objects.get()))
        return item

    reader = reader_of([{"number": 1}])
    launch(
        make_job(ChunkStep("load", reader=reader, processor=note_effect, writer=ModelWriter(Numbered), atomic=atomic))
    )
    assert text in said[0]
