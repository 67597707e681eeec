"""An instance's page says how things stand now, and its timeline keeps all that has happened."""

import re

import pytest
from django import forms

from batchadmin import ExternalStep, JobStep, Split, Stop, TaskStep, forward, launch
from batchadmin.errors import ChildJobFailed
from batchadmin.models import Failure
from batchadmin.operations.notes import add_note
from batchadmin.queries import instance_rows
from jobs.batch import import_receipts
from jobs.models import Receipt
from tests.support import TESTER, Faulty, make_job, reader_of, receipt, status, task

pytestmark = pytest.mark.django_db(transaction=True)

REJECT = "Reject this record and resume"


def listed_error(instance):
    return instance_rows([instance])[instance].error


def above_timeline(page):
    return page.text.partition("Steps committed over all attempts")[0]


@pytest.fixture
def two_bad(csv_file):
    return csv_file(receipt(1), receipt(2, "x"), receipt(3), receipt(4, "y"), receipt(5))


def parent_of(child, *names):
    fields = {name: child.option_fields[name] for name in names}
    step = JobStep("import", child, parameters=forward("manifest_id", *names))
    return make_job(step, identity={"manifest_id": forms.CharField()}, options=fields)


@pytest.mark.parametrize("generations", [1, 2])
def test_a_parent_blames_the_record_on_which_its_child_has_since_failed(open_page, two_bad, generations):
    job = import_receipts
    for _ in range(generations):
        job = parent_of(job, "source", "max_rejects", "chunk_size")
    parent = launch(job, manifest_id="M", source=two_bad, chunk_size=1).instance
    launch(job, manifest_id="M")
    old_plan = open_page(f"/instances/{parent}/plan/")
    assert "failed with the same error" in old_plan.text
    launch(import_receipts, manifest_id="M", max_rejects=1)

    shown = above_timeline(open_page(f"/instances/{parent}/"))
    assert "has since been restarted, and has failed" in shown and "Record 4 (line 5)" in shown
    assert "record 2" not in shown.lower() and "failed with the same error" not in shown
    assert listed_error(parent).startswith("import_receipts: Record 4 (line 5)")
    plan = old_plan.press(REJECT)
    assert "Nothing was done" in plan.text and "Record 4 (line 5)" in plan.text
    assert ("Attempt 3 completed" in plan.press(REJECT).text, Receipt.objects.count()) == (True, 3)


def test_a_child_that_is_not_handed_the_limit_is_restarted_from_its_own_plan(open_page, two_bad):
    parent = launch(parent_of(import_receipts, "source", "chunk_size"), manifest_id="M", source=two_bad, chunk_size=1)
    launch(import_receipts, manifest_id="M", max_rejects=1)
    plan = open_page(f"/instances/{parent.instance}/plan/")
    assert REJECT not in plan.labels
    plan.press("restart import_receipts M").press(REJECT)
    assert status(parent.steps[0].child) == "COMPLETED"


@pytest.mark.parametrize(
    ("given", "outcome"),
    [
        ({"manifest_id": "M"}, "has since completed"),
        ({"manifest_id": "N", "corrects": "M"}, "has since been superseded by a correction"),
    ],
)
def test_a_parent_blames_no_record_once_its_child_is_done(open_page, failed_family, bad_third, given, outcome):
    parent = failed_family[0]
    launch(import_receipts, source=bad_third, max_rejects=1, **given)
    plan = open_page(f"/instances/{parent}/plan/")
    for text in (above_timeline(open_page(f"/instances/{parent}/")), plan.text, listed_error(parent)):
        assert outcome in text and "record 3" not in text.lower()
    assert REJECT not in plan.labels


def test_a_failure_in_another_branch_stays(open_page):
    child = make_job(TaskStep("work", Faulty()))
    parent = launch(make_job(Split("both", [TaskStep("own", lambda run: 1 / 0), JobStep("child", child)]))).instance
    launch(child)
    shown = above_timeline(open_page(f"/instances/{parent}/"))
    assert "has since completed" in shown and "division by zero" in shown


@pytest.mark.parametrize("has_parent", [False, True])
def test_a_settled_call_no_longer_reads_as_unsettled(open_page, has_parent):
    job = make_job(ExternalStep("send", reader=reader_of("a"), key=str, call=Faulty()))
    instance = launch(make_job(JobStep("child", job)) if has_parent else job).instance
    page = open_page(f"/instances/{instance}/")
    assert "may or may not" in above_timeline(page) and "a passing fault" in above_timeline(page)
    page.press("Call again at the restart", reason="It is not in their list")
    plan = open_page(f"{page.path}plan/")
    for text in (above_timeline(open_page(page.path)), plan.text, listed_error(instance)):
        assert "been settled" in text and "may or may not" not in text
    assert "Attempt 2 completed" in plan.confirm().text


