"""What a parent's pages say about its children."""

import re
from html import unescape

import pytest
from django import forms

from batchadmin import (
    CorrectionRefused,
    JobStep,
    SourceField,
    Stop,
    TargetField,
    TaskStep,
    forward,
    launch,
    register,
)
from batchadmin.models import InstanceSummary
from batchadmin.queries import instance_detail
from batchadmin.testing import fail_at
from jobs.batch import close_day, import_receipts
from tests.browser import check_looks, press
from tests.console.page import Page
from tests.console.support import post
from tests.support import deployed, make_job, receipt, status, task, wait_for

pytestmark = pytest.mark.django_db(transaction=True)

BY_ID = {"manifest_id": forms.CharField()}
IMPORT = forward("manifest_id", "source")


@pytest.fixture
def source(csv_file):
    return csv_file(receipt(1), receipt(2))


@pytest.fixture
def mended(csv_file):
    return csv_file(receipt(1), receipt(2, "9.99"), name="mended.csv")


@pytest.fixture
def day(source, tmp_path):
    return launch("close_day", manifest_id="M", source=source, target=tmp_path / "first.csv").instance


@pytest.fixture
def correct_import(mended):
    def correct(new_id="M-r2", old_id="M", **options):
        return launch(import_receipts, manifest_id=new_id, source=mended, corrects=old_id, amend=True, **options)

    return correct


@pytest.fixture
def correct_export(tmp_path):
    def correct(new_id="M-r2", old_id="M"):
        return launch("export_receipts", manifest_id=new_id, target=tmp_path / f"{new_id}.csv", corrects=old_id)

    return correct


@pytest.fixture
def target(settings, tmp_path):
    settings.BATCHADMIN_WRITE_FOLDERS = [tmp_path]
    return tmp_path / "again.csv"


def correct_button(console, instance):
    found = re.search(r'href="([^"]*)">Correct…', console.get(f"/instances/{instance}/").text)
    return unescape(found[1]) if found else None


def suggested(console, instance):
    return console.get(correct_button(console, instance)).context["form"].initial


def follow_correct_button(console, instance, **typed):
    address = correct_button(console, instance)
    preview = Page.at(console, address).press("Preview", **typed)
    assert preview.confirm_label and "mend" not in preview.confirm_label, preview.text
    launched = int(preview.confirm().path.split("/")[2])
    wait_for(lambda: status(launched) in ("COMPLETED", "FAILED"))
    assert status(launched) == "COMPLETED"
    return launched


def test_the_page_and_the_command_say_that_the_export_is_out_of_date(console, manage, day, correct_import):
    assert "corrected alone" not in console.get(f"/instances/{day}/").text
    correction = correct_import().instance
    notice = re.search(r'id="corrected-children">(.*?)</section>', console.get(f"/instances/{day}/").text, re.S)[1]
    assert "Step export is out of date" in notice and f'href="/instances/{correction}/"' in notice
    text = manage("batch", "show", day)[1]
    assert "Out of date: export." in text and f"instance {correction} " in text and "--corrects M-r2" in text
    data = manage("batch", "show", day, "--json")[1]
    assert data["out_of_date"] == ["export"]
    assert data["corrected_children"] == [
        {"step": "import", "instance": data["children"]["import"], "correction": correction, "status": "COMPLETED"}
    ]


@pytest.mark.parametrize(
    ("corrected", "out_of_date", "new_id", "amount"),
    [
        (["import"], ["export"], "M-r3", "9.99"),
        (["export"], [], "M-r3", "2.50"),
        (["export", "import"], ["export"], "M-r4", "9.99"),
        (["import", "export"], [], "M-r4", "9.99"),
    ],
)
def test_the_button_leads_to_a_completed_correction_of_the_parent(
    console, day, correct_import, correct_export, target, corrected, out_of_date, new_id, amount
):
    children = instance_detail(day).children
    for step in corrected:
        correct = {"import": correct_import, "export": correct_export}[step]
        assert correct(suggested(console, children[step].id)["manifest_id"]).status == "COMPLETED"
    assert instance_detail(day).out_of_date == out_of_date

    again = follow_correct_button(console, day, target=target)

    assert instance_detail(again).identity["manifest_id"] == new_id
    assert target.read_text().splitlines()[1:] == [receipt(1), receipt(2, amount)]
    assert [instance_detail(each).corrected_children for each in (day, again)] == [[], []]
    assert correct_button(console, day) is None and correct_button(console, again)


