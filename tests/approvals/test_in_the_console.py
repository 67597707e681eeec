import pytest
from django import forms
from playwright.sync_api import expect

from batchadmin import Approval, launch
from batchadmin.console import background
from batchadmin.models import Action, ApprovalRequest, LaunchCheck
from tests.approvals.support import state
from tests.browser import check_looks, press, visit  # noqa: F401
from tests.console.page import Page
from tests.console.support import amounts, post
from tests.support import entries, make_job, receipt

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def waiting(csv_file):
    return launch("pay_out", manifest_id="M", source=csv_file(receipt(1), receipt(2)))


def test_an_operator_sees_the_request_but_can_neither_answer_nor_restart(open_page, console, waiting):
    page = open_page("/").press("Review…")
    assert "Total amount of those rows 4.00" in page.text and "release go on" in page.text
    assert "Approve and resume" not in page.labels
    assert console.post(f"/instances/{waiting.instance}/approve/", {"reason": "x"}).status_code == 403
    assert "waiting for a second person" in post(console, f"/instances/{waiting.instance}/restart/")
    assert "See the request…" in open_page(f"/instances/{waiting.instance}/plan/").labels
    assert state(waiting) == "AWAITING_APPROVAL"


def test_an_approver_need_not_be_an_operator(open_page, console, approver, waiting):
    console.force_login(approver)
    done = open_page(f"/instances/{waiting.instance}/").press("Approve and resume", reason="Checked")
    assert "Attempt 2 completed" in done.text and entries() == [2]
    assert Action.objects.values_list("actor", "channel").get(name="restart") == (approver.username, "approval")


def test_an_answer_is_never_cut_off_from_its_restart(open_page, console, approver, waiting, monkeypatch):
    monkeypatch.setattr(background, "SECONDS_IN_A_REQUEST", -1)
    console.force_login(approver)
    open_page(f"/instances/{waiting.instance}/").press("Approve and resume", reason="Checked")
    assert entries() == [2] and not LaunchCheck.objects.exists()


def test_a_second_click_does_not_approve_the_next_request(open_page, console, approver):
    result = launch(make_job(Approval("first"), Approval("second")))
    console.force_login(approver)
    page = open_page(f"/instances/{result.instance}/")
    page.press("Approve and resume", reason="Checked")
    assert "but the latest is attempt" in page.press("Approve and resume", reason="Checked").text
    assert list(ApprovalRequest.objects.order_by("pk").values_list("decision", flat=True)) == ["approved", ""]


def test_an_approval_whose_restart_is_refused_says_so(open_page, console, approver, waiting, csv_file):
    csv_file(receipt(9))
    console.force_login(approver)
    page = open_page(f"/instances/{waiting.instance}/").press("Approve and resume", reason="Checked")
    assert "was approved. But its restart was refused." in page.text and entries() == []


def test_previews_say_that_a_change_will_wait(open_page, manage, waiting, answer, csv_file):
    answer(waiting)
    assert "approval to take stored rows back" in open_page(f"/instances/{waiting.instance}/undo/preview/").text
    mended = csv_file(receipt(1, "9.00"), receipt(2), name="mended.csv")
    preview = open_page(f"/instances/{waiting.instance}/correct/").press("Preview", source=mended)
    assert "approval to amend stored rows" in preview.text
    plan = ["runjob", "pay_out", "manifest_id=N", f"source={mended}", "--corrects", "M", "--amend", "--plan"]
    assert "approval to amend stored rows" in manage(*plan)[1]


def test_figures_and_parameters_stay_text(console):
    markup = "<img src=x onerror=alert(1)>"
    job = make_job(Approval("release", show=lambda run: {markup: markup}), options={"memo": forms.CharField()})
    page = Page.at(console, f"/instances/{launch(job, memo=markup).instance}/")
    assert markup not in page.response.text and page.text.count(markup) >= 3


@pytest.mark.slow
def test_two_people_in_a_browser(visit, user_with, approver, csv_file):  # noqa: F811
    first = visit(user_with("view_jobinstance", "operate_jobinstance", "approve_jobinstance"))
    first.goto("/jobs/pay_out/launch/")
    first.get_by_label("Manifest id").fill("MAY")
    first.get_by_label("Upload the source").set_input_files(csv_file(receipt(1), receipt(2)))
    press(first, "Launch without a preview")
    expect(first.get_by_role("heading", name="Waiting for approval")).to_be_visible()
    first.get_by_label("Reason for approving").fill("It is mine")
    first.keyboard.press("Enter")
    expect(first.get_by_text("cannot answer its request").first).to_be_visible()
    assert entries() == []

    second = visit(approver)
    check_looks(second)
    press(second, "Review…")
    expect(second.locator("#approval")).to_contain_text("4.00")
    check_looks(second, ("light", "dark"))
    second.get_by_label("Reason for approving").fill("The total agrees")
    second.keyboard.press("Enter")
    expect(second).to_have_title("Completed: MAY · batchadmin")
    assert entries() == [2]

    first.reload()
    press(first, "Undo…")
    first.get_by_label("Reason").fill("Wrong file")
    first.locator("#confirm").click()
    expect(first.get_by_role("link", name="See the request…")).to_be_visible()
    second.goto("/")
    press(second, "Review…")
    expect(second.locator("#approval")).to_contain_text("-4.00")
    check_looks(second, ("light", "dark"))
    second.get_by_label("Reason for declining").fill("The file was right")
    second.keyboard.press("Enter")
    expect(second.locator(".headline")).to_contain_text("The undo was called off.")
    assert len(amounts()) == 2