def test_a_call_of_a_grandchild_reads_as_settled_at_the_top(open_page):
    child = make_job(JobStep("child", make_job(ExternalStep("send", reader=reader_of("a"), key=str, call=Faulty()))))
    top = launch(make_job(JobStep("child", child)))
    open_page(f"/instances/{top.steps[0].child}/").press("Call again at the restart", reason="It is not in their list")
    for text in (above_timeline(open_page(f"/instances/{top.instance}/")), listed_error(top.instance)):
        assert "been settled" in text and "may or may not" not in text


def test_a_record_that_imitates_an_unknown_outcome_stays_the_cause(open_page, csv_file):
    imitation = " in instance 1 may or may not have had its effect"
    instance = launch(
        import_receipts, manifest_id="M", source=csv_file(receipt(1), receipt(2, f"x{imitation}"))
    ).instance
    for text in (above_timeline(open_page(f"/instances/{instance}/")), listed_error(instance)):
        assert imitation in text and "been settled" not in text


def test_a_failure_that_imitates_that_of_a_child_stays(open_page):
    def imitate(run):
        raise ChildJobFailed("Another branch failed.")

    child = make_job(TaskStep("work", Faulty()))
    parent = launch(make_job(Split("both", [TaskStep("own", imitate), JobStep("child", child)])))
    of_child = next(step.error for step in parent.steps if step.name == "child")
    Failure.objects.filter(pk=parent.execution).update(message=of_child.removeprefix("ChildJobFailed: ") + " Or not.")
    launch(child)
    shown = above_timeline(open_page(f"/instances/{parent.instance}/"))
    assert "has since completed" in shown and "Or not." in shown


def test_a_childs_failure_is_outdated_inside_a_split_too(open_page):
    child = make_job(TaskStep("work", Faulty()))
    parent = launch(make_job(Split("both", [task("own"), JobStep("child", child)]))).instance
    launch(child)
    shown = above_timeline(open_page(f"/instances/{parent}/"))
    assert "has since completed" in shown and "a passing fault" not in shown


def test_a_failure_without_ids_is_shown_as_it_was_stored(open_page):
    child = make_job(ExternalStep("send", reader=reader_of("a"), key=str, call=Faulty()))
    parent = launch(make_job(JobStep("child", child))).instance
    Failure.objects.update(failed_step_id=None, doubtful_instance_id=None)  # as the first release left them
    open_page(f"/instances/{parent}/").press("Call again at the restart", reason="It is not in their list")
    assert "may or may not" in listed_error(parent)
    launch(child)
    shown = above_timeline(open_page(f"/instances/{parent}/"))
    assert "has since completed" in shown and "may or may not" in shown
    assert "Attempt 2 completed" in open_page(f"/instances/{parent}/plan/").confirm().text


@pytest.mark.parametrize(
    ("steps", "entry"),
    [
        ([TaskStep("work", lambda run: 1 / 0)], r"Attempt 1 failed .* ZeroDivisionError: division by zero"),
        ([task("wait", on={"COMPLETED": Stop(resume_at="go")}), task("go")], r"Attempt 1 stopped "),
    ],
)
def test_an_abandoned_attempt_stays_in_the_timeline_as_it_ended(open_page, steps, entry):
    page = open_page(f"/instances/{launch(make_job(*steps)).instance}/").press("Abandon for good", reason="Resent")
    assert re.search(f"Abandon by .* {entry}", page.text.partition("Timeline latest first")[2])


def test_the_timeline_has_every_attempt_and_note_once_over_its_pages(open_page):
    job = make_job(TaskStep("work", lambda run: run.log.info("Execution %s worked", run.execution_id) or 1 / 0))
    expected = []
    for attempt in range(1, 26):
        result = launch(job)
        expected.append(f"Attempt {attempt} failed after")
        for note in range(60 if attempt == 3 else 1):
            expected.append(f"Remark {attempt}.{note}")
            add_note(result.instance, expected[-1], TESTER)
    page = open_page(f"/instances/{result.instance}/")
    found = []
    while True:
        found += re.findall(r"Attempt \d+ failed after|Remark \d+\.\d+", page.text)
        if "Older entries" not in page.labels:
            break
        page = page.press("Older entries")
    assert found == expected[::-1]
    assert "Log of attempt 3" in page.press("Its log").text
    assert "Remark 25.0" in open_page(f"{page.path}?before={'9' * 30}").text