def test_a_parent_above_the_parent_is_out_of_date_and_can_be_corrected(
    console, source, tmp_path, target, correct_import
):
    job = make_job(
        JobStep("day", close_day, parameters=forward("manifest_id", "target", source="path")),
        task("mail"),
        identity=BY_ID,
        options={"path": SourceField(), "target": TargetField()},
    )
    top = launch(job, manifest_id="M", path=source, target=tmp_path / "first.csv").instance
    correct_import()
    assert instance_detail(top).out_of_date == ["day", "mail"]
    values = suggested(console, top)
    assert launch(job, corrects="M-r2", target=target, **values).status == "COMPLETED"
    assert receipt(2, "9.99") in target.read_text() and instance_detail(top).out_of_date == []


def test_a_parent_still_may_not_correct_an_import_that_has_a_correction(day, correct_import, source, target):
    correct_import()
    with pytest.raises(CorrectionRefused, match="--corrects M-r2"):
        launch("close_day", manifest_id="N", source=source, target=target, corrects="M", amend=True)


def test_an_undone_correction_does_not_count_but_its_id_stays_taken(console, day, correct_import, source):
    InstanceSummary.objects.filter(pk=correct_import().instance).update(is_undone=True)
    assert "corrected alone" not in console.get(f"/instances/{day}/").text
    values = suggested(console, day)
    assert (values["manifest_id"], values["source"]) == ("M-r3", str(source))


def test_an_unfinished_correction_counts(day, correct_import):
    with fail_at("reconcile"):
        correct_import()
    assert instance_detail(day).out_of_date == ["export"]


def test_steps_that_ran_after_the_correction_or_handled_a_failure_are_not_out_of_date(source, correct_import):
    step = JobStep("import", import_receipts, parameters=IMPORT, on={"FAILED": task("page"), "*": Stop()})
    job = make_job(step, task("mail"), identity=BY_ID, options={"source": SourceField()})
    with fail_at("reconcile"):
        launch(job, manifest_id="M", source=source)
    assert launch(job, manifest_id="M").status == "STOPPED"
    correct_import()
    detail = instance_detail(launch(job, manifest_id="M").instance)
    assert (detail.row.status, len(detail.corrected_children), detail.out_of_date) == ("COMPLETED", 1, [])


def test_the_form_takes_the_file_options_of_the_correction(console, source, tmp_path, correct_import):
    day = launch("close_day", manifest_id="M", source=source, target=tmp_path / "out.csv", date_order="dmy")
    correct_import(encoding="cp1252")
    values = suggested(console, day.instance)
    assert (values["encoding"], values.get("date_order")) == ("cp1252", None)


def test_the_old_file_is_not_suggested_when_nothing_tells_how_it_is_handed_on(console, source, correct_import):
    step = JobStep("import", import_receipts, parameters=lambda run: IMPORT(run))
    job = register(make_job(step, identity=BY_ID, options={"source": SourceField()}))
    parent = launch(job, manifest_id="M", source=source).instance
    correct_import()
    assert "source" not in suggested(console, parent)


def test_an_id_that_only_a_parent_has_used_is_not_suggested(console, source, mended):
    steps = [TaskStep("fetch", lambda run: None), JobStep("import", import_receipts, parameters=IMPORT)]
    job = make_job(*steps, identity=BY_ID, options={"source": SourceField()})
    first = launch(job, manifest_id="M", source=source)
    with fail_at("fetch"):
        launch(job, manifest_id="M-r2", source=mended, corrects="M", amend=True)
    assert [suggested(console, each)["manifest_id"] for each in (first.instance, first.steps[1].child)] == ["M-r3"] * 2


def test_every_abandon_form_names_the_child_that_goes_too(console, failed_family):
    parent, child = failed_family
    warning = f'is abandoned too: <a href="/instances/{child}/">import_receipts M</a>.'
    in_bulk = {"action": "abandon", "selected": f"{parent}:1"}
    assert warning in console.get(f"/instances/{parent}/").text
    deployed(close_day, restartable=False)  # the plan offers Abandon only when a restart is impossible
    assert warning in console.get(f"/instances/{parent}/plan/").text
    assert warning in post(console, "/instances/bulk/", **in_bulk)
    assert "abandoned too" not in post(console, "/instances/bulk/", **in_bulk | {"action": "restart"})
    assert "with their unfinished children" in console.get("/admin/batchadmin/jobinstance/").text
    assert "was abandoned with it" in post(console, "/instances/bulk/", **in_bulk, confirmed="", reason="void")
    assert status(child) == "ABANDONED"


def test_the_notice_is_accessible_and_fits_a_phone(day, correct_import, page):
    correct_import()
    page.goto(f"/instances/{day}/")
    check_looks(page, ("light", "dark"))
    press(page, "Correct close_day")
    assert page.get_by_label("Import id").input_value() == "M-r3"
